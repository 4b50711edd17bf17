"""Recognizing the rows that a model was trained on, by digests of some of them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

# Rows count as seen if they match at this share of the rate at which training rows would.
LEAST_MATCHING = 0.2

# So many known rows are looked for at their own row numbers.
PLACES_CHECKED = 64


def row_digests(block: Any) -> np.ndarray:
    """64 bits for each row, from its values in float32. Dense and sparse rows agree."""
    is_sparse = sparse.issparse(block)
    with np.errstate(over="ignore"):
        values = np.array(block.data if is_sparse else block, np.float32) + np.float32(0)  # no -0
    values[np.isnan(values)] = np.nan
    columns = block.indices if is_sparse else np.arange(block.shape[1])
    factors = (2 * columns.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = values.view(np.uint32) * factors
    mixed ^= mixed >> np.uint64(32)
    if not is_sparse:
        return mixed.sum(axis=1)
    return np.diff(np.append(np.uint64(0), np.cumsum(mixed))[block.indptr])


class SeenRows(NamedTuple):
    """Some distinct rows of a model's training data."""

    numbers: np.ndarray  # in the user's X, ascending
    digests: np.ndarray

    def spaced(self, most: int) -> "SeenRows":
        """Up to `most` of them, from all over the data."""
        step = len(self.numbers) // most + 1
        return SeenRows(self.numbers[::step], self.digests[::step])

    def are_among(self, digests: np.ndarray) -> bool:
        """Whether more of these rows match than new rows would, as they do if values are few."""
        counts = np.unique(self.digests, return_counts=True)[1]
        # Good and Turing's estimate of how often a new row equals a known one.
        chance = 1 - np.count_nonzero(counts == 1) / len(self.digests)
        known_share = len(self.numbers) / (self.numbers[-1] + 1)
        matches = np.count_nonzero(np.isin(digests, self.digests))
        by_chance = chance * len(digests)
        excess = LEAST_MATCHING * known_share * (len(digests) - by_chance)
        return bool(matches > by_chance + max(excess, 3 * np.sqrt(by_chance * (1 - chance)), 1))
