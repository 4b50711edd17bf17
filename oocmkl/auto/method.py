"""kernels=None and "auto": the choice of a training method and its kernels
(docs/guides/methods.md).
"""

import gc
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from oocmkl.auto.comparison import compare, compile_trials
from oocmkl.auto.default import in_one_shard, with_default_kernels
from oocmkl.auto.kernels import (
    on_centers,
    with_chosen_kernels,
)
from oocmkl.context import Context, log
from oocmkl.data import Dataset
from oocmkl.data.cells import Kind
from oocmkl.model.base import Model
from oocmkl.model.outcome import ENDINGS
from oocmkl.storage.archive import DamagedFile, read_archive, write_archive
from oocmkl.storage.checkpoint import JOB_FOLDER, LATEST, PREVIOUS, STATUS, Workdir
from oocmkl.training.binned import rows as binned_rows
from oocmkl.training.binned.pilot import HeldOut
from oocmkl.training.binned.trainer import BinnedTrainer
from oocmkl.training.fit import fit, job_context, run_trainer
from oocmkl.training.job.fingerprints import digest
from oocmkl.training.job.trainer import Start
from oocmkl.training.methods import (
    CHOICE_FOLDER,
    is_large,
    may_choose_method,
    permits,
)
from oocmkl.training.opening import open_inputs, survey_of
from oocmkl.training.prepare.grouping import with_groups
from oocmkl.training.prepare.survey import Inputs, Survey
from oocmkl.training.settings import Settings

KIND, VERSION = "chosen method", 1

# A search tries a few thousand sets of columns, which is too few for wider input. Text shows that
# the input is a table and no embedding, so that single columns are likely to matter.
MOST_NUMERIC_COLUMNS, MOST_TABLE_COLUMNS = 256, 2000

# A search that only decides, and cannot resume, has this share of `max_time`.
SHARE_OF_TIME = 0.25


class Effort(Enum):
    """How far `choose` takes the fit on binned kernels."""

    NONE = "none"  # It assumes that they win.
    SEARCH = "search"  # as far as the comparison
    FIT = "fit"  # to its end, if they win


class Choice(NamedTuple):
    survey: Survey  # for these settings
    settings: Settings
    model: Model | None = None  # if the fit has been made. With Effort.SEARCH, if it was stopped.


class _Decided(Exception):
    """Ends the fit on binned kernels after its search."""


def fit_automatically(
    X: Any, y: Any, weights: Any, settings: Settings, start: Start | None = None, groups: Any = None
) -> tuple[Model, Settings]:
    """A plain fit with what `choose` decides, and the settings that it had."""
    with job_context(settings) as context:
        inputs, settings = open_inputs(X, y, weights, settings, context, remote=True)
        inputs = with_groups(inputs, X, groups)
        survey, settings, model = choose(inputs, settings, context, Effort.FIT, start)
        if model is None:
            (model,) = fit(survey, [settings], context, start)
    return model, settings


def chooses_method(inputs: Inputs, settings: Settings, workdir: Workdir | None) -> bool:
    """Whether the method is left to `choose`, unless too many rows turn out to have no weight."""
    rows = inputs.rows
    has_one_target = rows.y.shape[1:] in ((), (1,))
    if not (is_large(len(rows)) and has_one_target and may_choose_method(settings)):
        return False
    if workdir is not None:  # This tells the job from one that began with no choice.
        workdir.folder(CHOICE_FOLDER)
    return True


def choose(
    inputs: Inputs,
    settings: Settings,
    context: Context,
    effort: Effort,
    start: Start | None = None,
    survey: Survey | None = None,
) -> Choice:
    """The method and the kernels that the settings leave open. `survey` is theirs, if made."""
    if chooses_method(inputs, settings, context.workdir):
        by_view = settings.kernels is None and bool(inputs.data.schema.views)
        centers = replace(settings, kernels=None if by_view else "auto", n_centers="auto")
        has_rival = not by_view and _suits_bins(inputs.data)
        first = replace(settings, kernels="binned") if has_rival else centers
        counted = survey_of(inputs, first, context)
        if is_large(n_rows := counted.labels.n_weighted):
            if not has_rival:
                log.warning(f'With {n_rows:,} rows, training is on centres (n_centers="auto").')
            elif (choice := _binned(counted, first, context, effort, start)) is not None:
                return choice
            return _on_centers(inputs, centers, context)
    survey = survey or survey_of(inputs, settings, context)
    if not settings.chooses_kernels:
        return Choice(survey, with_default_kernels(survey, settings, context, start))
    if _moves_to_centers(n_rows := survey.labels.n_weighted, settings):
        log.warning(f'With {n_rows:,} rows, kernels="auto" trains on centres (n_centers="auto").')
        return _on_centers(inputs, settings, context)
    return Choice(survey, with_chosen_kernels(survey, settings, context))


