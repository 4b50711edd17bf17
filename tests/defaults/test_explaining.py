"""What a model says of its columns and views, and scikit-learn's tools on it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import permutation_test_score

from oocmkl import MKLClassifier, MKLRegressor, Views, load
from oocmkl.kernels import RBF, Binned, Linear
from oocmkl.model import contributions, sensitivity
from oocmkl.model.prediction import open_rows
from oocmkl.model_selection.importance import are_training_rows
from oocmkl.model_selection.samples import Labelled
from tests import plain


def additive(n, width=4, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, width))
    return X, 2 * X[:, 0] + X[:, 1]


def with_noise(n=120):
    random = np.random.default_rng(0)
    views = {"real": random.normal(size=(n, 2)), "noise": random.normal(size=(n, 100))}
    return Views(views), 1 * (2 * views["real"][:, 0] + random.normal(size=n) > 0)


def is_recognized(model, X):
    with open_rows(model.fitted_model, X, None, 1) as rows:
        return are_training_rows(rows, Labelled(None, np.zeros(X.shape[0]), None))


@pytest.mark.parametrize(
    ("parameters", "form"),
    [
        ({"kernels": [RBF()]}, np.asarray),
        ({"kernels": [RBF()]}, sparse.csr_array),
        ({"kernels": [RBF()], "n_centers": 60}, np.asarray),
        ({"kernels": [Binned(0), Binned(1)]}, np.asarray),
    ],
)
def test_training_rows_are_recognized_and_new_ones_are_not(parameters, form, tmp_path):
    X, y = additive(400)
    fitted = MKLRegressor(**parameters, workdir=tmp_path / "job").fit(form(X[:200]), y[:200])
    fitted.save(tmp_path / "m.mkl")
    for model in (
        pickle.loads(pickle.dumps(fitted)),
        *map(load, (tmp_path / "m.mkl", tmp_path / "job")),
    ):
        assert all(is_recognized(model, form(rows)) for rows in (X[:200], X[150:50:-1], X[::-1]))
        assert not is_recognized(model, form(X[200:]))


def test_rows_that_repeat_by_chance_are_not_taken_for_training_rows():
    X = np.random.default_rng(0).integers(3, size=(600, 5)).astype(float)
    model = MKLRegressor([RBF()], C=1).fit(X[:300], X[:300, 0] + additive(300)[1])
    assert is_recognized(model, X[:300]) and not is_recognized(model, X[300:])


@pytest.mark.parametrize("stacked", [False, True])
def test_training_rows_do_not_certify_noise_that_was_memorized(stacked):
    X, y = with_noise()
    model = plain.MKLClassifier([RBF(features=name) for name in ("real", "noise")])
    if stacked:
        X, model = [rbf_kernel(view) for view in X.values()], plain.MKLClassifier("precomputed")
    real, noise = model.fit(X, y).view_importance(X, y).values()
    assert real.low > 0.1 and noise.low <= 0 and noise.high < 0.05


def test_gene_sets_and_columns_have_their_own_importance():
    X, y = additive(200)
    views = Views({"a": X[:, [0, 2]], "b": X[:, [1, 3]]})
    sets = {"p53": [0, 2], "idle": [1, 3], "weak": [2]}
    model = plain.MKLRegressor([Linear(features=sets)]).fit(views[:100], y[:100])
    for method in "permute", "drop":
        by_set = model.view_importance(views[100:], y[100:], method=method, by="kernel")
        assert list(by_set) == list(sets)
        assert by_set["p53"].low > 0.5 > 0.01 > abs(by_set["idle"].mean)
    by_column = model.view_importance(views[100:], y[100:], by="column")
    assert list(by_column) == ["a/x0", "a/x1", "b/x0", "b/x1"]
    assert [each.mean for each in by_column.values()] == pytest.approx([1.6, 0, 0.4, 0], abs=0.15)
    with pytest.raises(ValueError, match="by must"):
        model.view_importance(views, y, by="gene")


def test_repeated_rows_of_a_group_do_not_narrow_the_interval():
    (X, y), groups = additive(40, seed=1), np.repeat(np.arange(40), 9)
    model = MKLRegressor([RBF()], C=10).fit(*additive(80))
    loose, grouped = (
        model.view_importance(X[groups], y[groups], groups=each)["x0"] for each in (None, groups)
    )
    assert grouped.high - grouped.low > 1.4 * (loose.high - loose.low)
    with pytest.raises(ValueError, match="groups"):
        model.view_importance(X, y, groups=groups)


@pytest.mark.parametrize(("kernels", "form"), [(None, np.asarray), ([RBF()], sparse.csr_array)])
def test_importances_and_contributions_speak_of_columns(kernels, form):
    X, y = additive(150)
    model = MKLRegressor(kernels).fit(form(X), y)
    assert_allclose(model.feature_importances_, [0.8, 0.2, 0, 0], atol=0.08)
    parts = model.view_contributions(form(X[:40]))
    assert list(parts) == ["x0", "x1", "x2", "x3", "(baseline)"]
    assert_allclose(sum(parts.values()) + model.intercept_, model.predict(form(X[:40])), atol=1e-3)
    for name, truth in ("x0", 2 * X[:40, 0]), ("x1", X[:40, 1]), ("x2", 0):
        assert np.std(parts[name] - truth) < 0.25
        assert form is not np.asarray or abs(np.mean(parts[name] - truth)) < 0.3


def test_of_many_columns_the_strongest_are_measured(monkeypatch):
    monkeypatch.setattr(sensitivity, "TERMS", 0)
    monkeypatch.setattr(contributions, "MOST_COLUMNS", 2)
    X, y = additive(200, 100)
    model = plain.MKLRegressor([RBF(1e-3)], C=100).fit(X[:, ::-1], y)
    assert np.argsort(model.feature_importances_)[-2:].tolist() == [98, 99]
    assert model.feature_importances_.all() and model.feature_importances_[:98].sum() < 0.15
    parts = model.view_contributions(X[:3, ::-1])
    assert list(parts) == ["x98", "x99", "(other columns)", "(baseline)"]


def test_the_kernel_on_all_views_is_shared_out():
    X, y = additive(100)
    views = {"a": X[:, :2], "b": X[:, 2:]}
    model = plain.MKLRegressor().fit(views, y)
    table, parts = model.weight_table("view"), model.view_contributions(views)
    assert table["name"].tolist() == list(parts) == ["a", "b"]
    assert table["weight"].sum() == pytest.approx(model.kernel_weights_.sum())
    assert_allclose(sum(parts.values()) + model.intercept_, model.predict(views), atol=1e-3)
    assert parts["b"].std() < 0.1 * parts["a"].std()
    assert "all views" in model.view_contributions(views, by="kernel")


@pytest.fixture(scope="module")
def clinic():
    random = np.random.default_rng(0)
    dose, age = random.normal(size=(2, 90))
    city = random.choice(["Oslo", "Rome", "Lima"], 90)
    frame = pd.DataFrame({"dose": dose, "age": age, "city": city, "ward": city[::-1]})
    frame.loc[::9, "dose"] = frame.loc[::7, "ward"] = np.nan
    return frame, 2 * dose + 3 * (city == "Rome")


def test_scikit_learn_inspects_frames_with_text_and_missing_cells(clinic):
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    X, y = clinic
    model = MKLRegressor().fit(X, y)
    means = permutation_importance(model, X, y, n_repeats=2, random_state=0).importances_mean
    assert min(means[[0, 2]]) > 3 * max(means[[1, 3]])
    dose, city = PartialDependenceDisplay.from_estimator(
        model,
        X,
        ["dose", "city"],
        categorical_features=["city"],
        custom_values={0: [-1.0, 1.0]},
        ax=Figure().subplots(),
    ).pd_results
    assert np.diff(dose.average[0]) == pytest.approx(4, abs=1)
    assert city.grid_values[0][city.average.argmax()] == "Rome"


@pytest.mark.parametrize("as_views", [False, True])
def test_scikit_learn_tests_the_labels(clinic, as_views):
    X, y = clinic
    X = Views({"numbers": X[["dose", "age"]], "text": X[["city", "ward"]]}) if as_views else X
    model = MKLClassifier([RBF()], C=10)
    score, chance, p = permutation_test_score(model, X, y > 1, cv=2, n_permutations=3)
    assert score > chance.max() and p == 0.25


def test_partial_dependence_takes_views(clinic):
    frame, y = clinic
    X = Views({"text": frame[["city", "ward"]], "numbers": frame[["dose"]].fillna(0).to_numpy()})
    model = MKLRegressor([RBF()], C=10).fit(X, y)
    city = partial_dependence(model, X, [0], categorical_features=[0])
    assert city.grid_values[0][city.average.argmax()] == "Rome"
    dose = partial_dependence(model, X, [2], custom_values={2: [-1.0, 1.0]})
    assert np.diff(dose.average[0]) == pytest.approx(4, abs=1)
    assert frame["city"].nunique() == 3 and X[:, 2].std() > 0.5
