"""The scikit-learn estimators."""

from typing import Any, ClassVar, NoReturn, Self

from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MultiOutputMixin,
    OutlierMixin,
    RegressorMixin,
)

from oocmkl.data.views import aligned
from oocmkl.estimators.base import Estimator
from oocmkl.estimators.classifier import Classifier
from oocmkl.estimators.docstrings import documented
from oocmkl.estimators.kernel_parameters import PREFIX, with_parameter
from oocmkl.estimators.loading import open_model
from oocmkl.estimators.one_class import OneClass
from oocmkl.estimators.paths import fit_path
from oocmkl.estimators.regressor import Regressor
from oocmkl.kernels.specs import is_binned

__all__ = ["MKLClassifier", "MKLOneClass", "MKLRegressor", "fit_path", "load"]


class _Estimator(Estimator, BaseEstimator):
    """Adds what scikit-learn asks of every estimator."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernels, str) and self.kernels == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        if is_binned(self.kernels):
            tags.input_tags.allow_nan, tags.target_tags.multi_output = True, False
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters, also a kernel's own: `kernels__0__gamma`, or by the kernel's name."""
        kernel_parameters = {key: params.pop(key) for key in [*params] if key.startswith(PREFIX)}
        super().set_params(**params)
        for key, value in kernel_parameters.items():
            self.kernels = with_parameter(self.kernels, key, value)
        return self


class _Absent:
    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError("An estimator is not a dataclass.")


class _NotADataclass:
    """Dask hashes and copies a dataclass by its fields alone, which would lose the fitted model."""

    __dataclass_fields__: ClassVar[Any] = _Absent()


class _AlignedScore:
    """Matches y and the weights to the rows of X, as `fit` does."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R² of a regressor."""
        weights = aligned(X, sample_weight, "sample_weight")
        return super().score(X, aligned(X, y), weights)  # type: ignore[misc]


@documented(without=("offset_",))
class MKLClassifier(_NotADataclass, _AlignedScore, ClassifierMixin, Classifier, _Estimator):
    """An SVM classifier that learns its kernel, by SPG-GMKL.

    More than two classes are trained one against the rest. Each such problem is a task.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from oocmkl import MKLClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": X[:, :2], "petal": X[:, 2:]}
    >>> MKLClassifier().fit(views, y).score(views, y) > 0.95
    True
    """


@documented(without=("classes_", "offset_"))
class MKLRegressor(
    _NotADataclass, _AlignedScore, MultiOutputMixin, RegressorMixin, Regressor, _Estimator
):
    """Support vector regression that learns its kernel, by SPG-GMKL.

    With `C` and `epsilon` left at None they follow the spread of the targets. If y has several
    columns, each is a task, with its own spread.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from oocmkl import MKLRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> MKLRegressor().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.3
    True
    """


@documented()
class MKLOneClass(_NotADataclass, OneClass, OutlierMixin, _Estimator):
    """A one-class SVM that learns its kernel, by SPG-GMKL, to detect novel rows.

    About the share `nu` of new, normal rows lie outside its region. The weights favour wide
    kernels, so if kernels are given, the widest sets how closely the region follows the rows. It
    takes no product and no centres.

    Examples
    --------
    >>> import numpy as np
    >>> from oocmkl import MKLOneClass
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> MKLOneClass(nu=0.1).fit(X).predict([[0, 0], [5, 5]]).tolist()
    [1, -1]
    """


def load(
    path: Any, kernels: Any = None, *, memory: str | int | None = None, n_jobs: int | None = None
) -> Any:
    """The estimator in a model file, or that of the last checkpoint in a job's workdir.

    `kernels` gives again any `Precomputed` kernels and kernels of your own class, in their order.
    """
    kinds = MKLClassifier, MKLRegressor, MKLOneClass
    return open_model(path, kernels, kinds, memory=memory, n_jobs=n_jobs)


# Pickles then name the documented import, and not this module.
MKLClassifier.__module__ = MKLRegressor.__module__ = MKLOneClass.__module__ = "oocmkl"
