"""Very many terms add up to within the rounding of their sum."""

import numpy as np

from oocmkl import MKLClassifier
from oocmkl.kernels import RBF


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
