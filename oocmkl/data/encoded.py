"""Sources that rework other sources as they are read."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from oocmkl.data.schema import InputColumns
from oocmkl.storage.arrays.sources import Block, Source


class Encoded:
    """A table's rows with text one-hot encoded and missing cells filled.

    `columns` gives the table's column for each of the layout's. `places` maps a text column's
    codes to the layout's categories, with -1 for none; its last entry serves uncounted values.
    """

    sparse = False

    def __init__(
        self,
        raw: Source,
        layout: InputColumns,
        columns: Sequence[int],
        places: dict[int, np.ndarray],
    ) -> None:
        self._raw, self._places = raw, places
        self._columns, self._fills = np.array(columns), np.array(layout.fills)
        widths = layout.widths()
        self._starts = np.cumsum(widths) - widths
        self._numeric = np.setdiff1d(np.arange(layout.count), list(layout.categories))
        self.shape: tuple[int, int] = (raw.shape[0], layout.n_features)
        self.row_bytes = 8 * layout.n_features + raw.row_bytes  # both are held during a read

    def missing(self, start: int, stop: int) -> np.ndarray:
        """For these rows and each of the layout's columns: whether the cell is missing."""
        return np.isnan(self._raw.read(start, stop))[:, self._columns]

    def read(self, start: int, stop: int) -> np.ndarray:
        raw = self._raw.read(start, stop)
        numbers = raw.take(self._columns[self._numeric], axis=1)
        np.copyto(numbers, self._fills[self._numeric], where=np.isnan(numbers))
        if numbers.shape[1] == self.shape[1]:
            return numbers
        block = np.zeros((len(raw), self.shape[1]))
        block[:, self._starts[self._numeric]] = numbers
        for column, lookup in self._places.items():
            codes = raw[:, self._columns[column]]
            missing = np.isnan(codes)
            places = lookup[np.where(missing, -1, codes).astype(np.intp)]
            places[missing] = self._fills[column]
            rows = np.flatnonzero(places >= 0)
            block[rows, self._starts[column] + places[rows]] = 1
        return block


class Window:
    """`width` columns of a source from `first` on, with zeros where they lie outside it."""

    def __init__(self, source: Source, first: int, width: int) -> None:
        self._source, self._first = source, first
        self.shape: tuple[int, int] = (source.shape[0], width)
        self.sparse = source.sparse or first < 0 or first + width > source.shape[1]
        self.row_bytes = source.row_bytes * (1 if self.sparse == source.sparse else 2)

    def read(self, start: int, stop: int) -> Block:
        block, first, width = self._source.read(start, stop), self._first, self.shape[1]
        if not self.sparse:
            return block[:, first : first + width]
        block = csr_array(block)
        indices = block.indices - first
        kept = (indices >= 0) & (indices < width)
        indptr = np.concatenate([[0], np.cumsum(kept)])[block.indptr]
        return csr_array((block.data[kept], indices[kept], indptr), (block.shape[0], width))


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

    def read(self, start: int, stop: int) -> Block:
        blocks = [source.read(start, stop) for source in self.sources]
        if not self.sparse:
            return np.hstack(blocks)
        return scipy.sparse.hstack([csr_array(b, dtype=np.float64) for b in blocks], format="csr")
