"""How well decision values match labels: in a report, and in the one score of a search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oocmkl.context import log
from oocmkl.data.datafile import option
from oocmkl.data.messages import listing, suggestion
from oocmkl.model.calibration import Calibration, Link
from oocmkl.model_selection.samples import Labelled, checked_weights
from oocmkl.runtime.spans import spans
from oocmkl.tasks import Regression, predicted_places

# The smooth score blurs the boundary by this share of the margins' typical size. More steadies it,
# and takes it further from the accuracy.
BLUR = 0.2

# Decision values that are turned into probabilities at once.
VALUES_AT_ONCE = 1 << 16


# These are computed here, all resamples at once. A call to scikit-learn for each is far slower.
VECTORIZED_SCORINGS = (None, "neg_log_loss")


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

    @classmethod
    def proper(cls, classes: np.ndarray | None, class_weight: Any, held: Labelled) -> "Scorer":
        """R², or the negative log loss with each class weighted as in training."""
        scorer = cls.of(None, classes, class_weight, held)
        return scorer if classes is None else replace(scorer, scoring="neg_log_loss")

    def _take(self, rows: np.ndarray) -> "Scorer":
        return replace(self, truth=self.truth[rows], y=self.y[rows], weights=self.weights[rows])

    def score(self, values: np.ndarray) -> float:
        """The score, or NaN if these rows do not define it."""
        if not self.weights.any():
            return np.nan
        if self.scoring not in VECTORIZED_SCORINGS:
            rows = np.flatnonzero(self.weights)
            return self._take(rows)._scikit_learn_score(values[rows])
        return float(self._vectorized_score(values, self.weights))

    def resampled(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A score for each row of `counts`, which says how often each held-out row was drawn."""
        if self.scoring in VECTORIZED_SCORINGS:
            return self._vectorized_score(values, counts * self.weights)
        draws = (np.repeat(np.arange(len(values)), each) for each in counts)
        return np.array([self._take(rows).score(values[rows]) for rows in draws])

    def _vectorized_score(self, values: np.ndarray, weights: np.ndarray) -> Any:
        with np.errstate(invalid="ignore"):  # A resample may have no weight.
            if self.classes is None:
                return r_squared(self.truth, values, weights)
            if self.scoring is None:
                by_row = self.places(values) == self.truth
            else:
                by_row = _log_likelihoods(self.link or self.calibration(values), values, self.truth)
            return weights @ by_row / weights.sum(axis=-1)

    def _scikit_learn_score(self, values: np.ndarray) -> float:
        from sklearn.metrics import get_scorer

        score = partial(get_scorer(self.scoring), _stand_in(self), values, self.y)
        try:
            return float(score() if (self.weights == 1).all() else _weighted(score, self.weights))
        except ValueError:
            if self.classes is not None and len(set(self.truth)) < len(self.classes):
                return np.nan  # A fold or a resample may lack a class.
            raise

    def smooth_score(self, values: np.ndarray) -> float:
        """R², or the accuracy with a row near the boundary counted as partly right."""
        if self.classes is None:
            return float(r_squared(self.truth, values, self.weights))
        by_class = np.hstack([-values, values]) if values.shape[1] == 1 else np.array(values)
        true_class = np.arange(len(values)), self.truth
        right, by_class[true_class] = by_class[true_class], -np.inf
        margins = right - by_class.max(axis=1)
        width = BLUR * np.sqrt(np.mean(margins**2)) or 1.0
        credit = (1 + np.tanh(margins / (2 * width))) / 2 * (self.truth >= 0)
        return float(credit @ self.weights / (self.weights.sum() or 1.0))

    def score_at_boundary(self, values: np.ndarray) -> float:
        """The score of probabilities that keep the model's own boundary between the classes.

        With free offsets, a model that ranks well but always says no would score as well as any.
        """
        if not self.weights[self.truth >= 0].any():
            return np.nan
        return replace(self, link=self.calibration(values, slope_only=True)).score(values)

    def places(self, values: np.ndarray) -> np.ndarray:
        return predicted_places(values) if self.link is None else self.link.places(values)

    def calibration(self, values: np.ndarray, slope_only: bool = False) -> Calibration:
        known = (self.truth >= 0) & (self.weights > 0)
        return Calibration.fit(values[known], self.truth[known], self.weights[known], slope_only)


