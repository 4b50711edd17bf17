"""Classification and regression as one quadratic program with different vectors.

    maximize  y'beta - epsilon |beta|_1 - beta'K beta / 2,   sum(beta) = 0,   low <= beta <= high

Regression has one variable a row, not two: its kink at zero acts as a bound for one step.
"""

from typing import NamedTuple

import numpy as np

from oocmkl.runtime.compiled import inlined

# The offset of a move that the box forbids. Finite, so that arithmetic on it stays defined.
BLOCKED = 1e30


class Dual(NamedTuple):
    targets: np.ndarray  # (tasks, rows): -1 or +1, or the values to regress on
    costs: np.ndarray  # (rows,): C times the row's weight
    epsilon: float
    two_sided: bool  # regression: beta may take either sign
    unit: float  # the scale of the targets


def free_among(dual: Dual, beta: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that are support vectors, and not at their bound."""
    size = np.abs(beta[rows])
    return rows[(size > 0) & (size < dual.costs[rows])]


@inlined
def box(dual: Dual, task: int, row: int) -> tuple[float, float]:
    cost, positive = dual.costs[row], dual.targets[task, row] > 0
    low = -cost if dual.two_sided or not positive else 0.0
    return low, cost if dual.two_sided or positive else 0.0


@inlined
def offsets(beta: float, low: float, high: float, epsilon: float) -> tuple[float, float]:
    """Raising beta gains residual + up per unit, and lowering it loses residual + down."""
    up = -BLOCKED if beta >= high else epsilon if beta < 0 else -epsilon
    down = BLOCKED if beta <= low else -epsilon if beta > 0 else epsilon
    return up, down
