"""Fits on centres against a dense certificate, a dense optimizer and scikit-learn."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from oocmkl import fit_path
from oocmkl.kernels import RBF, ChiSquared, Laplacian, Linear, Polynomial, Precomputed
from oocmkl.regularizers import L1, ElasticNet, LogDet, Regularizer
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import Manhattan, kernels, problem

BANK = [RBF(gamma=[0.1, 1.0]), Laplacian(gamma=0.5, features=[0, 1]), RBF(gamma=2.0, features=[3])]
PLAIN = {"scale": None, "normalize": None, "n_centers": 90}


def estimator(task="binary", bank=BANK, **changes):
    return (MKLRegressor if task == "regression" else MKLClassifier)(bank, **PLAIN | changes)


@pytest.mark.parametrize("p", [1, 1.33, 4])
@pytest.mark.parametrize(
    ("task", "loss"),
    [
        ("binary", "logistic"),
        ("binary", "squared_hinge"),
        ("multiclass", None),
        ("regression", None),
        ("regression", "huber"),
    ],
)
def test_the_gap_is_true(dense, task, loss, p):
    X, y = problem(task, n=300)
    own = {"epsilon": 0.2} if task == "regression" else {}
    model = estimator(task, loss=loss, p=p, C=3.0, **own).fit(X, y)
    check = dense(model, X, y)
    check.assert_certified()
    outputs = model.predict(X) if task == "regression" else model.decision_function(X)
    np.testing.assert_allclose(np.atleast_2d(outputs.T), check.decisions(), atol=2e-3)
    assert sum(map(len, model.centers_)) <= 90
    assert set(model.support_) == set(np.concatenate(model.centers_))


@settings(max_examples=15, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    seed=st.integers(0, 99),
    n=st.integers(12, 200),
    centers=st.integers(1, 150),
    cost=st.sampled_from([0.01, 1.0, 100.0]),
    loss=st.sampled_from(["logistic", "squared_hinge"]),
    p=st.sampled_from([1, 1.1, 2]),
)
def test_any_small_problem_is_certified(dense, seed, n, centers, cost, loss, p):
    X, y = problem(n=n, seed=seed)
    y[:2], weights = [0, 1], np.random.default_rng(seed).choice([0, 0.5, 3], n)
    weights[:2] = 1
    model = estimator(n_centers=centers, C=cost, loss=loss, p=p).fit(X, y, weights)
    dense(model, X, y, weights).assert_certified()
    assert weights[model.support_].all() and sum(map(len, model.centers_)) <= centers


@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_streamed_rows_in_any_order_are_certified(dense, streamed, task, order):
    X, y = problem(task, n=1500)
    rows = np.argsort(y) if order == "sorted" else np.arange(len(y))
    model = estimator(task, n_centers=50).fit(X[rows], y[rows])
    dense(model, X[rows], y[rows]).assert_certified()
    assert model.score(X, y) > 0.6


@dataclass(frozen=True)
class Tilted(Regularizer):
    """It treats each weight in its own way, and has no conjugate."""

    def value(self, d):
        return float(np.arange(1, 5) @ d**2)

    def gradient(self, d):
        return 2 * np.arange(1, 5) * d


@pytest.mark.parametrize(
    "penalty",
    [
        {"lam": 2.0, "p": 1.5},
        {"lam": 2.0, "p": 1},
        {"regularizer": L1(1.0)},
        {"regularizer": ElasticNet(1.0, 0.5)},
        {"regularizer": Tilted()},
        {"lam": 2.0, "step": "published"},
    ],
)
def test_penalties_reach_the_dense_optimum(dense, penalty):
    X, y = problem(n=200)
    model = estimator(**penalty).fit(X, y)
    check = dense(model, X, y)
    assert model.stop_reason_ == "converged"
    assert model.objective_ == pytest.approx(check.objectives()[0], rel=1e-4)
    assert model.objective_ == pytest.approx(check.optimum(), rel=1e-3)


def test_shared_weights_class_weights_and_a_tight_tolerance(dense):
    X, y = problem("multiclass", n=200)
    by_class = {0: 2.0, 1: 0.5, 2: 1.0}
    model = estimator(shared_weights=True, class_weight=by_class, tol=1e-7).fit(X, y)
    assert (model.kernel_weights_ == model.kernel_weights_[0]).all()
    dense(model, X, y, np.array([by_class[label] for label in y])).assert_certified()


def test_a_linear_kernel_gives_scikit_learns_linear_models():
    X, y = problem(n=300)
    ours = estimator(bank=[Linear()], tol=1e-6).fit(X, y)
    theirs = LogisticRegression(tol=1e-10).fit(X, y)
    assert len(ours.centers_[0]) == X.shape[1]
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-3)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-3)
    X, y = problem("regression", n=300)
    ours = estimator("regression", [Linear()], C=0.1, tol=1e-6).fit(X, y + 1e9)
    np.testing.assert_allclose(ours.predict(X) - 1e9, Ridge(10).fit(X, y).predict(X), atol=2e-3)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "bank", [BANK, [Polynomial(degree=2), ChiSquared(gamma=1.0), Linear(), Manhattan()]]
)
def test_every_kind_of_kernel_on_dense_and_sparse_rows(dense, storage, bank):
    X, y = problem(n=200)
    X = storage(np.maximum(X, 0))
    dense(estimator(bank=bank).fit(X, y), X, y).assert_certified()


def test_many_classes_share_a_pass_of_matrix_products(dense):
    X, signal = problem("regression", n=300)
    y = np.digitize(signal, np.quantile(signal, np.arange(1, 10) / 10))
    dense(estimator(n_centers=40).fit(X, y), X, y).assert_certified()


def test_precomputed_kernels_give_the_model_of_computed_ones():
    X, y = problem(n=150)
    stack, numbers = kernels(BANK, X, X).transpose(1, 2, 0), np.arange(150.0)[:, None]
    expected = estimator(tol=1e-4).fit(X, y).decision_function(X)
    for bank, data in ("precomputed", stack), ([Precomputed(stack, features=0)], numbers):
        model = estimator(bank=bank, tol=1e-4).fit(data, y)
        np.testing.assert_allclose(model.decision_function(data), expected, atol=0.05)


def test_traces_are_those_of_all_rows(streamed):
    X, y = problem(n=600)
    bank = [Polynomial(degree=2), RBF(gamma=1.0)]
    model = estimator(bank=bank, normalize="trace", C=100.0, n_centers=30).fit(X, y)
    parts = zip(kernels(bank, X, X), model.centers_, model.center_coef_, strict=True)
    expected = sum(K[:, rows] @ a[0] / K.trace() for K, rows, a in parts) + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-3)


def test_a_path_is_certified_at_every_point(dense):
    X, y = problem(n=200)
    for model in fit_path(estimator(), X, y, C=[0.3, 10], p=[1, 1.5, 2]):
        dense(model, X, y).assert_certified()


def test_a_smooth_kernel_gets_few_centres_and_a_useless_one_none():
    X, y = problem(n=1000)
    bank = [RBF(gamma=0.3, features=[0]), RBF(gamma=1.0, features=[0, 1, 2])]
    smooth, rough = estimator(bank=bank, n_centers=200).fit(X, y).centers_
    assert len(smooth) < 25 and len(smooth) + len(rough) == 200
    model = estimator(bank=[*bank, Linear(features=[3])], p=1).fit(X, y)
    assert model.kernel_weights_[2] == 0 and not len(model.centers_[2])
    assert np.count_nonzero(estimator(max_kernels=2).fit(X, y).kernel_weights_) == 2


def test_a_thousand_kernels_are_screened_down_to_those_with_signal():
    X = np.random.default_rng(0).normal(size=(1500, 250))
    y = np.sin(2 * X[:, 7]) + X[:, 100] ** 2 - np.abs(X[:, 249])
    bank = [RBF(features=[j]) for j in range(250)]
    model = MKLRegressor(bank, n_centers=200, p=1).fit(X[:1000], y[:1000])
    assert len(model.kernel_weights_) == 1000 and model.stop_reason_ == "converged"
    assert set(np.argsort(-model.feature_importances_)[:3]) == {7, 100, 249}
    assert model.score(X[1000:], y[1000:]) > 0.95


def test_a_product_learns_a_width_for_each_column():
    X, y = problem("regression", n=1500, width=8)
    bank = [RBF(gamma=1.0, features=[j]) for j in range(8)]
    model = estimator("regression", bank, combine="product", p=1, lam=1.0, n_centers=120)
    d = model.fit(X[:1000], y[:1000]).kernel_weights_
    assert model.stop_reason_ == "converged" and model.score(X[1000:], y[1000:]) > 0.8
    assert d[:3].min() > 5 * d[3:].max()
    (rows,), (a,) = model.centers_, model.center_coef_
    K = np.exp(-(((X[:50, None] - X[rows]) ** 2) @ d))
    np.testing.assert_allclose(model.predict(X[:50]), K @ a[0] + model.intercept_, atol=5e-3)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"loss": "hinge"}, "n_centers.*hinge"),
        ({"loss": "squared"}, "loss must be"),
        ({"regularizer": LogDet()}, "n_centers.*LogDet"),
        ({"store": "always"}, "n_centers.*store"),
        ({"n_centers": 0}, "n_centers must be"),
        ({"n_centers": 10**6}, "50,000"),
        ({"n_centers": 2.5}, "n_centers must be"),
    ],
)
def test_what_cannot_work_is_refused_by_name(changes, named):
    with pytest.raises(ValueError, match=named):
        estimator(**changes).fit(*problem())


@pytest.mark.parametrize("cost", [30, 100, 300, 1000])
def test_rounding_hides_none_of_the_gap(dense, cost):
    """Smooth kernels get large coefficients of both signs, whose rounding moves all margins."""
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 3))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + random.normal(0, 0.3, len(X))
    model = estimator("regression", [RBF(gamma=[0.03, 0.12])], C=cost, n_centers=200).fit(X, y)
    dense(model, X, y).assert_certified()
