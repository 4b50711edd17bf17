"""Kernels set up for evaluation without an estimator."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from oocmkl.kernels import RBF, ChiSquared, Laplacian, Linear, Polynomial
from oocmkl.kernels.catalogue import Catalogue, Form
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.kernels.matrix import Workspace
from oocmkl.runtime.workers import Workers
from oocmkl.storage.rows.store import MemoryRows

ROOMY, TINY = 64 << 20, 40 << 10

# The error allowed in a kernel's value, as a share of the largest.
ROUNDING = {np.float32: 2e-5, np.float64: 1e-10}


@dataclass(frozen=True)
class Shape:
    width: int
    density: float = 1.0
    sparse: bool = False
    shift: float = 0.0

    def rows(self, n, seed):
        """Not negative, and exact in float32. Row 0 is empty, and the last repeats row 1."""
        random = np.random.default_rng(seed)
        X = random.uniform(size=(n, self.width))
        X = X * (random.uniform(size=X.shape) < self.density) + self.shift
        if n > 2:
            X[0], X[-1] = self.shift, X[1]
        X = X.astype(np.float32).astype(float)
        return sparse.csr_array(X) if self.sparse else X

    def exponentials(self, sharpness=(0.5, 1.0, 7.0), features=None):
        unit = 3 / max(self.width * self.density, 1)
        gammas = unit * np.array(sharpness)
        return [kind(gammas, features=features) for kind in (RBF, Laplacian, ChiSquared)]

    def every_kind(self):
        unit = 1 / max(self.width * (self.density + self.shift**2), 1)
        return [*self.exponentials(), Polynomial(3, [unit, 2 * unit], 0.5), Linear()]


# One for each way in which a distance is worked out.
SHAPES = {
    "one column": Shape(1),
    "tiles": Shape(7),
    "tiles far from the origin": Shape(7, shift=300),
    "tiles, mostly zeros": Shape(90, 0.08),
    "tiles, from sparse rows": Shape(90, 0.08, sparse=True),
    "matrix product": Shape(200),
    "matrix product far from the origin": Shape(200, shift=30),
    "slabs of differences": Shape(1100),
    "wide, mostly zeros": Shape(1100, 0.02),
    "wide and sparse": Shape(3000, 0.01, sparse=True),
}


def setup(specs, A, B, dtype, memory=ROOMY, combine="sum", cosine=False, workers=None):
    """The combined kernel, and a workspace with A as its rows and B as its columns."""
    A, B = A.astype(dtype), B.astype(dtype)
    columns = np.arange(A.shape[1])
    form = Form(combine == "product", cosine)
    bank = Catalogue.of(specs, lambda f: np.atleast_1d(columns[f]), len(columns), form).bank
    traits = Traits.of(B)
    kernel = Product(bank, traits) if form.product else Sum(bank, traits, np.ones(len(bank)))
    return kernel, Workspace(MemoryRows(A), MemoryRows(B), workers or Workers(1), memory)


def everything(X):
    return np.arange(X.shape[0])
