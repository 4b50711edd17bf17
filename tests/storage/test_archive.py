import json
import struct
import tempfile
import tracemalloc
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as hnp

from oocmkl.storage.archive import DamagedFile, Streamed, read_archive, write_archive

DTYPES = (
    hnp.boolean_dtypes()
    | hnp.integer_dtypes()
    | hnp.floating_dtypes()
    | hnp.unicode_string_dtypes()
    | hnp.datetime64_dtypes()
)


@pytest.fixture
def path(tmp_path):
    write_archive(tmp_path / "a", "model", 2, {"C": np.float32(2)}, {"d": np.arange(5.0)})
    return tmp_path / "a"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(hnp.arrays(DTYPES, hnp.array_shapes(min_dims=0, min_side=0)))
def test_any_array_comes_back(array):
    with tempfile.TemporaryDirectory() as folder:
        write_archive(Path(folder, "a"), "model", 1, {}, {"plain": array, "turned": array.T})
        found = read_archive(Path(folder, "a"), "model", 1).arrays
    np.testing.assert_array_equal(found["plain"], array, strict=True)
    np.testing.assert_array_equal(found["turned"], array.T, strict=True)
    assert found["plain"].flags.writeable


def test_the_file_is_as_documented(path):
    content = path.read_bytes()
    length, checksum = struct.unpack("<QI", content[-20:-8])
    directory = content[-20 - length : -20]
    assert content[:12] == b"\x89OOCMKL\n\1\0\0\0"
    assert google_crc32c.value(directory) == checksum
    entry = json.loads(directory)["arrays"]["d"]
    assert np.frombuffer(content, entry["dtype"], 5, entry["offset"]).tolist() == [0, 1, 2, 3, 4]
    assert read_archive(path, "model", 2).header == {"C": 2}


def test_large_arrays_are_streamed_out_and_mapped_in(path):
    big = np.arange(2_000_000.0).reshape(2000, 1000)
    arrays = {"turned": big.T, "cast": Streamed(big.shape, np.float32, np.split(big, 2))}
    tracemalloc.start()
    write_archive(path, "model", 1, {}, arrays)
    found = read_archive(path, "model", 1).arrays
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3_000_000  # the arrays are 8 and 16 MB
    assert not found["cast"].flags.writeable and found["cast"].ctypes.data % 64 == 0
    np.testing.assert_array_equal(found["turned"], big.T)
    np.testing.assert_array_equal(found["cast"], big)


def test_every_truncation_and_every_altered_byte_is_refused(path):
    content = path.read_bytes()
    for position in range(len(content)):
        path.write_bytes(content[:position])
        with pytest.raises(DamagedFile):
            read_archive(path, "model", 2)
        if not 12 <= position < 64:  # padding
            altered = bytearray(content)
            altered[position] ^= 4
            path.write_bytes(altered)
            with pytest.raises(ValueError, match=r"damaged|container version"):
                read_archive(path, "model", 2)


def test_a_newer_file_or_another_kind_is_named(path):
    with pytest.raises(ValueError, match=r"model version 2.*up to version 1\. Upgrade"):
        read_archive(path, "model", 1)
    with pytest.raises(ValueError, match="a model file, not a checkpoint"):
        read_archive(path, "checkpoint", 2)


@pytest.mark.parametrize(
    "bad",
    [
        np.array([{}]),
        Streamed((3, 2), float, [np.ones((2, 2))]),
        Streamed((3, 2), float, [np.ones((2, 3))]),
    ],
)
def test_a_failed_write_leaves_the_old_file(path, bad):
    with pytest.raises(ValueError, match="'bad'"):
        write_archive(path, "model", 1, {}, {"bad": bad})
    assert read_archive(path, "model", 2).version == 2
    assert list(path.parent.iterdir()) == [path]
