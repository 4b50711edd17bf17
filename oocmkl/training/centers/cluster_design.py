"""The solver's `Design`, with its passes on the workers of a Dask cluster."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.centers.base_kernel import BaseKernel
from oocmkl.kernels.centers.matrix import CenterMatrix
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.model.description import Description
from oocmkl.model.scaling import Scaler
from oocmkl.runtime.shared import BuiltOnWorker, Shared
from oocmkl.runtime.spans import spans
from oocmkl.solvers.primal.sums import N_TOTALS
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers import design, plan
from oocmkl.training.centers.design import DataFit, SampleDesign
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.solving import Centers
from oocmkl.training.centers.stream import LabelledBlock
from oocmkl.training.cluster.shards import ClusterShards, worker_memory
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.shards import Shard

# Rough seconds that Dask spends on a task. Blocks last the geometric mean of this and of the pass,
# since short ones pay it more often and long ones leave workers idle at the end.
TASK_SECONDS = 2e-3


class ClusterDesign(SampleDesign):
    """A design whose passes run on the workers. Early stages on the sample run in this process."""

    def __init__(
        self,
        problem: CenterProblem,
        centers: Centers,
        datafit: DataFit,
        shards: ClusterShards,
        context: Context,
    ) -> None:
        matrix = centers.matrix(problem, context)
        n_rows, memory = problem.labels.n_weighted, problem.plan.work_memory
        super().__init__(matrix, datafit, problem.sample, n_rows, context.workers, memory)
        model = BuiltOnWorker(
            _worker_model,
            description=problem.description,
            traits=problem.traits,
            kernels=centers.kernels,
            factors=centers.factors,
            rows=matrix.centers.read(0, matrix.size),
            sizes=centers.sizes,
            labels=problem.labels,
            datafit=datafit,
        )
        self._shards, self._model = shards, Shared[_WorkerModel](shards.client, model)
        self._pass: Generator[_Sums, None, None] | None = None
        # The `n_rows`, first row and coefficients of the call that would continue that pass.
        self._next: tuple[int, int, np.ndarray] | None = None
        context.stack.callback(self.release)

    def reads_sample(self, n_rows: int) -> bool:
        return n_rows <= self.n_sampled and n_rows < self.n_rows

    def advance(
        self, n_rows: int, done: float, tasks: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, float]:
        if self.reads_sample(n_rows):
            return super().advance(n_rows, done, tasks, coefficients)
        n, expected, self._next = len(self._shards.whole), self._next, None
        start = round(done * n)
        continues = expected and expected[:2] == (n_rows, start) and expected[2] is coefficients
        if self._pass is None or not continues:
            self.halt()
            self._pass = self._begin(n_rows / self.n_rows, start, tasks, coefficients)
        group = next(self._pass)
        self.workers.profile["pass_pairs"] += group.rows * self.matrix.size
        if group.stop == n:
            self.halt()
        self._next = n_rows, group.stop, coefficients
        return group.sums, group.stop / n

    def block_rows(self, n_rows: int, share: float, n_tasks: int) -> int:
        """The rows in a block, for a pass that reads `n_rows` and computes `share` of them."""
        row_seconds = share * self.row_seconds(n_tasks) + plan.ROW_SECONDS
        return max(int(math.sqrt(TASK_SECONDS * n_rows / row_seconds)), design.LEAST_BLOCK)

    def _begin(
        self, share: float, start: int, tasks: np.ndarray, coefficients: np.ndarray
    ) -> Generator["_Sums", None, None]:
        block_rows = self.block_rows(len(self._shards.whole), share, len(tasks))
        edges = self._shards.placement.edges_for(block_rows)
        work = _PassWork(self._model, share, tasks, coefficients, self.row_bytes(len(tasks)))
        return self._shards.partial_sums(work, _Sums.merge, np.append(start, edges[edges > start]))

    def halt(self) -> None:
        if self._pass is not None:
            self._pass.close()
        self._pass = None

    def release(self) -> None:
        self.halt()
        self._model.release(everywhere=True)


class _Sums(NamedTuple):
    """The result of a pass on consecutive blocks."""

    sums: np.ndarray
    rows: int  # how many were added
    stop: int  # the row after the last block

    def merge(self, later: "_Sums") -> "_Sums":
        return _Sums(self.sums + later.sums, self.rows + later.rows, later.stop)


class _WorkerModel(NamedTuple):
    """What a worker keeps for all passes on one set of centres."""

    matrix: CenterMatrix
    scaler: Scaler
    labels: Labels
    datafit: DataFit


def _worker_model(
    description: Description,
    traits: Traits,
    kernels: np.ndarray,
    factors: np.ndarray | None,
    rows: np.ndarray,
    sizes: np.ndarray,
    labels: Labels,
    datafit: DataFit,
) -> _WorkerModel:
    """Pack the centres on the worker, since a pickle would lose their alignment in memory."""
    kernel, centers = description.kernel(traits), MemoryRows(rows)
    bases = [BaseKernel.of(kernel, k, factors) for k in kernels.tolist()]
    memory = worker_memory(plan.CENTER_COPIES * int(centers.row_bytes) * centers.shape[0])
    matrix = CenterMatrix(bases, centers, sizes, memory // 4)
    return _WorkerModel(matrix, description.scaler, labels, datafit)


@dataclass(frozen=True)
class _PassWork:
    """One pass's work on a shard."""

    model: Shared[_WorkerModel]
    share: float
    tasks: np.ndarray
    coefficients: np.ndarray
    row_bytes: int

    def __call__(self, shard: Shard) -> _Sums:
        matrix, scaler, labels, datafit = self.model.get()
        sums, count = np.zeros((len(self.tasks), 2 * matrix.size + N_TOTALS)), 0
        for span, block in shard.batches(shard.memory):
            labelled = LabelledBlock(block, *labels.read(shard, span))
            labelled = labelled.thinned(shard.first + span.start, self.share)
            count += len(labelled.values)
            for batch in spans(len(labelled.values), max(1, shard.memory // (4 * self.row_bytes))):
                scaled = labelled.take(batch).scaled(scaler, matrix.dtype)
                sums += datafit.sums(matrix, scaled, self.tasks, self.coefficients)
        return _Sums(sums, count, shard.first + len(shard))
