"""Rows laid out for the hot loop: transposed in tiles, each with its bounding box."""

import threading
from typing import NamedTuple

import numpy as np

from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.lanes import LANES, largest, load, maximum, minimum

# Larger tiles spread the cost per column; smaller ones have tighter boxes and fit the cache.
TILE = 256

# Rows whose sums are in registers at once: two vectors keep every multiplier busy.
BAND = 2 * LANES

# Columns that meet a band of rows while it is in the first-level cache.
GROUP = 8

# A stride for lines that are read across, so that they do not share cache sets.
SKEWED = TILE + 16

# Each thread keeps its scratch for families of up to this many features.
REUSED_WIDTH = 128

_reused = threading.local()


class Tiles(NamedTuple):
    """Rows in tiles of TILE, each transposed, with its bounding box."""

    values: np.ndarray  # (tiles, features, TILE); the last row repeats as padding
    low: np.ndarray  # (tiles, features)
    high: np.ndarray
    n_rows: int


class Families(NamedTuple):
    """The arrays of a bank that the tiled loop reads, with an entry for each family."""

    metric: np.ndarray
    start: np.ndarray  # family f reads features[start[f]:stop[f]]
    stop: np.ndarray
    features: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    expandable: np.ndarray  # |x|^2 + |z|^2 - 2 x.z is accurate, and the zeros make it worth trying


class Scratch(NamedTuple):
    """Working arrays of the tiled loop, for one pair of tiles."""

    distances: np.ndarray  # (GROUP, TILE)
    group: np.ndarray  # the columns that those belong to
    values: np.ndarray
    shared: np.ndarray  # per column: the distance along features that are constant on the tile
    least: np.ndarray  # per column: the distance to the tile's box
    row_norm: np.ndarray
    column_norm: np.ndarray
    # Both tiles on the row tile's varying features, about its centre: the rows in bands of
    # (features, BAND), and the columns times -2.
    centred_rows: np.ndarray
    centred_columns: np.ndarray
    centred_row_norm: np.ndarray
    centred_column_norm: np.ndarray  # with `shared` added
    varying: np.ndarray  # offsets of those features
    nonzero_start: np.ndarray  # per column: where its entries of `nonzero` start
    nonzero: np.ndarray  # offsets of the columns' non-zero features

    @classmethod
    def of(cls, widest: int, dtype: np.dtype) -> "Scratch":
        lines, centred = aligned((GROUP + 7, TILE), dtype), aligned((2, widest * SKEWED), dtype)
        lengths = (GROUP, widest, TILE + 1, widest * TILE + 1)
        group, *lists = (np.empty(length, np.int32) for length in lengths)
        return cls._make([lines[:GROUP], group, *lines[GROUP:-2], *centred, *lines[-2:], *lists])


def scratch_for(widest: int, dtype: np.dtype) -> Scratch:
    """Scratch for one compiled call. Making it takes as long as a small call, so it is reused."""
    if widest > REUSED_WIDTH:
        return Scratch.of(widest, dtype)
    if dtype not in (of_thread := vars(_reused).setdefault("scratch", {})):
        of_thread[dtype] = Scratch.of(REUSED_WIDTH, dtype)
    return of_thread[dtype]


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array on a cache line's edge, so that no vector straddles two."""
    size = dtype.itemsize
    for length in shape:
        size *= length
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % 64)


def pack(rows: np.ndarray) -> Tiles:
    shape = (-(-len(rows) // TILE), rows.shape[1])
    low, high = np.empty((2, *shape), rows.dtype)
    tiles = Tiles(aligned((*shape, TILE), rows.dtype), low, high, len(rows))
    _pack(np.require(rows, requirements=("C", "W")), tiles)
    return tiles


@compiled
def _pack(rows: np.ndarray, tiles: Tiles) -> None:
    n_rows, n_features = rows.shape
    for tile in range(len(tiles.values)):
        values = tiles.values[tile]
        used = min(TILE, (n_rows - tile * TILE + BAND - 1) // BAND * BAND)
        for band in range(0, used, 16):  # Bands keep both sides of the transposition in cache.
            for feature in range(n_features):
                for i in range(band, band + 16):
                    row = np.uint64(min(tile * TILE + i, n_rows - 1))
                    values[np.uint64(feature), np.uint64(i)] = rows[row, np.uint64(feature)]
        for feature in range(n_features):
            low = high = load(values, feature * TILE)
            for i in range(LANES, used, LANES):
                x = load(values, feature * TILE + i)
                low, high = minimum(low, x), maximum(high, x)
            tiles.low[tile, feature], tiles.high[tile, feature] = -largest(0 - low), largest(high)
