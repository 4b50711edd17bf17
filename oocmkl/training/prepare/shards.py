"""Work on the user's rows as a sum over shards, so that it is the same here and on a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from oocmkl.data.partitions import Partitioned
from oocmkl.runtime.workers import Result
from oocmkl.storage.arrays.sources import Block, Source, small_batches
from oocmkl.storage.rows.views import Excerpt
from oocmkl.training.prepare import label_checks


@dataclass(frozen=True)
class Shard:
    """Consecutive rows as the user has them, of which the first has the number `first`."""

    X: Source
    y: Any
    weights: Any  # a column, or one number for all rows
    first: int = 0
    memory: int = 1 << 62  # what a worker's limit leaves for the work on it
    check: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, X: Source, y: Any, weights: Any, several_targets: bool = False) -> "Shard":
        """All rows, with the shapes of the labels and weights checked."""
        n_rows, weights = X.shape[0], _in_place(1.0 if weights is None else weights)
        if weights.shape not in ((), (n_rows,)):
            label_checks.row_weights(np.broadcast_to(1.0, weights.shape), n_rows)
        return cls(X, label_checks.checked_shape(_in_place(y), n_rows, several_targets), weights)

    def __len__(self) -> int:
        return self.X.shape[0]

    def excerpt(self, start: int, stop: int, memory: int) -> "Shard":
        X, y, weights = (
            Excerpt(whole, start, stop - start) if whole.shape else whole
            for whole in (self.X, self.y, self.weights)
        )
        return Shard(X, y, weights, self.first + start, memory)

    def labels(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """The labels of these rows, and their weights."""
        weights = self.weights[span] if self.weights.shape else self.weights
        weights = label_checks.row_weights(weights, span.stop - span.start, self.first + span.start)
        return np.asarray(self.y[span]), weights

    def batches(self, memory: int) -> Iterator[tuple[slice, Block]]:
        for start, block in small_batches(self.X, min(memory, self.memory // 8)):
            self.check()
            yield slice(start, start + block.shape[0]), block


def _in_place(column: Any) -> Any:
    """A lazy array as it is, and anything else as NumPy sees it, which copies no array."""
    is_lazy = type(column).__module__.startswith(("zarr", "dask.array"))
    return column if is_lazy or isinstance(column, Partitioned) else np.asarray(column)


class Shards(Protocol):
    """The rows, in shards that are the same at every call."""

    @property
    def whole(self) -> Shard:
        """All the rows, as this process would read them."""

    def fold(
        self, work: Callable[[Shard], Result], add: Callable[[Result, Result], Result]
    ) -> Result:
        """The work's results on the shards, added in order. `add` may alter its first argument."""

    def chain(self, work: Callable[[Shard], Iterator[Result]]) -> Iterator[Result]:
        """What the work yields on the shards, in order."""


@dataclass(frozen=True)
class OneShard:
    """The rows are read by the calling process."""

    whole: Shard

    def fold(
        self, work: Callable[[Shard], Result], add: Callable[[Result, Result], Result]
    ) -> Result:
        return work(self.whole)

    def chain(self, work: Callable[[Shard], Iterator[Result]]) -> Iterator[Result]:
        return work(self.whole)
