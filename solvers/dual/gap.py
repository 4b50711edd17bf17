"""The SVM's own duality gap, and the intercept that makes it least.

With e = y - K beta - b, each row adds loss(e) - beta e + epsilon |beta|. That is never negative,
and is zero for a row that is clear of the margin, so shrunk rows need not be visited.
"""

import numpy as np

from oocmkl.runtime.compiled import compiled
from oocmkl.solvers.dual.duals import Dual, box, free_among, offsets

# The intercept is a weighted quantile, found by narrowing a histogram: no sort, no copy.
BINS, NARROWINGS = 256, 6


@compiled
def _kink_masses(
    dual: Dual,
    task: int,
    rows: np.ndarray,
    residual: np.ndarray,
    left: float,
    right: float,
    masses: np.ndarray,
) -> None:
    """How much the loss's slope in b rises in each bin; the first is all that lies to the left."""
    density, epsilon = BINS / (right - left), dual.epsilon[task]
    for i in range(len(rows)):
        low, high = box(dual, task, rows[i])
        for kink, mass in ((residual[i] - epsilon, high), (residual[i] + epsilon, -low)):
            masses[int(min(max((kink - left) * density + 1, 0), BINS + 1))] += mass


@compiled
def _totals(
    dual: Dual, task: int, rows: np.ndarray, beta: np.ndarray, residual: np.ndarray, b: float
) -> tuple[float, float, float]:
    """The gap, the costs of free support vectors, and how far beta is from its upper bounds."""
    gap = free = slack_above = 0.0
    epsilon = dual.epsilon[task]
    for i in range(len(rows)):
        low, high = box(dual, task, rows[i])
        e, coefficient = residual[i] - b, beta[rows[i]]
        loss = high * max(e - epsilon, 0) - low * max(-e - epsilon, 0)
        gap += loss - coefficient * e + epsilon * abs(coefficient)
        free += max(high, -low) * (coefficient != 0 and low < coefficient < high)
        slack_above += high - coefficient
    return gap, free, slack_above


@compiled
def mark_unsettled(
    dual: Dual,
    task: int,
    rows: np.ndarray,
    beta: np.ndarray,
    residual: np.ndarray,
    b: float,
    band: float,
    marks: np.ndarray,
) -> None:
    """Mark the rows that would move if their margins changed by `band`."""
    for i in range(len(rows)):
        low, high = box(dual, task, rows[i])
        up, down = offsets(beta[rows[i]], low, high, dual.epsilon[task])
        marks[rows[i]] |= max(residual[i] - b + up, b - residual[i] - down) >= -band


def _best_intercept(
    dual: Dual, task: int, rows: np.ndarray, residual: np.ndarray, slack_above: float
) -> float:
    """The intercept at which the kinks to its left weigh `slack_above`.

    If that holds on an interval, the middle is returned.
    """
    reach = dual.epsilon[task] + 1e-9 * (dual.unit[task] + np.abs(residual[0]))
    left, right = residual.min() - reach, residual.max() + reach
    for _ in range(NARROWINGS):
        masses = np.zeros(BINS + 2)
        _kink_masses(dual, task, rows, residual, left, right, masses)
        passed, slack = np.cumsum(masses), 1e-11 * slack_above
        first, last = np.searchsorted(passed, [slack_above - slack, slack_above + slack]).clip(
            1, BINS
        )
        width = (right - left) / BINS
        left, right = left + (first - 1) * width, left + last * width
        if last > first or right - left <= 1e-13 * abs(left):
            break
    return float(left + right) / 2


def measure(
    dual: Dual, task: int, rows: np.ndarray, beta: np.ndarray, residual: np.ndarray
) -> tuple[float, float, float]:
    """The best intercept, the gap there, and the summed costs of the free support vectors."""
    if not np.isfinite(residual.sum()):
        raise ValueError("The kernel's values overflow. Scale the features, or lower C.")
    slack_above = _totals(dual, task, rows, beta, residual, 0.0)[2]
    intercept = _best_intercept(dual, task, rows, residual, slack_above)
    gap, free, _ = _totals(dual, task, rows, beta, residual, intercept)
    return intercept, max(gap, 0.0), free


def at_intercept(
    dual: Dual, task: int, rows: np.ndarray, beta: np.ndarray, residual: np.ndarray, b: float
) -> float:
    """The gap with the intercept b."""
    return _totals(dual, task, rows, beta, residual, b)[0]


def slope_norm(dual: Dual, task: int, beta: np.ndarray) -> float:
    """A bound on the length of the gap's gradient in the margins of the free support vectors."""
    free = free_among(dual, task, beta, np.flatnonzero(beta))
    return float(np.linalg.norm(dual.costs[free]) * dual.cost_factor[task])
