"""A whole fit, or a path of them on one prepared problem."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.context import Context, open_context
from oocmkl.data import open_training
from oocmkl.kernels.combined import Product, Sum
from oocmkl.model import Model
from oocmkl.prediction import row_numbers
from oocmkl.solvers.norms import norm
from oocmkl.storage.matrices import open_matrix
from oocmkl.storage.spill import Spill
from oocmkl.training import plan, resume, stored
from oocmkl.training.problem import Input, Problem, prepare, user_rows
from oocmkl.training.results import make_model
from oocmkl.training.run import Run
from oocmkl.training.settings import Settings
from oocmkl.training.targets import Targets


def open_labelled(
    X: Any, y: Any, weights: Any, settings: Settings, context: Context
) -> tuple[Any, Targets, Any]:
    """The dataset, its targets, and the stack of kernels if X is one."""
    stack = None
    if settings.stacked:
        matrix = open_matrix(stack := X)
        n = matrix.shape[0] if y is None else np.shape(y)[0]
        if matrix.shape != (n, n):
            raise ValueError(
                f'With kernels="precomputed" and {n} labels, X must be square, of shape ({n}, {n}, M). '
                f"It has the shape {(*matrix.shape, matrix.count)}."
            )
        X = row_numbers(n)
    data = open_training(X, labelled=y is None, **context.reading())
    if y is None and data.labels is None:
        raise ValueError(
            "Training requires y to be passed, but the target y is None and X holds no labels."
        )
    y, weights = data.labels if y is None else y, data.weights if weights is None else weights
    return replace(data, labels=None), Targets.of(y, weights, data.source.shape[0], settings), stack


def _kernel(
    problem: Problem, given: Input, settings: Settings, context: Context
) -> tuple[Sum | Product, plan.Strategy]:
    kernel, budget = problem.description.kernel(problem.traits), given.budget
    sizes = (given.n_rows, int(problem.rows.row_bytes), given.targets.n_tasks)
    strategy = plan.choose(
        kernel, *sizes, budget, context.threads, settings, stored.is_stored(problem, settings)
    )
    if strategy.store:
        kernel = stored.stored_kernel(problem, budget.free // 8, settings, context)
    return kernel, strategy


def fit(X: Any, y: Any, weights: Any, points: Sequence[Settings]) -> Iterator[Model]:
    """A model for each of `points`, which differ only in C and p. Each starts from the last."""
    settings = max(points, key=lambda point: point.C or 0)  # The one that needs most precision.
    with open_context(settings.memory, settings.n_jobs, settings.workdir) as context:
        context.defer_signals()
        given = Input.of(*open_labelled(X, y, weights, settings, context), settings, context)
        targets, saved, static = given.targets, None, None
        if context.workdir is None:
            problem = prepare(given, settings, context)
        else:
            facts = resume.identity(given, settings)
            if (saved := context.workdir.load()) is None:
                problem = prepare(given, settings, context)
                resume.keep_rows(problem.rows, context)
            else:
                resume.refuse_changes(saved, facts, settings)
                problem = resume.restore_problem(saved, given, settings, context)
            static = resume.static_part(problem, given, settings, facts)
        kernel, strategy = _kernel(problem, given, settings, context)
        rows, budget = user_rows(targets, problem.order), given.budget
        del given
        context.workers.profile["prepare"] = context.elapsed
        # Preparation cannot be resumed, so the clock stops nothing until there is a model to return.
        if settings.max_time is not None:
            context.deadline = context.started + settings.max_time

        warm = None
        for point in points:
            zeros = Spill(budget.state, lambda: context.folder("spill")).zeros
            run = Run(
                problem, kernel, strategy, targets.dual(rows, point, zeros), zeros, point, context
            )
            if saved is not None:
                run.resume(saved.header, saved.arrays)
            elif warm is not None:
                run.start_from(
                    warm[0] * targets.cost(point), [_feasible(d, point) for d in warm[1]]
                )
            saved, stopped = None, run.solve(static)
            state, history = run.state, run.history_array()
            del run  # Its caches make room for the model.
            if len(points) > 1:
                warm = state.svm.beta / targets.cost(point), [w.d for w in state.weights]
            arrays = state.arrays()
            model = make_model(
                problem.description,
                targets.classes,
                problem.rows,
                rows,
                arrays,
                history,
                stopped,
                budget.free // 6,
            )
            model.outcome.profile.update(context.workers.profile)
            yield model


def _feasible(d: np.ndarray, settings: Settings) -> np.ndarray:
    return (
        d / (norm(d, settings.p) or 1)
        if settings.constrained
        else settings.penalty.project(d, 1e-30)
    )
