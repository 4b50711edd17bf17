"""Rows of zeros and ones as bits, whose inner products are counts of the bits in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.lanes import count_ones

WORD = 64


@compiled
def _add_common(x: np.ndarray, z: np.ndarray, out: np.ndarray, counts: np.ndarray) -> None:
    for j in range(len(out)):
        for i in range(len(counts)):
            counts[i] = count_ones(x[0, i] & z[0, j])
        for w in range(1, len(x)):
            words, word = x[w], z[w, j]
            for i in range(len(counts)):
                counts[i] += count_ones(words[i] & word)
        line = out[j]
        for i in range(len(counts)):
            line[i] += np.int32(counts[i])


@dataclass(frozen=True)
class Bits:
    words: np.ndarray  # (words, rows)
    width: int
    dtype: np.dtype

    @classmethod
    def of(cls, X: np.ndarray) -> "Bits | None":
        """None unless every value is 0 or 1."""
        if np.count_nonzero(ones := X == 1) != np.count_nonzero(X != 0):
            return None
        octets = np.zeros((len(X), -(-X.shape[1] // WORD) * 8), np.uint8)
        octets[:, : -(-X.shape[1] // 8)] = np.packbits(ones, axis=1)
        return cls(octets.view(np.uint64).T.copy(), X.shape[1], X.dtype)

    @cached_property
    def from_origin(self) -> np.ndarray:
        """Each row's squared length."""
        return np.bitwise_count(self.words).sum(axis=0, dtype=self.dtype)

    @property
    def X(self) -> np.ndarray:
        """The rows as numbers again, to meet rows that hold other values."""
        octets = self.words.T.copy().view(np.uint8)
        return np.unpackbits(octets, axis=1, count=self.width).astype(self.dtype)

    def add_products(self, columns: "Bits", out: np.ndarray) -> None:
        """Add the inner products to `out` (columns, padded rows)."""
        _add_common(self.words, columns.words, out, np.empty(self.words.shape[1], np.uint64))
