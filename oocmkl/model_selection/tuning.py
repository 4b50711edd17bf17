"""A whole training: the choices that were left to it, the fit, and then its probabilities."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from oocmkl.auto.method import Effort, choose, chooses_method
from oocmkl.context import Stop, open_context
from oocmkl.model.base import Model
from oocmkl.model.outcome import SearchRecord
from oocmkl.model_selection import paths
from oocmkl.model_selection.calibration import calibrate, calibrate_path
from oocmkl.model_selection.extras import keeping_extras
from oocmkl.model_selection.folds import ENOUGH_ROWS, Split, Validation
from oocmkl.model_selection.journal import cost_of_job, refuse_another_job
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.search import choose_cost, with_inner_fits
from oocmkl.model_selection.study import Study, Unfinished, is_unfinished, open_study
from oocmkl.training.forecast import Plan, plan_of
from oocmkl.training.job.trainer import Start
from oocmkl.training.methods import learns_kernels
from oocmkl.training.opening import open_inputs
from oocmkl.training.settings import Settings


@dataclass(frozen=True)
class Tuning:
    """What is asked for beyond one fit with the settings as they stand."""

    choose_cost: bool = False
    scoring: Any = None
    probability: bool = False
    validation: Labelled | None = None  # in place of folds

    def folds(self, study: Study) -> Sequence[Split]:
        if self.validation is not None:
            return [Validation(self.validation)]
        if self.choose_cost or self.probability:
            return study.inner_folds()
        return []


def train(
    X: Any,
    y: Any,
    weights: Any,
    settings: Settings,
    tuning: Tuning,
    start: Start | None = None,
    groups: Any = None,
) -> Generator[tuple[Model, Settings], None, None]:
    """The model and the settings that made it; and again once it has probabilities.

    A stop leaves the model so far, which in a search is that of a fold. `start` serves the fit on
    all rows, and no fold: it has seen their held-out rows.
    """
    with open_study(X, y, weights, settings, groups) as study:
        folds = tuning.folds(study)
        try:
            if tuning.choose_cost:
                study = study.with_kernels(start)
                if settings.workdir is not None:
                    refuse_another_job(study)
            study, search = with_cost(study, folds, tuning)
        except Unfinished as stop:
            yield stop.model, stop.settings
            return
        if search is not None and len(folds[0].held_out(study.data, ENOUGH_ROWS).y) == ENOUGH_ROWS:
            # Another budget scores another sample, which must not cost the fit that has begun.
            begun = cost_of_job(study)
            if isinstance(begun, list) or begun in search["C"]:
                study = study.with_settings(C=begun)
        with keeping_extras(settings.workdir, search, tuning.probability) as keep_calibration:
            study, model = study.chosen_and_fitted(start)
            model = replace(model, search=search)
            yield model, study.settings
            if not tuning.probability or is_unfinished(model):
                return
            try:
                calibration = calibrate(study, model, folds)
            except (Unfinished, Stop):
                return
            keep_calibration(calibration)
        yield replace(model, calibration=calibration), study.settings


def train_path(
    X: Any,
    y: Any,
    weights: Any,
    settings: Settings,
    tuning: Tuning,
    costs: Any,
    norms: Any,
    groups: Any = None,
) -> list[tuple[Model, Settings]]:
    """A model for each C and, within it, each p. With no costs, `tuning` may choose the one C."""
    if settings.nu is not None and costs is not None:
        raise ValueError("One class has nu in place of C, so its path is over p alone.")
    settings = for_costs(settings, costs)
    paths.grid(settings, costs, norms)  # A bad value is refused before the data is read.
    with open_study(X, y, weights, settings, groups) as study:
        tuning = replace(tuning, choose_cost=tuning.choose_cost and costs is None)
        folds = tuning.folds(study)
        study, _ = with_cost(study.with_kernels(), folds, tuning)
        points = paths.grid(study.settings, costs, norms)
        models = list(paths.models(study, points))
        if tuning.probability and not is_unfinished(models[-1]):
            with suppress(Unfinished):
                calibrations = calibrate_path(study, models, costs, norms, folds)
                models = [
                    replace(model, calibration=calibration)
                    for model, calibration in zip(models, calibrations, strict=True)
                ]
    return list(zip(models, points, strict=True))


def for_costs(settings: Settings, costs: Any) -> Settings:
    """The settings of a path. Each of its costs counts as given, as it would in a single fit."""
    return settings if costs is None else replace(settings, open_cost=False)


def plan(X: Any, y: Any, settings: Settings, tuning: Tuning) -> Plan:
    """The plan of all the fits of `train`, with the kernels that it would try first."""
    with open_context(settings.memory, settings.n_jobs) as context:
        inputs, settings = open_inputs(X, y, None, settings, context)
        began = context.elapsed
        if learns_kernels(settings) or chooses_method(inputs, settings, None):
            survey, settings, _ = choose(inputs, settings, context, Effort.NONE)
            inputs = survey.inputs
        choice_seconds = context.elapsed - began
        one_fit = plan_of(inputs, settings, context)
        return with_inner_fits(one_fit, tuning.choose_cost, tuning.probability, choice_seconds)


def with_cost(
    study: Study, folds: Sequence[Split], tuning: Tuning
) -> tuple[Study, SearchRecord | None]:
    """The study with the C that a search chooses, and the search, if `tuning` asks for one."""
    if not tuning.choose_cost:
        return study, None
    cost, search = choose_cost(study, folds, tuning.scoring)
    return study.with_settings(C=cost, open_cost=False), search
