"""A model in which each base kernel has a separate set of centres."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.kernels.combined import Sum
from oocmkl.model.contents import Arrays, Header
from oocmkl.model.description import divides
from oocmkl.model.kernel_model import KernelModel
from oocmkl.model.passes import Pass
from oocmkl.model.segmented import SegmentedModel


@dataclass(frozen=True, kw_only=True)
class CenterModel(SegmentedModel):
    """f = sum over k of d_k K_k(x, centres of k) . coefficients of k + intercept.

    `vectors` and `support` have an entry for each centre, so a row that serves two kernels has two.
    Each kernel has one run of `starts`, and a product counts as one kernel.
    """

    marker, first_version = "centers.start", 2

    def centers(self) -> list[np.ndarray]:
        """For each kernel, its centres' row numbers in the user's X."""
        return np.split(np.array(self.support), self.starts[1:-1])

    def center_coefficients(self) -> list[np.ndarray]:
        """For each kernel, an array of tasks by centres, with the kernel's weight folded in."""
        if self.description.combine == "product":
            return [np.array(self.coefficients)]
        folded = self.coefficients * np.repeat(self.weights, np.diff(self.starts), axis=1)
        return np.split(folded, self.starts[1:-1], axis=1)

    def _used_kernels(self) -> list[tuple[int, slice]]:
        """Each kernel that has weight and centres, with the positions of its centres."""
        used = np.flatnonzero((np.diff(self.starts) > 0) & self.weights.any(axis=0))
        return [(k, slice(*self.starts[k : k + 2].tolist())) for k in used.tolist()]

    def _passes(self) -> list[Pass]:
        if not isinstance(self.kernel, Sum):
            return super()._passes()
        weights = np.broadcast_to(self.weights, (len(self.intercept), len(self.starts) - 1))
        passes = []
        for k, centers in self._used_kernels():
            alone = np.zeros(weights.shape[1])
            alone[k] = 1
            passes.append(Pass(self.kernel.evaluator(alone), slice(None), weights[:, [k]], centers))
        return passes

    def _linear_constant(self) -> np.ndarray:
        constants = np.repeat(self._kernel_constants(), np.diff(self.starts), axis=1)
        return (constants * self.coefficients).sum(axis=1)

    def linear_coefficients(self) -> np.ndarray:
        total = np.zeros((len(self.intercept), self.vectors.shape[1]))
        for k, centers in self._used_kernels():
            weights, coefficients = np.zeros_like(self.weights), np.zeros_like(self.coefficients)
            weights[:, k] = self.weights[:, k]
            coefficients[:, centers] = self.coefficients[:, centers]
            alone = replace(self, weights=weights, coefficients=coefficients)
            total += KernelModel.linear_coefficients(alone)
        return total

    @property
    def is_one_class(self) -> bool:
        return False

    def _attributes(self) -> dict[str, Callable[[], Any]]:
        attributes = super()._attributes()
        del attributes["dual_coef_"]
        return attributes | {"centers_": self.centers, "center_coef_": self.center_coefficients}

    @classmethod
    def is_consistent(cls, header: Header, arrays: Arrays) -> bool:
        n_kernels = 1 if header["combine"] == "product" else len(arrays["kernel.parameter"])
        covered = divides(arrays[cls.marker], n_kernels, len(arrays["support"]), least=0)
        return covered and super().is_consistent(header, arrays)
