"""A batch of rows, as kernels read it: row numbers, and features on demand."""

from typing import Any

import numpy as np

from oocmkl.storage.protocols import Columns, Rows
from oocmkl.storage.rows.views import in_whole

# Dense rows with more features than this are never copied whole.
LONG_ROW = 4096


class Batch:
    """Row numbers, and their features if a kernel asks for them."""

    def __init__(self, rows: Rows, index: np.ndarray) -> None:
        (self.rows, self.index), self.dtype = in_whole(rows, index), np.dtype(rows.dtype)
        self.places = index  # in `rows` as they were given, which may be a subset
        self._features: Any = None

    def __len__(self) -> int:
        return len(self.index)

    @property
    def features(self) -> Any:
        if self._features is None:
            self._features = self.rows.take(self.index)
        return self._features

    def in_place(self) -> Any:
        """The features, with no copy if dense rows follow one another. Do not write to them."""
        if self.rows.sparse or not len(self) or (np.diff(self.index) != 1).any():
            return self.features
        return self.rows.read(int(self.index[0]), int(self.index[-1]) + 1)

    def columns(self, which: Columns) -> Any:
        """Some features. Of long dense rows, nothing else is copied."""
        if self.rows.sparse or self.rows.shape[1] <= LONG_ROW:
            return (
                self.features[:, which]
                if isinstance(which, slice)
                else select(self.features, which)
            )
        return self.rows.take_columns(self.index, which)

    def between(self, start: int, stop: int) -> "Batch":
        return Batch(self.rows, self.index[start:stop])


def dense(block: Any) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def select(block: Any, columns: np.ndarray | None) -> Any:
    """Some columns of a dense or sparse block; None is all of them."""
    if columns is None:
        return block
    return block.take(columns, axis=1) if isinstance(block, np.ndarray) else block[:, columns]


def scale_columns(block: Any, factors: np.ndarray) -> Any:
    """A dense or CSR block with each column times its factor."""
    if isinstance(block, np.ndarray):
        return block * factors
    values = block.data * factors[block.indices]
    return type(block)((values, block.indices, block.indptr), block.shape)
