"""A user's ZipStore survives whatever pickles it."""

import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from zarr.storage import WrapperStore, ZipStore

from oocmkl.kernels import RBF, Precomputed
from oocmkl.storage.arrays.matrices import open_matrix
from oocmkl.storage.arrays.sources import as_source
from tests.plain import MKLClassifier

X = np.random.default_rng(0).normal(size=(120, 3))
y = 1 * (X[:, 0] > 0)


@pytest.fixture
def zipped(tmp_path):
    """Makes arrays in open archives, and checks at the end that those are whole."""
    written = []

    def write(values, mode="w", wrap=lambda store: store):
        written.append((ZipStore(tmp_path / f"{len(written)}.zip", mode=mode), values))
        return zarr.create_array(wrap(written[-1][0]), data=values, chunks=(40, *values.shape[1:]))

    yield write
    for store, values in written:
        store.close()
        with ZipStore(store.path, mode="r") as reader:
            np.testing.assert_array_equal(zarr.open_array(reader, mode="r")[:], values)


@pytest.mark.parametrize("mode", ["w", "a", "x"])
def test_a_pickled_source_reads_the_archive_once_it_is_closed(zipped, mode):
    source = as_source(array := zipped(X, mode))
    copy = pickle.loads(pickle.dumps(source))
    np.testing.assert_array_equal(source.read(0, 120), X)
    with pytest.raises(OSError, match=r"store\.close"):
        copy.read(0, 120)
    array.store.close()
    for each in source, copy:
        np.testing.assert_array_equal(each.read(0, 120), X)


def test_a_wrapped_store_and_a_matrix_are_pickled_to_be_read(zipped):
    for reader in as_source(zipped(X, wrap=WrapperStore)), open_matrix(zipped(X @ X.T)):
        pickle.loads(pickle.dumps(reader))


def test_a_pickled_estimator_spares_its_precomputed_kernel(zipped):
    rows = np.arange(120.0)[:, None]
    model = MKLClassifier([Precomputed(array := zipped(X @ X.T), features=0)]).fit(rows, y)
    copy, expected = pickle.loads(pickle.dumps(model)), model.predict(rows)
    array.store.close()
    np.testing.assert_array_equal(copy.predict(rows), expected)


@pytest.mark.parametrize("inline", [False, True])
def test_a_lazy_prediction_is_pickled_to_be_read(zipped, inline):
    model, array = MKLClassifier([RBF()]).fit(X, y), zipped(X)
    lazy = model.predict(da.from_array(array, array.chunks, name=False, inline_array=inline))
    copy = pickle.loads(pickle.dumps(lazy))
    np.testing.assert_array_equal(lazy.compute(), model.predict(X))
    array.store.close()
    np.testing.assert_array_equal(copy.compute(), model.predict(X))


def test_a_fit_on_a_cluster_spares_rows_labels_and_weights(zipped):
    from tests.clusters import distributed, two_workers

    model = MKLClassifier([RBF()], n_centers=20, random_state=0)
    expected = model.fit(X, y).decision_function(X)
    with two_workers(None) as cluster, distributed.Client(cluster):
        model.fit(zipped(X), zipped(y), sample_weight=zipped(np.ones(120)))
    np.testing.assert_allclose(model.decision_function(X), expected, atol=0.05)
