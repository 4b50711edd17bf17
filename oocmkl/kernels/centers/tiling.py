"""Centres laid out for the fused pass.

A vector holds one tile of neighbouring centres, as offsets from the tile's middle. A row's distance
to that middle lets it skip the tile. It also covers the features that are constant within the tile,
and leaves one multiplication for each of the others, on numbers small enough for float32.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.compute.profiles import LOG2_E
from oocmkl.kernels.compute.tiles import aligned
from oocmkl.kernels.metrics import ABSOLUTE
from oocmkl.runtime.lanes import LANES, padded

# A kernel's method: its metric, which takes differences, or this, which multiplies by the offsets.
EXPANDED = -1

# The rounding allowed in an EXPANDED exponent. Tiles far wider than their kernel exceed it.
MOST_ROUNDING = 1e-4


class FusedKernel(NamedTuple):
    """scale exp(-gamma D), for the squared or the absolute distance D over some columns."""

    metric: int
    columns: np.ndarray
    gamma: float
    scale: float


class CenterTiles(NamedTuple):
    """The centres of all kernels, in the arrays that the fused pass reads."""

    # For each kernel, which is 2^(rate D).
    method: np.ndarray
    rate: np.ndarray
    first_tile: np.ndarray
    first_column: np.ndarray  # its place in `columns`
    first_middle: np.ndarray
    columns: np.ndarray
    # For each vector of tiles and each column: their middles, and 1 where it is constant in them.
    middles: np.ndarray
    # For each tile.
    reach: np.ndarray  # a row that is further from its middle gets only rounding from it
    start: np.ndarray  # a vector: the part of the exponent that the centres alone make
    first_varying: np.ndarray
    # For each column that varies in a tile: its number, and a vector of factors or of values.
    varying: np.ndarray
    values: np.ndarray


def _tile_order(Z: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`index` in the order of a kd-tree whose leaves are whole tiles."""
    if len(index) <= LANES:
        return index
    points = Z[index]
    column = (np.ptp(points, axis=0) ** 2 / 16 + points.var(axis=0)).argmax()
    order = np.argsort(points[:, column], kind="stable")
    below = np.count_nonzero(points[:, column] <= points[:, column].mean())
    cut = int(np.clip(round(below / LANES), 1, (len(index) - 1) // LANES)) * LANES
    return np.concatenate([_tile_order(Z, index[part]) for part in np.split(order, [cut])])


def _packed(parts: Sequence[np.ndarray], dtype: Any) -> np.ndarray:
    out = aligned((sum(part.size for part in parts),), np.dtype(dtype))
    return np.concatenate([part.ravel() for part in parts], out=out, casting="unsafe")


def _starts(sizes: Any) -> np.ndarray:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


class _Tiled(NamedTuple):
    """One kernel's part of `CenterTiles`."""

    places: np.ndarray  # of its centres among its lanes
    middles: np.ndarray
    reach: np.ndarray
    start: np.ndarray
    counts: np.ndarray
    varying: np.ndarray
    values: np.ndarray
    method: int

    @classmethod
    def of(cls, kernel: FusedKernel, rows: np.ndarray) -> "_Tiled":
        Z, rate = rows[:, kernel.columns], -LOG2_E * kernel.gamma
        order = _tile_order(Z, np.arange(len(Z)))
        tiles = Z[np.pad(order, (0, padded(len(Z)) - len(Z)), "edge")]
        tiles = tiles.reshape(-1, LANES, Z.shape[1]).swapaxes(1, 2)
        varies = np.ptp(tiles, axis=2) > 0
        middle = np.where(varies, tiles.mean(axis=2), tiles[:, :, 0])
        middles = np.zeros((padded(len(tiles)), Z.shape[1], 2), Z.dtype)
        middles[: len(tiles)] = np.stack([middle, ~varies], axis=2)
        middles = middles.reshape(-1, LANES, Z.shape[1], 2).transpose(0, 2, 3, 1)
        offsets = tiles - middle[:, :, None].astype(float)
        cutoff = -np.log(np.finfo(Z.dtype).eps) / kernel.gamma
        method, start, values = kernel.metric, np.zeros((len(tiles), LANES)), tiles[varies]
        if kernel.metric == ABSOLUTE:
            reach = np.abs(offsets).sum(axis=1).max(axis=1) + cutoff
        else:  # |x - z|^2 = |x - middle|^2 + |offset|^2 + 2 middle.offset - 2 x.offset
            squares, along = (offsets**2).sum(axis=1), offsets * middle[:, :, None]
            reach = (np.sqrt(squares.max(axis=1)) + np.sqrt(cutoff)) ** 2
            largest = -rate * (squares + 2 * np.abs(along).sum(axis=1)).max()
            if largest <= MOST_ROUNDING / np.finfo(np.float32).eps:
                method, start = EXPANDED, rate * (squares + 2 * along.sum(axis=1))
                values = -2 * rate * offsets[varies]
        varying = kernel.columns[np.nonzero(varies)[1]]
        parts = middles, reach, start, varies.sum(axis=1), varying, values
        return cls(np.argsort(order), *parts, method)


def tiled(
    kernels: Sequence[FusedKernel], centers: Sequence[np.ndarray]
) -> tuple[CenterTiles, np.ndarray]:
    """The tiles, and each centre's place among their lanes."""
    dtype = centers[0].dtype
    parts = [_Tiled.of(*pair) for pair in zip(kernels, centers, strict=True)]
    first_tile = _starts([len(part.reach) for part in parts])
    firsts = zip(parts, first_tile, strict=False)
    places = np.concatenate([part.places + first * LANES for part, first in firsts])
    counts = np.concatenate([part.counts for part in parts])
    tiles = CenterTiles(
        method=np.array([part.method for part in parts]),
        rate=np.array([-LOG2_E * kernel.gamma for kernel in kernels], dtype),
        first_tile=first_tile,
        first_column=_starts([len(kernel.columns) for kernel in kernels]),
        first_middle=_starts([part.middles.size for part in parts]),
        columns=_packed([kernel.columns for kernel in kernels], np.uintp),
        middles=_packed([part.middles for part in parts], dtype),
        reach=_packed([part.reach for part in parts], dtype),
        start=_packed([part.start for part in parts], dtype),
        first_varying=_starts(counts),
        varying=_packed([part.varying for part in parts], np.uintp),
        values=_packed([part.values for part in parts], dtype),
    )
    return tiles, places
