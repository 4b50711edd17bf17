"""The labels and weights of a study, checked, with no copy in RAM that grows with the rows."""

from functools import partial

import numpy as np

from oocmkl.context import Context
from oocmkl.model_selection.columns import Columns
from oocmkl.model_selection.samples import Labelled
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.shards import OneShard
from oocmkl.training.prepare.survey import Inputs
from oocmkl.training.settings import Settings


def labelled_rows(
    inputs: Inputs, settings: Settings, context: Context
) -> tuple[Labelled, np.ndarray | None]:
    """The rows, and their classes if they have any."""
    rows, columns = inputs.rows, Columns(partial(context.folder, "spill"))
    labels = Labels.of(OneShard(rows), settings)
    if (classes := labels.classes) is None:
        y = columns.computed(len(rows), lambda span: labels.values(rows, span)[0])
    elif classes.dtype.hasobject:  # Objects cannot be mapped, so the user's column serves.
        y = np.asarray(rows.y)
    else:
        y = columns.computed(len(rows), lambda span: classes[labels.values(rows, span)[0]])
    weights = None
    if rows.weights.shape or rows.weights != 1:
        weights = columns.computed(len(rows), lambda span: rows.labels(span)[1])
    X = inputs.data if inputs.stack is None else inputs.stack
    return Labelled(X, y, weights, columns=columns), classes
