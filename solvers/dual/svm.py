"""The SVM at fixed weights: sweeps of working sets, each solved during the last one's pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oocmkl.runtime.workers import Workers
from oocmkl.solvers.dual import gap, joining, smo
from oocmkl.solvers.dual.duals import Dual
from oocmkl.solvers.dual.joining import Move
from oocmkl.solvers.dual.margins import Margins
from oocmkl.solvers.dual.state import SvmState
from oocmkl.solvers.dual.working_sets import WorkingSets
from oocmkl.solvers.protocols import Gram

# Rows clear of the margin by this, plus a share of the relative gap, are shrunk.
BAND, BAND_PER_GAP = 0.1, 0.5

# A sweep takes only rows within this share of that band, so that its working sets reach further.
CANDIDATE_SHARE = 0.15

# Each working set costs a pass, so there are at most this many candidates for each that must move.
MOST_CANDIDATES = 2

# With fewer rows than this, leaving some out costs more in extra sweeps than it saves.
LEAST_TO_SHRINK = 1024

# If no more than this share of the pilot are support vectors, its model is a whole first sweep:
# one pass shows most rows to be clear of the margin. Otherwise it would only have to be undone.
PILOT_SUPPORT = 0.5

# What a sweep of several working sets can hope to leave of the gap; solving them better is waste.
SWEEP_REDUCTION = 0.2

# The SMO's loosest tolerance, in units of the targets.
LOOSEST = 0.3

# Rows that one working set's SMO may scan: a second or so, after which progress is measured.
MOST_SCANS = 1 << 31


@dataclass(frozen=True)
class Limits:
    """The sizes that the planner allows the SVM."""

    working_set: int  # rows
    cache: int  # bytes, for each working set being solved
    scratch: int  # bytes of margins in flight
    pilot: int | None = None  # its rows, if they are fewer than a working set's
    sets: int = 1  # that a lone task solves between two passes
    caches: int = 1  # and how many of those at once
    reach: float = 1.0  # the share of a pass's entries that are not skipped


class DualTerms(NamedTuple):
    """The objective's terms, for one task or several. The primal is linear - quadratic + gap."""

    linear: float
    quadratic: float
    gap: float
    free_cost: float

    @property
    def dual(self) -> float:
        return self.linear - self.quadratic


