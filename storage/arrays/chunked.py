"""Rows of a Zarr or Dask array, read so that a pass in small batches decodes each chunk once."""

from typing import Any

import numpy as np

from oocmkl.storage.arrays.locations import pickled_by_location
from oocmkl.storage.watch import Watch

# Decoded chunks that one read may hold beside its result, unless a single chunk is larger. More
# saves decoding again when a band has many chunks side by side.
DECODED_BYTES = 4 << 20


class ChunkedSource:
    """A 2-D array that is decoded in whole chunks. A band is the rows of one row of chunks.

    The band in which a read ends is kept for the next read, if it is small or is a single chunk,
    which had to be in memory anyway.
    """

    sparse = False

    def __init__(self, array: Any, watch: Watch | None = None) -> None:
        self.array, self._watch = array, watch
        self.shape: tuple[int, int] = (int(array.shape[0]), int(array.shape[1]))
        self._dtype = np.dtype(array.dtype).newbyteorder("=")
        self.row_bytes = self.shape[1] * self._dtype.itemsize
        self.band_edges, self._column_edges = map(_edges, array.chunks, self.shape)
        self._cached_band: tuple[int, np.ndarray] | None = None  # a band's first row, and its rows

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_by_location(ChunkedSource, self.array, self._watch)

    def read(self, start: int, stop: int) -> np.ndarray:
        if self._watch:
            self._watch.check()
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        result = np.empty((max(0, stop - start), self.shape[1]), self._dtype)
        row = start
        while row < stop:
            row += self._read_some(row, result[row - start :])
        return result

    def _read_some(self, row: int, out: np.ndarray) -> int:
        """Fill the start of `out` with the rows from `row` on, and return how many."""
        band, self._cached_band = self._cached_band, None
        if band is None or not band[0] <= row < band[0] + len(band[1]):
            band = None  # frees the old band before the next is decoded
            top, bottom = self._bands_from(row, row + len(out))
            small = (bottom - top) * self.row_bytes <= DECODED_BYTES
            if not small and len(self._column_edges) > 2:
                return self._read_across(row, out[: bottom - row], bottom - top)
            band = top, np.asarray(self._decode(slice(top, bottom), slice(None)))
        rows = band[1][row - band[0] :]
        out[: len(rows)] = rows[: len(out)]
        if len(rows) > len(out):
            self._cached_band = band
        return min(len(rows), len(out))

    def _bands_from(self, start: int, stop: int) -> tuple[int, int]:
        """The band that holds `start`, and as many more towards `stop` as may be held at once."""
        edges = self.band_edges
        first = edges.searchsorted(start, "right") - 1
        wanted = edges.searchsorted(stop)
        allowed = edges.searchsorted(edges[first] + DECODED_BYTES // self.row_bytes, "right") - 1
        return int(edges[first]), int(edges[max(first + 1, min(wanted, allowed))])

    def _read_across(self, row: int, out: np.ndarray, band_rows: int) -> int:
        """Fill `out` from one wide band, a few chunks at a time."""
        edges = self._column_edges
        chunk_bytes = band_rows * int(np.diff(edges).max()) * self._dtype.itemsize
        step = max(1, DECODED_BYTES // chunk_bytes)
        for first in range(0, len(edges) - 1, step):
            columns = slice(int(edges[first]), int(edges[min(first + step, len(edges) - 1)]))
            out[:, columns] = self._decode(slice(row, row + len(out)), columns)
        return len(out)

    def _decode(self, rows: slice, columns: slice) -> Any:
        part = self.array[rows, columns]
        # One worker, because each would hold its own chunks and their inputs.
        return part.compute(num_workers=1) if hasattr(part, "compute") else part


def _edges(chunks: int | tuple[int, ...], length: int) -> np.ndarray:
    """Where chunks start along one axis, and its end. Zarr gives one size; Dask gives them all."""
    if isinstance(chunks, tuple):
        return np.unique(np.cumsum((0, *chunks), dtype=np.int64))
    return np.append(np.arange(0, length, chunks, dtype=np.int64), length)
