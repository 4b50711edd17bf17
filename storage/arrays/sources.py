"""The arrays that users hand over, read in place and never whole."""

import bisect
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from oocmkl.runtime.cluster import is_dask
from oocmkl.runtime.dask_internals import empty_chunk
from oocmkl.storage.arrays.chunked import ChunkedSource
from oocmkl.storage.arrays.locations import pickled_by_location
from oocmkl.storage.arrays.paths import open_array
from oocmkl.storage.arrays.read_only import read_only
from oocmkl.storage.protocols import Block, Source
from oocmkl.storage.rows.csr import copy_rows, mean_row_bytes
from oocmkl.storage.rows.manifest import DENSE_ARRAY, JOURNAL
from oocmkl.storage.rows.store import RowStore
from oocmkl.storage.watch import Watch

__all__ = ["Block", "Source", "as_source", "batches"]

# A float64 and its 64-bit column; and a row's 64-bit pointer.
SPARSE_ENTRY_BYTES = 16
SPARSE_ROW_BYTES = 8


class ArraySource:
    """A NumPy array or memory map, in any order."""

    sparse = False

    def __init__(self, array: np.ndarray, watch: Watch | None = None) -> None:
        self.array, self._watch = array, watch
        self._dtype = np.dtype(float) if array.dtype == object else array.dtype.newbyteorder("=")
        self.shape: tuple[int, int] = (array.shape[0], array.shape[1])
        self.row_bytes = self.shape[1] * self._dtype.itemsize

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_by_location(ArraySource, self.array, self._watch)

    @property
    def is_plain(self) -> bool:
        """Whether it holds native floats row by row, so that compiled code can read it in place."""
        flags = self.array.flags
        return flags.c_contiguous and flags.aligned and self.array.dtype in (np.float32, float)

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._watch:
            self._watch.check()
        return self.array[start:stop].astype(self._dtype, copy=False)


class SparseSource:
    """A CSR matrix, whose indices may be unsorted or repeated."""

    sparse = True

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self.indptr: np.ndarray = matrix.indptr
        self.shape: tuple[int, int] = matrix.shape
        self.row_bytes = mean_row_bytes(matrix)

    def read(self, start: int, stop: int) -> csr_array:
        block = copy_rows(self._matrix, start, stop)
        block.check_format()  # compiled code would follow a bad index out of bounds
        block.sum_duplicates()
        return block


def as_source(X: Any) -> Source:
    """Wrap a matrix of numbers, or the path of a `.npy` file, a Zarr array or a row store.

    Only nested lists and sparse formats other than CSR are converted whole.
    """
    if isinstance(X, str | os.PathLike):
        return _open(Path(X))
    if hasattr(X, "row_bytes") and callable(getattr(X, "read", None)):
        _check_shape(X.shape)
        return X
    if issparse(X):
        _check_array(X)
        return SparseSource(X.tocsr())
    if type(X).__module__.partition(".")[0] in ("zarr", "dask") and hasattr(X, "chunks"):
        _check_array(X)
        return ChunkedSource(read_only(X))
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X has masked values. Fill them first, for example with X.filled(0).")
    array = np.asarray(X)
    _check_array(array)
    return ArraySource(array)


def batches(source: Source, memory: int) -> Iterator[tuple[int, Block]]:
    """Yield all rows as (start, block). As float64 a block fits in `memory`, or is one row."""
    start = 0
    while start < source.shape[0]:
        stop = min(max(_batch_end(source, start, int(memory)), start + 1), source.shape[0])
        block = source.read(start, stop)
        if source.sparse and _sparse_end(block, 0, memory) < stop - start and stop > start + 1:
            # Sized by the mean, and these rows are fuller than that.
            for offset, part in batches(SparseSource(block), memory):
                yield start + offset, part
        else:
            yield start, block
        del block  # before the next is read
        start = stop


def _batch_end(source: Source, start: int, memory: int) -> int:
    if source.sparse:
        if hasattr(source, "indptr"):
            return _sparse_end(source, start, memory)
        return start + memory // max(1, 2 * source.row_bytes)  # 32-bit entries would double
    stop = start + memory // max(1, source.row_bytes, 8 * source.shape[1])
    if isinstance(source, ChunkedSource):
        edge = int(source.band_edges[source.band_edges.searchsorted(stop, "right") - 1])
        return edge if edge > start else stop
    return stop


def _sparse_end(matrix: Any, start: int, memory: int) -> int:
    """The end of the longest run of rows from `start` that fits in `memory`."""
    indptr = matrix.indptr

    def size(stop: int) -> int:
        entries = int(indptr[stop]) - int(indptr[start])
        return entries * SPARSE_ENTRY_BYTES + (stop - start + 1) * SPARSE_ROW_BYTES

    return bisect.bisect_right(range(len(indptr)), memory, lo=start, key=size) - 1


def _open(path: Path) -> Source:
    if any((path / name).exists() for name in (DENSE_ARRAY, "indptr", JOURNAL)):
        _check_shape((store := RowStore(path)).shape)
        return store
    array, watch = open_array(path)
    _check_array(array)
    return ChunkedSource(array, watch) if path.is_dir() else ArraySource(np.asarray(array), watch)


def _check_array(array: Any) -> None:
    kind = np.dtype(array.dtype).kind
    if kind == "c":
        raise ValueError("Complex data not supported. Give the real and imaginary parts apart.")
    _check_shape(array.shape)
    if kind not in ("biufO" if isinstance(array, np.ndarray) else "biuf"):
        raise ValueError(
            f"X holds {array.dtype}, not numbers. Convert it, or pass a DataFrame or a CSV file, "
            "whose text columns are encoded."
        )
    if is_dask(array) and issparse(empty_chunk(array)):
        raise ValueError("A Dask array must have dense chunks. Pass one SciPy sparse matrix.")


def _check_shape(shape: tuple[int, ...]) -> None:
    # scikit-learn's estimator checks look for these words.
    if len(shape) < 2:
        raise ValueError(
            f"Expected 2D array, got {'1D' if shape else 'scalar'} array instead. Reshape your "
            "data with reshape(-1, 1) for one feature, or reshape(1, -1) for one row."
        )
    if len(shape) > 2:
        raise ValueError(f"Found array with dim {len(shape)}, while dim <= 2 is required.")
    if any(math.isnan(length) for length in shape):
        raise ValueError("The Dask array's shape is unknown. Call X.compute_chunk_sizes() first.")
    for length, unit in zip(shape, ("sample", "feature"), strict=True):
        if length == 0:
            raise ValueError(
                f"Found array with 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
            )


# Bytes in a batch of rows: larger leaves the cache for no gain.
SMALL_BATCH_BYTES = 2 << 20


def small_batches(source: Source, memory: int) -> Iterator[tuple[int, Any]]:
    return batches(source, min(memory, max(SMALL_BATCH_BYTES, 16 * int(source.row_bytes))))
