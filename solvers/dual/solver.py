"""The exact inner solver: it schedules the SVM's sweeps and passes for the groups of tasks."""

from collections.abc import Sequence

import numpy as np

from oocmkl.solvers.dual.rounding import hidden_gap
from oocmkl.solvers.dual.state import GroupSchedule
from oocmkl.solvers.dual.svm import DualTerms, Svm
from oocmkl.solvers.protocols import Bounds, Goal, IndefiniteKernelError, InnerSolver

# Shrunk rows catch up each time the gap has fallen by this factor, or after so many idle sweeps.
UNSHRINK_FACTOR, UNSHRINK_SWEEPS = 10, 10


class DualSolver(InnerSolver):
    """Schedules all groups' work together, so that they share the kernel passes.

    A subclass supplies the gradient. Goals are not saved: each group that starts out `due` needs a
    `refine`.
    """

    def __init__(
        self, svm: Svm, groups: list[GroupSchedule], weights: Sequence[np.ndarray], convex: bool
    ) -> None:
        self.svm, self.gram, self.groups = svm, svm.gram, groups
        self.convex, self._weights = convex, list(weights)
        self._tasks = [np.flatnonzero(self.gram.group_of == g) for g in range(len(groups))]
        self._goals: dict[int, Goal] = {}
        self._terms: dict[int, DualTerms] = {}
        for group, d in enumerate(weights):
            self.gram.set_weights(group, d)

    def ready(self, group: int) -> bool:
        schedule = self.groups[group]
        return not (schedule.due or schedule.certifying or self.svm.busy)

    def step(self) -> None:
        if self.svm.busy:
            self.svm.step()
        elif due := [g for g, schedule in enumerate(self.groups) if schedule.due]:
            self._begin_sweep(due)
        else:  # Every group looks converged on the active rows: let the others confirm it.
            if self.svm.state.stale:
                self.svm.margins.unshrink()
            elif self.svm.state.approximate:
                self.svm.margins.make_exact()
            for schedule in self.groups:
                schedule.certifying = False

    def _begin_sweep(self, due: list[int]) -> None:
        goals, stale = [self._goals[g] for g in due], self.svm.state.stale
        gap = max(min(goal.gap, 1.0) if np.isfinite(goal.gap) else 0.0 for goal in goals)
        idle = any(goal.idle % UNSHRINK_SWEEPS == UNSHRINK_SWEEPS - 1 for goal in goals)
        fallen = gap * UNSHRINK_FACTOR <= max(self.groups[g].gap_at_unshrinking for g in due)
        if stale and (idle or fallen):
            self.svm.margins.unshrink()
            return
        wanted = {int(t): self._goals[g].target for g in due for t in self._tasks[g]}
        live = [g for g, schedule in enumerate(self.groups) if schedule.due or schedule.certifying]
        self.svm.begin_sweep(wanted, gap, [int(t) for g in live for t in self._tasks[g]])
        for group, goal in zip(due, goals, strict=True):
            self.groups[group].due = False
            if not stale:
                self.groups[group].gap_at_unshrinking = goal.gap if np.isfinite(goal.gap) else 1.0

    def set_weights(self, group: int, d: np.ndarray) -> None:
        self._weights[group] = d
        self.gram.set_weights(group, d)

    def refine(self, group: int, goal: Goal) -> None:
        self._goals[group], self.groups[group].due = goal, True
        self.groups[group].forget_gradient()

    def bounds(self, group: int) -> Bounds:
        each = map(self.svm.read, self._tasks[group].tolist())
        self._terms[group] = terms = DualTerms(*map(sum, zip(*each, strict=True)))
        linear = None if self.svm.dual.total else terms.linear
        return Bounds(terms.dual, terms.gap, linear, self.groups[group].q_cursor >= 0)

    def _checked(self, group: int, q: np.ndarray) -> np.ndarray:
        objective = self._terms[group].dual + self._terms[group].gap
        if self.convex and q.min() < -(np.abs(q).max() + abs(objective)) / 100:
            raise IndefiniteKernelError("A kernel is not positive semi-definite.", int(q.argmin()))
        return q

    def certify(self, group: int) -> bool:
        schedule = self.groups[group]
        schedule.forget_gradient()
        schedule.certifying = bool(self.svm.state.stale or self.svm.state.approximate)
        return not schedule.certifying

    def rounding(self, group: int) -> float:
        return sum(hidden_gap(self.svm, task) for task in self._tasks[group].tolist())

    def cheap_precision(self, group: int) -> bool:
        return self.svm.is_whole(self._tasks[group])

    def noise(self, group: int) -> float:
        if not self.svm.state.approximate:
            return 0.0
        # An error in a free support vector's margin adds its size, times half its cost on average.
        return self.svm.margins.error(self._tasks[group]) * self._terms[group].free_cost / 2
