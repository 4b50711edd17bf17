"""From a bin's key to its slot in the tables of coefficients.

Each kernel has a hash table of buckets. A bucket fills half a cache line: it holds 16-bit
fingerprints of up to `CAPACITY` bins, and the slot of the first. So a look-up is one read and one
comparison, and the coefficients lie side by side with no holes.

A bin that finds its bucket full gets no slot. Rows come in random order, so that a table which is
too small keeps the common bins and loses the rare ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba import uint16, uint64

from oocmkl.kernels.binned.keys import Cuts, as_array, fill_keys
from oocmkl.runtime.compiled import compiled, inlined
from oocmkl.runtime.lanes import first_equal, prefetch
from oocmkl.solvers.binned.ascent import LINE, padded_kernels

CAPACITY, BUCKET, BUCKET_BYTES = 14, 16, 32
# Rows whose keys are computed at once, and the rows by which prefetching runs ahead.
KEYS_AT_ONCE, AHEAD = 1024, 24
# With so many registers, a count of bins is right to about 3%.
REGISTERS, NO_KEY = 1024, 2**32 - 1


@inlined
def _bucket(key: int, count: int) -> Any:
    return (uint64(key) * uint64(count)) >> uint64(32)


@inlined
def _fingerprint(key: int) -> Any:
    return max(uint16(key), uint16(1))  # 0 marks a free place.


@compiled
def _admit(codes: np.ndarray, cuts: np.ndarray, buckets: np.ndarray, scratch: np.ndarray) -> None:
    for first in range(0, codes.shape[1], KEYS_AT_ONCE):
        count = min(KEYS_AT_ONCE, codes.shape[1] - first)
        fill_keys(codes, cuts, first, scratch[:count])
        for i in range(count):
            prefetch(buckets, BUCKET * _bucket(scratch[i + AHEAD], len(buckets)))
            at, mark = _bucket(scratch[i], len(buckets)), _fingerprint(scratch[i])
            if first_equal(buckets, BUCKET * at, mark) >= CAPACITY:
                free = first_equal(buckets, BUCKET * at, 0)
                if free < CAPACITY:
                    buckets[at, free] = mark


@compiled
def _look_up(
    codes: np.ndarray,
    cuts: np.ndarray,
    cut_starts: np.ndarray,
    all_buckets: np.ndarray,
    all_words: np.ndarray,
    bucket_starts: np.ndarray,
    kernels: np.ndarray,
    scratch: np.ndarray,
    slots: np.ndarray,
) -> None:
    for k in kernels:
        buckets = all_buckets[bucket_starts[k] : bucket_starts[k + 1]]
        words, n_buckets = all_words[bucket_starts[k] :], len(buckets)
        for first in range(0, codes.shape[1], KEYS_AT_ONCE):
            count = min(KEYS_AT_ONCE, codes.shape[1] - first)
            fill_keys(codes, cuts[cut_starts[k] : cut_starts[k + 1]], first, scratch[:count])
            places, marks = scratch[2 * KEYS_AT_ONCE :], scratch[:count]
            for i in range(count + AHEAD):
                places[i] = _bucket(scratch[i], n_buckets)
            for i in range(count):
                marks[i] = _fingerprint(marks[i])
            out = slots[k, first:]
            for i in range(count):
                prefetch(buckets, BUCKET * places[uint64(i + AHEAD)])
                place = first_equal(buckets, BUCKET * places[i], marks[i])
                out[i] = (words[places[i], BUCKET // 2 - 1] + place) * (place < CAPACITY)


def _scratch() -> np.ndarray:
    return np.zeros(4 * KEYS_AT_ONCE, np.uint32)


@dataclass(frozen=True)
class BinIndex:
    """Kernel k has the slots `slot_starts[k]:slot_starts[k + 1]`. Slot 0 stands for no bin."""

    kernels: Sequence[Cuts]
    bucket_starts: np.ndarray
    buckets: np.ndarray

    @classmethod
    def empty(cls, kernels: Sequence[Cuts], n_buckets: np.ndarray) -> "BinIndex":
        starts = np.append(0, np.cumsum(n_buckets))
        room = np.zeros((starts[-1] + 2) * BUCKET, np.uint16)
        aligned = room[-room.ctypes.data % (2 * BUCKET_BYTES) // 2 :][: starts[-1] * BUCKET]
        return cls(kernels, starts, aligned.reshape(-1, BUCKET))

    def admit(self, kernel: int, codes: np.ndarray) -> None:
        """Give places to the bins of these rows (features, rows). Call `seal` after the last."""
        buckets = self.buckets[self.bucket_starts[kernel] : self.bucket_starts[kernel + 1]]
        _admit(codes, as_array(self.kernels[kernel]), buckets, _scratch())

    def seal(self) -> "BinIndex":
        """Number the bins."""
        sizes = self.bucket_sizes()
        self._words[:, -1] = 1 + np.cumsum(sizes, dtype=np.uint32) - sizes
        return self

    def bucket_sizes(self) -> np.ndarray:
        sizes = np.zeros(len(self.buckets), np.uint8)
        for place in range(CAPACITY):
            sizes += self.buckets[:, place] != 0
        return sizes

    def fingerprints(self) -> np.ndarray:
        """Those of all bins, in the order of their slots."""
        return self.buckets[:, :CAPACITY][self.buckets[:, :CAPACITY] != 0]

    @classmethod
    def restored(
        cls, kernels: Sequence[Cuts], n_buckets: np.ndarray, sizes: np.ndarray, marks: np.ndarray
    ) -> "BinIndex":
        """The index that has these `bucket_sizes` and `fingerprints`."""
        index = cls.empty(kernels, n_buckets)
        index.buckets[:, :CAPACITY][np.arange(CAPACITY, dtype=np.uint8) < sizes[:, None]] = marks
        return index.seal()

    @property
    def _words(self) -> np.ndarray:
        return self.buckets.view(np.uint32)

    @cached_property
    def slot_starts(self) -> np.ndarray:
        end = self._words[-1, -1] + np.count_nonzero(self.buckets[-1, :CAPACITY])
        return np.append(self._words[self.bucket_starts[:-1], -1], end).astype(np.int64)

    @cached_property
    def _cuts(self) -> tuple[np.ndarray, np.ndarray]:
        starts = np.cumsum([0, *map(len, self.kernels)])
        return np.vstack([as_array(cuts) for cuts in self.kernels]), starts

    def new_slots(self, codes: np.ndarray) -> np.ndarray:
        """An array (kernels, rows) for these rows' slots.

        Its rows are an odd number of cache lines apart, or they would crowd into a few cache sets.
        """
        count = len(self.kernels)
        slots = np.empty((padded_kernels(count), codes.shape[1] + LINE), np.uint32)
        slots[count:] = slots[:, -LINE:] = 0
        return slots

    def look_up(self, codes: np.ndarray, kernels: np.ndarray, slots: np.ndarray) -> None:
        """Fill in these kernels' slots for the rows `codes` (features, rows)."""
        _look_up(
            codes,
            *self._cuts,
            self.buckets,
            self._words,
            self.bucket_starts,
            kernels,
            _scratch(),
            slots,
        )

    def slots(self, codes: np.ndarray) -> np.ndarray:
        """The slots of all kernels."""
        self.look_up(codes, np.arange(len(self.kernels)), slots := self.new_slots(codes))
        return slots


@compiled
def _lower_minima(
    codes: np.ndarray, cuts: np.ndarray, scratch: np.ndarray, minima: np.ndarray
) -> None:
    for first in range(0, codes.shape[1], KEYS_AT_ONCE):
        count = min(KEYS_AT_ONCE, codes.shape[1] - first)
        fill_keys(codes, cuts, first, scratch[:count])
        for key in scratch[:count]:
            minima[key % uint64(REGISTERS)] = min(minima[key % uint64(REGISTERS)], key)


class BinCounter:
    """Estimates the number of each kernel's bins, from the least key in each of some registers."""

    def __init__(self, kernels: Sequence[Cuts]) -> None:
        self._cuts = [as_array(cuts) for cuts in kernels]
        self._minima = np.full((len(kernels), REGISTERS), NO_KEY, np.uint32)

    def add(self, kernel: int, codes: np.ndarray) -> None:
        _lower_minima(codes, self._cuts[kernel], _scratch(), self._minima[kernel])

    def counts(self) -> np.ndarray:
        """The least of many uniform keys is exponential, and this is the likeliest rate."""
        return REGISTERS * (self._minima < NO_KEY).sum(axis=1) / (self._minima / NO_KEY).sum(axis=1)
