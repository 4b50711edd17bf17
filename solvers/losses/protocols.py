"""What the solvers know of a loss."""

from typing import Protocol

import numpy as np

from oocmkl.solvers.dual.duals import Dual


class Loss(Protocol):
    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Each row's loss, for targets y and decision values f."""


class BoxLoss(Loss, Protocol):
    """A piecewise linear loss, whose dual is a box that the SMO can solve."""

    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        """For targets (tasks, rows), which it takes over, and each row's factor on its loss."""
