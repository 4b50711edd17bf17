"""The classifier."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from oocmkl.estimators.base import flat, with_parameters
from oocmkl.estimators.explaining import Explaining
from oocmkl.model.calibration import Link, link_of
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.tasks import coding_for


class _NeedsProbabilities:
    """A method that exists only if there are probabilities: scikit-learn asks with `hasattr`."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, classifier: "Classifier | None", kind: type) -> Any:
        if classifier is not None and not classifier._offers_probabilities:
            raise AttributeError(f"{self._method.__name__} needs probability=True.")
        return self._method.__get__(classifier, kind)


@with_parameters
class Classifier(Explaining):
    _name = "MKLClassifier"

    probability: bool
    loss: str | None
    n_centers: int | str | None

    def __init__(
        self,
        kernels: Any = None,
        *,
        combine: str = "sum",
        p: float = 2.0,
        lam: float | None = None,
        regularizer: Regularizer | None = None,
        C: float | str = 1.0,
        scoring: Any = None,
        class_weight: Any = None,
        multi_class: str = "ovr",
        shared_weights: bool = False,
        probability: bool = False,
        n_centers: int | str | None = None,
        loss: str | None = None,
        missing_views: str = "fill",
        tol: float = 1e-3,
        scale: str | None = "auto",
        normalize: str | None = "variance",
        init: Any = "uniform",
        max_kernels: int | None = None,
        step: str = "auto",
        warm_start: bool = False,
        memory: str | int | None = None,
        store: str = "auto",
        store_dir: str | Path | None = None,
        disk: str | int | None = None,
        workdir: str | Path | None = None,
        checkpoint_every: float = 60,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def decision_function(self, X: Any) -> Any:
        """Positive for `classes_[1]`; with more classes, a column for each."""
        return self._outputs(X, flat)

    def predict(self, X: Any) -> Any:
        """The class that each row's decision values favour."""
        return self._outputs(X, coding_for(self._fitted.classes).decode)

    @_NeedsProbabilities
    def predict_proba(self, X: Any) -> Any:
        """A column for each of `classes_`. Near the boundary the largest may not be `predict`'s."""
        return self._outputs(X, self._link.probabilities)

    @_NeedsProbabilities
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of `predict_proba`, which stay finite where that rounds to 0."""
        return self._outputs(X, self._link.log_probabilities)

    @property
    def _offers_probabilities(self) -> bool:
        logistic = self.loss == "logistic" or (self.loss is None and self.n_centers is not None)
        if self.probability or logistic:
            return True
        return hasattr(self, "_model") and link_of(self._extras, self._parameters) is not None

    @property
    def _link(self) -> Link:
        if not self._fitted or (link := link_of(self._extras, self._parameters)) is None:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("This model has no probabilities. Fit it with probability=True.")
        return link
