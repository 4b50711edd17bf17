"""The summary of X's columns. It takes one pass, and those of several shards can be merged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from scipy.sparse import csr_array

from oocmkl.model.scaling import LARGEST_FEATURE, Statistics, column_spans, refuse_non_finite
from oocmkl.runtime.compiled import compiled
from oocmkl.training.prepare import digests
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.moments import Moments
from oocmkl.training.prepare.shards import Shard


@dataclass(frozen=True)
class ColumnSummary:
    """Rows of weight zero count only in the digests."""

    moments: Moments
    low: np.ndarray
    high: np.ndarray
    nonzeros: np.ndarray
    # Checkpoints know X again by one of these. Only the first can be merged.
    summed_digest: int
    ordered_digest: str

    @classmethod
    def of(cls, labels: Labels, memory: int, digested: bool, shard: Shard) -> "ColumnSummary":
        tally, sparse, summed = _Tally(shard.X.shape[1]), shard.X.sparse, 0
        add = tally.add_sparse if sparse else tally.add_dense
        streams = [xxhash.xxh3_128(str(shard.X.shape).encode()) for _ in range(3)]
        for span, block in shard.batches(memory // 4):
            block = block.astype(float) if sparse else np.array(block, float, order="C")
            refuse_non_finite(block, shard.first + span.start)
            if digested:
                summed += digests.of_block(block, shard.first + span.start)
                for stream, content in zip(streams, _bytes_of(block), strict=False):
                    stream.update(content)
            if (weights := labels.row_weights(shard, span)).any():
                with np.errstate(over="ignore", invalid="ignore"):  # `statistics` refuses that.
                    add(block if weights.all() else block[weights > 0], weights[weights > 0])
                tally.weight += weights.sum()
        ordered = "".join(stream.hexdigest() for stream in streams)
        return cls(tally.moments(), *tally.bounds(), tally.nonzeros, summed, ordered)

    def merged(self, other: "ColumnSummary") -> "ColumnSummary":
        with np.errstate(over="ignore", invalid="ignore"):
            moments = self.moments + other.moments
        return ColumnSummary(
            moments=moments,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            nonzeros=self.nonzeros + other.nonzeros,
            summed_digest=self.summed_digest + other.summed_digest,
            ordered_digest="",
        )

    def statistics(self, n_rows: int, sparse: bool) -> Statistics:
        """`n_rows` counts those of positive weight."""
        if (reach := np.maximum(self.high, -self.low)).max() > LARGEST_FEATURE:
            raise ValueError(
                f"Column {reach.argmax()} of X reaches {reach.max():.3g}, and the limit is "
                f"{LARGEST_FEATURE:g}. Rescale it, or remove the value if it means 'missing'."
            )
        density, moments = (self.nonzeros / n_rows).astype(np.float32), self.moments
        return Statistics(moments.mean, moments.variance, self.low, self.high, density, sparse)


@compiled
def _update_columns(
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
        self.nonzeros, self.count, self.weight = np.zeros(width, np.int64), 0, 0.0

    def add_dense(self, block: np.ndarray, weights: np.ndarray) -> None:
        if self.count == 0:  # Sums about a real row keep the variance of large values.
            self.origin = block[0].copy()
        for span in column_spans(block):
            running = (self.origin, self.low, self.high, self.nonzeros)
            part = np.empty(block[:, span].shape)
            _update_columns(block, span.start, *(values[span] for values in running), part)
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

    def moments(self) -> Moments:
        if not self.count:
            return Moments()
        with np.errstate(over="ignore", invalid="ignore"):
            mean = self.total / self.weight
            variance = np.maximum(self.square / self.weight - mean**2, 0)
        return Moments(float(self.weight), self.origin + mean, variance)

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
