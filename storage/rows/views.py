"""Some rows of a source, without a copy: a range of them, or any selection."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy import sparse

from oocmkl.storage.protocols import Block, Columns, Rows, Source

# Bytes read at once to pick rows from. More saves calls, and reads more rows that are not wanted.
PICK_BYTES = 1 << 20


def take(source: Source, rows: np.ndarray) -> Block:
    """A copy of these rows of any source, in the order given. Rows may repeat.

    A source without random access is read in ascending ranges, each of at most `PICK_BYTES`.
    """
    if hasattr(source, "take_columns"):
        return cast(Rows, source).take(rows)
    if (rows[1:] < rows[:-1]).any():
        ascending, places = np.unique(rows, return_inverse=True)
        return take(source, ascending)[places]
    if not len(rows):
        return source.read(0, 1)[:0]
    rows_at_once, parts = max(1, PICK_BYTES // max(int(source.row_bytes), 1)), []
    while len(rows):
        near, rows = np.split(rows, [rows.searchsorted(rows[0] + rows_at_once)])
        parts.append(source.read(int(near[0]), int(near[-1]) + 1)[near - near[0]])
    return sparse.vstack(parts, format="csr") if source.sparse else np.concatenate(parts)


class Subset:
    """Row i is row `index[i]` of `whole`. It is a `Source`, and `Rows` too if `whole` is."""

    def __init__(self, whole: Source, index: np.ndarray) -> None:
        self.whole, self.index = whole, index
        self.shape = len(index), whole.shape[1]
        self.sparse, self.row_bytes = whole.sparse, whole.row_bytes

    @property
    def dtype(self) -> np.dtype:
        return cast(Rows, self.whole).dtype

    def read(self, start: int, stop: int) -> Block:
        return take(self.whole, self.index[start:stop])

    def take(self, index: np.ndarray) -> Block:
        return take(self.whole, self.index[index])

    def take_columns(self, index: np.ndarray, columns: Columns) -> Block:
        return cast(Rows, self.whole).take_columns(self.index[index], columns)


def whole_of(rows: Rows) -> Rows:
    """The rows that a `Subset` selects from; any other rows as they are."""
    return cast(Rows, rows.whole) if isinstance(rows, Subset) else rows


def in_whole(rows: Rows, index: np.ndarray) -> tuple[Rows, np.ndarray]:
    """`rows[index]` as row numbers of the whole data, which stored kernels are indexed by."""
    return whole_of(rows), rows.index[index] if isinstance(rows, Subset) else index


@dataclass(frozen=True)
class Excerpt:
    """`count` consecutive rows of a source or of a column, from `first` on, numbered from 0."""

    whole: Any
    first: int
    count: int

    @property
    def shape(self) -> Any:
        return self.count, *self.whole.shape[1:]

    @property
    def sparse(self) -> bool:
        return self.whole.sparse

    @property
    def row_bytes(self) -> int:
        return self.whole.row_bytes

    def read(self, start: int, stop: int) -> Block:
        return self.whole.read(self.first + start, self.first + min(stop, self.count))

    def __getitem__(self, span: slice) -> np.ndarray:
        return self.whole[self.first + span.start : self.first + span.stop]
