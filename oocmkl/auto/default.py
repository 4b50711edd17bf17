"""kernels=None on a small input: the kernels of "auto" where they serve, or else the bank."""

from dataclasses import replace

import numpy as np

from oocmkl.auto.kernels import (
    COMPONENTS,
    chooses_cost,
    held_and_least,
    with_chosen_kernels,
)
from oocmkl.auto.narrow import time_features, usual_time_gamma
from oocmkl.auto.sample import MOST_COLUMNS
from oocmkl.context import Context
from oocmkl.data.cells import Kind
from oocmkl.kernels import RBF
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.column_maps import MOST_MAPPED_COLUMNS
from oocmkl.model.kernel_model import KernelModel
from oocmkl.model.views import ALL_VIEWS
from oocmkl.training.job.trainer import Start
from oocmkl.training.methods import is_large, learns_kernels
from oocmkl.training.prepare.balanced import with_balanced_cost
from oocmkl.training.prepare.catalogue import LEAST_SCALE, kernel_on_value
from oocmkl.training.prepare.shards import OneShard
from oocmkl.training.prepare.survey import Survey
from oocmkl.training.settings import Settings

# Fewer rows say too little about each column.
LEAST_ROWS = 50


def with_default_kernels(
    survey: Survey, settings: Settings, context: Context, start: Start | None
) -> Settings:
    """The settings with what the data decides for them, where kernels is not "auto"."""
    if not learns_kernels(settings):
        return with_balanced_cost(settings, survey.labels)
    if start is not None and (
        kept := _with_earlier_kernels(start, survey, settings, context.memory)
    ):
        return kept
    if not _improves_on_bank(survey, settings, context.memory):
        return _with_bank(survey, settings, context.memory)
    return with_chosen_kernels(in_one_shard(survey, context), settings, context)


def in_one_shard(survey: Survey, context: Context) -> Survey:
    """A choice of kernels is named by an ordered digest, which only one shard has."""
    if isinstance(survey.shards, OneShard):
        return survey
    inputs = survey.inputs
    return Survey(inputs, OneShard(inputs.rows), survey.labels, context.workdir is not None)


def _improves_on_bank(survey: Survey, settings: Settings, memory: int) -> bool:
    """Whether kernels=None should be chosen as "auto" is, as far as the data decides that."""
    schema, n_rows = survey.data.schema, survey.labels.n_weighted
    if (
        schema.views
        or survey.source.sparse
        or survey.labels.has_several_targets
        or n_rows < LEAST_ROWS
    ):
        return False
    if memory < held_and_least(survey.source)[1]:
        return False
    # The bank suits many weak columns, and on centres it has a search for its widths. It would
    # however follow a date's value beyond its range.
    suits_bank = schema.n_inputs > MOST_COLUMNS or (settings.on_centers and is_large(n_rows))
    return not suits_bank or Kind.DATE in schema.input_kinds


def _with_earlier_kernels(
    start: Start, survey: Survey, settings: Settings, memory: int
) -> Settings | None:
    """The settings that go on from an earlier model, or None if its kernels no longer fit."""
    (model, before), schema = start, survey.data.schema
    names = [getattr(spec, "name", None) for spec in model.kernel_specs]
    if not isinstance(model, KernelModel) or names[: len(COMPONENTS)] != list(COMPONENTS):
        return _with_bank(survey, settings, memory)
    if (model.schema.input_names, model.schema.n_inputs) != (schema.input_names, schema.n_inputs):
        return None
    kernels = list(model.kernel_specs)
    try:
        Catalogue.of(kernels, schema.positions, schema.n_features, settings.form)
    except ValueError:  # A column has another number of features.
        return None
    settings = replace(settings, kernels=kernels)
    if settings.loss_name == "epsilon_insensitive" and settings.epsilon is None:
        settings = replace(settings, epsilon=before.epsilon)
    return replace(settings, C=before.C) if chooses_cost(settings) else settings


def _with_bank(survey: Survey, settings: Settings, memory: int) -> Settings:
    """The default bank.

    Only narrow kernels read a date's value, so that it fades for later rows.
    """
    settings, schema = with_balanced_cost(settings, survey.labels), survey.data.schema
    if not (settings.prepares_columns and Kind.DATE in schema.input_kinds):
        return settings
    every = np.arange(schema.n_features)
    views: list[tuple[str | None, np.ndarray]] = [*schema.views.items()] or [(None, every)]
    parts, input_of = np.array(schema.feature_parts()), schema.input_of()
    dated = [columns for _, columns in views if "date" in parts[columns]]
    if survey.source.sparse or not 0 < max(map(len, dated), default=0) <= MOST_MAPPED_COLUMNS:
        return settings
    stats = survey.statistics(memory // 4, robust=True)
    hidden, kernels = time_features(schema, stats.high - stats.low), []
    gamma = usual_time_gamma(survey.labels.n_weighted)
    for name, columns in views:
        scales = np.where(hidden[columns], LEAST_SCALE, 1.0).tolist()
        scales = scales if hidden[columns].any() else None
        kernels.append(RBF(features=name, scales=scales, name=name))
        for date in columns[parts[columns] == "date"]:
            label = name or schema.feature_names()[date]
            kernels.append(kernel_on_value(schema, int(input_of[date]), gamma, label))
    if len(views) > 1 and len(every) <= MOST_MAPPED_COLUMNS:
        kernels.append(RBF(scales=np.where(hidden, LEAST_SCALE, 1.0).tolist(), name=ALL_VIEWS))
    return replace(settings, kernels=kernels)