def _log_likelihoods(link: Link, values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The log of each row's probability of its own class, clipped as scikit-learn clips it."""
    logs = np.empty(len(truth))
    for span in spans(len(truth), max(1, VALUES_AT_ONCE // values.shape[1])):
        places = np.maximum(truth[span], 0)
        logs[span] = link.log_probabilities(values[span])[np.arange(len(places)), places]
    return np.maximum(np.where(truth >= 0, logs, -np.inf), np.log(np.finfo(float).eps))


def _class_factors(
    class_weight: Any, classes: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each row's class weight. Labels that the model does not know count as one more class."""
    if isinstance(class_weight, dict):
        return np.array([*(class_weight.get(label, 1.0) for label in classes.tolist()), 1.0])[truth]
    totals = np.bincount(truth + 1, weights)
    return 1 / np.where(totals > 0, totals, 1)[truth + 1]


def _stand_in(scorer: Scorer) -> Any:
    """An estimator whose X is decision values, so that any scikit-learn scorer can score those."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    class Regressor(RegressorMixin, BaseEstimator):
        def predict(self, values: np.ndarray) -> np.ndarray:
            return _flat(values)

    class Classifier(ClassifierMixin, BaseEstimator):
        classes_: Any = scorer.classes

        def decision_function(self, values: np.ndarray) -> np.ndarray:
            return _flat(values)

        def predict(self, values: np.ndarray) -> np.ndarray:
            return self.classes_[scorer.places(values)]

        def predict_proba(self, values: np.ndarray) -> np.ndarray:
            return (scorer.link or scorer.calibration(values)).probabilities(values)

    return Regressor() if scorer.classes is None else Classifier()


def _weighted(score: Callable[..., float], weights: np.ndarray) -> float:
    """A scorer that takes no weights counts the rows alike, as in scikit-learn's searches."""
    try:
        return score(sample_weight=weights)
    except TypeError as error:  # A signature does not tell: `make_scorer` hides the metric's.
        if "sample_weight" not in str(error):
            raise
    return score()


def _flat(values: np.ndarray) -> np.ndarray:
    return Regression(values.shape[1]).decode(values)


def to_score(
    classes: np.ndarray | None, values: np.ndarray, link: Link | None = None
) -> np.ndarray:
    """As little of the decision values as `scores` needs with this link.

    Of many classes without probabilities, that is the predicted place.
    """
    needs_all = classes is None or len(classes) == 2 or link is not None
    return np.array(values) if needs_all else predicted_places(values)


def scores(
    classes: np.ndarray | None,
    y: np.ndarray,
    outputs: np.ndarray,
    weights: Any,
    link: Link | None = None,
) -> dict[str, float]:
    """Named scores of what `to_score` gave. The first is the one to compare models by."""
    from sklearn import metrics

    if not (weights := checked_weights(weights, len(y))).all():  # Their labels may be stand-ins.
        y, outputs, weights = (column[weights > 0] for column in (y, outputs, weights))
    if classes is None:
        if y.dtype.kind not in "biuf":
            raise ValueError("The model predicts numbers, but these labels are text.")
        return {
            "r2": float(r_squared(y, outputs, weights)),
            "rmse": float(metrics.root_mean_squared_error(y, outputs, sample_weight=weights)),
            "mae": float(metrics.mean_absolute_error(y, outputs, sample_weight=weights)),
        }
    truth, is_binary = places_among(classes, y), len(classes) == 2
    if link is None:
        predicted = predicted_places(outputs) if is_binary else outputs
    else:
        parts = spans(len(outputs), max(1, VALUES_AT_ONCE // outputs.shape[1]))
        predicted = np.concatenate([link.places(outputs[span]) for span in parts])
    # Each unknown label is a class apart, which is never predicted.
    truth = np.where(truth >= 0, truth, -1 - np.unique(y, return_inverse=True)[1])
    present = np.unique(truth)
    # Unlike `balanced_accuracy_score`, the mean recall does not warn of classes that are absent.
    mean_recall = partial(metrics.recall_score, labels=present, average="macro")
    report = {
        "accuracy": float(metrics.accuracy_score(truth, predicted, sample_weight=weights)),
        "balanced_accuracy": float(mean_recall(truth, predicted, sample_weight=weights)),
    }
    if is_binary:
        ranking = {
            "auc": metrics.roc_auc_score,
            "average_precision": metrics.average_precision_score,
        }
        has_both = present.tolist() == [0, 1]
        for name, metric in ranking.items():
            report[name] = float(
                metric(truth, outputs[:, 0], sample_weight=weights) if has_both else np.nan
            )
    if link is not None:
        report["log_loss"] = -float(
            np.average(_log_likelihoods(link, outputs, truth), weights=weights)
        )
    return report


def r_squared(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Any:
    """As scikit-learn's `r2_score`; and for a matrix of weights, a score for each of its rows."""
    if y.size != predicted.size:
        raise ValueError(
            f"The model predicts {predicted.size // len(y)} target(s), but the labels have "
            f"{y.size // len(y)} column(s). Give one for each, in the order of training."
        )
    y, predicted = y.reshape(len(y), -1), predicted.reshape(len(y), -1)
    error, centred = weights @ (y - predicted) ** 2, y - y[0]
    spread = weights @ centred**2 - (weights @ centred) ** 2 / weights.sum(axis=-1, keepdims=True)
    unexplained = np.divide(error, spread, out=1.0 * (error > 0), where=spread > 0)
    return 1 - unexplained.mean(axis=-1) + (np.nan if len(y) < 2 else 0)


def places_among(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each label's place in `classes`, or -1 for one that the model does not know."""
    values, codes = np.unique(y, return_inverse=True)
    labels, names = values.tolist(), classes.tolist()
    # A file spells as text what a model from Python may hold as a boolean.
    known = {key: k for k, label in enumerate(names) for key in (label, str(label))}
    places = np.array([known.get(label, known.get(str(label), -1)) for label in labels])
    if unknown := [label for label, place in zip(labels, places, strict=True) if place < 0]:
        message = f"The labels {listing(unknown)} are not among the classes, {listing(names)}."
        if len(unknown) == len(labels):
            raise ValueError(f"{message} Name the right column with {option('label')}.")
        log.warning(f"{message} They count as errors.")
    return places[codes]
