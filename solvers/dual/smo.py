"""Sequential minimal optimization on one working set, with second-order selection and shrinking.

The compiled loop never calls a kernel. When it needs a column that is not cached it returns, and
that column is computed in one batch with those most likely to be needed next.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oocmkl.runtime.compiled import compiled, inlined
from oocmkl.runtime.lanes import LANES, full, if_greater, largest, load, maximum, padded, store
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.dual.cache import ColumnCache
from oocmkl.solvers.dual.duals import BLOCKED, Dual, box, offsets
from oocmkl.solvers.protocols import IndefiniteKernelError, Panel

# Columns fetched on a miss: more amortizes the call, fewer wastes less. A panel that wants them in
# bulk gets this share of those that earlier misses brought, if that is more.
PREFETCH, BULK_SHARE = 96, 0.3

# Rows scanned between two looks at the stop signal and at shrinking: some milliseconds.
SCANS_PER_SLICE = 1 << 23

# A working set shrinks when this share of it can leave, unless it is already this small.
SHRINK_SHARE, LEAST_TO_SHRINK = 0.3, 512

# After this many steps for each row, the SMO is taken to be zigzagging.
ZIGZAG_STEPS = 30

# A curvature this far below zero, relative to the diagonal, is not rounding.
INDEFINITE = 1e-2

_OPTIMAL, _PAUSED, _NEGATIVE = -1, -2, -3


class _Problem(NamedTuple):
    """One working set's subproblem, as the compiled loop takes it."""

    # In the kernel's float type, padded to whole vectors.
    residual: np.ndarray  # y - K beta, less any constant
    up: np.ndarray
    down: np.ndarray
    diagonal: np.ndarray
    position: np.ndarray
    # In float64.
    beta: np.ndarray
    low: np.ndarray
    high: np.ndarray
    epsilon: float
    flat: float  # the least curvature that rounding can tell from zero


@compiled
def _set_box(dual: Dual, task: int, rows: np.ndarray, p: _Problem) -> None:
    for i in range(len(rows)):
        p.low[i], p.high[i] = box(dual, task, rows[i])
        p.up[i], p.down[i] = offsets(p.beta[i], p.low[i], p.high[i], p.epsilon)


@inlined
def _winner(p: _Problem, best: float, base: float) -> tuple[int, float]:
    """The position and value of the largest lane, given where each lane's best was found."""
    top = largest(best)
    return int(largest(if_greater(full(p.up, top), best, 0, base + load(p.position, 0)))), top


@inlined
def _update_and_pick(
    p: _Problem, K_i: np.ndarray, K_j: np.ndarray, step: float
) -> tuple[int, float]:
    """Apply a step to the residuals, and find the row that gains most from rising."""
    best, base = full(p.up, -BLOCKED), full(p.up, 0)
    for t in range(0, len(p.up), LANES):
        residual = load(p.residual, t) - (load(K_i, t) - load(K_j, t)) * step
        store(p.residual, t, residual)
        score = residual + load(p.up, t)
        base = if_greater(score, best, p.position[t], base)
        best = maximum(score, best)
    return _winner(p, best, base)


@inlined
def _pick_partner(p: _Problem, i: int, top: float, K_i: np.ndarray) -> int:
    """The row whose fall, with the rise of row i, improves the objective most."""
    best, base = full(p.up, 0), full(p.up, 0)
    K_ii = p.diagonal[i]
    for t in range(0, len(p.up), LANES):
        slope = maximum(top - (load(p.residual, t) + load(p.down, t)), 0)
        gain = slope * slope / maximum(load(p.diagonal, t) + K_ii - 2 * load(K_i, t), p.flat)
        base = if_greater(gain, best, p.position[t], base)
        best = maximum(gain, best)
    return _winner(p, best, base)[0]


@inlined
def _lowest(p: _Problem) -> float:
    best = full(p.up, -BLOCKED)
    for t in range(0, len(p.up), LANES):
        best = maximum(0 - (load(p.residual, t) + load(p.down, t)), best)
    return -largest(best)


