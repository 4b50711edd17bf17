"""A `PrimalSolver` put together as the planner says: for the fit itself, or on the sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.centers.base_kernel import BaseKernel
from oocmkl.kernels.centers.matrix import CenterMatrix
from oocmkl.kernels.centers.selection import choose_centers
from oocmkl.solvers.losses.smooth import CERTAIN_MARGIN, best_constant
from oocmkl.solvers.norms import norm
from oocmkl.solvers.primal.curvature import HessianResources
from oocmkl.solvers.primal.rounding import MeasureErrors
from oocmkl.solvers.primal.sampling import PROBE_ROWS
from oocmkl.solvers.primal.solver import Goals, PrimalSolver
from oocmkl.solvers.primal.state import GroupState, PrimalState
from oocmkl.solvers.primal.whitening import Whitening
from oocmkl.solvers.protocols import IndefiniteKernelError, Zeros
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.storage.rows.store import MemoryRows, Rows
from oocmkl.storage.spill import Spill
from oocmkl.training.centers import plan
from oocmkl.training.centers.design import DataFit, SampleDesign
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.stream import rows_numbered
from oocmkl.training.prepare.problem import starting_weights
from oocmkl.training.settings import Settings

# Rows that join a Hessian at once. Fewer slow its products; more share fewer zeros.
MOST_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Centers:
    """Base kernel `kernels[i]` has the next `sizes[i]` rows. A product counts as one kernel, 0."""

    kernels: np.ndarray
    sizes: np.ndarray
    rows: Rows
    numbers: np.ndarray  # in the user's X
    factors: np.ndarray | None = None  # a product's weights

    @classmethod
    def at(
        cls,
        problem: CenterProblem,
        kernels: np.ndarray,
        places: Sequence[np.ndarray],
        factors: np.ndarray | None = None,
    ) -> "Centers":
        """The centres at these places in the sample, with one array of places for each kernel."""
        sizes, index = np.array([len(of_kernel) for of_kernel in places]), np.concatenate(places)
        rows, numbers = MemoryRows(problem.sample.rows.take(index)), problem.sample.numbers[index]
        return cls(kernels[sizes > 0], sizes[sizes > 0], rows, numbers, factors)

    @classmethod
    def chosen(
        cls,
        problem: CenterProblem,
        kernels: np.ndarray,
        priorities: np.ndarray,
        most: int,
        context: Context,
        factors: np.ndarray | None = None,
    ) -> "Centers":
        bases, space = _base_kernels(problem, kernels, factors), problem.space(context)
        candidates, zeros = problem.plan.candidates(most), _zeros(problem, context)
        places = choose_centers(bases, priorities, space, candidates, most, problem.seed, zeros)
        return cls.at(problem, kernels, places, factors)

    def as_precise_as(self, problem: CenterProblem) -> "Centers":
        """Centres that float32 rounded are read again for a fit that goes on in float64."""
        if self.rows.dtype.itemsize >= problem.traits.dtype.itemsize:
            return self
        shards, memory = problem.shards, problem.plan.work_memory
        rows = rows_numbered(shards, self.numbers, problem.description.scaler, memory)
        return replace(self, rows=MemoryRows(rows))

    def matrix(self, problem: CenterProblem, context: Context) -> CenterMatrix:
        dtype, memory = problem.traits.dtype, problem.plan.work_memory // context.threads
        rows = MemoryRows(self.rows.read(0, len(self.numbers)).astype(dtype, copy=False))
        kernels = _base_kernels(problem, self.kernels, self.factors)
        return CenterMatrix(kernels, rows, self.sizes, memory // 2)


def _base_kernels(
    problem: CenterProblem, kernels: np.ndarray, factors: np.ndarray | None
) -> list[BaseKernel]:
    return [BaseKernel.of(problem.kernel, k, factors) for k in kernels.tolist()]


def _zeros(problem: CenterProblem, context: Context) -> Zeros:
    return Spill(problem.plan.matrix_memory, lambda: context.folder("spill")).zeros


class _OnSome(Regularizer):
    """A user's regularizer, restricted to the weights of the kernels that have centres."""

    def __init__(self, whole: Regularizer, kernels: np.ndarray, count: int) -> None:
        self.whole, self.kernels, self.count = whole, kernels, count

    def _all(self, some: np.ndarray | float, others: float = 0.0) -> np.ndarray:
        values = np.full(self.count, others)
        values[self.kernels] = some
        return values

    def value(self, d: np.ndarray) -> float:
        return self.whole.value(self._all(d))

    def gradient(self, d: np.ndarray) -> np.ndarray:
        return self.whole.gradient(self._all(d))[self.kernels]

    def project(self, d: np.ndarray, step: np.ndarray | float) -> np.ndarray:
        return self.whole.project(self._all(d), self._all(step, np.min(step)))[self.kernels]

    def conjugate(self, q: np.ndarray) -> float | None:
        return self.whole.conjugate(self._all(q))


