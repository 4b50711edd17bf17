"""From distances to kernel values, and from those to where they are wanted.

Every evaluation is `out[slot] += weight * S K(columns, rows)` for a sparse matrix S, the sink.
With the identity that is a block of K. With dual coefficients it is their margins.
"""

from typing import Any, NamedTuple

import numpy as np

from oocmkl.runtime.compiled import compiled, inlined
from oocmkl.runtime.lanes import LANES, exp2, full, load, maximum, store, total

POWER = -1  # A term's `squarings` when it is D^rate, not exp(-rate D).

# Each squaring saves an exp and doubles the rounding error.
MOST_SQUARINGS = 4

# A sum of more terms than this is carried over into float64, or its rounding would show in the gap.
LONG_SUM = 512

# A margin is carried over after this many additions. On discrete data, roundings do not cancel.
CARRY_AFTER = 32

# In place of `totals`, where sums are short enough for the kernel's own float type.
NO_TOTALS = np.empty((0, 0, 0))

LOG2_E = float(np.log2(np.e))


class Profiles(NamedTuple):
    """The terms of each family, in rising order of rate."""

    start: np.ndarray  # family f has the terms start[f]:start[f + 1]
    rate: np.ndarray
    squarings: np.ndarray  # 1 or 2: the term before, squared so often. 0: a fresh exp
    slot: np.ndarray
    weight: np.ndarray
    epsilon: float  # of the float type
    cutoff: float  # exp(-cutoff) is below rounding


class Sink(NamedTuple):
    """Column j adds `coefficient` times itself to the rows `target`, from start[j] on."""

    start: np.ndarray
    target: np.ndarray
    coefficient: np.ndarray

    @classmethod
    def copying(cls, targets: np.ndarray) -> "Sink":
        return cls(np.arange(len(targets) + 1), targets.astype(np.int64), np.ones(len(targets)))

    @classmethod
    def weighting(cls, beta: np.ndarray) -> "Sink":
        """For coefficients of shape (tasks, columns)."""
        column, task = np.nonzero(beta.T)
        start = np.searchsorted(column, np.arange(beta.shape[1] + 1))
        return cls(start, np.ascontiguousarray(task), beta[task, column])

    def between(self, start: int, stop: int) -> "Sink":
        return self._replace(start=self.start[start : stop + 1])


class Mirror(NamedTuple):
    """The transposed product: `sums` gets each column's values times `coefficients`."""

    coefficients: np.ndarray  # for the padded rows, in the kernel's float type; empty if unwanted
    sums: np.ndarray  # (slots, 1, columns)

    @classmethod
    def none(cls, dtype: np.dtype) -> "Mirror":
        return cls(np.empty(0, dtype), NO_TOTALS)


