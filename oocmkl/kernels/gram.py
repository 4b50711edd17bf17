"""The solvers' view of a combined kernel on the training rows (see `solvers.protocols.Gram`)."""

import numpy as np

from oocmkl.kernels.cache.columns import CachedMatrix
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.solvers.protocols import Panel
from oocmkl.storage.rows.widened import Widened


class StreamedGram:
    """Keeps only K_d beta: new weights need a new pass, but any number of kernels will do.

    Tasks in one group share their weights, and so their kernel work.
    """

    n_margins = 1

    def __init__(
        self,
        kernel: Sum | Product,
        space: Workspace,
        group_of: np.ndarray,
        column_memory: int = 0,
        triangle_from: float = np.inf,
        same_weights: bool = False,
    ) -> None:
        """Cached columns are a triangle while an entry costs `triangle_from` seconds or more.

        `same_weights` promises that all groups will have the same weights.
        """
        self._triangle_from = triangle_from
        self._matrix_of = 0 * group_of if same_weights else group_of
        self.kernel, self.space, self.group_of = kernel, space, group_of
        self.dtype = space.dtype
        self.cost = kernel.evaluator(np.ones(len(kernel.bank))).cost
        self._column_memory = column_memory // (int(self._matrix_of.max()) + 1)
        self._weights: dict[int, np.ndarray] = {}
        self._matrices: dict[int, KernelMatrix | CachedMatrix] = {}

    def set_weights(self, group: int, d: np.ndarray) -> None:
        if group not in self._matrix_of:
            return
        self._matrices.pop(group, None)  # Its columns go before the new ones come.
        matrix = KernelMatrix(self.kernel.evaluator(d), self.space)
        self._weights[group] = d
        memory, n_tasks = self._column_memory, int(np.count_nonzero(self._matrix_of == group))
        triangular = matrix.cost >= self._triangle_from
        self._matrices[group] = (
            CachedMatrix(matrix, memory, n_tasks, triangular) if memory else matrix
        )

    def warm(self, pilot: np.ndarray | None) -> None:
        for matrix in self._matrices.values():
            if isinstance(matrix, CachedMatrix):
                matrix.warm(pilot)

    def mixture(self, task: int) -> np.ndarray:
        return np.ones(1)

    def panel(self, task: int, rows: np.ndarray) -> Panel:
        return self._matrices[self._matrix_of[task]].panel(rows)

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool = False
    ) -> np.ndarray:
        result = np.zeros((1, len(beta), len(rows)))
        for group, matrix in self._matrices.items():
            tasks = self._matrix_of == group
            coefficients = beta if tasks.all() else beta[tasks]
            if (used := coefficients.any(axis=0)).any():
                result[:, tasks] = matrix.apply(
                    rows, columns[used], coefficients[:, used], approximate
                )
        return result

    def float64_margins(
        self, task: int, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray
    ) -> np.ndarray:
        evaluator = self.kernel.in_float64.evaluator(self._weights[self._matrix_of[task]])
        # Two objects for the sides, so that no distances among all rows are kept for them.
        sides = Widened(self.space.rows), Widened(self.space.columns)
        space = Workspace(*sides, self.space.workers, self.space.memory // 2)
        return KernelMatrix(evaluator, space).apply(rows, columns, beta[None])[0, 0]

    def bilinear(
        self, task: int, rows: np.ndarray, u: np.ndarray, columns: np.ndarray, v: np.ndarray
    ) -> np.ndarray:
        d = self._weights[self._matrix_of[task]]
        return self.kernel.bilinear(self.space, d, rows, u, columns, v)

    def block(self, d: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return KernelMatrix(self.kernel.evaluator(d), self.space).block(rows, rows)[0]

    def contract(self, d: np.ndarray, rows: np.ndarray, W: np.ndarray) -> np.ndarray:
        return self.kernel.contract(self.space, d, rows, rows, W)


class KeptGram(StreamedGram):
    """Keeps the margins of each function in a sum's basis, so new weights cost no kernel work."""

    kernel: Sum

    def __init__(self, kernel: Sum, space: Workspace, group_of: np.ndarray) -> None:
        super().__init__(kernel, space, group_of)
        self.n_margins = kernel.basis.size
        self._each = KernelMatrix(kernel.basis_evaluator(), space)
        self._mixtures: dict[int, np.ndarray] = {}

    def set_weights(self, group: int, d: np.ndarray) -> None:
        super().set_weights(group, d)
        self._mixtures[group] = self.kernel.basis.to_slots(d * self.kernel.scales)

    def mixture(self, task: int) -> np.ndarray:
        return self._mixtures[self.group_of[task]]

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool = False
    ) -> np.ndarray:
        return self._each.apply(rows, columns, beta, approximate)

    def to_kernels(self, values: np.ndarray) -> np.ndarray:
        return self.kernel.scales * self.kernel.basis.to_kernels(values)
