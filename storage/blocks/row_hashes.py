"""Identify rows by their content, so that fits on different subsets can share kernels."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_intdigest as digest

from oocmkl.storage.arrays.sources import batches
from oocmkl.storage.protocols import Block, Source

# Bytes of rows hashed between two chances to stop; more save only a little overhead.
BATCH_BYTES = 2**20


def hash_rows(rows: Source, check: Callable[[], None]) -> np.ndarray:
    """A 64-bit hash of each row's values, type and width."""
    hashes = np.empty(rows.shape[0], np.uint64)
    for start, block in batches(rows, BATCH_BYTES):
        check()
        hashes[start : start + block.shape[0]] = _hash_block(block)
    return hashes


def _hash_block(block: Block) -> list[int]:
    seed = digest(f"{block.dtype.name} {block.shape[1]}".encode())
    if isinstance(block, np.ndarray):
        return [digest(row, seed) for row in np.ascontiguousarray(block)]
    indices, values = block.indices.astype(np.int64), block.data
    return [
        digest(values[start:stop], digest(indices[start:stop], seed))
        for start, stop in pairwise(block.indptr.tolist())
    ]
