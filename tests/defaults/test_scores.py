"""Rare classes, wild targets and several targets: the score that chooses C, and what follows."""

import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from oocmkl import MKLClassifier, MKLRegressor, load
from oocmkl.kernels import RBF, Linear
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.scoring import Scorer
from oocmkl.storage.archive import read_archive
from oocmkl.training.prepare.wild_targets import Extremes


def rare(n, width=4, share=0.1):
    random = np.random.default_rng(0)
    y, X = 1 * (random.random(n) < share), random.normal(size=(n, width))
    X[:, :2] += 1.2 * y[:, None]
    return X, y


def test_a_model_that_ranks_well_but_always_says_no_scores_as_a_constant():
    X, y = rare(2000)
    scorer = Scorer.proper(np.arange(2), None, Labelled(None, y, None))
    odds = 1.2 * X[:, :2].sum(axis=1, keepdims=True) - 1.44 - np.log(9)
    truth = -log_loss(y, 1 / (1 + np.exp(-odds)))
    assert scorer.score_at_boundary(0.3 * odds) == pytest.approx(truth, abs=3e-3)
    constant = -log_loss(y, np.full(len(y), y.mean()))
    assert scorer.score_at_boundary(1e-3 * odds - 1) == pytest.approx(constant, abs=3e-3)


def test_the_search_chooses_a_model_that_finds_rare_rows():
    X, y = rare(2300)
    model = MKLClassifier([RBF()], C="auto", n_jobs=1).fit(X[:300], y[:300])
    assert model.predict(X[300:])[y[300:] == 1].mean() > 0.1
    assert -0.35 < model.cv_results_["mean_test_score"].max() < 0


def test_kernels_chosen_from_noise_do_not_flatter_the_search():
    X, y = np.random.default_rng(0).normal(size=(40, 100)), np.arange(40) % 2
    model = MKLClassifier("auto", C="auto", n_jobs=1).fit(X, y)
    assert model.cv_results_["mean_test_score"].max() < 0.8 * -np.log(2)


@pytest.mark.parametrize("class_weight", [None, {0: 1, 1: 4}])
def test_predict_follows_the_probabilities(class_weight, tmp_path):
    X, y = rare(900)
    model = MKLClassifier([RBF()], probability=True, class_weight=class_weight, n_jobs=1)
    model.fit(X[:300], y[:300]).save(path := tmp_path / "m.mkl")
    expected = (model.predict_proba(X) * [1, 4 if class_weight else 1]).argmax(axis=1)
    assert (expected != (model.decision_function(X) > 0)).any()
    for each in model, load(path), pickle.loads(pickle.dumps(model)):
        assert_array_equal(each.predict(X), expected)
    assert_array_equal(model.predict(da.from_array(X, 500)).compute(), expected)
    assert model.score(X, expected) == 1
    with pytest.raises(ValueError, match="version"):
        read_archive(path, "model", 2)


def test_a_released_calibration_leaves_predictions_to_the_decision_values(tmp_path):
    X, y = rare(300)
    model = MKLClassifier([RBF()], probability=True, n_jobs=1).fit(X, y)
    released = replace(model.fitted_model.calibration, class_weights=None)
    model._model = replace(model.fitted_model, calibration=released)
    model.save(tmp_path / "m.mkl")
    assert_array_equal(load(tmp_path / "m.mkl").predict(X), model.decision_function(X) > 0)


@pytest.mark.parametrize(
    "parameters", [{"kernels": [RBF()]}, {"kernels": [RBF()], "n_centers": 30}]
)
def test_a_wild_target_does_no_harm(parameters, caplog):
    random = np.random.default_rng(len(parameters))
    X = random.normal(size=(600, 3))
    y = 150 + 30 * X[:, 0] + 10 * random.normal(size=600)
    dirty = np.append([99_999, -99_999], y[2:300])
    model = MKLRegressor(**parameters, C="auto", n_jobs=1).fit(X[:300], dirty)
    assert model.score(X[300:], y[300:]) > 0.8
    assert caplog.text.count("99999 lies far beyond") == 1


def limits(y):
    """Merged from pieces, as on a cluster."""
    first, *rest = map(Extremes.of, np.array_split(y, 3))
    return sum(rest, first).limits(len(y))


def test_only_targets_beyond_a_gap_are_wild():
    random = np.random.default_rng(0)
    clean = random.normal(size=5000)
    assert limits(np.append(clean, [99_999] * 40)) == (-np.inf, clean.max())
    assert limits(np.append(clean, [-1e4, -1e9])) == (clean.min(), np.inf)
    heavy, second_population = np.exp(1.5 * clean), np.append(clean, 1000 + clean[:40])
    mostly_zero = np.append(np.zeros(1000), [0.01, *range(50, 60)])
    for y in heavy, second_population, mostly_zero, np.zeros(50), np.arange(3.0):
        assert limits(y) == (-np.inf, np.inf)


def test_each_target_gets_its_own_cost(tmp_path):
    X, noise = np.random.default_rng(0).normal(size=(2, 60, 2))
    Y = (X + [2, 0.3] * noise) * [1, 1e5]
    model = MKLRegressor([Linear()], C="auto", normalize="variance", n_jobs=1)
    alone = [model.fit(X, y).C_ for y in Y.T]
    assert len(set(np.round(alone / Y.std(axis=0), 4))) == 2
    model.fit(X, Y).save(tmp_path / "m.mkl")
    for each in model, load(tmp_path / "m.mkl"), pickle.loads(pickle.dumps(model)):
        assert_allclose(each.C_, alone)
    with pytest.raises(ValueError, match="one for each target"):
        MKLRegressor([Linear()], C=[1, 2, 3]).fit(X, Y)


def test_a_job_with_a_cost_for_each_target_resumes(tmp_path):
    X, noise = np.random.default_rng(0).normal(size=(2, 60, 2))
    Y, model = (X + noise) * [1, 100], MKLRegressor([RBF()], C=[1, 300], n_jobs=1)
    whole = model.fit(X, Y).objective_
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(workdir=tmp_path, max_time=0).fit(X, Y)
    assert model.set_params(max_time=None).fit(X, Y).objective_ == pytest.approx(whole, rel=3e-3)


def test_balanced_weights_find_the_rare_class_with_given_kernels():
    X, y = rare(2500, width=30, share=0.05)
    model = MKLClassifier([RBF()], class_weight="balanced", n_jobs=1).fit(X[:500], y[:500])
    assert model.predict(X[500:])[y[500:] == 1].mean() > 0.4


def test_a_plan_counts_the_search_and_the_calibration():
    plan = MKLClassifier([RBF()], C="auto", probability=True, n_jobs=1).plan(*rare(200))
    assert (plan.search_fits, plan.calibration_fits) == (35, 5)
    assert "35 to choose C and 5 to calibrate" in str(plan)
    assert plan.with_folds(4, 0, 0.5, 1.0).exact_seconds == 2 * plan.exact_seconds + 1
