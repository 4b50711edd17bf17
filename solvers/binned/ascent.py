"""The loops over rows. A row reads one slot of the table for each kernel, and writes it back.

The table has, for each bin and task, the sum of beta over the bin's rows. Tasks lie side by side,
so that they share a cache line. `width` is a tuple with an item for each of them, so that the
compiler knows their number. Slot 0 stands for no bin, and stays 0.

Slots come as (kernels, rows), with LINE more zeros after each kernel's rows.
"""

import numpy as np
from numba import float32

from oocmkl.runtime.compiled import compiled, inlined, unsigned
from oocmkl.runtime.lanes import load_few, prefetch, store
from oocmkl.solvers.losses.smooth import SlopeForm

# The slots in a cache line.
LINE = 16
# The rows by which prefetching runs ahead. The even kernels are fetched while a row reads, and the
# odd ones while it writes, so that the memory is always busy.
AHEAD = 2
# A row's sum is split over so many accumulators, so that no addition waits for the last.
UNROLLED = 4
# A logistic step ends once Newton's moves the margin less than this. The error is its square.
NEWTON_STEP, MOST_NEWTON_STEPS = 0.05, 60


def padded_kernels(count: int) -> int:
    return -(-count // UNROLLED) * UNROLLED


def task_width(n_tasks: int) -> int:
    """The tasks that lie side by side in one table. More tasks take several tables."""
    return 1 if n_tasks == 1 else 4 if n_tasks <= 4 else 8


@inlined
def _best_slope(form: SlopeForm, y: float, f: float, slope: float, stiffness: float) -> float:
    """The row's dual optimum, if its decision value f moves by `stiffness` times the change."""
    rest = f - stiffness * slope
    if not form.logistic:
        best = form.scale * (y - rest) / (1 + form.scale * stiffness)
        best = min(max(best, -form.scale * form.limit), form.scale * form.limit)
        return 0.0 if form.one_sided and y * best < 0 else best
    # The margin z solves z = y rest + stiffness / (1 + exp(z)), within this bracket.
    low, high, z, miss = y * rest, y * rest + stiffness, y * f, 0.0
    for _ in range(MOST_NEWTON_STEPS):
        miss = 1 / (1 + np.exp(float32(z)))
        excess, curvature = z - y * rest - stiffness * miss, miss * (1 - miss)
        move = excess / (1 + stiffness * curvature)
        if abs(move) < NEWTON_STEP:
            return y * (miss + curvature * move)
        low, high = (low, z) if excess > 0 else (z, high)
        z = z - move if low < z - move < high else (low + high) / 2
    return y * miss


@inlined
def _term(
    slots: np.ndarray, row: int, k: int, table: np.ndarray, weights: np.ndarray, width: tuple
) -> object:
    sums = load_few(table, len(width) * slots[unsigned(k), unsigned(row)], width)
    return load_few(weights, k * len(width), width) * sums


@compiled
def ascend(
    slots: np.ndarray,
    partial: np.ndarray,
    table: np.ndarray,
    weights: np.ndarray,
    intercepts: np.ndarray,
    active: np.ndarray,
    form: SlopeForm,
    y: np.ndarray,
    costs: np.ndarray,
    slopes: np.ndarray,
    margins: np.ndarray,
    scratch: np.ndarray,
    width: tuple,
) -> None:
    """One step for each row, in order, in the `active` tasks. beta is cost times slope.

    `weights` (kernels, tasks) has the kernels' values on their diagonal. `partial` lists those in
    which many rows have no bin. `margins` gets
    each row's decision values before its step.
    """
    w, n_kernels = len(width), len(slots)
    zero, whole = load_few(table, 0, width), load_few(table, 0, width)
    for k in range(n_kernels):
        whole += load_few(weights, k * w, width)
    for i in range(len(costs)):
        a, b, c, d = load_few(intercepts, 0, width), zero, zero, zero
        for k in range(0, n_kernels, UNROLLED):
            a += _term(slots, i, k, table, weights, width)
            prefetch(table, w * slots[unsigned(k), unsigned(i + AHEAD)])
            b += _term(slots, i, k + 1, table, weights, width)
            c += _term(slots, i, k + 2, table, weights, width)
            prefetch(table, w * slots[unsigned(k + 2), unsigned(i + AHEAD)])
            d += _term(slots, i, k + 3, table, weights, width)
        store(margins, i * w, (a + b) + (c + d))
        for k in range(i % LINE, n_kernels, LINE):  # Too many streams for the processor to follow.
            prefetch(slots, k * slots.shape[1] + i + 2 * LINE)
        diagonal = whole
        for k in partial:  # Without this, a row that lacks many bins would take too short a step.
            diagonal -= load_few(weights, k * w, width) * float32(slots[unsigned(k), i] == 0)
        store(scratch, 0, diagonal)
        moved = False
        for t in range(w):
            old = new = slopes[i, t]
            if active[t]:
                stiffness = max(scratch[t], 0) * costs[i]
                slopes[i, t] = new = float32(
                    _best_slope(form, y[i, t], margins[i, t], old, stiffness)
                )
            scratch[t] = costs[i] * (new - old)
            moved |= new != old
        if moved:
            change = load_few(scratch, 0, width)
            for k in range(n_kernels):
                prefetch(table, w * slots[k | 1, i + AHEAD])
                place = w * slots[k, i]
                store(table, place, load_few(table, place, width) + change)
            store(table, 0, zero)


@compiled
def add_decisions(slots: np.ndarray, coefficients: np.ndarray, values: np.ndarray) -> None:
    """Add the rows' coefficients (slots, tasks) to `values` (rows, tasks), in float64."""
    for of_kernel in slots:
        for i in range(len(values)):
            prefetch(coefficients, values.shape[1] * of_kernel[unsigned(i + LINE)])
            for t in range(values.shape[1]):
                values[i, t] += coefficients[of_kernel[i], t]


@compiled
def audit(
    slots: np.ndarray,
    table: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    beta: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
    width: tuple,
) -> None:
    """In float64: add to the rows' decision values, and add their beta to `sums`.

    `sums` (kernels, bins, tasks) covers the first bins of each kernel.
    """
    covered = unsigned(sums.shape[1])
    for k in range(len(sums)):
        for i in range(len(values)):
            prefetch(table, len(width) * slots[k, unsigned(i + LINE)])
            slot = slots[k, i]
            for t in range(len(width)):
                values[i, t] += weights[k, t] * table[slot, t]  # in float32, as in the model
            if unsigned(slot - starts[k]) < covered:
                for t in range(len(width)):
                    sums[k, unsigned(slot - starts[k]), t] += beta[i, t]
