import errno
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import zarr

from oocmkl.storage import chunks as chunks_module
from oocmkl.storage import files
from oocmkl.storage.chunks import Chunks, create_array

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def array(tmp_path):
    create_array(tmp_path, (5, 8), (3, 4), np.float32, {"key": "k"})
    array = Chunks(tmp_path)
    with array.writing((1, 1)) as chunk:
        chunk[:] = VALUES
    return array


def test_zarr_reads_what_was_written_and_the_reverse(array):
    plain = zarr.open_array(array.path, mode="r+")
    np.testing.assert_array_equal(plain[3:, 4:], VALUES[:2])
    assert np.isnan(plain[:3]).all()
    assert dict(plain.attrs) == {"key": "k"}
    plain[:3, :4] = -VALUES
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(array)).read((0, 0)), -VALUES)


def test_a_chunk_is_read_only_and_is_replaced_by_writing(array):
    old = array.read((1, 1))
    assert not old.flags.writeable
    with array.writing((1, 1)) as chunk:
        chunk[0] = 7
    assert array.read((1, 1)).sum() == 28
    np.testing.assert_array_equal(old, VALUES)


@pytest.mark.parametrize("damage", [None, lambda b: b[:-1], lambda b: b"\1" + b[1:], lambda b: b""])
def test_a_damaged_chunk_reads_as_missing(array, damage):
    file = array.path / "c/1/1"
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    assert array.read((1, 1)) is None


def test_an_interrupted_write_or_a_full_disk_leaves_the_old_chunk(array, monkeypatch):
    with pytest.raises(KeyboardInterrupt), array.writing((1, 1)):
        raise KeyboardInterrupt

    def full(file, size):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "reserve", full)
    with pytest.raises(OSError, match="No space"), array.writing((1, 1)):
        pass
    np.testing.assert_array_equal(array.read((1, 1)), VALUES)
    assert sorted(path.name for path in array.path.iterdir()) == ["c", "zarr.json"]


def test_only_old_temporary_files_are_swept(array):
    old, recent = (array.path / files.TEMPORARY_PATTERN.replace("*", name) for name in "ab")
    old.touch(), recent.touch()
    os.utime(old, (0, 0))
    with Chunks(array.path).writing((0, 0)):
        pass
    assert recent.exists() and not old.exists()


def test_rival_writers_never_show_a_mixed_chunk(array):
    def write_and_read(value):
        own = Chunks(array.path)
        with own.writing((0, 0)) as chunk:
            chunk[:] = value
        return np.ptp(own.read((0, 0)))

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(write_and_read, range(100)))


@pytest.mark.skipif(not psutil.LINUX, reason="counts maps in /proc")
def test_open_maps_are_bounded_and_hold_no_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks_module, "MAX_OPEN_MAPS", 10)
    create_array(tmp_path, (2**42,), (8,), np.int64)
    array, process = Chunks(tmp_path), psutil.Process()
    descriptors = process.num_fds()
    for i in range(2**38, 2**38 + 40):
        with array.writing((i,)) as chunk:
            chunk[:] = i
        assert array.read((i,))[7] == i
    del chunk
    assert sum(str(tmp_path) in m.path for m in process.memory_maps(grouped=False)) == 10
    assert process.num_fds() <= descriptors
