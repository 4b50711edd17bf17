"""Losses with a slope everywhere, which the solver on centres minimizes."""

from typing import NamedTuple, Protocol

import numpy as np

from oocmkl.solvers.losses.protocols import Loss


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


class SmoothLoss(Loss, Protocol):
    """A convex loss of targets y and decision values f, whose infimum over f is 0."""

    @property
    def form(self) -> SlopeForm: ...

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Minus the derivative in f."""

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """The second derivative near f. It only shapes steps, so a jump in it is smoothed."""
