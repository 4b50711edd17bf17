"""Some of the rows, without a copy."""

import numpy as np

from oocmkl.storage.protocols import Block, Rows


class Subset:
    """Row i is row `index[i]` of `whole`."""

    def __init__(self, whole: Rows, index: np.ndarray) -> None:
        self.whole, self.index = whole, index
        self.shape = len(index), whole.shape[1]
        self.dtype, self.sparse, self.row_bytes = whole.dtype, whole.sparse, whole.row_bytes

    def read(self, start: int, stop: int) -> Block:
        return self.whole.take(self.index[start:stop])

    def take(self, index: np.ndarray) -> Block:
        return self.whole.take(self.index[index])


def in_whole(rows: Rows, index: np.ndarray) -> tuple[Rows, np.ndarray]:
    """The same rows, under the numbers by which stored kernels and kept distances know them."""
    return (rows.whole, rows.index[index]) if isinstance(rows, Subset) else (rows, index)
