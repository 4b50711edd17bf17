"""max(0, |y - f| - epsilon)."""

from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.dual.duals import Dual

# Targets this many times their spread from zero are centred, or rounding would swamp the gap.
FAR = 1e4


@dataclass(frozen=True)
class EpsilonInsensitive:
    epsilon: float
    unit: float  # the spread of the targets

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(y - f) - self.epsilon, 0)

    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        mean = float(np.average(targets[0], weights=costs))
        offset = mean if abs(mean) > FAR * self.unit else 0.0
        targets -= offset
        return Dual(targets, costs, self.epsilon, two_sided=True, unit=self.unit, offset=offset)
