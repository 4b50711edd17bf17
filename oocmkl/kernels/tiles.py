"""The hot loop: families of kernels on a moderate number of features, tile by tile.

Neighbouring rows share a tile, so its bounding box skips far columns, and features that are
constant on it cost nothing per pair. A column's distances go from registers to the first-level
cache and through the profiles without ever forming a block.
"""

from typing import NamedTuple

import numpy as np

from oocmkl.compiled import compiled, inlined
from oocmkl.kernels.metrics import ABSOLUTE, COSINE, DOT, SQUARED, TINY, separation
from oocmkl.kernels.profiles import POWER, Profiles, Sink, emit
from oocmkl.lanes import LANES, full, largest, load, maximum, minimum, root, store

# Larger tiles spread the cost per column; smaller ones have tighter boxes and fit the cache.
TILE = 256

NO_TOTALS = np.empty((0, 0, 0))


class Tiles(NamedTuple):
    values: np.ndarray  # (tiles, features, TILE); the last row repeats as padding
    low: np.ndarray  # (tiles, features)
    high: np.ndarray
    n_rows: int


class Families(NamedTuple):
    metric: np.ndarray
    start: np.ndarray  # family f reads features[start[f]:stop[f]]
    stop: np.ndarray
    features: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    expandable: np.ndarray  # |x|^2 + |z|^2 - 2 x.z is accurate, and the zeros make it worth trying


