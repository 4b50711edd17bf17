"""Short solves on part of the sample, which set the common factor of a search's scales.

The factor plays the part of C. The solves also show whether the kernels that were picked on random
rows harm the rows of unseen groups, and leave them out if so.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oocmkl.kernels.binned.keys import Cuts, by_feature, features_of
from oocmkl.runtime.spans import spans
from oocmkl.solvers.binned.ascent import add_decisions
from oocmkl.training.binned.indexing import build_index
from oocmkl.training.binned.rows import NUMBER, ShuffledRows, labels_in, weights_of
from oocmkl.training.binned.run import BinnedRun, coefficients_of
from oocmkl.training.binned.search import BinSearch
from oocmkl.training.settings import Settings

# The factors, which are tried in turn. A solve takes longer at each, so one must lower the held-out
# loss by the given share.
FACTORS, LEAST_GAIN = (0.25, 0.6, 1.4, 3.2), (0, 0, 0.002, 0.015)
PASSES, MOST_FITTED, MOST_HELD = 2, 120_000, 60_000
# The kernels from random rows stay unless they raise the loss on stretches by this share.
MOST_HARM = 0.005


class HeldOut(NamedTuple):
    """How the kernels did on held-out rows, for a comparison with another method."""

    fitted: np.ndarray  # row numbers in X, in random order
    held: np.ndarray
    values: np.ndarray  # the held-out rows' decision values (rows, tasks)
    credit: float  # the share of their loss that is left with the search's larger sample


class Pilot:
    def __init__(self, search: BinSearch, kernels: list[Cuts], settings: Settings) -> None:
        (fitted, held), records, plan = search.splitter.parts(0), search.records, search.plan
        # The sample is in hand too, so the pilot has half of the usual room.
        plan = replace(plan, n_rows=min(len(fitted), MOST_FITTED, plan.searched_rows), halved=True)
        self.fitted, self.held = records[fitted[: plan.n_rows]], records[held[:MOST_HELD]]
        rows = ShuffledRows.in_memory(self.fitted, plan.window_rows, search.rows.shuffle.seed)
        index, ones = (
            build_index(rows, kernels, plan, search.context.workers),
            np.ones(len(kernels)),
        )
        self.run = BinnedRun(
            rows, index, ones, ones, search.targets, plan, replace(settings, C=1.0), search.context
        )
        self._window_rows = plan.window_rows

    def held_out(self, scales: np.ndarray) -> tuple[float, np.ndarray]:
        """Go on at these scales.

        Returns the mean held-out loss, and those rows' decision values.
        """
        run, targets = self.run, self.run.targets
        run.rescale(scales)
        run.ascend(PASSES)
        table = coefficients_of(
            run.state.sums, run.index.slot_starts, scales[:, None], targets.n_tasks
        )
        values = np.tile(targets.intercepts, (len(self.held), 1))

        def predict(span: slice) -> None:
            codes = by_feature(self.held[span], features_of(run.index.kernels))
            add_decisions(run.index.slots(codes), table, values[span])

        run.context.workers.map(predict, spans(len(values), self._window_rows))
        y = np.hstack(list(targets.by_table(labels_in(self.held))))[:, : targets.n_tasks]
        losses = targets.loss.value(y, values).sum(axis=1)
        return float(np.average(losses, weights=weights_of(self.held))), values


def tuned(search: BinSearch, settings: Settings) -> tuple[list[Cuts], np.ndarray, HeldOut | None]:
    """The search's kernels and their scales. Without time or rows for a pilot, the factor is 1."""
    kernels, (of_stretches, of_random) = search.kernels()
    scales, targets = of_stretches + of_random, search.targets
    if search.is_out_of_time or not all(map(len, search.splitter.parts(0))):
        return kernels, scales, None
    pilot = Pilot(search, kernels, settings)
    pilot.held_out(FACTORS[0] * scales)  # A solve from zero needs more passes than the later ones.
    loss, values = pilot.held_out(FACTORS[0] * scales)
    if of_random.any():
        plain_loss, plain_values = pilot.held_out(FACTORS[0] * of_stretches)
        if loss > (1 + MOST_HARM) * plain_loss:
            scales, loss, values = of_stretches, plain_loss, plain_values
    best = FACTORS[0]
    for factor, least in zip(FACTORS[1:], LEAST_GAIN[1:], strict=True):
        trial_loss, trial_values = pilot.held_out(factor * scales)
        if not trial_loss < (1 - least) * loss:
            break
        best, loss, values = factor, trial_loss, trial_values
    comparable = targets.signs is None or (targets.loss.form.logistic and targets.n_tasks <= 8)
    credit = min(1.0, search.state.first_loss / loss) if comparable and loss > 0 else 1.0
    fitted, held = (records[:, NUMBER].astype(np.int64) for records in (pilot.fitted, pilot.held))
    held_out = HeldOut(fitted, held, targets.offset + targets.unit * values, credit)
    return [kernels[k] for k in np.flatnonzero(scales)], best * scales[scales > 0], held_out
