"""The key of the bin that a row falls into. These rules are part of the model format.

A row's cell is a 32-bit code. A code below `RANKS` is a rank, and a kernel cuts the ranks into
bins. Any other code stands for a category, and is a bin by itself.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oocmkl.runtime.compiled import compiled, inlined, unsigned
from oocmkl.runtime.lanes import LANES, full, intrinsic, lanewise, load, padded, prefetch, store

RANKS = 1 << 16
MOST_BINS = RANKS - 1


class Cut(NamedTuple):
    """How a kernel divides one feature: the bin of a rank is (rank * bins + shift) // RANKS."""

    feature: int
    bins: int
    shift: int


Cuts = tuple[Cut, ...]


def as_array(cuts: Cuts) -> np.ndarray:
    return np.array(cuts, np.uint32).reshape(-1, len(Cut._fields))


@compiled
def _transpose(
    rows: np.ndarray, order: np.ndarray, features: np.ndarray, codes: np.ndarray
) -> None:
    for first in range(0, codes.shape[1], LANES):
        for i in range(first, first + LANES):
            prefetch(rows, order[min(i + LANES, len(order) - 1)] * rows.shape[1])
            row = rows[order[min(i, len(order) - 1)]]
            for j in features:
                codes[unsigned(j), unsigned(i)] = row[unsigned(j)]


def by_feature(
    rows: np.ndarray, features: np.ndarray, order: np.ndarray | None = None
) -> np.ndarray:
    """From codes (rows, features) to (features, rows), as the loops read them.

    Only the ascending `features` are filled in. The last row is repeated up to a multiple of LANES.
    """
    order = np.arange(len(rows)) if order is None else order
    codes = np.empty((features[-1] + 1, padded(len(order))), np.uint32)
    (
        rows := rows.view()
    ).flags.writeable = False  # so that one compiled loop serves mapped rows too
    _transpose(rows, order, features, codes)
    return codes


def _scramble(builder: Any, words: Any, factor: int) -> Any:
    words = builder.mul(words, words.type([factor] * LANES))
    return builder.xor(words, builder.lshr(words, words.type([15] * LANES)))


def _join(builder: Any, keys: Any, codes: Any, bins: Any, shift: Any) -> Any:
    ranked = builder.lshr(builder.add(builder.mul(codes, bins), shift), codes.type([16] * LANES))
    is_rank = builder.icmp_unsigned("<", codes, codes.type([RANKS] * LANES))
    return _scramble(builder, builder.add(keys, builder.select(is_rank, ranked, codes)), 0x9E3779B1)


@intrinsic
def _joined(_: Any, keys: Any, codes: Any, bins: Any, shift: Any) -> Any:
    """The keys, with the bins of one more feature mixed in."""
    return keys(keys, codes, bins, shift), lanewise(_join)


@intrinsic
def _finished(_: Any, keys: Any) -> Any:
    return keys(keys), lanewise(lambda builder, words: _scramble(builder, words, 0x85EBCA6B))


@inlined
def fill_keys(codes: np.ndarray, cuts: np.ndarray, first: int, keys: np.ndarray) -> None:
    """Hash the bins of the rows from `first` on, in `codes` from `by_feature`, into `keys`."""
    for i in range(0, len(keys), LANES):
        key = full(keys, 1)
        for c in range(len(cuts)):
            of_rows = load(codes, cuts[c, 0] * codes.shape[1] + first + i)
            key = _joined(key, of_rows, cuts[c, 1], cuts[c, 2])
        store(keys, i, _finished(key))


def features_of(kernels: Sequence[Cuts]) -> np.ndarray:
    """The features that any of the kernels reads, in ascending order."""
    return np.unique([cut.feature for cuts in kernels for cut in cuts])
