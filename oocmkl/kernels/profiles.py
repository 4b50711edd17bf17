"""From distances to kernel values, and from those to where they are wanted.

Every evaluation is `out[slot] += weight * S K(columns, rows)` for a sparse matrix S, the sink.
With the identity that is a block of K. With dual coefficients it is their margins.
"""

from typing import NamedTuple

import numpy as np

from oocmkl.compiled import compiled, inlined
from oocmkl.lanes import LANES, exp2, load, maximum, store

POWER = -1  # A term's `squarings` when it is D^rate, not exp(-rate D).

# Each squaring saves an exp and doubles the rounding error.
MOST_SQUARINGS = 4

# A sum of more terms than this is carried over into float64, or its rounding would show in the gap.
LONG_SUM = 512

# In place of `totals`, where sums are short enough for the kernel's own float type.
NO_TOTALS = np.empty((0, 0, 0))

_LOG2_E = float(np.log2(np.e))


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
                value = exp2(load(distance, i) * (-_LOG2_E * rate))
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


@compiled
def emit_block(
    profiles: Profiles,
    family: int,
    distances: np.ndarray,
    sink: Sink,
    out: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add a family's terms for distances of shape (columns, padded rows)."""
    for column in range(len(distances)):
        if sink.start[column] < sink.start[column + 1]:
            row = distances[column]
            emit(profiles, family, row, 0.0, len(row), sink, column, out, np.int64(0), values)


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
