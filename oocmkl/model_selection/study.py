"""Many fits on one reading of the data, under one budget and one clock."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from oocmkl.auto.method import Effort, choose, chooses_method
from oocmkl.context import Context, cancellation, holding, open_context
from oocmkl.data import Dataset
from oocmkl.model.base import Model
from oocmkl.model.prediction import open_rows
from oocmkl.model_selection.folds import ENOUGH_ROWS, Fold, Split, inner_folds
from oocmkl.model_selection.row_arrays import RowArrays
from oocmkl.model_selection.samples import Labelled
from oocmkl.runtime.cluster import active_client
from oocmkl.storage.checkpoint import store_folder
from oocmkl.storage.rows.views import Subset
from oocmkl.tasks import coding_for
from oocmkl.training.fit import fit, job_context
from oocmkl.training.job.fingerprints import digest
from oocmkl.training.job.trainer import Start, Trainer
from oocmkl.training.methods import is_large, learns_kernels, trainer_for
from oocmkl.training.opening import open_inputs, survey_of
from oocmkl.training.prepare.balanced import with_balanced_cost
from oocmkl.training.prepare.grouping import with_groups
from oocmkl.training.prepare.survey import Inputs, Survey
from oocmkl.training.settings import Settings

Result = TypeVar("Result")

# A fit on up to this many rows cannot keep several cores busy, so folds run side by side, if each
# then has this much memory. Larger fits take turns, each with every core and the whole budget.
MOST_ROWS_SIDE_BY_SIDE, LEAST_MEMORY_EACH = 5000, 256 << 20

# Scoring takes the budget divided by this. With its temporaries, a held-out row takes these bytes,
# these more for each decision value, and so many copies of its label.
SCORING_DIVISOR, PER_SCORED_ROW, PER_SCORED_VALUE, LABEL_COPIES = 8, 128, 64, 4


class Unfinished(InterruptedError):
    """A signal or the clock ended one of the fits, which got as far as `model`."""

    def __init__(self, model: Model, settings: Settings) -> None:
        advice = "With a workdir, the same call goes on from here."
        super().__init__(f"Stopped early ({model.outcome.reason}). {advice}")
        self.model, self.settings = model, settings


def is_unfinished(model: Model) -> bool:
    return model.outcome.reason in ("interrupted", "max_time")


@dataclass(frozen=True)
class Study:
    """Surveyed rows, with the settings and the resources to fit them. `open_study` makes one."""

    survey: Survey  # serves every fit on these rows, and their journal
    data: Labelled  # the survey's labels and weights, as arrays to make folds from
    settings: Settings
    context: Context  # outlasts the contexts of the fits
    memory: int
    threads: int
    deadline: float  # on the monotonic clock
    seed: int  # of the folds
    auto_kernels: bool  # whether each fold chooses again; `settings` may hold the first choice
    before_choice: Settings | None = None  # once `settings` hold a choice: what they were before
    # What each fold chose, by a digest of its rows. A search and a calibration visit it repeatedly.
    fold_choices: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def classes(self) -> np.ndarray | None:
        return self.survey.labels.classes

    def trainer(self) -> Trainer:
        return trainer_for(self.survey, self.settings, self.context)

    def fit(self, points: Sequence[Settings], start: Start | None = None) -> Iterator[Model]:
        """A model for each of the points, in the time that is left."""
        points = [self.timed(point) for point in points]
        with job_context(points[0]) as context:
            yield from fit(self.survey, points, context, start)

    def inner_folds(self) -> list[Fold]:
        """The folds of a search or a calibration: by group, by time, or else in stretches."""
        settings = self.settings
        return inner_folds(self.data, not settings.regression, self.seed, settings.released_job)

    def with_settings(self, **changes: Any) -> "Study":
        return replace(self, settings=replace(self.settings, **changes))

    def with_groups(self, X: Any, groups: Any) -> "Study":
        """The study of X with the user's groups."""
        if groups is None:
            return self
        inputs = with_groups(self.survey.inputs, X, groups)
        return replace(self.with_inputs(inputs), data=self.data.grouped_as(inputs))

    def with_inputs(self, inputs: Inputs) -> "Study":
        """The study of other columns or row weights, which takes a new survey."""
        survey = survey_of(inputs, self.settings, self.context)
        return replace(self, survey=survey, fold_choices={})

    def with_kernels(self, start: Start | None = None) -> "Study":
        """The study with the method and the kernels that None or "auto" stand for."""
        # A start would spare binned kernels the search that compares them with centres.
        study, stopped = self._chosen(Effort.SEARCH, None if is_large(len(self.data.y)) else start)
        if stopped is not None and is_unfinished(stopped):
            raise Unfinished(stopped, study.settings)
        return study

    def chosen_and_fitted(self, start: Start | None) -> tuple["Study", Model]:
        """`with_kernels` and its model, without repeating the search that made the choice."""
        study, model = self._chosen(Effort.FIT, start)
        if model is None:
            (model,) = study.fit([study.settings], start)
        return study, model

    def _chosen(self, effort: Effort, start: Start | None = None) -> tuple["Study", Model | None]:
        is_open = self.settings.kernels is None and self.auto_kernels
        if self.before_choice is not None or not (is_open or self.settings.chooses_kernels):
            return self, None
        timed = replace(self.timed(self.settings), memory=self.memory, n_jobs=self.threads)
        with job_context(timed) as context:
            choice = choose(self.survey.inputs, timed, context, effort, start, self.survey)
        limits = {name: getattr(self.settings, name) for name in ("max_time", "memory", "n_jobs")}
        settings = replace(choice.settings, **limits)
        is_learned = isinstance(settings.kernels, list) or settings.epsilon != timed.epsilon
        study = replace(
            self, settings=settings, auto_kernels=is_learned, before_choice=self.settings
        )
        if choice.survey is not self.survey:  # Its shards have ended with that context.
            study = study.with_inputs(choice.survey.inputs)
        return study, choice.model

    def _of_fold(self, fold: Split, number: int) -> "Study":
        """The study of a fold's training rows, whose kernels have seen no other row's label."""
        if (training := fold.training(self.data)) is self.data:
            return self
        assert training.weights is not None
        settings, before = self.settings, self.before_choice
        inputs = self.survey.inputs.with_weights(training.weights)
        study = replace(self, data=training).with_inputs(inputs)
        if not self.auto_kernels:
            return study
        name = digest(training.weights)
        if (choice := self.fold_choices.get(name)) is not None:
            return study.with_settings(**choice)
        if before is not None:  # The choice of a method stands.
            kernels = before.kernels if before.n_centers == settings.n_centers else "auto"
            epsilon = settings.epsilon if settings.released_job else before.epsilon
            study = replace(study, before_choice=None)
            study = study.with_settings(kernels=kernels, epsilon=epsilon)
        # Folds choose side by side, so each has its own workdir.
        folder = f"fold-{number + 1 if settings.released_job else name}"
        workdir = settings.workdir and store_folder(settings.workdir, "search") / folder
        study = study.with_settings(workdir=workdir).with_kernels()
        study = study.with_settings(workdir=settings.workdir)
        if before is None:
            return study
        chosen = study.settings
        if chosen.n_centers == settings.n_centers:
            self.fold_choices[name] = {"kernels": chosen.kernels, "epsilon": chosen.epsilon}
        return study.with_settings(C=settings.C)  # It is the C under test.

    def timed(self, point: Settings) -> Settings:
        """The point's settings, with `max_time` set to the time that is left."""
        left = max(self.deadline - time.monotonic(), 0.0)
        return point if self.deadline == np.inf else replace(point, max_time=left)

    def most_scored(self, n_folds: int) -> int:
        """The held-out rows of each fold that the budget can score. Of more, a sample serves."""
        y = self.data.y
        n_tasks = y[:1].size if self.classes is None else coding_for(self.classes).n_tasks
        row_bytes = PER_SCORED_ROW + PER_SCORED_VALUE * n_tasks + LABEL_COPIES * y.itemsize
        affordable = self.memory // SCORING_DIVISOR // (row_bytes * max(n_folds, 1))
        # A power of two, so that the sample does not follow small changes in free memory.
        return max(ENOUGH_ROWS, 2 ** affordable.bit_length() // 2)

    def values(self, model: Model, held: Labelled) -> np.ndarray:
        """Decision values (rows, tasks). Half of the budget stays with the path that is waiting."""
        assert held.rows is not None
        inputs, subset = self.survey.inputs, partial(Subset, index=held.rows)
        X = next(X for X in (held.X, inputs.stack, inputs.data) if X is not None)
        with open_rows(model, _as_read_by(model, X), self.memory // 2, self.threads) as rows:
            batches = replace(rows, data=rows.data.with_rows(subset)).batches()
            return self.data.arrays.joined((batch[0] for batch in batches), len(held.rows))

    def held_out(
        self,
        title: str,
        folds: Sequence[Split],
        most_rows: int,
        work: Callable[["Study", Labelled, int], Result],
    ) -> list[Result]:
        """The loop over folds, which run side by side where that uses more cores.

        `work` gets the study of a fold's training rows, up to `most_rows` of its held-out rows, and
        its number. The results are in the order of the folds.
        """
        study, n_threads = self, self._folds_at_once(len(folds))
        if n_threads > 1:
            memory, threads = self.memory // n_threads, self.threads // n_threads
            study = replace(self, memory=memory, threads=threads)
            study = study.with_settings(memory=memory, n_jobs=threads, verbose=False)
            study = study.with_inputs(self.survey.inputs.in_memory())
            study = replace(study, fold_choices=self.fold_choices)

        def run_fold(number: int) -> Result:
            if self.settings.verbose:
                print(f"{title} {number + 1} of {len(folds)}", file=sys.stderr, flush=True)
            held = folds[number].held_out(self.data, most_rows)
            return work(study._of_fold(folds[number], number), held, number)

        return _map_in_threads(run_fold, len(folds), n_threads)

    def _folds_at_once(self, n_folds: int) -> int:
        n_rows, row_bytes = len(self.data.y), int(self.survey.source.row_bytes)
        small = n_rows <= MOST_ROWS_SIDE_BY_SIDE and n_rows * row_bytes <= self.memory // 32
        if not small or self.settings.disk is not None or active_client() is not None:
            return 1
        return max(1, min(n_folds, self.threads, self.memory // LEAST_MEMORY_EACH))


def _map_in_threads(work: Callable[[int], Result], count: int, n_threads: int) -> list[Result]:
    """`work(k)` for each k below `count`. A failure or a signal stops the running calls."""
    if n_threads == 1:
        return [work(k) for k in range(count)]
    ended, failed, cancelled = threading.Event(), threading.Event(), cancellation.get()

    def unless_failed(k: int) -> Any:
        """Calls start in order, so the failure is raised before a skipped one is looked at."""
        try:
            return None if failed.is_set() else work(k)
        except BaseException:
            failed.set()
            raise

    with (
        _cancelled_if(lambda: ended.is_set() or cancelled()),
        ThreadPoolExecutor(n_threads) as pool,
    ):
        try:
            futures = [pool.submit(copy_context().run, unless_failed, k) for k in range(count)]
            return [future.result() for future in futures]
        finally:
            ended.set()
            pool.shutdown(cancel_futures=True)


def _as_read_by(model: Model, X: object) -> object:
    """A journal's model may name older rules of reading. Its digest shows that the rows agree."""
    if not isinstance(X, Dataset):
        return X
    pairs = zip(X.schema.layouts, model.schema.layouts, strict=True)
    layouts = [replace(layout, reading=trained.reading) for layout, trained in pairs]
    return replace(X, schema=replace(X.schema, layouts=layouts))


@contextmanager
def _cancelled_if(condition: Callable[[], bool]) -> Iterator[None]:
    token = cancellation.set(condition)
    try:
        yield
    finally:
        cancellation.reset(token)


@contextmanager
def open_study(
    X: Any, y: Any, weights: Any, settings: Settings, groups: Any = None
) -> Iterator[Study]:
    """Lock the workdir and read the data. A signal stops every fit, and is delivered at the end."""
    with (
        holding(settings.workdir),
        open_context(settings.memory, settings.n_jobs, settings.workdir) as context,
    ):
        context.defer_signals()
        with _cancelled_if(lambda: context.signalled is not None):
            inputs, settings = open_inputs(X, y, weights, settings, context)
            inputs = with_groups(inputs, X, groups)
            survey = survey_of(inputs, settings, context)
            is_open = chooses_method(inputs, settings, context.workdir) or learns_kernels(settings)
            if not is_open:  # Otherwise the choice of kernels sets C.
                settings = with_balanced_cost(settings, survey.labels)
            yield Study(
                survey=survey,
                data=Labelled.of(survey, RowArrays(partial(context.folder, "spill"))),
                settings=settings,
                context=context,
                memory=context.memory,
                threads=context.threads,
                deadline=np.inf
                if settings.max_time is None
                else context.started + settings.max_time,
                seed=_fold_seed(settings),
                auto_kernels=is_open,
            )


def _fold_seed(settings: Settings) -> int:
    """The seed of the folds. A job that resumes needs the folds that it had."""
    repeatable = isinstance(settings.random_state, int | np.integer)
    return settings.draw_seed() if repeatable or settings.workdir is None else 0
