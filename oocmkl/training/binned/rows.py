"""The rows as codes, stored so that they can be read in random order whatever the file's order.

Rows are shuffled in memory, a segment at a time, and appended to a Zarr store. A window takes an
equal share of every segment, so it is a uniform sample of all rows, and a few long reads fetch it.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.binned.index import BinIndex
from oocmkl.kernels.binned.keys import by_feature, features_of
from oocmkl.model.binned.coding import Coding
from oocmkl.runtime.spans import spans
from oocmkl.solvers.binned.solver import Window
from oocmkl.storage.arrays.sources import small_batches
from oocmkl.storage.protocols import Source
from oocmkl.storage.rows.flat import DamagedStore
from oocmkl.storage.rows.store import MemoryRows, RowStore, RowWriter
from oocmkl.training.binned.features import dense_batches
from oocmkl.training.binned.targets import BinnedTargets
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.shards import Shard, Shards

# After its codes a record has the row's label, as a float64; its weight, as a float32; and its
# number.
LABEL, WEIGHT, NUMBER, TRAILER = slice(-4, -2), -2, -1, 4
# The folder of the store, and the version of its records.
FOLDER, VERSION = "codes", 1
# Bytes of input columns that are coded at once.
BATCH_BYTES = 2 << 20
# The pieces into which a window's look-ups are cut, for each thread.
PIECES_PER_THREAD = 4
# A window is made of about so many pieces, or of one from each segment if those are more.
STRANDS = 64


class Shuffle(NamedTuple):
    """What decides the order of the rows. A job keeps it, whatever its later budget."""

    segment_rows: int
    n_windows: int
    seed: int


def labels_in(records: np.ndarray) -> np.ndarray:
    """Places among the classes, or targets less their mean."""
    return np.ascontiguousarray(records[:, LABEL]).view(np.float64)[:, 0]


def weights_of(records: np.ndarray) -> np.ndarray:
    return records[:, WEIGHT].view(np.float32)


def _records(coding: Coding, labels: Labels, shard: Shard) -> Iterator[np.ndarray]:
    for span, block in dense_batches(shard, BATCH_BYTES):
        values, weights = labels.read(shard, span)
        records = np.empty((len(block), len(coding.features) + TRAILER), np.uint32)
        coding.encode(block, records)
        records[:, LABEL] = values.astype(np.float64)[:, None].view(np.uint32)
        records[:, WEIGHT] = weights.astype(np.float32).view(np.uint32)
        records[:, NUMBER] = np.arange(shard.first + span.start, shard.first + span.stop)
        yield records if weights.all() else records[weights > 0]


def _segments(blocks: Iterator[np.ndarray], n_rows: int, shuffle: Shuffle) -> Iterator[np.ndarray]:
    left = next(blocks)
    for span in spans(n_rows, shuffle.segment_rows):
        places = np.random.default_rng([shuffle.seed, span.start]).permutation(
            span.stop - span.start
        )
        segment, filled = np.empty((len(places), left.shape[1]), np.uint32), 0
        while filled < len(places):
            left = left if len(left) else next(blocks)
            part, left = np.split(left, [len(places) - filled])
            segment[places[filled : filled + len(part)]] = part
            filled += len(part)
        yield segment


@dataclass(frozen=True)
class ShuffledRows:
    records: Source
    shuffle: Shuffle

    @classmethod
    def of(
        cls,
        shards: Shards,
        labels: Labels,
        coding: Coding,
        shuffle: Shuffle,
        resumed: bool,
        context: Context,
    ) -> "ShuffledRows":
        """One segment stays in memory. More go to a store, which a `resumed` job finds again."""
        n_rows, width = labels.n_weighted, len(coding.features) + TRAILER
        segments = _segments(shards.chain(partial(_records, coding, labels)), n_rows, shuffle)
        if n_rows <= shuffle.segment_rows:
            return cls(MemoryRows(next(segments)), shuffle)
        folder, attributes = context.folder(FOLDER), {"version": VERSION, "shuffle": list(shuffle)}
        with suppress(DamagedStore):
            if resumed and (store := RowStore(folder)).attributes == attributes:
                for _ in small_batches(store, BATCH_BYTES):  # Reading verifies.
                    context.check()
                return cls(store, shuffle)
        RowStore.remove(folder)
        writer = RowWriter(folder, width, np.uint32, sparse=False)
        for segment in segments:
            writer.append(segment)
            del segment  # before the next is filled
        return cls(writer.finish(attributes), shuffle)

    @classmethod
    def in_memory(cls, records: np.ndarray, window_rows: int, seed: int) -> "ShuffledRows":
        """For records that are in random order already."""
        return cls(
            MemoryRows(records), Shuffle(len(records), -(-len(records) // window_rows), seed)
        )

    def __len__(self) -> int:
        return self.records.shape[0]

    @cached_property
    def _strands(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row and the length of each. A strand is a segment, or a part of one."""
        size, n_windows, _ = self.shuffle
        segments = np.append(np.arange(0, len(self), size), len(self))
        cuts = max(1, min(STRANDS // (len(segments) - 1), size // n_windows))
        edges = (segments[:-1, None] + np.diff(segments)[:, None] * np.arange(cuts) // cuts).ravel()
        return edges, np.diff(edges, append=len(self))

    def window(self, number: int, turn: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The places of a window's rows, and their records.

        Each `turn` groups the strands' pieces in another way. With fixed windows, each would keep
        its own error in the coarse kernels, and the gap would close several times more slowly.
        """
        (starts, lengths), count = self._strands, self.shuffle.n_windows
        piece = (
            number
            + np.random.default_rng([self.shuffle.seed, turn]).integers(count, size=len(starts))
        ) % count
        firsts, lasts = starts + lengths * piece // count, starts + lengths * (piece + 1) // count
        parts = [
            self.records.read(*pair) for pair in zip(firsts.tolist(), lasts.tolist(), strict=True)
        ]
        sizes = lasts - firsts
        places = np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return places, np.concatenate(parts)

    def windows(self) -> Iterator[np.ndarray]:
        return (self.window(number)[1] for number in range(self.shuffle.n_windows))

    def sample(self, n_rows: int) -> np.ndarray:
        """The records of a uniform sample, in random order."""
        n_rows = min(n_rows, len(self))
        if len(self) <= self.shuffle.segment_rows:
            return self.records.read(0, n_rows)
        sample, filled = np.empty((n_rows, self.records.shape[1]), np.uint32), 0
        for number in range(self.shuffle.n_windows):
            records = self.window(number)[1]
            order = np.random.default_rng(number).permutation(len(records))[: n_rows - filled]
            sample[filled : (filled := filled + len(order))] = records[order]
            if filled == n_rows:
                break
        return sample


class BinWindows:
    """The solver's `Windows`.

    Slots are looked up anew in each pass, while the last window ascends.
    """

    def __init__(
        self, rows: ShuffledRows, index: BinIndex, targets: BinnedTargets, cost: float, threads: int
    ) -> None:
        self._rows, self._index, self._targets, self._cost = rows, index, targets, np.float32(cost)
        self.count, self.slot_starts = rows.shuffle.n_windows, index.slot_starts
        n_kernels, self._features = len(index.kernels), features_of(index.kernels)
        self._pieces = np.array_split(
            np.arange(n_kernels), min(n_kernels, PIECES_PER_THREAD * threads)
        )

    def prepare(
        self, turn: int, number: int, shuffled: bool
    ) -> tuple[Window, list[Callable[[], None]]]:
        places, records = self._rows.window(number, turn)
        order = np.arange(len(records))
        if shuffled:
            np.random.default_rng([self._rows.shuffle.seed, turn, number]).shuffle(order)
        slots = self._index.new_slots(codes := by_feature(records, self._features, order))
        records = np.ascontiguousarray(records[:, -TRAILER:]).take(order, axis=0)
        y, costs = self._targets.by_table(labels_in(records)), self._cost * weights_of(records)
        pieces = [partial(self._index.look_up, codes, kernels, slots) for kernels in self._pieces]
        return Window(places[order], slots, y, costs), list(pieces)
