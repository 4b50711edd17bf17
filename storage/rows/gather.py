"""Put a stream of rows into a given order, in memory if they fit and by a merge sort if not."""

import functools
import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from oocmkl.runtime.spans import spans
from oocmkl.storage.arrays.sources import SPARSE_ENTRY_BYTES, as_source, batches
from oocmkl.storage.protocols import Block, Rows
from oocmkl.storage.rows.csr import block_bytes, canonical
from oocmkl.storage.rows.flat import SEGMENT_BYTES
from oocmkl.storage.rows.store import MemoryRows, RowStore, RowWriter
from oocmkl.storage.spill import Spill

# Shares of the memory: the two maps between row numbers; one sorted run, which is in memory
# twice while it is joined; and one piece of rows in transit, of which a few exist at once.
INDEX_SHARE = 1 / 8
RUN_SHARE = 3 / 8
PIECE_SHARE = 1 / 32
# Larger pieces save calls; smaller ones stay in the processor's cache and answer Ctrl-C sooner.
MAX_PIECE_BYTES = 4 << 20
# The row numbers and sort keys that go with each row in transit.
ROW_OVERHEAD = 32
# Runs merged at once. More saves passes, but the page cache must hold the segment being read of
# each, and under a container's limit it is no larger than our own memory.
FAN_IN, LEAST_FAN_IN = 256, 16
SCRATCH = "sorting"

# Rows, and the place of each in the result.
Placed = tuple[Block, np.ndarray]


def gather_rows(
    blocks: Iterable[Block],
    order: np.ndarray,
    n_features: int,
    dtype: DTypeLike,
    sparse: bool,
    row_bytes: int,
    memory: int,
    folder: Callable[[], Path],
    check: Callable[[], None],
) -> Rows:
    """Rows whose row i is row `order[i]` of the blocks joined; `order` may not repeat a row.

    `row_bytes` is the expected size of a row of the result. Rows that do not fit in `memory` go
    to a `RowStore` in `folder()`, in place of any store that is there.
    """
    job = _Gathering(order, n_features, np.dtype(dtype), sparse, memory, functools.cache(folder))
    pieces = job.place(blocks, check)
    if not sparse:
        held = len(order) * max(row_bytes, n_features * job.dtype.itemsize)
        index = min(8 * job.n_source_rows, memory * INDEX_SHARE)
        if held + index + 3 * job.piece_bytes <= memory:
            return job.scatter(pieces)
    first, complete = job.next_run(pieces)
    if complete:
        rows, places = _join(first, job.empty_block())
        return MemoryRows(rows[np.argsort(places)])
    return job.sort_on_disk(itertools.chain(_drain(first), pieces), check)


