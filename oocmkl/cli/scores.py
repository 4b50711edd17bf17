"""How well decision values match labels."""

from typing import Any

import numpy as np

from oocmkl.cli.process import note
from oocmkl.data.schema import listing


def condensed(values: np.ndarray) -> np.ndarray:
    """One number for each row: its decision value or, among many classes, the winner's place."""
    return values[:, 0] if values.shape[1] == 1 else values.argmax(axis=1)


def places(outputs: np.ndarray) -> np.ndarray:
    """The places in `classes_` that condensed values stand for."""
    return outputs if outputs.dtype.kind == "i" else 1 * (outputs > 0)


def scores(estimator: Any, y: np.ndarray, outputs: np.ndarray, weights: Any) -> dict[str, float]:
    """Named scores of condensed values. The first is the one to compare models by."""
    from sklearn import metrics

    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("Row weights must be finite, not negative, and not all zero.")
    if not hasattr(estimator, "classes_"):
        if y.dtype.kind not in "biuf":
            raise ValueError("The model predicts numbers, but these labels are text.")
        return {
            "r2": float(metrics.r2_score(y, outputs, sample_weight=weights)),
            "rmse": float(metrics.root_mean_squared_error(y, outputs, sample_weight=weights)),
            "mae": float(metrics.mean_absolute_error(y, outputs, sample_weight=weights)),
        }
    labels, codes = np.unique(y, return_inverse=True)
    truth = _places_of(labels.tolist(), estimator.classes_.tolist())[codes]
    totals, right = (
        np.bincount(codes, weights),
        np.bincount(codes, weights * (truth == places(outputs))),
    )
    found = {
        "accuracy": float(right.sum() / totals.sum()),
        "balanced_accuracy": float(np.mean(right[totals > 0] / totals[totals > 0])),
    }
    if len(estimator.classes_) == 2:
        found["auc"] = np.nan
        if set(np.unique(truth[weights > 0])) == {0, 1}:
            found["auc"] = float(metrics.roc_auc_score(truth == 1, outputs, sample_weight=weights))
    return found


def _places_of(labels: list[Any], classes: list[Any]) -> np.ndarray:
    # A file spells as text what a model from Python may hold as a boolean.
    known = {key: k for k, label in enumerate(classes) for key in (label, str(label))}
    found = np.array([known.get(label, known.get(str(label), -1)) for label in labels])
    if unknown := [label for label, place in zip(labels, found, strict=True) if place < 0]:
        message = f"The labels {listing(unknown)} are not among the classes, {listing(classes)}."
        if len(unknown) == len(labels):
            raise ValueError(f"{message} Name the right column with --label.")
        note(f"{message} They count as errors.")
    return found
