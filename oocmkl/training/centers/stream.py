"""The user's rows, read in order and never held: for passes, and for one uniform sample."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from oocmkl.context import Context
from oocmkl.model.scaling import Scaler
from oocmkl.storage.arrays.sources import Block
from oocmkl.storage.rows.gather import gather_rows
from oocmkl.storage.rows.store import Rows
from oocmkl.training.prepare import digests
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.shards import Shard, Shards


class LabelledBlock(NamedTuple):
    """A block of rows, with the values and weights that `Labels.read` gives for them."""

    X: Block
    values: np.ndarray
    weights: np.ndarray

    def take(self, which: np.ndarray | slice) -> "LabelledBlock":
        return LabelledBlock(self.X[which], self.values[which], self.weights[which])

    def scaled(self, scaler: Scaler, dtype: np.dtype) -> "LabelledBlock":
        return self._replace(X=scaler.transform(self.X, dtype))

    def thinned(self, first_row: int, share: float) -> "LabelledBlock":
        """About this share of the rows that have a weight. A row's number alone decides."""
        kept = (self.weights > 0) & digests.drawn(first_row, len(self.weights), share)
        return self if kept.all() else self.take(np.flatnonzero(kept))


class ReadAhead:
    """Reads the next block of rows on a thread of its own, while the last one is computed."""

    def __init__(self, whole: Shard, labels: Labels, context: Context) -> None:
        self.whole, self.source, self.labels = whole, whole.X, labels
        self._thread = context.stack.enter_context(ThreadPoolExecutor(1))
        self._ahead: tuple[tuple[int, int, float], Future[LabelledBlock]] | None = None
        self._profile = context.workers.profile

    def _read(self, start: int, stop: int, share: float) -> LabelledBlock:
        X = self.source.read(start, stop)
        self._profile["bytes_read"] += (stop - start) * self.source.row_bytes
        labels = self.labels.read(self.whole, slice(start, stop))
        labelled = LabelledBlock(X, *labels).thinned(start, share)
        # A view of a mapped file is not yet read.
        is_view = labelled.X is X and isinstance(X, np.ndarray) and not X.flags.owndata
        return labelled._replace(X=np.array(X)) if is_view else labelled

    def read(self, start: int, count: int, share: float) -> tuple[LabelledBlock, int]:
        """That share of up to `count` rows from `start` on, and where they end."""
        n = self.source.shape[0]
        wanted = start, (stop := min(start + count, n)), share
        ahead, self._ahead = self._ahead, None
        if ahead is None or ahead[0] != wanted:
            ahead = wanted, self._thread.submit(self._read, *wanted)
        labelled = ahead[1].result()
        following = stop % n, min(stop % n + count, n), share
        self._ahead = following, self._thread.submit(self._read, *following)
        return labelled, stop


@dataclass(frozen=True)
class RowSample:
    """Scaled rows, drawn uniformly from those with a weight, and in random order."""

    rows: Rows
    numbers: np.ndarray  # in the user's X
    values: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)


def draw_sample(
    shards: Shards,
    labels: Labels,
    scaler: Scaler,
    dtype: np.dtype,
    size: int,
    seed: int,
    memory: int,
    context: Context,
) -> RowSample:
    """A uniform sample of `size` rows. It goes to disk if it needs more than `memory`."""
    drawn = _distinct(np.random.default_rng(seed), labels.n_weighted, size)
    ranks, parts, source = np.sort(drawn), [], shards.whole.X

    def blocks() -> Iterator[Block]:
        work = partial(_rows_of_rank, ranks, labels, scaler, dtype, memory // 4)
        for numbers, labelled in shards.chain(work):
            parts.append((numbers, labelled.values, labelled.weights))
            yield labelled.X

    # A fit may go on from part of the rows to all, while it still has the first sample mapped.
    name = f"{'whole' if size == labels.n_weighted else 'sample'}-{dtype.name}"
    order, width = np.searchsorted(ranks, drawn), source.shape[1]
    rows = gather_rows(
        blocks(),
        order,
        width,
        dtype,
        source.sparse,
        int(source.row_bytes) if source.sparse else width * dtype.itemsize,
        memory,
        lambda: context.folder(name),
        context.check,
    )
    return RowSample(rows, *(np.concatenate(part)[order] for part in zip(*parts, strict=True)))


def _rows_of_rank(
    ranks: np.ndarray, labels: Labels, scaler: Scaler, dtype: np.dtype, memory: int, shard: Shard
) -> Iterator[tuple[np.ndarray, LabelledBlock]]:
    """The shard's rows that have these places among all with a weight, with their numbers."""
    seen = labels.weighted_before[shard.first]
    for span, block in shard.batches(memory):
        labelled = LabelledBlock(block, *labels.read(shard, span))
        weighted = np.flatnonzero(labelled.weights)
        first, last = np.searchsorted(ranks, [seen, seen + len(weighted)])
        rows, seen = weighted[ranks[first:last] - seen], seen + len(weighted)
        if len(rows):
            yield shard.first + span.start + rows, labelled.take(rows).scaled(scaler, dtype)


def rows_numbered(shards: Shards, numbers: np.ndarray, scaler: Scaler, memory: int) -> Block:
    """These rows of the user's X, scaled, in float64."""
    wanted, places = np.unique(numbers, return_inverse=True)
    blocks = list(shards.chain(partial(_rows_among, wanted, scaler, memory)))
    return (np.vstack(blocks) if isinstance(blocks[0], np.ndarray) else vstack(blocks))[places]


def _rows_among(numbers: np.ndarray, scaler: Scaler, memory: int, shard: Shard) -> Iterator[Block]:
    for span, block in shard.batches(memory):
        first, last = np.searchsorted(numbers - shard.first, [span.start, span.stop])
        if first < last:
            rows = numbers[first:last] - shard.first - span.start
            yield scaler.transform(block[rows], np.dtype(float))


def _distinct(random: np.random.Generator, n: int, size: int) -> np.ndarray:
    """Numbers below n in random order. NumPy's own draw may hold all n."""
    if n <= 4 * size:
        return random.permutation(n)[:size].copy()
    return random.permutation(np.unique(random.integers(n, size=2 * size)))[:size].copy()
