"""Columns of a symmetric matrix in memory, with each entry held once.

Each column is a line of one flat array. A line leaves out the rows whose own lines came earlier,
since those hold the same entries. So m columns of n rows take m n - m²/2 entries, and they also
give m rows of every other column.

For that, a row moves to the front of all lines when it gets its own. No thread may read meanwhile.
"""

from bisect import bisect_right
from functools import partial
from mmap import PAGESIZE
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.compute.profiles import Sink
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.spans import spans

NO_LINE = 1 << 62

# Bytes for each row besides the entries: four index arrays, and their copies while adding.
INDEX_BYTES = 48

# Rows read together. Those with earlier lines each touch a cache line that the next columns reuse.
ROW_CHUNK = 512

# Rows computed together. A taller strip wastes more entries across the diagonal.
STRIP = 1024

# Pages of new columns that one thread touches at a time.
PAGE_BATCH = 8192


class Places(NamedTuple):
    """The entry of i and j is at `line[i] + place[j]`, if i's line is the earlier one."""

    line: np.ndarray
    place: np.ndarray

    def of(self, index: np.ndarray | slice) -> "Places":
        return Places(self.line[index], self.place[index])


@compiled
def _add_columns(
    values: np.ndarray, rows: Places, columns: Places, sink: Sink, out: np.ndarray, work: np.ndarray
) -> None:
    earlier = 0
    for j, line in enumerate(columns.line):
        while earlier < len(work) and rows.line[earlier] < line:
            earlier += 1
        across = values[columns.place[j] :]
        for i in range(earlier):
            work[i] = across[np.uint64(rows.line[i])]
        count = earlier
        if line < NO_LINE:
            along, places, rest = values[line:], rows.place[earlier:], work[earlier:]
            for i in range(len(rest)):
                rest[i] = along[np.uint64(places[i])]
            count = len(work)
        for entry in range(sink.start[j], sink.start[j + 1]):
            target, factor = out[sink.target[entry]], sink.coefficient[entry]
            for i in range(count):
                target[i] += factor * work[i]


@compiled
def _copy_columns(
    values: np.ndarray, rows: Places, columns: Places, targets: np.ndarray, out: np.ndarray
) -> None:
    for start in range(0, len(rows.line), ROW_CHUNK):
        lines, places = rows.line[start : start + ROW_CHUNK], rows.place[start : start + ROW_CHUNK]
        for j in range(len(targets)):
            line, place, target = columns.line[j], columns.place[j], out[targets[j]][start:]
            for i in range(len(lines)):
                index = lines[i] + place if lines[i] < line else line + places[i]
                target[i] = values[np.uint64(index)] if index < NO_LINE else 0


@compiled
def _scatter(values: np.ndarray, rows: Places, lines: np.ndarray, block: np.ndarray) -> None:
    for j in range(len(lines)):
        line, source = lines[j], block[j]
        for i in range(len(rows.line)):
            if line <= rows.line[i]:
                values[np.uint64(line + rows.place[i])] = source[i]


@compiled
def _swap_places(
    row_at: np.ndarray, place: np.ndarray, new: np.ndarray, first: int, sources: np.ndarray
) -> None:
    for k, row in enumerate(new):
        sources[k], displaced = place[row], row_at[first + k]
        row_at[sources[k]], place[displaced] = displaced, sources[k]
        row_at[first + k], place[row] = row, first + k


@compiled
def _swap_entries(values: np.ndarray, lines: np.ndarray, first: int, sources: np.ndarray) -> None:
    for line in lines:
        for k in range(len(sources)):
            a, b = np.uint64(line + first + k), np.uint64(line + sources[k])
            values[a], values[b] = values[b], values[a]


def entries(n: int, lines: int) -> int:
    """The number of entries in a triangle of n rows that holds `lines` columns."""
    return lines * n - lines * (lines - 1) // 2


