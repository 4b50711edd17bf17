"""Losses with a slope everywhere, which the solvers on centres and on bins minimize."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

# For the squared hinge's curvature. Rows this near the margin may cross it in the next steps, so
# they count in part. Those far beyond it keep the second share, or a region without errors would
# let steps grow without bound.
CROSSING_BAND, LEAST_CURVATURE = 0.1, 0.15
# The logistic loss is nowhere 0, but at this margin a probability rounds to 1.
CERTAIN_MARGIN = 37.0


class SlopeForm(NamedTuple):
    """A loss's slope as compiled code takes it.

    That is y / (1 + exp(y f)) if `logistic`, and otherwise `scale` times y - f clipped to `limit`.
    """

    logistic: bool = False
    scale: float = 1.0
    limit: float = np.inf
    one_sided: bool = False  # no slope against the sign of y

    @property
    def unbounded(self) -> bool:
        """Whether every slope is feasible in the dual."""
        return not (self.logistic or self.one_sided) and self.limit == np.inf


class SmoothLoss(Protocol):
    """A convex loss of targets y and decision values f, whose infimum over f is 0."""

    @property
    def form(self) -> SlopeForm: ...

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Each row's loss."""

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Minus the derivative in f."""

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """The second derivative near f. It only shapes steps, so a jump in it is smoothed."""

    def dual_value(self, y: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The least of value(y, f) + slope f over all f, for a slope that the loss can have."""


def _sigmoid(x: np.ndarray) -> np.ndarray:
    from scipy.special import expit  # Slow to import, and the command line reads this module.

    return np.asarray(expit(x))


class Logistic:
    """log(1 + exp(-y f)), for y of -1 or 1."""

    form = SlopeForm(logistic=True)

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        # Written out, since NumPy vectorizes these functions and not logaddexp.
        return np.log1p(np.exp(-np.abs(f))) + np.maximum(-y * f, 0)

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return y * _sigmoid(-y * f)

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return _sigmoid(f) * _sigmoid(-f)

    def dual_value(self, y: np.ndarray, slope: np.ndarray) -> np.ndarray:
        miss, tiny = np.abs(slope), np.finfo(slope.dtype).tiny
        return -miss * np.log(miss + tiny) - (1 - miss) * np.log(1 - miss + tiny)


class SquaredHinge:
    """max(0, 1 - y f)^2, for y of -1 or 1."""

    form = SlopeForm(scale=2.0, one_sided=True)

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return np.maximum(1 - y * f, 0) ** 2

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return 2 * y * np.maximum(1 - y * f, 0)

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return 2 * np.maximum(_sigmoid((1 - y * f) / CROSSING_BAND), LEAST_CURVATURE)

    def dual_value(self, y: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return slope * (y - slope / 4)


class Squared:
    """(y - f)^2 / 2."""

    form = SlopeForm()

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return (y - f) ** 2 / 2

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return y - f

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return np.ones(np.shape(f))

    def dual_value(self, y: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return slope * (y - slope / 2)


@dataclass(frozen=True)
class Huber:
    """(y - f)^2 / 2 for errors up to a threshold, and linear beyond it."""

    threshold: float

    @property
    def form(self) -> SlopeForm:
        return SlopeForm(limit=self.threshold)

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        slope = self.slope(y, f)
        return slope * (y - f - slope / 2)

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return np.clip(y - f, -self.threshold, self.threshold)

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return (self.threshold / np.maximum(np.abs(y - f), self.threshold)) ** 3

    def dual_value(self, y: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return slope * (y - slope / 2)


class NamedLoss(NamedTuple):
    for_regression: bool
    make: Callable[[float], SmoothLoss]  # from the threshold, which most losses ignore


# By the value of the `loss` parameter. The first for each kind of problem is its default.
SMOOTH_LOSSES = {
    "logistic": NamedLoss(False, lambda _: Logistic()),
    "squared_hinge": NamedLoss(False, lambda _: SquaredHinge()),
    "squared": NamedLoss(True, lambda _: Squared()),
    "huber": NamedLoss(True, Huber),
}


def best_constant(loss: SmoothLoss, y: np.ndarray, costs: np.ndarray, reach: float) -> float:
    """The decision value of least loss for all rows alike. It is 0 if that lies beyond `reach`."""
    from scipy.optimize import brentq

    def slope(f: float) -> float:
        return float(costs @ loss.slope(y, np.full(len(y), f)))

    if not slope(-reach) > 0 > slope(reach):
        return 0.0
    return float(brentq(slope, -reach, reach, xtol=reach * 1e-6))
