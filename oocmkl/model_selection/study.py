"""Many fits on one reading of the data, under one budget and one clock."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from oocmkl.data import Dataset
from oocmkl.model.opened import open_rows
from oocmkl.model.trained import Model
from oocmkl.model_selection.auto_kernels import with_chosen_kernels
from oocmkl.model_selection.groups import has_groups, spelled_out
from oocmkl.model_selection.samples import Labelled, PickedRows
from oocmkl.runtime.cluster import active_client
from oocmkl.runtime.context import Context, cancellation, holding, open_context
from oocmkl.storage.checkpoint import store_folder
from oocmkl.training.fit import open_data, open_labelled, targets_for
from oocmkl.training.missing_views import with_flags
from oocmkl.training.settings import Settings
from oocmkl.training.targets import Targets

Item = TypeVar("Item")
Result = TypeVar("Result")

# A fit on up to this many rows cannot keep several cores busy, so folds run side by side, if each
# then has this much memory. Larger fits take turns, each with every core and the whole budget.
MOST_ROWS_SIDE_BY_SIDE, LEAST_MEMORY_EACH = 5000, 256 << 20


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

    def with_settings(self, **changes: Any) -> "Study":
        return replace(self, settings=replace(self.settings, **changes))

    def with_kernels(self) -> "Study":
        """With a list of kernels in place of "auto"."""
        if not self.settings.chooses_kernels:
            return self
        with self.opened() as (data, targets, _, context):
            chosen = with_chosen_kernels(data, targets, self.settings, context)
        return replace(self, settings=chosen)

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

    @contextmanager
    def opened(self) -> Iterator[tuple[Dataset, Targets, Any, Context]]:
        """The data, its targets and any stack as training sees them, and the workdir's context."""
        data, settings = self.data, self.settings
        with open_context(self.memory, self.threads, settings.workdir) as context:
            yield *open_labelled(data.X, data.y, data.weights, settings, context), context

    def announce(self, message: str) -> None:
        if self.settings.verbose:
            print(message, file=sys.stderr, flush=True)

    def values(self, model: Model, held: Labelled) -> np.ndarray:
        """Decision values (rows, tasks). Half of the budget stays with the path that is waiting."""
        with open_rows(model, held.X, self.memory // 2, self.threads) as rows:
            if held.rows is None:
                return rows.values()
            return rows.with_rows(PickedRows(rows.data.source, held.rows)).values()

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
        lane = replace(self, data=self.data.in_memory(), memory=memory, threads=threads)
        lane = lane.with_settings(memory=memory, n_jobs=threads, verbose=False)
        ended, cancelled = threading.Event(), cancellation.get()
        with (
            _cancelled_if(lambda: ended.is_set() or cancelled()),
            ThreadPoolExecutor(lanes) as pool,
        ):
            try:
                places = range(len(items))
                futures = [pool.submit(copy_context().run, announced, lane, k) for k in places]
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
            unflagged = replace(settings, missing_views="fill")  # The views may be groups.
            data, classes = _read(X, y, weights, unflagged, context)
            if has_groups(settings.kernels, X):
                settings = replace(
                    settings, kernels=spelled_out(settings.kernels, X, data.X.schema)
                )
            if not settings.stacked:
                data = replace(data, X=with_flags(data.X, settings, context))
            seconds = np.inf if settings.max_time is None else settings.max_time
            resources = context.memory, context.threads, context.started + seconds
            yield Study(
                data, classes, settings, *resources, _fold_seed(settings), settings.chooses_kernels
            )


def _read(
    X: Any, y: Any, weights: Any, settings: Settings, context: Context
) -> tuple[Labelled, np.ndarray | None]:
    data, y, weights, stack = open_data(X, y, weights, settings, context)
    targets = targets_for(y, weights, data, settings, context)
    y = targets.values if targets.classes is None else targets.classes[targets.values]
    if weights is not None:
        weights = np.broadcast_to(np.asarray(weights, float), len(y))
    return Labelled(
        replace(data, weights=None) if stack is None else stack, y, weights
    ), targets.classes


def _fold_seed(settings: Settings) -> int:
    """A job that resumes needs the folds that it had."""
    repeatable = isinstance(settings.random_state, int | np.integer)
    return settings.draw_seed() if repeatable or settings.workdir is None else 0
