"""The solvers' view of a combined kernel on the training rows (see `solvers.protocols.Gram`)."""

from collections.abc import Callable

import numpy as np

from oocmkl.kernels import symmetric
from oocmkl.kernels.cache.families import FamilyCache
from oocmkl.kernels.cache.matrix import CachedMatrix
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.terms import each_kernel
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.solvers.protocols import Panel
from oocmkl.storage.rows.widened import Widened

# The same kernel read from a store, or None while computing it is cheaper. It is told the share of
# the rows that will be support vectors, and the share of the matrix's entries asked for so far.
StoreOffer = Callable[[float, float], Sum | Product | None]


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
        offer: StoreOffer | None = None,
        same_weights: bool = False,
    ) -> None:
        """`same_weights` promises that all groups will have the same weights."""
        self._matrix_of = 0 * group_of if same_weights else group_of
        self.kernel, self.space, self.group_of = kernel, space, group_of
        self.dtype = space.dtype
        self._column_memory, self._offer, self._asked = column_memory, offer, 0
        self._weights: dict[int, np.ndarray] = {}
        self._matrices: dict[int, KernelMatrix | CachedMatrix] = {}
        self._serve(kernel)

    def _serve(self, served: Sum | Product) -> None:
        """Take the kernel's values from `served`: itself, or its store."""
        self._served, self.cost = served, served.evaluator(np.ones(len(served.bank))).cost
        for group, d in self._weights.items():
            self.set_weights(group, d)

    def _matrix(self, group: int, d: np.ndarray) -> KernelMatrix | CachedMatrix:
        plain = KernelMatrix(self._served.evaluator(d), self.space)
        memory = self._column_memory // (int(self._matrix_of.max()) + 1)
        n_tasks = int(np.count_nonzero(self._matrix_of == group))
        return CachedMatrix.of(plain, memory, n_tasks) if memory else plain

    def set_weights(self, group: int, d: np.ndarray) -> None:
        if group in self._matrix_of:
            self._matrices.pop(group, None)  # Its columns go before the new ones come.
            self._matrices[group], self._weights[group] = self._matrix(group, d), d

    def _consider_store(self, support: float) -> None:
        n = self.space.rows.shape[0]
        if self._offer is not None and (stored := self._offer(support / n, self._asked / n**2)):
            self._offer = None
            if len(stored.bank) == 1:  # The store is as quick to read as a cache.
                self._column_memory = 0
            self._serve(stored)

    def warm(self, pilot: np.ndarray | None, support: float) -> None:
        # Without a pilot, the first working set is a large part of the whole job.
        self._consider_store(support or self.space.rows.shape[0] / 2 * (pilot is None))
        for matrix in self._matrices.values():
            if isinstance(matrix, CachedMatrix):
                matrix.warm(pilot, support)

    def mixture(self, task: int) -> np.ndarray:
        return np.ones(1)

    def panel(self, task: int, rows: np.ndarray) -> Panel:
        return self._matrices[self._matrix_of[task]].panel(rows)

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool = False
    ) -> np.ndarray:
        if not self._asked:  # A warm start's first pass comes before any working set.
            self._consider_store(len(columns))
        self._asked += len(rows) * len(columns)
        return self._margins(rows, columns, beta, approximate)

    def _margins(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool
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

    @property
    def _only_matrix(self) -> KernelMatrix | CachedMatrix:
        return self._matrices[0]

    @property
    def mirrors(self) -> bool:
        return len(self.group_of) == 1 and symmetric.can_mirror(self._only_matrix)

    def apply_both(
        self, rows: np.ndarray, u: np.ndarray, columns: np.ndarray, v: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.mirrors and isinstance(matrix := self._only_matrix, KernelMatrix):
            return symmetric.apply_both(matrix, rows, u, columns, v)
        return self.apply(rows, columns, v[None]), self.apply(columns, rows, u[None])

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
        self._asked += len(rows) * len(columns)
        return self._served.bilinear(self.space, d, rows, u, columns, v)

    def block(self, d: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return KernelMatrix(self._served.evaluator(d), self.space).block(rows, rows)[0]

    def contract(self, d: np.ndarray, rows: np.ndarray, W: np.ndarray) -> np.ndarray:
        return self._served.contract(self.space, d, rows, rows, W)


class KeptGram(StreamedGram):
    """Keeps the margins of each function in a sum's basis, so new weights cost no kernel work."""

    kernel: Sum

    def __init__(
        self,
        kernel: Sum,
        space: Workspace,
        group_of: np.ndarray,
        column_memory: int = 0,
        offer: StoreOffer | None = None,
    ) -> None:
        self.n_margins = kernel.basis.size
        self._mixtures: dict[int, np.ndarray] = {}
        super().__init__(kernel, space, group_of, column_memory, offer)

    def _serve(self, served: Sum | Product) -> None:
        assert isinstance(served, Sum)
        basis, self._cache = self.kernel.basis, None
        self._each: KernelMatrix | CachedMatrix
        if served is not self.kernel:
            terms = each_kernel(served.bank).take(basis.members)
            evaluator = served.plan.evaluator(terms._replace(slot=np.arange(basis.size)))
            self._each = KernelMatrix(evaluator, self.space)
        elif self._column_memory:
            n_tasks = len(self.group_of)
            self._cache = FamilyCache(served.plan, self.space, self._column_memory, n_tasks)
            self._each = self._cache.matrix(basis.terms)
        else:
            self._each = KernelMatrix(served.basis_evaluator(), self.space)
        super()._serve(served)

    def _matrix(self, group: int, d: np.ndarray) -> KernelMatrix | CachedMatrix:
        if self._cache is None:
            return KernelMatrix(self._served.evaluator(d), self.space)
        return self._cache.matrix(self.kernel.basis.summed(d * self.kernel.scales))

    def set_weights(self, group: int, d: np.ndarray) -> None:
        super().set_weights(group, d)
        self._mixtures[group] = self.kernel.basis.to_slots(d * self.kernel.scales)

    def mixture(self, task: int) -> np.ndarray:
        return self._mixtures[self.group_of[task]]

    def _margins(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool
    ) -> np.ndarray:
        return self._each.apply(rows, columns, beta, approximate)

    @property
    def _only_matrix(self) -> KernelMatrix | CachedMatrix:
        return self._each

    def to_kernels(self, values: np.ndarray) -> np.ndarray:
        return self.kernel.scales * self.kernel.basis.to_kernels(values)
