"""A product's weights, learned on the sample by SPG around the solver on centres."""

from dataclasses import replace

import numpy as np

from oocmkl.runtime.context import Context
from oocmkl.solvers.primal.state import GroupState
from oocmkl.solvers.protocols import Bounds, Goal, InnerSolver
from oocmkl.solvers.spg.loop import Spg
from oocmkl.solvers.spg.state import Stage, WeightState
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.solving import Centers, Pilot
from oocmkl.training.problem import starting_weights
from oocmkl.training.settings import Settings

# The rows and centres on which the weights are learned. The first rows are the centres.
ROWS, CENTERS = 1 << 15, 512

# With fewer rows for each centre, the weights would be chosen to fit the sample's noise.
ROWS_PER_CENTER = 8

# The weights of a sample are not worth a tighter tolerance, or more trials.
LEAST_TOL, MOST_TRIALS = 3e-3, 50


class _SampledProduct(InnerSolver):
    """W(d) for one vector of weights that all tasks share."""

    convex, costly_gradient = False, True

    def __init__(
        self, problem: CenterProblem, d: np.ndarray, settings: Settings, context: Context
    ) -> None:
        self.problem, self.d, self.settings, self.context = problem, d, settings, context
        self.rows = np.arange(min(ROWS, len(problem.sample)))
        count = min(CENTERS, problem.given.plan.centers, -(-len(self.rows) // ROWS_PER_CENTER))
        self.centers = Centers.at(problem, np.zeros(1, np.int64), [self.rows[:count]], d)
        self.groups: list[GroupState] = []
        self._target: float | None = settings.tol

    def ready(self, group: int) -> bool:
        return self._target is None

    def set_weights(self, group: int, d: np.ndarray) -> None:
        self.d = d

    def refine(self, group: int, goal: Goal) -> None:
        self._target = min(goal.target, self.settings.tol) / (1 + goal.idle)

    def step(self) -> None:
        assert self._target is not None
        centers = replace(self.centers, factors=self.d)
        settings = replace(self.settings, tol=self._target)
        self.pilot = Pilot(self.problem, centers, len(self.rows), settings, self.context)
        if self.groups:  # Whitened coefficients change little with the weights.
            self.pilot.start_from(self.groups)
        self.pilot.solve()
        self.groups, self._target = self.pilot.state.groups, None

    def bounds(self, group: int) -> Bounds:
        gap = sum(own.gap * own.objective for own in self.groups)
        return Bounds(sum(own.objective for own in self.groups) - gap, gap)

    def gradient(self, group: int) -> np.ndarray:
        """beta' dK a - a' dG a / 2, where G is the first rows of K."""
        kernel, space = self.problem.kernel, self.problem.space(self.context)
        q, residuals = np.zeros(len(self.d)), self.pilot.residuals(len(self.rows))
        for beta, a in zip(residuals, self.pilot.coefficients()[:, :-1], strict=True):
            beta[: len(a)] -= a / 2
            q += kernel.bilinear(space, self.d, self.rows, beta, self.rows[: len(a)], a)
        return q


def centers_of_product(problem: CenterProblem, settings: Settings, context: Context) -> Centers:
    settings = replace(settings, tol=max(settings.tol, LEAST_TOL))
    w = WeightState(starting_weights(problem, settings), ~problem.constant)
    inner = _SampledProduct(problem, w.d, settings, context)
    method, most = settings.spg_method, settings.max_kernels
    spg = Spg(inner, settings.penalty, [w], settings.tol, method, most)
    while not spg.finished:
        spg.step()
        if w.solves > MOST_TRIALS and w.stage == Stage.SEARCHING and not most:
            w.d = w.previous
            break
    del inner, spg
    one, plan = np.zeros(1, np.int64), problem.given.plan
    return Centers.chosen(problem, one, np.ones(1), plan.centers, context, w.d)
