"""Whole columns of symmetric matrices in memory, with no entry computed twice.

Each column is a line of one flat array. A new column is computed only on the rows that have no
line yet, since the others' lines hold those entries. With memory to spare they are copied over, so
that every line is complete. Otherwise later lines leave them out, and the cache is a triangle that
holds up to twice as many columns.

Nothing is evicted: sweeps visit the columns in a cycle, where a least-recently-used cache that is a
little too small would never hit. Nothing moves either, so threads may read while one adds.
"""

from functools import partial
from mmap import PAGESIZE
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.compute.tiles import BAND
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.runtime.compiled import compiled, unsigned
from oocmkl.runtime.spans import spans

NO_LINE = np.iinfo(np.int32).max

# A triangle's lines get shorter in so many steps. More waste less, and each needs an index.
STAGES = 16

# Bytes for each row beside the entries: its line's number with a copy, its start, and its places.
INDEX_BYTES = 16 + 4 * STAGES

# A triangle is two or three times slower to read than complete lines. It pays from this many
# estimated seconds for an entry, which is some 330 dense features.
LEAST_TRIANGLE_COST = 1e-8

# Rows computed together. A taller strip wastes more entries across the diagonal, so the new
# columns' own rows make at least so many strips.
STRIP, LEAST_STRIPS = 1024, 6

# So few rows get all their columns at once: one call costs less than several that compute less.
FEW_MEMBERS = 128

# Lines that are read across at once. Each touches a cache line that the next columns reuse.
ACROSS = 16

# Pages of new lines that one thread touches at a time.
PAGE_BATCH = 2048


class Lines(NamedTuple):
    """Line k has its entry for row i at `start[k] + place[k // stage, i]`."""

    number: np.ndarray  # for each row: its own line, or NO_LINE
    start: np.ndarray
    place: np.ndarray
    stage: int  # lines of the same length


