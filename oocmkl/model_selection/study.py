"""Many fits on one reading of the data, under one budget and one clock."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from oocmkl.auto.kernels import with_chosen_kernels
from oocmkl.context import Context, cancellation, holding, open_context
from oocmkl.data import Dataset
from oocmkl.model.opened import open_rows
from oocmkl.model.prediction import decision_batches
from oocmkl.model.trained import Model
from oocmkl.model_selection.folds import ENOUGH_ROWS
from oocmkl.model_selection.reading import labelled_rows
from oocmkl.model_selection.samples import Labelled, PickedRows
from oocmkl.runtime.cluster import active_client
from oocmkl.storage.checkpoint import store_folder
from oocmkl.tasks import coding_for
from oocmkl.training.fit import fit, job_context
from oocmkl.training.job.trainer import Start, Trainer
from oocmkl.training.methods import trainer_for
from oocmkl.training.opening import open_inputs, survey_of
from oocmkl.training.prepare.survey import Inputs, Survey
from oocmkl.training.settings import Settings

Item = TypeVar("Item")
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
    """Made by `open_study`. Narrower ones, for a fold or a thread, are made by `replace`."""

    data: Labelled
    classes: np.ndarray | None
    settings: Settings
    memory: int
    threads: int
    deadline: float  # on the monotonic clock
    seed: int  # of the folds
    auto_kernels: bool  # as the user asked; `settings` may hold the choice by now
    inputs: Inputs
    context: Context  # the study's own, which outlasts those of its fits

    @cached_property
    def survey(self) -> Survey:
        """That of the rows which have a weight in `data`. It serves all their fits."""
        inputs = (
            self.inputs
            if self.data.weights is None
            else self.inputs.with_weights(self.data.weights)
        )
        return survey_of(inputs, self.settings, self.context)

    def trainer(self) -> Trainer:
        return trainer_for(self.survey, self.settings, self.context)

    def fit(self, points: Sequence[Settings], start: Start | None = None) -> Iterator[Model]:
        """A model for each of the points, in the time that is left."""
        points = [self.timed(point) for point in points]
        with job_context(points[0]) as context:
            yield from fit(self.survey, points, context, start)

    def with_settings(self, **changes: Any) -> "Study":
        return replace(self, settings=replace(self.settings, **changes))

    def with_kernels(self) -> "Study":
        """With a list of kernels in place of "auto"."""
        if not self.settings.chooses_kernels:
            return self
        with open_context(self.memory, self.threads, self.settings.workdir) as context:
            inputs, chosen = with_chosen_kernels(self.survey, self.settings, context)
        return replace(self, inputs=inputs, settings=chosen)

    def of_fold(self, train: Labelled, place: int) -> "Study":
        """On a fold's rows. Kernels are chosen again, since the first choice saw the other rows."""
        fold, workdir = replace(self, data=train), self.settings.workdir
        if not self.auto_kernels or train is self.data:
            return fold
        # Each fold keeps its choice in a workdir of its own.
        own = workdir and store_folder(workdir, "search") / f"fold-{place + 1}"
        fold = fold.with_settings(kernels="auto", workdir=own).with_kernels()
        return fold.with_settings(workdir=workdir)

    def timed(self, point: Settings) -> Settings:
        """These settings, with the time that is left."""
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

    def announce(self, message: str) -> None:
        if self.settings.verbose:
            print(message, file=sys.stderr, flush=True)

    def values(self, model: Model, held: Labelled) -> np.ndarray:
        """Decision values (rows, tasks). Half of the budget stays with the path that is waiting."""
        assert held.rows is not None
        with open_rows(model, _as_read_by(model, held.X), self.memory // 2, self.threads) as rows:
            picked = rows.with_rows(PickedRows(rows.data.source, held.rows)).data
            batches = decision_batches(rows.model, picked, False, rows.memory, rows.threads, "")
            return self.data.columns.joined((batch[0] for batch in batches), len(held.rows))

    def each(
        self, title: str, items: Sequence[Item], work: Callable[["Study", int, Item], Result]
    ) -> list[Result]:
        """`work(study, place, item)` for each item, side by side where that uses more cores."""
        lanes = self._lanes(len(items))

        def announced(study: Study, place: int) -> Result:
            self.announce(f"{title} {place + 1} of {len(items)}")
            return work(study, place, items[place])

        if lanes == 1:
            return [announced(self, place) for place in range(len(items))]
        memory, threads = self.memory // lanes, self.threads // lanes
        data, inputs = self.data.in_memory(), self.inputs.in_memory()
        lane = replace(self, data=data, inputs=inputs, memory=memory, threads=threads)
        lane = lane.with_settings(memory=memory, n_jobs=threads, verbose=False)
        ended, failed, cancelled = threading.Event(), threading.Event(), cancellation.get()

        def unless_failed(place: int) -> Any:
            """Items start in order, so the failure is raised before a skipped one is looked at."""
            try:
                return None if failed.is_set() else announced(lane, place)
            except BaseException:
                failed.set()
                raise

        with (
            _cancelled_if(lambda: ended.is_set() or cancelled()),
            ThreadPoolExecutor(lanes) as pool,
        ):
            try:
                places = range(len(items))
                futures = [pool.submit(copy_context().run, unless_failed, k) for k in places]
                return [future.result() for future in futures]
            finally:
                ended.set()
                pool.shutdown(cancel_futures=True)

    def _lanes(self, n_items: int) -> int:
        small = (
            len(self.data.y) <= MOST_ROWS_SIDE_BY_SIDE and self.data.n_bytes <= self.memory // 32
        )
        if not small or self.settings.disk is not None or active_client() is not None:
            return 1
        return max(1, min(n_items, self.threads, self.memory // LEAST_MEMORY_EACH))


def _as_read_by(model: Model, X: Any) -> Any:
    """A journal's model may name older rules of reading. Its digest shows that the rows agree."""
    if not isinstance(X, Dataset):
        return X
    pairs = zip(X.schema.layouts, model.description.schema.layouts, strict=True)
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
def open_study(X: Any, y: Any, weights: Any, settings: Settings) -> Iterator[Study]:
    """Lock the workdir and read the data. A signal stops every fit, and is delivered at the end."""
    with (
        holding(settings.workdir),
        open_context(settings.memory, settings.n_jobs, settings.workdir) as context,
    ):
        context.defer_signals()
        with _cancelled_if(lambda: context.signalled is not None):
            inputs, settings = open_inputs(X, y, weights, settings, context)
            data, classes = labelled_rows(inputs, settings, context)
            seconds = np.inf if settings.max_time is None else settings.max_time
            resources = context.memory, context.threads, context.started + seconds
            yield Study(
                data,
                classes,
                settings,
                *resources,
                _fold_seed(settings),
                settings.chooses_kernels,
                inputs,
                context,
            )


def _fold_seed(settings: Settings) -> int:
    """A job that resumes needs the folds that it had."""
    repeatable = isinstance(settings.random_state, int | np.integer)
    return settings.draw_seed() if repeatable or settings.workdir is None else 0
