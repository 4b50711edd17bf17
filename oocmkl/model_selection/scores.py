"""How well decision values match labels."""

from typing import Any

import numpy as np

from oocmkl.context import log
from oocmkl.data.datafile import option
from oocmkl.data.schema import listing


def condensed(values: np.ndarray) -> np.ndarray:
    """One number for each row: its decision value or, among many classes, the winner's place."""
    return values[:, 0] if values.shape[1] == 1 else values.argmax(axis=1)


def to_score(classes: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    """As little of the decision values as `scores` needs."""
    return values if classes is None else np.array(condensed(values))


def places(outputs: np.ndarray) -> np.ndarray:
    """The places in `classes_` that condensed values stand for."""
    return outputs if outputs.dtype.kind == "i" else 1 * (outputs > 0)


def scores(
    classes: np.ndarray | None, y: np.ndarray, outputs: np.ndarray, weights: Any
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
    truth, (_, codes) = places_among(classes, y), np.unique(y, return_inverse=True)
    totals = np.bincount(codes, weights)
    right = np.bincount(codes, weights * (truth == places(outputs)))
    found = {
        "accuracy": float(right.sum() / totals.sum()),
        "balanced_accuracy": float(np.mean(right[totals > 0] / totals[totals > 0])),
    }
    if len(classes) == 2:
        found["auc"] = np.nan
        if set(np.unique(truth[weights > 0])) == {0, 1}:
            found["auc"] = float(metrics.roc_auc_score(truth == 1, outputs, sample_weight=weights))
    return found


def _refuse_other_targets(y: np.ndarray, predicted: np.ndarray) -> None:
    if y.size != predicted.size:
        raise ValueError(
            f"The model predicts {predicted.size // len(y)} target(s), but the labels have "
            f"{y.size // len(y)} column(s). Give one for each, in the order of training."
        )


def checked_weights(weights: Any, n_rows: int) -> np.ndarray:
    weights = np.ones(n_rows) if weights is None else np.asarray(weights, float)
    if not (weights.any() and np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("Row weights must be finite, not negative, and not all zero.")
    return weights


def r_squared(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Any:
    """As scikit-learn's `r2_score`; and for a matrix of weights, a score for each of its rows."""
    _refuse_other_targets(y, predicted)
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
    found = np.array([known.get(label, known.get(str(label), -1)) for label in labels])
    if unknown := [label for label, place in zip(labels, found, strict=True) if place < 0]:
        message = f"The labels {listing(unknown)} are not among the classes, {listing(names)}."
        if len(unknown) == len(labels):
            raise ValueError(f"{message} Name the right column with {option('label')}.")
        log.warning(f"{message} They count as errors.")
    return found[codes]
