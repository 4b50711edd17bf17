"""A kernel matrix that reads what a cache holds, and computes the rest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.kernels.cache.columns import Columns
from oocmkl.kernels.compute.batch import Batch
from oocmkl.kernels.compute.evaluation_plan import TERM_COST
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.compute.profiles import NO_TOTALS, Profiles, Sink, emit_finished, one_term
from oocmkl.kernels.compute.tiles import aligned
from oocmkl.kernels.external import READ_COST
from oocmkl.kernels.matrix import KernelMatrix, Panel
from oocmkl.runtime.lanes import padded
from oocmkl.runtime.spans import spans

# From this many tasks up, each would compute most columns again for its own working sets.
MANY_TASKS = 3

# The whole matrix is made at once if this share of the rows will be support vectors: with many
# tasks, and with few. Many tasks also get it if the rows are no more than so many pilots.
WHOLE_SUPPORT, WHOLE_SUPPORT_OF_FEW, WHOLE_PILOTS = 0.3, 0.5, 4

# Most columns that the SMO asks for are needed on all rows later. They are computed on all at once
# if that is at most so many times the working set's rows.
MOST_EXTRA_ROWS = 3

# Each such request packs the rows anew. That is minor from this many seconds an entry, for each
# byte of a row.
LEAST_COST_PER_BYTE = 4e-12

# A working set reads the rows that have lines, and computes the others, from this share of them.
LEAST_KNOWN = 0.2


@dataclass(frozen=True)
class CachedPart:
    """The terms of one slot of a cache, on entries that it holds."""

    held: Columns
    slot: int
    profiles: Profiles
    most_columns: int = 128

    @property
    def cost(self) -> float:
        return READ_COST + TERM_COST * len(self.profiles.rate)

    @property
    def row_bytes(self) -> int:
        return self.most_columns * self.held.values.itemsize

    def pack(self, batch: Batch) -> np.ndarray:
        return np.array(batch.places, np.int64)

    def add(self, rows: Any, columns: Any, sink: Sink, out: np.ndarray, totals: np.ndarray) -> None:
        block = aligned((len(columns), padded(len(rows))), out.dtype)
        self.held.read(self.slot, rows, columns, block)
        emit_finished(self.profiles, block, -np.inf, sink, out, totals)

    def add_diagonal(self, rows: Any, sink: Sink, out: np.ndarray) -> None:
        block = np.zeros((1, out.shape[2]), out.dtype)
        block[0, : len(rows)] = self.held.diagonal(self.slot, rows)
        emit_finished(self.profiles, block, -np.inf, sink, out, NO_TOTALS)


class CachedMatrix:
    """`plain` computes the entries, and `reading` gives the same ones from `held`.

    No result depends on a race: a pass's columns are added before its working sets start, and
    tasks that share the cache only read it.
    """

    def __init__(
        self, plain: KernelMatrix, reading: Evaluator, held: Columns, n_tasks: int
    ) -> None:
        self.plain, self.held, self.n_tasks = plain, held, n_tasks
        self.reading = KernelMatrix(reading, plain.space, counted=False)

    @classmethod
    def of(cls, plain: KernelMatrix, memory: int, n_tasks: int) -> "CachedMatrix":
        """A matrix of one slot whose own values are kept."""
        held, itself = Columns(plain, memory), one_term(True, plain.space.dtype)
        return cls(plain, Evaluator([CachedPart(held, 0, itself)], 1, False), held, n_tasks)

    def warm(self, pilot: np.ndarray | None, support: float) -> None:
        """Make the whole matrix if most of it will be needed, or the part that many tasks share."""
        self._end_pilot()
        held, n, many = self.held, self.held.n_rows, self.n_tasks >= MANY_TASKS
        wanted = support >= (WHOLE_SUPPORT if many else WHOLE_SUPPORT_OF_FEW) * n
        wanted |= many and not support and (pilot is None or n <= WHOLE_PILOTS * len(pilot))
        if wanted and held.capacity == n:
            held.add(held.members)
        elif many and pilot is not None:
            held.restart(pilot)
            held.add(pilot)

    def _end_pilot(self) -> None:
        if len(self.held.members) < self.held.n_rows:
            self.held.restart(np.arange(self.held.n_rows))

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool = False
    ) -> np.ndarray:
        self._end_pilot()
        self.held.add(columns)
        fresh = self.held.lacks(columns)
        result = self.reading.apply(rows, columns[~fresh], beta[:, ~fresh])
        if fresh.any():
            lacking = self.held.lacks(rows)
            for matrix, where in (self.plain, lacking), (self.reading, ~lacking):
                result[:, :, where] += matrix.apply(rows[where], columns[fresh], beta[:, fresh])
        return result

    def panel(self, rows: np.ndarray) -> "CachedPanel":
        return CachedPanel(self, rows)


class CachedPanel:
    """A `Panel` that reads cached entries, and computes only the others."""

    def __init__(self, cached: CachedMatrix, rows: np.ndarray) -> None:
        self.cached, self.rows, held = cached, rows, cached.held
        self._reading, self._known = cached.reading.panel(rows), ~held.lacks(rows)
        self._known &= self._known.mean() >= LEAST_KNOWN
        # Such a panel computes the columns on all rows, and adds them to the cache.
        self.wants_bulk = (
            cached.n_tasks == 1
            and held.n_rows - held.used <= MOST_EXTRA_ROWS * len(rows)
            and held.matrix.cost >= LEAST_COST_PER_BYTE * held.matrix.space.rows.row_bytes
        )

    @cached_property
    def _halves(self) -> list[tuple[np.ndarray, Panel]]:
        """The rows with lines and those without: their positions, and a panel that serves them."""
        halves = (self._known, self.cached.reading), (~self._known, self.cached.plain)
        return [(np.flatnonzero(h), m.panel(self.rows[h])) for h, m in halves if h.any()]

    def diagonal(self) -> np.ndarray:
        result = np.empty((1, len(self.rows)), self.cached.plain.space.dtype)
        for where, panel in self._halves:
            result[:, where] = panel.diagonal()
        return result

    def fill(self, columns: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
        held = self.cached.held
        if self.wants_bulk:
            held.add(columns)
        fresh = held.lacks(columns)
        self._reading.fill(columns[~fresh], out, targets[~fresh])
        if not fresh.any():
            return
        columns, targets = columns[fresh], targets[fresh]
        if len(self._halves) == 1:
            self._halves[0][1].fill(columns, out, targets)
            return
        out[0, targets, len(self.rows) :] = 0
        for where, panel in self._halves:
            for span in spans(len(columns), max(1, panel.matrix.space.share // out[0, 0].nbytes)):
                out[0][np.ix_(targets[span], where)] = panel.block(columns[span])[0]
