"""Dense rows that stay in the user's array, and are scaled each time that they are read."""

import numpy as np

from oocmkl.runtime.compiled import compiled
from oocmkl.storage import files
from oocmkl.storage.arrays.sources import ArraySource
from oocmkl.storage.protocols import Columns, Source
from oocmkl.storage.rows.read_ahead import LEAST_SEEK_BYTES, prefetch_pays


@compiled
def _scale(
    X: np.ndarray,
    rows: np.ndarray,
    first: int,
    offset: np.ndarray,
    factor: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(rows)):
        source, target = X[rows[i], first:], out[i]
        for j in range(len(target)):
            target[j] = (source[j] - offset[j]) * factor[j]


class ScaledRows:
    """Row i is (source[numbers[i]] - offset) * factor, worked out in float64."""

    sparse = False

    def __init__(
        self,
        source: Source,
        numbers: np.ndarray,
        offset: np.ndarray,
        factor: np.ndarray,
        dtype: np.dtype,
    ) -> None:
        self._source, self._numbers, self._offset, self._factor = source, numbers, offset, factor
        self.shape, self.dtype = (len(numbers), source.shape[1]), dtype
        self.row_bytes = source.shape[1] * dtype.itemsize
        self._is_mapped = files.is_mapped(source.read(0, 1))

    @staticmethod
    def can_read(source: Source, numbers: np.ndarray) -> bool:
        """Whether reading these rows in place is as quick as reading a copy of them."""
        if not isinstance(source, ArraySource) or not source.is_plain:
            return False
        return source.row_bytes >= LEAST_SEEK_BYTES or bool((numbers[1:] > numbers[:-1]).all())

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.take(np.arange(*slice(start, stop).indices(self.shape[0])))

    def take(self, index: np.ndarray) -> np.ndarray:
        return self.take_columns(index, None)

    def take_columns(self, index: np.ndarray, columns: Columns) -> np.ndarray:
        X, rows = self._source.read(0, self._source.shape[0]), self._numbers[index]
        if self._is_mapped and prefetch_pays(rows, self._source.row_bytes):
            files.prefetch_rows(X, rows)
        columns = slice(None) if columns is None else columns
        offset, factor, first = self._offset[columns], self._factor[columns], 0
        if isinstance(columns, slice):
            first = columns.start or 0
        else:
            X, rows = np.ascontiguousarray(X[np.ix_(rows, columns)]), np.arange(len(rows))
        out = np.empty((len(rows), len(offset)), self.dtype)
        _scale(X, rows, first, offset, factor, out)
        return out
