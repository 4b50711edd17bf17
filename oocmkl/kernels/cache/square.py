"""Columns of a kernel matrix in memory, each at full length."""

import numpy as np

from oocmkl.kernels.compute.profiles import Sink
from oocmkl.kernels.compute.tiles import aligned
from oocmkl.kernels.matrix import KernelMatrix, spans
from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.lanes import LANES, padded

# Columns computed at once: enough to pay for packing all the rows.
COLUMN_BATCH = 2048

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
        if slots[column] < 0:
            continue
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
        if slots[column] < 0:
            continue
        source, target = held[slots[column]], out[targets[column]]
        for i in range(len(rows)):
            target[i] = source[np.uint64(rows[i])]
        for i in range(len(rows), len(target)):
            target[i] = 0


class Square:
    """Reading passes over the columns that it lacks."""

    row_chunk = 64 * LANES

    def __init__(self, matrix: KernelMatrix, memory: int, shared: bool) -> None:
        self._matrix, n, dtype = matrix, matrix.space.rows.shape[0], matrix.space.dtype
        self.capacity, self.used = min(n, memory // (padded(n) * dtype.itemsize)), 0
        self.values = aligned((1, self.capacity, padded(n)), dtype)
        self._slot_of = np.full(n, -1)
        self._wants_all = shared and self.capacity == n
        self._is_whole = False  # `warm` has made every column, in the slot of its own number

    def lacks(self, columns: np.ndarray) -> np.ndarray:
        return self._slot_of[columns] < 0

    def lacks_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), not self._is_whole)

    def order(self, rows: np.ndarray) -> np.ndarray:
        return np.arange(len(rows))

    def warm(self, pilot: np.ndarray | None) -> None:
        """For many tasks, make the whole matrix, of which symmetry gives half."""
        if self._is_whole or not self._wants_all:
            return
        matrix, space, n, held = self._matrix, self._matrix.space, self.capacity, self.values[0]
        width, height = matrix.piece_shape(n, STRIP)

        def add_strip(strip: slice) -> None:
            packed = matrix.pack(space.rows, own := np.arange(strip.start, strip.stop))
            for span in spans(strip.stop, width):
                space.workers.check()
                with space.workers.timing("columns", len(own) * (span.stop - span.start)):
                    block = matrix.piece(packed, len(own), np.arange(span.start, span.stop))[0]
                    held[span, strip], held[strip, span] = block, block.T

        space.workers.map(add_strip, reversed(list(spans(n, height))))  # The longest first.
        self._slot_of, self.used, self._is_whole = np.arange(n), n, True

    def add(self, columns: np.ndarray) -> None:
        new = columns[self.lacks(columns)][: self.capacity - self.used]
        for span in spans(len(new), COLUMN_BATCH):
            slots = self.used + np.arange(span.stop - span.start)
            self._matrix.panel(np.arange(len(self._slot_of))).fill(new[span], self.values, slots)
            self._slot_of[new[span]] = slots
            self.used += len(slots)

    def add_columns(
        self, rows: np.ndarray, columns: np.ndarray, sink: Sink, out: np.ndarray
    ) -> None:
        _add_columns(self.values[0], self._slot_of[columns], rows, sink, out, np.empty(len(rows)))

    def copy_columns(
        self, rows: np.ndarray, columns: np.ndarray, targets: np.ndarray, out: np.ndarray
    ) -> None:
        _copy_columns(self.values[0], self._slot_of[columns], rows, targets, out)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.values[0, rows, rows]
