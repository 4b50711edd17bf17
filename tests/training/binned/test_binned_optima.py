"""Fits on binned kernels reach the optimum that dense float64 arithmetic finds."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from oocmkl import fit_path
from oocmkl.kernels import Binned
from oocmkl.regularizers import L1, ElasticNet, Regularizer
from tests.binned_reference import KERNELS, OneHot, assert_optimal, table
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import problem

X, TARGET = problem("regression", 300)
LOSSES = ["logistic", "squared_hinge", "squared", "huber"]


class Cubes(Regularizer):
    def value(self, d):
        return float((d**3).sum())

    def gradient(self, d):
        return 3 * d**2


def classes(count):
    return np.digitize(TARGET, np.quantile(TARGET, np.arange(1, count) / count))


def estimator_and_y(loss, **parameters):
    parameters |= {"loss": loss, "n_jobs": 1, "random_state": 0}
    if loss in ("squared", "huber"):
        return MKLRegressor(KERNELS, epsilon=0.5, **parameters), TARGET
    return MKLClassifier(KERNELS, **parameters), classes(2)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "parameters",
    [
        *({"p": p} for p in (1, 1.5, 2, 4, np.inf)),
        {"lam": 3.0},
        {"lam": 0.1, "p": 1},
        {"regularizer": L1(2.0)},
        {"regularizer": ElasticNet(0.5)},
        {"regularizer": Cubes()},
        {"max_kernels": 2},
        {"step": "published"},
        {"tol": 1e-5},
        {"C": 1e-6},
        {"C": 30},
    ],
    ids=lambda parameters: "-".join(
        f"{k}={str(v).split(' ')[0][-16:]}" for k, v in parameters.items()
    ),
)
def test_each_loss_and_penalty_reaches_its_optimum(loss, parameters):
    model, y = estimator_and_y(loss, **parameters)
    assert_optimal(model.fit(X, y), X, y)
    assert np.count_nonzero(model.kernel_weights_) <= parameters.get("max_kernels", 4)


def test_fixed_weights_give_ridge_regression_on_one_hot_columns():
    model = MKLRegressor(KERNELS, p=np.inf, C=2, tol=1e-6, random_state=0).fit(X, TARGET)
    dense = OneHot(model, X, TARGET)
    Z = dense.Z * np.sqrt(dense.scales)[dense.kernel_of]
    ridge = Ridge(0.5, fit_intercept=False).fit(Z, TARGET - TARGET.mean())
    np.testing.assert_allclose(model.predict(X), ridge.predict(Z) + TARGET.mean(), atol=3e-3)


@pytest.mark.parametrize(("count", "shared"), [(3, False), (7, True), (7, False), (20, True)])
def test_many_classes(count, shared):
    model = MKLClassifier(KERNELS, shared_weights=shared, random_state=0)
    assert_optimal(model.fit(X, classes(count)), X, classes(count))


@pytest.mark.parametrize("unit", [1e-20, 1e-5, 1e6, 1e16])
def test_targets_of_any_magnitude(unit):
    y = unit * (TARGET + 1000)
    assert_optimal(MKLRegressor(KERNELS, random_state=0).fit(X, y), X, y)


@pytest.mark.parametrize("loss", LOSSES)
def test_row_weights_scale_the_losses_and_zero_leaves_a_row_out(loss):
    (model, y), weights = estimator_and_y(loss), np.arange(len(X)) % 4 / 2
    assert_optimal(model.fit(X, y, weights), X, y, weights)
    values, kept = OneHot(model, X, y), weights > 0
    spoiled = np.where(kept[:, None], X, 1e6)
    assert np.array_equal(OneHot(model.fit(spoiled, y, weights), X, y).a, values.a)


def test_a_weight_of_two_is_a_repeated_row():
    rows, y = table(300)
    rows, weights = rows[["shop"]], 1 + np.arange(300) % 2
    model = MKLRegressor([Binned("shop")], tol=1e-6, random_state=0)
    weighted = model.fit(rows, y, weights).predict(rows)
    twice = np.repeat(np.arange(300), weights)
    np.testing.assert_allclose(
        model.fit(rows.iloc[twice], y[twice]).predict(rows), weighted, atol=3e-3
    )


@pytest.mark.filterwarnings("ignore:.*weight")
@pytest.mark.parametrize("loss", LOSSES[:2])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("first", [0.0, 5.0])
def test_class_weights(loss, shared, first):
    y, weights = classes(3), np.array([first, 1, 2])
    model = MKLClassifier(KERNELS, loss=loss, shared_weights=shared, random_state=0)
    model.set_params(class_weight=dict(enumerate(weights))).fit(X, y)
    assert (0 in model.predict(X)) == bool(first)
    assert_optimal(model, X, y, weights[y])


def test_each_point_of_a_path_is_optimal():
    model, y = estimator_and_y("logistic")
    for point in fit_path(model, X, y, C=[0.01, 1, 10], p=[1, 2]):
        assert_optimal(point, X, y)


@pytest.mark.parametrize(("C", "weight"), [(1e200, 1), (1, 1e200), (1e-50, 1e50), (1e50, 1e-50)])
def test_costs_beyond_32_bits_are_refused(C, weight):
    with pytest.raises(ValueError, match="rescale the weights, or C"):
        MKLClassifier(KERNELS, C=C).fit(X, classes(2), np.full(len(X), weight))


def test_sparse_weights_over_the_many_kernels_of_a_search_converge_in_few_passes():
    model = MKLRegressor("binned", p=1, random_state=0).fit(*table(5000))
    assert model.stop_reason_ == "converged" and len(model.history_["gap"]) < 80
    assert np.count_nonzero(model.kernel_weights_) < 0.8 * len(model.kernels_)


@pytest.mark.filterwarnings("ignore:.*weight")
@pytest.mark.parametrize("kernels", ["binned", KERNELS], ids=["search", "named"])
def test_one_class_with_all_the_weight_is_always_predicted(kernels):
    model = MKLClassifier(kernels, random_state=0).fit(X, classes(2), classes(2))
    assert model.stop_reason_ == "converged" and model.predict(X).all()
