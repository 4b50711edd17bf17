"""The intercept of a model taken in the middle of a pass, when the solver's margins lag behind."""

import numpy as np

from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.solvers.dual import gap
from oocmkl.solvers.dual.duals import Dual

# Estimated seconds for all tasks together. More is more exact, and delays a stop.
SECONDS = 0.25

# Rows drawn from each side of the labels. Fewer than the least are worse than margins that lag.
LEAST_ROWS, MOST_ROWS = 32, 2048


def from_sample(
    matrix: KernelMatrix, dual: Dual, task: int, beta: np.ndarray, seconds: float
) -> float | None:
    """The intercept of least loss on a sample of rows, or None if there is no time for one."""
    support, targets = np.flatnonzero(beta), dual.targets[task]
    row_seconds = matrix.cost * max(len(support), 1) / matrix.space.workers.threads
    count = min(MOST_ROWS, int(seconds / row_seconds) // 2)
    if count < LEAST_ROWS:
        return None
    # Each side is sampled by itself, or a rare class could be missed. Evenly spaced rows are
    # spread over the data, since neighbours in space are neighbours in order.
    drawn, weighted = [], []
    for side in filter(len, (np.flatnonzero(targets > 0), np.flatnonzero(targets <= 0))):
        drawn.append(picked := side[:: -(-len(side) // count)])
        weighted.append(dual.costs[picked] * len(side) / len(picked))
    order = np.argsort(rows := np.concatenate(drawn))
    rows, costs = rows[order], np.concatenate(weighted)[order]
    residual = targets[rows] - matrix.apply(rows, support, beta[None, support])[0, 0]
    sample = dual.only(task)._replace(targets=targets[None, rows], costs=costs)
    feasible = costs * (dual.total / dual.costs.sum())  # Only their sum bears on the intercept.
    return gap.measure(sample, 0, np.arange(len(rows)), feasible, residual)[0]