@dataclass
class _Gathering:
    """One call of `gather_rows`: its sizes, and the steps of its sort."""

    order: np.ndarray
    n_features: int
    dtype: np.dtype
    sparse: bool
    memory: int
    folder: Callable[[], Path]

    def __post_init__(self) -> None:
        self.n_source_rows = int(self.order.max()) + 1 if len(self.order) else 0
        self.piece_bytes = max(1, min(int(self.memory * PIECE_SHARE), MAX_PIECE_BYTES))
        self.piece_rows = max(1, self.piece_bytes // ROW_OVERHEAD)
        self.spill = Spill(int(self.memory * INDEX_SHARE), self.folder)

    def spans(self, length: int) -> Iterator[slice]:
        """Cut an array of row numbers into pieces."""
        return spans(length, self.piece_rows)

    def empty_block(self) -> Block:
        rows = np.empty((0, self.n_features), self.dtype)
        return scipy.sparse.csr_array(rows) if self.sparse else rows

    def place(self, blocks: Iterable[Block], check: Callable[[], None]) -> Iterator[Placed]:
        """The wanted rows in small pieces of their final type, which share no memory with input."""
        place_of = self.spill.zeros(self.n_source_rows, np.int64)  # counted from 1; 0 is left out
        for span in self.spans(len(self.order)):
            check()
            place_of[self.order[span]] = np.arange(span.start, span.stop) + 1
        start = n_placed = 0
        for piece in self.cut(blocks):
            check()
            places = place_of[start : start + piece.shape[0]]
            start += piece.shape[0]
            wanted = np.flatnonzero(places)
            n_placed += len(wanted)
            if len(wanted):
                yield self.convert(piece[wanted]), places[wanted] - 1
        if n_placed != len(self.order):
            raise ValueError(
                f"Only {n_placed:,} of {len(self.order):,} wanted rows were among the {start:,} "
                "read. The data changed while it was read, or a row was asked for twice."
            )

    def cut(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            if block.shape[0]:
                for _, piece in batches(as_source(block), self.piece_bytes):
                    yield piece

    def convert(self, rows: Block) -> Block:
        rows = rows.astype(self.dtype, copy=False)
        if self.sparse:
            return canonical(rows)
        return rows if isinstance(rows, np.ndarray) else rows.toarray()

    def scatter(self, pieces: Iterator[Placed]) -> MemoryRows:
        result = np.empty((len(self.order), self.n_features), self.dtype)
        for rows, places in pieces:
            result[places] = rows
        return MemoryRows(result)

    def next_run(self, pieces: Iterator[Placed]) -> tuple[list[Placed], bool]:
        """As many pieces as can be sorted in memory, and whether they are the last."""
        run, size = [], 0
        for rows, places in pieces:
            run.append((rows, places))
            size += block_bytes(rows) + ROW_OVERHEAD // 2 * len(places)
            if size + self.piece_bytes > self.memory * RUN_SHARE:
                return run, False
        return run, True

    def sort_on_disk(self, pieces: Iterator[Placed], check: Callable[[], None]) -> RowStore:
        """Write sorted runs, then merge them. Every run is written and read front to back."""
        scratch = self.folder() / SCRATCH
        RowStore.remove(self.folder())
        shutil.rmtree(scratch, ignore_errors=True)  # left by a job that was killed
        if self.keeps_order():
            writer = self.writer(self.folder())
            for rows, _ in pieces:
                writer.append(rows)
            return writer.finish({})
        try:
            where = self.spill.zeros(len(self.order), np.int64)  # each result row's place on disk
            store, edges = self.write_runs(pieces, where, scratch / "0", check)
            fan_in = min(FAN_IN, max(LEAST_FAN_IN, self.memory // (2 * SEGMENT_BYTES)))
            for level in itertools.count(1):
                edges = [*edges[:-1:fan_in], edges[-1]]
                last = len(edges) == 2
                writer = self.writer(self.folder() if last else scratch / str(level))
                for low, high in itertools.pairwise(edges):
                    self.merge(store, low, high, where, writer, check)
                merged, store = store.path, writer.finish({})
                RowStore.remove(merged)
                if last:
                    break
            return store
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def keeps_order(self) -> bool:
        """Whether the rows arrive in the order wanted."""
        parts = (self.order[span.start : span.stop + 1] for span in self.spans(len(self.order)))
        return all(np.all(part[1:] > part[:-1]) for part in parts)

    def writer(self, path: Path) -> RowWriter:
        return RowWriter(path, self.n_features, self.dtype, self.sparse)

    def write_runs(
        self, pieces: Iterator[Placed], where: np.ndarray, path: Path, check: Callable[[], None]
    ) -> tuple[RowStore, list[int]]:
        """Return a store of sorted runs, and the rows at which they start and end."""
        writer, edges, complete = self.writer(path), [0], False
        while not complete:
            run, complete = self.next_run(pieces)
            if run:
                rows, places = _join(run, self.empty_block())
                joined, ranking = MemoryRows(rows), np.argsort(places)
                for span in self.spans(len(ranking)):
                    where[places[ranking[span]]] = np.arange(span.start, span.stop) + edges[-1]
                    self.copy(joined, ranking[span], writer, check)
                edges.append(writer.n_rows)
                del rows, joined, places, ranking  # before the next run is collected
        return writer.finish({}), edges

    def merge(
        self,
        store: RowStore,
        low: int,
        high: int,
        where: np.ndarray,
        writer: RowWriter,
        check: Callable[[], None],
    ) -> None:
        """Make one run of the runs in rows `low:high`. It takes the same rows of the new store."""
        for span in self.spans(len(where)):
            check()
            part = where[span]
            inside = np.flatnonzero((part >= low) & (part < high))
            index = part[inside]
            part[inside] = np.arange(len(inside)) + writer.n_rows
            self.copy(store, index, writer, check)

    def copy(
        self,
        rows: MemoryRows | RowStore,
        index: np.ndarray,
        writer: RowWriter,
        check: Callable[[], None],
    ) -> None:
        """Append `rows[index]` in pieces, which are sized by the rows' true lengths."""
        if (indptr := rows.indptr) is None:
            sizes = np.full(len(index), rows.row_bytes, np.int64)
        else:
            sizes = (indptr[index + 1] - indptr[index]).astype(np.int64) * SPARSE_ENTRY_BYTES
        piece_of = np.cumsum(sizes) // self.piece_bytes
        for part in np.split(index, np.flatnonzero(np.diff(piece_of)) + 1):
            check()
            if len(part):
                writer.append(rows.take(part))


def _join(run: list[Placed], empty: Block) -> Placed:
    """Join the pieces of a run, and empty the list to free them."""
    blocks = [rows for rows, _ in run] or [empty]
    places = np.concatenate([np.empty(0, np.int64), *(places for _, places in run)])
    run.clear()
    if isinstance(empty, np.ndarray):
        return np.concatenate(blocks), places
    return scipy.sparse.vstack(blocks, format="csr"), places


def _drain(run: list[Placed]) -> Iterator[Placed]:
    """Yield the pieces, keeping no hold on those that are gone."""
    while run:
        yield run.pop(0)