@compiled
def _iterate(
    p: _Problem,
    columns: np.ndarray,
    slot_of: np.ndarray,
    last_used: np.ndarray,
    now: int,
    until: int,
    tolerance: float,
) -> tuple[int, int]:
    """Return the iteration reached, and a missing column's position or a negative status."""
    i, top = _update_and_pick(p, p.position, p.position, 0.0)
    slope = 0.0
    while now < until:
        # The last pair's slope is a free hint of when the full test is worth its scan.
        if slope <= tolerance and top - _lowest(p) <= tolerance:
            return now, _OPTIMAL
        if slot_of[i] < 0:
            return now, i
        K_i, last_used[slot_of[i]] = columns[slot_of[i]], now
        j = _pick_partner(p, i, top, K_i)
        slope = np.float64(top) - (p.residual[j] + p.down[j])
        if slope <= 0 or i == j:
            return now, _OPTIMAL
        if slot_of[j] < 0:
            return now, j
        K_j, last_used[slot_of[j]] = columns[slot_of[j]], now
        curvature = np.float64(p.diagonal[i]) + p.diagonal[j] - 2 * K_i[j]
        if curvature < -INDEFINITE * (abs(p.diagonal[i]) + abs(p.diagonal[j])) - p.flat:
            return now, _NEGATIVE
        ceiling = 0.0 if p.beta[i] < 0 and p.epsilon > 0 else p.high[i]
        floor = 0.0 if p.beta[j] > 0 and p.epsilon > 0 else p.low[j]
        rise, fall = ceiling - p.beta[i], p.beta[j] - floor
        step = min(slope / max(curvature, p.flat), rise, fall)
        # Sums of steps miss a bound by rounding; a row that near it is on it.
        p.beta[i] = ceiling if step >= rise * (1 - 1e-12) else p.beta[i] + step
        p.beta[j] = floor if step >= fall * (1 - 1e-12) else p.beta[j] - step
        for t in (i, j):
            p.up[t], p.down[t] = offsets(p.beta[t], p.low[t], p.high[t], p.epsilon)
        i, top = _update_and_pick(p, K_i, K_j, step)
        now += 1
    return now, _PAUSED


def _fill(values: np.ndarray, padding: float, dtype: np.dtype) -> np.ndarray:
    out = np.full(padded(len(values)), padding, dtype)
    out[: len(values)] = values
    return out


def _narrowed(p: _Problem, kept: np.ndarray) -> _Problem:
    paddings = ((p.residual, 0), (p.up, -BLOCKED), (p.down, BLOCKED), (p.diagonal, 0))
    arrays = [_fill(values[kept], padding, values.dtype) for values, padding in paddings]
    position = p.position[: len(arrays[0])]
    boxes = (p.beta[kept], p.low[kept], p.high[kept])
    return _Problem._make([*arrays, position, *boxes, p.epsilon, p.flat])


def _scores(p: _Problem) -> tuple[np.ndarray, np.ndarray]:
    """How much each row gains from rising, and from falling."""
    n = len(p.beta)
    return (p.residual + p.up)[:n], -(p.residual + p.down)[:n]


def _likely_columns(p: _Problem, cache: ColumnCache, missing: int, bulk: bool) -> np.ndarray:
    """The missing column, then the worst violators on each side that are not cached."""
    rise, fall = _scores(p)
    wanted = np.zeros(len(rise), bool)
    half = max(PREFETCH, min(int(bulk * BULK_SHARE * cache.fetched), cache.room)) // 2
    for score, other in ((rise, fall), (fall, rise)):
        violators = np.flatnonzero((cache.slot_of < 0) & (score > -other.max()))
        if len(violators) > half:
            violators = violators[np.argpartition(score[violators], -half)[-half:]]
        wanted[violators] = True
    wanted[missing] = False
    return np.append(missing, np.flatnonzero(wanted))


