"""The scores that `evaluate` prints."""

from typing import Any

import numpy as np

from oocmkl.model_selection import scores as library
from oocmkl.model_selection.scores import condensed, places

__all__ = ["condensed", "places", "scores"]


def scores(estimator: Any, y: np.ndarray, outputs: np.ndarray, weights: Any) -> dict[str, float]:
    return library.scores(getattr(estimator, "classes_", None), y, outputs, weights)
