"""The scaling of features, which is learned from their statistics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oocmkl.kernels.compute.batch import dense, scale_columns
from oocmkl.kernels.compute.evaluation_plan import Traits

# Columns of a batch that are worked on at once.
SPAN_COLUMNS = 8192

# float32 must still tell apart values this fraction of a column's range.
RESOLUTION = 1e-5

# The sizes whose squares, and sums of those, float32 holds; and the same for float64.
FLOAT32_RANGE, LARGEST_FEATURE = (1e-15, 1e15), 1e140

# float32 holds every whole number up to this.
LARGEST_FLOAT32_CODE = 2**24


def column_spans(block: np.ndarray) -> Iterator[slice]:
    """A few very long rows are worked on in parts, each of which stays in the cache."""
    return (slice(first, first + SPAN_COLUMNS) for first in range(0, block.shape[1], SPAN_COLUMNS))


def first_where(block: Any, test: Callable[[np.ndarray], np.ndarray]) -> tuple | None:
    """The row, column and value of a block's first stored entry that passes the test."""
    values = block if isinstance(block, np.ndarray) else block.data
    if not (passed := test(values)).any():
        return None
    at = np.unravel_index(passed.argmax(), passed.shape)
    if values.ndim == 2:
        return *at, values[at]
    return np.searchsorted(block.indptr, at[0], "right") - 1, block.indices[at], values[at]


def refuse_non_finite(block: Any, start: int) -> None:
    """`start` is the number of the block's first row."""
    if found := first_where(block, lambda values: ~np.isfinite(values)):
        row, column, value = found
        raise ValueError(
            f"X contains {'NaN' if np.isnan(value) else 'infinity'} at row {start + row}, column "
            f"{column}. Fill or remove it; only in a DataFrame or a table file is it filled."
        )


@dataclass(frozen=True)
class Statistics:
    """Each column's summary over the training rows, weighted by row."""

    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    density: np.ndarray
    sparse: bool


@dataclass(frozen=True)
class Roles:
    """Masks of the columns that some kernel needs left alone in one way or another."""

    codes: np.ndarray  # row numbers and the like: never changed
    histogram: np.ndarray  # never centred
    anchored: np.ndarray  # read by a kernel that a shift would change


@dataclass(frozen=True)
class Scaler:
    """(x - offset) * factor, worked out in float64."""

    offset: np.ndarray
    factor: np.ndarray
    sparse: bool
    zero_codes: tuple[int, ...] = ()  # the columns of codes that were 0 in every training row

    @classmethod
    def learn(cls, stats: Statistics, roles: Roles, standardize: bool) -> "Scaler":
        span, reach = stats.high - stats.low, np.maximum(stats.high, -stats.low)
        offset, factor = np.zeros(len(span)), np.ones(len(span))
        if not stats.sparse:
            # A shift that no kernel can see, for float32's sake. It is a round number, so that the
            # folds of a search agree on it and can share a store.
            far = ~roles.anchored & (np.abs(stats.mean) > 4 * span)
            grain = 2.0 ** np.ceil(np.log2(np.where(span > 0, span, reach)[far]))
            offset[far] = np.where(
                span[far] > 0, np.round(stats.mean[far] / grain) * grain, stats.low[far]
            )
        if standardize:
            # Dividing a rare indicator by its small deviation would let it drown the other columns.
            binary = (stats.low == 0) & (stats.high == 1)
            binary &= np.abs(stats.variance - stats.mean * (1 - stats.mean)) < 1e-9
            free = ~(roles.codes | roles.histogram | binary)
            if not stats.sparse:
                offset[free] = np.where(span > 0, stats.mean, stats.low)[free]
            size = reach if stats.sparse else np.sqrt(stats.variance) * (span > 0)
            factor[free] = 1 / np.where(size > 0, size, 1)[free]
        zero_codes = np.flatnonzero(roles.codes & (reach == 0))
        return cls(offset, factor, stats.sparse, tuple(zero_codes.tolist()))

    @cached_property
    def _changes_nothing(self) -> bool:
        return not self.offset.any() and bool((self.factor == 1).all())

    def transform(self, block: Any, dtype: np.dtype) -> Any:
        with np.errstate(over="ignore"):
            if self.sparse:
                return scale_columns(csr_array(block, dtype=float), self.factor).astype(dtype)
            if self._changes_nothing:
                return dense(block).astype(dtype, order="C")
            block = dense(block)
            scaled = np.empty(block.shape, dtype)
            for span in column_spans(block):
                np.multiply(block[:, span] - self.offset[span], self.factor[span], scaled[:, span])
            return scaled

    def traits(self, stats: Statistics, dtype: np.dtype) -> Traits:
        mean = (stats.mean - self.offset) * self.factor
        square = stats.variance * self.factor**2 + mean**2
        density = np.where(self.offset == 0, stats.density, np.float32(1))
        with np.errstate(over="ignore"):
            return Traits(mean.astype(dtype), square.astype(dtype), density, self.sparse, dtype)

    def reach(self, stats: Statistics) -> np.ndarray:
        """Each column's largest size after scaling."""
        return np.maximum(stats.high - self.offset, self.offset - stats.low) * self.factor

    def fits_float32(self, stats: Statistics, roles: Roles) -> bool:
        span, reach = (stats.high - stats.low) * self.factor, self.reach(stats)
        smallest, largest = FLOAT32_RANGE
        least_span = np.maximum(reach * np.finfo(np.float32).eps / RESOLUTION, smallest)
        too_large = reach > np.where(roles.codes, LARGEST_FLOAT32_CODE, largest)
        return not (too_large | ((span > 0) & (span < least_span))).any()
