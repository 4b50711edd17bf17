"""Whole columns of a dear kernel matrix, kept in memory so that each is computed once."""

from functools import cached_property

import numpy as np

from oocmkl.kernels.compute.profiles import Sink
from oocmkl.kernels.compute.tiles import aligned
from oocmkl.kernels.matrix import KernelMatrix, Panel, spans
from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.lanes import LANES, padded

# Columns computed at once: enough to pay for packing all the rows.
COLUMN_BATCH = 2048

# Up to this many rows one working set holds them all, so its columns are whole ones anyway.
FEW_ROWS = 4096

# From this many tasks up, each would compute most columns again for its own working sets.
MANY_TASKS = 3

# Rows in a strip of the whole matrix. Each strip packs all earlier rows anew. A power of two would
# make its lines share cache sets when it is transposed.
STRIP = 992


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
        self._wants_all = n_tasks >= MANY_TASKS and capacity == n

    @property
    def is_whole(self) -> bool:
        """Whether `warm` has made every column, each in the slot of its own number."""
        return self._wants_all and self.used == self.n

    def warm(self) -> None:
        """With many tasks, make the whole matrix, of which symmetry gives half."""
        if self.is_whole or not self._wants_all:
            return
        matrix, n, held = self.matrix, self.n, self.held[0]
        width, height = matrix.piece_shape(n, STRIP)

        def add_strip(strip: slice) -> None:
            packed = matrix.pack(self.space.rows, own := np.arange(strip.start, strip.stop))
            for span in spans(strip.stop, width):
                self.space.workers.check()
                with self.space.workers.timing("columns", len(own) * (span.stop - span.start)):
                    block = matrix.piece(packed, len(own), np.arange(span.start, span.stop))[0]
                    held[span, strip], held[strip, span] = block, block.T

        self.space.workers.map(add_strip, reversed(list(spans(n, height))))  # The longest first.
        self.slot_of, self.used = np.arange(n), n

    def remember(self, columns: np.ndarray) -> None:
        new = columns[self.slot_of[columns] < 0][: self.held.shape[1] - self.used]
        for span in spans(len(new), COLUMN_BATCH):
            slots = self.used + np.arange(span.stop - span.start)
            self.matrix.panel(np.arange(self.n)).fill(new[span], self.held, slots)
            self.slot_of[new[span]] = slots
            self.used += len(slots)

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, rough: bool = False
    ) -> np.ndarray:
        self.warm()
        self.remember(columns)
        slots = self.slot_of[columns]
        known = slots >= 0
        result = self.matrix.apply(rows, columns[~known], beta[:, ~known], rough)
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
        self.matrix, self.rows = matrix, rows

    @cached_property
    def fresh(self) -> Panel:
        return self.matrix.matrix.panel(self.rows)

    def diagonal(self) -> np.ndarray:
        if self.matrix.is_whole:
            return self.matrix.held[:, self.rows, self.rows]
        return self.fresh.diagonal()

    def fill(self, columns: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
        if self.matrix.panels_remember:
            self.matrix.remember(columns)
        slots = self.matrix.slot_of[columns]
        known = slots >= 0
        _copy_columns(self.matrix.held[0], slots[known], self.rows, targets[known], out[0])
        if not known.all():
            self.fresh.fill(columns[~known], out, targets[~known])
