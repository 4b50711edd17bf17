"""Families that are 0 for a row which lacks one of their views."""

from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.compute.batch import Batch, dense
from oocmkl.kernels.compute.evaluator import Part
from oocmkl.kernels.compute.profiles import NO_TOTALS, Sink
from oocmkl.kernels.compute.tiles import aligned
from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.lanes import padded

# Columns in a batch. More need more scratch, and fewer spend more time on scattering it.
MOST_COLUMNS = 256


def is_present(batch: Batch, flags: tuple[int, ...]) -> np.ndarray:
    """For each row: whether all these columns are 0."""
    return np.asarray(~dense(batch.columns(np.array(flags))).any(axis=1))


class _Present(NamedTuple):
    mask: np.ndarray
    packed: Any  # those rows alone; None if there are none


class SkippingPart:
    """`part` on the rows that are present. Its slot s is `slots[s]` outside."""

    def __init__(
        self, part: Part, slots: np.ndarray, flags: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self.part, self.slots, self.flags, self.cost = part, slots, flags, part.cost
        self.most_columns = min(part.most_columns, MOST_COLUMNS)
        self.row_bytes = part.row_bytes + self.most_columns * dtype.itemsize

    def pack(self, batch: Batch) -> _Present:
        mask = is_present(batch, self.flags)
        present = batch if mask.all() else Batch(batch.rows, batch.index[mask])
        return _Present(mask, self.part.pack(present) if len(present) else None)

    def add(
        self, rows: _Present, columns: _Present, sink: Sink, out: np.ndarray, totals: np.ndarray
    ) -> None:
        counts = np.diff(sink.start)
        entries = sink.start[0] + np.flatnonzero(np.repeat(columns.mask, counts))
        if rows.packed is None or not len(entries):
            return
        targets, places = np.unique(sink.target[entries], return_inverse=True)
        present_sink = Sink(
            np.append(0, np.cumsum(counts[columns.mask])), places, sink.coefficient[entries]
        )
        values = self._scratch(len(targets), rows, out.dtype)
        sums = np.zeros(values.shape) if totals.size else NO_TOTALS
        self.part.add(rows.packed, columns.packed, present_sink, values, sums)
        if totals.size:
            self._scatter(sums + values, targets, rows, totals)
        else:
            self._scatter(values, targets, rows, out)

    def add_diagonal(self, rows: _Present, sink: Sink, out: np.ndarray) -> None:
        if rows.packed is not None:
            values = self._scratch(out.shape[1], rows, out.dtype)
            self.part.add_diagonal(rows.packed, sink, values)
            self._scatter(values, np.arange(out.shape[1]), rows, out)

    def _scratch(self, n_targets: int, rows: _Present, dtype: np.dtype) -> np.ndarray:
        values = aligned((len(self.slots), n_targets, padded(int(rows.mask.sum()))), dtype)
        values.fill(0)
        return values

    def _scatter(
        self, values: np.ndarray, targets: np.ndarray, rows: _Present, out: np.ndarray
    ) -> None:
        _add_at(values, self.slots, targets, np.flatnonzero(rows.mask), out)


@compiled
def _add_at(
    values: np.ndarray, slots: np.ndarray, targets: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    for s in range(len(slots)):
        for t in range(len(targets)):
            source, line = values[s, t], out[slots[s], targets[t]]
            for i in range(len(rows)):
                line[np.uint64(rows[i])] += source[i]
