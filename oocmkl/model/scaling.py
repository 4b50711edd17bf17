"""The scaling of features, which is learned from their statistics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oocmkl.kernels.compute.batch import dense, scale_columns
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.runtime.spans import spans

# Columns of a batch that are worked on at once.
SPAN_COLUMNS = 8192

# float32 must still tell apart values this fraction of a column's range.
RESOLUTION = 1e-5

# The sizes whose squares, and sums of those, float32 holds; and the same for float64.
FLOAT32_RANGE, LARGEST_FEATURE = (1e-15, 1e15), 1e140

# float32 holds every whole number up to this.
LARGEST_FLOAT32_CODE = 2**24

# How far the limits lie beyond a column's bulk, in standard deviations. Wild cells of training
# stand a little apart, narrow kernels on a date must fade, and a novelty must stay one.
MARGIN, WILD_MARGIN, DATE_MARGIN, NOVELTY_MARGIN = 0.5, 1.0, 2.0, 100.0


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
class Bulk:
    """Each column's summary without its wild cells, and how a long tail is drawn in."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray  # this and the variance count a wild cell as just beyond the bulk
    variance: np.ndarray
    wild_share: np.ndarray
    # (4, columns): the origin and the knee of asinh((x - origin) / knee), and its mean and
    # variance. All are 0 without a long tail.
    bends: np.ndarray
    dates: np.ndarray  # a mask

    @classmethod
    def of_clean(cls, stats: "Statistics", dates: np.ndarray) -> "Bulk":
        summary = (stats.low.copy(), stats.high.copy(), stats.mean.copy(), stats.variance.copy())
        return cls(*summary, np.zeros(len(dates)), np.zeros((4, len(dates))), dates)


@dataclass(frozen=True)
class Statistics:
    """Each column's summary over the training rows, weighted by row."""

    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    density: np.ndarray
    sparse: bool
    bulk: Bulk | None = None  # if the scaling is to withstand wild cells and long tails

    @property
    def binary(self) -> np.ndarray:
        """A mask of the columns of 0 and 1."""
        as_binary = np.abs(self.variance - self.mean * (1 - self.mean)) < 1e-9
        return (self.low == 0) & (self.high == 1) & as_binary


@dataclass(frozen=True)
class Roles:
    """Masks of the columns that some kernel needs left alone in one way or another."""

    codes: np.ndarray  # row numbers and the like: never changed
    histogram: np.ndarray  # never centred
    anchored: np.ndarray  # read by a kernel that a shift would change


