"""Rows that lack a whole view. Each view gets a flag: a last column that is 1 in those rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from oocmkl.data.additions import WithAdditions
from oocmkl.data.encoded import Change, Encoded
from oocmkl.data.read_context import ReadContext
from oocmkl.data.schema import Schema
from oocmkl.storage.arrays.sources import Block, Source

# Bytes of rows searched at once for a value of each column. The first batch nearly always has one.
SEARCH_BYTES = 1 << 20


class WithFlags:
    """The sources of a schema's views side by side, followed by a flag for each optional view.

    Where a row lacks a view of an array, its NaN become the columns' `stand_ins`, which no kernel
    reads. Any other NaN stays, to be refused. A sparse source never lacks a view.
    """

    def __init__(self, sources: Sequence[Source], schema: Schema) -> None:
        self.sources, self._schema = sources, schema
        self.stand_ins = np.zeros(schema.n_features)
        self.sparse = any(source.sparse for source in sources)
        self.shape: tuple[int, int] = (sources[0].shape[0], schema.n_columns)
        view_bytes = (s.row_bytes if s.sparse else s.row_bytes + 18 * s.shape[1] for s in sources)
        self.row_bytes = sum(view_bytes) + 16 * len(schema.optional_views or ())
        self._first_input = np.cumsum([0, *(layout.count for layout in schema.layouts)])
        self._first_feature = np.cumsum([0, *(source.shape[1] for source in sources)])
        self._views = [np.array(view) for view in schema.optional_views or ()]

    def with_inner(self, change: Change) -> "WithFlags":
        changed = WithFlags([change(source) for source in self.sources], self._schema)
        changed.stand_ins = self.stand_ins
        return changed

    def read(self, start: int, stop: int) -> Block:
        blocks, flags = self._read(start, stop)
        for place, block in enumerate(blocks):
            if not isinstance(block, np.ndarray) or not (is_nan := np.isnan(block)).any():
                continue
            lacking, layout = np.zeros_like(is_nan), self._schema.layouts[place]
            inputs = np.repeat(np.arange(layout.count), layout.widths())
            for view, flag in zip(self._views, flags.T, strict=True):
                lacking[np.ix_(flag, np.isin(inputs, self._within(view, place)))] = True
            stand_ins = self.stand_ins[slice(*self._first_feature[place : place + 2])]
            blocks[place] = np.where(is_nan & lacking, stand_ins, block)
        if self.sparse:
            parts = [sparse.csr_array(block, dtype=float) for block in (*blocks, flags)]
            return sparse.hstack(parts, format="csr")
        return np.hstack([*blocks, flags], dtype=float)

    def _within(self, view: np.ndarray, place: int) -> np.ndarray:
        """The input columns of an optional view that lie in source `place`, counted there."""
        first, last = self._first_input[place : place + 2]
        return view[(view >= first) & (view < last)] - first

    def _read(self, start: int, stop: int) -> tuple[list[Block], np.ndarray]:
        """These rows of each source, and a mask of the optional views that each row lacks."""
        blocks = [source.read(start, stop) for source in self.sources]
        flags = np.ones((blocks[0].shape[0], len(self._views)), bool)
        for place, (source, block) in enumerate(zip(self.sources, blocks, strict=True)):
            if isinstance(source, WithAdditions):
                source = source.encoded
                block = block if isinstance(source, Encoded) else source.read(start, stop)
            cells = np.isnan(block) if isinstance(block, np.ndarray) else None
            if isinstance(source, Encoded):
                cells = source.missing(start, stop)
            for k, view in enumerate(self._views):
                if len(columns := self._within(view, place)):
                    flags[:, k] &= cells is not None and cells[:, columns].all(axis=1)
        return blocks, flags

    def learn_stand_ins(self, context: ReadContext) -> None:
        """Take each column's first value, which leaves its range as it is.

        Raises if a view is missing in every row.
        """
        first_values = np.full(len(self.stand_ins), np.nan)
        seen = np.zeros(len(self._views), bool)
        step = max(1, min(SEARCH_BYTES, context.memory // 4) // int(self.row_bytes))
        for start in range(0, self.shape[0], step):
            context.check()
            blocks, flags = self._read(start, min(start + step, self.shape[0]))
            seen |= ~flags.all(axis=0)
            for block, view_values in zip(
                blocks, np.split(first_values, self._first_feature[1:-1]), strict=True
            ):
                if isinstance(block, np.ndarray):
                    first = block[np.isnan(block).argmin(axis=0), np.arange(len(view_values))]
                    np.copyto(view_values, first, where=np.isnan(view_values))
                else:
                    view_values.fill(0)
            if seen.all() and not np.isnan(first_values).any():
                break
        if not seen.all():
            column = self._schema.optional_columns[seen.argmin()][0]
            raise ValueError(
                f"The view with the column {self._schema.feature_names()[column]!r} is missing in "
                "every row of training. Leave that view out."
            )
        self.stand_ins = np.nan_to_num(first_values)
