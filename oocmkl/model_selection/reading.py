"""The labels and weights of a study, checked, with no copy in RAM that grows with the rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset
from oocmkl.model_selection.columns import ROWS_AT_ONCE, Columns
from oocmkl.model_selection.samples import Labelled
from oocmkl.training.fit import open_data, targets_for
from oocmkl.training.prepare.label_checks import Targets, as_numbers
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.shards import OneShard, Shard
from oocmkl.training.settings import Settings


def read_labelled(
    X: Any, y: Any, weights: Any, settings: Settings, context: Context
) -> tuple[Labelled, np.ndarray | None]:
    """The rows, and their classes if they have any."""
    data, y, weights, stack = open_data(X, y, weights, settings, context)
    columns, n_rows = Columns(partial(context.folder, "spill")), data.source.shape[0]
    targets = read_targets(y, weights, data, settings, context)
    if (classes := targets.classes) is None:
        labels = targets.values
    elif not classes.dtype.hasobject:
        labels = columns.computed(n_rows, lambda span: classes[targets.values[span]])
    elif _is_streamed(data, settings):  # Objects cannot be mapped, so the user's column serves.
        labels = np.asarray(y).reshape(n_rows)
    else:
        labels = classes[targets.values]
    if weights is not None:
        shard = Shard.of(data.source, np.broadcast_to(0, n_rows), weights, context.check)
        weights = columns.computed(n_rows, lambda span: shard.labels(span)[1])
    X = replace(data, weights=None) if stack is None else stack
    return Labelled(X, labels, weights, columns=columns), classes


def read_targets(
    y: Any, weights: Any, data: Dataset, settings: Settings, context: Context
) -> Targets:
    if not _is_streamed(data, settings):
        return targets_for(y, weights, data, settings, context)
    shard = Shard.of(data.source, y, weights, context.check)
    labels = Labels.of(OneShard(shard), settings)
    columns = Columns(partial(context.folder, "spill"))

    def values(span: slice) -> np.ndarray:
        if labels.classes is None:
            return as_numbers(shard.labels(span)[0])
        return labels.read(shard, span)[0].astype(np.int32)

    weights = columns.computed(len(shard), partial(labels.row_weights, shard))
    return Targets(
        columns.computed(len(shard), values), labels.classes, weights, labels.class_weights
    )


def _is_streamed(data: Dataset, settings: Settings) -> bool:
    """The exact solver has a budget for each row. Centres have none, and "auto" may take them."""
    return (settings.on_centers or settings.chooses_kernels) and data.source.shape[0] > ROWS_AT_ONCE
