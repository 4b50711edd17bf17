"""missing_views="skip": which views a row may lack, and the statistics of those that it has."""

from dataclasses import replace

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset
from oocmkl.data.dataset import with_optional_views
from oocmkl.data.read_context import ReadContext
from oocmkl.data.schema import Schema
from oocmkl.kernels.compute.batch import dense
from oocmkl.kernels.validation import as_list
from oocmkl.model.scaling import Statistics
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.shards import Shard
from oocmkl.training.settings import Settings

# Each view is a column more, and is evaluated apart from the others.
MOST_VIEWS = 1000


def with_flags(data: Dataset, settings: Settings, context: Context) -> Dataset:
    """The views are the named ones of X, or else the kernels' groups of columns."""
    schema = data.schema
    if settings.missing_views != "skip" or schema.optional_views:
        return data
    groups = list(schema.views.values())
    if not groups:
        specs = [] if settings.kernels is None else as_list(settings.kernels)
        groups = [schema.positions(s.features) for s in specs if s.features is not None]
    inputs = schema.input_of()
    views = dict.fromkeys(tuple(np.unique(inputs[group]).tolist()) for group in groups)
    if not 0 < len(views) <= MOST_VIEWS:
        raise ValueError(
            f'missing_views="skip" takes from 1 to {MOST_VIEWS:,} views, and there are '
            f"{len(views):,}. Pass X as named views, or give each kernel its `features`."
        )
    return with_optional_views(data, [list(view) for view in views], ReadContext.of(context))


def among_present(
    stats: Statistics, schema: Schema, labels: Labels, whole: Shard, memory: int
) -> Statistics:
    """Each column's mean and variance without the rows that lack its view. It takes a pass."""
    width = schema.n_features
    lacking = {width + k: schema.optional_columns[k] for k in np.flatnonzero(stats.high[width:])}
    if not lacking:
        return stats
    columns = np.unique(np.concatenate(list(lacking.values())))
    moments = np.zeros((3, len(columns)))
    for span, block in whole.batches(memory // 8):
        weights = np.tile(labels.row_weights(whole, span)[:, None], len(columns))
        for flag, view in lacking.items():
            weights[np.ix_(dense(block[:, [flag]])[:, 0] > 0, columns.searchsorted(view))] = 0
        offsets = np.where(weights > 0, dense(block[:, columns]) - stats.mean[columns], 0)
        moments += [(weights * offsets**power).sum(axis=0) for power in range(3)]
    _, shift, square = moments / np.where(moments[0] > 0, moments[0], 1)
    mean, variance = stats.mean.copy(), stats.variance.copy()
    mean[columns], variance[columns] = mean[columns] + shift, np.maximum(square - shift**2, 0)
    return replace(stats, mean=mean, variance=variance)
