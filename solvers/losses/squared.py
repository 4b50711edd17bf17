"""(y - f)^2 / 2."""

import numpy as np

from oocmkl.solvers.losses.smooth import SlopeForm


class Squared:
    form = SlopeForm()

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return (y - f) ** 2 / 2

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return y - f

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return np.ones(np.shape(f))
