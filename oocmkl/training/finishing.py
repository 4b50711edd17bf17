"""What a model gets beyond the solver's solution, where the columns are prepared (scale="auto")."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.data.cells import Kind
from oocmkl.model import unusual_rows as names
from oocmkl.model.absent_views import lacked_views
from oocmkl.model.base import Model
from oocmkl.model.contents import Arrays
from oocmkl.model.kernel_model import KernelModel
from oocmkl.runtime.spans import spans
from oocmkl.storage.archive import read_archive, write_archive
from oocmkl.storage.checkpoint import store_folder
from oocmkl.training.exact.threshold import with_held_out_threshold
from oocmkl.training.job.trainer import Trainer
from oocmkl.training.kernel_trainer import KernelTrainer
from oocmkl.training.prepare.shards import OneShard
from oocmkl.training.prepare.wild_targets import winsorized

KIND, VERSION, FOLDER, FILE = "auxiliary arrays", 1, "auxiliary", "arrays"

# The sample for absent views. More rows predict better, and take time with their cube.
MOST_ROWS, MOST_BYTES, FEWEST_ROWS = 1500, 32 << 20, 16

# It is drawn from at most this many blocks of this size, from all over the data.
MOST_BLOCKS, BLOCK_BYTES = 64, 1 << 20

# A model has learned to do without a view that this share of its training rows lack.
OFTEN_ABSENT = 0.2


def auxiliary_arrays(trainer: Trainer) -> Arrays:
    """`Model.auxiliary` for a prepared trainer's models. A workdir keeps a copy for `load`."""
    settings, workdir = trainer.settings, trainer.context.workdir
    if not (settings.prepares_columns and isinstance(trainer, KernelTrainer)):
        return {}
    arrays = _sample_of_views(trainer) if settings.nu is None else _about_one_class(trainer)
    if arrays and workdir is not None:
        write_archive(workdir.folder(FOLDER) / FILE, KIND, VERSION, {}, arrays)
    return arrays


def saved_auxiliary_arrays(workdir: Any) -> Arrays:
    path = Path(store_folder(workdir, FOLDER), FILE)
    return dict(read_archive(path, KIND, VERSION).arrays) if path.exists() else {}


def finished(model: Model, auxiliary: Arrays, nu: float | None, context: Context) -> Model:
    if not auxiliary:
        return model
    kept = dict(auxiliary)
    groups = kept.pop(names.GROUPS, None)
    if nu is not None and isinstance(model, KernelModel) and model.stack_width is None:
        with context.unstoppable():
            n_rows, total = auxiliary[names.TOTALS]
            model = with_held_out_threshold(model, nu, int(n_rows), float(total), groups, context)
    return replace(model, auxiliary=kept)


def _totals(trainer: KernelTrainer) -> dict[str, np.ndarray]:
    labels = trainer.survey.labels
    return {names.TOTALS: np.array([labels.n_weighted, labels.totals.sum()], float)}


def _readable(trainer: KernelTrainer) -> np.ndarray:
    """A mask of the encoded columns that some kernel measures."""
    catalogue, width = trainer.catalogue, trainer.survey.data.schema.n_features
    read = catalogue.bank.spread_over_features(np.ones(len(catalogue.bank.metric)), width) > 0
    return read & ~catalogue.codes[:width]


def _about_one_class(trainer: KernelTrainer) -> dict[str, np.ndarray]:
    """An unseen category is a novelty where few training rows would have been taken for one."""
    schema, stats, n = trainer.survey.data.schema, trainer.stats, trainer.survey.labels.n_weighted
    assert trainer.settings.nu is not None
    inputs, readable, ranges = schema.input_of(), _readable(trainer), []
    for column in (j for j, kind in enumerate(schema.input_kinds) if kind is Kind.TEXT):
        features = np.flatnonzero(inputs == column)
        if not len(features) or not readable[features].all():
            continue
        shares = stats.mean[features]
        is_one_hot = stats.low[features].min() >= 0 and stats.high[features].max() == 1
        # Good and Turing: new rows have unseen values as often as training rows have unique ones.
        # Values too rare for a feature of their own look unseen too.
        if is_one_hot and 1 - shares[shares * n > 1.5].sum() <= trainer.settings.nu / 2:
            ranges.append([features[0], features[-1] + 1])
    arrays = _totals(trainer) | ({names.CATEGORIES: np.array(ranges)} if ranges else {})
    if (groups := trainer.survey.inputs.groups) is not None:
        distinct, numbers = np.unique(groups, return_inverse=True)
        if 1 < len(distinct) < len(numbers):
            arrays[names.GROUPS] = numbers
    return arrays


def _sample_of_views(trainer: KernelTrainer) -> dict[str, np.ndarray]:
    """Training rows for `absent_views`, if new rows could lack a view and have it filled."""
    survey, memory = trainer.survey, trainer.context.memory
    schema, labels, whole = survey.data.schema, survey.labels, survey.shards.whole
    if (
        len(schema.views) < 2
        or schema.optional_views
        or all(layout.fills is None for layout in schema.layouts)
        or survey.source.sparse
        or trainer.catalogue.bank.externals
        or not isinstance(survey.shards, OneShard)
    ):
        return {}
    row_bytes = 8 * schema.n_features
    most = min(MOST_ROWS, min(MOST_BYTES, memory // 16) // row_bytes, int(np.sqrt(memory / 128)))
    blocks = list(spans(len(whole), max(1, min(BLOCK_BYTES, memory // 64) // row_bytes)))
    blocks = blocks[:: -(-len(blocks) // MOST_BLOCKS)]
    weighted = sum(span.stop - span.start for span in blocks) * labels.n_weighted / len(whole)
    random, parts = np.random.default_rng(0), []
    for span in blocks:
        y, weights = labels.values(whole, span)
        if labels.classes is not None:
            weights = weights * labels.class_weights[y]
        kept = (weights > 0) & (random.random(len(y)) < most / weighted)
        lacked = lacked_views(survey.data.columns.read(span.start, span.stop), schema)
        X = whole.X.read(span.start, span.stop)
        parts.append((X[kept], y[kept], weights[kept], lacked[kept]))
    X, y, weights, lacked = (np.concatenate(part) for part in zip(*parts, strict=True))
    if len(X) < FEWEST_ROWS or (rarely := lacked.mean(axis=0) < OFTEN_ABSENT).sum() == 0:
        return {}
    if labels.classes is None:
        y = winsorized(y.reshape(len(y), -1))
    return _totals(trainer) | {
        names.ROWS: np.asarray(X, float),
        names.LABELS: y,
        names.WEIGHTS: np.asarray(weights, float),
        names.RARELY_ABSENT: rarely,
        names.READABLE: _readable(trainer),
    }
