"""Scoring a search's candidates on the workers of a Dask cluster.

Each worker gets the sample once. A task names the trial's picks so far, and the worker replays
those that it has not seen. So any worker can run any task, and gets the caller's own result.
"""

from __future__ import annotations

import operator
import threading
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from oocmkl.context import Context, log
from oocmkl.runtime.cluster import active_client, has_room, worker_threads
from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.runtime.shared import BuiltOnWorker, Shared
from oocmkl.runtime.workers import Workers
from oocmkl.training.binned.boosting import Booster
from oocmkl.training.binned.plan import SEARCH_ARRAYS, BinnedPlan
from oocmkl.training.binned.proposals import Candidate
from oocmkl.training.binned.splits import Splitter
from oocmkl.training.binned.targets import BinnedTargets

if TYPE_CHECKING:
    from distributed import Client


# A round on a smaller sample takes less time than its trip to the workers.
LEAST_ROWS = 200_000
# For each row, the indices and temporaries with which a `Booster` is built.
BUILDING_BYTES = 48


class Replica:
    """A worker's copy of the search."""

    def __init__(
        self, records: np.ndarray, splitter: Splitter, targets: BinnedTargets, bits: int
    ) -> None:
        self._records, self._splitter, self._targets, self._bits = records, splitter, targets, bits
        self._booster: Booster | None = None
        self._fold: int | None = None
        self._picks: list[Candidate] = []
        self._lock = threading.Lock()

    def after(self, fold: int | None, picks: list[Candidate]) -> Booster:
        """The booster of the trial that holds out this fold, once it has made these picks."""
        with self._lock:
            is_behind = fold == self._fold and picks[: len(self._picks)] == self._picks
            if self._booster is None or not is_behind:
                self._booster, self._fold, self._picks = None, fold, []  # Never hold two.
                parts = self._splitter.parts(fold)
                self._booster = Booster(self._records, parts, self._targets, self._bits)
            for pick in picks[len(self._picks) :]:
                self._booster.add(pick, Workers())
                self._picks.append(pick)
            return self._booster


@dataclass(frozen=True)
class ClusterScorer:
    client: Client
    context: Context
    replica: Shared[Replica]
    fits: partial[bool]  # whether the worker that calls it has room for a replica

    @classmethod
    def of(
        cls,
        records: np.ndarray,
        splitter: Splitter,
        targets: BinnedTargets,
        plan: BinnedPlan,
        context: Context,
    ) -> ClusterScorer | None:
        """None without a cluster, or if the sample is too small or too large for its workers."""
        if len(records) < LEAST_ROWS or (client := active_client()) is None:
            return None
        width, bits = plan.searched_tasks, plan.search_bits
        held = 2 * records.nbytes + len(records) * (4 * SEARCH_ARRAYS * width + BUILDING_BYTES)
        fits = partial(has_room, held, 8 * width << bits)
        if not all(ClusterExecutor(client, context.check).on_each_worker(fits)):
            log.warning(
                "The search's sample does not fit a third of a Dask worker's memory_limit, so the "
                "search runs in this process. Raise that limit, or lower `memory`."
            )
            return None
        built = BuiltOnWorker(
            Replica, records=records, splitter=splitter, targets=targets, bits=bits
        )
        scorer = cls(client, context, Shared(client, built), fits)
        context.stack.callback(scorer.release)
        return scorer

    def scored(
        self, candidates: list[Candidate], fold: int | None, picks: list[Candidate]
    ) -> list[Candidate | None]:
        """The candidates in their order, from a task for each worker thread.

        None stands for one that went to a worker which joined later, with too little memory.
        """
        count = min(max(1, worker_threads(self.client)), len(candidates))
        task = partial(_scored, self.replica, self.fits, fold, picks)
        # As partials, which Dask does not search for futures.
        futures = self.client.map(
            operator.call,
            [partial(task, candidates[first::count]) for first in range(count)],
            key="oocmkl-candidates",
            pure=False,
        )
        ClusterExecutor(self.client, self.context.check).wait(futures)
        scored: list[Candidate | None] = [None] * len(candidates)
        for first, results in enumerate(self.client.gather(futures)):
            scored[first::count] = results
        return scored

    def release(self) -> None:
        self.replica.release(everywhere=True)


def _scored(
    replica: Shared[Replica],
    fits: partial[bool],
    fold: int | None,
    picks: list[Candidate],
    candidates: list[Candidate],
) -> list[Candidate | None]:
    if not fits():
        return [None] * len(candidates)
    with Workers():  # which keeps BLAS to one thread
        booster = replica.get().after(fold, picks)
        return [booster.scored(candidate) for candidate in candidates]
