"""Column statistics from one pass, and the feature scaling made from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from scipy.sparse import csr_array

from oocmkl.kernels.compute.batch import dense, stretched
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.runtime.compiled import compiled
from oocmkl.storage.arrays.sources import Source, small_batches

# Columns of a batch that are worked on at once.
SPAN_COLUMNS = 8192

# float32 must still tell apart values this fraction of a column's range.
RESOLUTION = 1e-5

# The sizes whose squares, and sums of those, float32 holds; and the same for float64.
FLOAT32_RANGE, LARGEST_FEATURE = (1e-15, 1e15), 1e140

# float32 holds every whole number up to this.
LARGEST_FLOAT32_CODE = 2**24


def _column_spans(block: np.ndarray) -> Iterator[slice]:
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


@compiled
def _survey(
    block: np.ndarray,
    first: int,
    origin: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    nonzeros: np.ndarray,
    centred: np.ndarray,
) -> None:
    """For the columns from `first` on, update the bounds and counts, and subtract the origin."""
    for i in range(len(block)):
        row, out = block[i, first:], centred[i]
        for j in range(len(out)):
            x = row[j]
            low[j] = x if x < low[j] else low[j]
            high[j] = x if x > high[j] else high[j]
            nonzeros[j] += x != 0
            out[j] = x - origin[j]


class _Tally:
    """Running sums over each column. Blocks are float64, and rows have weights above zero."""

    def __init__(self, width: int) -> None:
        self.total, self.square, self.origin = np.zeros((3, width))
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        self.nonzeros, self.count = np.zeros(width, np.int64), 0

    def add_dense(self, block: np.ndarray, weights: np.ndarray) -> None:
        if self.count == 0:  # Sums about a real row keep the variance of large values.
            self.origin = block[0].copy()
        for span in _column_spans(block):
            own = (self.origin, self.low, self.high, self.nonzeros)
            part = np.empty(block[:, span].shape)
            _survey(block, span.start, *(values[span] for values in own), part)
            self.total[span] += weights @ part
            self.square[span] += weights @ np.square(part, out=part)
        self.count += len(block)

    def add_sparse(self, block: csr_array, weights: np.ndarray) -> None:
        columns, values = block.indices, block.data
        weighted = values * np.repeat(weights, np.diff(block.indptr))
        np.minimum.at(self.low, columns, values)
        np.maximum.at(self.high, columns, values)
        np.add.at(self.nonzeros, columns, 1)
        np.add.at(self.total, columns, weighted)
        np.add.at(self.square, columns, weighted * values)
        self.count += block.shape[0]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest values, with the zeros that a sparse block does not store."""
        has_zeros = self.nonzeros < self.count
        low = np.minimum(self.low, 0, out=self.low, where=has_zeros)
        return low, np.maximum(self.high, 0, out=self.high, where=has_zeros)


def _bytes_of(block: Any) -> list[memoryview]:
    """Streams whose digests do not depend on where the blocks were cut."""
    if isinstance(block, np.ndarray):
        return [block.data]
    structure = (block.indices, np.diff(block.indptr))
    return [block.data.data, *(part.astype(np.int64).data for part in structure)]


@dataclass(frozen=True)
class Statistics:
    """Weighted by row. Rows of weight zero count only in the digest."""

    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    density: np.ndarray
    sparse: bool
    digest: str

    @classmethod
    def of(
        cls, source: Source, weights: np.ndarray, memory: int, check: Callable[[], None]
    ) -> "Statistics":
        tally = _Tally(source.shape[1])
        add = tally.add_sparse if source.sparse else tally.add_dense
        digests = [xxhash.xxh3_128(str(source.shape).encode()) for _ in range(3)]
        for start, block in small_batches(source, memory // 4):
            check()
            block = block.astype(float) if source.sparse else np.array(block, float, order="C")
            refuse_non_finite(block, start)
            for digest, stream in zip(digests, _bytes_of(block), strict=False):
                digest.update(stream)
            own = weights[start : start + block.shape[0]]
            if own.any():
                with np.errstate(over="ignore", invalid="ignore"):  # Refused below.
                    add(block if own.all() else block[own > 0], own[own > 0])
        low, high = tally.bounds()
        if (reach := np.maximum(high, -low)).max() > LARGEST_FEATURE:
            raise ValueError(
                f"Column {reach.argmax()} of X reaches {reach.max():.3g}, and the limit is "
                f"{LARGEST_FEATURE:g}. Rescale it, or remove the value if it means 'missing'."
            )
        mean = tally.total / weights.sum()
        variance = np.maximum(tally.square / weights.sum() - mean**2, 0)
        density = (tally.nonzeros / tally.count).astype(np.float32)
        joined = "".join(digest.hexdigest() for digest in digests)
        return cls(tally.origin + mean, variance, low, high, density, source.sparse, joined)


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
                return stretched(csr_array(block, dtype=float), self.factor).astype(dtype)
            if self._changes_nothing:
                return dense(block).astype(dtype, order="C")
            block = dense(block)
            scaled = np.empty(block.shape, dtype)
            for span in _column_spans(block):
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
