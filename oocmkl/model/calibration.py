"""Class probabilities from decision values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from oocmkl.tasks import predicted_places

# The least slope, in log odds for a margin of 1. Where held-out rows show no signal, it leaves the
# probabilities near the classes' shares, and still in the order of the decision values.
LEAST_SLOPE = 0.01


class Link(ABC):
    """A map from decision values (rows, tasks) to probabilities (rows, classes)."""

    @abstractmethod
    def log_probabilities(self, values: np.ndarray) -> np.ndarray: ...

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(values))

    def places(self, values: np.ndarray) -> np.ndarray:
        """Each row's prediction, as a place among the classes."""
        return predicted_places(values)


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
    # The prediction is the class with the largest probability times this weight. The calibrations
    # of releases 0.1 and 0.2 have none, and leave the prediction to the decision values.
    class_weights: list[float] | None = None

    @classmethod
    def fit(
        cls, values: np.ndarray, codes: np.ndarray, weights: np.ndarray, slope_only: bool = False
    ) -> "Calibration":
        """Fit to held-out rows' decision values (rows, tasks) and their indices in classes_.

        With `slope_only` the most probable class is the one that the decision values favour.
        """
        from scipy.optimize import minimize

        n_rows, n_tasks = values.shape
        n_classes, shares = max(n_tasks, 2), weights / weights.sum()
        # Targets that stop short of 1 keep the slope finite when the classes are separable.
        smoothing = 1 / (np.bincount(codes)[codes] + 2)
        targets = np.repeat(smoothing[:, None] / (n_classes - 1), n_classes, axis=1)
        targets[np.arange(n_rows), codes] = 1 - smoothing
        # Values may lie far from 0 and differ little, as those of a rare class do at a low C.
        centre = np.zeros(n_tasks) if slope_only else values.mean(axis=0, dtype=float)
        values = values - centre
        if slope_only and n_tasks > 1:  # A softmax ignores what a row's values have in common.
            values -= values.mean(axis=1, keepdims=True)
        spread = float(np.sqrt(np.mean(values**2))) or 1.0

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            logs = _log_probabilities(x[0] / spread * values + x[1:])
            errors = (shares[:, None] * (np.exp(logs) - targets))[:, -n_tasks:]
            gradient = np.append((errors * values).sum() / spread, errors.sum(axis=0))
            return -shares @ (targets * logs).sum(axis=1), gradient

        start = np.append(LEAST_SLOPE * min(spread, 1.0), np.zeros(n_tasks))
        bounds = [(start[0], None), *[(0, 0) if slope_only else (None, None)] * n_tasks]
        x = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10).x
        slope = float(x[0] / spread)
        return cls(slope, (x[1:] - slope * centre).tolist())

    def log_probabilities(self, values: np.ndarray) -> np.ndarray:
        return _log_probabilities(self.slope * np.asarray(values, float) + self.offsets)

    def places(self, values: np.ndarray) -> np.ndarray:
        if self.class_weights is None:
            return super().places(values)
        return (self.probabilities(values) * self.class_weights).argmax(axis=1)

    def to_json(self) -> dict[str, Any]:
        rule = {} if self.class_weights is None else {"class_weights": self.class_weights}
        return {"slope": self.slope, "offsets": self.offsets} | rule

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Calibration":
        return cls(saved["slope"], saved["offsets"], saved.get("class_weights"))


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    from scipy.special import log_softmax

    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    return log_softmax(logits, axis=1)