class Svm:
    """Solves the SVM's dual at fixed kernel weights, in steps that can be interrupted."""

    def __init__(
        self,
        gram: Gram,
        dual: Dual,
        state: SvmState,
        workers: Workers,
        limits: Limits,
        seed: int,
        buffers: list[np.ndarray] | None = None,
    ) -> None:
        """`buffers` are the SMO's caches that are not in use, which several SVMs may share."""
        self.gram, self.dual, self.state, self.workers = gram, dual, state, workers
        self.limits, self.seed = limits, seed
        self.margins = Margins(gram, state, workers, limits.scratch, limits.reach)
        size, most_rows = limits.working_set, self.margins.most_rows
        in_a_round = min(limits.sets, most_rows // size)
        self._sets = WorkingSets(
            gram, dual, state, size, most_rows, seed, in_a_round, limits.caches
        )
        self._buffers = [] if buffers is None else buffers

    @property
    def busy(self) -> bool:
        return self.margins.behind or len(self._sweeping) > 0

    @property
    def _sweeping(self) -> np.ndarray:
        return np.flatnonzero(self.state.swept < self.state.n_candidates)

    def step(self) -> None:
        """A slice of a pass, or a round of working sets. If interrupted, it has changed nothing."""
        margins = self.margins
        if len(self._sweeping) and margins.can_finish_in_a_round:
            self._round()
        else:
            margins.advance()

    def is_whole(self, tasks: np.ndarray | int) -> bool:
        """Whether one working set held each task's whole last sweep."""
        return bool(self.state.n_candidates[tasks].max() <= self.limits.working_set)

    def read(self, task: int) -> DualTerms:
        return self._read(task)[0]

    def quadratic(self, task: int) -> float:
        """beta'K_d beta / 2."""
        return float(self.gram.mixture(task) @ self.state.quadratic[:, task])

    def _read(self, task: int) -> tuple[DualTerms, np.ndarray]:
        state, dual, rows = self.state, self.dual, self.margins.active_rows
        beta, targets = state.beta[task], dual.targets[task]
        residual = self.margins.residuals(task, targets, rows)
        state.intercept[task], task_gap, free_cost = gap.measure(dual, task, rows, beta, residual)
        epsilon = dual.epsilon[task]
        linear = targets @ beta - (epsilon and epsilon * np.abs(beta).sum())
        return DualTerms(float(linear), self.quadratic(task), task_gap, free_cost), residual

    def begin_sweep(self, wanted: dict[int, float], unsettled: float, live: list[int]) -> None:
        """Start on the tasks in `wanted`, each aiming at that gap relative to its objective.

        `unsettled` is the relative gap of the whole problem, and `live` its unfinished tasks.
        """
        state, margins, n = self.state, self.margins, len(self.state.active)
        if not state.stale and len(margins.active_rows) < n:
            margins.set_active(np.ones(n, bool))
        active = np.zeros(n, bool)
        for task in wanted if state.stale else live:
            terms, residual = self._read(task)
            primal = max(abs(terms.dual + terms.gap), 1e-300)  # One class's is negative.
            share = BAND + BAND_PER_GAP * max(unsettled, terms.gap / primal)
            band = self.dual.unit[task] * share if n > LEAST_TO_SHRINK else np.inf
            where = (margins.active_rows, state.beta[task], residual, state.intercept[task])
            gap.mark_unsettled(self.dual, task, *where, band, active)
            if task in wanted:
                state.n_candidates[task] = self._mark_candidates(
                    task, where, CANDIDATE_SHARE * band
                )
                state.swept[task] = 0
                state.tolerance[task] = self._tolerance(task, terms, wanted[task] * primal)
        if not state.stale and active.any() and not active.all():
            margins.set_active(active)
        state.sweeps += 1
        # Sets get in each other's way while changes are large. They try again, ever more rarely.
        state.coupled = state.sweeps == 1 or (state.coupled and state.sweeps.bit_count() > 1)

    def _mark_candidates(self, task: int, where: tuple[Any, ...], band: float) -> int:
        """Mark the rows within `band` of moving, or the nearest if those are too many."""
        marks = self.state.candidate[task]

        def count(within: float) -> int:
            marks.fill(False)
            gap.mark_unsettled(self.dual, task, *where, within, marks)
            return int(np.count_nonzero(marks))

        if (marked := count(band)) > self.limits.working_set:
            # Not a band of 0: rows that tie at the intercept fall on either side of it by rounding.
            band = min(band, self.dual.unit[task])
            most = max(self.limits.working_set, MOST_CANDIDATES * count(band / 1024))
            while (marked := count(band)) > most:
                band /= 2
        return marked

    def _tolerance(self, task: int, terms: DualTerms, wanted: float) -> float:
        """The SMO's tolerance for a wanted gap.

        Each free support vector adds its cost times its violation to the gap.
        """
        state = self.state
        # A gap that is as it was before the last sweep means that its tolerance was too loose.
        if 0.9 < terms.gap / (state.gap_at_start[task] or np.nan) < 1.1:
            state.tolerance_factor[task] = max(state.tolerance_factor[task] / 3, 1e-9)
        else:
            state.tolerance_factor[task] = min(state.tolerance_factor[task] * 1.5, 1.0)
        state.gap_at_start[task] = terms.gap
        if not self.is_whole(task):
            wanted = max(wanted, SWEEP_REDUCTION * terms.gap)
        unit, one_cost = self.dual.unit[task], self.dual.costs[0] * self.dual.cost_factor[task]
        tolerance = 2 * wanted / (terms.free_cost + one_cost)
        finest = 4 * np.finfo(self.gram.dtype).eps * min(unit, tolerance * 1e4)
        return float(max(state.tolerance_factor[task] * min(tolerance, LOOSEST * unit), finest))

    def _round(self) -> None:
        """Solve each sweeping task's next working sets, while the pending pass is finished."""
        state, margins, tasks = self.state, self.margins, self._sweeping.tolist()
        pilot = self._sets.pilot(self.limits.pilot or self.limits.working_set)
        self.gram.warm(pilot, self._sets.expected_support() if state.rounds else 0)
        sets = [
            (task, *chosen)
            for task in tasks
            for chosen in (self._sets.next(task) if pilot is None else [(pilot, 0)])
        ]
        in_a_set = np.zeros(len(state.active), bool)
        for _, working_set, _ in sets:
            in_a_set[working_set] = True
        in_turn = len(state.beta) == 1 and (state.coupled or self.limits.caches == 1)
        moves, effects = self._solve_during_pass(sets, in_a_set, in_turn)
        if len(sets) > len(tasks) and not (
            in_turn
            or joining.are_compatible(self.gram, moves, self.dual.epsilon[0], state.approximate)
        ):
            sets, moves, state.coupled = sets[:1], moves[:1], True

        # Nothing can interrupt from here on.
        for effect in effects:
            margins.add_effect(*effect)
        rows = np.flatnonzero(in_a_set)
        change = np.zeros((len(state.beta), len(rows)))
        for (task, _, swept), move in zip(sets, moves, strict=True):
            if pilot is not None and np.count_nonzero(move.after) > PILOT_SUPPORT * len(pilot):
                continue
            state.swept[task] = swept if pilot is None else state.n_candidates[task]
            change[task, np.searchsorted(rows, move.rows)] = move.after - move.before
            state.beta[task, move.rows] = move.after
        state.rounds += 1
        del sets, moves  # With many tasks each is as large as the change.
        if (moved := change.any(axis=0)).any():
            margins.record(rows[moved], change.compress(moved, axis=1))

    def _solve_during_pass(
        self, sets: list[tuple[int, np.ndarray, int]], in_a_set: np.ndarray, in_turn: bool
    ) -> tuple[list[Move], list[tuple[np.ndarray, np.ndarray]]]:
        """Each set's move, and the pending pass's effects on the rows that wait. Nothing is
        altered.

        The sets' rows get the pending change first; the other rows, while the sets are solved.
        A set that is solved `in_turn` also sees the moves of those before it.
        """
        state, margins = self.state, self.margins
        is_urgent = in_a_set[margins.waiting]
        first, rest = margins.waiting[is_urgent], margins.waiting[~is_urgent]
        effects = [(first, early := margins.effect(first))]
        waiting, moves = iter(list(enumerate(sets))), dict[int, Move]()

        def solve_some() -> None:
            for place, (task, rows, _) in waiting:
                residual = margins.residuals(task, self.dual.targets[task], rows)
                residual -= state.intercept[task]
                if len(first):
                    late = rows >= first[0]
                    change = self.gram.mixture(task) @ early[:, task]
                    residual[late] -= change[np.searchsorted(first, rows[late])]
                if in_turn and moves:
                    earlier = list(moves.values())
                    residual -= joining.effect_on(self.gram, rows, earlier, state.approximate)
                before = state.beta[task, rows]
                moves[place] = Move(
                    rows, before, self._solve(task, rows, before, residual), residual
                )

        at_once = self.workers.threads if len(state.beta) > 1 else self.limits.caches
        jobs: list[Callable[[], None]] = [solve_some] * (1 if in_turn else min(len(sets), at_once))
        if len(rest):
            jobs.append(lambda: effects.append((rest, margins.effect(rest))))
        self.workers.map(lambda job: job(), jobs)
        return [moves[place] for place in range(len(sets))], effects

    def _solve(
        self, task: int, rows: np.ndarray, beta: np.ndarray, residual: np.ndarray
    ) -> np.ndarray:
        dtype, state = self.gram.dtype, self.state
        try:
            buffer = self._buffers.pop()
        except IndexError:
            buffer = np.empty(self.limits.cache // dtype.itemsize, dtype)
        try:
            return smo.solve(
                self.dual,
                task,
                rows,
                beta,
                residual,
                partial(self.gram.panel, task),
                buffer,
                state.tolerance[task],
                MOST_SCANS,
                self.workers,
            )
        finally:
            self._buffers.append(buffer)
