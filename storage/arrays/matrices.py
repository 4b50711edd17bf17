"""The user's precomputed kernel matrices, read in place."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from xxhash import xxh3_128_hexdigest

from oocmkl.storage.arrays.entries import Picks, copy_entries, pick
from oocmkl.storage.arrays.grids import Grid, as_grid
from oocmkl.storage.chunks import MAX_OPEN_MAPS

# A fingerprint samples a few runs along each axis: runs, so that it decodes few chunks.
SAMPLE_RUNS = 4
SAMPLE_RUN_LENGTH = 16
SAMPLE_KERNELS = 64
# Bookkeeping allowed for one read: about 40 bytes for each of its indices.
INDEX_BYTES = 2**19


class Matrix:
    """`count` matrices of one shape, held by one or more arrays. Threads may read at once."""

    def __init__(self, grids: list[Grid]) -> None:
        self._grids = grids
        self._kernel_edges = np.cumsum([0, *(_count(grid) for grid in grids)])
        self.shape: tuple[int, int] = grids[0].shape[0], grids[0].shape[1]
        self.count = int(self._kernel_edges[-1])
        self.scratch_bytes = INDEX_BYTES + max(grid.scratch_bytes for grid in grids)
        self._cached_block = lru_cache(MAX_OPEN_MAPS)(_block)

    def __reduce__(self) -> tuple:
        return Matrix, (self._grids,)

    def read(
        self, first: np.ndarray, second: np.ndarray, which: np.ndarray | None, dtype: DTypeLike
    ) -> np.ndarray:
        """Entries [first, second] of matrices `which` (None: all), with the matrices first."""
        first = self._checked(first, self.shape[0], "row")
        second = self._checked(second, self.shape[1], "column")
        which = self._checked(
            np.arange(self.count) if which is None else which, self.count, "matrix"
        )
        out = np.empty((len(which), len(first), len(second)), dtype)
        for matrices in pick(which, self._kernel_edges):
            self._read_grid(matrices, first, second, out)
        return out

    def fingerprint(self) -> str:
        """A hash of the shape and of a seeded sample of entries, whatever holds them."""
        first, second = _sample_runs(self.shape[0]), _sample_runs(self.shape[1])
        which = np.linspace(0, self.count - 1, min(self.count, SAMPLE_KERNELS)).astype(np.int64)
        sample = self.read(first, second, which, np.float64)
        return xxh3_128_hexdigest(f"{self.shape} {self.count}".encode() + sample.tobytes())

    def _read_grid(
        self, matrices: Picks, first: np.ndarray, second: np.ndarray, out: np.ndarray
    ) -> None:
        """Copy the matrices that one array holds to their places in `out`, a block at a time."""
        grid = self._grids[matrices.chunk]
        if grid.watch:
            grid.watch.check()
        kernel_edges = grid.edges[2] if len(grid.shape) == 3 else np.arange(2)
        layers = [
            layer._replace(places=matrices.places[layer.places])
            for layer in pick(matrices.offsets.view(np.intp), kernel_edges)
        ]
        block_at = _block if grid.scratch_bytes else self._cached_block
        for down, across, layer in product(
            pick(first, grid.edges[0]), pick(second, grid.edges[1]), layers
        ):
            coords = down.chunk, across.chunk, layer.chunk
            copy_entries(block_at(grid, coords), layer, down, across, out)

    def _checked(self, index: np.ndarray, length: int, what: str) -> np.ndarray:
        index = np.asarray(index, np.int64)
        outside = index[(index < 0) | (index >= length)]
        if len(outside):
            shape = self.shape if self.count == 1 else (*self.shape, self.count)
            raise ValueError(
                f"The precomputed kernel has shape {shape}, so it has no {what} {outside[0]}. "
                f"Use numbers from 0 to {length - 1}."
            )
        return index


def open_matrix(source: Any) -> Matrix:
    """Open a matrix (n, m), a stack (n, m, M) or a list of M matrices, reading no entries.

    Each array may be a NumPy, Zarr or Dask array, or the path of a .npy file or a Zarr array.
    """
    if isinstance(source, Mapping):
        raise ValueError(
            "Precomputed kernels cannot be a dict. Pass list(kernels.values()), in the same order "
            "to predict; or, to keep the names, kernels=[Precomputed(K, name=name), ...]."
        )
    listed = isinstance(source, list | tuple) and len(source) > 0 and _is_array(source[0])
    grids = [as_grid(item) for item in source] if listed else [as_grid(source)]
    for number, grid in enumerate(grids):
        name = f"Precomputed kernel {number}" if listed else "The precomputed kernel"
        if len(grid.shape) not in ((2,) if listed else (2, 3)) or 0 in grid.shape:
            wanted = "(n, m)" if listed else "(n, m), or (n, m, M) for M kernels,"
            raise ValueError(
                f"{name} has shape {grid.shape}, but shape {wanted} is wanted, with no empty axis."
            )
        if grid.shape != grids[0].shape:
            raise ValueError(
                f"{name} has shape {grid.shape}, but shape {grids[0].shape} is wanted, "
                "like the first."
            )
        if grid.dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {grid.dtype}, but real numbers are wanted.")
    return Matrix(grids)


def _is_array(item: Any) -> bool:
    """Whether a list's item is a matrix of its own, rather than one row of a matrix."""
    if isinstance(item, list | tuple):
        return len(item) > 0 and not np.isscalar(item[0])
    return isinstance(item, str | os.PathLike) or np.ndim(item) >= 2


def _count(grid: Grid) -> int:
    return grid.shape[2] if len(grid.shape) == 3 else 1


def _block(grid: Grid, coords: tuple[int, int, int]) -> np.ndarray:
    """A block with its matrices along the first axis."""
    return np.atleast_3d(grid.block(coords[: len(grid.shape)])).transpose(2, 0, 1)


def _sample_runs(length: int) -> np.ndarray:
    if length <= SAMPLE_RUNS * SAMPLE_RUN_LENGTH:
        return np.arange(length)
    # Unlike a Generator's, a RandomState's numbers are the same in every release of NumPy.
    shares = np.random.RandomState(0).random_sample(SAMPLE_RUNS)
    starts = (np.arange(SAMPLE_RUNS) + shares) / SAMPLE_RUNS * (length - SAMPLE_RUN_LENGTH)
    return np.add.outer(starts.astype(np.int64), np.arange(SAMPLE_RUN_LENGTH)).ravel()
