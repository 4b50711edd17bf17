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

# Rows whose sums are in registers at once: two vectors keep every multiplier busy.
BAND = 2 * LANES

# Columns that meet a band of rows while it is in the first-level cache.
GROUP = 8

# A stride for lines that are read across, so that they do not share cache sets.
SKEWED = TILE + 16

# About the tile's centre, |x|^2 + |z|^2 - 2 x.z halves the arithmetic. It is used where it costs
# at most this many roundings.
MOST_ROUNDINGS = 4.0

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
        lines = aligned((GROUP + 7, TILE), dtype)
        rows, columns = aligned((2, widest * SKEWED), dtype)
        group, *lists = (
            np.empty(n, np.int32) for n in (GROUP, widest, TILE + 1, widest * TILE + 1)
        )
        return cls(lines[:GROUP], group, *lines[GROUP:-2], rows, columns, *lines[-2:], *lists)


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
    metric: int,
    features: np.ndarray,
    rows: Tiles,
    a: int,
    columns: Tiles,
    b: int,
    n: int,
    work: Scratch,
) -> int:
    """Fill `shared`, `least` and `varying` for one row tile, and count the varying features."""
    Z, n_varying = columns.values[b], 0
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
        if low <= columns.low[b, j] and columns.high[b, j] <= high:
            continue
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
def _centre(
    tiles: Tiles, a: int, n: int, Z: np.ndarray, n_columns: int, n_varying: int, work: Scratch
) -> float:
    """Fill the centred parts of `work`, and return the tile's squared radius."""
    X, rows, columns = tiles.values[a], work.centred_rows, work.centred_columns
    row_norm, column_norm = work.centred_row_norm, work.centred_column_norm
    n = (n + BAND - 1) // BAND * BAND
    for i in range(0, TILE, LANES):
        store(row_norm, i, 0)
        store(column_norm, i, load(work.shared, i))
    for k in range(n_varying):
        at = np.int64(work.varying[k])
        centre = (tiles.low[a, at // TILE] + tiles.high[a, at // TILE]) / 2
        for i in range(0, n, LANES):
            x = load(X, at + i) - centre
            store(rows, (i // BAND * n_varying + k) * BAND + i % BAND, x)
            store(row_norm, i, load(row_norm, i) + x * x)
        for i in range(0, n_columns, LANES):
            z = load(Z, at + i) - centre
            store(columns, k * SKEWED + i, z * -2)
            store(column_norm, i, load(column_norm, i) + z * z)
    radius = load(row_norm, 0)
    for i in range(LANES, n, LANES):
        radius = maximum(radius, load(row_norm, i))
    return largest(radius)


@inlined
def _by_centred_dots(n: int, count: int, n_varying: int, work: Scratch) -> None:
    """Squared distances for the first `count` columns of the group."""
    rows, norm = work.centred_rows, work.centred_row_norm
    for i in range(0, n, BAND):
        for g in range(count):
            column = np.uint64(work.group[np.uint64(g)])
            own = work.centred_column_norm[column]
            left, right = load(norm, i) + own, load(norm, i + LANES) + own
            for k in range(n_varying):
                z = work.centred_columns[np.uint64(k * SKEWED) + column]
                left += load(rows, i * n_varying + k * BAND) * z
                right += load(rows, i * n_varying + k * BAND + LANES) * z
            store(work.distances, g * TILE + i, left)
            store(work.distances, g * TILE + i + LANES, right)


@inlined
def _by_differences(
    metric: int,
    X: np.ndarray,
    n: int,
    z: np.ndarray,
    column: int,
    n_varying: int,
    work: Scratch,
    out: np.ndarray,
) -> None:
    for i in range(0, n, BAND):
        left = right = full(X, work.shared[column])
        for k in range(n_varying):
            at = np.int64(work.varying[np.uint64(k)])
            value = z[np.uint64(at + column)]
            left += separation(metric, load(X, at + i), value)
            right += separation(metric, load(X, at + i + LANES), value)
        store(out, i, left)
        store(out, i + LANES, right)


@inlined
def _by_sparse_dots(
    X: np.ndarray, n: int, z: np.ndarray, column: int, work: Scratch, out: np.ndarray
) -> None:
    """Inner products, over the column's non-zero features alone."""
    for i in range(0, n, BAND):
        left = right = full(X, 0)
        for k in range(work.nonzero_start[column], work.nonzero_start[column + 1]):
            at = np.int64(work.nonzero[np.uint64(k)])
            value = z[np.uint64(at + column)]
            left += load(X, at + i) * value
            right += load(X, at + i + LANES) * value
        store(out, i, left)
        store(out, i + LANES, right)


@inlined
def _finish_dots(
    families: Families, f: int, n: int, column: int, work: Scratch, out: np.ndarray
) -> None:
    metric, gain, offset = families.metric[f], families.gain[f], families.offset[f]
    for i in range(0, n, LANES):
        if metric == SQUARED:
            value = maximum(load(work.row_norm, i) + work.column_norm[column] - 2 * load(out, i), 0)
        else:
            value = load(out, i) * gain + offset
            if metric == COSINE:
                own = root(load(work.row_norm, i) * gain + offset)
                value /= maximum(own * np.sqrt(work.column_norm[column] * gain + offset), TINY)
        store(out, i, value)


@inlined
def _add_tile_pair(
    families: Families,
    f: int,
    profiles: Profiles,
    rows: Tiles,
    a: int,
    columns: Tiles,
    b: int,
    sink: Sink,
    out: np.ndarray,
    work: Scratch,
) -> None:
    metric, features = families.metric[f], families.features[families.start[f] : families.stop[f]]
    first, last = profiles.start[f], profiles.start[f + 1] - 1
    # A distance beyond `reach` leaves nothing of even the widest term.
    is_power = profiles.squarings[first] == POWER
    reach = np.inf if is_power else profiles.cutoff / profiles.rate[first]
    if _boxes_apart(metric, features, rows, a, columns, b) > reach:
        return
    X, n = rows.values[a], min(TILE, rows.n_rows - a * TILE)
    Z, n_columns = columns.values[b], min(TILE, columns.n_rows - b * TILE)
    z, n_varying, sparse = Z.reshape(Z.size), 0, metric >= DOT
    centred_from = np.inf  # the least distance to the box at which centred dots are accurate
    if not sparse:
        n_varying = _survey(metric, features, rows, a, columns, b, n_columns, work)
        sparse = (
            families.expandable[f] and 3 * work.nonzero_start[n_columns] < 2 * n_varying * n_columns
        )
    if sparse and metric != DOT:
        _norms(features, X, n, work.row_norm)
    elif metric == SQUARED and n_varying > 2 and n_columns > GROUP and not is_power:
        # The error in a term is about rate * radius * exp(-rate * least) roundings.
        radius = _centre(rows, a, n, Z, n_columns, n_varying, work) / MOST_ROUNDINGS
        centred_from = 0.0 if profiles.rate[last] * radius <= 1 else radius / np.e

    j = 0
    while j < n_columns:
        # Centred columns fill the group from its start, and the others from its end.
        n_centred, others = 0, GROUP
        while j < n_columns and n_centred < others:
            least = 0.0 if metric >= DOT else work.least[j]
            if least <= reach and sink.start[b * TILE + j] < sink.start[b * TILE + j + 1]:
                if least >= centred_from:
                    work.group[n_centred] = j
                    n_centred += 1
                else:
                    others -= 1
                    work.group[others] = j
            j += 1
        _by_centred_dots(n, n_centred, n_varying, work)
        for g in range(GROUP):
            if n_centred <= g < others:
                continue
            column, distance = np.int64(work.group[g]), work.distances[g]
            if sparse:
                _by_sparse_dots(X, n, z, column, work, distance)
                _finish_dots(families, f, n, column, work, distance)
            elif g >= others and metric == SQUARED:  # Spelled out, for a loop with no branch.
                _by_differences(SQUARED, X, n, z, column, n_varying, work, distance)
            elif g >= others:
                _by_differences(metric, X, n, z, column, n_varying, work, distance)
            least = 0.0 if metric >= DOT else work.least[column]
            emit(
                profiles, f, distance, least, n, sink, b * TILE + column, out, a * TILE, work.values
            )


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
    flat_totals, flat_out = totals.reshape(totals.size), out.reshape(out.size)
    for b in range(len(columns.values)):
        Z, n_columns = columns.values[b], min(TILE, columns.n_rows - b * TILE)
        for f in range(len(families.metric)):
            if families.metric[f] >= DOT or families.expandable[f]:
                features = families.features[families.start[f] : families.stop[f]]
                _list_nonzeros(features, Z, n_columns, work)
                _norms(features, Z, n_columns, work.column_norm)
            for a in range(len(rows.values)):
                _add_tile_pair(families, f, profiles, rows, a, columns, b, sink, out, work)
        for i in range(totals.size):
            flat_totals[i] += flat_out[i]
            flat_out[i] = 0


@compiled
def add_diagonal(
    families: Families, profiles: Profiles, rows: Tiles, sink: Sink, out: np.ndarray, work: Scratch
) -> None:
    """Add every family's terms at (x, x) through the sink's first column."""
    distance = work.distances[0]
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
                store(distance, i, own / maximum(own, TINY) if metric == COSINE else own)
            emit(profiles, f, distance, 0.0, n, sink, np.int64(0), out, a * TILE, work.values)
