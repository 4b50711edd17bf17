"""The hot loop on centres: kernel values, margins, slopes and gradient, without leaving the cache.

A vector holds one tile of neighbouring centres. A tile's bounding box lets a row skip it, and the
features that are constant within it cost one addition for all of them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.compute.profiles import LOG2_E
from oocmkl.kernels.compute.tiles import aligned
from oocmkl.kernels.metrics import ABSOLUTE
from oocmkl.runtime.compiled import compiled, inlined
from oocmkl.runtime.lanes import LANES, absolute, exp2, full, load, maximum, padded, store, total
from oocmkl.solvers.losses.smooth import SlopeForm

# Rows whose kernel values are held between the margins and the gradient. They must stay in the
# second-level cache.
GROUP = 16

# Groups after which the gradient is carried over into float64.
CARRY_AFTER = 32


class Exponential(NamedTuple):
    """scale exp(-gamma D), for the squared or the absolute distance D over some columns."""

    metric: int
    columns: np.ndarray
    gamma: float
    scale: float


class Tiles(NamedTuple):
    # For each kernel.
    is_absolute: np.ndarray
    rate: np.ndarray  # the kernel is 2^(rate D)
    reach: np.ndarray  # beyond this D it is below rounding
    first_tile: np.ndarray
    first_column: np.ndarray  # its place in `columns`
    first_box: np.ndarray
    columns: np.ndarray
    # For each vector of tiles and each column: least values, greatest, and 1 where they are equal.
    boxes: np.ndarray
    # For each tile, the columns that vary in it, and a vector of the centres' values for each.
    first_varying: np.ndarray
    varying: np.ndarray
    values: np.ndarray


class Scratch(NamedTuple):
    least: np.ndarray  # (GROUP, tiles): no centre of the tile is nearer
    constant: np.ndarray  # the part of the distance that all its centres share
    first_pair: np.ndarray  # for each tile, where the rows that reach it begin
    rows: np.ndarray
    kernel: np.ndarray  # a vector for each of those
    margins: np.ndarray  # (tasks, GROUP, LANES)
    pulls: np.ndarray  # (2, GROUP)
    recent: np.ndarray  # the gradient since the last carry


@inlined
def _measure_boxes(X: np.ndarray, first: int, count: int, k: int, t: Tiles, s: Scratch) -> None:
    start, stop, width = t.first_column[k], t.first_column[k + 1], s.least.shape[1]
    for r in range(count):
        at = t.first_box[k]
        for tile in range(0, t.first_tile[k + 1] - t.first_tile[k], LANES):
            least = constant = full(X, 0)
            for j in range(start, stop):
                x = X[first + r, t.columns[j]]
                low, high = load(t.boxes, at), load(t.boxes, at + LANES)
                apart = maximum(maximum(low - x, x - high), 0)
                if not t.is_absolute[k]:
                    apart *= apart
                least += apart
                constant += apart * load(t.boxes, at + 2 * LANES)
                at += 3 * LANES
            store(s.least, r * width + tile, least)
            store(s.constant, r * width + tile, constant)


@inlined
def _fill_tile(X: np.ndarray, first: int, k: int, tile: int, t: Tiles, s: Scratch) -> None:
    """Two rows at a time, for independent work. An odd one out is done twice."""
    start, stop, own = t.first_varying[tile], t.first_varying[tile + 1], tile - t.first_tile[k]
    end, rate = s.first_pair[tile + 1], t.rate[k]
    for pair in range(s.first_pair[tile], end, 2):
        r0, r1 = s.rows[np.uintp(pair)], s.rows[np.uintp(min(pair + 1, end - 1))]
        d0, d1 = full(X, s.constant[r0, np.uintp(own)]), full(X, s.constant[r1, np.uintp(own)])
        x0, x1 = X[np.uintp(first) + r0], X[np.uintp(first) + r1]
        if t.is_absolute[k]:
            for j in range(start, stop):
                z, column = load(t.values, j * LANES), t.varying[np.uintp(j)]
                d0 += absolute(z - x0[column])
                d1 += absolute(z - x1[column])
        else:
            for j in range(start, stop):
                z, column = load(t.values, j * LANES), t.varying[np.uintp(j)]
                e0, e1 = z - x0[column], z - x1[column]
                d0 += e0 * e0
                d1 += e1 * e1
        store(s.kernel, pair * LANES, exp2(d0 * rate))
        store(s.kernel, (pair + 1) * LANES, exp2(d1 * rate))


@inlined
def _forward(X: np.ndarray, first: int, count: int, a: np.ndarray, t: Tiles, s: Scratch) -> None:
    for at in range(0, s.margins.size, LANES):
        store(s.margins, at, 0)
    for k in range(len(t.rate)):
        _measure_boxes(X, first, count, k, t, s)
        reach = t.reach[k]
        for tile in range(t.first_tile[k], t.first_tile[k + 1]):
            start = end = s.first_pair[tile]
            own = np.uintp(tile - t.first_tile[k])
            for r in range(count):  # Without a branch, which could not be predicted.
                s.rows[np.uintp(end)] = r
                end += s.least[np.uintp(r), own] < reach
            s.first_pair[tile + 1] = end
            _fill_tile(X, first, k, tile, t, s)
            for task in range(len(a)):
                coefficients = load(a, task * a.shape[1] + tile * LANES)
                for pair in range(start, end):
                    to = (task * GROUP + np.intp(s.rows[np.uintp(pair)])) * LANES
                    term = coefficients * load(s.kernel, pair * LANES)
                    store(s.margins, to, load(s.margins, to) + term)


@inlined
def _slope(form: SlopeForm, y: float, f: float) -> float:
    if form.logistic:
        return y / (1 + np.exp(y * f))
    error = min(max(y - f, -form.limit), form.limit)
    return 0.0 if form.one_sided and y * error < 0 else form.scale * error


@inlined
def _backward(task: int, s: Scratch) -> None:
    width = s.recent.shape[2]
    for tile in range(width // LANES):
        at = 2 * task * width + tile * LANES
        of_beta, of_direction = load(s.recent, at), load(s.recent, at + width)
        for pair in range(s.first_pair[tile], s.first_pair[tile + 1]):
            values, r = load(s.kernel, pair * LANES), s.rows[np.uintp(pair)]
            of_beta += values * s.pulls[0, r]
            of_direction += values * s.pulls[1, r]
        store(s.recent, at, of_beta)
        store(s.recent, at + width, of_direction)


@compiled
def _pass(
    X: np.ndarray,
    y: np.ndarray,
    costs: np.ndarray,
    form: SlopeForm,
    unbounded: bool,
    a: np.ndarray,
    t: Tiles,
    s: Scratch,
    f: np.ndarray,
    pulled: np.ndarray,
    products: np.ndarray,
) -> None:
    """`f` comes in as the intercepts. With no costs, only it is made."""
    for first in range(0, len(X), GROUP):
        count = min(GROUP, len(X) - first)
        _forward(X, first, count, a, t, s)
        for task in range(len(a)):
            for r in range(count):
                f[task, first + r] += total(load(s.margins, (task * GROUP + r) * LANES))
            if len(costs):
                for r in range(count):
                    row = first + r
                    beta = costs[row] * _slope(form, y[task, row], f[task, row])
                    direction = costs[row] if unbounded else max(beta, 0.0)
                    pulled[task, 0, row], pulled[task, 1, row] = beta, direction
                    # Subnormal products are a hundred times slower.
                    s.pulls[0, r] = (
                        beta if abs(beta) > 1e-18 * costs[row] * abs(y[task, row]) else 0
                    )
                    s.pulls[1, r] = direction if unbounded else max(s.pulls[0, r], 0)
                _backward(task, s)
        if (first // GROUP + 1) % CARRY_AFTER == 0 or first + count == len(X):
            for task in range(len(a)):
                for side in range(2):
                    for j in range(products.shape[2]):
                        products[task, side, j] += s.recent[task, side, j]
                        s.recent[task, side, j] = 0


def _tile_order(Z: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`index` in the order of a kd-tree whose leaves are whole tiles."""
    if len(index) <= LANES:
        return index
    own = Z[index]
    column = (np.ptp(own, axis=0) ** 2 / 16 + own.var(axis=0)).argmax()
    order = np.argsort(own[:, column], kind="stable")
    below = np.count_nonzero(own[:, column] <= own[:, column].mean())
    cut = int(np.clip(round(below / LANES), 1, (len(index) - 1) // LANES)) * LANES
    return np.concatenate([_tile_order(Z, index[part]) for part in np.split(order, [cut])])


def _packed(parts: Sequence[np.ndarray], dtype: Any) -> np.ndarray:
    out = aligned((sum(part.size for part in parts),), np.dtype(dtype))
    return np.concatenate([part.ravel() for part in parts], out=out, casting="unsafe")


def _starts(sizes: Any) -> np.ndarray:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


class FusedPass:
    def __init__(self, kernels: Sequence[Exponential], centers: Sequence[np.ndarray]) -> None:
        self.dtype = dtype = centers[0].dtype
        places, boxes, varying, values, counts, done = [], [], [], [], [], 0
        for kernel, rows in zip(kernels, centers, strict=True):
            Z = rows[:, kernel.columns]
            order = _tile_order(Z, np.arange(len(Z)))
            places.append(done + np.argsort(order))
            order = np.pad(order, (0, padded(len(Z)) - len(Z)), "edge")
            tiles, done = Z[order].reshape(-1, LANES, Z.shape[1]).swapaxes(1, 2), done + len(order)
            low, high = tiles.min(axis=2), tiles.max(axis=2)
            box = np.zeros((padded(len(tiles)), Z.shape[1], 3), dtype)
            box[: len(tiles)] = np.stack([low, high, low == high], axis=2)
            boxes.append(box.reshape(-1, LANES, Z.shape[1], 3).transpose(0, 2, 3, 1))
            varying.append(kernel.columns[np.nonzero(low < high)[1]])
            values.append(tiles[low < high])
            counts.append((low < high).sum(axis=1))
        self._places = np.concatenate(places)  # of each centre among the lanes
        self._scales = np.repeat([k.scale for k in kernels], [len(rows) for rows in centers])
        gammas = np.array([kernel.gamma for kernel in kernels])
        self._tiles = Tiles(
            is_absolute=np.array([kernel.metric == ABSOLUTE for kernel in kernels]),
            rate=(-LOG2_E * gammas).astype(dtype),
            reach=(-np.log(np.finfo(dtype).eps) / gammas).astype(dtype),
            first_tile=_starts([len(own) for own in counts]),
            first_column=_starts([len(kernel.columns) for kernel in kernels]),
            first_box=_starts([box.size for box in boxes]),
            columns=_packed([kernel.columns for kernel in kernels], np.uintp),
            boxes=_packed(boxes, dtype),
            first_varying=_starts(np.concatenate(counts)),
            varying=_packed(varying, np.uintp),
            values=_packed(values, dtype),
        )
        self.varying_per_tile = float(np.concatenate(counts).mean())

    def _scratch(self, n_tasks: int) -> Scratch:
        first_tile, dtype = self._tiles.first_tile, self.dtype
        n_tiles, most = int(first_tile[-1]), padded(int(np.diff(first_tile).max()))
        recent = aligned((n_tasks, 2, n_tiles * LANES), dtype)
        recent.fill(0)
        return Scratch(
            least=aligned((GROUP, most), dtype),
            constant=aligned((GROUP, most), dtype),
            first_pair=np.zeros(n_tiles + 1, np.int64),
            rows=np.zeros(n_tiles * GROUP + 1, np.uintp),
            kernel=aligned((n_tiles * GROUP + 1, LANES), dtype),
            margins=aligned((n_tasks, GROUP, LANES), dtype),
            pulls=np.zeros((2, GROUP), dtype),
            recent=recent,
        )

    def run(
        self, X: np.ndarray, y: np.ndarray, costs: np.ndarray, form: SlopeForm, a: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Decision values, `sums.pulls`, and those times K. With no costs, only the first."""
        scratch = self._scratch(len(a))
        lanes = aligned((len(a), scratch.recent.shape[2]), self.dtype)
        lanes.fill(0)
        lanes[:, self._places] = a[:, :-1] * self._scales
        f, pulled = np.repeat(a[:, -1:], len(X), axis=1), np.empty((len(a), 2, len(costs)))
        products = np.zeros(scratch.recent.shape)
        X, y, costs = (np.require(part, requirements=("C", "W")) for part in (X, y, costs))
        _pass(X, y, costs, form, form.unbounded, lanes, self._tiles, scratch, f, pulled, products)
        return f, pulled, products[:, :, self._places] * self._scales
