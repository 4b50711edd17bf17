"""The classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oocmkl.estimators.base import flat
from oocmkl.estimators.explaining import Explaining
from oocmkl.kernels.specs import is_binned
from oocmkl.model.calibration import Link
from oocmkl.tasks import coding_for
from oocmkl.training.parameter_values import BOOLEAN
from oocmkl.training.parameters import ClassifierParameters, SearchParameters, parameter


def _predicted(classes: Any, link: Link, values: np.ndarray) -> np.ndarray:
    return classes[link.places(values)]


class _NeedsProbabilities:
    """A method that exists only if there are probabilities: scikit-learn asks with `hasattr`."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, classifier: "Classifier | None", kind: type) -> Any:
        if classifier is not None and not classifier._offers_probabilities:
            raise AttributeError(f"{self._method.__name__} needs probability=True.")
        return self._method.__get__(classifier, kind)


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(Explaining, SearchParameters, ClassifierParameters):
    """`MKLClassifier` without scikit-learn."""

    _name = "MKLClassifier"

    probability: bool = parameter(
        False,
        BOOLEAN,
        "Give `predict_proba` and `predict_log_proba`, calibrated on the held-out values of up to "
        "five more fits.",
    )

    def decision_function(self, X: Any) -> Any:
        """Positive for `classes_[1]`; with more classes, a column for each."""
        return self._outputs(X, flat)

    def predict(self, X: Any) -> Any:
        """The class that each row's decision values favour; with probabilities, the most probable.

        Calibrated probabilities are first multiplied by `class_weight`.
        """
        classes, link = self.fitted_model.classes, self.link
        if link is None:
            return self._outputs(X, coding_for(classes).decode)
        return self._outputs(X, partial(_predicted, classes, link))

    @_NeedsProbabilities
    def predict_proba(self, X: Any) -> Any:
        """A column for each of `classes_`."""
        return self._outputs(X, self._required_link.probabilities)

    @_NeedsProbabilities
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of `predict_proba`, which stay finite where that rounds to 0."""
        return self._outputs(X, self._required_link.log_probabilities)

    @property
    def _offers_probabilities(self) -> bool:
        logistic = self.loss == "logistic" or (
            self.loss is None and (self.n_centers is not None or is_binned(self.kernels))
        )
        if self.probability or logistic:
            return True
        return hasattr(self, "_model") and self.link is not None

    @property
    def _required_link(self) -> Link:
        if (link := self.link) is None:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("This model has no probabilities. Fit it with probability=True.")
        return link
