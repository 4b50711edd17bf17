"""Digests that are sums over the rows, and so do not depend on how the rows are divided.

They notice a change by accident, and are no defence against one by design. Checkpoints hold them.
"""

import numpy as np
import xxhash

from oocmkl.storage.arrays.sources import Block

# Multiples of the golden ratio spread evenly over any stretch of rows, and follow no period.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def _words(values: np.ndarray) -> np.ndarray:
    """The high bits, in which round numbers differ, are repeated where a product keeps them."""
    bits = np.asarray(values, np.float64).view(np.uint64)
    return bits ^ (bits >> 32)


def _of_rows(words: np.ndarray, first_row: int) -> int:
    numbers = np.arange(first_row, first_row + len(words), dtype=np.uint64)
    return int(_mixed(words + _mixed(numbers * GOLDEN)).sum())


def of_numbers(values: np.ndarray, first_row: int) -> int:
    return _of_rows(_words(values), first_row)


def of_labels(classes: np.ndarray, places: np.ndarray, first_row: int) -> int:
    words = [xxhash.xxh3_64_intdigest(repr(label).encode()) for label in classes.tolist()]
    return _of_rows(np.array(words, np.uint64)[places], first_row)


def of_block(block: Block, first_row: int) -> int:
    def factors(columns: np.ndarray) -> np.ndarray:
        return _mixed((columns.astype(np.uint64) + 1) * GOLDEN) | 1

    if isinstance(block, np.ndarray):
        return _of_rows(_words(block) @ factors(np.arange(block.shape[1])), first_row)
    running = np.cumsum(_words(block.data) * factors(block.indices))
    return _of_rows(np.diff(np.append(np.uint64(0), running)[block.indptr]), first_row)


def as_text(total: int) -> str:
    return f"{total % 2**64:016x}"


def drawn(first_row: int, count: int, share: float) -> np.ndarray:
    """A mask of about this share of some consecutive rows. A row's number alone decides."""
    if share >= 1:
        return np.ones(count, bool)
    return np.arange(first_row, first_row + count, dtype=np.uint64) * GOLDEN < np.uint64(
        share * 2**64
    )
