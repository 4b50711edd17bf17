"""Very many terms add up to within the rounding of their sum."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from oocmkl.kernels import RBF
from oocmkl.kernels.matrix import KernelMatrix
from tests import reference
from tests.kernels.evaluation import everything, setup
from tests.plain import MKLClassifier


def test_the_gap_of_thirty_thousand_kernels_is_true():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(40, 12)).astype(np.float32), np.resize([-1, 1], 40)
    subsets = [random.permutation(12)[:6] for _ in range(10_000)]
    gammas = np.array([0.01, 0.03, 0.1])
    kernels = [RBF(gammas, features=subset) for subset in subsets]
    model = MKLClassifier(kernels, p=2, scale=None, normalize=None).fit(X, y)

    squares = (X[:, None].astype(float) - X[model.support_]) ** 2
    margins = np.zeros(len(y))
    for subset, d in zip(subsets, model.kernel_weights_.reshape(-1, 3), strict=True):
        margins += (
            np.exp(-squares[..., subset].sum(axis=2)[..., None] * gammas) @ d @ model.dual_coef_[0]
        )
    beta, own = model.dual_coef_[0], margins[model.support_]
    objective = beta @ own / 2 + np.maximum(1 - y * (margins + model.intercept_), 0).sum()
    assert abs(model.objective_ / objective - 1) < 2e-5
    np.testing.assert_allclose(model.decision_function(X), margins + model.intercept_, atol=1e-4)


def test_roundings_do_not_pile_up_on_binary_rows():
    random = np.random.default_rng(0)
    X = (random.uniform(size=(3000, 40)) < 0.1).astype(np.float32)
    y = (X[:, 0] > 0) ^ (random.uniform(size=len(X)) < 0.1)
    gammas = np.geomspace(0.005, 1, 50)
    model = MKLClassifier([RBF(gammas)], p=2, C=10, scale=None, normalize=None, tol=1e-2).fit(X, y)

    vectors, beta = X[model.support_], model.dual_coef_[0]
    distances = (X[:200, None] != vectors).sum(axis=2)
    by_distance = np.exp(-np.outer(np.arange(41), gammas)) @ model.kernel_weights_
    expected = by_distance[distances] @ beta + model.intercept_
    np.testing.assert_allclose(model.decision_function(X[:200]), expected, atol=1e-3)


@pytest.mark.parametrize("width", [40, 4000], ids=["tiles", "wide"])
def test_one_kernels_margins_on_binary_rows_are_carried_in_time(width):
    """Equal values with one sign round the same way, and repeated rows multiply that in the gap."""
    random = np.random.default_rng(0)
    X = 1.0 * (random.uniform(size=(2048, width)) < 2 / width)
    beta = np.where(np.arange(len(X)) % 512 < 256, 5.0, -5.0)
    kernel, space = setup([RBF(0.05)], csr_array(X), csr_array(X), np.float32)
    matrix, few = KernelMatrix(kernel.evaluator(np.ones(1)), space), np.arange(200)
    found = matrix.apply(few, everything(X), beta[None])[0, 0]
    assert np.abs(found - reference.kernels([RBF(0.05)], X[few], X)[0] @ beta).max() < 2.5e-4
