"""The derivative of a Gaussian kernel in each feature's weight, by matrix products."""

import operator
from functools import partial
from typing import Any

import numpy as np

from oocmkl.kernels.compute.batch import Batch, dense
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.spans import spans

# The rows and columns of a block. It stays in the second-level cache for its two products.
MOST_ROWS, MOST_COLUMNS = 512, 256


def weighted_squares(
    matrix: KernelMatrix,
    space: Workspace,
    mean: np.ndarray,
    rows: np.ndarray,
    u: np.ndarray,
    columns: np.ndarray,
    v: np.ndarray,
) -> np.ndarray:
    """For each feature, the sum of u_i v_j K_ij (x_i - z_j)^2. `matrix` works on one thread.

    Expanding the square leaves K times the columns' features and K's sums along each side. The
    features are taken about their `mean`, so that the terms cancel little.
    """
    row_bytes = matrix.row_bytes + 24 * len(mean)
    fitting = max(1, matrix.space.share // row_bytes)
    width = min(MOST_COLUMNS, matrix.evaluator.most_columns, fitting)
    total = np.zeros(len(mean))

    def batch(span: slice) -> tuple[np.ndarray, Any, np.ndarray]:
        Z = dense(Batch(space.columns, columns[span]).features) - mean
        right = np.vstack([Z.T * v[span], v[span]]).astype(space.dtype, order="C")
        return columns[span], matrix.pack(space.columns, columns[span]), right

    def strip(batches: list[tuple[np.ndarray, Any, np.ndarray]], span: slice) -> np.ndarray:
        """The sums without the columns' squares, and then each column's sum of u K."""
        with space.workers.timing("gradient"):
            packed, left = matrix.pack(space.rows, rows[span]), u[span].astype(space.dtype)
            mixed, by_column = np.zeros((len(mean) + 1, len(left))), []
            for some, ready, right in batches:
                space.workers.check()
                K = matrix.piece(packed, len(left), some, ready)[0]
                mixed += right @ K
                by_column.append(K @ left)
            X = (dense(Batch(space.rows, rows[span]).features) - mean).T
            by_feature = (X * (X * mixed[-1] - 2 * mixed[:-1])) @ u[span]
            return np.concatenate([by_feature, *by_column], dtype=float)

    height = min(MOST_ROWS, fitting)
    for group in spans(len(columns) if len(rows) else 0, max(1, fitting // width) * width):
        parts = [
            slice(group.start + s.start, group.start + s.stop)
            for s in spans(group.stop - group.start, width)
        ]
        add = partial(strip, space.workers.map(batch, parts))
        sums = space.workers.map_reduce(add, spans(len(rows), height), operator.add)
        Z = dense(Batch(space.columns, columns[group]).features) - mean
        total += sums[: len(mean)] + (v[group] * sums[len(mean) :]) @ np.square(Z, dtype=float)
    return total
