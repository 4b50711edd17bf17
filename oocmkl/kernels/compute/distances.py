"""Distances and inner products between a tile of rows and one or a few columns."""

from typing import Any

import numpy as np

from oocmkl.kernels import metrics
from oocmkl.kernels.compute.tiles import BAND, SKEWED, TILE, Families, Scratch, Tiles
from oocmkl.kernels.metrics import ABSOLUTE, COSINE, SQUARED, TINY
from oocmkl.runtime.compiled import inlined
from oocmkl.runtime.lanes import LANES, absolute, full, largest, load, maximum, minimum, root, store

is_inner_product = inlined(metrics.is_inner_product)
is_l1_or_l2 = inlined(metrics.is_l1_or_l2)


@inlined
def separation(metric: int, x: Any, z: Any) -> Any:
    """One feature's term of a distance, for a vector `x`."""
    difference = x - z
    if metric == SQUARED:
        return difference * difference
    if metric == ABSOLUTE:
        return absolute(difference)
    return difference * difference / maximum(x + z, TINY)


@inlined
def boxes_apart(
    metric: int, features: np.ndarray, rows: Tiles, a: int, columns: Tiles, b: int
) -> float:
    """A lower bound on every distance between row tile `a` and column tile `b`."""
    total = 0.0
    if is_l1_or_l2(metric):
        for j in features:
            gap = max(rows.low[a, j] - columns.high[b, j], columns.low[b, j] - rows.high[a, j])
            if gap > 0:
                total += gap * gap if metric == SQUARED else gap
    return total


@inlined
def bound_by_box(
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
def list_nonzeros(features: np.ndarray, Z: np.ndarray, n: int, work: Scratch) -> None:
    """List the non-zero features of each column of a tile, in `work.nonzero`."""
    used = 0
    for column in range(n):
        work.nonzero_start[column] = used
        for j in features:
            work.nonzero[used] = j * TILE
            used += Z[j, column] != 0
    work.nonzero_start[n] = used


@inlined
def norms(features: np.ndarray, X: np.ndarray, n: int, out: np.ndarray) -> None:
    """The squared length of each row of a tile."""
    for i in range(0, n, LANES):
        total = full(X, 0)
        for j in features:
            x = load(X, j * TILE + i)
            total += x * x
        store(out, i, total)


@inlined
def centre(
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
def by_centred_dots(n: int, count: int, n_varying: int, work: Scratch) -> None:
    """Squared distances for the first `count` columns of the group."""
    rows, norm = work.centred_rows, work.centred_row_norm
    for i in range(0, n, BAND):
        for g in range(count):
            column = np.uint64(work.group[np.uint64(g)])
            column_norm = work.centred_column_norm[column]
            left, right = load(norm, i) + column_norm, load(norm, i + LANES) + column_norm
            for k in range(n_varying):
                z = work.centred_columns[np.uint64(k * SKEWED) + column]
                left += load(rows, i * n_varying + k * BAND) * z
                right += load(rows, i * n_varying + k * BAND + LANES) * z
            store(work.distances, g * TILE + i, left)
            store(work.distances, g * TILE + i + LANES, right)


@inlined
def by_differences(
    metric: int,
    X: np.ndarray,
    n: int,
    z: np.ndarray,
    column: int,
    n_varying: int,
    work: Scratch,
    out: np.ndarray,
) -> None:
    """The distances of a row tile from one column, over the features that vary on the tile."""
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
def by_sparse_dots(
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
def finish_dots(
    families: Families, f: int, n: int, column: int, work: Scratch, out: np.ndarray
) -> None:
    """Turn the inner products in `out` into the family's metric, in place."""
    metric, gain, offset = families.metric[f], families.gain[f], families.offset[f]
    for i in range(0, n, LANES):
        if metric == SQUARED:
            value = maximum(load(work.row_norm, i) + work.column_norm[column] - 2 * load(out, i), 0)
        else:
            value = load(out, i) * gain + offset
            if metric == COSINE:
                row_length = root(load(work.row_norm, i) * gain + offset)
                value /= maximum(
                    row_length * np.sqrt(work.column_norm[column] * gain + offset), TINY
                )
        store(out, i, value)
