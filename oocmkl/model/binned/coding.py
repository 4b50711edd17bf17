"""From a table's columns, as they are, to the 32-bit codes that binned kernels cut into bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import uint32, uint64

from oocmkl.data.calendar_features import PARTS
from oocmkl.kernels.binned.keys import RANKS
from oocmkl.runtime.compiled import compiled

# The codes of a missing cell, and of a date outside the training range. Categories have the top
# bit.
MISSING, OUT_OF_RANGE, CATEGORY = RANKS, RANKS + 1, 1 << 31
# The points at which a feature's ranks are kept. Between them, ranks are interpolated.
KNOTS = 1024
# The share that a value's rank among the distinct values has in its rank. Without it, rare values
# beside a very common one could not be told apart.
DISTINCT_SHARE = 0.3
# Rows coded at once, which stay in the cache while each of their features is read.
ROWS_AT_ONCE = 256


class Feature(NamedTuple):
    """One column or part of a date by its rank; or some columns by their exact values."""

    columns: tuple[int, ...]
    ranked: bool
    part: str | None = None  # of the calendar


def values_of(feature: Feature, block: np.ndarray) -> np.ndarray:
    """A ranked feature's values, from rows of input columns."""
    values = block[:, feature.columns[0]]
    if feature.part is None:
        return values
    is_missing = ~np.isfinite(values)
    return np.where(is_missing, np.nan, PARTS[feature.part](np.where(is_missing, 0, values)))


def knots_of(values: np.ndarray) -> np.ndarray:
    """Ascending values and their ranks, as (2, KNOTS), from a sample. The last is repeated."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if not len(distinct):
        return np.zeros((2, KNOTS))
    by_row = (np.cumsum(counts) - counts / 2) / counts.sum()
    by_value = (np.arange(len(distinct)) + 0.5) / len(distinct)
    ranks = RANKS * ((1 - DISTINCT_SHARE) * by_row + DISTINCT_SHARE * by_value)
    kept = np.arange(len(distinct))
    if len(kept) > KNOTS:
        kept = np.unique(ranks.searchsorted(np.linspace(ranks[0], ranks[-1], KNOTS)))
    return np.pad([distinct[kept], ranks[kept]], ((0, 0), (0, KNOTS - len(kept))), "edge")


@compiled
def _encode(
    block: np.ndarray,
    bits: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    ranked: np.ndarray,
    knots: np.ndarray,
    bounds: np.ndarray,
    places: np.ndarray,
    codes: np.ndarray,
) -> None:
    """`bits` is `block` seen as integers. Feature j reads `columns[starts[j]:starts[j + 1]]`."""
    for first in range(0, len(block), ROWS_AT_ONCE):
        rows, out = block[first : first + ROWS_AT_ONCE], codes[first:]
        for j in range(len(ranked)):
            if not ranked[j]:
                for i in range(len(rows)):
                    word = uint64(0)
                    for c in columns[starts[j] : starts[j + 1]]:
                        value = rows[i, c]  # Zeros and NaNs each have several bit patterns.
                        cell = bits[first + i, c] if abs(value) > 0 else uint64(value != value)
                        word = (word + (cell ^ (cell >> uint64(32)))) * uint64(0x9E3779B97F4A7C15)
                        word ^= word >> uint64(29)
                    out[i, j] = uint32(word >> uint64(32)) | uint32(CATEGORY)
                continue
            column, values, ranks = rows[:, columns[starts[j]]], knots[j, 0], knots[j, 1]
            places[:], step = 0, KNOTS // 2
            while step:  # A binary search of all rows at once, so that none waits for a read.
                for i in range(len(rows)):
                    places[i] += step * (values[uint64(places[i] + step)] <= column[i])
                step //= 2
            for i in range(len(rows)):
                value, at = column[i], uint64(min(places[i], KNOTS - 2))
                share = (value - values[at]) / (values[at + uint64(1)] - values[at])
                share = min(share, 1.0) if share > 0 else 0.0
                code = uint32(ranks[at] + share * (ranks[at + uint64(1)] - ranks[at]))
                code = code if bounds[j, 0] <= value <= bounds[j, 1] else OUT_OF_RANGE
                out[i, j] = code if value == value else MISSING


@dataclass(frozen=True)
class Coding:
    features: Sequence[Feature]
    knots: np.ndarray  # (features, 2, KNOTS)
    bounds: np.ndarray  # (features, 2): a value beyond these is out of range

    def only(self, kept: Sequence[int]) -> "Coding":
        return Coding([self.features[j] for j in kept], self.knots[kept], self.bounds[kept])

    @cached_property
    def _parts(self) -> list[Feature]:
        return [feature for feature in self.features if feature.part is not None]

    @cached_property
    def _reads(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Parts of dates follow the input columns, so they are counted from the end."""
        after = {part: (k - len(self._parts),) for k, part in enumerate(self._parts)}
        columns = [after.get(feature, feature.columns) for feature in self.features]
        ranked = np.array([feature.ranked for feature in self.features])
        return np.cumsum([0, *map(len, columns)]), np.concatenate(columns), ranked

    def encode(self, block: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Codes (rows, features) from dense input columns. `out` may have further columns."""
        block = np.ascontiguousarray(block, float)
        if self._parts:
            block = np.column_stack([block, *(values_of(part, block) for part in self._parts)])
        codes = np.empty((len(block), len(self.features)), np.uint32) if out is None else out
        places = np.empty(ROWS_AT_ONCE, np.int64)
        knots, bounds = np.array(self.knots, copy=None), np.array(self.bounds, copy=None)
        _encode(block, block.view(np.uint64), *self._reads, knots, bounds, places, codes)
        return codes
