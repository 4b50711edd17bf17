"""The classes of a multiclass problem, trained side by side on the workers of a Dask cluster.

Each class is trained in time slices, and its state returns to the caller after each. So the caller
writes the checkpoints as in any fit, and a worker that dies costs one slice.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from oocmkl.runtime.cluster import StopSignal, ended, send, worker_threads
from oocmkl.runtime.shared import Shared
from oocmkl.solvers.dual.duals import Dual, make_feasible
from oocmkl.solvers.protocols import Solution, Zeros
from oocmkl.solvers.spg.state import WeightState
from oocmkl.storage.rows.store import MemoryRows, RowStore
from oocmkl.training.exact import saved_state
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.exact.time_slices import SliceInputs, Snapshot, TimeSlice, run_slice
from oocmkl.training.job.run import Run, Status
from oocmkl.training.prepare.problem import starting_weights
from oocmkl.training.settings import Settings

if TYPE_CHECKING:
    from distributed import Client, Future

# A slice lasts one checkpoint interval, within these bounds. Each starts with empty caches, and
# the longest is also what a worker goes on for after the caller is killed.
SHORTEST_SLICE, LONGEST_SLICE = 1.0, 60.0

# Seconds that a stop waits for the slices to return. Later ones are given up.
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
        self._inputs = SliceInputs(sent, path, settings, budget)
        self._shared: Shared[SliceInputs] | None = None  # from the first slice until `halt`
        self._seconds = min(max(settings.checkpoint_every, SHORTEST_SLICE), LONGEST_SLICE)
        self._stop = StopSignal()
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
        """Stop the running slices, and free the workers' memory."""
        try:
            if self._running:
                self._stop_slices()
        finally:
            if self._shared is not None:
                self._shared.release(everywhere=True)
                self._shared = None

    def _stop_slices(self) -> None:
        """Keep the states of the slices that return in time, and cancel the others."""
        self._stop.set()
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
        statuses = self._statuses
        return replace(
            statuses[0],
            gap=float(np.max([status.gap for status in statuses])),
            objective=sum(status.objective for status in statuses),
            support_vectors=int(np.count_nonzero(self._beta.any(axis=0))),
            solves=sum(status.solves for status in statuses),
            sweep=max(status.sweep for status in statuses),
            swept=sum(status.swept for status in statuses) / len(statuses),
            working_sets=sum(status.working_sets for status in statuses),
        )

    def _submit(self, k: int) -> None:
        self._shared = self._shared or Shared(self._client, self._inputs)
        snapshot = Snapshot(self._layouts[k], saved_state.take_class(self._arrays, k))
        start = send(self._client, (self._dual.only(k), snapshot))
        future = self._client.submit(
            run_slice, self._shared, start, self._seconds, self._stop, pure=False
        )
        self._running[future] = k

    def _receive(self, future: Future) -> None:
        k = self._running.pop(future)
        result: TimeSlice = future.result()
        self._layouts[k], self._statuses[k] = result.snapshot.layout, result.status
        saved_state.put_class(self._arrays, k, result.snapshot.arrays, self._zeros)
        if result.finished:
            self._unfinished.remove(k)
        else:
            self._waiting.append(k)