class Triangle:
    """A cache of a symmetric matrix. An entry reads as zero until its row or column has a line."""

    row_chunk = ROW_CHUNK

    def __init__(self, matrix: KernelMatrix, memory: int, shared: bool) -> None:
        self._matrix, self._shared = matrix, shared
        self._n_rows = n = matrix.space.rows.shape[0]
        fitting = (memory - INDEX_BYTES * n) // matrix.space.dtype.itemsize
        self.values = np.empty(min(entries(n, n), fitting), matrix.space.dtype)
        self._start(np.arange(n))

    def _start(self, members: np.ndarray) -> None:
        """Become an empty triangle of the matrix among these rows."""
        self.size, self.used = len(members), 0
        self.capacity = bisect_right(
            range(1, self.size + 1), len(self.values), key=partial(entries, self.size)
        )
        self._members, self._row_at = members, members.copy()
        self._places = Places(np.full(self._n_rows, NO_LINE), np.zeros(self._n_rows, np.int64))
        self._places.place[members] = np.arange(self.size)

    def warm(self, pilot: np.ndarray | None) -> None:
        """For many tasks, make the matrix among the pilot's rows, in memory not yet used."""
        if self.size < self._n_rows:  # The pilot is over.
            self._start(np.arange(self._n_rows))
        if self._shared and pilot is not None:
            self._start(pilot)
            self.add(pilot)

    def lacks(self, columns: np.ndarray) -> np.ndarray:
        return self._places.line[columns] == NO_LINE

    lacks_rows = lacks

    def order(self, rows: np.ndarray) -> np.ndarray:
        """How to sort these rows so that they are read in the order of memory."""
        return np.argsort(self._places.place[rows])

    def _lines(self, start: int, stop: int) -> np.ndarray:
        slots = np.arange(start, stop)
        return slots * self.size - slots * (slots + 1) // 2

    def _bring_forward(self, new: np.ndarray) -> None:
        """Give these rows the next places, in their order."""
        sources = np.empty_like(new)
        _swap_places(self._row_at, self._places.place, new, self.used, sources)
        _swap_entries(self.values, self._lines(0, self.used), self.used, sources)

    def add(self, columns: np.ndarray) -> None:
        """Compute and keep these columns, as far as they fit. If interrupted, none is added."""
        if not len(new := columns[self.lacks(columns)][: self.capacity - self.used]):
            return
        stop = self.used + len(new)
        # Every strip writes to every line. Threads that meet on a fresh page each clear a copy.
        unused = self.values[entries(self.size, self.used) : entries(self.size, stop)]
        pages, workers = unused[:: PAGESIZE // unused.itemsize], self._matrix.space.workers
        workers.map(lambda span: pages[span].fill(0), spans(len(pages), PAGE_BATCH))
        self._bring_forward(new)
        coming = self._places._replace(line=self._places.line.copy())
        coming.line[new] = self._lines(self.used, stop)
        self._compute(new, coming)
        self._places, self.used = coming, stop

    def _compute(self, new: np.ndarray, places: Places) -> None:
        """Compute each new column on the rows of `new` from itself on, and all without a line."""
        matrix, space, lines = self._matrix, self._matrix.space, places.line[new]
        others = self._members[places.line[self._members] == NO_LINE]
        width, height = matrix.piece_shape(len(new) + len(others), STRIP)

        def add_strip(batches: list[tuple[slice, Any]], strip: tuple[np.ndarray, int]) -> None:
            rows, n_columns = strip
            if batches := [batch for batch in batches if batch[0].start < n_columns]:
                packed = matrix.pack(space.rows, rows)
            for span, ready in batches:
                space.workers.check()
                with space.workers.timing("columns", len(rows) * (span.stop - span.start)):
                    block = matrix.piece(packed, len(rows), new[span], ready)[0]
                    _scatter(self.values, places.of(rows), lines[span], block)

        # Some rows, and how many columns they need. The longest strips come first.
        strips = [(others[span], len(new)) for span in spans(len(others), height)]
        strips += [(new[span], span.stop) for span in spans(len(new), height)][::-1]
        every = list(spans(len(new), width))
        for group in spans(len(every), matrix.columns_held(width) // width):
            batches = [(span, matrix.pack(space.columns, new[span])) for span in every[group]]
            space.workers.map(partial(add_strip, batches), strips)
            del batches

    def add_columns(
        self, rows: np.ndarray, columns: np.ndarray, sink: Sink, out: np.ndarray
    ) -> None:
        """Add the cached entries to `out`. Rows and columns must both be sorted by `order`."""
        places, work = self._places, np.empty(len(rows), self.values.dtype)
        _add_columns(self.values, places.of(rows), places.of(columns), sink, out, work)

    def copy_columns(
        self, rows: np.ndarray, columns: np.ndarray, targets: np.ndarray, out: np.ndarray
    ) -> None:
        places = self._places
        order = self.order(columns)
        _copy_columns(self.values, places.of(rows), places.of(columns[order]), targets[order], out)
        out[targets, len(rows) :] = 0

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        line, place = self._places.of(rows)
        return self.values[line + place]
