"""Class probabilities from decision values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

# The least slope, in log odds for a margin of 1. Where held-out rows show no signal, it leaves the
# probabilities near the classes' shares, and still in the order of the decision values.
LEAST_SLOPE = 0.01


class Link(ABC):
    """A map from decision values (rows, tasks) to probabilities (rows, classes)."""

    @abstractmethod
    def log_probabilities(self, values: np.ndarray) -> np.ndarray: ...

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(values))


class Logistic(Link):
    """The sigmoid of the logistic loss. One-vs-rest probabilities are normalized to sum to 1."""

    def log_probabilities(self, values: np.ndarray) -> np.ndarray:
        return _log_probabilities(values if values.shape[1] == 1 else -np.logaddexp(0, -values))


@dataclass(frozen=True)
class Calibration(Link):
    """softmax(slope * value + offset) over the classes. For two, this is Platt's sigmoid.

    The classes share one slope, so that rare ones borrow strength from the rest. A fitted
    slope is positive, so that the probabilities never rank rows against the model.
    """

    slope: float
    offsets: list[float]  # one for each column of decision values

    @classmethod
    def fit(cls, values: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> "Calibration":
        """Fit to held-out rows' decision values (rows, tasks) and their indices in classes_."""
        from scipy.optimize import minimize

        n_rows, n_tasks = values.shape
        n_classes, shares = max(n_tasks, 2), weights / weights.sum()
        # Targets that stop short of 1 keep the slope finite when the classes are separable.
        smoothing = 1 / (np.bincount(codes)[codes] + 2)
        targets = np.repeat(smoothing[:, None] / (n_classes - 1), n_classes, axis=1)
        targets[np.arange(n_rows), codes] = 1 - smoothing
        # Values may lie far from 0 and differ little, as those of a rare class do at a low C.
        values = values - (centre := values.mean(axis=0, dtype=float))
        spread = float(values.std()) or 1.0

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            logs = _log_probabilities(x[0] / spread * values + x[1:])
            errors = (shares[:, None] * (np.exp(logs) - targets))[:, -n_tasks:]
            gradient = np.append((errors * values).sum() / spread, errors.sum(axis=0))
            return -shares @ (targets * logs).sum(axis=1), gradient

        start = np.append(LEAST_SLOPE * min(spread, 1.0), np.zeros(n_tasks))
        bounds = [(start[0], None), *[(None, None)] * n_tasks]
        x = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10).x
        slope = float(x[0] / spread)
        return cls(slope, (x[1:] - slope * centre).tolist())

    def log_probabilities(self, values: np.ndarray) -> np.ndarray:
        return _log_probabilities(self.slope * np.asarray(values, float) + self.offsets)

    def to_json(self) -> dict[str, Any]:
        return {"slope": self.slope, "offsets": self.offsets}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Calibration":
        return cls(saved["slope"], saved["offsets"])


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    from scipy.special import log_softmax

    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    return log_softmax(logits, axis=1)
