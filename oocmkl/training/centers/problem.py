"""The problem on centres: a scaled sample in hand, and the other rows where the user has them."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels import metrics
from oocmkl.kernels.combined import Product, Sum, diagonal_sum
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.kernels.matrix import Workspace
from oocmkl.model.description import Description
from oocmkl.runtime.workers import Workers
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers.plan import CenterPlan
from oocmkl.training.centers.stream import RowSample
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.problem import Problem
from oocmkl.training.prepare.shards import Shard, Shards


@dataclass(frozen=True)
class CenterProblem(Problem):
    """Its `rows` are those of the sample."""

    sample: RowSample
    shards: Shards
    labels: Labels
    plan: CenterPlan

    @cached_property
    def kernel(self) -> Sum | Product:
        return self.description.kernel(self.traits)

    def space(self, context: Context) -> Workspace:
        return Workspace(self.rows, self.rows, context.workers, self.plan.work_memory)


def with_traces(problem: CenterProblem) -> CenterProblem:
    """The problem with each kernel scaled by its trace on all rows, and not on the sample."""
    description, kernel = problem.description, problem.kernel
    if not isinstance(kernel, Sum):
        return problem
    traces = np.full(len(kernel.bank), float(problem.labels.n_weighted))
    if not metrics.is_distance(kernel.bank.metric).all():  # Otherwise the diagonal is 1.
        work = partial(
            _traces, description, problem.traits, problem.labels, problem.plan.work_memory
        )
        traces = problem.shards.fold(work, operator.add)
    scales = 1 / np.where((traces > 0) & ~problem.constant, traces, 1)
    return replace(problem, description=replace(description, scales=scales))


def _traces(
    description: Description, traits: Traits, labels: Labels, memory: int, shard: Shard
) -> np.ndarray:
    kernel, memory = description.kernel(traits), min(memory, shard.memory // 2)
    assert isinstance(kernel, Sum)
    traces = np.zeros(len(kernel.bank))
    for span, block in shard.batches(memory // 4):
        weighted = np.flatnonzero(labels.row_weights(shard, span))
        rows = MemoryRows(description.scaler.transform(block, kernel.dtype))
        space = Workspace(rows, rows, Workers(), memory)
        traces += kernel.measure(space, diagonal_sum(weighted, np.ones(len(weighted))))
    return traces
