"""Which views matter: noise must come out as nothing, whatever weight it gets."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_predict

from oocmkl import Views
from oocmkl.data.cells import value_hash
from oocmkl.kernels import RBF, Precomputed
from oocmkl.model.prediction import open_rows
from oocmkl.model_selection import importance
from oocmkl.model_selection.folds import inner_folds
from oocmkl.model_selection.samples import Labelled
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import problem


def tumours(rows):
    X, y = load_breast_cancer(return_X_y=True)
    views = dict(zip(("mean", "error", "worst"), np.hsplit(X, 3), strict=True))
    views["noise"] = np.random.default_rng(0).normal(size=(len(y), 200))
    return {name: view[rows] for name, view in views.items()}, y[rows]


def additive(n, seed):
    """The second column is worth a quarter of the first, and the third nothing."""
    X = np.random.default_rng(seed).normal(size=(n, 3))
    return X, 2 * X[:, 0] + X[:, 1]


@pytest.mark.parametrize("parameters", [{}, {"p": 1, "C": 10}])
def test_noise_with_much_weight_is_worth_nothing(parameters):
    (views, y), held = tumours(slice(0, None, 2)), tumours(slice(1, None, 2))
    model = MKLClassifier([RBF(features=name, name=name) for name in views], **parameters)
    table = model.fit(views, y).weight_table("view", explain=True)
    assert table["share"][3] > 0.25
    assert table["weight_sum"][0] == pytest.approx(model.kernel_weights_.sum())
    assert list(model.weight_table("view")) == ["name", "weight", "share"]
    for scoring in None, "neg_log_loss":
        found = model.view_importance(*held, scoring)
        assert found["noise"].low <= 0 <= found["noise"].high
        assert abs(found["noise"].mean) < 0.01 < found["worst"].low


@pytest.mark.parametrize(
    ("ours", "theirs"), [(None, "neg_log_loss"), ("neg_log_loss", "neg_log_loss")]
)
def test_our_scores_are_scikit_learns(ours, theirs, monkeypatch):
    monkeypatch.setattr(importance, "RESAMPLES", 20)
    monkeypatch.setattr(importance, "MOST_REPEATS", 3)
    X, y = problem("multiclass")
    model, weights = (
        MKLClassifier([RBF(features=0), RBF()]).fit(X[::2], y[::2]),
        1 + X[1::2, 1] ** 2,
    )
    found, expected = (
        model.view_importance(X[1::2], y[1::2], scoring, sample_weight=weights)["RBF[0]"]
        for scoring in (ours, get_scorer(theirs))
    )
    assert found == pytest.approx(expected)


def test_labels_and_weights_follow_the_index_of_views():
    X, y = additive(80, 0)
    names, weights = np.arange(100, 180), 2 + np.tanh(y)
    views = Views({"a": pd.DataFrame(X[:, :1], names), "b": pd.DataFrame(X[:, 1:], names)})
    labels, shuffled = pd.Series(y, names)[::-1], pd.Series(weights, names)[::-1]
    model = MKLRegressor([RBF(0.2)], C="auto").fit(views, labels, shuffled)
    assert model.objective_ == MKLRegressor([RBF(0.2)], C=model.C_).fit(X, y, weights).objective_
    assert model.score(views, labels, shuffled) == model.score(views, y, weights)
    assert model.view_importance(views, labels) == model.view_importance(views, y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "parameters",
    [{}, {"kernels": [RBF(features=j, name=f"x{j}") for j in range(3)]}, {"combine": "product"}],
)
def test_permuting_agrees_with_scikit_learn(parameters, form):
    (X, y), (new, truth) = additive(150, 0), additive(300, 1)
    model = MKLRegressor(**parameters).fit(form(X), y)
    found = model.view_importance(form(new), truth)
    expected = permutation_importance(model, new, truth, n_repeats=8, random_state=0)
    assert list(found) == ["x0", "x1", "x2"]
    for (mean, low, high), theirs in zip(found.values(), expected.importances_mean, strict=True):
        assert mean == pytest.approx(theirs, rel=0.1, abs=0.01)
        assert low <= mean <= high


@pytest.mark.parametrize("method", ["permute", "drop"])
def test_the_views_of_chosen_kernels_are_the_columns(method):
    X, y = additive(60, 0)
    model = MKLRegressor("auto").fit(*additive(60, 1))
    found = model.view_importance(X, y, method=method)
    assert found["x0"].low > found["x1"].mean > found["x1"].low > 0.05 > abs(found["x2"].mean)
    assert model.plan(X, y).kernels == len(model.kernel_names_)


def test_the_interval_covers_the_true_loss_about_as_often_as_it_says():
    model = MKLRegressor([RBF(0.1, features=j) for j in range(3)], C=100).fit(*additive(150, 0))
    found = [model.view_importance(*additive(100, seed))["RBF[1]"] for seed in range(1, 21)]
    assert np.mean([low < 2 / 5 < high for _, low, high in found]) > 0.85  # 2 var(x1) / var(y)
    assert np.mean([high - low for _, low, high in found]) < 0.4


def test_dropping_is_cross_validation_without_the_columns():
    X, y = additive(90, 0)
    X[:, 2] = X[:, 1]
    model = MKLRegressor([RBF(0.2)], C=10)
    found = model.fit(X, y).view_importance(X, y, method="drop")
    held = [fold.held for fold in inner_folds(Labelled(X, y, None), False, 0)]
    splits = [(np.delete(np.arange(90), rows), rows) for rows in held]
    errors = [np.mean((y - cross_val_predict(model, Z, y, cv=splits)) ** 2) for Z in (X, X[:, 1:])]
    assert found["x0"].mean == pytest.approx((errors[1] - errors[0]) / y.var(), rel=0.01)
    assert abs(found["x1"].mean) < 0.02  # Its twin makes up for it.


@pytest.mark.parametrize("method", ["permute", "drop"])
@pytest.mark.parametrize("given_as", ["stack", "row numbers"])
def test_precomputed_kernels_are_views(given_as, method):
    X, y = additive(160, 0)
    K = np.dstack([rbf_kernel(X[:, [j]], gamma=0.2) for j in range(3)])
    if given_as == "stack":
        model = MKLRegressor("precomputed").fit(K[:80, :80], y[:80])
        held = K[80:, :80] if method == "permute" else K[80:, 80:]
    else:
        kernels = [Precomputed(K[:, :, j], features=0, name=str(j)) for j in range(3)]
        numbers = np.arange(160)[:, None]
        model, held = MKLRegressor(kernels).fit(numbers[:80], y[:80]), numbers[80:]
    first, second, third = model.view_importance(held, y[80:], method=method).values()
    assert first.low > second.high > second.low > 0.05 > abs(third.mean)


def test_many_rows_are_sampled_from_all_over(monkeypatch, caplog):
    monkeypatch.setattr(importance, "MOST_ROWS", 200)
    X, y = additive(2000, 0)
    model, order = MKLRegressor().fit(*additive(100, 1)), np.argsort(X[:, 0])
    _, low, high = model.view_importance(X[order], y[order])["x0"]
    assert "sample of 200" in caplog.text
    assert 1 < low < 1.6 < high < 2.2  # 2 var(2 x0) / var(y)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"method": "shuffle"}, "method must"),
        ({"scoring": "acuracy"}, "'accuracy'"),
        ({"scoring": "neg_log_loss"}, "for classes"),
        ({"y": np.ones(5)}, "30 rows"),
        ({"y": np.full(30, np.nan)}, "missing in row 0"),
        ({"y": None}, "need labels"),
    ],
)
def test_mistakes_name_their_cause(arguments, words):
    X, y = additive(30, 0)
    with pytest.raises(ValueError, match=words):
        MKLRegressor().fit(X, y).view_importance(X, **{"y": y} | arguments)


def test_a_permuted_view_moves_in_the_input_columns_too():
    frame = pd.DataFrame({"kind": list("abcabc"), "size": [1.0, np.nan, 3, 4, 5, 6]})
    model, order = MKLClassifier([RBF(1.0)]).fit(frame, [0, 1] * 3).fitted_model, np.arange(6)[::-1]
    with open_rows(model, frame, None, 1) as rows:
        data = rows.data.with_rows(partial(importance._taken, np.arange(6)))
        moved = importance._with_view(data, model.views()[0], partial(importance._permuted, order))
        columns = moved.columns.read(0, 6)
    assert columns[:, 0].tolist() == list(map(value_hash, "cbacba"))
    assert_allclose(columns[:, 1], frame["size"])
