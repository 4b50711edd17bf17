"""Rows in partitions that are loaded whole: the chunks of a Dask collection, or row groups."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.runtime.workers import Result

if TYPE_CHECKING:
    from distributed import Client, Future

# A graph whose pickle is longer than this, and so much more for each task, has data in it.
GRAPH_BYTES, TASK_BYTES = 1 << 16, 1 << 11


@dataclass(frozen=True)
class RawPartitions:
    """Undecoded partitions: any process can `load` one by number, or workers hold `futures`."""

    count: int
    load: Callable[[int], Any] | None = None
    futures: Sequence[Future] = field(default=(), repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return RawPartitions, (self.count, self.load)  # A task is given the values that it needs.

    @classmethod
    def held(cls, futures: Sequence[Future]) -> RawPartitions:
        return cls(len(futures), futures=futures)

    @classmethod
    def of_dask(cls, collection: Any, client: Client) -> RawPartitions:
        """Chunks that can each be computed alone are computed at every use, and others are held."""
        from dask.core import istask
        from dask.optimization import cull
        from distributed import futures_of

        delayed = collection.to_delayed()
        delayed = delayed.ravel() if isinstance(delayed, np.ndarray) else delayed
        graph, keys = dict(delayed[0].__dask_graph__()), [part.key for part in delayed]
        if not futures_of(collection, client) and not _holds_data(graph):
            graphs, uses = [], Counter[Any]()
            for key in keys:
                graphs.append(needed := cull(graph, [key])[0])
                uses.update(tasks := [name for name, value in needed.items() if istask(value)])
                if any(uses[name] > 1 for name in tasks):
                    break
            else:
                if len(keys) > 1:  # One chunk may be the end of a shuffle, which needs the cluster.
                    return cls(len(keys), partial(_computed, graphs, keys))
        return cls.held(client.get(graph, keys, sync=False))

    def fold(
        self,
        executor: ClusterExecutor,
        work: Callable[[Any, int], Result],
        add: Callable[[Result, Result], Result],
        lengths: Sequence[int] | None = None,
    ) -> Result:
        """Add up `work(partition, first_row)` on the workers. `first_row` needs `lengths`."""
        first_rows = [0] * self.count if lengths is None else [0, *accumulate(lengths)]
        blocks = zip(self.futures or range(self.count), first_rows, strict=False)
        return executor.map_reduce(partial(_on_partition, self.load, work), blocks, add)


def _on_partition(
    load: Callable[[int], Any] | None, work: Callable[[Any, int], Result], block: tuple[Any, int]
) -> Result:
    partition, first_row = block  # the partition's number, if there is a `load`
    return work(partition if load is None else load(partition), first_row)


def _holds_data(graph: Mapping[Any, Any]) -> bool:
    import cloudpickle

    sizes = accumulate(len(cloudpickle.dumps(task)) for task in graph.values())
    return any(size > GRAPH_BYTES + TASK_BYTES * len(graph) for size in sizes)


def _computed(graphs: list[Any], keys: list[Any], number: int) -> Any:
    from dask.local import get_sync

    return get_sync(graphs[number], keys[number])


def _as_it_is(value: Any, first_row: int) -> Any:
    return value


class Partitions:
    """Decoded partitions, of which number i begins at row `edges[i]`. A thread caches its last."""

    def __init__(
        self,
        raw: RawPartitions,
        lengths: Sequence[int] | np.ndarray,
        row_bytes: int,
        decode: Callable[[Any, int], Any] = _as_it_is,
    ) -> None:
        """`row_bytes` is what a row takes while its partition is loaded and decoded."""
        self.raw, self._decode = raw, decode
        self.edges = np.cumsum([0, *lengths], dtype=np.int64)
        self.most_bytes = int(max(lengths)) * row_bytes
        self._thread = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_thread": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread=threading.local())

    def numbers(self, start: int, stop: int) -> list[int]:
        """The partitions that have some of these rows."""
        first, last = self.edges.searchsorted([start, stop - 1], "right") - 1
        return [i for i in range(first, last + 1) if self.edges[i] < self.edges[i + 1]]

    def futures_for(self, start: int, stop: int) -> list[tuple[int, Future]]:
        """The held partitions that a task on these rows must be given, with their numbers."""
        futures = self.raw.futures
        return [(number, futures[number]) for number in self.numbers(start, stop) if futures]

    def __getitem__(self, number: int) -> Any:
        cache = vars(self._thread)
        if cache.get("number") != number:
            cache["number"] = cache["value"] = None  # frees it before the next is loaded
            if self.raw.load is not None:
                value = self.raw.load(number)
            else:
                held = cache.get("held")
                value = self.raw.futures[number].result() if held is None else held[number]
            cache["value"], cache["number"] = self._decode(value, int(self.edges[number])), number
        return cache["value"]

    @contextmanager
    def holding(self, values: Mapping[int, Any]) -> Iterator[None]:
        """Let this thread's task read the values that it was given for `futures_for`."""
        self._thread.held = values
        try:
            yield
        finally:
            vars(self._thread).clear()


@dataclass(frozen=True)
class Partitioned:
    """A `Source`, or a column that is read in slices. `pick` finds its rows in a partition."""

    partitions: Partitions
    shape: Any
    dtype: np.dtype
    row_bytes: int
    pick: Callable[[Any], Any] | None = None
    sparse: bool = False

    def read(self, start: int, stop: int) -> Any:
        partitions, pieces = self.partitions, []
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        for number in partitions.numbers(start, stop) if start < stop else ():
            rows, first = partitions[number], int(partitions.edges[number])
            rows = rows if self.pick is None else self.pick(rows)
            pieces.append(rows[max(start - first, 0) : stop - first])
        if len(pieces) == 1:
            return pieces[0]
        pieces = pieces or [np.empty((0, *self.shape[1:]), self.dtype)]
        if self.sparse:
            return scipy.sparse.vstack([scipy.sparse.csr_array(p) for p in pieces], format="csr")
        return np.concatenate(pieces)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        if span.step is not None:
            raise IndexError("Partitioned rows are read in unbroken slices.")
        return self.read(span.start, span.stop)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
