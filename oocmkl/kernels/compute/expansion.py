"""A cheap approximation of the Gaussian kernels between tiles that are far apart.

With u and v the offsets of a row and a column from the means of their tiles, the kernel is a factor
of the row, times a factor of the column, times exp(2 rate u.v). Where u.v is small, three terms of
that series will do. A tile of columns then acts through a few dozen sums, whatever its rows.

The error is estimated, not bounded. It serves the solver's search, and never a gap or a prediction.
"""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.compute import distances
from oocmkl.kernels.compute.batch import Batch
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.compute.profiles import LOG2_E, POWER, Mirror, Profiles, Sink, one_term
from oocmkl.kernels.compute.tiled import TiledPart
from oocmkl.kernels.compute.tiles import TILE, Families, Tiles, aligned, pack
from oocmkl.kernels.metrics import SQUARED
from oocmkl.runtime.compiled import compiled, inlined, unsigned
from oocmkl.runtime.lanes import LANES, exp2, full, largest, load, maximum, store, total

# The error allowed in a kernel's value, as a root mean square over a pair of tiles.
ERROR = 1e-4

# The series' last term is left out where it is below this share of that.
LINEAR_SHARE = 0.05

# Kernel values below this are left out. Unlike the series' errors, they all have one sign.
NEGLIGIBLE = 1e-6

# No u.v between two tiles is taken to exceed so many of its standard deviations.
DEVIATIONS = 5

# The sums grow with the square of the features that vary on a tile, and the masks with families.
MOST_VARYING, MOST_FAMILIES = 24, 16

# Operations for one sum, and for one term of one column, in units of a feature of one column.
SUM_COST, TERM_COST = 4, 10

# The columns' factors have a floor, which does no harm while the rows' are below e to this power.
MOST_EXPONENT = 20.0


class _Centred(NamedTuple):
    """Tiles about their means, on one family's features. Padding has offsets of 0."""

    mean: np.ndarray  # (tiles, features)
    variance: np.ndarray
    place: np.ndarray  # (tiles, features): where its offsets begin, or -1 if it is constant
    offsets: np.ndarray  # (tiles, MOST_VARYING, TILE), as one flat array
    norms: np.ndarray  # (tiles, TILE): the offsets' squared lengths
    width: np.ndarray  # (tiles,): the features that vary

    @classmethod
    def empty(cls, n_tiles: int, n_features: int, dtype: np.dtype) -> "_Centred":
        mean, variance = np.empty((2, n_tiles, n_features), dtype)
        offsets = aligned((n_tiles * min(n_features, MOST_VARYING) * TILE,), dtype)
        place, width = np.empty((n_tiles, n_features), np.int64), np.empty(n_tiles, np.int64)
        return cls(mean, variance, place, offsets, aligned((n_tiles, TILE), dtype), width)


class _Lines(NamedTuple):
    """Scratch for one pair of tiles."""

    common: np.ndarray  # (2, features): the places of those that vary on both
    products: np.ndarray  # a vector for each pair of those
    sums: np.ndarray
    row_exponent: np.ndarray
    column_exponent: np.ndarray
    row_factor: np.ndarray
    column_factor: np.ndarray
    weights: np.ndarray
    weighted: np.ndarray  # the weights times one feature of v
    series: np.ndarray  # per row


