"""A model in which each base kernel has its own centres."""

from dataclasses import dataclass, field, replace

import numpy as np

from oocmkl.kernels.combined import Sum
from oocmkl.model.trained import Model, Pass


@dataclass(frozen=True)
class CenterModel(Model):
    """f = sum over k of d_k K_k(x, centres of k) . coefficients of k + intercept.

    `vectors` and `support` have an entry for each centre, so a row that serves two kernels has two.
    """

    # Kernel k has the centres starts[k]:starts[k + 1]. A product counts as one kernel.
    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))

    def centers(self) -> list[np.ndarray]:
        """For each kernel, its centres' row numbers in the user's X."""
        return np.split(np.array(self.support), self.starts[1:-1])

    def center_coefficients(self) -> list[np.ndarray]:
        """For each kernel, an array of tasks by centres, with the kernel's weight folded in."""
        if self.description.combine == "product":
            return [np.array(self.coefficients)]
        folded = self.coefficients * np.repeat(self.weights, np.diff(self.starts), axis=1)
        return np.split(folded, self.starts[1:-1], axis=1)

    def _with_centers(self) -> list[tuple[int, slice]]:
        used = np.flatnonzero((np.diff(self.starts) > 0) & self.weights.any(axis=0))
        return [(k, slice(*self.starts[k : k + 2].tolist())) for k in used.tolist()]

    def _passes(self) -> list[Pass]:
        if not isinstance(self.kernel, Sum):
            return super()._passes()
        weights, passes = (
            np.broadcast_to(self.weights, (len(self.intercept), len(self.starts) - 1)),
            [],
        )
        for k, own in self._with_centers():
            alone = np.zeros(weights.shape[1])
            alone[k] = 1
            passes.append(Pass(self.kernel.evaluator(alone), slice(None), weights[:, [k]], own))
        return passes

    def _linear_constant(self) -> np.ndarray:
        constants = np.repeat(self._kernel_constants(), np.diff(self.starts), axis=1)
        return (constants * self.coefficients).sum(axis=1)

    def linear_coefficients(self) -> np.ndarray:
        total = np.zeros((len(self.intercept), self.vectors.shape[1]))
        for k, own in self._with_centers():
            weights, coefficients = np.zeros_like(self.weights), np.zeros_like(self.coefficients)
            weights[:, k], coefficients[:, own] = self.weights[:, k], self.coefficients[:, own]
            alone = replace(self, weights=weights, coefficients=coefficients)
            total += Model.linear_coefficients(alone)
        return total
