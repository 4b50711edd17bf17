"""Fits of one estimator for several values of C and p."""

from collections.abc import Sequence
from typing import Any

from oocmkl.estimators.base import Estimator
from oocmkl.model_selection.tuning import train_path


def fit_path(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    C: Sequence[float] | None = None,
    p: Sequence[float] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> list[Any]:
    """A fitted copy of `estimator` for each C and, within it, each p.

    The data is read once, stored kernels are shared, and each fit starts from the one before. With
    a `workdir`, the same call goes on from where it stopped. `groups` are as in `fit`.
    """
    if not isinstance(estimator, Estimator):
        raise ValueError(
            f"fit_path takes an MKLClassifier, MKLRegressor or MKLOneClass, not {estimator!r:.80}."
        )
    path = train_path(X, y, sample_weight, estimator._settings(), estimator._tuning(), C, p, groups)
    varied = {"C", "p"}.intersection(estimator.parameter_names())
    return [
        estimator._with_parameters(**{k: getattr(point, k) for k in varied})
        ._adopt(model, point.to_json())
        ._warned()
        for model, point in path
    ]
