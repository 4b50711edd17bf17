"""kernels="auto", as a user meets it."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning

from oocmkl import MKLClassifier, MKLRegressor, load
from oocmkl.auto import kernels as auto_kernels
from oocmkl.auto import method
from oocmkl.auto import sample as auto_sample
from oocmkl.auto.method import Effort, choose
from oocmkl.context import open_context
from oocmkl.training import methods
from oocmkl.training.opening import open_inputs


def chosen(estimator, X, y, weights=None):
    """The settings that would be trained with."""
    settings = estimator._settings()
    with open_context(settings.memory, 1) as context:
        inputs, settings = open_inputs(X, y, weights, settings, context)
        return choose(inputs, settings, context, Effort.NONE).settings


def friedman(n, width=8):
    return make_friedman1(n, width, noise=1.0, random_state=0)


def customers(n):
    """The label follows a threshold on a long tail, a category and whether a number is missing."""
    random = np.random.default_rng(0)
    spent, plan = random.lognormal(0, 4, n), random.choice(list("abcd"), n)
    age = np.where(random.uniform(size=n) < 0.3, np.nan, random.uniform(20, 70, n))
    score = 1.0 * (spent > 0.3) + (plan == "b") + np.isnan(age) + random.normal(0, 0.3, n)
    X = pd.DataFrame(random.normal(size=(n, 10))).add_prefix("noise")
    return X.assign(spent=spent, plan=pd.Categorical(plan), age=age), score > 1.5


def test_it_ignores_noise_columns_and_beats_trees_on_friedman():
    X, y = friedman(1400, 25)
    model = MKLRegressor("auto", C="auto").fit(X[:400], y[:400])
    trees = HistGradientBoostingRegressor().fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > max(trees.score(X[400:], y[400:]), 0.92)
    assert set(np.argsort(model.kernels_[0].scales)[-5:]) == set(range(5))


def test_it_keeps_up_with_trees_on_thresholds_text_and_gaps(tmp_path):
    X, y = customers(2500)
    model = MKLClassifier("auto").fit(X[:500], y[:500])
    trees = HistGradientBoostingClassifier().fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > trees.score(X[500:], y[500:]) - 0.02
    assert set(X.columns[np.argsort(model.feature_importances_)[-3:]]) == {"spent", "plan", "age"}

    model.save(tmp_path / "model.mkl")
    loaded = load(tmp_path / "model.mkl")
    assert loaded.kernels_ == model.kernels_
    for same in (loaded, MKLClassifier(model.kernels_, C=model.C_).fit(X[:500], y[:500])):
        np.testing.assert_array_equal(same.decision_function(X), model.decision_function(X))


def test_the_choice_is_the_same_from_an_array_a_file_and_dask(tmp_path):
    X, y = friedman(120)
    np.save(tmp_path / "X.npy", X)
    expected = chosen(MKLRegressor("auto"), X, y).kernels
    for form in (tmp_path / "X.npy", da.from_array(X, chunks=(50, 3))):
        assert chosen(MKLRegressor("auto"), form, y).kernels == expected


def test_rows_of_weight_zero_play_no_part():
    X, y = friedman(150)
    kept = np.arange(150) < 100
    padded = chosen(MKLRegressor("auto"), np.where(kept[:, None], X, 1e6), y * kept, 1.0 * kept)
    assert padded.kernels == chosen(MKLRegressor("auto"), X[kept], y[kept]).kernels


@pytest.mark.parametrize("scale", ["auto", None])
def test_units_do_not_matter(scale):
    X, y = friedman(120)
    stretched = X * 10.0 ** np.arange(-4, 4)
    expected = MKLRegressor("auto").fit(X, y).predict(X)
    model = MKLRegressor("auto", scale=scale).fit(stretched, 1000 * y)
    np.testing.assert_allclose(model.predict(stretched) / 1000, expected, atol=0.1)


def test_a_job_resumes_with_the_kernels_that_it_had(tmp_path):
    """Without a seed, a second choice would differ from the first."""
    X, y = friedman(300)
    settings = {"workdir": tmp_path, "random_state": None}
    with pytest.warns(ConvergenceWarning):
        first = MKLRegressor("auto", max_time=0, **settings).fit(X, y)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(auto_sample, "BLOCK_ROWS", 50)
        second = MKLRegressor("auto", **settings).fit(X, y)
    assert (second.stop_reason_, second.kernels_) == ("converged", first.kernels_)
    np.testing.assert_allclose(load(tmp_path).predict(X), second.predict(X), atol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_among_very_many_columns_it_finds_the_few_that_matter(form, monkeypatch):
    monkeypatch.setattr(auto_sample, "MOST_COLUMNS", 16)
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 300)) * (random.uniform(size=(600, 300)) < 0.5)
    y = X[:, 170] + X[:, 290] ** 2
    model = MKLRegressor("auto").fit(form(X[:300]), y[:300])
    assert {170, 290} < set(model.kernels_[0].features)
    assert model.kernels_[-1].features is None  # No column is lost.
    assert model.score(form(X[300:]), y[300:]) > 0.8


def test_a_rare_class_is_in_the_sample_and_the_budget_holds(monkeypatch):
    monkeypatch.setattr(auto_kernels, "learn_rates", one_evaluation)
    X = np.random.default_rng(0).normal(size=(200_000, 20))
    y, seen = np.arange(len(X)) % 5000 == 0, []
    chosen(MKLClassifier("auto"), X[:50], y[:50])  # Loads the compiled code.
    draw = auto_sample._choose_rows
    monkeypatch.setattr(auto_sample, "_choose_rows", lambda *a: seen.append(draw(*a)) or seen[0])
    tracemalloc.start()
    try:
        chosen(MKLClassifier("auto", memory="26MiB"), X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 18 << 20  # The rest is set aside for the interpreter.
    assert y[seen[0]].sum() >= 10  # A uniform sample would hold less than one.


def one_evaluation(posterior):
    posterior(np.zeros(len(posterior.precision)))
    return posterior.best


def test_with_nothing_to_learn_it_predicts_a_constant():
    X, y = friedman(20)
    np.testing.assert_allclose(MKLRegressor("auto").fit(X, 0 * y + 3).predict(X), 3, atol=0.11)
    assert np.ptp(MKLRegressor("auto").fit(0 * X, y).predict(0 * X)) == 0


def test_two_rows_are_enough():
    X, y = [[0.0], [1.0]], ["no", "yes"]
    assert MKLClassifier("auto").fit(X, y).predict(X).tolist() == y


def test_a_given_epsilon_stays_and_the_default_follows_the_noise():
    X, y = friedman(200, 5)
    noise = np.random.default_rng(1).normal(0, 10, len(y))
    assert chosen(MKLRegressor("auto", epsilon=0.7), X[:30], y[:30]).epsilon == 0.7
    for targets, deviation in ((y, 1), (y + noise, 10)):
        assert 0.3 < chosen(MKLRegressor("auto"), X, targets).epsilon / deviation < 0.6


@pytest.mark.parametrize("given", [{"combine": "product"}, {"init": [1, 1, 1]}])
def test_what_contradicts_it_is_refused(given):
    with pytest.raises(ValueError, match=f"Leave {next(iter(given))} out"):
        MKLRegressor("auto", **given).fit(*friedman(20))


def test_many_rows_move_it_to_centers_where_the_hour_of_a_date_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(methods, "MOST_EXACT_ROWS", 299)
    monkeypatch.setattr(method, "MOST_TABLE_COLUMNS", 0)
    random = np.random.default_rng(0)
    when = pd.Timestamp("2020") + pd.to_timedelta(random.uniform(0, 700, 600), "D").round("s")
    X = pd.DataFrame({"when": when, "kind": random.choice(list("ab"), 600)})
    y = np.sin(when.hour.to_numpy() / 4) + (X["kind"] == "a") + random.normal(0, 0.1, 600)
    model = MKLRegressor("auto").fit(X[:300], y[:300])
    assert len(model.centers_) == len(model.kernels_)
    assert model.score(X[300:], y[300:]) > 0.95
    model.save(tmp_path / "model.mkl")
    np.testing.assert_array_equal(load(tmp_path / "model.mkl").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("given", "n_centers"),
    [
        ({"normalize": "trace"}, "auto"),
        ({"n_centers": 7}, 7),
        ({"loss": "epsilon_insensitive"}, None),
        ({"epsilon": 0.1}, None),
        ({"store": "always"}, None),
    ],
)
def test_what_was_asked_for_keeps_its_solver(given, n_centers, monkeypatch):
    monkeypatch.setattr(methods, "MOST_EXACT_ROWS", 19)
    assert chosen(MKLRegressor("auto", **given), *friedman(20)).n_centers == n_centers


def test_pairs_keep_the_exact_solver(monkeypatch):
    monkeypatch.setattr(methods, "MOST_EXACT_ROWS", 19)
    X, _ = friedman(30)
    model = MKLClassifier("auto", multi_class="ovo").fit(X, np.arange(30) % 3)
    assert model.dual_coef_.shape[0] == 2
