"""The greedy search of the bank of binned kernels, as a `Run` that can stop and resume.

Each round scores some candidates on held-out rows, and adds the best to the margins, as boosting
does. A trial ends when more kernels no longer pay. By then its fitted rows are partly memorized, so
the next trial starts afresh on another fold. The trials' kernels are averaged.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.binned.keys import Cuts
from oocmkl.model.binned.coding import Coding
from oocmkl.model.binned.model import cuts_in, cuts_to_arrays
from oocmkl.training.binned.boosting import Booster
from oocmkl.training.binned.cluster import ClusterScorer
from oocmkl.training.binned.plan import MOST_PICKS, BinnedPlan
from oocmkl.training.binned.proposals import Candidate, Proposer
from oocmkl.training.binned.rows import TRAILER, ShuffledRows, weights_of
from oocmkl.training.binned.run import BinnedStatus
from oocmkl.training.binned.splits import FOLDS, PERIOD_FOLD, Splitter
from oocmkl.training.binned.targets import BinnedTargets
from oocmkl.training.job.codec import Arrays, Codec
from oocmkl.training.job.run import Run
from oocmkl.training.prepare.survey import Inputs

# The candidates of a round; the best of the last round's that are among them; and those that may
# be parents. More candidates find better kernels, at a cost in proportion.
CANDIDATES, SCORED_AGAIN, RUNNERS_UP = 16, 2, 8
# A pick's chance to be a parent falls over about so many rounds.
PARENT_ROUNDS = 12
# A trial ends when so many rounds each gained less than a share of the held-out loss, or less than
# the best of a round gains on pure noise, in nats.
PATIENCE, LEAST_SHARE, NOISE_NATS = 12, 1e-3, 3.0
# The most picks of one trial. No trial on stretches begins once there are so many: in a file
# without an order, and in one with.
MOST_IN_TRIAL, ENOUGH, ENOUGH_IF_ORDERED = 160, 120, 90
# Kernels times rows. Above the first, each kernel costs much and one trial is steady enough, so no
# more begin on stretches. Above the second, the trial on random rows is left out too.
COSTLY, TOO_COSTLY = 2.5e8, 1e9
# A kernel's scale is this share of the one that scored best, which is taken to be at most the
# second.
SCALE_SHARE, MOST_SCALE = 0.15, 0.5
# Rows in which a feature's distinct values are counted.
COUNTED_ROWS = 1 << 16
# The share of `max_time` that a search may take when it cannot resume.
SHARE_OF_TIME = 0.4


@dataclass
class SearchState:
    picks: list[Candidate] = field(default_factory=list)  # of all trials
    runners_up: list[Candidate] = field(default_factory=list)
    trial_starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))  # in `picks`
    at_random: bool = False  # whether the trial in hand holds out random rows
    losses: np.ndarray = field(default_factory=lambda: np.empty(0))  # after each of its rounds
    merits: np.ndarray = field(default_factory=lambda: np.empty(0))  # of each feature, so far
    first_loss: float = np.nan  # the first trial's last, for each unit of weight
    finished: bool = False


STATE = Codec.plain("trial_starts", "at_random", "losses", "merits", "first_loss", "finished")


class BinSearch(Run):
    layout, sweeps = "search", 0

    def __init__(
        self,
        rows: ShuffledRows,
        coding: Coding,
        targets: BinnedTargets,
        plan: BinnedPlan,
        context: Context,
        model_arrays: Callable[["BinSearch"], dict[str, np.ndarray]],
        inputs: Inputs,
    ) -> None:
        """`model_arrays` makes a model of the picks so far, for a checkpoint or a stop."""
        self.rows, self.coding, self.targets, self.plan = rows, coding, targets, plan
        self.context, self._model_arrays, self._inputs = context, model_arrays, inputs
        self.state, self.held_out, self.has_worked = SearchState(), "", False
        self.state.merits = np.zeros(len(coding.features))
        self._booster: Booster | None = None
        # A fit that cannot resume must leave time for the solve.
        self._deadline, left = np.inf, context.deadline - time.monotonic()
        if context.workdir is None:
            self._deadline = time.monotonic() + SHARE_OF_TIME * left

    @cached_property
    def records(self) -> np.ndarray:
        return self.rows.sample(self.plan.searched_rows)

    @property
    def _is_date(self) -> np.ndarray:
        """A mask of the features that hold a date's own value, unless there is no other."""
        is_date = np.isfinite(self.coding.bounds[:, 1])
        return is_date & ~is_date.all()

    @cached_property
    def splitter(self) -> Splitter:
        date, inputs = next(iter(np.flatnonzero(self._is_date).tolist()), None), self._inputs
        classified = self.targets.signs is not None
        return Splitter(self.records, classified, date, inputs.groups, inputs.times)

    @cached_property
    def _proposer(self) -> Proposer:
        codes = self.records[:COUNTED_ROWS, :-TRAILER].T
        n_values = np.array([len(np.unique(of_feature)) for of_feature in codes])
        # Where most values are distinct, more rows will have more of them.
        n_values[n_values > codes.shape[1] / 2] = len(self.records)
        return Proposer(self.coding, n_values, len(self.records))

    @property
    def finished(self) -> bool:
        return self.state.finished

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    @property
    def _trial_picks(self) -> list[Candidate]:
        return self.state.picks[self.state.trial_starts[-1] :]

    @property
    def _fold(self) -> int | None:
        return None if self.state.at_random else len(self.state.trial_starts) - 1

    @cached_property
    def _cluster(self) -> ClusterScorer | None:
        return ClusterScorer.of(self.records, self.splitter, self.targets, self.plan, self.context)

    def _scored(self, candidates: list[Candidate]) -> list[Candidate]:
        # The sample is sent first, so that its pickle is freed before the booster is built.
        cluster, booster = self._cluster, self._resumed_booster()
        if cluster is None:
            return self.context.workers.map(booster.scored, candidates)
        results = cluster.scored(candidates, self._fold, self._trial_picks)
        pairs = zip(results, candidates, strict=True)
        return [result or booster.scored(candidate) for result, candidate in pairs]

    def _resumed_booster(self) -> Booster:
        if self._booster is None:
            parts = self.splitter.parts(self._fold)
            booster = Booster(self.records, parts, self.targets, self.plan.search_bits)
            for pick in self._trial_picks:
                self.context.check()
                booster.add(pick, self.context.workers)
            self._booster = booster
        return self._booster

    def _candidates(self) -> list[Candidate]:
        state, picks = self.state, self._trial_picks
        trial, rounds = len(state.trial_starts), len(state.losses)
        random = np.random.default_rng([self.rows.shuffle.seed, trial, rounds])
        allowed = ~(self._is_date & (self._fold == PERIOD_FOLD))
        if not rounds:
            return self._proposer.singles(allowed, random)
        chances = 1 / (1 + np.arange(len(picks))[::-1] / PARENT_ROUNDS) ** 2
        chances = np.append(chances, np.full(len(state.runners_up), 0.5))
        return state.runners_up[:SCORED_AGAIN] + self._proposer.children(
            picks + state.runners_up,
            chances,
            state.merits,
            allowed,
            CANDIDATES - SCORED_AGAIN,
            random,
        )

    def step(self) -> None:
        """One round."""
        candidates = sorted(self._candidates(), key=lambda each: -each.bins)  # The slowest first.
        scored = self._scored(candidates)
        state, booster = self.state, self._resumed_booster()
        best, *others = sorted(scored, key=lambda each: -each.gain)
        for each in [best] if len(state.losses) else scored:
            state.merits[[cut.feature for cut in each.cuts]] += max(each.gain, 0) / len(each.cuts)
        state.runners_up, self.has_worked = others[:RUNNERS_UP], True
        if best.gain > 0 or not self._trial_picks:
            state.picks.append(best)
            booster.add(best, self.context.workers)
        loss, noise = booster.held_out()
        state.losses = losses = np.append(state.losses, loss)
        recent = (losses[-1 - PATIENCE] - loss) / PATIENCE if len(losses) > PATIENCE else np.inf
        is_full = len(self._trial_picks) >= MOST_IN_TRIAL or len(state.picks) >= MOST_PICKS
        if (
            is_full
            or self.is_out_of_time
            or not recent > max(LEAST_SHARE * loss, NOISE_NATS * noise)
        ):
            self._end_trial(booster)

    def _end_trial(self, booster: Booster) -> None:
        state, count = self.state, len(self.state.trial_starts)
        self.held_out, self._booster, is_ordered = booster.score(), None, self.splitter.is_ordered
        if count == 1:
            state.first_loss = state.losses[-1] / booster.held_weight
        enough = count == FOLDS or len(state.picks) >= (ENOUGH_IF_ORDERED if is_ordered else ENOUGH)
        enough &= count >= self.splitter.least_trials
        cost = len(state.picks) * len(self.rows)
        enough, wants_random = enough or cost > COSTLY, is_ordered and cost <= TOO_COSTLY
        if state.at_random or self.is_out_of_time or (enough and not wants_random):
            state.finished = True
            return
        state.trial_starts = np.append(state.trial_starts, len(state.picks))
        state.at_random, state.losses, state.runners_up = enough, np.empty(0), []
        state.merits = np.zeros(len(state.merits))

    def kernels(self) -> tuple[list[Cuts], np.ndarray]:
        """The distinct picks; and their scales from the trials on stretches, and from the other."""
        state, scales = self.state, dict[Cuts, list[float]]()
        picks = state.picks or [
            self._proposer.singles(~self._is_date, np.random.default_rng(0))[0]._replace(scale=1)
        ]
        for place, pick in enumerate(picks):
            at_random = state.at_random and place >= state.trial_starts[-1]
            scales.setdefault(pick.cuts, [0.0, 0.0])[int(at_random)] += min(pick.scale, MOST_SCALE)
        trials = max(1, int((state.trial_starts < len(picks)).sum()))
        mean_weight = float(weights_of(self.records).mean(dtype=float))
        return list(scales), SCALE_SHARE / trials / mean_weight * np.array(list(scales.values())).T

    def halt(self) -> None:
        """Nothing runs between two steps."""

    def release(self) -> None:
        """Free the sample, to make room for the solve. It is drawn again if it is needed."""
        if cluster := vars(self).pop("_cluster", None):
            cluster.release()
        for name in "records", "splitter":
            vars(self).pop(name, None)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = self._model_arrays(self) | STATE.pack(self.state, "search.")
        for name in "picks", "runners_up":
            candidates = getattr(self.state, name)
            arrays |= cuts_to_arrays([each.cuts for each in candidates], f"search.{name}.")
            arrays[f"search.{name}"] = np.array([each[1:] for each in candidates], float)
        return arrays

    def resume(self, layout: Any, arrays: Arrays) -> None:
        def candidates(name: str) -> list[Candidate]:
            pairs = zip(
                cuts_in(arrays, f"search.{name}."), arrays[f"search.{name}"].tolist(), strict=True
            )
            return [Candidate(cuts, *rest) for cuts, rest in pairs]

        lists = candidates("picks"), candidates("runners_up")
        self.state = SearchState(*lists, **STATE.unpack(arrays, "search."))

    def status(self) -> BinnedStatus:
        if self._booster is not None:
            self.held_out = self._booster.score()
        count = len(self.state.picks)
        return BinnedStatus(len(self.rows), count, held_out=self.held_out, searching=True)
