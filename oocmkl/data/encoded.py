"""Sources that rework other sources as they are read.

Each has `with_inner(change)`, which returns the same wrapper around `change(inner)` for each source
that it wraps. The new sources have the same columns, and may have other rows.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from oocmkl.data.schema import InputColumns
from oocmkl.data.table import UNCOUNTED
from oocmkl.storage.arrays.sources import Block, Source

Change = Callable[[Source], Source]

# The code of a text value that was rare or unseen in training.
NO_CATEGORY = -1
# The one hash of all uncounted cells in a store of version 1.
NO_HASH = 1


def with_leaves(source: Source, change: Change) -> Source:
    """The same wrappers around `change(leaf)`, for each innermost source."""
    if hasattr(source, "with_inner"):
        return source.with_inner(lambda inner: with_leaves(inner, change))
    return change(source)


class MatchedColumns:
    """A table's rows as a layout's input columns, with hashes for text and NaN for missing cells.

    `columns` and `hashes` are as for `Encoded`.
    """

    sparse = False

    def __init__(self, raw: Source, columns: Sequence[int], hashes: dict[int, np.ndarray]) -> None:
        self._raw, self._columns, self._hashes = raw, columns, hashes
        self.shape: tuple[int, int] = (raw.shape[0], len(columns))
        self.row_bytes = 8 * len(columns) + raw.row_bytes  # both are held during a read

    def with_inner(self, change: Change) -> "MatchedColumns":
        return MatchedColumns(change(self._raw), self._columns, self._hashes)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.matched(self._raw.read(start, stop))

    def matched(self, block: np.ndarray) -> np.ndarray:
        in_order = list(self._columns) == list(range(block.shape[1]))
        if in_order and not self._hashes:
            return block
        block = block.copy() if in_order else block.take(self._columns, axis=1)
        for column, hashes in self._hashes.items():
            codes = block[:, column].copy()
            counted = np.append(hashes, NO_HASH)[np.fmax(codes, -1).astype(np.intp)]
            cells = np.where(codes >= -1, counted, UNCOUNTED - codes)
            cells[cells == 0] = np.nan  # A DataFrame may spell a missing value, as "?".
            block[:, column] = cells
        return block


class Window:
    """`width` columns of a source from `first` on, with zeros where they lie outside it."""

    def __init__(self, source: Source, first: int, width: int) -> None:
        self._source, self._first = source, first
        self.shape: tuple[int, int] = (source.shape[0], width)
        self.sparse = source.sparse or first < 0 or first + width > source.shape[1]
        self.row_bytes = source.row_bytes * (1 if self.sparse == source.sparse else 2)

    def with_inner(self, change: Change) -> "Window":
        return Window(change(self._source), self._first, self.shape[1])

    def read(self, start: int, stop: int) -> Block:
        block, first, width = self._source.read(start, stop), self._first, self.shape[1]
        if not self.sparse:
            return block[:, first : first + width]
        block = csr_array(block)
        indices = block.indices - first
        kept = (indices >= 0) & (indices < width)
        indptr = np.concatenate([[0], np.cumsum(kept)])[block.indptr]
        return csr_array((block.data[kept], indices[kept], indptr), (block.shape[0], width))


class Encoded:
    """A table's rows with text one-hot encoded and missing cells filled.

    `columns` gives the table's column for each of the layout's. `places` maps a text column's
    codes to the layout's categories, or NO_CATEGORY; its last entry serves uncounted values.
    `hashes` maps them to their values' hashes.
    """

    sparse = False

    def __init__(
        self,
        raw: Source,
        layout: InputColumns,
        columns: Sequence[int],
        places: dict[int, np.ndarray],
        hashes: dict[int, np.ndarray],
    ) -> None:
        self._raw, self._layout, self._places, self._hashes = raw, layout, places, hashes
        self._columns, self._fills = np.array(columns), np.array(layout.fills)
        widths = layout.widths()
        self._starts = np.cumsum(widths) - widths
        self._numeric = np.delete(np.arange(layout.count), list(layout.categories))
        self.shape: tuple[int, int] = (raw.shape[0], layout.n_features)
        self.row_bytes = 8 * layout.n_features + raw.row_bytes  # both are held during a read

    def with_inner(self, change: Change) -> "Encoded":
        columns = self._columns.tolist()
        return Encoded(change(self._raw), self._layout, columns, self._places, self._hashes)

    def input_columns(self) -> MatchedColumns:
        """The same rows before one-hot encoding and filling."""
        return MatchedColumns(self._raw, self._columns.tolist(), self._hashes)

    def missing(self, start: int, stop: int) -> np.ndarray:
        """For these rows and each of the layout's columns: whether the cell is missing."""
        return np.isnan(self._raw.read(start, stop))[:, self._columns]

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._encode(self._raw.read(start, stop))

    def read_with_inputs(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """These rows, and the same rows of `input_columns`, from one reading."""
        raw = self._raw.read(start, stop)
        return self._encode(raw), self.input_columns().matched(raw)

    def _encode(self, raw: np.ndarray) -> np.ndarray:
        numbers = raw.take(self._columns[self._numeric], axis=1)
        np.copyto(numbers, self._fills[self._numeric], where=np.isnan(numbers))
        if numbers.shape[1] == self.shape[1]:
            return numbers
        block = np.zeros((len(raw), self.shape[1]))
        block[:, self._starts[self._numeric]] = numbers
        for column, lookup in self._places.items():
            codes = raw[:, self._columns[column]]
            missing = np.isnan(codes)
            places = lookup[np.fmax(codes, -1).astype(np.intp)]
            places[missing] = self._fills[column]
            rows = np.flatnonzero(places >= 0)
            block[rows, self._starts[column] + places[rows]] = 1
        return block


class SideBySide:
    """The columns of several sources with the same rows. Sparse if any of them is."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.shape: tuple[int, int] = (sources[0].shape[0], sum(s.shape[1] for s in sources))
        self.sparse = any(source.sparse for source in sources)
        cell_bytes = 16 if self.sparse else 8
        self.row_bytes = sum(
            source.row_bytes if source.sparse else cell_bytes * source.shape[1]
            for source in sources
        )

    def with_inner(self, change: Change) -> "SideBySide":
        return SideBySide([change(source) for source in self.sources])

    def read(self, start: int, stop: int) -> Block:
        blocks = [source.read(start, stop) for source in self.sources]
        if not self.sparse:
            return np.hstack(blocks)
        return scipy.sparse.hstack([csr_array(b, dtype=np.float64) for b in blocks], format="csr")


def side_by_side(sources: Sequence[Source]) -> Source:
    """The columns of these sources. A single source is returned as it is."""
    return sources[0] if len(sources) == 1 else SideBySide(sources)
