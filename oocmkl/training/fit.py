"""A whole fit, or a path of them on one prepared problem."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.context import Context, Stop, log, open_context
from oocmkl.data import Dataset, open_training
from oocmkl.data.alignment import training_stack
from oocmkl.data.read_context import ReadContext
from oocmkl.data.views import aligned
from oocmkl.kernels.combined import Product, Sum
from oocmkl.model.centers import CenterModel
from oocmkl.model.pairs import PairModel
from oocmkl.model.prediction import row_numbers
from oocmkl.model.trained import Model
from oocmkl.runtime.cluster import active_client
from oocmkl.runtime.compiled import announcing_compilation
from oocmkl.solvers.norms import norm
from oocmkl.solvers.protocols import Solution
from oocmkl.storage.arrays.matrices import open_matrix
from oocmkl.storage.blocks.store import BlockStore, NoSpace
from oocmkl.storage.scratch import remove_abandoned_folders
from oocmkl.storage.spill import Spill
from oocmkl.training.centers.fit import fit_on_centers
from oocmkl.training.centers.problem import StreamedData
from oocmkl.training.cluster.shards import open_remote_inputs
from oocmkl.training.exact import plan, stored
from oocmkl.training.exact.cluster import ClusterRun
from oocmkl.training.exact.compile_ahead import compiling_ahead
from oocmkl.training.exact.local import LocalRun
from oocmkl.training.exact.one_class import OneClassStart
from oocmkl.training.exact.results import make_model, solution_of
from oocmkl.training.job.checkpoint import in_float64, open_job, preamble_of, with_classes_of_job
from oocmkl.training.job.run import Run
from oocmkl.training.job.supervisor import Supervisor
from oocmkl.training.pairs.plan import in_pairs
from oocmkl.training.pairs.run import PairRun
from oocmkl.training.prepare.budget import Budget
from oocmkl.training.prepare.catalogue import TrainingData
from oocmkl.training.prepare.label_checks import Targets, has_columns
from oocmkl.training.prepare.missing_views import with_flags
from oocmkl.training.prepare.problem import FLOAT64, Problem, user_rows
from oocmkl.training.settings import Settings

# The most that added rows are taken to change the targets' spread.
SPREAD_DRIFT = 0.1


def fit(
    X: Any,
    y: Any,
    weights: Any,
    points: Sequence[Settings],
    start: tuple[Model, Settings] | None = None,
) -> Iterator[Model]:
    """A model for each of `points`, which differ only in C and p. Each starts from the last.

    The first starts from a checkpoint, or else from `start`: a model and what it was fitted with.
    """
    settings = max(points, key=lambda point: point.C or 0)  # The one that needs most precision.
    with open_context(settings.memory, settings.n_jobs, settings.workdir) as context:
        context.defer_signals()
        remove_abandoned_folders()
        if settings.verbose or settings.max_time is not None:  # Someone is watching the clock.
            context.stack.enter_context(announcing_compilation(log.warning))
        if settings.on_centers:
            y, weights = aligned(X, y), aligned(X, weights, "sample_weight")
            X, y, weights = open_remote_inputs(X, y, weights, context)
            streamed = StreamedData.of(
                *open_data(X, y, weights, settings, context), settings, context
            )
            yield from fit_on_centers(streamed, points, settings, context, start)
        else:
            if not settings.stacked:
                context.stack.enter_context(compiling_ahead(context.threads, context.memory))
            yield from _fit_exactly(X, y, weights, points, start, settings, context)


def _fit_exactly(
    X: Any,
    y: Any,
    weights: Any,
    points: Sequence[Settings],
    start: tuple[Model, Settings] | None,
    settings: Settings,
    context: Context,
) -> Iterator[Model]:
    given = TrainingData.of(*open_labelled(X, y, weights, settings, context), settings, context)
    problem, preamble, saved = open_job(given, settings, context)
    targets, budget = given.targets, given.budget
    rows = user_rows(targets, problem.order)
    kernel, strategy, store = _serve_kernel(problem, budget, targets.n_tasks, settings, context)
    context.workers.profile["prepare"] = context.elapsed
    # Preparation cannot be resumed, so the clock stops nothing until there is a model.
    if settings.max_time is not None:
        context.deadline = context.started + settings.max_time

    client = active_client()
    if client is not None and store is not None:  # Otherwise it fills as it is read.
        with suppress(Stop):  # The run meets it again, and leaves a checkpoint.
            store.fill()

    def new_run(point: Settings, start: tuple[Model, Settings] | None) -> Run:
        zeros = Spill(budget.state, lambda: context.folder("spill")).zeros
        if in_pairs(point, targets.classes):
            pairs = PairRun(problem, kernel, strategy.store, targets, budget, point, context)
            if start is not None and pairs.can_start_from(start[0]):
                solution = solution_of(start[0], rows, zeros)
                pairs.start_from(_rescaled(solution, targets, start[1], point, ~problem.constant))
            return pairs
        dual, n_tasks = targets.dual(rows, point, zeros), targets.n_tasks
        if point.nu is not None:
            with context.unstoppable():
                one_class = OneClassStart(problem, point, strategy.workspace, context)
                dual = one_class.with_unit(dual)
        own = plan.for_problem(
            strategy, problem, kernel, n_tasks, point, context.workers, client is not None
        )
        run: LocalRun | ClusterRun
        if client is not None and own.cluster:
            run = ClusterRun(client, problem, budget, dual, zeros, point)
        else:
            run = LocalRun(problem, kernel, own, dual, zeros, point, context)
        if start is not None and _same_shape(start[0], problem, n_tasks, point):
            solution = solution_of(start[0], rows, zeros)
            run.start_from(_rescaled(solution, targets, start[1], point, ~problem.constant))
        elif point.nu is not None and saved is None:
            with suppress(Stop):  # The run meets it again, and has a feasible start of its own.
                run.start_from(one_class.solution(dual, zeros))
        return run

    for point in points:
        history = None
        while True:
            run = new_run(point, start if saved is None else None)
            supervisor = Supervisor(run, preamble, point, context, history)
            if saved is not None:
                supervisor.resume(saved)
            saved = start = None
            arrays, reason = supervisor.solve()
            del run, supervisor  # Their caches make way for the model.
            about = (problem.description, targets.classes, problem.rows, rows)
            model = make_model(*about, arrays, reason, budget.model // len(points))
            del arrays
            start, history = (model, point), model.outcome.history
            if reason != "stalled" or problem.traits.dtype == FLOAT64:
                break
            with context.unstoppable():  # A fit that stalls in float32 goes on in float64.
                problem = in_float64(problem, given, context)
                kernel, strategy, store = _serve_kernel(
                    problem, budget, targets.n_tasks, settings, context
                )
            if preamble is not None:
                preamble = preamble_of(problem, given, preamble.header["identity"], settings)
        model.outcome.profile.update(context.workers.profile)
        yield model


def open_labelled(
    X: Any, y: Any, weights: Any, settings: Settings, context: Context
) -> tuple[Dataset, Targets, Any]:
    """The dataset, its targets, and the stack of kernels if X is one."""
    data, y, weights, stack = open_data(X, y, weights, settings, context)
    return data, targets_for(y, weights, data, settings, context), stack


def targets_for(
    y: Any, weights: Any, data: Dataset, settings: Settings, context: Context
) -> Targets:
    return with_classes_of_job(Targets.of(y, weights, data.source.shape[0], settings), context)


def open_data(
    X: Any, y: Any, weights: Any, settings: Settings, context: Context
) -> tuple[Dataset, Any, Any, Any]:
    """The same, with the labels and the weights still as they came."""
    labelled = settings.nu is None
    stack = row_names = None
    y, weights = aligned(X, y) if labelled else None, aligned(X, weights, "sample_weight")
    if settings.regression and has_columns(y):
        _refuse_several_targets(settings)
    if settings.stacked:
        stack, row_names = training_stack(X)
        matrix = open_matrix(stack)
        n = matrix.shape[0] if y is None else np.shape(y)[0]
        if matrix.shape != (n, n):
            raise ValueError(
                f'With kernels="precomputed" and {n} labels, X must be square, of shape '
                f"({n}, {n}, M). It has the shape {(*matrix.shape, matrix.count)}. If the kernels "
                "lie along the first axis, pass list(X). If a wrapper took only some of the rows, "
                "use kernels=[Precomputed(K, features=0)], with a column of row numbers as X."
            )
        X = row_numbers(n)
    data = open_training(
        X,
        labelled=labelled and y is None,
        calendar=settings.on_centers,
        workdir=context.workdir,
        weights=weights,
        context=ReadContext.of(context),
    )
    if row_names is not None:
        data = replace(data, schema=replace(data.schema, row_names=row_names))
    if labelled and y is None and data.labels is None:
        raise ValueError(
            "Training requires y to be passed, but the target y is None and X holds no labels."
        )
    y, weights = data.labels if y is None else y, data.row_weights(weights)
    return with_flags(replace(data, labels=None), settings, context), y, weights, stack


def _refuse_several_targets(settings: Settings) -> None:
    if settings.on_centers or settings.chooses_kernels:
        cause = (
            "n_centers, and each loss that needs it," if settings.on_centers else 'kernels="auto"'
        )
        raise ValueError(
            f"y has several columns, but {cause} takes one target. Leave it out, or fit each "
            "column by itself, as scikit-learn's MultiOutputRegressor does."
        )


def _serve_kernel(
    problem: Problem, budget: Budget, n_tasks: int, settings: Settings, context: Context
) -> tuple[Sum | Product, plan.Strategy, BlockStore | None]:
    kernel = problem.description.kernel(problem.traits)
    sizes = (len(problem.order), int(problem.rows.row_bytes), n_tasks)
    found = stored.is_stored(problem, settings, context)
    strategy = plan.choose(kernel, *sizes, budget, context.threads, settings, found)
    if not strategy.store:
        return kernel, strategy, None
    try:
        store = stored.open_store(problem, budget.store, settings, context)
    except NoSpace:  # The planner cannot see the quota that other fits have been promised.
        if settings.store == "always":
            raise
        return _serve_kernel(problem, budget, n_tasks, replace(settings, store="never"), context)
    return stored.kernel_from(store, problem), strategy, store


def _same_shape(model: Model, problem: Problem, n_tasks: int, point: Settings) -> bool:
    weights = (1 if point.shared_weights else n_tasks, len(problem.constant))
    exact = not isinstance(model, CenterModel | PairModel)
    return exact and len(model.intercept) == n_tasks and model.weights.shape == weights


def _costs_behind(beta: np.ndarray, targets: Targets, before: Settings) -> np.ndarray:
    """Each task's C. A default one followed the spread of other rows, and shows as the bound."""
    costs = targets.costs(before)[: len(beta)]
    if before.C is not None:
        return costs
    bounds = np.array([np.abs(own).max() for own in beta]) / targets.weights.max()
    return np.where(np.isclose(bounds, costs, rtol=SPREAD_DRIFT, atol=0), bounds, costs)


def _rescaled(
    solution: Solution, targets: Targets, before: Settings, point: Settings, allowed: np.ndarray
) -> Solution:
    """Another point's solution, for this C and p. Its coefficients are changed in place."""
    beta, weights = solution.coefficients, solution.weights * allowed
    # In two steps, so that one at its bound stays exactly there.
    beta /= _costs_behind(beta, targets, before)[:, None]
    beta *= targets.costs(point)[: len(beta), None]
    for d in weights:
        if point.constrained:
            d[:] = d if d.any() else allowed
            d /= norm(d, point.p)
        else:
            d[:] = point.penalty.project(d, 1e-30)
    return solution._replace(weights=weights)
