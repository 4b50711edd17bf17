"""A block of a symmetric kernel matrix and its transpose, applied with one evaluation."""

import operator
from typing import Any

import numpy as np

from oocmkl.kernels.compute.profiles import Mirror, Sink
from oocmkl.kernels.compute.tiled import NONE_DONE, TiledPart
from oocmkl.kernels.matrix import MOST_ROWS, KernelMatrix, zeros
from oocmkl.runtime.lanes import LANES, padded
from oocmkl.runtime.spans import spans


def can_mirror(matrix: object) -> bool:
    """Only the tiled loop has each column's values at hand for a second sum."""
    return isinstance(matrix, KernelMatrix) and all(
        isinstance(part, TiledPart) for part in matrix.evaluator.parts
    )


def apply_both(
    matrix: KernelMatrix, rows: np.ndarray, u: np.ndarray, columns: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """K(rows, columns) v and K(columns, rows) u, each in an array of shape (slots, 1, length)."""
    space, slots = matrix.space, matrix.evaluator.n_slots
    on_rows, on_columns = np.zeros((slots, 1, len(rows))), np.zeros((slots, 1, len(columns)))
    width = matrix.columns_at_once()
    height = matrix.batch_size(len(rows), min(width, len(columns)), MOST_ROWS, 12 * slots)
    for some in spans(len(columns) if len(rows) else 0, width):
        batch, sink = matrix.pack(space.columns, columns[some]), Sink.weighting(v[None, some])

        def add(span: slice, batch: Any = batch, sink: Sink = sink) -> np.ndarray:
            count, n_columns = span.stop - span.start, len(sink.target)
            with space.workers.timing("pass", count * n_columns):
                out = zeros((slots, 1, padded(count) + LANES // 2), space.dtype)
                totals = np.zeros(out.shape)
                mirror = Mirror(
                    zeros((padded(count),), space.dtype), np.zeros((slots, 1, n_columns))
                )
                mirror.coefficients[:count] = u[span]
                sides = matrix.pack(space.rows, rows[span]), batch
                for part, x, z in zip(matrix.evaluator.parts, *sides, strict=True):
                    assert isinstance(part, TiledPart)
                    part.add_rest(x, z, sink, out, totals, NONE_DONE, mirror)
                on_rows[:, :, span] += (totals + out)[:, :, :count]
                return mirror.sums

        sums = space.workers.map_reduce(add, spans(len(rows), height), operator.add)
        on_columns[:, :, some] = sums
    return on_rows, on_columns
