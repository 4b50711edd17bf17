"""Coordinates w = L'a, with L L' the centres' own kernel matrix, in which the penalty is |w|^2."""

from collections.abc import Callable

import numpy as np

from oocmkl.runtime.workers import Workers
from oocmkl.solvers.primal.protocols import Design
from oocmkl.solvers.primal.triangular import Cholesky
from oocmkl.solvers.protocols import IndefiniteKernelError

# Added to the centres' kernel matrix, as a share of its mean diagonal. It is part of the problem,
# and bounds how far whitening magnifies float32's rounding.
RIDGE = 1e-4


class Whitening:
    """Converts between coefficients a and whitened coefficients w.

    Vectors have an entry for each centre. One more, for the intercept, is left as it is.
    """

    def __init__(self, design: Design, workers: Workers, zeros: Callable[..., np.ndarray]) -> None:
        self.workers, self.sizes = workers, design.sizes
        self.zeros = zeros  # The Hessians share its allowance of memory.
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.size, self.ridges = int(self.sizes.sum()), np.zeros(len(self.sizes))

        def factor(kernel: int) -> Cholesky:
            matrix = Cholesky(int(self.sizes[kernel]), float, zeros)

            def fill(rows: slice, panel: np.ndarray) -> float:
                panel[...] = design.between_centers(kernel, rows)
                return float(panel[:, rows].trace())

            self.ridges[kernel] = ridge = RIDGE * (
                sum(matrix.each(fill, workers)) / matrix.size or 1
            )
            for rows, panel in zip(matrix.spans, matrix.panels, strict=True):
                panel[:, rows] += ridge * np.eye(len(panel))
            try:
                matrix.factor(workers)
            except np.linalg.LinAlgError:
                raise IndefiniteKernelError("The centres' matrix is indefinite.", kernel) from None
            return matrix

        self._factors = workers.map(factor, range(len(self.sizes)))

    def _each(self, solve: Callable[[Cholesky, np.ndarray], None], x: np.ndarray) -> None:
        def one(kernel: int) -> None:
            solve(self._factors[kernel], x[self.starts[kernel] :][: self.sizes[kernel]])

        self.workers.map(one, np.argsort(-self.sizes).tolist())

    def features(self, values: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, int]:
        """Turn kernel values (centres, rows) into features, in place.

        Those that are about `least[k]` or less on all rows are left out, and the others move up.
        Returns their numbers, and the products that each row took.
        """

        def one(kernel: int) -> tuple[np.ndarray, int]:
            of_kernel = values[self.starts[kernel] :][: self.sizes[kernel]]
            return self._factors[kernel].sparse_forward(of_kernel, least[kernel])

        order = np.argsort(-self.sizes).tolist()
        results, index = (
            dict(zip(order, self.workers.map(one, order), strict=True)),
            np.empty(0, int),
        )
        for kernel, start in enumerate(self.starts):
            count = len(results[kernel][0])
            values[len(index) : len(index) + count] = values[start : start + count]
            index = np.append(index, start + results[kernel][0])
        return index, sum(products for _, products in results.values())

    def gradients(self, products: np.ndarray) -> np.ndarray:
        """Gradients in w, from gradients in a, with one in each row."""
        columns = np.array(products.T, float, order="C")
        self._each(Cholesky.forward, columns)
        return columns.T

    def coefficients(self, w: np.ndarray) -> np.ndarray:
        """Coefficients a, from whitened coefficients, with one task in each row."""
        columns = np.array(w.T, float, order="C")
        self._each(Cholesky.backward, columns)
        return columns.T

    def squares(self, w: np.ndarray) -> np.ndarray:
        """For each kernel, half the squared length of its entries, over all tasks."""
        return np.add.reduceat((w[:, : self.size] ** 2).sum(axis=0), self.starts) / 2

    def penalty(self, w: np.ndarray, d: np.ndarray) -> float:
        """The sum of |w_k|^2 / (2 d_k). Where d_k is 0, so is w_k."""
        return float((self.squares(w) / np.where(d > 0, d, 1)).sum())
