"""Column statistics from one pass, and the feature scaling made from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from scipy.sparse import csr_array

from oocmkl.kernels.batch import dense, stretched
from oocmkl.kernels.layout import Traits
from oocmkl.storage.sources import Source, batches

# Bytes in a batch of rows: larger leaves the cache for no gain.
MOST_BATCH_BYTES = 2 << 20

# float32 must still tell apart values this fraction of a column's range.
RESOLUTION = 1e-5


def small_batches(source: Source, memory: int) -> Any:
    return batches(source, min(memory, max(MOST_BATCH_BYTES, 16 * int(source.row_bytes))))


def refuse_non_finite(block: Any, start: int) -> None:
    values = block if isinstance(block, np.ndarray) else block.data
    if np.isfinite(values).all():
        return
    where = np.argwhere(~np.isfinite(values))[0]
    row, column = (
        where if values.ndim == 2 else (block.tocoo().row[where[0]], block.indices[where[0]])
    )
    what = "NaN" if np.isnan(values[tuple(where)]) else "infinity"
    raise ValueError(
        f"X contains {what} at row {start + row}, column {column}. Fill or remove it; "
        "gaps are filled only in a DataFrame or a table file."
    )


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
        width = source.shape[1]
        total, square, origin = np.zeros((3, width))
        low, high = np.full(width, np.inf), np.full(width, -np.inf)
        nonzeros, count = np.zeros(width, np.int64), 0
        digests = [xxhash.xxh3_128(str(source.shape).encode()) for _ in range(3)]
        for start, block in small_batches(source, memory // 4):
            check()
            block = block.astype(float) if source.sparse else np.array(block, float, order="C")
            refuse_non_finite(block, start)
            parts = [block]
            if source.sparse:
                parts = [
                    block.data,
                    *(a.astype(np.int64) for a in (block.indices, np.diff(block.indptr))),
                ]
            for digest, part in zip(digests, parts, strict=False):
                digest.update(part.data)
            w = weights[start : start + block.shape[0]]
            if not w.all():
                block, w = block[w > 0], w[w > 0]
            if source.sparse:
                j, x, w = block.indices, block.data, np.repeat(w, np.diff(block.indptr))
                for operation, sums, values in (
                    (np.add, total, w * x),
                    (np.add, square, w * x * x),
                    (np.add, nonzeros, 1),
                    (np.minimum, low, x),
                    (np.maximum, high, x),
                ):
                    operation.at(sums, j, values)
            elif len(w):
                low, high = np.minimum(low, block.min(axis=0)), np.maximum(high, block.max(axis=0))
                nonzeros += np.count_nonzero(block, axis=0)
                if count == 0:  # Sums about a real row keep the variance of large values.
                    origin = block[0].copy()
                block -= origin
                total += w @ block
                square += w @ np.square(block, out=block)
            count += block.shape[0]
        has_zeros = nonzeros < count
        low[has_zeros], high[has_zeros] = (
            np.minimum(low, 0)[has_zeros],
            np.maximum(high, 0)[has_zeros],
        )
        total /= weights.sum()
        variance = np.maximum(square / weights.sum() - total**2, 0)
        density = (nonzeros / count).astype(np.float32)
        digest_text = "".join(digest.hexdigest() for digest in digests)
        return cls(origin + total, variance, low, high, density, source.sparse, digest_text)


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
        return cls(offset, factor, stats.sparse)

    def transform(self, block: Any, dtype: np.dtype) -> Any:
        with np.errstate(over="ignore"):
            if self.sparse:
                return stretched(csr_array(block, dtype=float), self.factor).astype(dtype)
            return ((dense(block) - self.offset) * self.factor).astype(dtype, order="C")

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
        blurred = (span > 0) & (reach * np.finfo(np.float32).eps > RESOLUTION * span)
        return not (blurred | (reach > np.where(roles.codes, 2**24, 1e15))).any()
