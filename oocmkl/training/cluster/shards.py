"""The user's rows as shards on the workers of a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from oocmkl.context import Context, log
from oocmkl.data.partitions import Partitions
from oocmkl.data.read_context import ReadContext
from oocmkl.data.remote import open_remote, remote_column
from oocmkl.runtime.cluster import active_client, task_memory
from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.runtime.shared import Shared
from oocmkl.runtime.workers import Result, Workers
from oocmkl.training.cluster.placement import MAPPED_BYTES, Placement, UnreachableRows
from oocmkl.training.prepare.shards import OneShard, Shard, Shards

if TYPE_CHECKING:
    from distributed import Client

# A task works through its rows in small batches, and more memory than this would not speed it.
LEAST_TASK_MEMORY, MOST_TASK_MEMORY = 4 << 20, 128 << 20

# The first row, the end, and for each `Partitions` the held ones that these rows need, by number.
RowBlock = tuple[int, int, list[list[tuple[int, Any]]]]


def open_remote_inputs(
    X: Any, y: Any, weights: Any, context: Context, reads_clocks: bool = True
) -> tuple[Any, Any, Any]:
    """With a cluster, tables and their columns in a form that this process need not read."""
    weights = remote_column(weights, context.check)
    reading = replace(ReadContext.of(context), reads_clocks=reads_clocks)
    X = open_remote(X, y is None, context.workdir, reading, weights)
    return X, remote_column(y, context.check), weights


def shards_of(whole: Shard, context: Context) -> Shards:
    """The rows as shards on the user's cluster if it can reach them, and otherwise as one shard."""
    if (client := active_client()) is not None:
        try:
            return ClusterShards(whole, client, context)
        except UnreachableRows as reason:
            log.warning(f"{reason} This fit runs without the cluster.")
    return OneShard(whole)


@dataclass(frozen=True)
class _WorkerRows:
    """What each worker knows of the data."""

    whole: Shard
    partitions: list[Partitions]


class ClusterShards:
    """`Shards` whose work is done by the workers, in a task for each block of rows."""

    def __init__(self, whole: Shard, client: Client, context: Context) -> None:
        self.whole, self.client = whole, client
        self._executor = ClusterExecutor(client, context.check)
        self.placement = Placement(whole, self._executor, context.memory)
        self._rows = Shared(client, _WorkerRows(self.placement.whole, self.placement.partitions))
        context.stack.callback(self._rows.release, everywhere=True)

    def fold(
        self, work: Callable[[Shard], Result], add: Callable[[Result, Result], Result]
    ) -> Result:
        return reduce(add, self.partial_sums(work, add, self.placement.edges))

    def chain(self, work: Callable[[Shard], Iterator[Result]]) -> Iterator[Result]:
        task = partial(_on_block, self._rows, partial(_listed, work), list.__add__)
        for results in self._executor.map(task, self._blocks(self.placement.edges)):
            yield from results

    def partial_sums(
        self,
        work: Callable[[Shard], Result],
        add: Callable[[Result, Result], Result],
        edges: np.ndarray,
    ) -> Generator[Result, None, None]:
        """The work's results on the blocks between these edges, added up in groups."""
        task = partial(_on_block, self._rows, work, add)
        return self._executor.partial_sums(task, self._blocks(edges), add)

    def _blocks(self, edges: np.ndarray) -> Iterator[RowBlock]:
        for source in self.placement.files:
            source.read(0, 0)  # This notices a file that was written over.
        for start, stop in pairwise(edges.tolist()):
            yield start, stop, [rows.futures_for(start, stop) for rows in self.placement.partitions]


def worker_memory(beside: int = 0) -> int:
    """The bytes that a task may use for its work, if it already holds `beside` bytes."""
    return task_memory(MOST_TASK_MEMORY, beside + MAPPED_BYTES, LEAST_TASK_MEMORY)


def _listed(work: Callable[[Shard], Iterator[Result]], shard: Shard) -> list[Result]:
    return list(work(shard))


def _on_block(
    shared_rows: Shared[_WorkerRows],
    work: Callable[[Shard], Result],
    add: Callable[[Result, Result], Result],
    block: RowBlock,
) -> Result:
    """Work on a block, in shards that each lie in one partition, so that it is decoded once."""
    rows, (start, stop, held) = shared_rows.get(), block
    memory = worker_memory(sum(partitions.most_bytes for partitions in rows.partitions))
    cuts = rows.partitions[0].edges if rows.partitions else np.empty(0, int)
    edges = np.unique([start, *cuts[(start < cuts) & (cuts < stop)], stop]).tolist()
    with ExitStack() as stack:
        stack.enter_context(Workers())  # which keeps BLAS to one thread
        for partitions, values in zip(rows.partitions, held, strict=True):
            stack.enter_context(partitions.holding(dict(values)))
        return reduce(add, (work(rows.whole.excerpt(*pair, memory)) for pair in pairwise(edges)))
