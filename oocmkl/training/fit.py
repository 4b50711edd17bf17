"""A whole fit, or a path of them on one prepared problem."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.data import Dataset, open_training
from oocmkl.kernels.combined import Product, Sum
from oocmkl.model.prediction import row_numbers
from oocmkl.model.trained import Model
from oocmkl.runtime.cluster import active_client
from oocmkl.runtime.context import Context, Stop, open_context
from oocmkl.solvers.norms import norm
from oocmkl.storage.arrays.matrices import open_matrix
from oocmkl.storage.blocks.store import BlockStore, NoRoom
from oocmkl.storage.spill import Spill
from oocmkl.training import plan, stored
from oocmkl.training.budget import Budget
from oocmkl.training.cluster import ClusterRun, suits_cluster
from oocmkl.training.inputs import TrainingData
from oocmkl.training.problem import Problem, user_rows
from oocmkl.training.results import make_model
from oocmkl.training.resume import open_job
from oocmkl.training.run import Run
from oocmkl.training.settings import Settings
from oocmkl.training.supervisor import Supervisor
from oocmkl.training.targets import Targets


def fit(X: Any, y: Any, weights: Any, points: Sequence[Settings]) -> Iterator[Model]:
    """A model for each of `points`, which differ only in C and p. Each starts from the last."""
    settings = max(points, key=lambda point: point.C or 0)  # The one that needs most precision.
    with open_context(settings.memory, settings.n_jobs, settings.workdir) as context:
        context.defer_signals()
        given = TrainingData.of(*open_labelled(X, y, weights, settings, context), settings, context)
        problem, preamble, saved = open_job(given, settings, context)
        targets, budget = given.targets, given.budget
        del given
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

        def new_run(point: Settings) -> Run | ClusterRun:
            zeros = Spill(budget.state, lambda: context.folder("spill")).zeros
            dual = targets.dual(rows, point, zeros)
            if client is not None and suits_cluster(problem, strategy, targets.n_tasks, point):
                return ClusterRun(client, problem, budget, dual, zeros, point)
            return Run(problem, kernel, strategy, dual, zeros, point, context)

        last: tuple[np.ndarray, np.ndarray, float] | None = None
        for point in points:
            supervisor = Supervisor(new_run(point), preamble, point, context)
            if saved is not None:
                supervisor.resume(saved)
            elif last is not None:
                _warm_start(supervisor.run, *last, targets.cost(point), point)
            saved = last = None
            arrays, reason = supervisor.solve()
            del supervisor  # Its caches make room for the model.
            about = (problem.description, targets.classes, problem.rows, rows)
            model = make_model(*about, arrays, reason, budget.model)
            model.outcome.profile.update(context.workers.profile)
            last = arrays["svm.beta"], model.weights, targets.cost(point)
            del arrays
            yield model


def open_labelled(
    X: Any, y: Any, weights: Any, settings: Settings, context: Context
) -> tuple[Dataset, Targets, Any]:
    """The dataset, its targets, and the stack of kernels if X is one."""
    stack = None
    if settings.stacked:
        matrix = open_matrix(stack := X)
        n = matrix.shape[0] if y is None else np.shape(y)[0]
        if matrix.shape != (n, n):
            raise ValueError(
                f'With kernels="precomputed" and {n} labels, X must be square, of shape '
                f"({n}, {n}, M). It has the shape {(*matrix.shape, matrix.count)}."
            )
        X = row_numbers(n)
    data = open_training(X, labelled=y is None, **context.reading())
    if y is None and data.labels is None:
        raise ValueError(
            "Training requires y to be passed, but the target y is None and X holds no labels."
        )
    y, weights = data.labels if y is None else y, data.weights if weights is None else weights
    return replace(data, labels=None), Targets.of(y, weights, data.source.shape[0], settings), stack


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
    except NoRoom:  # The planner cannot see the room that other fits have been promised.
        if settings.store == "always":
            raise
        return _serve_kernel(problem, budget, n_tasks, replace(settings, store="never"), context)
    return stored.kernel_from(store, problem), strategy, store


def _warm_start(
    run: Run | ClusterRun,
    beta: np.ndarray,
    weights: np.ndarray,
    old_cost: float,
    cost: float,
    point: Settings,
) -> None:
    """Start from another point's solution, made feasible for this one. `beta` is used up."""
    beta /= old_cost  # In two steps, so that a coefficient at its bound stays exactly there.
    beta *= cost
    if point.constrained:
        run.start_from(beta, [d / (norm(d, point.p) or 1) for d in weights])
    else:
        run.start_from(beta, [point.penalty.project(d, 1e-30) for d in weights])
