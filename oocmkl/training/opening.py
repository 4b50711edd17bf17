"""The one place where X is opened and surveyed. Below it, nothing takes the user's own objects."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from logging import LogRecord
from typing import Any

import numpy as np

from oocmkl.context import Context, log
from oocmkl.data.alignment import training_stack
from oocmkl.data.dataset import Dataset, open_training, with_prepared_columns
from oocmkl.data.groups import has_groups, spelled_out
from oocmkl.data.read_context import ReadContext
from oocmkl.data.schema import Schema
from oocmkl.data.views import aligned
from oocmkl.kernels.specs import Kernel, Precomputed
from oocmkl.kernels.validation import as_list
from oocmkl.migrations.defaults import DEFAULTS_FOLDER
from oocmkl.model.description import row_numbers
from oocmkl.runtime.cluster import active_client
from oocmkl.storage.arrays.matrices import open_matrix
from oocmkl.training.cluster.shards import open_remote_inputs, shards_of
from oocmkl.training.methods import is_large, may_choose_method, method_for
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.missing_views import with_flags
from oocmkl.training.prepare.shards import OneShard, Shard
from oocmkl.training.prepare.survey import Inputs, Survey
from oocmkl.training.settings import Settings


def open_inputs(
    X: Any, y: Any, weights: Any, settings: Settings, context: Context, remote: bool = False
) -> tuple[Inputs, Settings]:
    """The opened data, and the settings with any groups of columns spelled out as kernels.

    With `remote`, the rows may stay on a cluster's workers, where this process cannot read them.
    """
    labelled, method = settings.nu is None, method_for(settings)
    if context.workdir is not None and not settings.released_job:
        context.workdir.folder(DEFAULTS_FOLDER)
    y, weights = aligned(X, y) if labelled else None, aligned(X, weights, "sample_weight")
    features, stack, row_names = X, None, None
    reading = replace(ReadContext.of(context), reads_clocks=settings.prepares_columns)
    if settings.stacked:
        stack, row_names = training_stack(X)
        features = row_numbers(_side_of(stack, y))
    elif remote and method.streams:
        features, y, weights = open_remote_inputs(X, y, weights, context, reading.reads_clocks)
    elif remote and active_client() is not None and may_choose_method(settings):
        # Only opening a table tells its length. A short one is for the exact solver, which reads it
        # here.
        context.stack.enter_context(each_remark_once())
        opened = open_remote_inputs(X, y, weights, context, reading.reads_clocks)
        if isinstance(opened[0], Dataset) and is_large(opened[0].source.shape[0]):
            features, y, weights = opened
    data = open_training(
        features,
        labelled=labelled and y is None,
        context=reading,
        calendar=method.streams and not method.reads_columns,
        workdir=context.workdir,
        weights=weights,
    )
    if row_names is not None:
        data = replace(data, schema=replace(data.schema, row_names=row_names))
    if not labelled:
        y = np.broadcast_to(np.int32(1), data.source.shape[0])
    elif y is None and (y := data.labels) is None:
        raise ValueError(
            "Training requires y to be passed, but the target y is None and X holds no labels."
        )
    if has_groups(settings.kernels, X):
        settings = replace(settings, kernels=spelled_out(settings.kernels, X, data.schema))
    if settings.prepares_columns and (settings.searches_bins or not method.reads_columns):
        claimed = _claimed_columns(settings.kernels, data.schema)
        # One class takes text that is all zeros for a novelty, which few normal rows may be.
        most_unseen = 1.0 if settings.nu is None else settings.nu / 2
        data = with_prepared_columns(data, reading, *claimed, most_unseen)
    weights = data.row_weights(weights)
    data = with_flags(replace(data, labels=None, weights=None), settings, context)
    return Inputs(data, Shard.of(data.source, y, weights, settings.regression), stack), settings


def _claimed_columns(kernels: Any, schema: Schema) -> tuple[set[int], set[int]]:
    """The input columns whose features the user's kernels count on, and those that they name.

    The user's own code counts on its columns, and so do `scales` with one for each feature.
    """
    fixed: set[int] = set()
    named: set[int] = set()
    for spec in [] if kernels is None or isinstance(kernels, str) else as_list(kernels):
        features, scales = spec.features, getattr(spec, "scales", None)
        is_fixed = isinstance(spec, Kernel | Precomputed)
        if features is None and scales is None and not is_fixed:
            continue
        picked = slice(None) if features is None else features
        columns = schema.column_names.positions(picked)
        is_view = isinstance(features, str) and features in (schema.view_names or ())
        if not (features is None or is_view):
            named.update(columns.tolist())
        if scales is not None:
            is_by_entry = isinstance(features, list | tuple | np.ndarray) and (
                len(features) == np.size(scales)
            )
            is_fixed |= not is_by_entry and np.size(scales) == len(schema.positions(picked))
        if is_fixed:
            fixed.update(columns.tolist())
    return fixed, named


@contextmanager
def each_remark_once() -> Iterator[None]:
    """For a table that may be opened on a cluster's workers, and then again here."""
    made: set[str] = set()

    def is_new(record: LogRecord) -> bool:
        is_repeated = record.getMessage() in made
        made.add(record.getMessage())
        return not is_repeated

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _side_of(stack: Any, y: Any) -> int:
    """The number of rows in a stack of kernels, which must be square."""
    matrix = open_matrix(stack)
    n = matrix.shape[0] if y is None else np.shape(y)[0]
    if matrix.shape != (n, n):
        raise ValueError(
            f'With kernels="precomputed" and {n} labels, X must be square, of shape '
            f"({n}, {n}, M). It has the shape {(*matrix.shape, matrix.count)}. If the kernels "
            "lie along the first axis, pass list(X). If a wrapper took only some of the rows, "
            "use kernels=[Precomputed(K, features=0)], with a column of row numbers as X."
        )
    return n


def survey_of(inputs: Inputs, settings: Settings, context: Context) -> Survey:
    """The survey of the inputs. It serves any number of fits, as long as `context` lasts."""
    method = method_for(settings)
    X = inputs.data.columns if method.reads_columns else inputs.data.source
    whole = replace(inputs.rows, X=X, check=context.check)
    on_workers = method.streams and not _reads_matrices(settings)
    shards = shards_of(whole, context) if on_workers else OneShard(whole)
    return Survey(inputs, shards, Labels.of(shards, settings), context.workdir is not None)


def _reads_matrices(settings: Settings) -> bool:
    """Whether a kernel is precomputed. Only this process can read its matrix."""
    if settings.kernels is None or isinstance(settings.kernels, str):
        return settings.stacked
    return any(isinstance(spec, Precomputed) for spec in as_list(settings.kernels))
