"""Small models on centres, scored beside a search's binned kernels on its held-out rows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from oocmkl.auto.kernels import on_centers, with_chosen_kernels
from oocmkl.context import Context, Stop, open_context
from oocmkl.data import Dataset
from oocmkl.data.encoded import with_leaves
from oocmkl.runtime.spans import spans
from oocmkl.storage.arrays.sources import as_source
from oocmkl.storage.rows.views import take
from oocmkl.training.binned.pilot import HeldOut
from oocmkl.training.fit import fit
from oocmkl.training.prepare import budget
from oocmkl.training.prepare.labels import ROWS_AT_ONCE, Labels, smooth_loss
from oocmkl.training.prepare.shards import OneShard, Shard
from oocmkl.training.prepare.survey import Inputs, Survey
from oocmkl.training.settings import Settings


class Trial(NamedTuple):
    """A model on centres that stands for the one on all rows."""

    kernels: str | None
    rows: int
    centers: int  # for one task


QUICK, THOROUGH, SMALLEST = (
    Trial(None, 20_000, 300),
    Trial("auto", 40_000, 800),
    Trial("auto", 200, 20),
)
# The rows that are scored, a trial's gap, and the blocks of rows from which it learns its scales.
HELD_ROWS, TOLERANCE, LEARNING_BLOCKS = 30_000, 0.03, 2

# A model's gain is the loss of a constant less its own. The thorough trial follows if the quick one
# has this share of the binned kernels' gain, and at most this multiple of their loss.
CLOSE_GAIN, CLOSE_LOSS = 0.7, 2.5
# A trial's loss is lowered by this share of its gain, or of itself if that is less. Centres will
# have more rows, and the binned kernels were picked for how they did on these held-out rows.
ALLOWANCE = 0.1

# The search is still in memory, so the trials have this share of the budget.
MEMORY_SHARE = 0.2
# In a fit that cannot resume, they have this share of the time that is left. The rest must do for
# a fit on centres.
SHARE_OF_TIME = 0.15


class Losses(NamedTuple):
    """Mean losses on the same held-out rows."""

    constant: float
    binned: float
    centers: float

    @property
    def favour_centers(self) -> bool:
        gain = max(self.constant - self.centers, 0)
        return self.centers - ALLOWANCE * min(gain, self.centers) < self.binned

    @property
    def are_close(self) -> bool:
        has_gain = self.constant - self.centers >= CLOSE_GAIN * (self.constant - self.binned)
        return has_gain and self.centers <= CLOSE_LOSS * self.binned


def compare(
    survey: Survey, held_out: HeldOut, settings: Settings, context: Context
) -> Losses | None:
    """The losses, or None if no model on centres can be had from these rows, memory and time."""
    losses = None
    # A ValueError says that centres cannot serve, as when every column is left out of the encoding.
    with suppress(Stop, ValueError), _trial_context(context) as trials:
        most = trials.memory // 8 // max(int(survey.data.columns.row_bytes), 1)
        fitted, held = (
            held_out.fitted[: min(THOROUGH.rows, most)],
            held_out.held[: min(HELD_ROWS, most)],
        )
        sample = _Sample.of(survey, np.concatenate([fitted, held]), settings, trials)
        scored = np.arange(len(fitted), len(fitted) + len(held))
        binned = held_out.values[: len(held)]
        constant, loss = sample.constant_loss(scored), held_out.credit * sample.loss(scored, binned)
        for trial in QUICK, THOROUGH:
            values = binned.copy()  # which stay for a class that the trial has no row of
            sample.predict(trial, min(trial.rows, len(fitted)), scored, values)
            best = min(sample.loss(scored, values), np.inf if losses is None else losses.centers)
            losses = Losses(constant, loss, best)
            if losses.favour_centers or not losses.are_close:
                break
    context.check()
    return losses


def compile_trials(survey: Survey, settings: Settings, context: Context) -> None:
    """Run a trial on a few rows. Compiling cannot be stopped, so it must precede a timed search."""
    with suppress(ValueError), _trial_context(context) as trials:
        rows = np.linspace(0, len(survey.shards.whole) - 1, SMALLEST.rows).astype(np.int64)
        sample, places = _Sample.of(survey, np.unique(rows), settings, trials), np.arange(2)
        values = np.zeros((len(places), survey.labels.coding.n_tasks))
        for kernels in QUICK.kernels, THOROUGH.kernels:
            sample.predict(SMALLEST._replace(kernels=kernels), len(sample.values), places, values)


@contextmanager
def _trial_context(context: Context) -> Iterator[Context]:
    """A context with no workdir, which stops when `context` does."""
    memory = budget.FIXED + max(int(MEMORY_SHARE * context.memory), 2 * budget.LEAST_FREE)
    with open_context(min(memory, context.memory), context.threads) as trials:
        trials.cancelled = lambda: context.signalled is not None or context.cancelled()
        now, share = time.monotonic(), SHARE_OF_TIME if context.workdir is None else 1
        trials.deadline = now + share * (context.deadline - now)
        yield trials


@dataclass(frozen=True)
class _Sample:
    """Some rows in memory, encoded for centres."""

    data: Dataset
    values: np.ndarray  # as `Labels.read` gives them, and so are the weights
    weights: np.ndarray
    labels: Labels  # of all rows
    settings: Settings
    context: Context

    @classmethod
    def of(
        cls, survey: Survey, rows: np.ndarray, settings: Settings, context: Context
    ) -> "_Sample":
        ascending, places = np.unique(rows, return_inverse=True)
        parts = survey.shards.chain(partial(_labels_of, survey.labels, ascending))
        values, weights = (np.concatenate(part)[places] for part in zip(*parts, strict=True))
        # A copy makes no remarks on the encoding, which the final model may not use.
        data = replace(_taken(survey.data, rows), about_encoding=copy(survey.data.about_encoding))
        inputs, settings = on_centers(
            Inputs(data, Shard(data.source, values, weights)), settings, context
        )
        return cls(inputs.data, values, weights, survey.labels, settings, context)

    def predict(self, trial: Trial, n_rows: int, rows: np.ndarray, out: np.ndarray) -> None:
        """Fit the first `n_rows`, and write the decision values (rows, tasks) of `rows`."""
        settings = replace(
            self.settings,
            kernels=trial.kernels,
            n_centers=int(trial.centers / self.labels.coding.n_tasks ** (1 / 3)) + 1,
            tol=TOLERANCE,
            class_weight=None,
            workdir=None,
            max_time=None,
            verbose=False,
        )
        data = _taken(self.data, np.arange(n_rows))
        shards = OneShard(Shard(data.source, self.values[:n_rows], self.weights[:n_rows]))
        survey = Survey(Inputs(data, shards.whole), shards, Labels.of(shards, settings), False)
        if settings.chooses_kernels:
            settings = with_chosen_kernels(survey, settings, self.context, LEARNING_BLOCKS)
        (model,) = fit(survey, [settings], self.context)
        self.context.check()
        values = np.concatenate(list(model.decisions(_taken(self.data, rows), self.context)))
        if model.classes is None or out.shape[1] == 1:
            out[:] = values + self.labels.offset
        else:
            out[:, model.classes] = np.hstack([-values, values]) if values.shape[1] == 1 else values

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        return np.array(list(self.labels.coding.tasks(self.values[rows]))).T

    def loss(self, rows: np.ndarray, values: np.ndarray) -> float:
        """The mean loss of these rows at these decision values."""
        loss = smooth_loss(self.labels, self.settings)
        losses = loss.value(self._targets(rows), values - self.labels.offset).sum(axis=1)
        return float(np.average(losses, weights=self.weights[rows]))

    def constant_loss(self, rows: np.ndarray) -> float:
        """The loss of these rows at their mean."""
        mean = np.average(self._targets(rows), axis=0, weights=self.weights[rows])
        if smooth_loss(self.labels, self.settings).form.logistic:
            mean = 2 * np.arctanh(mean.clip(-1 + 1e-9, 1 - 1e-9))
        return self.loss(rows, np.tile(mean + self.labels.offset, (len(rows), 1)))


def _labels_of(
    labels: Labels, rows: np.ndarray, shard: Shard
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The labels and weights of those of the ascending `rows` that lie in the shard."""
    for span in spans(len(shard), ROWS_AT_ONCE):
        first = shard.first + span.start
        low, high = rows.searchsorted([first, shard.first + span.stop])
        if low < high:
            values, weights = labels.read(shard, span)
            yield values[rows[low:high] - first], weights[rows[low:high] - first]


def _taken(data: Dataset, rows: np.ndarray) -> Dataset:
    """These rows in memory. They are encoded when they are read, as one-hot columns are large."""
    return data.with_rows(
        lambda source: with_leaves(source, lambda leaf: as_source(take(leaf, rows)))
    )
