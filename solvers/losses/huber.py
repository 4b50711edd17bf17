"""(y - f)^2 / 2 for errors up to a threshold, and linear beyond it."""

from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.losses.smooth import SlopeForm


@dataclass(frozen=True)
class Huber:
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
