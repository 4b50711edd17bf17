"""Rows that the learned kernel would misjudge: with a view absent, or with an unseen category.

Training leaves what they need in `Model.auxiliary`, under the names below.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any, Protocol

import numpy as np

from oocmkl.context import Context, log
from oocmkl.data import Dataset
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.absent_views import Substitute, lacked_views
from oocmkl.model.base import Model
from oocmkl.model.calibration import Calibration
from oocmkl.model.kernel_model import KernelModel
from oocmkl.model.pairs import PairModel
from oocmkl.runtime.spans import spans
from oocmkl.storage.arrays.sources import as_source

# A sample of encoded training rows, with their labels and weights.
ROWS, LABELS, WEIGHTS = "rows", "labels", "weights"
# For each named view: whether training had too few rows without it to learn from them.
RARELY_ABSENT = "rarely_absent"
# For each named view's encoded columns: whether a substitute may read it.
READABLE = "readable"
# For one class, in a workdir only: a number for each training row's group.
GROUPS = "groups"
# The number of training rows, and their total weight.
TOTALS = "totals"
# For one class: (columns, 2), the range of features of each text column in which a value that
# training lacked is a novelty.
CATEGORIES = "categories"

# The patterns of absent views whose substitutes a model holds on to.
MOST_SUBSTITUTES = 64

# A sample of less than this share of the rows is helped by the model's own values on filled rows.
SMALL_SAMPLE = 0.5

# The model itself serves rows that lack only views with less than this share of its weight.
NEGLIGIBLE = 0.01

# Bytes of the budget for each entry of a substitute's covariance, which is inverted.
PER_ENTRY = 48


def decision_values(model: Model, data: Dataset, context: Context) -> Iterator[np.ndarray]:
    """`Model.decisions`, corrected for unusual rows."""
    batches, correction = model.decisions(data, context), _correction(model, data, context)
    # Rows whose views were permuted no longer show which of their cells were missing.
    if correction is None or (ROWS in model.auxiliary and data.open_columns is not None):
        return batches
    return _corrected(batches, data, context, correction)


def corrections(model: Model, data: Dataset, context: Context) -> dict[str, np.ndarray]:
    """What `decision_values` adds to the kernels' parts (rows, tasks), by name, if anything."""
    correction = _correction(model, data, context)
    if correction is None or isinstance(model, PairModel):  # Its parts are by pair, not by class.
        return {}
    plain = np.concatenate(list(model.decisions(data, context)))
    (values,) = _corrected(iter([plain.copy()]), data, context, correction)
    return {correction.name: values - plain} if (values != plain).any() else {}


def _correction(model: Model, data: Dataset, context: Context) -> "_Correction | None":
    if not isinstance(model, KernelModel):
        return None
    if CATEGORIES in model.auxiliary:
        return _UnseenCategories(model, data)
    if ROWS in model.auxiliary and not data.source.sparse:
        return _AbsentViews(model, data, context)
    return None


class _Correction(Protocol):
    name: str

    def apply(self, values: np.ndarray, start: int, stop: int) -> None:
        """Change the decision values of these rows in place."""


def _corrected(
    batches: Iterator[np.ndarray], data: Dataset, context: Context, correction: _Correction
) -> Iterator[np.ndarray]:
    step, done = max(1, context.memory // (16 * max(int(data.source.row_bytes), 1))), 0
    for values in batches:
        for span in spans(len(values), step):
            correction.apply(values[span], done + span.start, done + span.stop)
        done += len(values)
        yield values


class _UnseenCategories:
    """One-hot encoding puts such a row between all categories. It belongs far from every row."""

    name = "(unseen category)"

    def __init__(self, model: KernelModel, data: Dataset) -> None:
        self._model, self._data = model, data

    def apply(self, values: np.ndarray, start: int, stop: int) -> None:
        block = self._data.source.read(start, stop)
        for first, last in self._model.auxiliary[CATEGORIES].tolist():
            values[~dense(block[:, first:last]).any(axis=1)] = self._model.intercept


class _AbsentViews:
    """Gives each row that lacks views the values of a `Substitute` on the others."""

    name = "(absent views)"

    def __init__(self, model: KernelModel, data: Dataset, context: Context) -> None:
        self._model, self._data, self._context = model, data, context
        sample = model.auxiliary
        most = min(
            np.sqrt(context.memory / PER_ENTRY), context.memory / (4 * sample[ROWS][0].nbytes)
        )
        self._used = slice(None, None, int(np.ceil(len(sample[ROWS]) / max(most, 1))))
        self._matters = sample[RARELY_ABSENT] & (_view_shares(model) > NEGLIGIBLE)
        self._is_hinted = len(sample[ROWS][self._used]) < SMALL_SAMPLE * sample[TOTALS][0]
        # As with `cached_property`, this is no field: neither files nor `replace` carry it.
        self._cache: dict[Any, Any] = vars(model).setdefault(f"_substitutes{self._used.step}", {})

    def apply(self, values: np.ndarray, start: int, stop: int) -> None:
        model = self._model
        lacked = lacked_views(self._data.columns.read(start, stop), model.schema)
        places = np.flatnonzero(lacked[:, self._matters].any(axis=1))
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
        absent_names = ", ".join(map(repr, compress(model.schema.views, pattern)))
        log.warning(f"Rows without {absent_names} are predicted from the other views alone.")
        X, y, weights = (sample[name][self._used] for name in (ROWS, LABELS, WEIGHTS))
        hints = np.empty((len(X), 0))
        if self._is_hinted:
            absent = np.concatenate([view for view, is_absent in views if is_absent])
            filled = np.array(X)
            filled[:, absent] = example[absent]
            data = Dataset(as_source(filled), model.schema)
            hints = np.concatenate(list(model.decisions(data, self._context)))
        if len(self._cache) >= MOST_SUBSTITUTES:
            self._cache.clear()
        earlier = list(self._cache.values())  # They share one copy of the scaled rows.
        substitute = self._cache[pattern.tobytes()] = Substitute.fit(
            earlier[0].rows if earlier else self._scaled(X),
            y,
            weights,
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


def _view_shares(model: KernelModel) -> np.ndarray:
    """For each named view, the share of the weight that is on kernels which read it."""
    bank = model.description.catalogue.bank
    per_family = bank.sum_over_kernels(model.weights.sum(axis=0))
    per_column = bank.spread_over_features(per_family, model.schema.n_features)
    weights = [per_column[view].max(initial=0) for view in model.schema.views.values()]
    return np.array(weights) / (per_family.sum() or 1)
