"""Wherever there is a `coef_`, it and `intercept_` give the decision values."""

import numpy as np
import pytest

from oocmkl.kernels import Linear, Polynomial
from tests.plain import MKLClassifier, MKLOneClass, MKLRegressor

KERNELS = [Polynomial(degree=1, coef0=2.0, name="affine"), Linear(features=[0, 1], name="linear")]
X = np.random.default_rng(0).normal(size=(90, 3)) * [1, 2, 3] + [3, -2, 1]
TARGET = X @ [1, 0.5, -0.3]
CLASSES = np.digitize(TARGET, np.quantile(TARGET, [0.2, 0.5]))


@pytest.mark.parametrize("scale", ["auto", None])
@pytest.mark.parametrize(
    ("kind", "parameters", "y"),
    [
        (MKLOneClass, {}, None),
        (MKLClassifier, {}, CLASSES),
        (MKLClassifier, {"n_centers": 20}, CLASSES),
        (MKLRegressor, {}, TARGET),
        (MKLRegressor, {"n_centers": 20}, TARGET),
    ],
)
def test_coefficients_contributions_and_kernel_give_the_decision_values(kind, parameters, y, scale):
    model = kind(KERNELS, scale=scale, random_state=0, **parameters).fit(X, y)
    values = getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)
    without_intercept = pytest.approx(values - model.intercept_, rel=1e-4, abs=1e-3)
    assert without_intercept == X @ model.coef_.T
    assert sum(model.view_contributions(X).values()).reshape(len(X), -1) == without_intercept
    if not parameters and y is not CLASSES:
        assert model.kernel_matrix(X, X[model.support_]) @ model.dual_coef_.T == without_intercept
