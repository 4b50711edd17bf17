"""The scikit-learn estimators."""

from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from oocmkl.learners import Classifier, Learner, Regressor, fit_path, open_model

__all__ = ["MKLClassifier", "MKLRegressor", "fit_path", "load"]


class _Estimator(Learner, BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernels, str) and self.kernels == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


class MKLClassifier(ClassifierMixin, Classifier, _Estimator):
    """An SVM classifier that learns its kernel. More than two classes are one against the rest.

    The parameters and fitted attributes are listed in docs/api.md.
    """


class MKLRegressor(RegressorMixin, Regressor, _Estimator):
    """Epsilon-insensitive support vector regression that learns its kernel.

    With `C` and `epsilon` left at None they follow the spread of the targets. The parameters and
    fitted attributes are listed in docs/api.md.
    """


def load(
    path: Any, kernels: Any = None, *, memory: str | int | None = None, n_jobs: int | None = None
) -> Any:
    """The estimator in a model file, or that of the last checkpoint in a job's workdir.

    `kernels` gives again any `Precomputed` kernels and kernels of your own class, in their order.
    """
    kinds = MKLClassifier, MKLRegressor
    return open_model(path, kernels, kinds, memory=memory, n_jobs=n_jobs)
