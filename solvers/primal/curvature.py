"""The weighted sum of outer products of whitened features, from which a Hessian is made."""

from dataclasses import dataclass

import numpy as np

from oocmkl.runtime.workers import Workers
from oocmkl.solvers.primal.protocols import Design
from oocmkl.solvers.primal.triangular import Symmetric
from oocmkl.solvers.primal.whitening import Whitening
from oocmkl.solvers.protocols import Zeros

# Added to the features: products of values near zero are subnormal, and a hundred times slower.
TINY = 1e-12


@dataclass(frozen=True)
class HessianResources:
    workers: Workers
    zeros: Zeros  # for the large matrices, which may go to disk
    rows_at_once: int  # that one thread turns into features


class Curvature(Symmetric):
    """A weighted sum of outer products of features, in units of `unit`. The intercept is last."""

    def __init__(
        self,
        design: Design,
        whitening: Whitening,
        unit: float,
        negligible: np.ndarray,
        resources: HessianResources,
    ) -> None:
        """A batch of rows leaves out a feature of kernel k with curvature below `negligible[k]`."""
        super().__init__(whitening.size + 1, design.dtype, resources.zeros)
        self.design, self.whitening, self.unit, self.resources = design, whitening, unit, resources
        self._least = np.sqrt(negligible / (unit * design.n_rows))

    def add(self, rows: np.ndarray, weights: np.ndarray, sign: int = 1) -> float:
        """Add these rows of the sample, or take them off. Returns the products done for each."""
        if not len(rows):
            return 0.0
        workers, roots = self.resources.workers, np.sqrt(weights / self.unit).astype(self.dtype)

        def features_of(part: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            features = np.empty((self.size, len(part)), self.dtype)
            self.design.sampled_block(rows[part], features[:-1])
            index, products = self.whitening.features(features, self._least)
            features = features[: len(index) + 1]
            features[-1] = 1
            features += TINY
            features *= roots[part]
            return np.append(index, self.size - 1), features, len(index) ** 2 / 2 + products

        count, done = -(-len(rows) // self.resources.rows_at_once), 0.0
        parts = np.array_split(self.design.spatial_order_of(rows), count)
        for first in range(0, count, workers.threads):
            batches = workers.map(features_of, parts[first : first + workers.threads])
            while batches:
                index, features, products = batches.pop()
                self.add_products(index, features, sign, workers)
                done += products * features.shape[1]
                del features
        self.mirror()
        return done / len(rows)
