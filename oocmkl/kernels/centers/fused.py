"""The hot loop on centres: kernel values, margins, slopes and gradient, all in the cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.centers.tiling import EXPANDED, CenterTiles, FusedKernel, tiled
from oocmkl.kernels.compute.tiles import aligned
from oocmkl.kernels.matrix import zeros
from oocmkl.kernels.metrics import ABSOLUTE
from oocmkl.runtime.compiled import compiled, inlined
from oocmkl.runtime.lanes import (
    LANES,
    MANY_REGISTERS,
    absolute,
    exp2,
    full,
    load,
    padded,
    store,
    total,
)
from oocmkl.solvers.losses.smooth import SlopeForm

# Rows whose kernel values are held between the margins and the gradient. They must stay in the
# second-level cache.
GROUP = 16

# Rows that meet a tile together, for independent work. Their exponents must stay in registers.
AT_ONCE = 4 if MANY_REGISTERS else 2

# Groups after which the gradient is carried over into float64.
CARRY_AFTER = 16


class FusedScratch(NamedTuple):
    """Working arrays of the fused pass. Row GROUP is padding, whose values are never read."""

    X: np.ndarray  # the group's rows
    apart: np.ndarray  # (rows, tiles): the distance to the middle
    shared: np.ndarray  # the part of the exponent that all centres of the tile share
    first_pair: np.ndarray  # for each tile, where the rows that reach it begin
    rows: np.ndarray
    kernel: np.ndarray  # a vector for each of those
    margins: np.ndarray  # (tasks, rows, LANES)
    duals: np.ndarray  # (2, rows): see `sums.dual_vectors`
    recent: np.ndarray  # the gradient since the last carry


@inlined
def _term(metric: int, difference: Any) -> Any:
    return absolute(difference) if metric == ABSOLUTE else difference * difference


@inlined
def _add(method: int, exponent: Any, z: Any, x: float, rate: float) -> Any:
    return exponent + z * x if method == EXPANDED else exponent + _term(method, z - x) * rate


@inlined
def _measure_middles(method: int, k: int, t: CenterTiles, s: FusedScratch) -> None:
    start, stop, width = t.first_column[k], t.first_column[k + 1], s.apart.shape[1]
    for tile in range(0, t.first_tile[k + 1] - t.first_tile[k], LANES):
        for r in range(0, GROUP, 2):
            at, x0, x1 = t.first_middle[k] + 2 * tile * (stop - start), s.X[r], s.X[r + 1]
            apart0 = apart1 = shared0 = shared1 = full(s.X, 0)
            for j in range(start, stop):
                middle, column = load(t.middles, at), t.columns[np.uintp(j)]
                e0, e1 = middle - x0[column], middle - x1[column]
                if method != EXPANDED:
                    constant = load(t.middles, at + LANES)
                    e0, e1 = _term(method, e0), _term(method, e1)
                    apart0, shared0 = apart0 + e0, shared0 + e0 * constant
                    apart1, shared1 = apart1 + e1, shared1 + e1 * constant
                else:
                    apart0, apart1 = apart0 + e0 * e0, apart1 + e1 * e1
                at += 2 * LANES
            if method == EXPANDED:
                shared0, shared1 = apart0, apart1
            to = r * width + tile
            store(s.apart, to, apart0)
            store(s.apart, to + width, apart1)
            store(s.shared, to, shared0 * t.rate[k])
            store(s.shared, to + width, shared1 * t.rate[k])


@inlined
def _fill_tile(method: int, k: int, tile: int, t: CenterTiles, s: FusedScratch) -> None:
    start, stop = t.first_varying[tile], t.first_varying[tile + 1]
    place, base, rate = np.uintp(tile - t.first_tile[k]), load(t.start, tile * LANES), t.rate[k]
    for pair in range(s.first_pair[tile], s.first_pair[tile + 1], AT_ONCE):
        r0, r1 = s.rows[np.uintp(pair)], s.rows[np.uintp(pair + 1)]
        r2, r3 = s.rows[np.uintp(pair + AT_ONCE - 2)], s.rows[np.uintp(pair + AT_ONCE - 1)]
        e0, e1 = base + s.shared[r0, place], base + s.shared[r1, place]
        e2, e3 = base + s.shared[r2, place], base + s.shared[r3, place]
        for j in range(start, stop):
            z, c = load(t.values, j * LANES), t.varying[np.uintp(j)]
            e0, e1 = _add(method, e0, z, s.X[r0, c], rate), _add(method, e1, z, s.X[r1, c], rate)
            e2, e3 = _add(method, e2, z, s.X[r2, c], rate), _add(method, e3, z, s.X[r3, c], rate)
        store(s.kernel, pair * LANES, exp2(e0))
        store(s.kernel, (pair + 1) * LANES, exp2(e1))
        if AT_ONCE == 4:  # Otherwise the compiler drops all work on these two.
            store(s.kernel, (pair + 2) * LANES, exp2(e2))
            store(s.kernel, (pair + 3) * LANES, exp2(e3))


@inlined
def _forward(count: int, a: np.ndarray, t: CenterTiles, s: FusedScratch) -> None:
    """Compute a group of rows' kernel values, and from them their margins."""
    for at in range(0, s.margins.size, LANES):
        store(s.margins, at, 0)
    for k in range(len(t.rate)):
        if t.method[k] == EXPANDED:  # A constant, so that the loop is compiled for it alone.
            _measure_middles(EXPANDED, k, t, s)
        else:
            _measure_middles(t.method[k], k, t, s)
        for tile in range(t.first_tile[k], t.first_tile[k + 1]):
            start = end = s.first_pair[tile]
            place, reach = np.uintp(tile - t.first_tile[k]), t.reach[tile]
            for r in range(count):  # Without a branch, which could not be predicted.
                s.rows[np.uintp(end)] = r
                end += s.apart[np.uintp(r), place] < reach
            for filler in range(AT_ONCE):
                s.rows[np.uintp(end + filler)] = GROUP
            s.first_pair[tile + 1] = end
            if t.method[k] == EXPANDED:
                _fill_tile(EXPANDED, k, tile, t, s)
            else:
                _fill_tile(t.method[k], k, tile, t, s)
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
def _backward(task: int, s: FusedScratch) -> None:
    """Add the group's kernel values times its dual values to the gradient."""
    width = s.recent.shape[2]
    for tile in range(width // LANES):
        at = 2 * task * width + tile * LANES
        of_beta, of_direction = load(s.recent, at), load(s.recent, at + width)
        for pair in range(s.first_pair[tile], s.first_pair[tile + 1]):
            values, r = load(s.kernel, pair * LANES), s.rows[np.uintp(pair)]
            of_beta += values * s.duals[0, r]
            of_direction += values * s.duals[1, r]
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
    t: CenterTiles,
    s: FusedScratch,
    f: np.ndarray,
    dual_values: np.ndarray,
    products: np.ndarray,
) -> None:
    """One pass over X. `f` comes in as the intercepts; without costs, only `f` is computed."""
    for first in range(0, len(X), GROUP):
        count = min(GROUP, len(X) - first)
        for r in range(count):
            for column in range(X.shape[1]):
                s.X[r, column] = X[first + r, column]
        _forward(count, a, t, s)
        for task in range(len(a)):
            for r in range(count):
                f[task, first + r] += total(load(s.margins, (task * GROUP + r) * LANES))
            if len(costs):
                for r in range(count):
                    row = first + r
                    beta = costs[row] * _slope(form, y[task, row], f[task, row])
                    direction = costs[row] if unbounded else max(beta, 0.0)
                    dual_values[task, 0, row], dual_values[task, 1, row] = beta, direction
                    # Subnormal products are a hundred times slower.
                    s.duals[0, r] = (
                        beta if abs(beta) > 1e-18 * costs[row] * abs(y[task, row]) else 0
                    )
                    s.duals[1, r] = direction if unbounded else max(s.duals[0, r], 0)
                _backward(task, s)
        if (first // GROUP + 1) % CARRY_AFTER == 0 or first + count == len(X):
            for task in range(len(a)):
                for side in range(2):
                    for j in range(products.shape[2]):
                        products[task, side, j] += s.recent[task, side, j]
                        s.recent[task, side, j] = 0


class FusedPass:
    """Evaluates l1 and l2 exponential kernels against their centres, and forms no block."""

    def __init__(self, kernels: Sequence[FusedKernel], centers: Sequence[np.ndarray]) -> None:
        self.dtype = centers[0].dtype
        self._tiles, self._places = tiled(kernels, centers)
        self._scales = np.repeat([k.scale for k in kernels], [len(rows) for rows in centers])
        self.varying_per_tile = float(np.diff(self._tiles.first_varying).mean())

    def _scratch(self, n_tasks: int, width: int) -> FusedScratch:
        first_tile, dtype = self._tiles.first_tile, self.dtype
        n_tiles, most = int(first_tile[-1]), padded(int(np.diff(first_tile).max()))
        return FusedScratch(
            X=np.zeros((GROUP + 1, width), dtype),
            apart=aligned((GROUP, most), dtype),
            shared=zeros((GROUP + 1, most), dtype),
            first_pair=np.zeros(n_tiles + 1, np.int64),
            rows=np.empty(n_tiles * GROUP + AT_ONCE, np.uintp),
            kernel=aligned((n_tiles * GROUP + AT_ONCE, LANES), dtype),
            margins=aligned((n_tasks, GROUP, LANES), dtype),
            duals=np.zeros((2, GROUP), dtype),
            recent=zeros((n_tasks, 2, n_tiles * LANES), dtype),
        )

    def run(
        self, X: np.ndarray, y: np.ndarray, costs: np.ndarray, form: SlopeForm, a: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The decision values, `sums.dual_vectors`, and those vectors times K.

        Without costs, only the decision values are computed.
        """
        scratch = self._scratch(len(a), X.shape[1])
        coefficients = zeros((len(a), scratch.recent.shape[2]), self.dtype)
        coefficients[:, self._places] = a[:, :-1] * self._scales
        f, dual_values = np.repeat(a[:, -1:], len(X), axis=1), np.empty((len(a), 2, len(costs)))
        products = np.zeros(scratch.recent.shape)
        X, y, costs = (np.require(part, requirements=("C", "W")) for part in (X, y, costs))
        _pass(
            X,
            y,
            costs,
            form,
            form.unbounded,
            coefficients,
            self._tiles,
            scratch,
            f,
            dual_values,
            products,
        )
        return f, dual_values, products[:, :, self._places] * self._scales
