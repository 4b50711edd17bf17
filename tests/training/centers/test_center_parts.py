"""The fused pass and the panel matrices, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from oocmkl.kernels.centers.fused import FusedPass
from oocmkl.kernels.centers.tiling import FusedKernel
from oocmkl.kernels.metrics import ABSOLUTE, SQUARED
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.losses.smooth import Huber, Logistic, Squared, SquaredHinge
from oocmkl.solvers.primal.triangular import Cholesky, Symmetric

LOSSES = [Logistic(), SquaredHinge(), Squared(), Huber(0.4)]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    n=st.integers(1, 600),
    sizes=st.lists(st.sampled_from([1, 31, 32, 70, 1100]), min_size=1, max_size=3),
    gamma=st.sampled_from([0.01, 1, 30, 5000]),
    loss=st.sampled_from(LOSSES),
    n_tasks=st.integers(1, 3),
)
def test_the_fused_pass_on_any_shape(n, sizes, gamma, loss, n_tasks):
    random = np.random.default_rng(n)
    rows = np.hstack([random.normal(size=(1700, 2)), random.random((1700, 3)) < 0.1])
    rows, kernels, blocks = rows.astype(np.float32), [], []
    X, centers = rows[:n], [rows[k : k + size] for k, size in enumerate(sizes)]
    for k, Z in enumerate(centers):
        metric, name = [(SQUARED, "sqeuclidean"), (ABSOLUTE, "cityblock")][(k + n) % 2]
        kernels.append(FusedKernel(metric, columns := np.arange(k, 5), gamma, k + 1.0))
        blocks.append((k + 1) * np.exp(-gamma * cdist(X[:, columns], Z[:, columns], name)))
    K, a = np.hstack(blocks), random.normal(size=(n_tasks, sum(sizes) + 1)) / 10
    y, costs = random.choice([-1.0, 1.0], (n_tasks, n)), random.uniform(0.1, 2, n)
    f, pulled, products = FusedPass(kernels, centers).run(X, y, costs, loss.form, a)
    assert_allclose(f, a[:, :-1] @ K.T + a[:, -1:], atol=5e-4)
    assert_allclose(pulled[:, 0], costs * loss.slope(y, f), atol=1e-9)
    assert_allclose(products, pulled @ K, atol=2e-4 * np.abs(pulled @ K).max() + 1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_slope_is_minus_the_derivative(loss):
    y, f = np.tile([-1.0, 1.0], 50), np.linspace(-3, 3, 100)
    derivative = (loss.value(y, f + 1e-6) - loss.value(y, f - 1e-6)) / 2e-6
    assert_allclose(loss.slope(y, f), -derivative, atol=1e-6)


@pytest.mark.parametrize("size", [1, 256, 257, 700])
def test_panels_multiply_and_solve_as_the_dense_matrix_does(size):
    random, workers = np.random.default_rng(size), Workers()
    panels, whole = Symmetric(size, float), np.zeros((size, size))
    for index in np.arange(size), np.flatnonzero(random.random(size) < 0.6):
        vectors = random.normal(size=(len(index), size + 20))
        panels.add_products(index, vectors, 1, workers)
        whole[np.ix_(index, index)] += vectors @ vectors.T
    panels.mirror()
    x, factor = random.normal(size=(size, 3)), Cholesky(size, float)
    assert_allclose(panels.times(x, workers), whole @ x, atol=1e-8)
    for target, source in zip(factor.panels, panels.panels, strict=True):
        target[...] = source
    factor.factor(workers)
    assert_allclose(factor.solve(x), np.linalg.solve(whole, x), atol=1e-10)
    expected = np.linalg.solve(np.linalg.cholesky(whole), x)
    kept, _ = factor.sparse_forward(x, 1e-12)
    assert len(kept) == size
    assert_allclose(x, expected, atol=1e-10)
