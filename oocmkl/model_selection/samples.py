"""Labelled rows that are read once and serve many fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from oocmkl.data import Dataset
from oocmkl.data.views import aligned
from oocmkl.model_selection.columns import Columns
from oocmkl.model_selection.scores import checked_weights
from oocmkl.storage.arrays.sources import Block, Source, as_source

# Bytes read at once to pick rows from. More saves calls.
PICK_BYTES = 1 << 20


@dataclass(frozen=True)
class Labelled:
    X: Any  # a Dataset, or a stack of kernels
    y: np.ndarray
    weights: np.ndarray | None
    rows: np.ndarray | None = None  # the ascending rows of X that y and weights are for; None: all
    drawn_from: np.ndarray | None = None  # the ascending rows of which `rows` are a sample
    columns: Columns = Columns()

    @property
    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def usable(self) -> np.ndarray:
        """The rows of weight above zero."""
        return self.columns.rows_where(len(self.y), self._weights_in)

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
        weights = self.columns.computed(
            len(self.y), lambda span: np.where(mask(span), 0.0, self._weights_in(span))
        )
        return replace(self, weights=weights)

    @property
    def n_bytes(self) -> int:
        return len(self.y) * int(self.X.source.row_bytes) if isinstance(self.X, Dataset) else 0

    def in_memory(self) -> "Labelled":
        """The same with its rows in an array, which any number of threads may read."""
        if not isinstance(self.X, Dataset):
            return self
        rows = as_source(self.X.source.read(0, len(self.y)))
        return replace(self, X=replace(self.X, source=rows))


def held_out_rows(X: Any, data: Dataset, y: Any, weights: Any) -> Labelled:
    """The rows `data`, opened from X, with these labels and weights or else with their own."""
    y = data.labels if y is None else aligned(X, y)
    weights = data.row_weights(aligned(X, weights, "sample_weight"))
    if y is None:
        raise ValueError("Scores need labels, but y is None and X holds none.")
    y, n_rows = np.asarray(y), data.source.shape[0]
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    for name, given in ("y", y), ("sample_weight", weights):
        if given is not None and np.shape(given)[:1] != (n_rows,):
            raise ValueError(f"X has {n_rows:,} rows, but {name} has the shape {np.shape(given)}.")
    if (y != y).any():
        raise ValueError(f"y is missing in row {np.argwhere(y != y)[0, 0]}.")
    weights = None if weights is None else checked_weights(weights, n_rows)
    return Labelled(replace(data, labels=None, weights=None), y, weights)


def pooled(parts: Sequence[Labelled]) -> Labelled:
    """The labels and weights of several sets of held-out rows, one after another."""
    y, weights = [part.y for part in parts], [part.weights_or_ones for part in parts]
    return Labelled(None, np.concatenate(y), np.concatenate(weights))


class PickedRows:
    """Some rows of a source, by their ascending numbers."""

    def __init__(self, source: Source, rows: np.ndarray) -> None:
        self._source, self._rows = source, rows
        self.shape: tuple[int, int] = (len(rows), source.shape[1])
        self.sparse, self.row_bytes = source.sparse, source.row_bytes

    def read(self, start: int, stop: int) -> Block:
        rows, parts = self._rows[start:stop], []
        reach = max(1, PICK_BYTES // max(int(self.row_bytes), 1))
        while len(rows):
            near, rows = np.split(rows, [rows.searchsorted(rows[0] + reach)])
            parts.append(self._source.read(int(near[0]), int(near[-1]) + 1)[near - near[0]])
        return sparse.vstack(parts, format="csr") if self.sparse else np.concatenate(parts)
