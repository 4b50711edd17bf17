"""Decision values of scaled rows, from passes over a model's support vectors.

Many rows are ordered into tiles, which the support vectors stream past. For a few rows that would
be mostly packing, so the support vectors stay packed and the rows come to them. The same way serves
a pass with many tasks, whose margins are then a matrix product.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from oocmkl.context import Context
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.matrix import KernelMatrix, Panel, Workspace
from oocmkl.runtime.spans import spans
from oocmkl.storage.rows.ordering import spatial_order
from oocmkl.storage.rows.store import MemoryRows, Rows

# Ordering rows pays from this many support vectors, on up to this many features.
ORDER_FROM_VECTORS, MOST_ORDERED_FEATURES = 1024, 512

# The most rows that count as few, and the fewest tasks of a pass that count as many.
FEW_ROWS, MANY_TASKS = 64, 24

# A model keeps its packed vectors if they take no more than this, and this share of the budget.
MOST_PACKED_BYTES, PACKED_SHARE = 256 << 20, 1 / 4

# The most bytes of kernel values between rows and vectors at once.
MOST_BLOCK_BYTES = 32 << 20


class Pass(NamedTuple):
    """One pass over the support vectors, which serves some of the tasks."""

    evaluator: Evaluator
    tasks: slice
    mixture: np.ndarray  # (tasks, slots): each task's weights on the evaluator's slots
    vectors: slice
    outputs: np.ndarray | None = None  # their places among the values, if not those of `tasks`

    @property
    def places(self) -> slice | np.ndarray:
        return self.tasks if self.outputs is None else self.outputs


class Passes:
    """All of a model's passes. `symmetric` says that the kernels' two sides may change places."""

    def __init__(
        self,
        passes: list[Pass],
        vectors: Rows,
        coefficients: np.ndarray,
        intercept: np.ndarray,
        symmetric: bool,
    ) -> None:
        self.passes, self.vectors, self.symmetric = passes, vectors, symmetric
        self.coefficients, self.intercept = coefficients, intercept
        self.most_slots = max([1, *(each.evaluator.n_slots for each in passes)])
        self.by_products = symmetric and any(len(each.mixture) >= MANY_TASKS for each in passes)
        self._packed: dict[int, Any] = {}

    def values(self, X: Any, context: Context) -> np.ndarray:
        """The decision values (tasks, rows)."""
        values = np.repeat(self.intercept[:, None], X.shape[0], axis=1)
        keeps = self._packed_bytes <= min(MOST_PACKED_BYTES, PACKED_SHARE * context.memory)
        if self.by_products or (self.symmetric and keeps and X.shape[0] <= FEW_ROWS):
            self._add_by_blocks(X, context, keeps, values)
        else:
            self._add_streamed(X, context, values)
        return values

    def _add_streamed(self, X: Any, context: Context, values: np.ndarray) -> None:
        order: np.ndarray = np.arange(X.shape[0])
        worth_ordering = self.vectors.shape[0] >= ORDER_FROM_VECTORS and not sparse.issparse(X)
        if worth_ordering and X.shape[1] <= MOST_ORDERED_FEATURES:
            order = spatial_order(X, [X])
        space = Workspace(MemoryRows(X), self.vectors, context.workers, context.memory // 3)
        for evaluator, tasks, mixture, vectors, outputs in self.passes:
            beta = self.coefficients[tasks, vectors]
            used = np.flatnonzero(beta.any(axis=0))
            matrix = KernelMatrix(evaluator, space)
            margins = matrix.apply(order, vectors.start + used, beta[:, used])
            places = tasks if outputs is None else outputs[:, None]
            values[places, order] += np.einsum("ts,str->tr", mixture, margins)

    @cached_property
    def _groups(self) -> list[tuple[np.ndarray, list[Pass]]]:
        """Passes that share an evaluator, on vectors that follow one another; and those vectors."""
        groups: list[list[Pass]] = []
        for before, each in zip([None, *self.passes], self.passes, strict=False):
            follows = before and before.evaluator is each.evaluator
            if not (before and follows and before.vectors.stop == each.vectors.start):
                groups.append([])
            groups[-1].append(each)
        return [(np.arange(g[0].vectors.start, g[-1].vectors.stop), g) for g in groups]

    @cached_property
    def _packed_bytes(self) -> int:
        return sum(
            len(index) * (group[0].evaluator.row_bytes + 16) for index, group in self._groups
        )

    def _add_by_blocks(self, X: Any, context: Context, keeps: bool, values: np.ndarray) -> None:
        space = Workspace(self.vectors, MemoryRows(X), context.workers, context.memory // 3)
        for k, (index, group) in enumerate(self._groups):
            if not len(index):
                continue
            matrix = KernelMatrix(group[0].evaluator, space)
            if keeps and k not in self._packed:
                self._packed[k] = matrix.pack(self.vectors, index)
            panel = Panel(matrix, index, self._packed.get(k))
            row_bytes = 12 * matrix.evaluator.n_slots * len(index)
            at_once = max(1, min(MOST_BLOCK_BYTES, context.memory // 4) // row_bytes)
            for span in spans(X.shape[0], at_once):
                block = panel.block(np.arange(span.start, span.stop))
                for each in group:
                    some = block[:, :, each.vectors.start - index[0] : each.vectors.stop - index[0]]
                    margins = self.coefficients[each.tasks, each.vectors] @ some.swapaxes(1, 2)
                    values[each.places, span] += np.einsum("ts,str->tr", each.mixture, margins)
