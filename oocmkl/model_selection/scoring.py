"""The one score that a search maximizes, and that a view's importance is measured in."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.data.schema import suggestion
from oocmkl.model.calibration import Calibration, Link
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.scores import (
    checked_weights,
    condensed,
    places,
    places_among,
    r_squared,
)

# The smooth score blurs the boundary by this share of the margins' typical size. More steadies it,
# and takes it further from the accuracy.
BLUR = 0.2


# These are computed here, all resamples at once. A call to scikit-learn for each is far slower.
OWN_SCORINGS = (None, "neg_log_loss")


def check_scoring(scoring: Any, regression: bool) -> None:
    if (
        regression
        and isinstance(scoring, str)
        and scoring in ("neg_log_loss", "roc_auc", "accuracy")
    ):
        raise ValueError(
            f"scoring={scoring!r} is for classes. For numbers there is 'r2', and more."
        )
    if isinstance(scoring, str):
        from sklearn.metrics import get_scorer_names

        if scoring not in (names := get_scorer_names()):
            raise ValueError(f"scoring={scoring!r} names no scorer. {suggestion(scoring, names)}")
    elif not (scoring is None or callable(scoring)):
        raise ValueError(
            f"scoring must be None, the name of a scikit-learn scorer or a scorer, not {scoring!r}."
        )


@dataclass(frozen=True)
class Scorer:
    """Scores decision values against the labels of some held-out rows. Higher is better."""

    scoring: Any  # None is R², or the accuracy with each class weighted as in training
    classes: np.ndarray | None
    truth: np.ndarray  # numbers, or places in `classes`
    y: np.ndarray
    weights: np.ndarray
    link: Link | None = None  # to probabilities; without one they are calibrated on these rows

    @classmethod
    def of(
        cls, scoring: Any, classes: np.ndarray | None, class_weight: Any, held: Labelled
    ) -> "Scorer":
        weights = checked_weights(held.weights, len(held.y))
        if classes is None:
            return cls(scoring, None, np.asarray(held.y, float), held.y, weights)
        truth = places_among(classes, held.y)
        if scoring is None and class_weight is not None:
            weights = weights * _class_factors(class_weight, classes, truth, weights)
        y = classes[truth] if truth.min() >= 0 else held.y
        return cls(scoring, classes, truth, y, weights)

    def _take(self, rows: np.ndarray) -> "Scorer":
        return replace(self, truth=self.truth[rows], y=self.y[rows], weights=self.weights[rows])

    def score(self, values: np.ndarray) -> float:
        """NaN where these rows do not define it."""
        if not self.weights.any():
            return np.nan
        if self.scoring not in OWN_SCORINGS:
            from oocmkl.model_selection.stand_ins import score_by_scikit_learn

            rows = np.flatnonzero(self.weights)
            return score_by_scikit_learn(self._take(rows), values[rows])
        return float(self._own_score(values, self.weights))

    def resampled(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A score for each row of `counts`, which says how often each held-out row was drawn."""
        if self.scoring in OWN_SCORINGS:
            return self._own_score(values, counts * self.weights)
        draws = (np.repeat(np.arange(len(values)), each) for each in counts)
        return np.array([self._take(rows).score(values[rows]) for rows in draws])

    def _own_score(self, values: np.ndarray, weights: np.ndarray) -> Any:
        with np.errstate(invalid="ignore"):  # A resample may have no weight.
            if self.classes is None:
                return r_squared(self.truth, values, weights)
            if self.scoring is None:
                by_row = places(condensed(values)) == self.truth
            else:
                logs = (self.link or self.calibration(values)).log_probabilities(values)
                logs = np.where(self.truth >= 0, logs[np.arange(len(logs)), self.truth], -np.inf)
                by_row = np.maximum(logs, np.log(np.finfo(float).eps))  # as scikit-learn clips
            return weights @ by_row / weights.sum(axis=-1)

    def smooth_score(self, values: np.ndarray) -> float:
        """R², or the accuracy with a row near the boundary counted as partly right."""
        if self.classes is None:
            return float(r_squared(self.truth, values, self.weights))
        by_class = np.hstack([-values, values]) if values.shape[1] == 1 else np.array(values)
        own = np.arange(len(values)), self.truth
        right, by_class[own] = by_class[own], -np.inf
        margins = right - by_class.max(axis=1)
        width = BLUR * np.sqrt(np.mean(margins**2)) or 1.0
        credit = (1 + np.tanh(margins / (2 * width))) / 2 * (self.truth >= 0)
        return float(credit @ self.weights / (self.weights.sum() or 1.0))

    def calibration(self, values: np.ndarray) -> Calibration:
        known = (self.truth >= 0) & (self.weights > 0)
        return Calibration.fit(values[known], self.truth[known], self.weights[known])


def _class_factors(
    class_weight: Any, classes: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each row. Labels that the model does not know count as one more class."""
    if isinstance(class_weight, dict):
        return np.array([*(class_weight.get(label, 1.0) for label in classes.tolist()), 1.0])[truth]
    totals = np.bincount(truth + 1, weights)
    return 1 / np.where(totals > 0, totals, 1)[truth + 1]
