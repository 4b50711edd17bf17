"""The user's rows in a form that a cluster's workers can read: in place, or else sent once."""

import pickle
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from oocmkl.data.encoded import with_leaves
from oocmkl.data.partitions import Partitioned, Partitions, RawPartitions
from oocmkl.runtime.budget import format_size
from oocmkl.runtime.cluster import is_dask, send, submit_near, worker_threads
from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.storage.arrays.chunked import ChunkedSource
from oocmkl.storage.arrays.locations import opener_of
from oocmkl.storage.arrays.read_only import read_only
from oocmkl.storage.arrays.sources import ArraySource, Source
from oocmkl.storage.rows.store import RowStore
from oocmkl.training.prepare.shards import Shard

# Dask counts the pages of a map against a worker's limit, so a file is opened anew after so many.
MAPPED_BYTES = 16 << 20

# Before the cost of a row is known: the fewest blocks, in all and for each thread, and their size.
FEWEST_BLOCKS, BLOCKS_PER_THREAD, MOST_BLOCK_BYTES = 32, 4, 16 << 20


class UnreachableRows(Exception):
    """The workers cannot read the rows, and they are too many to send."""


class FileRows:
    """A source or a column in a file, which each process opens for itself."""

    def __init__(self, opener: Callable[[], Any], like: Any) -> None:
        self._opener, self.shape, self.sparse = opener, like.shape, getattr(like, "sparse", False)
        self.row_bytes = like.row_bytes if len(like.shape) > 1 else like.dtype.itemsize
        self._opened, self._bytes_left = None, 0

    def _open_for(self, n_rows: int) -> Any:
        if (opened := self._opened) is None or self._bytes_left < 0:
            # Opening a sparse store verifies a pointer for each row.
            self._bytes_left = max(MAPPED_BYTES, 8 * self.shape[0] * self.sparse)
            self._opened = opened = self._opener()
        self._bytes_left -= n_rows * self.row_bytes
        return opened

    def read(self, start: int, stop: int) -> Any:
        return self._open_for(stop - start).read(start, stop)

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._open_for(span.stop - span.start)[span]


