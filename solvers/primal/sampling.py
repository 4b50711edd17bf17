"""Which rows of the sample estimate a Hessian.

A row matters by its curvature times its leverage, which is high where few other rows are like it.
Uniform rows would miss such regions, and steps there would overshoot.
"""

import numpy as np

from oocmkl.solvers.primal.protocols import Design

# Rows of the sample that show how the loss's curvature is spread.
PROBE_ROWS = 4096

# With leverages, so many rows are looked at for each that is drawn.
SEEN_PER_DRAWN = 16

# Leverages come from a few random probes, so this share of their mean is added to each.
LEVERAGE_FLOOR = 0.25


def curvatures(design: Design, task: int, margins: np.ndarray) -> np.ndarray:
    """Cost times curvature, on the sample's first rows. A trace of each cost keeps it above 0."""
    y, costs = design.sampled_targets(task, len(margins))
    return costs * (design.loss.curvature(y, margins) + 1e-8)


def drift(design: Design, task: int, before: np.ndarray, now: np.ndarray) -> float:
    """The share of the curvature that has moved to other rows between two sets of coefficients."""
    margins = design.sampled_margins(np.array([before, now]), min(PROBE_ROWS, design.n_sampled))
    one, other = (curvatures(design, task, of_point) for of_point in margins)
    return float(np.abs(one - other).sum() / np.maximum(one, other).sum())


def draw(
    design: Design, task: int, points: np.ndarray, wanted: int
) -> tuple[np.ndarray, np.ndarray]:
    """About `wanted` rows, and weights that make the mean curvature of a row from them.

    The first of `points` is the coefficients. Any others are random, with the inverse of an earlier
    Hessian as their covariance, so that their squared margins estimate the leverages.
    """
    count = min(design.n_sampled, wanted * (SEEN_PER_DRAWN if len(points) > 1 else 1))
    margins = design.sampled_margins(points, count)
    need = h = curvatures(design, task, margins[0])
    if len(points) > 1:
        leverage = np.sum(margins[1:] ** 2, axis=0)
        need = h * (leverage + LEVERAGE_FLOOR * np.median(leverage) + 1e-300)
    chance = np.ones(count)
    if count > wanted:  # The neediest rows are certain, and the others share what is left.
        falling = np.sort(need)[::-1]
        rates = (wanted - np.arange(wanted)) / np.cumsum(falling[::-1])[::-1][:wanted]
        chance = np.minimum(1, need * rates.max())
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0))
    return rows, h[rows] / (chance[rows] * count)