def regularizer_for(problem: CenterProblem, centers: Centers, settings: Settings) -> Regularizer:
    if settings.penalty._never_negative:  # The built-in regularizers treat all weights alike.
        return settings.penalty
    return _OnSome(settings.penalty, centers.kernels, len(problem.constant))


def feasible_weights(
    d: np.ndarray, problem: CenterProblem, centers: Centers, settings: Settings
) -> np.ndarray:
    if centers.factors is not None:
        return np.ones(1)
    d = d if d.any() else np.full(len(d), 1 / len(d))
    if settings.constrained:
        return d / norm(d, settings.p)
    return regularizer_for(problem, centers, settings).project(d, 1e-30)


def groups_of(n_tasks: int, settings: Settings) -> list[np.ndarray]:
    return np.split(np.arange(n_tasks), 1 if settings.shared_weights else n_tasks)


def _best_constant(design: SampleDesign, task: int) -> float:
    y, costs = design.sampled_targets(task, min(PROBE_ROWS, design.n_sampled))
    return best_constant(design.loss, y, costs, reach=8 * float(np.abs(y).max()))


def starting_state(
    problem: CenterProblem, centers: Centers, design: SampleDesign, settings: Settings
) -> PrimalState:
    d = starting_weights(problem, settings)[centers.kernels]
    d, groups = feasible_weights(d, problem, centers, settings), []
    for tasks in groups_of(design.datafit.n_tasks, settings):
        w = np.zeros((len(tasks), design.matrix.size + 1))
        w[:, -1] = [_best_constant(design, task) for task in tasks.tolist()]
        groups.append(GroupState.starting_at(w, d))
    return PrimalState(with_constant_tasks(groups, problem, design, settings))


def with_constant_tasks(
    groups: Sequence[GroupState], problem: CenterProblem, design: SampleDesign, settings: Settings
) -> list[GroupState]:
    """A task whose rows all lie on one side is answered by a constant that has no loss."""
    labels, answered = problem.labels, list(groups)
    if labels.classes is None:
        return answered
    present = np.flatnonzero(labels.sizes)
    if design.n_rows < labels.n_weighted:
        present = np.unique(problem.sample.values[: design.n_rows])
    sides = np.trunc(labels.targets(np.arange(labels.coding.n_tasks), present).mean(axis=1))
    margin = CERTAIN_MARGIN if design.loss.form.logistic else 1.0
    for g, tasks in enumerate(groups_of(len(sides), settings)):
        if not (constant := sides[tasks] != 0).any():
            continue
        w, d = groups[g].w.copy(), groups[g].d
        w[constant], w[constant, -1] = 0, margin * sides[tasks][constant]
        if constant.all():
            free = not (settings.constrained or settings.form.product)
            start = GroupState.starting_at(
                w, 0 * d if free and settings.penalty._never_negative else d
            )
            answered[g] = replace(start, objective=0.0, gap=0.0, done=True, constant=True)
        elif not np.allclose(w, groups[g].w, atol=1e-6):
            answered[g] = GroupState.starting_at(w, d)
    return answered


