"""Piecewise linear losses, whose duals have box constraints. The exact solver minimizes them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from oocmkl.solvers.dual.duals import Dual

# Targets this many times their spread from zero are centred, or rounding would swamp the gap.
CENTRE_FROM = 1e4

# Its sign makes a row's box [0, cost], and its size leaves the dual without a linear term.
ONE_CLASS_TARGET = 1e-100


class BoxLoss(Protocol):
    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        """The dual for targets (tasks, rows), which may be overwritten, and each row's cost."""


class Hinge:
    """max(0, 1 - y f), for y of -1 or 1."""

    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        return Dual.plain(targets, costs)


@dataclass(frozen=True)
class EpsilonInsensitive:
    """max(0, |y - f| - epsilon). Each field is a number, or has one entry for each task."""

    epsilon: float | np.ndarray
    unit: float | np.ndarray  # the spread of the targets
    cost_factor: float | np.ndarray = 1.0

    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        means = np.array([np.average(row, weights=costs) for row in targets])
        offset, ones = means * (np.abs(means) > CENTRE_FROM * self.unit), np.ones(len(targets))
        targets -= offset[:, None]
        return Dual.plain(targets, costs)._replace(
            two_sided=True,
            cost_factor=self.cost_factor * ones,
            epsilon=self.epsilon * ones,
            unit=self.unit * ones,
            offset=offset,
        )


@dataclass(frozen=True)
class OneClass:
    """max(0, -f) + nu b: the one-class SVM of Schoelkopf et al., scaled as in LIBSVM."""

    nu: float

    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        targets.fill(ONE_CLASS_TARGET)
        return Dual.plain(targets, costs)._replace(total=self.nu * float(costs.sum()))
