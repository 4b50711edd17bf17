"""Computing base kernel blocks as lazy Dask arrays, and writing them to a store's chunks."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from oocmkl.storage.chunks import Chunks
from oocmkl.storage.protocols import Block, Source

if TYPE_CHECKING:
    import dask.array

MakeBlock = Callable[[Block, Block], np.ndarray]

# A tile is the work between two chances to stop. Its size follows from shapes and the budget,
# never from a clock, because the rounding of a matrix product can depend on its shape.
TILE_ENTRIES = 2**19  # a quarter of a second at 500 ns an entry; fewer pay more to Dask
TILE_BYTES_COMPARED = 2**31  # pairs of rows times bytes a row: the same bound for wide rows
# Copies of a tile and of its rows that one thread may hold, the block function's included.
TILE_COPIES = 4
ROW_COPIES = 6
# Tiles along each side of one Dask graph: more keep more threads busy, in a larger graph.
BATCH_SIDE = 12


@dataclass(frozen=True)
class BaseKernels:
    """How to compute the blocks of `count` symmetric kernels."""

    make_block: MakeBlock
    count: int
    dtype: np.dtype

    def lazy(
        self, first: Source, second: Source, window: tuple[range, range], tile: int
    ) -> dask.array.Array:
        """The kernels between rows window[0] of `first` and window[1] of `second`, in tiles."""
        import dask.array

        name = f"base-kernels-{uuid.uuid4().hex}"
        tops, lefts = (_split(span, tile) for span in window)
        graph = {
            (name, 0, i, j): (partial(self._compute, first, top, second, left),)
            for (i, top), (j, left) in product(enumerate(tops), enumerate(lefts))
        }
        chunks = (self.count,), tuple(map(len, tops)), tuple(map(len, lefts))
        return dask.array.Array(graph, name, chunks, meta=np.empty((0, 0, 0), self.dtype))

    def _compute(self, first: Source, top: range, second: Source, left: range) -> np.ndarray:
        block = self.make_block(first.read(top.start, top.stop), second.read(left.start, left.stop))
        return block.astype(self.dtype, copy=False)

    def tiling(self, row_bytes: int, memory: int, threads: int) -> tuple[int, int]:
        """The side of a tile and the number of threads that together keep within `memory`."""
        pair_bytes = TILE_COPIES * self.count * self.dtype.itemsize
        line_bytes = ROW_COPIES * row_bytes
        threads = max(1, min(threads, memory // (pair_bytes + line_bytes)))
        # The positive root of pair_bytes t^2 + line_bytes t = one thread's memory.
        root = math.isqrt(line_bytes**2 + 4 * pair_bytes * (memory // threads))
        fitting = (root - line_bytes) // (2 * pair_bytes)
        brief = math.isqrt(min(TILE_ENTRIES // self.count, TILE_BYTES_COMPARED // row_bytes))
        return max(1, min(fitting, brief)), threads


@dataclass(frozen=True)
class Band:
    """The rows behind one row, or one column, of chunks."""

    number: int
    source: Source
    rows: range


def write_chunks(
    chunks: Chunks,
    kernels: BaseKernels,
    first: Band,
    second: Band,
    *,
    memory: int,
    threads: int,
    check: Callable[[], None],
) -> None:
    """Compute the kernels between two bands once, and store that chunk and its mirror image."""
    import dask.threaded

    row_bytes = max(first.source.row_bytes, second.source.row_bytes)
    tile, threads = kernels.tiling(row_bytes, memory, threads)
    side = chunks.chunks[1]
    if math.ceil(side / tile) ** 2 < threads:  # too few tiles to go round
        tile = math.ceil(tile / 2)
    tile = _even_size(side, tile)
    diagonal = first.number == second.number
    with ExitStack() as stack:
        chunk = mirror = stack.enter_context(chunks.writing((0, first.number, second.number)))
        if not diagonal:
            mirror = stack.enter_context(chunks.writing((0, second.number, first.number)))
        # Entered last, so that after a stop its threads end before the maps that they write.
        pool = stack.enter_context(ThreadPoolExecutor(threads, "oocmkl-store"))

        def place(top: int, left: int, block: np.ndarray) -> None:
            down, across = slice(top, top + block.shape[1]), slice(left, left + block.shape[2])
            chunk[:, down, across] = block
            if not (diagonal and top == left):
                mirror[:, across, down] = block.swapaxes(1, 2)
            check()

        batch = BATCH_SIDE * tile
        for window in product(_split(first.rows, batch), _split(second.rows, batch)):
            lazy = kernels.lazy(first.source, second.source, window, tile)
            stores = {}
            for i, j in np.ndindex(lazy.numblocks[1:]):
                top = window[0].start - first.rows.start + i * tile
                left = window[1].start - second.rows.start + j * tile
                if top <= left or not diagonal:
                    stores["store", i, j] = (partial(place, top, left), (lazy.name, 0, i, j))
            # A plain graph, since `to_delayed` triples the Python calls for each tile. No
            # callbacks, so that the user's Dask progress bar does not show each batch.
            dask.threaded.get({**lazy.dask, **stores}, list(stores), pool=pool, callbacks=())


def _split(span: range, size: int) -> list[range]:
    return [span[start : start + size] for start in range(0, len(span), size)]


def _even_size(length: int, largest: int) -> int:
    """The size that cuts `length` into the fewest, nearly equal, pieces of at most `largest`."""
    return math.ceil(length / math.ceil(length / largest))
