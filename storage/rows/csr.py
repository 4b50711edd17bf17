"""Sizes and slices of blocks, with the care that CSR matrices need."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oocmkl.storage.protocols import Block


def block_bytes(block: Block) -> int:
    """The size of a block's arrays."""
    if isinstance(block, np.ndarray):
        return block.nbytes
    return block.data.nbytes + block.indices.nbytes + block.indptr.nbytes


def mean_row_bytes(block: Block) -> int:
    """The mean size of a row, and at least 1."""
    return max(1, math.ceil(block_bytes(block) / max(1, block.shape[0])))


def copy_rows(matrix: Any, start: int, stop: int) -> csr_array:
    """Rows `start:stop` of a CSR matrix, without looking at any others."""
    start, stop, _ = slice(start, stop).indices(matrix.shape[0])
    pointers = matrix.indptr[start : max(start, stop) + 1]
    entries = slice(pointers[0], pointers[-1])
    arrays = matrix.data[entries].copy(), matrix.indices[entries].copy(), pointers - pointers[0]
    return csr_array(arrays, shape=(len(pointers) - 1, matrix.shape[1]))


def canonical(matrix: Any) -> csr_array:
    """`matrix` as CSR with sorted, unique indices. It is copied only if it is not that already."""
    result = csr_array(matrix)
    if not result.has_canonical_format:
        result = result.copy()
        result.sum_duplicates()
    return result
