"""Classification and regression as one quadratic program with different vectors.

    maximize  y'beta - epsilon |beta|_1 - beta'K beta / 2,   sum(beta) = total,  low <= beta <= high

Regression has one variable a row, not two: its kink at zero acts as a bound for one step.
"""

from typing import NamedTuple

import numpy as np

from oocmkl.runtime.compiled import inlined

# The offset of a move that the box forbids. Finite, so that arithmetic on it stays defined.
BLOCKED = 1e30


class Dual(NamedTuple):
    """The vectors that define the quadratic program, for all tasks."""

    targets: np.ndarray  # (tasks, rows): -1 or +1, or the values to regress on
    costs: np.ndarray  # (rows,): C times the row's weight
    two_sided: bool  # regression: beta may take either sign
    total: float
    # One entry for each task, since several targets may differ in scale.
    cost_factor: np.ndarray  # on `costs`
    epsilon: np.ndarray
    unit: np.ndarray  # the scale of the targets
    offset: np.ndarray  # taken off the targets, and so due to the intercept

    @classmethod
    def plain(cls, targets: np.ndarray, costs: np.ndarray) -> "Dual":
        """The hinge's problem, from which the others are made by `_replace`."""
        ones, zeros = np.ones(len(targets)), np.zeros(len(targets))
        return cls(targets, costs, False, 0.0, ones, zeros, ones, zeros)

    def only(self, task: int) -> "Dual":
        names = "targets", "cost_factor", "epsilon", "unit", "offset"
        return self._replace(**{name: getattr(self, name)[task : task + 1] for name in names})


def make_feasible(dual: Dual, task: int, beta: np.ndarray) -> None:
    """Bring coefficients into the box and to their sum, in place. Feasible ones do not move."""
    positive, costs = dual.targets[task] > 0, dual.costs * dual.cost_factor[task]
    high = np.where(positive | dual.two_sided, costs, 0)
    np.clip(beta, np.where(~positive | dual.two_sided, -costs, 0), high, out=beta)
    if abs(excess := beta.sum() - dual.total) <= 1e-10 * np.abs(beta).sum():
        return
    if (heavy := np.sign(beta) == np.sign(excess)).any():
        beta[heavy] *= max(1 - excess / beta[heavy].sum(), 0)
    if dual.total:  # What is still missing goes to as few rows as possible.
        slack = high - beta
        beta += np.clip(dual.total - beta.sum() - (np.cumsum(slack) - slack), 0, slack)


def free_among(dual: Dual, task: int, beta: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows among `rows` that are support vectors, and not at their bound."""
    size = np.abs(beta[rows])
    return rows[(size > 0) & (size < dual.costs[rows] * dual.cost_factor[task])]


@inlined
def box(dual: Dual, task: int, row: int) -> tuple[float, float]:
    """The lower and upper bound of one coefficient."""
    cost, positive = dual.costs[row] * dual.cost_factor[task], dual.targets[task, row] > 0
    low = -cost if dual.two_sided or not positive else 0.0
    return low, cost if dual.two_sided or positive else 0.0


@inlined
def offsets(beta: float, low: float, high: float, epsilon: float) -> tuple[float, float]:
    """Raising beta gains residual + up per unit, and lowering it loses residual + down."""
    up = -BLOCKED if beta >= high else epsilon if beta < 0 else -epsilon
    down = BLOCKED if beta <= low else -epsilon if beta > 0 else epsilon
    return up, down
