"""A product's weights, learned on the sample by SPG around the solver on centres."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oocmkl.context import Context
from oocmkl.solvers.protocols import Bounds, Goal, InnerSolver
from oocmkl.solvers.spg.loop import Spg
from oocmkl.solvers.spg.state import Stage, WeightState
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.search import CenterSearch
from oocmkl.training.centers.solving import Centers, Pilot
from oocmkl.training.job.saved_weights import of_weights, weights_in
from oocmkl.training.prepare.problem import starting_weights
from oocmkl.training.settings import Settings

# The rows and centres on which the weights are learned. The first rows are the centres.
ROWS, CENTERS = 1 << 15, 512

# With fewer rows for each centre, the weights would be chosen to fit the sample's noise.
ROWS_PER_CENTER = 8

# The weights of a sample are not worth a tighter tolerance, or more trials.
LEAST_TOL, MOST_TRIALS = 3e-3, 50


class ProductSearch(CenterSearch, InnerSolver):
    """Learns a product's weights, which all tasks share. SPG sees each pilot fit as W(d)."""

    convex, costly_gradient = False, True

    def __init__(
        self, problem: CenterProblem, settings: Settings, context: Context, d: np.ndarray | None
    ) -> None:
        """`d` is where the weights start, if not where the settings say."""
        super().__init__(problem, replace(settings, tol=max(settings.tol, LEAST_TOL)), context)
        start = starting_weights(problem, settings if d is None else replace(settings, init=d))
        self.weights = WeightState(start, ~problem.constant)

    @property
    def finished(self) -> bool:
        return self.weights.finished

    def decide(self) -> None:
        w, settings = self.weights, self.settings
        if self.pilot is None:
            count = -(-min(ROWS, len(self.problem.sample)) // ROWS_PER_CENTER)
            places = np.arange(min(CENTERS, self.problem.plan.centers, count))
            centers = Centers.at(self.problem, np.zeros(1, np.int64), [places], w.d)
            self.pilot = self.new_pilot(centers, settings.tol)
            return
        method, most = settings.spg_method, settings.max_kernels
        Spg(self, settings.penalty, [w], settings.tol, method, most).step()
        if w.solves > MOST_TRIALS and w.stage == Stage.SEARCHING and not most:
            w.d, w.stage = w.previous, Stage.STALLED

    def choose(self) -> Centers:
        one, most = np.zeros(1, np.int64), self.problem.plan.centers
        return Centers.chosen(self.problem, one, np.ones(1), most, self.context, self.weights.d)

    def new_pilot(self, centers: Centers, tol: float) -> Pilot:
        return Pilot(self.problem, centers, ROWS, replace(self.settings, tol=tol), self.context)

    def progress(self) -> dict[str, np.ndarray]:
        return of_weights([self.weights])

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        (self.weights,) = weights_in(arrays)

    def ready(self, group: int) -> bool:
        return self.pilot is not None and self.pilot.finished

    def set_weights(self, group: int, d: np.ndarray) -> None:
        """`refine` follows, and reads them from SPG's state."""

    def refine(self, group: int, goal: Goal) -> None:
        assert self.pilot is not None
        tol = min(goal.target, self.settings.tol) / (1 + goal.idle)
        pilot = self.new_pilot(replace(self.pilot.centers, factors=self.weights.d), tol)
        # Whitened coefficients change little with the weights.
        pilot.start_from(self.pilot.state.groups)
        self.pilot = pilot

    def bounds(self, group: int) -> Bounds:
        assert self.pilot is not None
        groups = self.pilot.state.groups
        gap = sum(state.gap * state.objective for state in groups)
        return Bounds(sum(state.objective for state in groups) - gap, gap)

    def gradient(self, group: int) -> np.ndarray:
        """beta' dK a - a' dG a / 2, where G is the first rows of K."""
        assert self.pilot is not None
        kernel, space = self.problem.kernel, self.problem.space(self.context)
        rows = np.arange(self.pilot.design.n_rows)
        q, residuals = np.zeros(len(self.weights.d)), self.pilot.residuals(len(rows))
        for beta, a in zip(residuals, self.pilot.coefficients()[:, :-1], strict=True):
            beta[: len(a)] -= a / 2
            q += kernel.bilinear(space, self.weights.d, rows, beta, rows[: len(a)], a)
        return q
