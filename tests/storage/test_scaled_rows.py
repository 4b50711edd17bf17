"""Rows read in place, against a scaled copy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oocmkl.storage import files
from oocmkl.storage.arrays.sources import as_source
from oocmkl.storage.rows.scaled import LEAST_SEEK_BYTES, ScaledRows


@pytest.mark.parametrize("stored, wanted", [(np.float32, np.float64), (np.float64, np.float32)])
def test_they_equal_a_scaled_copy_bit_for_bit(stored, wanted):
    random = np.random.default_rng(0)
    X, (offset, factor) = random.normal(size=(30, 50)).astype(stored), random.normal(size=(2, 50))
    numbers, index = random.permutation(30)[:20], np.array([7, 0, 19, 7])
    rows = ScaledRows(as_source(X), numbers, offset, factor, np.dtype(wanted))
    copy = ((X[numbers] - offset) * factor).astype(wanted)
    assert_array_equal(rows.read(3, 99), copy[3:], strict=True)
    assert_array_equal(rows.take(index), copy[index])
    for columns in (slice(11, 40), np.array([49, 2, 3])):
        assert_array_equal(rows.take_columns(index, columns), copy[index][:, columns])


def test_only_plain_floats_that_need_no_seeking_are_read_in_place():
    X, rising, mixed = np.zeros((3, 4)), np.array([0, 2]), np.array([2, 0])
    assert ScaledRows.can_read(as_source(X), rising)
    assert not ScaledRows.can_read(as_source(X), mixed)
    assert ScaledRows.can_read(as_source(np.zeros((3, LEAST_SEEK_BYTES // 8))), mixed)
    for other in (np.asfortranarray(X), X.astype(int), X.astype(X.dtype.newbyteorder())):
        assert not ScaledRows.can_read(as_source(other), rising)


def test_scattered_rows_of_a_mapped_file_are_asked_for_by_themselves(tmp_path, monkeypatch):
    X, asked, prefetch = np.random.default_rng(0).random((200, 300)), [], files.prefetch_rows
    np.save(tmp_path / "X.npy", X)
    monkeypatch.setattr(files, "prefetch_rows", lambda *a: (asked.append(a[1]), prefetch(*a)))
    plain, scattered = (np.arange(200), np.zeros(300), np.ones(300), X.dtype), np.arange(4, 200, 13)
    for source in X, np.load(tmp_path / "X.npy", mmap_mode="r"):
        rows = ScaledRows(as_source(source), *plain)
        assert_array_equal(rows.take(scattered), X[scattered])
        assert_array_equal(rows.read(20, 90), X[20:90])
    assert_array_equal(asked, [scattered])
