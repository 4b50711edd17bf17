"""Weighted means and variances that can be merged."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Moments:
    """The total weight, mean and variance of one column, or of each of several."""

    weight: float = 0.0
    mean: Any = 0.0
    variance: Any = 0.0

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> "Moments":
        if not (weight := float(weights.sum())):
            return cls()
        origin = values[weights.argmax()]  # so that equal values have no variance at all
        mean = weights @ (values - origin) / weight
        return cls(weight, origin + mean, weights @ (values - origin - mean) ** 2 / weight)

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows, by the formula of Chan, Golub and LeVeque."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, apart = self.weight + other.weight, other.mean - self.mean
        ours, theirs = self.weight / weight, other.weight / weight
        variance = ours * self.variance + theirs * other.variance + ours * theirs * apart**2
        return Moments(weight, self.mean + theirs * apart, variance)
