"""The user's rows in a form that a cluster's workers can read: in place, or else sent once."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from oocmkl.data.calendar_features import WithCalendar
from oocmkl.data.encoded import Encoded, SideBySide
from oocmkl.data.missing_views import WithFlags
from oocmkl.data.partitions import Partitioned, Partitions, Parts
from oocmkl.runtime.budget import format_size
from oocmkl.runtime.cluster import is_dask, send, submit_near, worker_threads
from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.storage.arrays.chunked import ChunkedSource
from oocmkl.storage.arrays.locations import opener_of
from oocmkl.storage.arrays.read_only import read_only
from oocmkl.storage.arrays.sources import ArraySource
from oocmkl.storage.rows.store import RowStore
from oocmkl.training.prepare.shards import Shard

# Dask counts the pages of a map against a worker's limit, so a file is opened anew after so many.
MAPPED_BYTES = 16 << 20

# Before the cost of a row is known: the fewest blocks, in all and for each thread, and their size.
FEWEST_BLOCKS, BLOCKS_PER_THREAD, MOST_BLOCK_BYTES = 32, 4, 16 << 20

# The attribute in which each of these sources has the one that it reworks.
_INNER = {Encoded: "_raw", WithCalendar: "encoded"}


class OutOfReach(Exception):
    """The workers cannot read the rows, and they are too many to send."""


class Reopened:
    """A source or a column in a file, which each process opens for itself."""

    def __init__(self, opener: Callable[[], Any], like: Any) -> None:
        self._opener, self.shape, self.sparse = opener, like.shape, getattr(like, "sparse", False)
        self.row_bytes = like.row_bytes if len(like.shape) > 1 else like.dtype.itemsize
        self._opened, self._left = None, 0

    def _open_for(self, n_rows: int) -> Any:
        if (opened := self._opened) is None or self._left < 0:
            # Opening a sparse store verifies a pointer for each row.
            self._left = max(MAPPED_BYTES, 8 * self.shape[0] * self.sparse)
            self._opened = opened = self._opener()
        self._left -= n_rows * self.row_bytes
        return opened

    def read(self, start: int, stop: int) -> Any:
        return self._open_for(stop - start).read(start, stop)

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._open_for(span.stop - span.start)[span]


class Portable:
    """`whole` reads the same rows as the shard given, in a task that has the `partitions` it needs.

    A block of rows may begin at `cuts`, or anywhere if that is None. `edges` are those of the
    blocks for preparation, and for all work if the workers hold some of the rows.
    """

    def __init__(self, given: Shard, executor: ClusterExecutor, most_sent: int) -> None:
        self._executor, client = executor, executor.client
        self._client, self._check, self._room = client, given.check, most_sent
        self.n_rows, self.partitions = len(given), list[Partitions]()
        self.files: list[Any] = []  # the caller's own sources of what is read in place
        self.cuts: np.ndarray | None = None
        threads, row_bytes = worker_threads(client), max(1, int(given.X.row_bytes))
        count = max(FEWEST_BLOCKS, BLOCKS_PER_THREAD * threads)
        self._block_rows = max(1, min(-(-self.n_rows // count), MOST_BLOCK_BYTES // row_bytes))
        X = self._source(given.X)
        y, weights = (self._array(read_only(a)) if a.shape else a for a in (given.y, given.weights))
        self.whole = Shard(X, y, weights)
        self._bring_together()

    @property
    def held(self) -> list[Partitions]:
        return [own for own in self.partitions if own.parts.load is None]

    @property
    def edges(self) -> np.ndarray:
        return self.edges_for(self._block_rows)

    def edges_for(self, block_rows: int) -> np.ndarray:
        if self.held:
            return np.unique(self.held[0].edges)
        edges = np.append(np.arange(0, self.n_rows, block_rows), self.n_rows)
        return edges if self.cuts is None else np.unique(self.cuts[self.cuts.searchsorted(edges)])

    def _source(self, source: Any) -> Any:
        import cloudpickle

        if isinstance(source, SideBySide):
            return SideBySide([self._source(view) for view in source.sources])
        if isinstance(source, WithFlags):
            (flagged := copy(source))._sources = [self._source(view) for view in source._sources]
            return flagged
        if (inner := _INNER.get(type(source))) is not None:
            setattr(source := copy(source), inner, self._source(getattr(source, inner)))
            return source
        if isinstance(source, Partitioned):
            return self._noted(source)
        is_in_file = isinstance(source, RowStore)
        if isinstance(source, ArraySource | ChunkedSource):
            array: Any = source.array
            if is_dask(array):
                return self._dask(array.rechunk({1: -1}))
            if isinstance(source, ChunkedSource) and self.cuts is None:
                self.cuts = source.band_edges
            is_in_file = opener_of(array) is not None
        opener = partial(pickle.loads, cloudpickle.dumps(source)) if is_in_file else None
        if opener is not None and self._is_readable(found := Reopened(opener, source), source):
            self.files.append(source)
            return found
        return self._sent(source, source.row_bytes, np.dtype(float))

    def _array(self, column: Any) -> Any:
        if isinstance(column, Partitioned):
            return self._noted(column)
        if is_dask(column):
            # A chunk that several blocks need would be computed for each, or travel to each.
            whole = np.isin(self.edges, np.cumsum([0, *column.chunks[0]])).all()
            aligned = whole and not self.held
            return self._dask(column if aligned else column.rechunk((self._lengths,)))
        opener = opener_of(column)
        if opener is not None and self._is_readable(found := Reopened(opener, column), column):
            return found
        return self._sent(column, column.dtype.itemsize, column.dtype)

    @property
    def _lengths(self) -> tuple[int, ...]:
        return tuple(np.diff(self.edges).tolist())

    def _noted(self, rows: Partitioned) -> Partitioned:
        if rows.partitions not in self.partitions:
            self.partitions.append(rows.partitions)
        if self.cuts is None:
            self.cuts = rows.partitions.edges
        return rows

    def _dask(self, array: Any) -> Partitioned:
        row_bytes = array.dtype.itemsize * int(np.prod(array.shape[1:]))
        partitions = Partitions(Parts.of_dask(array, self._client), array.chunks[0], row_bytes)
        return self._noted(Partitioned(partitions, array.shape, array.dtype, row_bytes, np.asarray))

    def _is_readable(self, theirs: Reopened, ours: Any) -> bool:
        """Another machine may lack the file, or have another at that path."""
        import cloudpickle

        probe = partial(_ends_of_pickled, cloudpickle.dumps(theirs))
        expected = _ends_of(ours)
        return all(ends == expected for ends in self._executor.on_each_worker(probe))

    def _sent(self, rows: Any, row_bytes: int, dtype: np.dtype) -> Partitioned:
        if (size := self.n_rows * int(row_bytes)) > self._room:
            raise OutOfReach(
                f"The workers cannot read the data where it is, and {format_size(size)} is too "
                "much to send within the memory budget. Put it on a file system that they share."
            )
        self._room -= size
        workers, futures = list(self._client.nthreads()), []
        for number, (start, stop) in enumerate(pairwise(self.edges.tolist())):
            self._check()
            near = workers and [workers[number % len(workers)]]
            futures.append(send(self._client, _rows_of(rows, start, stop), near))
        self._executor.unpin(futures)
        partitions = Partitions(Parts(len(futures), futures=futures), self._lengths, int(row_bytes))
        sparse = getattr(rows, "sparse", False)
        return self._noted(Partitioned(partitions, rows.shape, dtype, row_bytes, sparse=sparse))

    def _bring_together(self) -> None:
        """Put the labels and weights of each block on the worker that holds its rows."""
        if len(self.held) < 2:
            return
        (first, *others), client = self.held, self._client
        for own in self.held:
            self._executor.wait(own.parts.futures)
        places = client.who_has([future for own in self.held for future in own.parts.futures])
        for own in (own for own in others if np.array_equal(own.edges, first.edges)):
            futures = []
            for future, leader in zip(own.parts.futures, first.parts.futures, strict=True):
                wanted = places.get(leader.key, ())
                is_there = set(wanted) & set(places.get(future.key, ()))
                futures.append(future if is_there else submit_near(client, wanted, copy, future))
            self._executor.unpin(futures)
            own.parts = Parts(len(futures), futures=futures)


def _rows_of(rows: Any, start: int, stop: int) -> Any:
    return rows.read(start, stop) if len(rows.shape) > 1 else np.asarray(rows[start:stop])


def _ends_of(rows: Any) -> str:
    """The first and the last row."""
    ends = (_rows_of(rows, row, row + 1) for row in (0, rows.shape[0] - 1))
    return repr([(end if isinstance(end, np.ndarray) else end.data).tolist() for end in ends])


def _ends_of_pickled(pickled: bytes) -> str | None:
    try:
        return _ends_of(pickle.loads(pickled))
    except (OSError, ValueError, TypeError):
        return None
