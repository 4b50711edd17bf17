"""The statistics of the columns, merged from those of the shards."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from oocmkl.model.scaling import Statistics, refuse_non_finite
from oocmkl.storage.arrays.sources import Block
from oocmkl.training.prepare import digests
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.moments import Moments
from oocmkl.training.prepare.shards import Shard, Shards


def column_statistics(shards: Shards, labels: Labels, memory: int) -> Statistics:
    X, found = shards.whole.X, shards.fold(partial(_columns_of, labels, memory), _Columns.merged)
    return Statistics(
        mean=found.moments.mean,
        variance=found.moments.variance,
        low=found.low,
        high=found.high,
        density=(found.nonzeros / labels.n_weighted).astype(np.float32),
        sparse=X.sparse,
        digest=f"{X.shape[0]}x{X.shape[1]}{'s' * X.sparse}-{digests.as_text(found.digest)}",
    )


@dataclass(frozen=True)
class _Columns:
    moments: Moments
    low: np.ndarray
    high: np.ndarray
    nonzeros: np.ndarray
    digest: int

    def merged(self, other: "_Columns") -> "_Columns":
        bounds = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        counts = self.nonzeros + other.nonzeros, self.digest + other.digest
        return _Columns(self.moments + other.moments, *bounds, *counts)


class WatchedShard:
    """A shard as the source and the weights of `Statistics`, which reads each row once."""

    def __init__(self, shard: Shard, labels: Labels) -> None:
        self._shard, self._labels = shard, labels
        self.shape, self.sparse, self.row_bytes = shard.X.shape, shard.X.sparse, shard.X.row_bytes
        self.digest, self.n_weighted, self._weight = 0, 0, np.float64(0)

    def read(self, start: int, stop: int) -> Block:
        block, first = self._shard.X.read(start, stop), self._shard.first + start
        refuse_non_finite(block, first)
        self.digest += digests.of_block(block, first)
        return block

    def __getitem__(self, span: slice) -> np.ndarray:
        weights = self._labels.row_weights(self._shard, span)
        self.n_weighted += int(np.count_nonzero(weights))
        self._weight += weights.sum()
        return weights

    def sum(self) -> float:
        return self._weight


def _columns_of(labels: Labels, memory: int, shard: Shard) -> _Columns:
    rows = WatchedShard(shard, labels)
    with np.errstate(invalid="ignore"):  # A shard may have no row with a weight.
        stats = Statistics.of(rows, rows, min(memory, shard.memory // 2), shard.check)  # type: ignore[arg-type]
    nonzeros = np.nan_to_num(stats.density.astype(float)) * rows.n_weighted
    moments = Moments(float(rows.sum()), stats.mean, stats.variance)
    return _Columns(moments, stats.low, stats.high, nonzeros, rows.digest)
