"""Kernels with their centres: margins and gradients of one block of rows, on one thread."""

from collections.abc import Sequence

import numpy as np

from oocmkl.kernels.centers.base_kernel import ROWS_AT_ONCE, BaseKernel
from oocmkl.kernels.centers.fused import FusedPass
from oocmkl.kernels.compute.batch import dense
from oocmkl.kernels.compute.evaluation_plan import TILE_FEATURES
from oocmkl.runtime.spans import spans
from oocmkl.solvers.losses.smooth import SlopeForm, SmoothLoss
from oocmkl.solvers.primal import sums
from oocmkl.storage.rows.store import Block, MemoryRows, Rows

# Matrix products beat the fused pass beyond so many tasks, or features that vary within a tile.
MOST_FUSED_TASKS, MOST_FUSED_FEATURES = 8, 96

# Rough seconds for an entry: in the fused pass, more for each feature, and more for each task;
# and for writing it to a block and reading it twice.
FUSED_COST, FEATURE_COST, TASK_COST, BLOCK_COST = 4e-10, 3e-11, 1.5e-10, 1.5e-9


class CenterMatrix:
    """The kernel values between any rows and the centres. Kernel k has `sizes[k]` centres."""

    def __init__(
        self, kernels: Sequence[BaseKernel], centers: Rows, sizes: np.ndarray, memory: int
    ) -> None:
        """`memory` is what one thread may spend on a block of kernel values."""
        self.kernels, self.centers, self.sizes = kernels, centers, sizes
        self.size, self.dtype = int(sizes.sum()), np.dtype(centers.dtype)
        self.index = np.split(np.arange(self.size), np.cumsum(sizes)[:-1])
        self._packed = [
            k.pack(centers, index) for k, index in zip(kernels, self.index, strict=True)
        ]
        self._height = int(np.clip(memory // (self.size * self.dtype.itemsize), 1, ROWS_AT_ONCE))
        self._fused = self._fuse()

    def _fuse(self) -> FusedPass | None:
        plain, width = [], self.centers.shape[1]
        for kernel in self.kernels:
            if (exponential := kernel.exponential) is None or self.centers.shape[1] > TILE_FEATURES:
                return None
            if kernel.column_map is not None:  # Its columns follow those of the rows.
                exponential = exponential._replace(
                    columns=width + np.arange(len(exponential.columns))
                )
                width += len(exponential.columns)
            plain.append(exponential)
        fused = FusedPass(plain, [self._for_fused(self.centers.take(rows)) for rows in self.index])
        return fused if fused.varying_per_tile <= MOST_FUSED_FEATURES else None

    @property
    def takes_dense_rows(self) -> bool:
        return self._fused is not None

    def _for_fused(self, X: Block) -> np.ndarray:
        X = dense(X)
        mapped = [
            kernel.column_map(X[:, kernel.exponential.columns])
            for kernel in self.kernels
            if kernel.column_map is not None and kernel.exponential is not None
        ]
        return np.hstack([X, *mapped]) if mapped else X

    def row_seconds(self, n_tasks: int) -> float:
        if self._fused is not None and n_tasks <= MOST_FUSED_TASKS:
            entry = FUSED_COST + FEATURE_COST * self._fused.varying_per_tile + TASK_COST * n_tasks
            return self.size * entry
        costs = np.array([kernel.evaluator.cost for kernel in self.kernels])
        return float(self.sizes @ (costs + BLOCK_COST + TASK_COST * n_tasks))

    def fill(self, kernel: int, rows: Rows, index: np.ndarray, out: np.ndarray) -> None:
        """Write one kernel's part of `out` (centres, rows)."""
        places = self.index[kernel]
        self.kernels[kernel].fill(
            self._packed[kernel], rows, index, out[places[0] : places[-1] + 1]
        )

    def _block(self, rows: Rows, span: slice) -> np.ndarray:
        out = np.empty((self.size, span.stop - span.start), self.dtype)
        for kernel in range(len(self.kernels)):
            self.fill(kernel, rows, np.arange(span.start, span.stop), out)
        return out

    def margins(self, X: Block, a: np.ndarray) -> np.ndarray:
        """Decision values (tasks, rows), for coefficients whose last entry is the intercept."""
        if self._fused is not None and len(a) <= MOST_FUSED_TASKS:
            nothing = np.empty((0, 0))
            return self._fused.run(self._for_fused(X), nothing, np.empty(0), SlopeForm(), a)[0]
        rows, coefficients = MemoryRows(X), a[:, :-1].astype(self.dtype)
        parts = [coefficients @ self._block(rows, span) for span in spans(X.shape[0], self._height)]
        return np.hstack(parts) + a[:, -1:]

    def sums(
        self,
        X: Block,
        y: np.ndarray,
        costs: np.ndarray,
        loss: SmoothLoss,
        a: np.ndarray,
        margins: np.ndarray | None = None,
    ) -> np.ndarray:
        """These rows' part of a pass. Their decision values go to `margins`, if it is given."""
        if self._fused is not None and len(a) <= MOST_FUSED_TASKS:
            results = self._fused.run(self._for_fused(X), y, costs, loss.form, a)
            if margins is not None:
                margins[...] = results[0]
            return sums.joined(loss, y, costs, *results)
        rows, coefficients = MemoryRows(X), a[:, :-1].astype(self.dtype)
        total = np.zeros((len(a), 2 * self.size + sums.N_TOTALS))
        for span in spans(X.shape[0], self._height):
            block, labelled = self._block(rows, span), (loss, y[:, span], costs[span])
            f = coefficients @ block + a[:, -1:]
            if margins is not None:
                margins[:, span] = f
            duals = sums.dual_vectors(*labelled, f)
            products = duals.reshape(2 * len(a), -1).astype(self.dtype) @ block.T
            total += sums.joined(*labelled, f, duals, products)
            del block
        return total
