"""Whole columns of a dear kernel matrix, kept in memory so that each is computed once."""

import numpy as np

from oocmkl.compiled import compiled
from oocmkl.kernels.matrix import KernelMatrix, spans
from oocmkl.kernels.profiles import Sink
from oocmkl.kernels.tiles import aligned
from oocmkl.lanes import LANES, padded

# Columns computed at once: enough to pay for packing all the rows.
COLUMN_BATCH = 2048

# Up to this many rows one working set holds them all, so its columns are whole ones anyway.
FEW_ROWS = 4096


@compiled
def _add_columns(
    held: np.ndarray,
    slots: np.ndarray,
    rows: np.ndarray,
    sink: Sink,
    out: np.ndarray,
    line: np.ndarray,
) -> None:
    for column in range(len(slots)):
        source = held[slots[column]]
        for i in range(len(rows)):
            line[i] = source[np.uint64(rows[i])]
        for entry in range(sink.start[column], sink.start[column + 1]):
            target, factor = out[sink.target[entry]], sink.coefficient[entry]
            for i in range(len(rows)):
                target[i] += factor * line[i]


@compiled
def _copy_columns(
    held: np.ndarray, slots: np.ndarray, rows: np.ndarray, targets: np.ndarray, out: np.ndarray
) -> None:
    for column in range(len(slots)):
        source, target = held[slots[column]], out[targets[column]]
        for i in range(len(rows)):
            target[i] = source[np.uint64(rows[i])]
        for i in range(len(rows), len(target)):
            target[i] = 0


class RememberedMatrix:
    """A `KernelMatrix` of one slot that keeps the columns it meets, until `memory` is full.

    Nothing is evicted: sweeps visit the columns in a cycle, where a least-recently-used cache
    that is a little too small would never hit.

    Only one thread adds columns at a time, so that no result depends on a race. A pass's columns
    arrive before its working sets start, and tasks that share the matrix only read it.
    """

    def __init__(self, matrix: KernelMatrix, memory: int, n_tasks: int) -> None:
        self.matrix, self.space, self.cost = matrix, matrix.space, matrix.cost
        self.n = n = matrix.space.rows.shape[0]
        capacity = min(n, memory // (padded(n) * self.space.dtype.itemsize))
        self.held = aligned((1, capacity, padded(n)), self.space.dtype)
        self.slot_of, self.used = np.full(n, -1), 0
        self.panels_remember = n_tasks == 1 and n <= FEW_ROWS

    def remember(self, columns: np.ndarray) -> None:
        new = columns[self.slot_of[columns] < 0][: self.held.shape[1] - self.used]
        for span in spans(len(new), COLUMN_BATCH):
            slots = self.used + np.arange(span.stop - span.start)
            self.matrix.panel(np.arange(self.n)).fill(new[span], self.held, slots)
            self.slot_of[new[span]] = slots
            self.used += len(slots)

    def apply(self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray) -> np.ndarray:
        self.remember(columns)
        slots = self.slot_of[columns]
        known = slots >= 0
        result = self.matrix.apply(rows, columns[~known], beta[:, ~known])
        sink, slots = Sink.weighting(beta[:, known]), slots[known]

        def add(span: slice) -> None:
            out = np.zeros((len(beta), span.stop - span.start))
            _add_columns(self.held[0], slots, rows[span], sink, out, np.empty(out.shape[1]))
            result[0, :, span] += out

        self.space.workers.map(add, spans(len(rows), 64 * LANES))
        return result

    def panel(self, rows: np.ndarray) -> "RememberedPanel":
        return RememberedPanel(self, rows)


class RememberedPanel:
    def __init__(self, matrix: RememberedMatrix, rows: np.ndarray) -> None:
        self.matrix, self.rows, self.fresh = matrix, rows, matrix.matrix.panel(rows)

    def diagonal(self) -> np.ndarray:
        return self.fresh.diagonal()

    def fill(self, columns: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
        if self.matrix.panels_remember:
            self.matrix.remember(columns)
        slots = self.matrix.slot_of[columns]
        known = slots >= 0
        _copy_columns(self.matrix.held[0], slots[known], self.rows, targets[known], out[0])
        self.fresh.fill(columns[~known], out, targets[~known])
