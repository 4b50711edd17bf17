"""The candidates of a search: small changes to kernels that have done well."""

import math
from typing import NamedTuple

import numpy as np

from oocmkl.kernels.binned.keys import MOST_BINS, RANKS, Cut, Cuts
from oocmkl.model.binned.coding import Coding

# How often each kind of change is tried.
CHANGES = {"add": 0.22, "drop": 0.12, "swap": 0.14, "pitch": 0.24, "shift": 0.1, "fresh": 0.18}
# The most features in a kernel, and the most bins with which one joins a kernel of several.
MOST_FEATURES, MOST_JOINING_BINS = 12, 24
# A feature may have so many bins for each of its distinct values, since they are not evenly spaced.
BINS_PER_VALUE = 4
# The share of draws in which every feature has the same chance, however little it has gained.
EXPLORING = 0.5
# A table of the search has this many places for each bin that is expected, so that few collide.
PLACES_PER_BIN = 5


class Candidate(NamedTuple):
    cuts: Cuts
    bins: float  # in use among the fitted rows: expected, and once it is scored, counted
    scale: float = 0.0  # the best
    gain: float = 0.0

    def bits(self, most: int) -> int:
        return int(np.clip(np.ceil(np.log2(PLACES_PER_BIN * max(self.bins, 64))), 1, most))


class Proposer:
    def __init__(self, coding: Coding, n_values: np.ndarray, n_rows: int) -> None:
        """`n_values` are each feature's distinct codes among the `n_rows` that are fitted."""
        self._ranked = np.array([feature.ranked for feature in coding.features])
        self._n_values, self._n_rows = n_values, n_rows
        self._most_bins = np.minimum(BINS_PER_VALUE * n_values, MOST_BINS)

    def _cells(self, cuts: Cuts) -> float:
        """The most bins that a kernel can have."""
        sizes = (
            min(cut.bins + 2, self._n_values[cut.feature])
            if self._ranked[cut.feature]
            else self._n_values[cut.feature]
            for cut in cuts
        )
        return float(math.prod(map(float, sizes)))

    def _cut(self, feature: int, bins: float, random: np.random.Generator) -> Cut:
        if not self._ranked[feature]:
            return Cut(feature, 1, 0)
        count = min(max(round(bins), 1), self._most_bins[feature])
        return Cut(feature, int(count), int(random.integers(RANKS)))

    def _candidate(self, cuts: list[Cut], parent: Candidate | None = None) -> Candidate:
        bins = cells = self._cells(kernel := tuple(sorted(cuts)))
        if parent is not None:  # Columns are related, so most cells stay empty.
            bins = min(cells, parent.bins * max(1, cells / self._cells(parent.cuts)) ** 0.7)
        return Candidate(kernel, min(bins, self._n_rows))

    def singles(self, allowed: np.ndarray, random: np.random.Generator) -> list[Candidate]:
        """Each feature of the mask alone."""
        features = np.flatnonzero(allowed).tolist()
        return [self._candidate([self._cut(j, 8, random)]) for j in features]

    def children(
        self,
        parents: list[Candidate],
        chances: np.ndarray,
        merits: np.ndarray,
        allowed: np.ndarray,
        count: int,
        random: np.random.Generator,
    ) -> list[Candidate]:
        """`merits` says how much each feature has gained so far."""
        liking = (np.sqrt(merits) + 1e-30) * allowed
        liking = EXPLORING * allowed / allowed.sum() + (1 - EXPLORING) * liking / liking.sum()
        kinds = random.choice(list(CHANGES), count, p=list(CHANGES.values()))
        drawn = random.choice(len(parents), count, p=chances / chances.sum())
        features = random.choice(len(liking), (count, 4), p=liking).tolist()
        return [
            self._changed(parents[parent], kind, options, random)
            for parent, kind, options in zip(drawn, kinds, features, strict=True)
        ]

    def _changed(
        self, parent: Candidate, kind: str, options: list[int], random: np.random.Generator
    ) -> Candidate:
        def new_cut(feature: int, most: float) -> Cut:
            return self._cut(
                feature,
                1.5 * (min(most, self._most_bins[feature]) / 1.5) ** random.random(),
                random,
            )

        if kind == "fresh":
            features = set(options[: 1 + (random.random() < 0.5)])
            most = (
                MOST_BINS ** random.random()
                if len(features) > 1
                else MOST_BINS ** random.uniform(0.2, 1)
            )
            return self._candidate([new_cut(feature, max(most, 4)) for feature in features])
        cuts = [self._cut(cut.feature, cut.bins, random) for cut in parent.cuts]
        unused = [j for j in options if all(j != cut.feature for cut in cuts)]
        ranked = [place for place, cut in enumerate(cuts) if self._ranked[cut.feature]]
        if (kind == "drop" and len(cuts) > 1) or (kind == "swap" and unused):
            cuts.pop(random.integers(len(cuts)))
        if kind in ("add", "swap") and unused and len(cuts) < MOST_FEATURES:
            cuts.append(
                new_cut(unused[0], MOST_JOINING_BINS if random.random() < 0.8 else MOST_BINS)
            )
        elif kind != "shift" and len(cuts) == len(parent.cuts) and ranked:
            factor, every = (
                2 ** (random.choice([-1, 1]) * random.uniform(0.5, 2)),
                random.random() < 0.25,
            )
            for place in ranked if every else [ranked[random.integers(len(ranked))]]:
                bins = cuts[place].bins * factor ** (1 / np.sqrt(len(ranked)) if every else 1)
                cuts[place] = self._cut(cuts[place].feature, bins, random)
        return self._candidate(cuts, parent)