def make_profiles(
    start: np.ndarray,
    rate: np.ndarray,
    is_power: np.ndarray,
    slot: np.ndarray,
    weight: np.ndarray,
    dtype: np.dtype,
) -> Profiles:
    """Link each exponential to the one before it where squaring that is enough."""
    squarings = np.zeros(len(rate), np.int64)
    squarings[1:] = (rate[1:] == 2 * rate[:-1]) + 2 * (rate[1:] == 4 * rate[:-1])
    squarings[start[:-1]] = 0
    if squarings.any():
        total = np.cumsum(squarings)
        depth = total - np.maximum.accumulate(np.where(squarings == 0, total, 0))
        squarings[1:][np.diff(depth // (MOST_SQUARINGS + 1)) != 0] = 0
    squarings[is_power] = POWER
    epsilon = float(np.finfo(dtype).eps)
    return Profiles(start, rate, squarings, slot, weight, epsilon, float(-np.log(epsilon / 2)))


def one_term(is_power: bool, dtype: np.dtype) -> Profiles:
    """A lone family with one term: its distance D itself, or else exp(-D)."""
    one, slot = np.ones(1), np.zeros(1, np.int64)
    return make_profiles(np.arange(2), one, np.array([is_power]), slot, one, dtype)


@inlined
def emit(
    profiles: Profiles,
    family: int,
    distance: np.ndarray,
    least: float,
    count: int,
    sink: Sink,
    column: int,
    out: np.ndarray,
    at: int,
    values: np.ndarray,
    mirror: Mirror,
) -> None:
    """Add one column's terms to `out[slot, target, at : at + count]`.

    No distance is below `least`. `values` is scratch.
    """
    first, last = sink.start[column], sink.start[column + 1]
    n_targets, width = out.shape[1:]
    for term in range(profiles.start[family], profiles.start[family + 1]):
        rate, squarings = profiles.rate[term], profiles.squarings[term]
        if squarings != POWER and rate * least > profiles.cutoff:
            break
        corner = profiles.slot[term] * n_targets * width + at
        to = corner + sink.target[first] * width
        factor = profiles.weight[term] * sink.coefficient[first]
        if squarings == 0:
            for i in range(0, count, LANES):
                value = exp2(load(distance, i) * (-LOG2_E * rate))
                store(values, i, value)
                store(out, to + i, load(out, to + i) + value * factor)
        elif squarings > 0:
            for i in range(0, count, LANES):
                value = maximum(load(values, i), profiles.epsilon)  # Subnormals are slow.
                value *= value
                if squarings == 2:
                    value *= value
                store(values, i, value)
                store(out, to + i, load(out, to + i) + value * factor)
        else:
            for i in range(0, count, LANES):
                value = base = load(distance, i)
                for _ in range(1, int(rate)):
                    value *= base
                store(values, i, value)
                store(out, to + i, load(out, to + i) + value * factor)
        for entry in range(first + 1, last):
            to = corner + sink.target[entry] * width
            factor = profiles.weight[term] * sink.coefficient[entry]
            for i in range(0, count, LANES):
                store(out, to + i, load(out, to + i) + load(values, i) * factor)
        if len(mirror.coefficients):
            products = full(out, 0)
            for i in range(0, count, LANES):
                products += load(values, i) * load(mirror.coefficients, at + i)
            mirror.sums[profiles.slot[term], 0, column] += total(products) * profiles.weight[term]


@inlined
def columns_per_carry(profiles: Profiles, family: int, out: np.ndarray) -> int:
    """How many columns a family may add to `out`. They share its targets, and terms its slots."""
    terms = profiles.start[family + 1] - profiles.start[family] if len(out) == 1 else 1
    return max(1, CARRY_AFTER * out.shape[1] // terms)


@inlined
def carry(
    profiles: Profiles, family: int, out: np.ndarray, totals: np.ndarray, at: int, count: int
) -> None:
    """Move a family's slots of `out[:, :, at : at + count]` into `totals`, if there are any."""
    first = profiles.start[family]
    last = first + 1 if len(out) == 1 else profiles.start[family + 1]
    for term in range(first, last if totals.size else first):
        for target in range(out.shape[1]):
            source = out[profiles.slot[term], target, at : at + count]
            sums = totals[profiles.slot[term], target, at : at + count]
            for i in range(count):
                sums[i] += source[i]
                source[i] = 0


@compiled
def emit_block(
    profiles: Profiles,
    block: np.ndarray,
    gain: float,
    row_terms: np.ndarray,
    column_terms: np.ndarray,
    floor: float,
    sink: Sink,
    out: np.ndarray,
    totals: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add the terms of a lone family, from a block of shape (columns, padded rows).

    Its distances are gain * block + row_terms + column_terms, or `floor` if that is more. They
    are finished here, while each column is in the cache.
    """
    family = at = np.int64(0)
    run, no_mirror = columns_per_carry(profiles, family, out), Mirror(values[:0], totals)
    for column in range(len(block)):
        line = block[column]
        if sink.start[column] < sink.start[column + 1]:
            for i in range(0, len(line), LANES):
                store(
                    line,
                    i,
                    maximum(
                        load(line, i) * gain + load(row_terms, i) + column_terms[column], floor
                    ),
                )
            emit(profiles, family, line, 0.0, len(line), sink, column, out, at, values, no_mirror)
        if (column + 1) % run == 0:
            carry(profiles, family, out, totals, at, len(line))


def emit_finished(
    profiles: Profiles, block: np.ndarray, floor: float, sink: Sink, out: Any, totals: np.ndarray
) -> None:
    """`emit_block` for a block that holds the distances themselves."""
    (row_terms, values), column_terms = (
        np.zeros((2, block.shape[1]), out.dtype),
        np.zeros(len(block), out.dtype),
    )
    emit_block(profiles, block, 1.0, row_terms, column_terms, floor, sink, out, totals, values)


@compiled
def emit_values(
    values: np.ndarray, slot: np.ndarray, weight: np.ndarray, sink: Sink, out: np.ndarray
) -> None:
    """Add finished terms of shape (terms, columns, rows)."""
    for term in range(len(values)):
        for column in range(values.shape[1]):
            source = values[term, column]
            for entry in range(sink.start[column], sink.start[column + 1]):
                factor = out.dtype.type(weight[term] * sink.coefficient[entry])
                target = out[slot[term], sink.target[entry]]
                for i in range(len(source)):
                    target[i] += factor * source[i]
