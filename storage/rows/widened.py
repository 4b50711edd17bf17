"""Rows converted to float64, for measuring what float32 has lost."""

import numpy as np
from scipy.sparse import csr_array

from oocmkl.runtime.compiled import compiled
from oocmkl.storage.protocols import Block, Columns, Rows

# The bits of a float64 that a float32 lacks, and a multiplier that spreads numbers evenly.
LOST_BITS, GOLDEN = 29, np.uint64(0x9E3779B97F4A7C15)


@compiled
def _dither(values: np.ndarray, bits: np.ndarray) -> None:
    for i in range(len(values)):
        drawn = ((bits[i] >> np.uint64(LOST_BITS)) * GOLDEN) >> np.uint64(64 - LOST_BITS)
        moved = bits[i] + drawn - np.uint64(1 << (LOST_BITS - 1))
        bits[i] = bits[i] if values[i] == np.floor(values[i]) else moved


def widened(block: Block) -> Block:
    """A float64 block that rounds to this one.

    The digits that float32 dropped are unknown, so they are drawn by a hash of each value: the
    result differs from the block as the original did. Whole numbers are taken to be exact.
    """
    if block.dtype == np.float64:
        return block
    if not isinstance(block, np.ndarray):
        return csr_array((widened(block.data), block.indices, block.indptr), block.shape)
    wide = block.astype(float, order="C")
    _dither(wide.ravel(), wide.ravel().view(np.uint64))
    return wide


class Widened:
    """The rows of `narrow`, each `widened` as it is read."""

    dtype = np.dtype(float)

    def __init__(self, narrow: Rows) -> None:
        self.narrow, self.shape, self.sparse = narrow, narrow.shape, narrow.sparse
        self.row_bytes = 2 * narrow.row_bytes

    def read(self, start: int, stop: int) -> Block:
        return widened(self.narrow.read(start, stop))

    def take(self, index: np.ndarray) -> Block:
        return widened(self.narrow.take(index))

    def take_columns(self, index: np.ndarray, columns: Columns) -> Block:
        return widened(self.narrow.take_columns(index, columns))
