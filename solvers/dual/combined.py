"""The dual solver with one combined margin: new weights take a pass, and so does q."""

from collections.abc import Sequence

import numpy as np

from oocmkl.runtime.lanes import LANES
from oocmkl.solvers.dual.margins import SLICE_SECONDS
from oocmkl.solvers.dual.solver import DualSolver
from oocmkl.solvers.dual.state import GroupSchedule
from oocmkl.solvers.dual.svm import Svm
from oocmkl.solvers.protocols import CombinedGram

# More strips come nearer to halving the work, until they are so narrow, or so quickly done, that
# their overhead shows.
STRIPS, LEAST_WIDTH, LEAST_SECONDS = 8, LANES, 0.02


class CombinedSolver(DualSolver):
    gram: CombinedGram
    costly_gradient = True

    def __init__(
        self, svm: Svm, groups: list[GroupSchedule], weights: Sequence[np.ndarray], convex: bool
    ) -> None:
        super().__init__(svm, groups, weights, convex)
        self._in_pass: int | None = None
        for group, schedule in enumerate(groups):
            # A pass that is complete must not cost a step: a job of single steps would never end.
            supports = (np.count_nonzero(svm.state.beta[task]) for task in self._tasks[group])
            if schedule.q_cursor >= 0 and schedule.q_cursor < sum(supports):
                self._in_pass = group

    def ready(self, group: int) -> bool:
        return self._in_pass is None and super().ready(group)

    def step(self) -> None:
        if self._in_pass is None:
            super().step()
        elif not self._add_strip(self._in_pass):
            self._in_pass = None

    def set_weights(self, group: int, d: np.ndarray) -> None:
        super().set_weights(group, d)
        self.svm.margins.recompute(self._tasks[group])

    def gradient(self, group: int) -> np.ndarray | None:
        schedule = self.groups[group]
        if schedule.q_cursor >= 0:
            return self._checked(group, schedule.q)
        if self.svm.state.stale:  # An objective without the shrunk rows is one no step can beat.
            self.svm.margins.unshrink()
        else:
            schedule.q, schedule.q_cursor, self._in_pass = (
                np.zeros(len(self._weights[group])),
                0,
                group,
            )
        return None

    def _add_strip(self, group: int) -> bool:
        """Add a strip of columns to q = beta' dK/dd beta / 2, and say whether there was one left.

        By symmetry a strip meets only the rows up to its own end.
        """
        schedule = self.groups[group]
        start = schedule.q_cursor
        for task in self._tasks[group].tolist():
            support = np.flatnonzero(beta := self.svm.state.beta[task])
            if start < len(support):
                seconds = self.gram.cost * len(support) / self.svm.workers.threads
                width = max(len(support) // STRIPS, int(LEAST_SECONDS / seconds))
                width = max(LEAST_WIDTH, min(width, int(SLICE_SECONDS / seconds)))
                rows, columns = support[: start + width], support[start : start + width]
                u = beta[rows] * np.where(np.arange(len(rows)) < start, 1.0, 0.5)
                schedule.q = schedule.q + self.gram.bilinear(task, rows, u, columns, beta[columns])
                schedule.q_cursor += len(columns)
                return True
            start -= len(support)
        return False
