"""Whole columns of an expensive kernel matrix, kept in memory so that each is computed once."""

from functools import cached_property

import numpy as np

from oocmkl.kernels.cache.square import Square
from oocmkl.kernels.cache.triangle import INDEX_BYTES, Triangle
from oocmkl.kernels.compute.profiles import Sink
from oocmkl.kernels.matrix import KernelMatrix, Panel
from oocmkl.runtime.lanes import padded
from oocmkl.runtime.spans import spans

# Up to this many rows one working set holds them all, so its columns are whole ones anyway.
FEW_ROWS = 4096

# From this many tasks up, each would compute most columns again for its own working sets.
MANY_TASKS = 3

# A triangle is two or three times slower to read than full-length columns. It pays from this many
# estimated seconds for an entry, which is some 330 dense features.
LEAST_TRIANGLE_COST = 1e-8


def triangle_pays(n_rows: int, dtype: np.dtype, cost: float, memory: int) -> bool:
    """Whether one matrix, at `cost` seconds an entry, should use its `memory` as a triangle."""
    square = n_rows * padded(n_rows) * dtype.itemsize
    return (
        n_rows > FEW_ROWS and cost >= LEAST_TRIANGLE_COST and INDEX_BYTES * n_rows < memory < square
    )


class CachedMatrix:
    """A `KernelMatrix` of one slot that keeps the columns it meets, until `memory` is full.

    Nothing is evicted: sweeps visit the columns in a cycle, where a least-recently-used cache
    that is a little too small would never hit.

    Only one thread adds columns at a time, so that no result depends on a race. A pass's columns
    arrive before its working sets start, and tasks that share the matrix only read it.
    """

    def __init__(self, matrix: KernelMatrix, memory: int, n_tasks: int, triangular: bool) -> None:
        self.matrix = matrix
        self.held = (Triangle if triangular else Square)(matrix, memory, n_tasks >= MANY_TASKS)
        few_rows = matrix.space.rows.shape[0] <= FEW_ROWS
        self.panels_add = n_tasks == 1 and few_rows and not triangular

    def warm(self, pilot: np.ndarray | None = None) -> None:
        """Compute what many tasks will share, on all rows or first on those of a pilot."""
        self.held.warm(pilot)

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool = False
    ) -> np.ndarray:
        held, result = self.held, np.zeros((1, len(beta), len(rows)))
        held.warm(None)
        held.add(columns)
        if (fresh := held.lacks(columns)).any():
            where = held.lacks_rows(rows)
            rest = rows[where], columns[fresh], beta[:, fresh]
            result[:, :, where] = self.matrix.apply(*rest, approximate)
        order, row_order = held.order(columns), held.order(rows)
        columns, sink = columns[order], Sink.weighting(beta[:, order])

        def add(span: slice) -> None:
            places = row_order[span]
            out = np.zeros((len(beta), len(places)))
            held.add_columns(rows[places], columns, sink, out)
            result[0][:, places] += out

        self.matrix.space.workers.map(add, spans(len(rows), held.row_chunk))
        return result

    def panel(self, rows: np.ndarray) -> "CachedPanel":
        return CachedPanel(self, rows)


class CachedPanel:
    """A `Panel` that reads cached entries, and computes only the others."""

    def __init__(self, cached: CachedMatrix, rows: np.ndarray) -> None:
        self.cached, self.rows = cached, rows

    @cached_property
    def _fresh(self) -> tuple[np.ndarray, Panel]:
        """The positions of the rows that some column of the cache lacks, and their panel."""
        where = np.flatnonzero(self.cached.held.lacks_rows(self.rows))
        return where, self.cached.matrix.panel(self.rows[where])

    def diagonal(self) -> np.ndarray:
        held = self.cached.held
        result = np.empty((1, len(self.rows)), self.cached.matrix.space.dtype)
        known = ~held.lacks_rows(self.rows)
        result[0, known] = held.diagonal(self.rows[known])
        if not known.all():
            where, panel = self._fresh
            result[:, where] = panel.diagonal()
        return result

    def fill(self, columns: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
        held = self.cached.held
        if self.cached.panels_add:
            held.add(columns)
        held.copy_columns(self.rows, columns, targets, out[0])
        if not (fresh := held.lacks(columns)).any():
            return
        columns, targets, (where, panel) = columns[fresh], targets[fresh], self._fresh
        if len(where) == len(self.rows):
            panel.fill(columns, out, targets)
        elif len(where):
            for span in spans(len(columns), max(1, panel.matrix.space.share // out[0, 0].nbytes)):
                out[0][np.ix_(targets[span], where)] = panel.block(columns[span])[0]
