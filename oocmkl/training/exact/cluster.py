"""The classes of a multiclass problem, trained side by side on the workers of a Dask cluster.

Each class goes in time slices, and its state comes home after each. So the checkpoints are the
caller's as in any fit, and a worker that dies costs one slice.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from oocmkl.runtime.cluster import Flag, ended, send, worker_threads
from oocmkl.solvers.dual.duals import Dual, make_feasible
from oocmkl.solvers.protocols import Solution, Zeros
from oocmkl.solvers.spg.state import WeightState
from oocmkl.storage.rows.store import MemoryRows, RowStore
from oocmkl.training.exact import saved_state
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.exact.time_slices import SharedInputs, Snapshot, TimeSlice, run_slice
from oocmkl.training.job.run import Run, Status
from oocmkl.training.prepare.problem import starting_weights
from oocmkl.training.settings import Settings

if TYPE_CHECKING:
    from distributed import Client, Future

# A slice lasts one checkpoint interval, within these bounds. Each starts with empty caches, and
# the longest is also what a worker goes on for after the caller is killed.
SHORTEST_SLICE, LONGEST_SLICE = 1.0, 60.0

# Seconds that a stop waits for the slices to come home. Later ones are given up.
HALT_SECONDS = 3.0


class ClusterRun(Run):
    def __init__(
        self,
        client: Client,
        problem: ExactProblem,
        budget: ExactBudget,
        dual: Dual,
        zeros: Zeros,
        settings: Settings,
    ) -> None:
        self.problem, self._client, self._dual, self._zeros = problem, client, dual, zeros
        path = problem.rows.path if isinstance(problem.rows, RowStore) else None
        sent = problem if path is None else replace(problem, rows=MemoryRows(np.empty((0, 0))))
        self._shared = send(client, SharedInputs(sent, path, settings, budget))
        self._seconds = min(max(settings.checkpoint_every, SHORTEST_SLICE), LONGEST_SLICE)
        self._stop = Flag()
        self._running: dict[Future, int] = {}

        classes = range(len(dual.targets))
        self._beta, d = zeros(dual.targets.shape, float), starting_weights(problem, settings)
        self._start([d for _ in classes])
        self._layouts: list[Any] = [None for _ in classes]
        self._statuses = [Status(len(problem.order), len(d)) for _ in classes]
        self._waiting, self._unfinished = list(classes), set(classes)

    @property
    def layout(self) -> Any:
        return {"classes": self._layouts}

    def resume(self, layout: Any, arrays: Mapping[str, np.ndarray]) -> None:
        if isinstance(layout, dict):
            self._layouts = list(layout["classes"])
        for k in range(len(self._beta)):
            saved_state.put_class(self._arrays, k, saved_state.take_class(arrays, k), self._zeros)

    def start_from(self, solution: Solution) -> None:
        self._beta[...] = solution.coefficients
        for k, beta in enumerate(self._beta):
            make_feasible(self._dual, k, beta)
        self._start(solution.weights)

    def _start(self, weights: Iterable[np.ndarray]) -> None:
        states = [WeightState(d, ~self.problem.constant) for d in weights]
        self._arrays = saved_state.of_start(self._beta, states)

    @property
    def finished(self) -> bool:
        return not self._unfinished

    @property
    def sweeps(self) -> int:
        return sum(status.sweep for status in self._statuses)

    def step(self) -> None:
        """Give every worker thread a slice, and wait a moment for those that end."""
        free = worker_threads(self._client) - len(self._running)
        for _ in range(min(free, len(self._waiting))):
            self._submit(self._waiting.pop(0))
        for future in ended(self._running):
            self._receive(future)

    def halt(self) -> None:
        """Call the running slices home."""
        if not self._running:
            return
        self._stop.raise_it()
        deadline = time.monotonic() + HALT_SECONDS
        while self._running and time.monotonic() < deadline:
            for future in ended(self._running):
                if future.status == "finished":
                    self._receive(future)
                else:
                    del self._running[future]
        self._client.cancel(list(self._running))

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(self._arrays)

    def status(self) -> Status:
        each = self._statuses
        return replace(
            each[0],
            gap=float(np.max([own.gap for own in each])),
            objective=sum(own.objective for own in each),
            support_vectors=int(np.count_nonzero(self._beta.any(axis=0))),
            solves=sum(own.solves for own in each),
            sweep=max(own.sweep for own in each),
            swept=sum(own.swept for own in each) / len(each),
            working_sets=sum(own.working_sets for own in each),
        )

    def _submit(self, k: int) -> None:
        snapshot = Snapshot(self._layouts[k], saved_state.take_class(self._arrays, k))
        dual = self._dual.only(k)
        arguments = (self._shared, send(self._client, (dual, snapshot)), self._seconds, self._stop)
        self._running[self._client.submit(run_slice, *arguments, pure=False)] = k

    def _receive(self, future: Future) -> None:
        k = self._running.pop(future)
        result: TimeSlice = future.result()
        self._layouts[k], self._statuses[k] = result.snapshot.layout, result.status
        saved_state.put_class(self._arrays, k, result.snapshot.arrays, self._zeros)
        if result.finished:
            self._unfinished.remove(k)
        else:
            self._waiting.append(k)
