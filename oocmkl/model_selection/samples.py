"""Labelled rows that are read once and serve many fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.data import Dataset
from oocmkl.data.views import aligned
from oocmkl.model_selection.row_arrays import RowArrays
from oocmkl.training.prepare.grouping import Times
from oocmkl.training.prepare.survey import Inputs, Survey


@dataclass(frozen=True)
class Labelled:
    """The labels and weights of the rows of X, or of some of them."""

    X: Any  # a Dataset, or the user's stack of kernels; None for the rows of a study
    y: np.ndarray
    weights: np.ndarray | None
    rows: np.ndarray | None = None  # the ascending rows of X that y and weights are for; None: all
    drawn_from: np.ndarray | None = None  # the ascending rows of which `rows` are a sample
    arrays: RowArrays = RowArrays()
    groups: np.ndarray | Times | None = None  # of all the rows of X

    @classmethod
    def of(cls, survey: Survey, arrays: RowArrays) -> "Labelled":
        """The surveyed rows' labels and weights, with no copy in RAM that grows with the rows."""
        rows, labels = survey.inputs.rows, survey.labels
        if (classes := labels.classes) is None:
            y = arrays.computed(len(rows), lambda span: labels.values(rows, span)[0])
        elif classes.dtype.hasobject:  # Objects cannot be mapped, so the user's column serves.
            y = np.asarray(rows.y)
        else:
            y = arrays.computed(len(rows), lambda span: classes[labels.values(rows, span)[0]])
        weights = None
        if rows.weights.shape or rows.weights != 1:
            weights = arrays.computed(len(rows), lambda span: rows.labels(span)[1])
        return cls(None, y, weights, arrays=arrays).grouped_as(survey.inputs)

    def grouped_as(self, inputs: Inputs) -> "Labelled":
        return replace(self, groups=inputs.groups if inputs.times is None else Times(inputs.times))

    @property
    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def usable(self) -> np.ndarray:
        """The rows of weight above zero."""
        return self.arrays.rows_where(len(self.y), self._weights_in)

    def _weights_in(self, span: slice) -> np.ndarray:
        return np.ones(span.stop - span.start) if self.weights is None else self.weights[span]

    def take(self, rows: np.ndarray) -> "Labelled":
        weights = None if self.weights is None else self.weights[rows]
        return Labelled(self.X, self.y[rows], weights, rows)

    def sample(self, rows: np.ndarray, most: int | None) -> "Labelled":
        """These ascending rows or, if there are more than `most`, that many from all over them."""
        if most is None or len(rows) <= most:
            return self.take(rows)
        edges = np.arange(most + 1) * len(rows) // most
        places = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        return replace(self.take(rows[places]), drawn_from=rows)

    def without(self, mask: Callable[[slice], np.ndarray]) -> "Labelled":
        """Rows are left out by a weight of zero, so that none is copied or read again."""
        weights = self.arrays.computed(
            len(self.y), lambda span: np.where(mask(span), 0.0, self._weights_in(span))
        )
        return replace(self, weights=weights)


def held_out_rows(X: Any, data: Dataset, y: Any, weights: Any) -> Labelled:
    """The rows `data`, opened from X, with these labels and weights or else with X's."""
    y = data.labels if y is None else aligned(X, y)
    weights = data.row_weights(aligned(X, weights, "sample_weight"))
    if y is None:
        raise ValueError("Scores need labels, but y is None and X holds none.")
    y, n_rows = np.asarray(y), data.source.shape[0]
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    for name, column in ("y", y), ("sample_weight", weights):
        if column is not None and np.shape(column)[:1] != (n_rows,):
            raise ValueError(f"X has {n_rows:,} rows, but {name} has the shape {np.shape(column)}.")
    if (y != y).any():
        raise ValueError(f"y is missing in row {np.argwhere(y != y)[0, 0]}.")
    weights = None if weights is None else checked_weights(weights, n_rows)
    return Labelled(replace(data, labels=None, weights=None), y, weights)


def pooled(parts: Sequence[Labelled]) -> Labelled:
    """The labels and weights of several sets of held-out rows, one after another."""
    y, weights = [part.y for part in parts], [part.weights_or_ones for part in parts]
    return Labelled(None, np.concatenate(y), np.concatenate(weights))


def checked_weights(weights: Any, n_rows: int) -> np.ndarray:
    weights = np.ones(n_rows) if weights is None else np.asarray(weights, float)
    if not (weights.any() and np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("Row weights must be finite, not negative, and not all zero.")
    return weights