class Placement:
    """Where the workers find the rows, labels and weights of a shard, and how they divide them.

    Each array is read from a shared file, computed from its Dask graph, or else sent in blocks, up
    to `most_sent` bytes in all. `whole` is the shard as a task reads it.
    """

    def __init__(self, local: Shard, executor: ClusterExecutor, most_sent: int) -> None:
        self._executor, self._bytes_left, self._n_rows = executor, most_sent, len(local)
        self.partitions: list[Partitions] = []  # that `whole` reads
        self.files: list[Source] = []  # this process's sources of the files that `whole` reads
        self._cuts: np.ndarray | None = None  # the rows at which a block may begin; None for any
        n_blocks = max(FEWEST_BLOCKS, BLOCKS_PER_THREAD * worker_threads(executor.client))
        most_rows = MOST_BLOCK_BYTES // max(1, int(local.X.row_bytes))
        self._block_rows = max(1, min(-(-self._n_rows // n_blocks), most_rows))
        X = with_leaves(local.X, self._place_source)
        self.whole = Shard(X, self._place_column(local.y), self._place_column(local.weights))
        self._colocate()

    @property
    def edges(self) -> np.ndarray:
        """The edges of the blocks for work whose cost for a row is not known."""
        return self.edges_for(self._block_rows)

    def edges_for(self, block_rows: int) -> np.ndarray:
        """The edges of blocks of about so many rows, or of the partitions that workers hold."""
        if self._held:
            return np.unique(self._held[0].edges)
        edges, cuts = np.append(np.arange(0, self._n_rows, block_rows), self._n_rows), self._cuts
        return edges if cuts is None else np.unique(cuts[cuts.searchsorted(edges)])

    @property
    def _held(self) -> list[Partitions]:
        """The partitions that stay in the workers' memory."""
        return [partitions for partitions in self.partitions if partitions.raw.load is None]

    @property
    def _block_lengths(self) -> tuple[int, ...]:
        return tuple(np.diff(self.edges).tolist())

    def _place_source(self, source: Source) -> Source:
        import cloudpickle

        if isinstance(source, Partitioned):
            return self._register(source)
        if isinstance(source, ChunkedSource):
            if is_dask(source.array):
                return self._from_dask(source.array.rechunk({1: -1}))
            self._cuts = source.band_edges if self._cuts is None else self._cuts
        if _is_in_file(source):
            rows = FileRows(partial(pickle.loads, cloudpickle.dumps(source)), source)
            if self._workers_read_alike(rows, source):
                self.files.append(source)
                return rows
        return self._send(source, source.row_bytes, np.dtype(float))

    def _place_column(self, column: Any) -> Any:
        if not column.shape:  # one weight for all rows
            return column
        if isinstance(column, Partitioned):
            return self._register(column)
        if is_dask(column := read_only(column)):
            # A chunk that several blocks need would be computed for each, or travel to each.
            is_aligned = np.isin(self.edges, np.cumsum([0, *column.chunks[0]])).all()
            if self._held or not is_aligned:
                column = column.rechunk((self._block_lengths,))
            return self._from_dask(column)
        opener = opener_of(column)
        if opener and self._workers_read_alike(rows := FileRows(opener, column), column):
            return rows
        return self._send(column, column.dtype.itemsize, column.dtype)

    def _register(self, rows: Partitioned) -> Partitioned:
        if rows.partitions not in self.partitions:
            self.partitions.append(rows.partitions)
        if self._cuts is None:
            self._cuts = rows.partitions.edges
        return rows

    def _from_dask(self, array: Any) -> Partitioned:
        row_bytes = array.dtype.itemsize * int(np.prod(array.shape[1:]))
        raw = RawPartitions.of_dask(array, self._executor.client)
        partitions = Partitions(raw, array.chunks[0], row_bytes)
        rows = Partitioned(partitions, array.shape, array.dtype, row_bytes, np.asarray)
        return self._register(rows)

    def _workers_read_alike(self, rows: FileRows, local: Any) -> bool:
        """Whether all workers see the file. A machine may lack it, or have another at that path."""
        import cloudpickle

        probe, expected = partial(_probe, cloudpickle.dumps(rows)), _end_rows(local)
        return all(ends == expected for ends in self._executor.on_each_worker(probe))

    def _send(self, rows: Any, row_bytes: int, dtype: np.dtype) -> Partitioned:
        """Deal the blocks of a source or a column out to the workers."""
        if (size := self._n_rows * int(row_bytes)) > self._bytes_left:
            raise UnreachableRows(
                f"The workers cannot read the data where it is, and {format_size(size)} is too "
                "much to send within the memory budget. Put it on a file system that they share."
            )
        self._bytes_left -= size
        client = self._executor.client
        workers, futures = list(client.nthreads()), []
        for number, (start, stop) in enumerate(pairwise(self.edges.tolist())):
            self._executor.check()
            near = workers and [workers[number % len(workers)]]
            futures.append(send(client, _read(rows, start, stop), near))
        self._executor.unpin(futures)
        partitions = Partitions(RawPartitions.held(futures), self._block_lengths, int(row_bytes))
        sparse = getattr(rows, "sparse", False)
        return self._register(Partitioned(partitions, rows.shape, dtype, row_bytes, sparse=sparse))

    def _colocate(self) -> None:
        """Put the labels and weights of each block on the worker that holds its rows."""
        if len(self._held) < 2:
            return
        (first, *others), client = self._held, self._executor.client
        held = [future for partitions in self._held for future in partitions.raw.futures]
        self._executor.wait(held)
        holders = client.who_has(held)
        for other in others:
            if not np.array_equal(other.edges, first.edges):
                continue
            futures = []
            for future, leader in zip(other.raw.futures, first.raw.futures, strict=True):
                wanted = holders.get(leader.key, ())
                is_there = set(wanted) & set(holders.get(future.key, ()))
                # Dask would drop a replica that it made itself, and fetch it again at each use.
                futures.append(future if is_there else submit_near(client, wanted, copy, future))
            self._executor.unpin(futures)
            other.raw = RawPartitions.held(futures)


def _is_in_file(source: Source) -> bool:
    """Whether the source pickles as its location."""
    if isinstance(source, ArraySource | ChunkedSource):
        return opener_of(source.array) is not None
    return isinstance(source, RowStore)


def _read(rows: Any, start: int, stop: int) -> Any:
    return rows.read(start, stop) if len(rows.shape) > 1 else np.asarray(rows[start:stop])


def _end_rows(rows: Any) -> str:
    """The first and the last row, as text."""
    ends = (_read(rows, row, row + 1) for row in (0, rows.shape[0] - 1))
    return repr([(end if isinstance(end, np.ndarray) else end.data).tolist() for end in ends])


def _probe(pickled_rows: bytes) -> str | None:
    """`_end_rows` on a worker, or None if it cannot unpickle or read the rows."""
    try:
        return _end_rows(pickle.loads(pickled_rows))
    except (OSError, ValueError, TypeError):
        return None
