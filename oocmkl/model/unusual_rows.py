"""Rows that the learned kernel would misjudge: with a view absent, or with an unseen category.

Training leaves what they need in `Model.auxiliary`, under the names below.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.absent_views import Substitute, lacked_views
from oocmkl.model.base import Model
from oocmkl.model.calibration import Calibration
from oocmkl.model.kernel_model import KernelModel
from oocmkl.runtime.spans import spans
from oocmkl.storage.arrays.sources import as_source

# A sample of encoded training rows, with their labels and weights.
ROWS, LABELS, WEIGHTS = "rows", "labels", "weights"
# For each named view: whether training had too few rows without it to learn from them.
RARELY_ABSENT = "rarely_absent"
# For each named view's encoded columns: whether a substitute may read it.
READABLE = "readable"
# The number of training rows, and their total weight.
TOTALS = "totals"
# For one class: (columns, 2), the range of features of each text column in which a value that
# training lacked is a novelty.
CATEGORIES = "categories"

# The patterns of absent views whose substitutes a model holds on to.
MOST_SUBSTITUTES = 64

# A sample of less than this share of the rows is helped by the model's own values on filled rows.
SMALL_SAMPLE = 0.5


def decision_values(model: Model, data: Dataset, context: Context) -> Iterator[np.ndarray]:
    """`Model.decisions`, corrected for unusual rows."""
    batches = model.decisions(data, context)
    if not isinstance(model, KernelModel):
        return batches
    if CATEGORIES in model.auxiliary:
        return _corrected(batches, data, context, _UnseenCategories(model, data))
    # Rows that were permuted or cut no longer show which of their cells were missing.
    if ROWS in model.auxiliary and data.open_columns is None and not data.source.sparse:
        return _corrected(batches, data, context, _AbsentViews(model, data, context))
    return batches


def _corrected(
    batches: Iterator[np.ndarray], data: Dataset, context: Context, correction: Any
) -> Iterator[np.ndarray]:
    step, done = max(1, context.memory // (16 * max(int(data.source.row_bytes), 1))), 0
    for values in batches:
        for span in spans(len(values), step):
            correction.apply(values[span], done + span.start, done + span.stop)
        done += len(values)
        yield values


class _UnseenCategories:
    """One-hot encoding puts such a row between all categories. It belongs far from every row."""

    def __init__(self, model: KernelModel, data: Dataset) -> None:
        self._model, self._data = model, data

    def apply(self, values: np.ndarray, start: int, stop: int) -> None:
        block = self._data.source.read(start, stop)
        for first, last in self._model.auxiliary[CATEGORIES].tolist():
            values[~dense(block[:, first:last]).any(axis=1)] = self._model.intercept


class _AbsentViews:
    """Gives each row that lacks views the values of a `Substitute` on the others."""

    def __init__(self, model: KernelModel, data: Dataset, context: Context) -> None:
        self._model, self._data, self._context = model, data, context
        sample = model.auxiliary
        self._is_hinted = len(sample[ROWS]) < SMALL_SAMPLE * sample[TOTALS][0]
        # As with `cached_property`, this is no field: neither files nor `replace` carry it.
        self._cache: dict[Any, Any] = vars(model).setdefault("_substitutes", {})

    def apply(self, values: np.ndarray, start: int, stop: int) -> None:
        model = self._model
        lacked = lacked_views(self._data.columns.read(start, stop), model.schema)
        places = np.flatnonzero(lacked[:, model.auxiliary[RARELY_ABSENT]].any(axis=1))
        if not len(places):
            return
        block = self._data.source.read(start, stop)
        patterns, pattern_of = np.unique(lacked[places], axis=0, return_inverse=True)
        for k, pattern in enumerate(patterns):
            rows = places[pattern_of.ravel() == k]
            if (substitute := self._substitute(pattern, block[rows[0]])) is not None:
                hints = values[rows] if self._is_hinted else values[rows, :0]
                values[rows] = self._as_decisions(
                    substitute.values(self._scaled(block[rows]), hints)
                )

    def _scaled(self, block: np.ndarray) -> np.ndarray:
        return self._model.description.scaler.transform(block, np.dtype(np.float32))

    def _substitute(self, pattern: np.ndarray, example: np.ndarray) -> Substitute | None:
        """None if no view remains. `example` is an encoded row, which shows the filled cells."""
        if (cached := self._cache.get(pattern.tobytes())) is not None:
            return cached
        model, sample = self._model, self._model.auxiliary
        views = list(zip(model.schema.views.values(), pattern, strict=True))
        present = [view[sample[READABLE][view]] for view, is_absent in views if not is_absent]
        if not (present := [view for view in present if len(view)]):
            return None
        hints = np.empty((len(sample[ROWS]), 0))
        if self._is_hinted:
            absent = np.concatenate([view for view, is_absent in views if is_absent])
            filled = np.array(sample[ROWS])
            filled[:, absent] = example[absent]
            data = Dataset(as_source(filled), model.schema)
            hints = np.concatenate(list(model.decisions(data, self._context)))
        if len(self._cache) >= MOST_SUBSTITUTES:
            self._cache.clear()
        earlier = list(self._cache.values())  # They share one copy of the scaled rows.
        substitute = self._cache[pattern.tobytes()] = Substitute.fit(
            earlier[0].rows if earlier else self._scaled(sample[ROWS]),
            sample[LABELS],
            sample[WEIGHTS],
            hints,
            present,
            n_classes=0 if model.classes is None else len(model.classes),
            memory=self._context.memory // 2,
        )
        return substitute

    def _as_decisions(self, values: np.ndarray) -> np.ndarray:
        """Log odds as the decision values that the model's link turns into those odds."""
        if self._model.classes is None:
            return values
        if (calibration := self._model.calibration) is not None:
            if calibration.class_weights is not None:  # The odds hold these, and the link's do not.
                logs = np.log(np.maximum(calibration.class_weights, 1e-12))
                values = values - (logs if values.shape[1] > 1 else logs[1] - logs[0])
            return (values - calibration.offsets) / calibration.slope
        if values.shape[1] == 1:
            return values
        logs = Calibration(1.0, [0.0] * values.shape[1]).log_probabilities(values)
        return logs - np.log(np.maximum(-np.expm1(logs), 1e-12))  # each class against the rest


def without_corrections(model: Model) -> Model:
    """For a part of a model, whose values are not those of the whole."""
    return replace(model, auxiliary={})
