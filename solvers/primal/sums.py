"""What a pass adds up over the rows, and the feasible dual point that follows from it.

The dual point is beta = cost times slope, changed so that it adds up to zero. How much to change
is known only after the pass, so the pass also sums along the direction of that change: the costs
where any slope is feasible, and otherwise the positive part of beta.

A task's sums are K'beta, K'direction, and then the totals named below.
"""

from typing import NamedTuple

import numpy as np

from oocmkl.solvers.losses.smooth import SmoothLoss

LOSS, BETA, DIRECTION, DUAL, DIRECTION_DUAL = range(-5, 0)
N_TOTALS = 5


def dual_vectors(loss: SmoothLoss, y: np.ndarray, costs: np.ndarray, f: np.ndarray) -> np.ndarray:
    """Each row's beta and its direction of change, in an array of shape (tasks, 2, rows)."""
    beta = costs * loss.slope(y, f)
    direction = np.broadcast_to(costs, f.shape) if loss.form.unbounded else np.maximum(beta, 0)
    return np.stack([beta, direction], axis=1)


def joined(
    loss: SmoothLoss,
    y: np.ndarray,
    costs: np.ndarray,
    f: np.ndarray,
    duals: np.ndarray,
    products: np.ndarray,
) -> np.ndarray:
    """The sums of some rows, from their `dual_vectors` and the products of those with K.

    `products` has the shape (tasks, 2, centres).
    """
    losses, (beta, direction) = costs * loss.value(y, f), duals.swapaxes(0, 1)
    dual = losses + beta * f  # minus the loss's conjugate, by Fenchel's equality
    along = direction * f if loss.form.unbounded else dual * (beta > 0)
    totals = [part.sum(axis=1) for part in (losses, beta, direction, dual, along)]
    return np.column_stack([products.reshape(len(f), -1), *totals])


class DualPoint(NamedTuple):
    product: np.ndarray  # K'beta, for each task
    value: float  # a lower bound on the dual's term in the loss, over all tasks


def feasible(loss: SmoothLoss, sums: np.ndarray) -> DualPoint:
    """The dual point that adds up to zero, from the sums of a whole pass."""
    product, along = np.split(sums[:, :-N_TOTALS], 2, axis=1)
    beta, direction, dual = sums[:, BETA], sums[:, DIRECTION], sums[:, DUAL]
    if loss.form.unbounded:
        mean = beta / direction
        value = dual - mean * (sums[:, DIRECTION_DUAL] + beta / 2) / loss.form.scale
        return DualPoint(product - mean[:, None] * along, float(value.sum()))
    # The heavier side is scaled down. The dual's term is concave and 0 at 0, so it keeps at least
    # the same share.
    sides = np.array([direction, np.maximum(direction - beta, 0)])
    up, down = sides.min(axis=0) / np.where(sides > 0, sides, 1)
    value = down * dual + (up - down) * sums[:, DIRECTION_DUAL]
    return DualPoint(down[:, None] * product + (up - down)[:, None] * along, float(value.sum()))
