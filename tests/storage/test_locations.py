"""A source in a file pickles as its location."""

import pickle

import numpy as np
import pytest
import zarr

from oocmkl.storage.arrays.sources import as_source

X = np.random.default_rng(0).normal(size=(2000, 6))


def mapped(folder, mode="r"):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode=mode)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[100:, 2:], np.s_[::-2, ::3]])
def test_a_view_of_a_map_is_opened_again(tmp_path, view):
    pickled = pickle.dumps(as_source(mapped(tmp_path)[view]))
    assert len(pickled) < 1000
    np.testing.assert_array_equal(pickle.loads(pickled).read(0, len(X)), X[view])


def test_a_zarr_array_leaves_its_cached_chunk_behind(tmp_path):
    source = as_source(zarr.create_array(tmp_path, data=X, chunks=(1000, 6)))
    source.read(0, 1)
    pickled = pickle.dumps(source)
    assert len(pickled) < 1000
    np.testing.assert_array_equal(pickle.loads(pickled).read(0, len(X)), X)


def test_a_copy_on_write_map_travels_with_its_changes(tmp_path):
    (array := mapped(tmp_path, "c"))[0] = 7
    assert (pickle.loads(pickle.dumps(as_source(array))).read(0, 1) == 7).all()
