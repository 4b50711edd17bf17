"""What a candidate kernel would gain on held-out rows, from one scatter of the loss's derivatives.

With G and H the sums of slope and curvature over a bin's fitted rows, a kernel of scale s gives the
bin the value u = s G / (1 + s H). A held-out row with slope g and curvature h gains u (g - u h /
2).

Arrays of values have one entry for each row and task, flat. `width` is a tuple with an item for
each task, so that the compiler knows their number.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, uint32, uint64

from oocmkl.kernels.binned.keys import fill_keys
from oocmkl.runtime.compiled import compiled, inlined
from oocmkl.runtime.lanes import (
    LANES,
    absolute,
    exp2,
    full,
    load,
    load_few,
    maximum,
    minimum,
    prefetch,
    store,
    total,
)

# Rows whose keys are computed at once, and the rows by which prefetching runs ahead.
BLOCK, AHEAD = 1024, 32
LOG2_E = 1 / np.log(2)


class Derivatives(NamedTuple):
    """The sample. Every count of rows is a multiple of LANES."""

    codes: np.ndarray  # (features, rows), with the fitted rows first
    n_fitted: int
    slopes: np.ndarray
    curvatures: np.ndarray
    reach: float  # the largest value that a bin may take, where the quadratic model still holds


class Scratch(NamedTuple):
    table: np.ndarray  # for each hashed bin, G of every task and then H
    keys: np.ndarray
    slopes: np.ndarray  # G and H of one block's rows
    curvatures: np.ndarray

    @classmethod
    def of(cls, most_bits: int, n_tasks: int) -> "Scratch":
        table, block = np.empty(2 * n_tasks << most_bits, np.float32), BLOCK * n_tasks
        return cls(table, np.zeros(BLOCK + AHEAD, np.uint32), *np.zeros((2, block), np.float32))


@inlined
def _places(rows: Derivatives, cuts: np.ndarray, bits: int, first: int, keys: np.ndarray) -> None:
    fill_keys(rows.codes, cuts, first, keys)
    for i in range(len(keys)):
        keys[i] = keys[i] >> uint32(32 - bits)


@compiled
def scatter(rows: Derivatives, cuts: np.ndarray, bits: int, work: Scratch, width: tuple) -> int:
    """Sum the fitted rows into a table of 2^bits places. Returns the places that are in use."""
    table, keys, w, used = work.table, work.keys, len(width), 0
    table[: 2 * w << bits] = 0
    for first in range(0, rows.n_fitted, BLOCK):
        count = min(BLOCK, rows.n_fitted - first)
        _places(rows, cuts, bits, first, keys[:count])
        for i in range(count):
            prefetch(table, 2 * w * keys[uint64(i + AHEAD)])
            at, row = 2 * w * keys[i], w * (first + i)
            used += table[uint64(at + w)] == 0
            store(table, at, load_few(table, at, width) + load_few(rows.slopes, row, width))
            sums = load_few(table, at + w, width) + load_few(rows.curvatures, row, width)
            store(table, at + w, sums)
    return used


@inlined
def _gather(
    rows: Derivatives,
    cuts: np.ndarray,
    bits: int,
    first: int,
    count: int,
    work: Scratch,
    width: tuple,
) -> None:
    table, keys, w = work.table, work.keys, len(width)
    _places(rows, cuts, bits, first, keys[:count])
    for i in range(count):
        prefetch(table, 2 * w * keys[uint64(i + AHEAD)])
        store(work.slopes, w * i, load_few(table, 2 * w * keys[i], width))
        store(work.curvatures, w * i, load_few(table, 2 * w * keys[i] + w, width))


@inlined
def _value(work: Scratch, at: int, scale: float, reach: float) -> object:
    u = load(work.slopes, at) / (load(work.curvatures, at) + float32(1 / scale))
    return minimum(maximum(u, -reach), reach)


@compiled
def add_gains(
    rows: Derivatives,
    cuts: np.ndarray,
    bits: int,
    start: int,
    stop: int,
    scales: np.ndarray,
    work: Scratch,
    width: tuple,
    gains: np.ndarray,
) -> None:
    """After `scatter`: add the gain of the rows `start:stop` at each scale."""
    w = len(width)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        _gather(rows, cuts, bits, first, count, work, width)
        for s in range(len(scales)):
            gain = full(work.table, 0)
            for at in range(0, count * w, LANES):
                u, row = _value(work, at, scales[s], rows.reach), first * w + at
                gain += u * (load(rows.slopes, row) - u * load(rows.curvatures, row) * 0.5)
            gains[s] += total(gain)


@compiled
def add_values(
    rows: Derivatives,
    cuts: np.ndarray,
    bits: int,
    start: int,
    stop: int,
    scale: float,
    step: float,
    work: Scratch,
    width: tuple,
    margins: np.ndarray,
) -> None:
    """After `scatter`: add `step` times the bins' values to these rows' margins."""
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        _gather(rows, cuts, bits, first, count, work, width)
        for at in range(0, count * len(width), LANES):
            row = first * len(width) + at
            store(margins, row, load(margins, row) + _value(work, at, scale, rows.reach) * step)


@compiled
def differentiate(
    logistic: bool,
    limit: float,
    y: np.ndarray,
    costs: np.ndarray,
    margins: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
) -> None:
    """Those of the logistic loss, or of the squared loss with its slope clipped to `limit`."""
    for at in range(0, len(y), LANES):
        target, f, cost = load(y, at), load(margins, at), load(costs, at)
        if logistic:
            miss = 1.0 / (exp2(minimum(target * f, 30.0) * LOG2_E) + 1.0)
            store(slopes, at, cost * target * miss)
            store(curvatures, at, cost * miss * maximum(1.0 - miss, 1e-6))
        else:
            store(slopes, at, cost * minimum(maximum(target - f, -limit), limit))
            store(curvatures, at, cost * minimum(limit / absolute(target - f), 1.0))