@inlined
def _centre(tiles: Tiles, t: int, features: np.ndarray, c: _Centred, slot: int) -> None:
    X, n = tiles.values[t], min(TILE, tiles.n_rows - t * TILE)
    room, width = len(c.offsets) // (len(c.width) * TILE), 0
    for i in range(0, TILE, LANES):
        store(c.norms, slot * TILE + i, 0)
    for k in range(len(features)):
        j = features[k]
        c.mean[slot, k], c.variance[slot, k], c.place[slot, k] = tiles.low[t, j], 0, -1
        width += tiles.low[t, j] < tiles.high[t, j]
        if tiles.low[t, j] == tiles.high[t, j] or width > room:
            continue
        c.place[slot, k] = at = (slot * room + width - 1) * TILE
        sums = squares = full(X, 0)
        for i in range(0, n, LANES):
            sums += load(X, j * TILE + i)
        c.mean[slot, k] = mean = total(sums) / ((n + LANES - 1) // LANES * LANES)
        for i in range(0, TILE, LANES):
            u = load(X, j * TILE + i) - mean if i < n else full(X, 0)
            squares += u * u
            store(c.offsets, at + i, u)
            store(c.norms, slot * TILE + i, load(c.norms, slot * TILE + i) + u * u)
        c.variance[slot, k] = total(squares) / n
    c.width[slot] = width


@inlined
def _exponents(c: _Centred, slot: int, other: np.ndarray, out: np.ndarray) -> float:
    """Fill in |u|^2 + 2 u.(its mean - the other's), and return the least of those."""
    for i in range(0, TILE, LANES):
        store(out, i, load(c.norms, slot * TILE + i))
    for k in range(len(other)):
        at, apart = c.place[slot, k], 2 * (c.mean[slot, k] - other[k])
        if at >= 0:
            for i in range(0, TILE, LANES):
                store(out, i, load(out, i) + load(c.offsets, at + i) * apart)
    below = full(out, 0)
    for i in range(0, TILE, LANES):
        below = maximum(below, 0 - load(out, i))
    return -largest(below)


@inlined
def _sum_series(
    u: np.ndarray, v: np.ndarray, width: int, order: int, gain: float, s: _Lines
) -> None:
    """For each row, the sum over the columns of weight (1 + t + t^2 / 2), where t = gain u.v."""
    constant, count = full(u, 0), 0
    for j in range(0, TILE, LANES):
        constant += load(s.weights, j)
    for a in range(width):
        linear, at = full(u, 0), s.common[1, a]
        for j in range(0, TILE, LANES):
            weighted = load(s.weights, j) * load(v, at + j)
            store(s.weighted, j, weighted)
            linear += weighted
        store(s.products, count * LANES, linear * gain)
        count += 1
        for b in range(a, width if order == 2 else a):
            mixed, at = full(u, 0), s.common[1, unsigned(b)]
            for j in range(0, TILE, LANES):
                mixed += load(s.weighted, j) * load(v, at + j)
            store(s.products, count * LANES, mixed * (gain * gain * (0.5 if a == b else 1.0)))
            count += 1
    for k in range(count):  # In a loop of their own, these long chains overlap.
        s.sums[k] = total(load(s.products, k * LANES))
    for i in range(0, TILE, 2 * LANES):
        left = right = full(u, total(constant))
        count = 0
        for a in range(width):
            left_slope = right_slope = full(u, s.sums[unsigned(count)])
            count += 1
            for b in range(a, width if order == 2 else a):
                at, factor = s.common[0, unsigned(b)] + i, s.sums[unsigned(count)]
                left_slope += load(u, at) * factor
                right_slope += load(u, at + LANES) * factor
                count += 1
            left += left_slope * load(u, s.common[0, a] + i)
            right += right_slope * load(u, s.common[0, a] + i + LANES)
        store(s.series, i, left)
        store(s.series, i + LANES, right)


@inlined
def _order(rate: float, least: float, spread: float, error: float) -> int:
    """The degree of the series that serves for a term, or 0 if none does."""
    bound, sd = np.exp(-rate * least), 2 * rate * spread
    # For a Gaussian t, t^2 / 2 and t^3 / 6 have sizes of 0.87 sd^2 and 0.65 sd^3.
    if bound * sd**3 * (0.65 + sd * sd) > error:
        return 0
    return 1 if bound * sd * sd * (0.87 + sd) <= LINEAR_SHARE * error else 2


@inlined
def _add_pair(
    profiles: Profiles,
    f: int,
    least: float,
    rows: _Centred,
    a: int,
    n_rows: int,
    column: _Centred,
    beta: np.ndarray,
    b: int,
    n_columns: int,
    totals: np.ndarray,
    s: _Lines,
) -> bool:
    """Add a family's terms between two tiles, unless that would be too inexact or too slow."""
    width, spread, apart = 0, 0.0, 0.0
    for k in range(rows.mean.shape[1]):
        s.common[0, width], s.common[1, width] = rows.place[a, k], column.place[0, k]
        width += min(rows.place[a, k], column.place[0, k]) >= 0
        spread += rows.variance[a, k] * column.variance[0, k]
        apart += (rows.mean[a, k] - column.mean[0, k]) ** 2
    first = last = profiles.start[f]
    n_sums, spread = 0, np.sqrt(spread)
    low = _exponents(rows, a, column.mean[0], s.row_exponent)
    # A tile that spans several categories has a large box, though none of its rows is near.
    nearest = apart + low + _exponents(column, 0, rows.mean[a], s.column_exponent)
    least = max(least, nearest - 2 * DEVIATIONS * spread)
    while last < profiles.start[f + 1] and profiles.rate[last] * least < -np.log(NEGLIGIBLE):
        order = _order(profiles.rate[last], least, spread, ERROR)
        if order == 0:
            return False
        n_sums += (width + 2) * (width + 3) // 2 if order == 2 else width + 3
        last += 1
    if last == first:
        return True
    if SUM_COST * n_sums * len(beta) >= n_columns * (width + TERM_COST * (last - first)):
        return False
    if profiles.rate[last - 1] * -low > MOST_EXPONENT:
        return False
    for term in range(first, last):
        rate = profiles.rate[term]
        for i in range(0, TILE, LANES):
            store(s.row_factor, i, exp2(load(s.row_exponent, i) * (-LOG2_E * rate)))
            exponent = load(s.column_exponent, i) + apart
            store(s.column_factor, i, exp2(exponent * (-LOG2_E * rate)) * profiles.weight[term])
        for task in range(len(beta)):
            for j in range(0, TILE, LANES):
                store(s.weights, j, load(beta[task], b * TILE + j) * load(s.column_factor, j))
            order = _order(rate, least, spread, ERROR)
            _sum_series(rows.offsets, column.offsets, width, order, 2 * rate, s)
            target = totals[profiles.slot[term], task, a * TILE :]
            for i in range(n_rows):
                target[i] += s.series[i] * s.row_factor[i]
    return True


@compiled
def _add_far(
    families: Families,
    profiles: Profiles,
    rows: Tiles,
    columns: Tiles,
    beta: np.ndarray,
    totals: np.ndarray,
    done: np.ndarray,
    counts: np.ndarray,
    f: int,
    centred_rows: _Centred,
    column: _Centred,
    s: _Lines,
) -> None:
    """Add what can be expanded of a family to `totals`, and mark its pairs of tiles in `done`.

    `counts` gets the pairs that are within reach, and those expanded.
    """
    first, features = profiles.start[f], families.features[families.start[f] : families.stop[f]]
    gaussian = families.metric[f] == SQUARED and profiles.squarings[first] != POWER
    reach = np.inf if profiles.squarings[first] == POWER else profiles.cutoff / profiles.rate[first]
    for a in range(len(rows.values) if gaussian else 0):
        _centre(rows, a, features, centred_rows, a)
    for b in range(len(columns.values)):
        n_columns = min(TILE, columns.n_rows - b * TILE)
        if gaussian:
            _centre(columns, b, features, column, 0)
        for a in range(len(rows.values)):
            least = distances.boxes_apart(families.metric[f], features, rows, a, columns, b)
            done[f, a, b] = least > reach
            if least > reach:
                continue
            counts[0] += 1
            if gaussian and max(centred_rows.width[a], column.width[0]) <= MOST_VARYING:
                n_rows = min(TILE, rows.n_rows - a * TILE)
                done[f, a, b] = _add_pair(
                    profiles,
                    f,
                    least,
                    centred_rows,
                    a,
                    n_rows,
                    column,
                    beta,
                    b,
                    n_columns,
                    totals,
                    s,
                )
                counts[1] += done[f, a, b]


@dataclass(frozen=True)
class ExpandedPart(TiledPart):
    """A `TiledPart` that approximates where it can. It makes margins, and not blocks."""

    def add(self, rows: Tiles, columns: Tiles, sink: Sink, out: Any, totals: np.ndarray) -> None:
        done, _ = self.expand(rows, columns, sink, totals)
        self.add_rest(rows, columns, sink, out, totals, done, Mirror.none(out.dtype))

    def expand(
        self, rows: Tiles, columns: Tiles, sink: Sink, totals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        dtype, n_tiles, families = rows.values.dtype, len(rows.values), self.families
        beta = np.zeros((totals.shape[1], len(columns.values) * TILE), dtype)
        entries = slice(*sink.start[[0, -1]])
        column = np.repeat(np.arange(columns.n_rows), np.diff(sink.start))
        beta[sink.target[entries], column] = sink.coefficient[entries]
        done = np.zeros((len(families.metric), n_tiles, len(columns.values)), bool)
        counts, most_sums = np.zeros(2, np.int64), MOST_VARYING * (MOST_VARYING + 3) // 2
        lines = _Lines(
            np.empty((2, MOST_VARYING + 1), np.int64),
            aligned((most_sums, LANES), dtype),
            np.empty(most_sums, dtype),
            *aligned((len(_Lines._fields) - 3, TILE), dtype),
        )
        for f, width in enumerate((families.stop - families.start).tolist()):
            work = _Centred.empty(n_tiles, width, dtype), _Centred.empty(1, width, dtype), lines
            _add_far(families, self.profiles, rows, columns, beta, totals, done, counts, f, *work)
        return done, counts


def expanded(evaluator: Evaluator) -> Evaluator:
    """The same terms, approximated where that is cheaper. Kernels on ranks stay exact."""
    parts = [
        ExpandedPart(*(getattr(part, field.name) for field in fields(part)))
        if isinstance(part, TiledPart)
        and not part.reads_ranks
        and len(part.families.metric) <= MOST_FAMILIES
        else part
        for part in evaluator.parts
    ]
    return Evaluator(parts, evaluator.n_slots, evaluator.copies_rows)


@cache
def compile_now() -> None:
    """Compile with the other loops, and not within the time and memory of the first large fit."""
    dtype, one, zero = np.dtype(np.float32), np.ones(1), np.zeros(1, np.int64)
    families = Families(zero + SQUARED, zero, zero + 1, zero, one, one, one < 0)
    profiles = one_term(False, dtype)
    part, row = ExpandedPart(families, profiles, None, None, 0, 0), pack(np.zeros((1, 1), dtype))
    part.expand(row, row, Sink.copying(zero), np.zeros((1, 1, 1)))


class PassShares(NamedTuple):
    """Shares of an evaluator's work."""

    within_reach: float  # not skipped for the distance between the tiles
    saved: float  # of that, spared by the series


def pass_shares(evaluator: Evaluator, rows: Batch, columns: Batch, n_tasks: int) -> PassShares:
    """The shares between these rows and columns, for an `expanded` evaluator."""
    sink, saved = Sink.weighting(np.ones((n_tasks, len(columns)))), 0.0
    skipped = 0.0
    for part in evaluator.parts:
        if isinstance(part, ExpandedPart):
            totals = np.zeros((evaluator.n_slots, n_tasks, len(rows)))
            done, (near, far) = part.expand(part.pack(rows), part.pack(columns), sink, totals)
            saved += part.cost * far / max(near, 1)
            skipped += part.cost * (1 - near / max(done.size, 1))
    return PassShares(1 - skipped / evaluator.cost, saved / evaluator.cost)