def _extrapolate(p: _Problem, beta_before: np.ndarray, residual_before: np.ndarray) -> None:
    """Go on along the last slice's net change, as far as it pays and the box allows.

    With a large C and a kernel of low rank, pairs of rows zigzag along a direction that is nearly
    flat, and would need millions of steps to reach its end.
    """
    moved = np.flatnonzero(p.beta != beta_before)
    change, beta, fall = (p.beta - beta_before)[moved], p.beta[moved], residual_before - p.residual
    rising = change > 0
    slope = change @ (p.residual[moved] + np.where(rising, p.up[moved], p.down[moved]))
    if not len(moved) or slope <= 0:
        return
    ends = np.where(rising, p.high[moved], p.low[moved])
    ends[(beta * change < 0) & (p.epsilon > 0)] = 0
    reaches = (ends - beta) / change
    # The step multiplies the rounding in `fall`.
    longest = min(reaches.min(), np.finfo(fall.dtype).eps ** -0.4)
    length = slope / max(change @ fall[moved], slope / longest)
    p.beta[moved] = np.where(length >= reaches * (1 - 1e-12), ends, beta + length * change)
    p.residual[:] -= length * fall


def solve(
    dual: Dual,
    task: int,
    rows: np.ndarray,
    beta: np.ndarray,
    residual: np.ndarray,
    panel_of: Callable[[np.ndarray], Panel],
    buffer: np.ndarray,
    tolerance: float,
    most_scans: int,
    workers: Workers,
) -> np.ndarray:
    """Better coefficients for `rows`, with all others fixed. `buffer` holds the cache.

    Rows that shrinking removes do not come back: the caller's next sweep sees to them.
    """
    dtype, panel, result = buffer.dtype, panel_of(rows), beta.copy()
    diagonal = _fill(panel.diagonal()[0], 0, dtype)
    up, down = (np.full(len(diagonal), value, dtype) for value in (-BLOCKED, BLOCKED))
    flat = max(float(np.finfo(dtype).eps * np.abs(diagonal).mean()), 1e-20)
    position, (low, high) = np.arange(len(up), dtype=dtype), np.empty((2, len(rows)))
    p = _Problem(
        _fill(residual, 0, dtype),
        up,
        down,
        diagonal,
        position,
        beta.copy(),
        low,
        high,
        float(dual.epsilon[task]),
        flat,
    )
    _set_box(dual, task, rows, p)
    cache, remaining = ColumnCache(buffer, len(rows)), np.arange(len(rows))
    if len(free := np.flatnonzero((up == down)[: len(rows)])):  # Nearly all of these will move.
        cache.load(panel, rows, free, 0)

    now, status = 0, _PAUSED
    while most_scans > 0:
        workers.check()
        zigzagging = now >= ZIGZAG_STEPS * len(rows)
        steps = min(SCANS_PER_SLICE // len(p.up) + 1, ZIGZAG_STEPS * len(rows))
        until, before = now + steps, (p.beta.copy(), p.residual.copy())
        while True:
            with workers.timing("smo"):
                now, status = _iterate(
                    p, cache.values, cache.slot_of, cache.last_used, now, until, tolerance
                )
            if status < 0:
                break
            workers.check()
            likely = _likely_columns(p, cache, status, panel.wants_bulk)
            cache.load(panel, rows[remaining], likely, now)
            cache.fetched += len(likely)
        if status != _PAUSED:
            break
        most_scans -= steps * max(len(p.up), LEAST_TO_SHRINK)
        if zigzagging:
            _extrapolate(p, *before)
            _set_box(dual, task, rows[remaining], p)
        rise, fall = _scores(p)
        kept = np.flatnonzero((rise >= -fall.max()) | (fall >= -rise.max()))
        if len(remaining) > LEAST_TO_SHRINK and 1 < len(kept) < (1 - SHRINK_SHARE) * len(remaining):
            result[remaining] = p.beta
            p, remaining = _narrowed(p, kept), remaining[kept]
            cache.keep(kept)
            panel = panel_of(rows[remaining])
    if status == _NEGATIVE:
        raise IndefiniteKernelError("The kernel is not positive semi-definite.")
    result[remaining] = p.beta
    return result