def new_whitening(problem: CenterProblem, design: SampleDesign, context: Context) -> Whitening:
    try:
        return Whitening(design, context.workers, _zeros(problem, context))
    except IndefiniteKernelError:
        raise ValueError(
            "A kernel is indefinite on its centres. If it is your own, clip its negative "
            'eigenvalues or add to its diagonal; otherwise scale the features (scale="auto").'
        ) from None


def new_solver(
    problem: CenterProblem,
    centers: Centers,
    design: SampleDesign,
    whitening: Whitening,
    state: PrimalState,
    settings: Settings,
    context: Context,
    errors: MeasureErrors | None = None,
) -> PrimalSolver:
    size, itemsize, n_tasks = design.matrix.size, design.dtype.itemsize, design.datafit.n_tasks
    tasks, zeros = groups_of(n_tasks, settings), whitening.zeros
    blocks = min(len(tasks), context.threads) * context.threads
    at_once = problem.plan.work_memory // ((blocks + 1) * itemsize * size)
    resources = HessianResources(
        context.workers, zeros, int(np.clip(at_once, 16, MOST_ROWS_AT_ONCE))
    )
    goals = Goals(
        regularizer=regularizer_for(problem, centers, settings),
        tol=float(settings.tol),
        method=settings.spg_method,
        fixed=centers.factors is not None or (settings.constrained and len(centers.kernels) == 1),
        stages=plan.stages(design.n_rows, size),
        hessian_size=plan.HessianSize(design.n_sampled, size, design.row_seconds(1), itemsize),
        errors=errors,
    )
    return PrimalSolver(design, whitening, state, tasks, goals, resources)


class Pilot:
    """A fit on the sample's first rows, whose costs are raised to stand for all rows."""

    def __init__(
        self,
        problem: CenterProblem,
        centers: Centers,
        n_rows: int,
        settings: Settings,
        context: Context,
    ) -> None:
        n_rows = min(n_rows, len(problem.sample))
        datafit = DataFit.of(problem.labels, settings)
        datafit = replace(datafit, cost=datafit.cost * problem.labels.n_weighted / n_rows)
        sizes = n_rows, context.workers, problem.plan.work_memory
        self.design = SampleDesign(
            centers.matrix(problem, context), datafit, problem.sample, *sizes
        )
        self.problem, self.centers = problem, centers
        self.settings, self.context = settings, context
        self.state = starting_state(problem, centers, self.design, settings)
        self._last_stage = len(plan.stages(n_rows, self.design.matrix.size)) - 1

    @cached_property
    def solver(self) -> PrimalSolver:
        whitening = new_whitening(self.problem, self.design, self.context)
        return new_solver(
            self.problem,
            self.centers,
            self.design,
            whitening,
            self.state,
            self.settings,
            self.context,
        )

    def start_from(self, groups: Sequence[GroupState]) -> None:
        groups = [GroupState.starting_at(group.w, group.d) for group in groups]
        groups = with_constant_tasks(groups, self.problem, self.design, self.settings)
        self.state = PrimalState(groups, self._last_stage)

    @property
    def finished(self) -> bool:
        return self.state.stage == self._last_stage and all(g.done for g in self.state.groups)

    @property
    def objective(self) -> float:
        """The objective, with the regularizer of a product's weights that the solver leaves out."""
        factors, total = self.centers.factors, sum(g.objective for g in self.state.groups)
        return total if factors is None else total + self.settings.penalty.value(factors)

    def coefficients(self) -> np.ndarray:
        w = np.vstack([group.w for group in self.state.groups])
        return self.solver.whitening.coefficients(w) if w[:, :-1].any() else w

    def residuals(self, count: int) -> np.ndarray:
        """Cost times slope (tasks, rows), on the sample's first rows."""
        design, residuals = self.design, []
        for task, a in enumerate(self.coefficients()):
            y, costs = design.sampled_targets(task, count)
            residuals.append(
                costs * design.loss.slope(y, design.sampled_margins(a[None], count)[0])
            )
        return np.array(residuals)
