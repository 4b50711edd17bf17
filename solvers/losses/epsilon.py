"""max(0, |y - f| - epsilon)."""

from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.dual.duals import Dual

# Targets this many times their spread from zero are centred, or rounding would swamp the gap.
FAR = 1e4


@dataclass(frozen=True)
class EpsilonInsensitive:
    """Each field is a number, or has one for each task."""

    epsilon: float | np.ndarray
    unit: float | np.ndarray  # the spread of the targets
    cost_factor: float | np.ndarray = 1.0

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return self.cost_factor * np.maximum(np.abs(y - f) - self.epsilon, 0)

    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        means = np.array([np.average(own, weights=costs) for own in targets])
        offset, ones = means * (np.abs(means) > FAR * self.unit), np.ones(len(targets))
        targets -= offset[:, None]
        return Dual.plain(targets, costs)._replace(
            two_sided=True,
            cost_factor=self.cost_factor * ones,
            epsilon=self.epsilon * ones,
            unit=self.unit * ones,
            offset=offset,
        )
