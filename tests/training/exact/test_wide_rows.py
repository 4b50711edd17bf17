"""Two classes on wide dense rows: a small pilot, and rows that are read in place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

from oocmkl.kernels import RBF
from tests.plain import MKLClassifier


@pytest.mark.parametrize("shift", [0.0, 1.0, 3.0])
def test_they_agree_with_svc_from_few_entries(shift):
    random = np.random.default_rng(0)
    y, Z = random.choice([-1, 1], 4500), random.standard_normal((4500, 10))
    Z[:, 0] += 2.5 * y
    X = (Z @ random.standard_normal((10, 400)) / 3 + shift).astype(np.float32)
    before, gamma = X.copy(), 1e-3
    model = MKLClassifier([RBF(gamma)], C=1, scale=None, normalize=None, tol=1e-4).fit(X, y)
    expected = SVC(gamma=gamma, tol=1e-5).fit(X, y).decision_function(X[:300])
    assert_allclose(model.decision_function(X[:300]), expected, atol=0.02)
    assert_array_equal(X, before)
    assert model._profile["column_pairs"] < 3 * len(y) * len(model.support_)
