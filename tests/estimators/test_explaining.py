"""Contributions and the learned kernel, against the decision values that they must rebuild."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import rbf_kernel

from oocmkl.kernels import RBF, Laplacian, Linear
from oocmkl.model import learned_kernel
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import AS_GIVEN, problem

LEFT, RIGHT = {"features": [0, 1], "name": "left"}, {"features": [2, 3], "name": "right"}
MODELS = {
    "sum": {"kernels": [RBF(**LEFT), Linear(**LEFT), Laplacian(**RIGHT)]},
    "linear": {"kernels": [Linear(**LEFT), Linear(**RIGHT)]},
    "product": {"kernels": [RBF(**LEFT), RBF(**RIGHT)], "combine": "product"},
    "long product": {"kernels": [RBF(g, features=g % 4, name=str(g)) for g in range(1, 7)]}
    | {"combine": "product"},
}


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("name", MODELS)
def test_both_rebuild_the_decision_values(name, task, monkeypatch):
    monkeypatch.setattr(learned_kernel, "BLOCK_SIDE", 50)
    X, y = problem(task)
    X = X * [1, 10, 0.1, 2] + [3, -20, 0, 1]
    X = sparse.csr_array(X) if (name, task) == ("sum", "multiclass") else X
    model = (MKLRegressor if task == "regression" else MKLClassifier)(**MODELS[name]).fit(X, y)
    values = getattr(model, "decision_function", model.predict)(X)
    assert_allclose(sum(model.view_contributions(X).values()) + model.intercept_, values, atol=1e-3)
    for t, (beta, offset) in enumerate(zip(model.dual_coef_, model.intercept_, strict=True)):
        K = model.kernel_matrix(X, X[model.support_], task=t)
        assert_allclose(K @ beta + offset, values.reshape(len(y), -1)[:, t], atol=1e-3)


@pytest.mark.parametrize("name", ["sum", "linear", "product"])
def test_the_parts_of_a_model_on_centres_add_up(name):
    X, y = problem()
    model = MKLClassifier(**MODELS[name], n_centers=40).fit(X + 3, y)
    total = sum(model.view_contributions(X + 3).values()) + model.intercept_
    assert_allclose(total, model.decision_function(X + 3), atol=1e-3)


def test_a_view_contributes_its_own_kernels_part():
    X, y = problem()
    model = MKLClassifier([RBF(0.5, **LEFT), RBF(2, **RIGHT)], **AS_GIVEN).fit(X, y)
    (d, e), beta, vectors = model.kernel_weights_, model.dual_coef_[0], X[model.support_]
    left = d * rbf_kernel(X[:, :2], vectors[:, :2], gamma=0.5)
    assert_allclose(model.view_contributions(X)["left"], left @ beta, atol=1e-4)
    K = model.kernel_matrix(X)
    expected = d * rbf_kernel(X[:, :2], gamma=0.5) + e * rbf_kernel(X[:, 2:], gamma=2)
    assert_allclose(K, expected, atol=1e-5)
    assert_array_equal(K, K.T)
    assert KernelPCA(2, kernel="precomputed").fit_transform(K).shape == (len(y), 2)


def test_a_products_parts_are_shapley_values():
    X, y = problem()
    model = MKLClassifier([RBF(1, **LEFT), RBF(1, **RIGHT)], combine="product", **AS_GIVEN)
    (d, e), beta, Z = model.fit(X, y).kernel_weights_, model.dual_coef_[0], X[model.support_]
    left, right = rbf_kernel(X[:, :2], Z[:, :2], gamma=d), rbf_kernel(X[:, 2:], Z[:, 2:], gamma=e)
    expected = (left + left * right - right) @ beta / 2
    assert_allclose(model.view_contributions(X)["left"], expected, atol=1e-4)


def test_each_matrix_of_a_stack_has_its_part():
    X, y = problem()
    stack = np.dstack([rbf_kernel(X, gamma=gamma) for gamma in (0.1, 1)])
    model = MKLClassifier("precomputed", normalize=None).fit(stack, y)
    assert_allclose(model.kernel_matrix(stack[:9]), stack[:9] @ model.kernel_weights_, atol=1e-5)
    parts = model.view_contributions(stack[:9])
    assert list(parts) == model.kernel_names_
    assert_allclose(
        sum(parts.values()) + model.intercept_, model.decision_function(stack[:9]), atol=1e-4
    )


def test_a_matrix_that_cannot_be_had_is_refused_at_once():
    X, y = problem()
    model = MKLClassifier().fit(X, y)
    with pytest.raises(ValueError, match="rows at a time"):
        model.kernel_matrix(np.broadcast_to(X[0], (10**7, 4)))
    with pytest.raises(ValueError, match="task must"):
        model.kernel_matrix(X, task=1)
    with pytest.raises(ValueError, match="NaN"):
        model.kernel_matrix(X, X * np.nan)
