"""Estimators whose X is decision values, so that any scikit-learn scorer can score those."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from oocmkl.model_selection.scores import condensed, places
from oocmkl.model_selection.scoring import Scorer


class _Regressor(RegressorMixin, BaseEstimator):
    def predict(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if values.shape[1] == 1 else values


class _Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.classes_: Any = scorer.classes

    def decision_function(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if values.shape[1] == 1 else values

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.classes_[places(condensed(values))]

    def predict_proba(self, values: np.ndarray) -> np.ndarray:
        return (self.scorer.link or self.scorer.calibration(values)).probabilities(values)


def _weighted(score: Callable[..., float], weights: np.ndarray) -> float:
    """A scorer that takes no weights counts the rows alike, as in scikit-learn's searches."""
    try:
        return score(sample_weight=weights)
    except TypeError as error:  # A signature does not tell: `make_scorer` hides the metric's.
        if "sample_weight" not in str(error):
            raise
    return score()


def score_by_scikit_learn(scorer: Scorer, values: np.ndarray) -> float:
    estimator = _Regressor() if scorer.classes is None else _Classifier(scorer)
    score = partial(get_scorer(scorer.scoring), estimator, values, scorer.y)
    try:
        return float(score() if (scorer.weights == 1).all() else _weighted(score, scorer.weights))
    except ValueError:
        lacks_a_class = scorer.classes is not None and len(set(scorer.truth)) < len(scorer.classes)
        if lacks_a_class:  # as a fold or a resample may
            return np.nan
        raise
