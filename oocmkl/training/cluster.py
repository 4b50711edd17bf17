"""The classes of a multiclass problem, trained side by side on the workers of a Dask cluster.

Each class goes in legs, and its state comes home after each. So the checkpoints are the caller's
as in any fit, and a worker that dies costs one leg.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from oocmkl.kernels.external import FromMatrix
from oocmkl.runtime.cluster import Flag, ended, send, worker_threads
from oocmkl.solvers.dual.duals import Dual
from oocmkl.solvers.dual.state import GroupState
from oocmkl.solvers.protocols import Zeros
from oocmkl.solvers.spg.state import WeightState
from oocmkl.storage.rows.store import MemoryRows, RowStore
from oocmkl.training import saved_state
from oocmkl.training.budget import Budget
from oocmkl.training.plan import Strategy
from oocmkl.training.problem import Problem, starting_weights
from oocmkl.training.run import Status
from oocmkl.training.settings import Settings
from oocmkl.training.time_slices import SharedInputs, Snapshot, TimeSlice, run_slice

if TYPE_CHECKING:
    from distributed import Client, Future

# A leg lasts one checkpoint interval, within these bounds. Each starts with empty caches, and
# the longest is also what a worker goes on for after the caller is killed.
SHORTEST_LEG, LONGEST_LEG = 1.0, 60.0

# Seconds that a stop waits for the legs to come home. Later ones are given up.
HALT_SECONDS = 3.0


def suits_cluster(problem: Problem, strategy: Strategy, n_tasks: int, settings: Settings) -> bool:
    """Whether the classes are independent, and have kernels to compute.

    Kernels that are read stay at home, where one reading serves all classes.
    """
    sources = problem.description.catalogue.bank.externals.values()
    reads = strategy.store or any(isinstance(source, FromMatrix) for source in sources)
    return n_tasks > 1 and not settings.shared_weights and not reads


class ClusterRun:
    """Stands in for a `Run` of all the classes."""

    def __init__(
        self,
        client: Client,
        problem: Problem,
        budget: Budget,
        dual: Dual,
        zeros: Zeros,
        settings: Settings,
    ) -> None:
        self.problem, self._client, self._dual, self._zeros = problem, client, dual, zeros
        path = problem.rows.path if isinstance(problem.rows, RowStore) else None
        sent = problem if path is None else replace(problem, rows=MemoryRows(np.empty((0, 0))))
        self._briefing = send(
            client, SharedInputs(sent, path, replace(settings, store="never"), budget)
        )
        self._leg_seconds = min(max(settings.checkpoint_every, SHORTEST_LEG), LONGEST_LEG)
        self._stop = Flag()
        self._running: dict[Future, int] = {}

        classes = range(len(dual.targets))
        self._beta, self._intercept = zeros(dual.targets.shape, float), np.zeros(len(classes))
        first = WeightState(starting_weights(problem, settings), ~problem.constant)
        self._weights = [
            _under("weights0.", saved_state.of_groups([first], [GroupState()])) for _ in classes
        ]
        self._layouts: list[Any] = [None for _ in classes]
        self._svms: list[dict[str, np.ndarray]] = [{} for _ in classes]  # all but beta
        self._standings = [Status(np.nan, np.nan, 0, 0, 0, 0.0, 0) for _ in classes]
        self._waiting, self._unfinished = list(classes), set(classes)

    @property
    def layout(self) -> Any:
        return {"classes": self._layouts}

    def resume(self, layout: Any, arrays: Mapping[str, np.ndarray]) -> None:
        self._beta[...], self._intercept[...] = arrays["svm.beta"], arrays["intercept"]
        if isinstance(layout, dict):
            self._layouts = list(layout["classes"])
        for k in range(len(self._beta)):
            self._keep(k, _under(f"weights{k}.", arrays), _under(f"class{k}.svm.", arrays))

    def start_from(self, beta: np.ndarray, weights: Sequence[np.ndarray]) -> None:
        self._beta[...] = beta
        for own, d in zip(self._weights, weights, strict=True):
            own["d"] = d

    @property
    def finished(self) -> bool:
        return not self._unfinished

    @property
    def sweeps(self) -> int:
        return sum(standing.sweep for standing in self._standings)

    def step(self) -> None:
        """Give every worker thread a leg, and wait a moment for those that end."""
        room = worker_threads(self._client) - len(self._running)
        for _ in range(min(room, len(self._waiting))):
            self._submit(self._waiting.pop(0))
        for future in ended(self._running):
            self._receive(future)

    def halt(self) -> None:
        """Call the running legs home."""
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
        arrays = {"svm.beta": self._beta, "intercept": self._intercept}
        for k, (weights, svm) in enumerate(zip(self._weights, self._svms, strict=True)):
            arrays |= _prefixed(f"weights{k}.", weights) | _prefixed(f"class{k}.svm.", svm)
        return arrays

    def standing(self) -> Status:
        gaps, objectives, _, solves, sweeps, swept, sets = zip(*self._standings, strict=True)
        return Status(
            gap=float(np.max(gaps)),
            objective=sum(objectives),
            support_vectors=int(np.count_nonzero(self._beta.any(axis=0))),
            svm_solves=sum(solves),
            sweep=max(sweeps),
            swept=sum(swept) / len(swept),
            working_sets=sum(sets),
        )

    def _submit(self, k: int) -> None:
        client, own = self._client, slice(k, k + 1)
        arrays = _prefixed("weights0.", self._weights[k]) | _prefixed("svm.", self._svms[k])
        baton = Snapshot(self._layouts[k], arrays | {"svm.beta": self._beta[own]})
        dual = self._dual._replace(targets=self._dual.targets[own])
        arguments = (self._briefing, send(client, (dual, baton)), self._leg_seconds, self._stop)
        self._running[client.submit(run_slice, *arguments, pure=False)] = k

    def _receive(self, future: Future) -> None:
        k = self._running.pop(future)
        leg: TimeSlice = future.result()
        self._layouts[k], arrays = leg.baton
        svm = _under("svm.", arrays)
        self._beta[k], self._intercept[k] = svm.pop("beta")[0], arrays["intercept"][0]
        self._keep(k, _under("weights0.", arrays), svm)
        self._standings[k] = leg.standing
        if leg.finished:
            self._unfinished.remove(k)
        else:
            self._waiting.append(k)

    def _keep(self, k: int, weights: dict[str, np.ndarray], svm: dict[str, np.ndarray]) -> None:
        """Take over a class's state, within the budget."""
        self._weights[k], self._svms[k] = {name: np.array(a) for name, a in weights.items()}, {}
        for name, values in svm.items():
            self._svms[k][name] = kept = self._zeros(values.shape, values.dtype)
            kept[...] = values


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {prefix + name: values for name, values in arrays.items()}
