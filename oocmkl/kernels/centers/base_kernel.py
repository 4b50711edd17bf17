"""One kernel that may get centres: a base kernel of a sum, or a whole product."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oocmkl.kernels.centers.tiling import FusedKernel
from oocmkl.kernels.column_maps import ColumnMap
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.batch import Batch
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.kernels.metrics import is_l1_or_l2
from oocmkl.runtime.spans import spans
from oocmkl.runtime.workers import Workers
from oocmkl.storage.rows.store import Rows

# Rows that meet a batch of centres at once.
ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class BaseKernel:
    evaluator: Evaluator
    exponential: FusedKernel | None = None  # the same kernel, if the fused pass can compute it
    column_map: ColumnMap | None = None  # what the columns go through before that

    @classmethod
    def of(cls, kernel: Sum | Product, k: int, factors: np.ndarray | None) -> "BaseKernel":
        """Base kernel k of a sum, or a product with the weights `factors`."""
        if isinstance(kernel, Sum):
            return cls._of_sum(kernel, k)
        assert factors is not None
        return cls._of_product(kernel, factors)

    @classmethod
    def _of_sum(cls, kernel: Sum, k: int) -> "BaseKernel":
        bank, alone = kernel.bank, np.zeros(len(kernel.bank))
        alone[k], family = 1, int(bank.family[k])
        if not is_l1_or_l2(metric := int(bank.metric[family])) or family in bank.flags:
            return cls(kernel.evaluator(alone))
        plain = FusedKernel(metric, bank.columns(family), bank.parameter[k], kernel.scales[k])
        return cls(kernel.evaluator(alone), plain, bank.maps.get(family))

    @classmethod
    def _of_product(cls, kernel: Product, d: np.ndarray) -> "BaseKernel":
        if not is_l1_or_l2(kernel.metric) or not d.any():
            return cls(kernel.evaluator(d))
        scales = kernel.column_scales(d)
        columns = np.flatnonzero(scales)
        column_map = ColumnMap(scales[columns])
        return cls(kernel.evaluator(d), FusedKernel(kernel.metric, columns, 1.0, 1.0), column_map)

    def pack(self, centers: Rows, index: np.ndarray) -> list[tuple[slice, Any]]:
        """The centres in batches, each packed for `fill`."""
        batches = spans(len(index), min(self.evaluator.most_columns, ROWS_AT_ONCE))
        return [(span, self.evaluator.pack(Batch(centers, index[span]))) for span in batches]

    def fill(
        self, packed: list[tuple[slice, Any]], rows: Rows, index: np.ndarray, out: np.ndarray
    ) -> None:
        """Write the kernel's values to `out` (centres, rows), on this thread."""
        matrix = KernelMatrix(self.evaluator, Workspace(rows, rows, Workers(), 0))
        for some in spans(len(index), ROWS_AT_ONCE):
            packed_rows, count = matrix.pack(rows, index[some]), some.stop - some.start
            for span, ready in packed:
                places = np.arange(span.start, span.stop)
                out[span, some] = matrix.piece(packed_rows, count, places, ready)[0]

    def block(self, rows: Rows, centers: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The values (centres, rows) between two sets of these rows."""
        out = np.empty((len(centers), len(index)), rows.dtype)
        self.fill(self.pack(rows, centers), rows, index, out)
        return out
