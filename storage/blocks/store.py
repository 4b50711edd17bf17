"""The kernel store: base kernel blocks that are computed once and then read through maps."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Self

import numpy as np
from filelock import BaseFileLock
from numpy.typing import DTypeLike

from oocmkl.runtime.cluster import active_client, task_memory
from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.storage.arrays.entries import copy_entries, pick
from oocmkl.storage.blocks.catalog import StoreRequest, stored_share
from oocmkl.storage.blocks.grid import ChunkGrid, store_bytes
from oocmkl.storage.blocks.quota import NoSpace
from oocmkl.storage.blocks.store_files import PATIENCE, StoreFiles, locked
from oocmkl.storage.blocks.tiles import Band, BaseKernels, MakeBlock, write_chunks
from oocmkl.storage.chunks import Chunks
from oocmkl.storage.files import is_locked
from oocmkl.storage.rows.store import Rows, RowStore

__all__ = ["BlockStore", "NoSpace", "store_bytes", "stored_share"]

# Lock files that the chunks share. With more, unrelated chunks wait for each other less often.
CHUNK_LOCKS = 251

Pair = tuple[int, int]


class ChunkFiller:
    """Computes and writes a store's missing chunks, in this process or on a worker."""

    def __init__(self, files: StoreFiles, grid: ChunkGrid, kernels: BaseKernels) -> None:
        self.files, self.grid, self.kernels = files, grid, kernels
        self.chunks = Chunks(files.array)
        self._segments = {rows: RowStore(files.segment(rows.start)) for rows in grid.segments}

    @property
    def mapped_bytes(self) -> int:
        """What one `fill` maps: two chunks and two bands of rows."""
        row_bytes = max(rows.row_bytes for rows in self._segments.values())
        return 2 * (self.grid.chunk_bytes + self.grid.side * row_bytes)

    def has(self, pair: Pair) -> bool:
        """Whether the chunk between two bands and its mirror image are both sound."""
        return all(self.chunks.read((0, *bands)) is not None for bands in {pair, pair[::-1]})

    def lock_of(self, pair: Pair) -> Path:
        low, high = sorted(pair)
        return self.files.locks / f"chunk-{(high * (high + 1) // 2 + low) % CHUNK_LOCKS}"

    def fill(self, pair: Pair, memory: int, threads: int, check: Callable[[], None]) -> None:
        """Write a chunk and its mirror image, unless another fit gets there first."""
        with locked(self.lock_of(pair), check):
            if not self.has(pair):
                first, second = map(self._band, sorted(pair))
                write_chunks(
                    self.chunks,
                    self.kernels,
                    first,
                    second,
                    memory=memory,
                    threads=threads,
                    check=check,
                )

    def _band(self, number: int) -> Band:
        position = number * self.grid.side
        segment = next(segment for segment in self._segments if position in segment)
        rows = range(position - segment.start, len(segment))[: self.grid.side]
        return Band(number, self._segments[segment], rows)


def _fill_on_worker(
    files: StoreFiles, grid: ChunkGrid, kernels: BaseKernels, memory: int, pair: Pair
) -> None:
    if not files.array.is_dir():
        raise FileNotFoundError(
            f"A Dask worker cannot see {files.path}. "
            "Put store_dir on a file system that the workers share."
        )
    filler = ChunkFiller(files, grid, kernels)
    filler.fill(pair, task_memory(memory, filler.mapped_bytes), 1, lambda: None)


class BlockStore:
    """One fit's view of a store, by its own row numbers. Several threads may read at once."""

    def __init__(
        self,
        filler: ChunkFiller,
        positions: np.ndarray,
        hold: BaseFileLock,
        memory: int,
        threads: int,
        check: Callable[[], None],
    ) -> None:
        grid = filler.grid
        self.path = filler.files.array
        self.positions = positions
        self._filler, self._hold = filler, hold
        self._memory, self._threads, self._check = memory, threads, check
        self._bands = grid.bands_of(positions)
        self._edges = np.arange(grid.n_bands + 1) * grid.side
        (self._every_kernel,) = pick(np.arange(grid.n_kernels), np.array([0, grid.n_kernels]))
        self._computing = threading.Lock()

    @classmethod
    def open(
        cls,
        folder: str | Path,
        key: str,
        names: list[str] | None,
        rows: Rows,
        n_kernels: int,
        dtype: DTypeLike,
        make_block: MakeBlock,
        *,
        memory: int,
        threads: int,
        disk: int | None,
        check: Callable[[], None],
    ) -> BlockStore:
        """Join the store in `folder` that has most of the work done, or start one.

        `key` identifies the kernels, whatever the rows. Raises NoSpace if the store, once full,
        would not fit in `disk` or in the free space.
        """
        kernels = BaseKernels(make_block, n_kernels, np.dtype(dtype))
        folder = Path(folder).absolute()
        request = StoreRequest(folder, key, names, rows, n_kernels, kernels.dtype, disk, check)
        files, grid, positions, hold = request.acquire()
        try:
            return cls(ChunkFiller(files, grid, kernels), positions, hold, memory, threads, check)
        except BaseException:
            hold.release()
            raise

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The kernels' entries, with shape (n_kernels, len(columns), len(rows))."""
        grid, chunks = self._filler.grid, self._filler.chunks
        out = np.empty((grid.n_kernels, len(columns), len(rows)), grid.dtype)
        row_picks = pick(self.positions[rows], self._edges)
        for first in pick(self.positions[columns], self._edges):
            for second in row_picks:
                coords = 0, first.chunk, second.chunk
                chunk = chunks.read(coords)
                if chunk is None:
                    chunk = self._recover(coords)
                copy_entries(chunk, self._every_kernel, first, second, out)
        return out

    def fill(self) -> None:
        """Write every missing or damaged chunk of these rows, on the cluster if there is one."""
        filler, missing = self._filler, self._missing_pairs()
        if (client := active_client()) is not None:
            task = partial(_fill_on_worker, filler.files, filler.grid, filler.kernels, self._memory)
            list(ClusterExecutor(client, self._check).map(task, missing))
            return
        # What another fit is writing comes last, so that fits divide the work between them.
        taken = []
        for pair in missing:
            if is_locked(filler.lock_of(pair)):
                taken.append(pair)
            else:
                self._compute(pair)
        for pair in taken:
            self._compute(pair)

    def close(self) -> None:
        """Let go of the maps and of the store, which may then be evicted."""
        if self._hold.is_locked:
            try:
                self._filler.files.mark_used()
            finally:
                del self._filler
                self._hold.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _missing_pairs(self) -> Iterator[Pair]:
        for pair in combinations_with_replacement(self._bands, 2):
            self._check()
            if not self._filler.has(pair):
                yield pair

    def _recover(self, coords: tuple[int, int, int]) -> np.ndarray:
        self._compute(coords[1:])
        chunk = self._filler.chunks.read(coords)
        if chunk is None:
            raise OSError(f"A chunk just written to {self.path} is damaged. Use another disk.")
        return chunk

    def _compute(self, pair: Pair) -> None:
        # Each miss takes the whole budget and all threads, so misses take turns.
        while not self._computing.acquire(timeout=PATIENCE):
            self._check()
        try:
            self._filler.fill(pair, self._memory, self._threads, self._check)
        finally:
            self._computing.release()
