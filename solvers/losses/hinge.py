"""max(0, 1 - y f), for y of -1 or 1."""

import numpy as np

from oocmkl.solvers.dual.duals import Dual


class Hinge:
    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return np.maximum(1 - y * f, 0)

    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        return Dual.plain(targets, costs)
