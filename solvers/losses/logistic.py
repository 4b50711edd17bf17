"""log(1 + exp(-y f)), for y of -1 or 1."""

import numpy as np
from scipy.special import expit

from oocmkl.solvers.losses.smooth import SlopeForm


class Logistic:
    form = SlopeForm(logistic=True)

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        # Written out, since NumPy vectorizes these functions and not logaddexp.
        return np.log1p(np.exp(-np.abs(f))) + np.maximum(-y * f, 0)

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return y * expit(-y * f)

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return expit(f) * expit(-f)
