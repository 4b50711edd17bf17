"""How much of the gap the rounding of a pass may hide.

A rounded coefficient or centre moves the margins of all rows near it in the same direction. Over
many rows and a high C that adds up to a gradient, which the solver cancels as if it were real.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oocmkl.solvers.certificate import ERROR_FACTOR
from oocmkl.solvers.primal import sums
from oocmkl.solvers.primal.whitening import Whitening


class PassErrors(NamedTuple):
    """A pass on part of the sample, and the centres' own kernel, compared with float64."""

    rounded: np.ndarray  # (2, tasks, sums): of two halves of those rows
    precise: np.ndarray
    share: float  # of all rows that the two halves hold
    between_centers: np.ndarray  # (tasks, centres): K(centres, centres) a, in float64


# From tasks and their coefficients.
MeasureErrors = Callable[[np.ndarray, np.ndarray], PassErrors]


def hidden_gap(
    errors: PassErrors, whitening: Whitening, w: np.ndarray, a: np.ndarray, d: np.ndarray
) -> float:
    """The gap that the errors in the gradient would make by themselves."""
    size, total = whitening.size, errors.precise.sum(axis=0)
    # The dual point is moved until it adds up to zero, which takes out what the intercept could.
    direction = total[:, [sums.DIRECTION]]
    along = total[:, size : 2 * size] / np.where(direction > 0, direction, np.inf)
    one, other = (
        whitening.gradients(half[:, :size] - half[:, [sums.BETA]] * along) / errors.share
        for half in errors.precise - errors.rounded
    )
    gram = errors.between_centers + np.repeat(whitening.ridges, whitening.sizes) * a[:, :-1]
    of_penalty = whitening.gradients(gram) - w[:, :-1]
    of_penalty /= np.repeat(np.where(d > 0, d, np.inf), whitening.sizes)
    # What the halves have in common grows with the rows, and the rest only with their root.
    both, apart = whitening.squares(one + other - of_penalty), whitening.squares(one - other)
    squares = np.maximum(both - apart, 0) + errors.share * np.minimum(both, apart)
    return ERROR_FACTOR**2 * float(d @ squares)


def with_rounding(gap: float, hidden: float) -> float:
    """A gap is a squared length of the gradient, so the roots add up."""
    return float((np.sqrt(gap) + np.sqrt(hidden)) ** 2)