@dataclass(frozen=True)
class Scaler:
    """(x - offset) * factor, worked out in float64; then asinh on long tails; then the limits."""

    offset: np.ndarray
    factor: np.ndarray
    sparse: bool
    zero_codes: tuple[int, ...] = ()  # the columns of codes that were 0 in every training row
    limits: np.ndarray | None = None  # (2, columns): the least and the greatest scaled value
    # (2, columns): u becomes gain * asinh(u) + shift, except where the gain is 0.
    bends: np.ndarray | None = None

    @classmethod
    def learn(
        cls, stats: Statistics, roles: Roles, standardize: bool, novelty: bool = False
    ) -> "Scaler":
        """With `novelty`, a value far outside the training range stays far outside."""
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
            free = ~(roles.codes | roles.histogram | stats.binary)
            if not stats.sparse:
                offset[free] = np.where(span > 0, stats.mean, stats.low)[free]
            size = reach if stats.sparse else np.sqrt(stats.variance) * (span > 0)
            factor[free] = 1 / np.where(size > 0, size, 1)[free]
        zero_codes = np.flatnonzero(roles.codes & (reach == 0))
        scaler = cls(offset, factor, stats.sparse, tuple(zero_codes.tolist()))
        if standardize and stats.bulk is not None:
            return scaler._robust(stats, stats.bulk, roles, novelty)
        return scaler

    def _robust(self, stats: Statistics, bulk: Bulk, roles: Roles, novelty: bool) -> "Scaler":
        """The scaling by each column's bulk. A clean column only gains limits beyond its range.

        A column that an inner product reads stays linear, and only its wild cells get a limit.
        """
        free = ~(roles.codes | roles.histogram)
        wild = free & np.array([bulk.low > stats.low, bulk.high < stats.high])
        offset, factor, dirty = self.offset.copy(), self.factor.copy(), wild.any(axis=0)
        offset[dirty], factor[dirty] = bulk.mean[dirty], bulk.variance[dirty] ** -0.5
        bends = None
        if (bent := free & ~roles.anchored & (bulk.bends[3] > 0)).any():
            origin, knee, mean, variance = bulk.bends[:, bent]
            offset[bent], factor[bent], bends = origin, 1 / knee, np.zeros((2, len(bent)))
            bends[:, bent] = variance**-0.5, -mean * variance**-0.5
        scaler = replace(self, offset=offset, factor=factor, bends=bends)
        margins = np.where(bulk.dates, DATE_MARGIN, np.where(wild, WILD_MARGIN, MARGIN))
        margins = np.maximum(margins, NOVELTY_MARGIN * novelty)
        margins[~(wild | (free & ~roles.anchored))] = np.inf
        if np.isinf(margins).all():
            return scaler
        edges = scaler.transform(np.array([bulk.low, bulk.high]), np.dtype(float))
        return replace(scaler, limits=edges + margins * [[-1], [1]])

    @cached_property
    def _changes_nothing(self) -> bool:
        is_identity = not self.offset.any() and bool((self.factor == 1).all())
        return is_identity and self.limits is None and self.bends is None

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
            if self.bends is not None:
                bent = np.flatnonzero(self.bends[0])
                gain, shift = self.bends[:, bent]
                for rows in spans(len(block), max(1, SPAN_COLUMNS // max(len(bent), 1))):
                    linear = (block[rows, bent] - self.offset[bent]) * self.factor[bent]
                    scaled[rows, bent] = gain * np.arcsinh(linear) + shift
            if self.limits is not None:
                low, high = self.limits.astype(dtype)
                np.minimum(np.maximum(scaled, low, out=scaled), high, out=scaled)
            return scaled

    def unscaled(self, block: np.ndarray) -> np.ndarray:
        """Rows that `transform` turns into this dense block."""
        if self.bends is not None:
            bent, block = np.flatnonzero(self.bends[0]), block.astype(float)
            gain, shift = self.bends[:, bent]
            block[:, bent] = np.sinh((block[:, bent] - shift) / gain)
        return block / self.factor + self.offset

    def nonlinear(self, stats: Statistics) -> np.ndarray:
        """A mask of the columns in which some training row is bent, or held at a limit."""
        mask = np.zeros(len(self.offset), bool) if self.bends is None else self.bends[0] != 0
        if self.limits is not None:
            mask |= (stats.low - self.offset) * self.factor < self.limits[0]
            mask |= (stats.high - self.offset) * self.factor > self.limits[1]
        return mask

    def _bounds(self, stats: Statistics) -> np.ndarray:
        return self.transform(np.array([stats.low, stats.high]), np.dtype(float))

    def traits(self, stats: Statistics, dtype: np.dtype) -> Traits:
        with np.errstate(over="ignore"):
            mean = (stats.mean - self.offset) * self.factor
            square = stats.variance * self.factor**2 + mean**2
        density = np.where(self.offset == 0, stats.density, np.float32(1))
        if self.limits is not None and (changed := self.nonlinear(stats)).any():
            # These were standardized after the change, but the limits may lie farther out.
            share = 0.0 if stats.bulk is None else stats.bulk.wild_share[changed]
            mean[changed], square[changed] = 0, 1 + share * self.reach(stats)[changed] ** 2
            density[changed] = 1
        with np.errstate(over="ignore"):
            return Traits(mean.astype(dtype), square.astype(dtype), density, self.sparse, dtype)

    def reach(self, stats: Statistics) -> np.ndarray:
        """Each column's largest size after scaling."""
        if self.limits is not None:
            return np.abs(self._bounds(stats)).max(axis=0)
        return np.maximum(stats.high - self.offset, self.offset - stats.low) * self.factor

    def fits_float32(self, stats: Statistics, roles: Roles) -> bool:
        span, reach = (stats.high - stats.low) * self.factor, self.reach(stats)
        if self.limits is not None:
            span = np.ptp(self._bounds(stats), axis=0)
        smallest, largest = FLOAT32_RANGE
        least_span = np.maximum(reach * np.finfo(np.float32).eps / RESOLUTION, smallest)
        too_large = reach > np.where(roles.codes, LARGEST_FLOAT32_CODE, largest)
        return not (too_large | ((span > 0) & (span < least_span))).any()
