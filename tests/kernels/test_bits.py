"""Columns of zeros and ones, which meet as bits, against dense NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from oocmkl.kernels import RBF, Polynomial
from oocmkl.kernels.matrix import KernelMatrix
from tests import reference
from tests.kernels.evaluation import everything, setup


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    width=st.integers(140, 700),
    density=st.sampled_from([0.02, 0.5]),
    n_others=st.sampled_from([0, 9]),
    stray=st.sampled_from([None, 0.5, -1.0, 2.0]),
)
def test_bits_give_the_kernel_of_the_numbers(width, density, n_others, stray):
    """New rows may hold a `stray` value where training had only zeros and ones."""
    random = np.random.default_rng(width)
    X, Z = (1.0 * (random.random((n, width)) < density) for n in (70, 45))
    others = random.choice(width, n_others, replace=False)
    X[:, others], Z[:, others] = (random.normal(size=(len(A), n_others)) for A in (X, Z))
    specs = [RBF([0.01, 0.04]), Polynomial(2, 0.01)]
    kernel, _ = setup(specs, X, X, np.float64)
    assert kernel.plan.by_bits.all()
    if stray is not None:
        Z[3, np.setdiff1d(np.arange(width), others)[-1]] = stray
    for A, B in (X, Z), (Z, X):
        matrix = KernelMatrix(kernel.basis_evaluator(), setup(specs, A, B, np.float64)[1])
        block = matrix.block(everything(A), everything(B))
        assert_allclose(block.swapaxes(1, 2), reference.kernels(specs, A, B), 1e-12, 1e-12)
