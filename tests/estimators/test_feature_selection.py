"""Products of kernels as a way to select features."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_selection import SelectFromModel

from oocmkl.kernels import RBF
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import AS_GIVEN, problem

TRUE = [3, 20, 41, 77, 98]


def hidden(n, seed):
    """A label that depends on five of a hundred features, and linearly on none."""
    X = np.random.default_rng(seed).normal(size=(n, 100))
    a, b, c, d, e = X[:, TRUE].T
    return X, a * b + c * d + e**2 / 2 > 0.4


@pytest.fixture(scope="module")
def product():
    return MKLClassifier(combine="product", p=1, C=10).fit(*hidden(800, 0))


def test_the_true_features_come_first(product):
    assert sorted(np.argsort(-product.kernel_weights_)[:5]) == TRUE
    assert_array_equal(product.feature_importances_, product.kernel_weights_)


def test_most_other_weights_reach_exactly_zero():
    weights = (
        MKLClassifier(combine="product", p=1, C=1, tol=1e-5).fit(*hidden(800, 0)).kernel_weights_
    )
    assert weights[TRUE].all()
    assert np.count_nonzero(weights) < 50


def test_a_product_beats_a_sum_of_the_same_kernels(product):
    added = MKLClassifier([RBF(0.5, features=j) for j in range(100)], p=1, C=1).fit(*hidden(800, 0))
    assert product.score(*hidden(1000, 1)) > added.score(*hidden(1000, 1)) + 0.15


def test_a_feature_of_weight_zero_plays_no_part(product):
    X = hidden(50, 2)[0]
    changed = np.where(product.kernel_weights_ == 0, 9.0, X)
    assert_array_equal(product.decision_function(changed), product.decision_function(X))


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_select_from_model(task):
    X, y = problem(task, n=300, width=10)
    model = (MKLRegressor if task == "regression" else MKLClassifier)(combine="product", p=1, C=3)
    selector = SelectFromModel(model, max_features=3, threshold=-np.inf).fit(X, y)
    assert_array_equal(selector.transform(X), X[:, :3])


@pytest.mark.parametrize("parameters", [{"p": 1}, {"p": 2}, {"p": 1, "lam": 1.0}], ids=str)
def test_max_kernels_keeps_the_features_that_matter(parameters):
    X, y = problem(n=300, width=10)
    model = MKLClassifier(combine="product", C=3, max_kernels=3, **parameters).fit(X, y)
    assert_array_equal(np.flatnonzero(model.kernel_weights_), [0, 1, 2])


@pytest.mark.parametrize("count", [1, 2])
def test_max_kernels_in_a_sum_gives_the_optimum_of_those_kept(count):
    X, y = problem()
    gammas = np.array([0.01, 0.1, 1.0, 10.0])
    model = MKLClassifier([RBF(gammas)], p=2, max_kernels=count, **AS_GIVEN).fit(X, y)
    kept = gammas[model.kernel_weights_ > 0]
    assert len(kept) == count
    alone = MKLClassifier([RBF(kept)], p=2, **AS_GIVEN).fit(X, y)
    assert model.objective_ == pytest.approx(alone.objective_, rel=1e-3)


@pytest.mark.parametrize("init", ["random", [5, 0, 0], np.array([0.01, 0.01, 0.0])], ids=str)
@pytest.mark.parametrize("lam", [None, 1.0])
def test_a_sum_has_one_optimum_from_any_start(init, lam):
    model = MKLClassifier([RBF([0.1, 1, 10])], p=1.5, lam=lam)
    uniform = model.fit(*problem()).objective_
    assert model.set_params(init=init).fit(*problem()).objective_ == pytest.approx(uniform, 1e-3)


def test_a_product_starts_from_the_weights_given():
    model = MKLClassifier(combine="product", p=1, C=3).fit(*problem(width=8))
    solves, objective = model.n_svm_solves_, model.objective_
    model.set_params(init=model.kernel_weights_).fit(*problem(width=8))
    assert model.n_svm_solves_ < solves
    assert model.objective_ == pytest.approx(objective, rel=2e-3)


def test_a_useful_feature_that_starts_at_zero_is_found():
    model = MKLClassifier(combine="product", p=1, C=3, init=[0, 0.3, 0.3, 0.3]).fit(*problem())
    assert model.kernel_weights_[0] > 0.1
