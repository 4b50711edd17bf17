"""Distances and inner products between sparse rows, from the features that two rows share."""

from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.metrics import ABSOLUTE, CHI_SQUARED, SQUARED, TINY
from oocmkl.runtime.compiled import compiled, inlined


class Postings(NamedTuple):
    """A block's entries in buckets by feature. A table of all features could outgrow the block."""

    start: np.ndarray  # of each bucket; their number is a power of two
    feature: np.ndarray
    row: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, X: Any) -> "Postings":
        start = np.zeros((1 << X.nnz.bit_length()) + 1, np.int64)
        feature, row = np.empty((2, X.nnz), np.int64)
        postings = cls(start, feature, row, np.empty(X.nnz, X.dtype))
        _fill(*_arrays(X), postings)
        return postings

    def add_overlaps(self, metric: int, Z: Any, out: np.ndarray) -> None:
        """Add to `out` (rows of Z, rows of this block) the terms of the features both rows have.

        For a distance, each term excludes the two rows' distances from the origin.
        """
        _add_overlaps(metric, self, *_arrays(Z), out)


def _arrays(X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data


@inlined
def _bucket(feature: int, postings: Postings) -> int:
    """Multiplying by the golden ratio scatters features that are evenly spaced."""
    return (feature * 0x9E3779B1 >> 24) & (len(postings.start) - 2)


@compiled
def _fill(indptr: np.ndarray, features: np.ndarray, values: np.ndarray, out: Postings) -> None:
    """A counting sort. Each bucket is filled from its end, so that `start` ends up true."""
    for entry in range(len(features)):
        out.start[_bucket(features[entry], out)] += 1
    for bucket in range(1, len(out.start)):
        out.start[bucket] += out.start[bucket - 1]
    for row in range(len(indptr) - 2, -1, -1):
        for entry in range(indptr[row], indptr[row + 1]):
            bucket = _bucket(features[entry], out)
            out.start[bucket] = place = out.start[bucket] - 1
            out.feature[place], out.row[place] = features[entry], row
            out.value[place] = values[entry]


@compiled
def _add_overlaps(
    metric: int,
    rows: Postings,
    indptr: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    for column in range(len(out)):
        line = out[column]
        for entry in range(indptr[column], indptr[column + 1]):
            feature, b = features[entry], values[entry]
            bucket = _bucket(feature, rows)
            for k in range(np.uint64(rows.start[bucket]), np.uint64(rows.start[bucket + 1])):
                if rows.feature[k] != feature:
                    continue
                a, row = rows.value[k], np.uint64(rows.row[k])
                if metric == ABSOLUTE:
                    line[row] += abs(a - b) - abs(a) - abs(b)
                elif metric == CHI_SQUARED:
                    line[row] -= 4 * a * b / max(a + b, TINY)
                else:
                    line[row] += -2 * a * b if metric == SQUARED else a * b