class Scratch(NamedTuple):
    distance: np.ndarray
    values: np.ndarray
    shared: np.ndarray  # per column: the distance along features that are constant on the tile
    least: np.ndarray  # per column: the distance to the tile's box
    row_norm: np.ndarray
    column_norm: np.ndarray
    varying: np.ndarray  # offsets of the tile's other features
    nonzero_start: np.ndarray  # per column: where its entries of `nonzero` start
    nonzero: np.ndarray  # offsets of the columns' non-zero features

    @classmethod
    def of(cls, widest: int, dtype: np.dtype) -> "Scratch":
        lines = aligned((6, TILE), dtype)
        lists = (np.empty(size, np.int32) for size in (widest, TILE + 1, widest * TILE + 1))
        return cls(*lines, *lists)


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array on a cache line's edge, so that no vector straddles two."""
    size = dtype.itemsize
    for length in shape:
        size *= length
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def pack(rows: np.ndarray) -> Tiles:
    shape = (-(-len(rows) // TILE), rows.shape[1])
    low, high = np.empty((2, *shape), rows.dtype)
    tiles = Tiles(aligned((*shape, TILE), rows.dtype), low, high, len(rows))
    _pack(np.require(rows, requirements="CW"), tiles)
    return tiles


@compiled
def _pack(rows: np.ndarray, tiles: Tiles) -> None:
    n_rows, n_features = rows.shape
    for tile in range(len(tiles.values)):
        values = tiles.values[tile]
        used = min(TILE, (n_rows - tile * TILE + 2 * LANES - 1) // (2 * LANES) * 2 * LANES)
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


@inlined
def _boxes_apart(
    metric: int, features: np.ndarray, rows: Tiles, a: int, columns: Tiles, b: int
) -> float:
    """A lower bound on every distance between row tile `a` and column tile `b`."""
    total = 0.0
    if metric <= ABSOLUTE:
        for j in features:
            gap = max(rows.low[a, j] - columns.high[b, j], columns.low[b, j] - rows.high[a, j])
            if gap > 0:
                total += gap * gap if metric == SQUARED else gap
    return total


@inlined
def _survey(
    metric: int, features: np.ndarray, rows: Tiles, a: int, Z: np.ndarray, n: int, work: Scratch
) -> int:
    """Fill `shared`, `least` and `varying` for one row tile, and count the varying features."""
    n_varying = 0
    for i in range(0, n, LANES):
        store(work.shared, i, 0)
        store(work.least, i, 0)
    for j in features:
        low, high = rows.low[a, j], rows.high[a, j]
        total = work.shared
        if low < high:
            work.varying[n_varying] = j * TILE
            n_varying += 1
            total = work.least
        for i in range(0, n, LANES):
            z = load(Z, j * TILE + i)
            nearest = minimum(maximum(z, low), high)
            store(total, i, load(total, i) + separation(metric, nearest, z))
    for i in range(0, n, LANES):
        store(work.least, i, load(work.least, i) + load(work.shared, i))
    return n_varying


@inlined
def _list_nonzeros(features: np.ndarray, Z: np.ndarray, n: int, work: Scratch) -> None:
    used = 0
    for column in range(n):
        work.nonzero_start[column] = used
        for j in features:
            work.nonzero[used] = j * TILE
            used += Z[j, column] != 0
    work.nonzero_start[n] = used


@inlined
def _norms(features: np.ndarray, X: np.ndarray, n: int, out: np.ndarray) -> None:
    for i in range(0, n, LANES):
        total = full(X, 0)
        for j in features:
            x = load(X, j * TILE + i)
            total += x * x
        store(out, i, total)


@inlined
def _direct(
    metric: int, X: np.ndarray, n: int, z: np.ndarray, column: int, n_varying: int, work: Scratch
) -> None:
    """Distances from differences. Two vectors at a time keep every multiplier busy."""
    for i in range(0, n, 2 * LANES):
        left = right = full(X, work.shared[column])
        for k in range(n_varying):
            at = np.int64(work.varying[np.uint64(k)])
            value = z[np.uint64(at + column)]
            left += separation(metric, load(X, at + i), value)
            right += separation(metric, load(X, at + i + LANES), value)
        store(work.distance, i, left)
        store(work.distance, i + LANES, right)


@inlined
def _dots(X: np.ndarray, n: int, z: np.ndarray, column: int, work: Scratch) -> None:
    """Inner products, over the column's non-zero features alone."""
    for i in range(0, n, 2 * LANES):
        left = right = full(X, 0)
        for k in range(work.nonzero_start[column], work.nonzero_start[column + 1]):
            at = np.int64(work.nonzero[np.uint64(k)])
            value = z[np.uint64(at + column)]
            left += load(X, at + i) * value
            right += load(X, at + i + LANES) * value
        store(work.distance, i, left)
        store(work.distance, i + LANES, right)


@inlined
def _from_dots(metric: int, gain: float, offset: float, n: int, column: int, work: Scratch) -> None:
    for i in range(0, n, LANES):
        dot = load(work.distance, i)
        if metric == SQUARED:
            value = maximum(load(work.row_norm, i) + work.column_norm[column] - 2 * dot, 0)
        else:
            value = dot * gain + offset
            if metric == COSINE:
                own = root(load(work.row_norm, i) * gain + offset)
                value /= maximum(own * np.sqrt(work.column_norm[column] * gain + offset), TINY)
        store(work.distance, i, value)


@compiled
def add_tiles(
    families: Families,
    profiles: Profiles,
    rows: Tiles,
    columns: Tiles,
    sink: Sink,
    out: np.ndarray,
    totals: np.ndarray,
    work: Scratch,
) -> None:
    """Add every family's terms to `out`.

    Unless `totals` is empty, `out` is moved there after each tile of columns, so that long sums
    are kept in float64.
    """
    for b in range(len(columns.values)):
        Z, n_columns = columns.values[b], min(TILE, columns.n_rows - b * TILE)
        z = Z.reshape(Z.size)
        for f in range(len(families.metric)):
            metric, gain, offset = families.metric[f], families.gain[f], families.offset[f]
            features = families.features[families.start[f] : families.stop[f]]
            widest = profiles.start[f]
            rate = 0.0 if profiles.squarings[widest] == POWER else profiles.rate[widest]
            if metric >= DOT or families.expandable[f]:
                _list_nonzeros(features, Z, n_columns, work)
                _norms(features, Z, n_columns, work.column_norm)
            for a in range(len(rows.values)):
                if rate * _boxes_apart(metric, features, rows, a, columns, b) > profiles.cutoff:
                    continue
                X, n = rows.values[a], min(TILE, rows.n_rows - a * TILE)
                n_varying, by_dots = 0, metric >= DOT
                if not by_dots:
                    n_varying = _survey(metric, features, rows, a, Z, n_columns, work)
                    if families.expandable[f]:
                        by_dots = work.nonzero_start[n_columns] < (n_varying - 2) * n_columns
                if by_dots and metric != DOT:
                    _norms(features, X, n, work.row_norm)
                for j in range(n_columns):
                    column, least = b * TILE + j, 0.0 if metric >= DOT else work.least[j]
                    unused = sink.start[column] == sink.start[column + 1]
                    if unused or rate * least > profiles.cutoff:
                        continue
                    if by_dots:
                        _dots(X, n, z, j, work)
                        _from_dots(metric, gain, offset, n, j, work)
                    elif metric == SQUARED:  # Spelled out, so that this copy has no branch inside.
                        _direct(SQUARED, X, n, z, j, n_varying, work)
                    else:
                        _direct(metric, X, n, z, j, n_varying, work)
                    at = a * TILE
                    emit(profiles, f, work.distance, least, n, sink, column, out, at, work.values)
        flat_totals, flat_out = totals.reshape(totals.size), out.reshape(out.size)
        for i in range(totals.size):
            flat_totals[i] += flat_out[i]
            flat_out[i] = 0


@compiled
def add_diagonal(
    families: Families, profiles: Profiles, rows: Tiles, sink: Sink, out: np.ndarray, work: Scratch
) -> None:
    """Add every family's terms at (x, x) through the sink's first column."""
    for f in range(len(families.metric)):
        metric = families.metric[f]
        features = families.features[families.start[f] : families.stop[f]]
        for a in range(len(rows.values)):
            n = min(TILE, rows.n_rows - a * TILE)
            if metric >= DOT:
                _norms(features, rows.values[a], n, work.row_norm)
            for i in range(0, n, LANES):
                own = full(out, 0)
                if metric >= DOT:
                    own = load(work.row_norm, i) * families.gain[f] + families.offset[f]
                store(work.distance, i, own / maximum(own, TINY) if metric == COSINE else own)
            emit(profiles, f, work.distance, 0.0, n, sink, np.int64(0), out, a * TILE, work.values)
