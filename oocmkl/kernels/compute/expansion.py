"""A cheap approximation of the Gaussian kernels between tiles that are far apart.

With u and v the offsets of a row and a column from the means of their tiles, the kernel is a factor
of the row, times a factor of the column, times exp(2 rate u.v). Where u.v is small, three terms of
that series will do. A tile of columns then acts through a few dozen sums, whatever its rows.

The error is estimated, not bounded. It serves the solver's search, and never a gap or a prediction.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.compute import distances
from oocmkl.kernels.compute.batch import Batch
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.compute.profiles import LOG2_E, POWER, Mirror, Profiles, Sink, one_term
from oocmkl.kernels.compute.tiled import TiledPart
from oocmkl.kernels.compute.tiles import TILE, Families, Scratch, Tiles, aligned, pack
from oocmkl.kernels.metrics import SQUARED
from oocmkl.runtime.compiled import compiled, inlined
from oocmkl.runtime.lanes import (
    LANES,
    exp2,
    full,
    if_greater,
    largest,
    load,
    maximum,
    root,
    store,
    total,
)

# The error allowed in a kernel's value, as a root mean square over a tile of rows.
ERROR = 1e-4

# Kernel values below this are left out. Unlike the series' errors, they all have one sign.
NEGLIGIBLE = 1e-6

# The sums grow with the square of the features that vary on a tile, and the masks with families.
MOST_VARYING, MOST_FAMILIES = 24, 16

# Operations for one sum, and for one term of one column, in units of a feature of one column.
SUM_COST, TERM_COST = 4, 10

# The factors of rows and columns stay in range while their exponents are below this.
MOST_EXPONENT = 20.0


class _Lines(NamedTuple):
    """Scratch for one pair of tiles."""

    u: np.ndarray  # (features, TILE)
    v: np.ndarray
    row_exponent: np.ndarray
    column_exponent: np.ndarray
    spread: np.ndarray  # per column: the mean of (u.v)^2 over the rows
    far: np.ndarray  # per column: 1 if it is expanded, else 0
    coefficients: np.ndarray
    weights: np.ndarray
    weighted: np.ndarray  # the weights times one feature of v
    series: np.ndarray  # per row
    sums: np.ndarray


@inlined
def _centre(X: np.ndarray, n: int, Z: np.ndarray, m: int, width: int, work: Any, s: _Lines) -> None:
    """Fill the offsets, exponents and spreads. `n` and `m` are whole vectors."""
    for i in range(0, TILE, LANES):
        store(s.row_exponent, i, 0)
        store(s.column_exponent, i, load(work.shared, i))
        store(s.spread, i, 0)
    for k in range(width):
        at = np.int64(work.varying[k])
        xs = zs = squares = full(X, 0)
        for i in range(0, n, LANES):
            xs += load(X, at + i)
        for j in range(0, m, LANES):
            zs += load(Z, at + j)
        x_mean, z_mean = total(xs) / n, total(zs) / m
        for i in range(0, n, LANES):
            u = load(X, at + i) - x_mean
            squares += u * u
            store(s.u, k * TILE + i, u)
            store(s.row_exponent, i, load(s.row_exponent, i) + u * (u + 2 * (x_mean - z_mean)))
        variance = total(squares) / n
        for j in range(0, m, LANES):
            v, apart = load(Z, at + j) - z_mean, load(Z, at + j) - x_mean
            store(s.v, k * TILE + j, v)
            store(s.column_exponent, j, load(s.column_exponent, j) + apart * apart)
            store(s.spread, j, load(s.spread, j) + v * v * variance)


@inlined
def _mark_far(rates: np.ndarray, m: int, least: np.ndarray, s: _Lines) -> int:
    """Fill `far`, and count the terms that are not negligible on all of those columns."""
    n_terms = 0
    for j in range(0, m, LANES):
        error, dot = full(least, 0), root(load(s.spread, j))
        for rate in rates:
            # For a Gaussian t, the first term left out, t^3 / 6, has a size of 0.65 sd^3.
            bound, sd = exp2(load(least, j) * (-LOG2_E * rate)), dot * (2 * rate)
            term_error = bound * sd * sd * sd * (0.65 + sd * sd)
            error = maximum(error, if_greater(bound, NEGLIGIBLE, term_error, 0))
        far = if_greater(error, ERROR, 0, 1)
        store(s.far, j, far)
        nearest = -largest(if_greater(far, 0, 0 - load(least, j), -np.inf))
        while n_terms < len(rates) and rates[n_terms] * nearest < -np.log(NEGLIGIBLE):
            n_terms += 1
    return n_terms


@inlined
def _sum_series(n: int, m: int, width: int, gain: float, s: _Lines) -> None:
    """For each row, the sum over the columns of weight (1 + t + t^2 / 2), where t = gain u.v."""
    constant = full(s.u, 0)
    for j in range(0, m, LANES):
        constant += load(s.weights, j)
    for i in range(0, n, LANES):
        store(s.series, i, total(constant))
    for a in range(width):
        linear = full(s.u, 0)
        for j in range(0, m, LANES):
            weighted = load(s.weights, j) * load(s.v, a * TILE + j)
            store(s.weighted, j, weighted)
            linear += weighted
        for b in range(a, width):
            mixed = full(s.u, 0)
            for j in range(0, m, LANES):
                mixed += load(s.weighted, j) * load(s.v, b * TILE + j)
            s.sums[np.uint64(b)] = total(mixed) * gain * gain * (0.5 if a == b else 1.0)
        first = full(s.u, total(linear) * gain)
        for i in range(0, n, LANES):
            slope = first
            for b in range(a, width):
                slope += load(s.u, b * TILE + i) * s.sums[np.uint64(b)]
            store(s.series, i, load(s.series, i) + slope * load(s.u, a * TILE + i))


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
    work: Scratch,
    s: _Lines,
) -> None:
    """Add what can be expanded to `totals`, and mark it in `done` (families, row tiles, columns).

    `counts` gets the pairs of a row tile and a column that are within reach, and those expanded.
    """
    for f in range(len(families.metric)):
        first, features = profiles.start[f], families.features[families.start[f] : families.stop[f]]
        rates = profiles.rate[first : profiles.start[f + 1]]
        gaussian = families.metric[f] == SQUARED and profiles.squarings[first] != POWER
        reach = profiles.cutoff / rates[0]
        for pair in range(len(columns.values) * len(rows.values)):
            b, a = divmod(pair, len(rows.values))
            n_rows = min(TILE, rows.n_rows - a * TILE)
            n_columns = min(TILE, columns.n_rows - b * TILE)
            if gaussian and distances.boxes_apart(SQUARED, features, rows, a, columns, b) > reach:
                continue
            counts[0] += n_columns
            if not gaussian:
                continue
            n, m = -(-n_rows // LANES) * LANES, -(-n_columns // LANES) * LANES
            width = distances.bound_by_box(SQUARED, features, rows, a, columns, b, m, work)
            if width > MOST_VARYING:
                continue
            _centre(rows.values[a], n, columns.values[b], m, width, work, s)
            n_terms, n_far, n_beyond, extent = _mark_far(rates, m, work.least, s), 0, 0, 0.0
            for j in range(n_columns):
                n_far += s.far[j] > 0 and work.least[j] <= reach
                n_beyond += work.least[j] > reach
            counts[0] -= n_beyond
            for i in range(0, n, LANES):
                exponent = load(s.row_exponent, i)
                extent = max(extent, largest(maximum(exponent, 0 - exponent)))
            sums = n_terms * len(beta) * (width + 2) * (width + 3) // 2
            if SUM_COST * sums >= n_far * (width + TERM_COST * max(n_terms, 1)) or (
                n_terms > 0 and rates[n_terms - 1] * extent > MOST_EXPONENT
            ):
                continue
            counts[1] += n_far
            for j in range(n_columns):
                done[f, a, b * TILE + j] = s.far[j] > 0
            for term in range(first, first + n_terms):
                rate = profiles.rate[term]
                for j in range(0, m, LANES):
                    factor = exp2(load(s.column_exponent, j) * (-LOG2_E * rate)) * load(s.far, j)
                    beyond = load(work.least, j) * rate
                    store(s.coefficients, j, if_greater(beyond, -np.log(NEGLIGIBLE), 0, factor))
                for task in range(len(beta)):
                    for j in range(0, m, LANES):
                        coefficient = load(beta[task], b * TILE + j)
                        store(s.weights, j, coefficient * load(s.coefficients, j))
                    _sum_series(n, m, width, 2 * rate, s)
                    for i in range(0, n, LANES):
                        factor = exp2(load(s.row_exponent, i) * (-LOG2_E * rate))
                        store(s.series, i, load(s.series, i) * factor * profiles.weight[term])
                    target = totals[profiles.slot[term], task, a * TILE :]
                    for i in range(n_rows):
                        target[i] += s.series[i]


@dataclass(frozen=True)
class ExpandedPart(TiledPart):
    """A `TiledPart` that approximates where it can. It makes margins, and not blocks."""

    def add(self, rows: Tiles, columns: Tiles, sink: Sink, out: Any, totals: np.ndarray) -> None:
        done, _ = self.expand(rows, columns, sink, totals)
        self.add_rest(rows, columns, sink, out, totals, done, Mirror.none(out.dtype))

    def expand(
        self, rows: Tiles, columns: Tiles, sink: Sink, totals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        dtype, length = rows.values.dtype, len(columns.values) * TILE
        beta, entries = np.zeros((totals.shape[1], length), dtype), slice(*sink.start[[0, -1]])
        column = np.repeat(np.arange(columns.n_rows), np.diff(sink.start))
        beta[sink.target[entries], column] = sink.coefficient[entries]
        done = np.zeros((len(self.families.metric), len(rows.values), length), bool)
        counts, offsets = np.zeros(2, np.int64), aligned((2, MOST_VARYING, TILE), dtype)
        lines = _Lines(*offsets, *aligned((len(_Lines._fields) - 2, TILE), dtype))
        work = self._scratch(dtype), lines
        _add_far(self.families, self.profiles, rows, columns, beta, totals, done, counts, *work)
        return done, counts


def expanded(evaluator: Evaluator) -> Evaluator:
    """The same terms, approximated where that is cheaper. Kernels on ranks stay exact."""
    parts = [
        ExpandedPart(**vars(part))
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


def saved_share(evaluator: Evaluator, rows: Batch, columns: Batch, n_tasks: int) -> float:
    """How much of the work between these rows and columns an `expanded` evaluator is spared."""
    sink, saved = Sink.weighting(np.ones((n_tasks, len(columns)))), 0.0
    for part in evaluator.parts:
        if isinstance(part, ExpandedPart):
            totals = np.zeros((evaluator.n_slots, n_tasks, len(rows)))
            _, (near, far) = part.expand(part.pack(rows), part.pack(columns), sink, totals)
            saved += part.cost * far / max(near, 1)
    return saved / evaluator.cost