@compiled
def _read_along(
    values: np.ndarray, lines: Lines, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Copy what the columns' own lines hold. What they leave out gets any value."""
    for j in range(len(columns)):
        k = lines.number[columns[j]]
        if k != NO_LINE:
            line, place, target = values[lines.start[k] :], lines.place[k // lines.stage], out[j]
            for i in range(len(rows)):
                target[i] = line[unsigned(place[unsigned(rows[i])])]


class _Across(NamedTuple):
    """Rows that have lines, in rising order."""

    number: np.ndarray
    start: np.ndarray
    places: np.ndarray  # where its stage begins in the flat table of places
    target: np.ndarray  # its position in an output line

    @classmethod
    def of(cls, lines: Lines, rows: np.ndarray) -> "_Across":
        target = np.flatnonzero(lines.number[rows] != NO_LINE)
        number = lines.number[rows[target]].astype(np.int64)
        return cls(number, lines.start[number], number // lines.stage * len(lines.number), target)


@compiled
def _read_across(
    values: np.ndarray,
    lines: Lines,
    rows: _Across,
    columns: np.ndarray,
    out: np.ndarray,
    out_starts: np.ndarray,
) -> None:
    """Copy what the rows' lines hold for columns with later lines, or with none."""
    places = lines.place.reshape(lines.place.size)
    for first in range(0, len(rows.number), ACROSS):
        last, earliest = min(first + ACROSS, len(rows.number)), NO_LINE
        for i in range(first, last):
            earliest = min(earliest, rows.number[i])
        for j in range(len(columns)):
            column, line = columns[j], out[out_starts[j] :]
            later = lines.number[column]
            for i in range(unsigned(first), unsigned(last if earliest < later else first)):
                if rows.number[i] < later:
                    place = places[unsigned(rows.places[i] + column)]
                    line[unsigned(rows.target[i])] = values[unsigned(rows.start[i] + place)]


@compiled
def _write(
    values: np.ndarray, lines: Lines, rows: np.ndarray, columns: np.ndarray, blocks: np.ndarray
) -> None:
    for slot in range(len(values)):
        for j in range(len(columns)):
            k, source = lines.number[columns[j]], blocks[slot, j]
            line, place = values[slot, lines.start[k] :], lines.place[k // lines.stage]
            for i in range(len(rows)):
                if lines.number[unsigned(rows[i])] >= k:
                    line[unsigned(place[unsigned(rows[i])])] = source[i]


def _starts(n: int, stage: int) -> np.ndarray:
    """Where each line begins, and where the last one ends."""
    return np.append(0, np.cumsum(n - np.arange(n) // stage * stage))


def layout(n: int, entries: int, cost: float) -> tuple[int, int]:
    """The lines in a stage, and how many lines fit, if an entry takes `cost` seconds."""
    stage = -(-n // STAGES) if entries < n * n and cost >= LEAST_TRIANGLE_COST else n
    return stage, int(np.searchsorted(_starts(n, stage), max(entries, 0), "right")) - 1


class Columns:
    """A cache for each slot of a matrix. An entry is held once its row or its column has a line.

    Only one thread may add columns at a time.
    """

    def __init__(self, matrix: KernelMatrix, memory: int) -> None:
        self.matrix, self.n_rows = matrix, matrix.space.rows.shape[0]
        slots, dtype = matrix.evaluator.n_slots, matrix.space.dtype
        fitting = max(memory - INDEX_BYTES * self.n_rows, 0) // (slots * dtype.itemsize)
        self.values = np.empty((slots, min(fitting, self.n_rows**2)), dtype)
        self.restart(np.arange(self.n_rows))

    def restart(self, members: np.ndarray) -> None:
        """Become an empty cache of the matrix among these rows."""
        self.members, self.used, (slots, entries) = members, 0, self.values.shape
        stage, self.capacity = layout(len(members), entries, self.matrix.cost / slots)
        self.triangular = stage < len(members)
        place = np.zeros((self.capacity // stage + 1, self.n_rows), np.int32)
        start = _starts(len(members), stage)[: self.capacity + 1].copy()
        self._lines = Lines(np.full(self.n_rows, NO_LINE, np.int32), start, place, stage)

    def lacks(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._lines.number[rows] == NO_LINE)

    def add(self, columns: np.ndarray) -> None:
        """Compute and keep these columns, as far as they fit. If interrupted, none is added."""
        if len(columns) and len(self.members) <= min(self.capacity, FEW_MEMBERS):
            columns = self.members
        if not len(new := columns[self.lacks(columns)][: self.capacity - self.used]):
            return
        used, workers = self.used + len(new), self.matrix.space.workers
        lines = self._lines._replace(number=self._lines.number.copy())
        lines.number[new] = np.arange(self.used, used)
        numbers = lines.number[self.members]
        for stage in range(-(-self.used // lines.stage), -(-used // lines.stage)):
            within = numbers >= stage * lines.stage
            lines.place[stage, self.members] = np.maximum(np.cumsum(within) - 1, 0)
        # Every strip writes to every line. Threads that meet on a fresh page each clear a copy.
        pages = self.values[:, lines.start[self.used] : lines.start[used] : PAGESIZE // 8]
        workers.map(lambda span: pages[:, span].fill(0), spans(pages.shape[1], PAGE_BATCH))
        self._compute(lines, new, self.members[numbers == NO_LINE])
        if not self.triangular:
            self._complete(lines, new)
        self._lines, self.used = lines, used

    def _compute(self, lines: Lines, new: np.ndarray, others: np.ndarray) -> None:
        """Compute each new column on the rows of `new` from itself on, and on `others`."""
        matrix, space = self.matrix, self.matrix.space
        width, height = matrix.piece_shape(len(new) + len(others), STRIP)
        low = height
        if len(new) > len(others):
            low = min(height, -(-len(new) // (LEAST_STRIPS * BAND)) * BAND)
            width = min(width, low)

        def add_strip(batches: list[tuple[slice, Any]], strip: tuple[np.ndarray, int]) -> None:
            rows, n_columns = strip
            if batches := [batch for batch in batches if batch[0].start < n_columns]:
                packed = matrix.pack(space.rows, rows)
            for span, ready in batches:
                space.workers.check()
                with space.workers.timing("columns", len(rows) * (span.stop - span.start)):
                    blocks = matrix.piece(packed, len(rows), new[span], ready)
                    _write(self.values, lines, rows, new[span], np.ascontiguousarray(blocks))

        # Some rows, and how many columns they need. The longest strips come first.
        strips = [(others[span], len(new)) for span in spans(len(others), height)]
        strips += [(new[span], span.stop) for span in spans(len(new), low)][::-1]
        every = list(spans(len(new), width))
        for group in spans(len(every), matrix.columns_held(width) // width):
            batches = [(span, matrix.pack(space.columns, new[span])) for span in every[group]]
            space.workers.map(partial(add_strip, batches), strips)
            del batches

    def _complete(self, lines: Lines, new: np.ndarray) -> None:
        """Give the new lines their entries for the rows that have earlier ones."""
        rows, starts = _Across.of(lines, self.members), lines.start[lines.number[new]]

        def copy(span: slice) -> None:
            for values in self.values:
                _read_across(values, lines, rows, new[span], values, starts[span])

        workers = self.matrix.space.workers
        workers.map(copy, spans(len(new), int(np.clip(len(new) // workers.threads, 48, 512))))

    def read(self, slot: int, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        """Copy entries that are held to `out` (columns, padded rows)."""
        values, lines = self.values[slot], self._lines
        out[:, len(rows) :] = 0
        _read_along(values, lines, rows, columns, out)
        if self.triangular or self.lacks(columns).any():
            starts = np.arange(len(columns)) * out.shape[1]
            _read_across(values, lines, _Across.of(lines, rows), columns, out.reshape(-1), starts)

    def diagonal(self, slot: int, rows: np.ndarray) -> np.ndarray:
        number, start, place, stage = self._lines
        return self.values[slot, start[number[rows]] + place[number[rows] // stage, rows]]