def _suits_bins(data: Dataset) -> bool:
    has_text = Kind.TEXT in data.schema.input_kinds
    most = MOST_TABLE_COLUMNS if has_text else MOST_NUMERIC_COLUMNS
    return data.schema.n_inputs <= most and not data.columns.sparse


def _moves_to_centers(n_rows: int, settings: Settings) -> bool:
    """Whether there are too many rows for the exact solver, and no setting requires it."""
    decided = (settings.n_centers, settings.loss, settings.epsilon) != (None, None, None)
    return is_large(n_rows) and not decided and permits(settings, n_centers="auto")


def _on_centers(inputs: Inputs, settings: Settings, context: Context) -> Choice:
    inputs, settings = on_centers(inputs, settings, context)
    survey = survey_of(inputs, settings, context)
    if settings.chooses_kernels:
        settings = with_chosen_kernels(in_one_shard(survey, context), settings, context)
    return Choice(survey, settings)


def _binned(
    survey: Survey, settings: Settings, context: Context, effort: Effort, start: Start | None
) -> Choice | None:
    """The choice of binned kernels, or None if centres are better."""
    record = _Record(survey, context.workdir)
    if record.binned is None and not record.has_begun:
        try:
            BinnedTrainer(survey, settings, context).plan()
        except ValueError as reason:
            log.warning(f"Training is on centres, as binned kernels cannot serve. {reason}")
            return None
    if record.binned is False:
        return None
    if effort is Effort.NONE or (record.binned and effort is Effort.SEARCH):
        return Choice(survey, settings)

    def decide(held_out: HeldOut) -> None:
        losses = compare(survey, held_out, settings, context)
        record.binned = losses is None or not losses.favour_centers
        if losses is not None:
            log.warning(
                f"Chose {'binned kernels' if record.binned else 'centres'}. On held-out rows the "
                f"loss is {losses.binned:.4g} with binned kernels, and {losses.centers:.4g} with "
                "centres on a sample."
            )
        if not record.binned or effort is Effort.SEARCH:
            raise _Decided
        record.keep()

    point = settings
    if record.binned is None and settings.max_time is not None:
        began = context.elapsed
        compile_trials(survey, settings, context)
        # That time is given back, or a short limit would leave none for the search.
        share = SHARE_OF_TIME if effort is Effort.SEARCH and context.workdir is None else 1
        point = replace(settings, max_time=share * settings.max_time + context.elapsed - began)
    model = _fitted(survey, point, context, start, decide if record.binned is None else None)
    if model is not None:
        is_stopped = model.outcome.reason not in ENDINGS
        if record.binned is None and not (is_stopped and context.workdir):
            log.warning("Chose binned kernels, with too little time or too few rows to compare.")
            record.binned = True
        if effort is Effort.FIT or record.binned is None or model.outcome.reason == "interrupted":
            return Choice(survey, settings, model)
    gc.collect()  # A trainer and its search refer to each other, and hold most of the budget.
    context.deadline = float("inf")  # until the next fit has a model
    if context.workdir is not None:
        _forget_fit(context.workdir)
    record.keep()
    return Choice(survey, settings) if record.binned else None


def _fitted(
    survey: Survey,
    settings: Settings,
    context: Context,
    start: Start | None,
    after_search: Callable[[HeldOut], None] | None,
) -> Model | None:
    """The model on binned kernels, unless `after_search` ends its fit."""
    trainer = BinnedTrainer(survey, settings, context)
    trainer.after_search = after_search
    with suppress(_Decided):
        (model,) = run_trainer(trainer, [settings], start)
        return model
    return None


def _forget_fit(workdir: Workdir) -> None:
    """Remove what the fit on binned kernels wrote, so that another may begin."""
    for name in PREVIOUS, LATEST, STATUS:
        (workdir.path / JOB_FOLDER / name).unlink(missing_ok=True)
    shutil.rmtree(workdir.folder(binned_rows.FOLDER), ignore_errors=True)


class _Record:
    """What a workdir knows of the choice. `binned` is None until that is made."""

    def __init__(self, survey: Survey, workdir: Workdir | None) -> None:
        self.binned: bool | None = None
        self.has_begun = False
        self._path: Path | None = None
        if workdir is None:
            return
        splits = [keys for keys in (survey.inputs.groups, survey.inputs.times) if keys is not None]
        name = digest(survey.shards.whole.X.shape, *survey.labels.digests, *splits)
        self._path = workdir.folder(CHOICE_FOLDER) / name
        with suppress(FileNotFoundError, DamagedFile):
            self.binned = read_archive(self._path, KIND, VERSION).header["binned"]
        if (saved := workdir.load()) is not None:
            self.has_begun = True
            if not BinnedTrainer.owns(saved.arrays):
                self.binned = False
            elif saved.header["layout"] != "search":
                self.binned = True

    def keep(self) -> None:
        if self._path is not None:
            write_archive(self._path, KIND, VERSION, {"binned": self.binned}, {})
