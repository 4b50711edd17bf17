"""An earlier model as the starting point of an exact fit."""

import numpy as np

from oocmkl.model.kernel_model import KernelModel
from oocmkl.solvers.norms import norm
from oocmkl.solvers.protocols import Solution, Zeros
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.exact.targets import Targets
from oocmkl.training.job.trainer import Start
from oocmkl.training.settings import Settings

# The most that added rows are taken to change the targets' spread.
SPREAD_DRIFT = 0.1


def solution_from(
    start: Start, problem: ExactProblem, targets: Targets, point: Settings, zeros: Zeros
) -> Solution:
    """The model on the problem's rows, for this C and p. Other support vectors are lost."""
    (model, before), rows = start, targets.user_rows(problem.order)
    assert isinstance(model, KernelModel)
    _, here, there = np.intersect1d(rows, model.support, True, return_indices=True)
    beta, allowed = zeros((len(model.coefficients), len(rows)), float), ~problem.constant
    for task, coefficients in enumerate(model.coefficients):
        beta[task, here] = coefficients[there]
    # In two steps, so that a coefficient at its bound stays exactly there.
    beta /= _costs_behind(beta, targets, before)[:, None]
    beta *= targets.costs(point)[: len(beta), None]
    weights = model.weights * allowed
    for d in weights:
        if point.constrained:
            d[:] = d if d.any() else allowed
            d /= norm(d, point.p)
        else:
            d[:] = point.penalty.project(d, 1e-30) * allowed
    return Solution(beta, model.intercept, weights)


def _costs_behind(beta: np.ndarray, targets: Targets, before: Settings) -> np.ndarray:
    """Each task's earlier C. A default one followed other rows' spread, and shows as the bound."""
    costs = targets.costs(before)[: len(beta)]
    if before.C is not None:
        return costs
    bounds = np.array([np.abs(of_task).max() for of_task in beta]) / targets.weights.max()
    return np.where(np.isclose(bounds, costs, rtol=SPREAD_DRIFT, atol=0), bounds, costs)
