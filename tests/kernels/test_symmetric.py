"""A block and its transpose from one evaluation, against dense NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from oocmkl.kernels import RBF, Laplacian, Polynomial
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.kernels.symmetric import apply_both
from oocmkl.runtime.workers import Workers
from tests import reference
from tests.kernels.evaluation import ROOMY, TINY, setup


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    n_rows=st.integers(0, 600),
    n_columns=st.integers(0, 600),
    memory=st.sampled_from([ROOMY, 8 * TINY]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_both_products_match(n_rows, n_columns, memory, dtype):
    random = np.random.default_rng(n_rows)
    X = np.sort(random.normal(size=(n_rows + n_columns + 1, 4)).round(2), axis=0)
    specs = [RBF([0.5, 2, 40]), Laplacian(1.0, features=[1]), Polynomial(2, 0.1)]
    rows, columns = np.arange(n_rows), n_rows + np.arange(n_columns)
    u, v = random.normal(size=n_rows), random.normal(size=n_columns)
    with Workers(2) as workers:
        kernel, space = setup(specs, X, X, dtype, memory=memory, workers=workers)
        matrix = KernelMatrix(kernel.basis_evaluator(), space)
        on_rows, on_columns = apply_both(matrix, rows, u, columns, v)
    K, atol = reference.kernels(specs, X, X)[:, rows][:, :, columns], 2000 * np.finfo(dtype).eps
    assert_allclose(on_rows[:, 0], K @ v, 0, atol)
    assert_allclose(on_columns[:, 0], u @ K, 0, atol)
