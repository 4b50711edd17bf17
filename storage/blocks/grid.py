"""Where rows lie in a kernel store, and how large its chunks are."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from oocmkl.storage.chunks import CHECKSUM_BYTES

# Larger chunks mean fewer files and maps; smaller ones are filled more lazily and lose less work
# on a stop.
CHUNK_BYTES = 2**24
# With many kernels, chunks grow up to this size to keep this many rows in a band: thinner bands
# make every read a hunt for short runs.
LARGE_CHUNK_BYTES = 2**26
WIDE_SIDE = 256
# Bands in a new store. The least bounds the padding that added rows bring; the most bounds the
# number of files.
LEAST_BANDS = 4
MOST_BANDS = 64


@dataclass(frozen=True)
class ChunkGrid:
    """Rows come in segments, each of which starts a new band of `side` positions.

    Adding a segment therefore never changes a chunk, and a finished chunk stays right for ever.
    """

    n_kernels: int
    dtype: np.dtype
    side: int
    segments: tuple[range, ...]

    @classmethod
    def new(cls, n_rows: int, n_kernels: int, dtype: DTypeLike) -> ChunkGrid:
        """The grid of a store that starts with `n_rows` rows."""
        size = n_kernels * n_rows**2 * np.dtype(dtype).itemsize
        bands = min(math.isqrt(size // CHUNK_BYTES), n_rows // WIDE_SIDE)
        bands = max(bands, math.isqrt(size // LARGE_CHUNK_BYTES), LEAST_BANDS)
        side = math.ceil(n_rows / min(bands, MOST_BANDS))
        return cls(n_kernels, np.dtype(dtype), side, (range(n_rows),))

    def extended(self, n_rows: int) -> ChunkGrid:
        """This grid with `n_rows` more rows."""
        added = (range(self.next_start, self.next_start + n_rows),) if n_rows else ()
        return ChunkGrid(self.n_kernels, self.dtype, self.side, self.segments + added)

    @property
    def length(self) -> int:
        return self.segments[-1].stop if self.segments else 0

    @property
    def n_bands(self) -> int:
        return math.ceil(self.length / self.side)

    @property
    def next_start(self) -> int:
        return self.n_bands * self.side

    @property
    def chunk_bytes(self) -> int:
        return self.n_kernels * self.side**2 * self.dtype.itemsize + CHECKSUM_BYTES

    @property
    def kernel_bytes(self) -> int:
        """The size of all the chunks."""
        return self.n_bands**2 * self.chunk_bytes

    def bands_of(self, positions: np.ndarray) -> list[int]:
        return np.unique(positions // self.side).tolist()


def store_bytes(n_rows: int, n_kernels: int, dtype: DTypeLike) -> int:
    """The disk space that the kernels of a new store take, without its copy of the rows."""
    return ChunkGrid.new(n_rows, n_kernels, dtype).kernel_bytes
