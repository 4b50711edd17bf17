"""max(0, 1 - y f)^2, for y of -1 or 1."""

import numpy as np
from scipy.special import expit

from oocmkl.solvers.losses.smooth import SlopeForm

# Rows this near the margin may cross it in the next steps, so they count in part. Those far beyond
# it keep this share, or a region without errors would let steps grow without bound.
CROSSING, FAR = 0.1, 0.15


class SquaredHinge:
    form = SlopeForm(scale=2.0, one_sided=True)

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return np.maximum(1 - y * f, 0) ** 2

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return 2 * y * np.maximum(1 - y * f, 0)

    def curvature(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return 2 * np.maximum(expit((1 - y * f) / CROSSING), FAR)
