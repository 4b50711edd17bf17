"""Columns of a kernel matrix in memory, each at full length."""

import numpy as np

from oocmkl.kernels.compute.profiles import Sink
from oocmkl.kernels.compute.tiles import TILE, aligned
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.lanes import LANES, padded
from oocmkl.runtime.spans import spans

# Columns computed at once: enough to pay for packing all the rows.
COLUMN_BATCH = 2048

# The most columns in a strip of the whole matrix. Each packs all earlier rows anew. A power of two
# would make its lines share cache sets when it is transposed.
STRIP = 992

# A first request for this share of the columns brings them all, since symmetry gives nearly half.
# It pays from this many estimated seconds for the matrix.
WHOLE_SHARE, LEAST_WHOLE_SECONDS = 0.4, 0.02

# The fewest strips. More come nearer to halving the work.
STRIPS = 8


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
    """A cache of full-length columns. Reading skips the columns that it does not hold."""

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
        if self._wants_all and not self._is_whole:
            self._make_whole()

    def _make_whole(self) -> None:
        """Compute the whole matrix. By symmetry, a strip needs only the rows up to its end."""
        matrix, space, n, held = self._matrix, self._matrix.space, self.capacity, self.values[0]
        width, height = matrix.piece_shape(n, STRIP)
        strip_width = min(height, padded(-(-n // STRIPS)))
        # The threads share out the strips, so a tile of rows need not be cut up for them.
        height = max(height, min(TILE, space.share // (matrix.row_bytes + 24 * width)))

        def add_strip(strip: slice) -> None:
            strip_columns = np.arange(strip.start, strip.stop)
            batches = [
                (strip_columns[s], matrix.pack(space.columns, strip_columns[s]))
                for s in spans(len(strip_columns), width)
            ]
            for span in spans(strip.stop, height):
                packed = matrix.pack(space.rows, rows := np.arange(span.start, span.stop))
                for columns, ready in batches:
                    space.workers.check()
                    with space.workers.timing("columns", len(rows) * len(columns)):
                        block = matrix.piece(packed, len(rows), columns, ready)[0]
                        some = slice(columns[0], columns[-1] + 1)
                        held[span, some], held[some, span] = block.T, block

        space.workers.map(add_strip, reversed(list(spans(n, strip_width))))  # The longest first.
        self._slot_of, self.used, self._is_whole = np.arange(n), n, True

    def _whole_pays(self, n_columns: int) -> bool:
        n = len(self._slot_of)
        wanted = self.used == 0 and self.capacity == n and n_columns >= WHOLE_SHARE * n
        return wanted and self._matrix.cost * n * n >= LEAST_WHOLE_SECONDS

    def add(self, columns: np.ndarray) -> None:
        new = columns[self.lacks(columns)][: self.capacity - self.used]
        if self._whole_pays(len(new)):
            self._make_whole()
            return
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
