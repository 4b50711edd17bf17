"""Keeping K beta up to date: passes in short slices, and shrunk rows that skip them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.dual.state import RowsToUpdate, SvmState
from oocmkl.solvers.protocols import Gram

# Estimated seconds of one slice of a pass: the longest wait for a checkpoint.
SLICE_SECONDS = 2.0

# A slice has at least this many rows, to pay for packing its columns.
LEAST_SLICE = 2048

# Skipping is uneven, so a slice is taken to keep at least this share of its entries.
LEAST_REACH = 0.1

# Rows on which approximate margins are compared with exact ones.
ERROR_ROWS = 128

# Fresh margins use the kernel's symmetry from this many support vectors, in at least so many
# slices.
LEAST_MIRRORED, MIRRORED_SLICES = 4096, 12


@compiled
def _add_at(margins: np.ndarray, rows: np.ndarray, change: np.ndarray) -> None:
    for s in range(margins.shape[0]):
        for t in range(margins.shape[1]):
            target, source = margins[s, t], change[s, t]
            for i in range(len(rows)):
                target[np.uint64(rows[i])] += source[i]


@compiled
def _add_products(
    margins: np.ndarray, rows: np.ndarray, beta: np.ndarray, quadratic: np.ndarray
) -> None:
    for s in range(margins.shape[0]):
        for t in range(margins.shape[1]):
            total = 0.0
            for i in range(len(rows)):
                total += margins[s, t, np.uint64(rows[i])] * beta[t, i]
            quadratic[s, t] += total / 2


@compiled
def _residuals(
    margins: np.ndarray,
    task: int,
    mixture: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(rows)):
        out[i] = y[np.uint64(rows[i])]
    for s in range(len(mixture)):
        if mixture[s] != 0:
            source = margins[s, task]
            for i in range(len(rows)):
                out[i] -= mixture[s] * source[np.uint64(rows[i])]


class Margins:
    """Keeps the margins of an `SvmState` in step with its coefficients."""

    def __init__(
        self, gram: Gram, state: SvmState, workers: Workers, memory: int, reach: float
    ) -> None:
        self.gram, self.state, self.workers = gram, state, workers
        self._reach = max(reach, LEAST_REACH)
        self.most_rows = max(1, memory // (8 * gram.n_margins * len(state.beta)))
        self.active_rows = np.flatnonzero(state.active)
        self._pending_rows = self._rows_of(state.rows_to_update)

    def _rows_of(self, rows_to_update: RowsToUpdate) -> np.ndarray:
        if rows_to_update == RowsToUpdate.SHRUNK:
            return np.flatnonzero(~self.state.active)
        if rows_to_update.is_all and len(self.active_rows) < len(self.state.active):
            return np.arange(len(self.state.active))
        return self.active_rows[: 0 if rows_to_update == RowsToUpdate.NONE else None]

    @property
    def behind(self) -> bool:
        """Whether some margins still lack the pending change."""
        return self.state.rows_to_update != RowsToUpdate.NONE

    @property
    def waiting(self) -> np.ndarray:
        """The rows that the pending change has yet to reach."""
        return self._pending_rows[self.state.cursor :]

    @property
    def slice_rows(self) -> int:
        seconds = self.gram.cost * max(len(self.state.pending_columns), 1) / self.workers.threads
        return min(self.most_rows, max(LEAST_SLICE, int(SLICE_SECONDS / (seconds * self._reach))))

    def residuals(self, task: int, targets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """y - K_d beta on these rows."""
        out = np.empty(len(rows))
        _residuals(self.state.margins, task, self.gram.mixture(task), targets, rows, out)
        return out

    def effect(self, rows: np.ndarray) -> np.ndarray:
        """What the pending change does to these rows. Nothing is altered."""
        if not self.behind:
            return np.empty((*self.state.margins.shape[:2], 0))
        state = self.state
        return self.gram.apply(rows, state.pending_columns, state.pending, state.approximate)

    def add_effect(self, rows: np.ndarray, effect: np.ndarray) -> None:
        """Add an `effect` to the margins of these rows.

        Before `waiting` is read again, the rows added must together be a prefix of it.
        """
        state = self.state
        _add_at(state.margins, rows, effect)
        state.cursor += len(rows)
        if len(rows) and not len(self.waiting):
            if state.rows_to_update == RowsToUpdate.SHRUNK:
                self._activate_all()
            else:
                _add_products(state.margins, state.pending_columns, state.pending, state.quadratic)
            self._set_pending(RowsToUpdate.NONE, np.empty(0, np.int64), np.empty((0, 0)))

    @property
    def can_finish_in_a_round(self) -> bool:
        """Whether the rest of the pass is short, and its rows may be served in any order."""
        mirrored = self.state.rows_to_update == RowsToUpdate.ALL_MIRRORED
        return not mirrored and len(self.waiting) <= self.slice_rows

    def advance(self) -> None:
        """Do one slice of the pending pass."""
        rows = self.waiting[: self.slice_rows]
        if self.state.rows_to_update == RowsToUpdate.ALL_MIRRORED:
            self._advance_mirrored(rows[: len(self._pending_rows) // MIRRORED_SLICES + 1])
        else:
            self.add_effect(rows, self.effect(rows))

    def _advance_mirrored(self, rows: np.ndarray) -> None:
        """The slice's own columns have met the earlier ones, and now meet the later ones."""
        columns, (change,) = self.state.pending_columns, self.state.pending
        start, stop = np.searchsorted(columns, [rows[0], rows[-1] + 1])
        here, later = columns[start:stop], columns[stop:]
        is_column = np.isin(rows, here, assume_unique=True)
        jobs: list[Callable[[], Any]] = [
            partial(self.gram.apply_both, later, change[stop:], here, change[start:stop]),
            partial(self.effect, rows[~is_column]),
            partial(self.gram.apply, here, here, change[None, start:stop]),
        ]
        # A gram that does not mirror may add to a cache, which only one thread may do.
        workers = self.workers if self.gram.mirrors else self.workers.alone()
        (on_later, from_later), on_others, among = workers.map(lambda job: job(), jobs)
        effect = np.empty((self.gram.n_margins, 1, len(rows)))
        effect[:, :, is_column], effect[:, :, ~is_column] = among + from_later, on_others
        _add_at(self.state.margins, later, on_later)
        self.add_effect(rows, effect)

    def _set_pending(
        self, rows_to_update: RowsToUpdate, columns: np.ndarray, change: np.ndarray
    ) -> None:
        """Make this change in beta the pending one, which no row has yet received."""
        state = self.state
        state.pending_columns, state.pending = columns, np.ascontiguousarray(change)
        state.rows_to_update, state.cursor = rows_to_update, 0
        self._pending_rows = self._rows_of(rows_to_update)

    def record(self, columns: np.ndarray, change: np.ndarray) -> None:
        """Note that beta has changed on some active rows.

        The quadratic moves by change'(old margins + new margins) / 2, which needs no shrunk row.
        """
        self._set_pending(RowsToUpdate.ACTIVE, columns, change)
        _add_products(self.state.margins, columns, self.state.pending, self.state.quadratic)
        self.state.stale = len(self.active_rows) < len(self.state.active)

    def recompute(self, tasks: np.ndarray) -> None:
        """Start these tasks' margins afresh, on all rows."""
        state = self.state
        chosen = np.isin(np.arange(len(state.beta)), tasks)
        for task in tasks:
            state.margins[:, task], state.quadratic[:, task] = 0, 0
            state.settled[task] = state.beta[task]
        state.stale = state.stale and len(self._moved(state.settled)) > 0
        if len(columns := self._moved(None, tasks)):
            mirrored = len(columns) >= LEAST_MIRRORED and not state.approximate
            self._set_pending(
                RowsToUpdate.ALL_MIRRORED if mirrored and self.gram.mirrors else RowsToUpdate.ALL,
                columns,
                state.beta.take(columns, axis=1) * chosen[:, None],
            )

    def error(self, tasks: np.ndarray) -> float:
        """The mean error in these tasks' margins, on a sample of active support vectors."""
        state, support = self.state, self._moved(None, tasks)
        if not len(rows := support[state.active[support]]):
            return 0.0
        rows, beta = rows[:: -(-len(rows) // ERROR_ROWS)], np.zeros((len(state.beta), len(support)))
        beta[tasks] = state.beta[np.ix_(tasks, support)]
        errors = self.gram.apply(rows, support, beta) - state.margins[:, :, rows]
        return float(np.mean([np.abs(self.gram.mixture(t) @ errors[:, t]) for t in tasks]))

    def make_exact(self) -> None:
        """Replace approximate margins, on all rows. Every later pass is exact too."""
        self.state.approximate = False
        self.recompute(np.arange(len(self.state.beta)))
        self.set_active(np.ones(len(self.state.active), bool))

    def _moved(self, since: np.ndarray | None, tasks: np.ndarray | None = None) -> np.ndarray:
        moved = np.zeros(len(self.state.active), bool)
        for task in range(len(self.state.beta)) if tasks is None else tasks:
            moved |= self.state.beta[task] != (0 if since is None else since[task])
        return np.flatnonzero(moved)

    def unshrink(self) -> None:
        """Schedule a pass that gives the shrunk rows the net change that they missed."""
        columns = self._moved(self.state.settled)
        change = self.state.beta.take(columns, axis=1)
        change -= self.state.settled[:, columns]
        self._set_pending(RowsToUpdate.SHRUNK, columns, change)

    def _activate_all(self) -> None:
        state = self.state
        state.stale = False
        self.set_active(np.ones(len(state.active), bool))
        state.quadratic[...] = np.vecdot(state.margins, state.beta) / 2

    def set_active(self, active: np.ndarray) -> None:
        """Choose the active rows. No margin may be stale."""
        self.state.active, self.active_rows = active, np.flatnonzero(active)
        self.state.settled[...] = self.state.beta
