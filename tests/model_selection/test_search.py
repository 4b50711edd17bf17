"""C="auto" and paths: their scores, their choice, and how they stop and resume."""

import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, SVR

from oocmkl import fit_path, load
from oocmkl.kernels import RBF
from oocmkl.model_selection import study
from oocmkl.model_selection.folds import inner_folds
from oocmkl.model_selection.samples import Labelled
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import AS_GIVEN, problem

ONE = {"kernels": [RBF(0.5)], "C": "auto", **AS_GIVEN}


@pytest.mark.parametrize(
    ("task", "given", "scoring"),
    [
        ("binary", {"scoring": "roc_auc"}, "roc_auc"),
        ("binary", {"class_weight": "balanced", "scoring": "recall_macro"}, "recall_macro"),
        ("regression", {"epsilon": 0.1}, "r2"),
    ],
)
def test_scores_are_those_of_a_grid_search_over_libsvm(task, given, scoring):
    X, y = problem(task)
    ours, peer = (MKLRegressor, SVR) if task == "regression" else (MKLClassifier, SVC)
    model = ours(**ONE, **given, tol=1e-7).fit(X, y)
    held = [fold.held for fold in inner_folds(Labelled(X, y, None), task == "binary", 0)]
    splits = [(np.delete(np.arange(len(y)), rows), rows) for rows in held]
    peer = peer(gamma=0.5, tol=1e-7, **{k: v for k, v in given.items() if k != "scoring"})
    grid = {"C": model.cv_results_["param_C"]}
    search = GridSearchCV(peer, grid, scoring=scoring, cv=splits).fit(X, y)
    expected = search.cv_results_["mean_test_score"]
    # At the lowest C every coefficient is at its bound, and the intercept is not unique.
    assert_allclose(model.cv_results_["mean_test_score"][-4:], expected[-4:], atol=5e-3)
    assert expected[list(grid["C"]).index(model.C_)] > expected.max() - 0.02
    refit = clone(model).set_params(C=model.C_).fit(X, y)
    assert model.objective_ == pytest.approx(refit.objective_)


def test_the_path_goes_on_while_its_end_is_the_best():
    X = np.linspace(-1, 1, 60)[:, None]
    model = MKLRegressor(**ONE, epsilon=0.01).fit(X, np.sin(4 * X[:, 0]))
    assert model.C_ > 100


def test_balanced_weights_find_the_rare_class():
    X, y = make_classification(2600, 10, weights=[0.94], class_sep=0.8, random_state=1)

    def score(C):
        model = MKLClassifier(C=C, class_weight="balanced").fit(X[:600], y[:600])
        return balanced_accuracy_score(y[600:], model.predict(X[600:]))

    assert score("auto") > score(1.0) + 0.05


def test_a_file_keeps_the_search(tmp_path):
    model = MKLClassifier(**ONE, scoring="neg_log_loss").fit(*problem("multiclass"))
    model.save(tmp_path / "m.mkl")
    loaded = load(tmp_path / "m.mkl")
    assert (loaded.C, loaded.C_, loaded.scoring) == ("auto", model.C_, "neg_log_loss")
    assert_allclose(loaded.cv_results_["mean_test_score"], model.cv_results_["mean_test_score"])


def spy_on_fits(monkeypatch, interrupt_at=None):
    calls, fit = [], study.fit

    def counted(*arguments, **keywords):
        calls.append(arguments[1][0])
        if len(calls) == interrupt_at:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return fit(*arguments, **keywords)

    monkeypatch.setattr(study, "fit", counted)
    return calls


def test_folds_side_by_side_share_the_budget_and_score_alike(monkeypatch):
    calls, (X, y) = spy_on_fits(monkeypatch), problem()
    together = MKLClassifier(**ONE, n_jobs=2, memory=2 * study.LEAST_MEMORY_EACH).fit(X, y)
    assert {(point.memory, point.n_jobs) for point in calls[:-1]} == {(study.LEAST_MEMORY_EACH, 1)}
    in_turn = MKLClassifier(**ONE, n_jobs=1).fit(X, y)
    assert_allclose(*(m.cv_results_["mean_test_score"] for m in (together, in_turn)))


def test_a_signal_stops_folds_that_run_side_by_side(monkeypatch):
    calls = spy_on_fits(monkeypatch, interrupt_at=1)
    with pytest.raises(KeyboardInterrupt):
        MKLClassifier(**ONE, n_jobs=2, memory=2 * study.LEAST_MEMORY_EACH).fit(*problem())
    assert len(calls) < 5


def test_an_interrupted_search_repeats_no_finished_fit(tmp_path, monkeypatch):
    X, y = problem(n=30)
    model, whole = MKLClassifier(**ONE, n_jobs=1, workdir=tmp_path), MKLClassifier(**ONE).fit(X, y)
    calls = spy_on_fits(monkeypatch, interrupt_at=10)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    model.fit(X, y)
    assert len(calls) == 5 * len(whole.cv_results_["params"]) + 2  # one again, and the last
    assert model.C_ == whole.C_
    assert not list(tmp_path.rglob("*.mkl"))
    calls.clear()
    with pytest.raises(ValueError, match="the data"):
        model.fit(X + 1, y)
    assert not calls


def test_a_search_on_centres_resumes(tmp_path, monkeypatch):
    X, y = problem("regression")
    model = MKLRegressor([RBF(0.5)], C="auto", n_centers=20, workdir=tmp_path)
    chosen = model.fit(X, 1000 * y).C_
    assert chosen == clone(model).set_params(workdir=None).fit(X, y).C_
    calls = spy_on_fits(monkeypatch)
    assert chosen == model.fit(X, 1000 * y).C_ and len(calls) == 1


def test_a_path_resumes_and_never_takes_another_problems_fits(tmp_path, monkeypatch):
    X, y = problem()
    model, calls = MKLClassifier(workdir=tmp_path), spy_on_fits(monkeypatch)
    fit_path(model, X, y, C=[1, 3])
    next(tmp_path.rglob("*.mkl")).write_text("damaged")
    fits = fit_path(model, X, y, C=[1, 3, 9])
    assert len(calls) == 2 + 2
    for fit in fits:
        assert fit.objective_ == pytest.approx(MKLClassifier(C=fit.C).fit(X, y).objective_, 2e-3)
    (flipped,) = fit_path(model, X, y[::-1], C=[1])
    assert flipped.objective_ == pytest.approx(MKLClassifier().fit(X, y[::-1]).objective_, 2e-3)


def test_with_no_time_there_is_still_a_model():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = MKLClassifier(**ONE, max_time=0).fit(*problem())
    assert model.C_ == 1


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"C": "best"}, '"auto"'),
        ({"C": "auto", "scoring": "rocauc"}, "roc_auc"),
        ({"C": "auto", "scoring": 3}, "scoring must"),
        ({"probability": "yes"}, "True or False"),
    ],
)
def test_bad_parameters(parameters, words):
    with pytest.raises(ValueError, match=words):
        MKLClassifier(**parameters).fit(*problem())


def plain_accuracy(truth, predicted):
    return np.mean(truth == predicted)


@pytest.mark.parametrize(
    "scoring", [make_scorer(plain_accuracy), lambda model, X, y: np.mean(model.predict(X) == y)]
)
def test_a_scorer_that_takes_no_weights_counts_the_weighted_rows_alike(scoring):
    X, y = problem()
    weights = 2.0 * (np.arange(len(y)) % 4 > 0)
    models = [MKLClassifier(**ONE, scoring=s).fit(X, y, weights) for s in (scoring, "accuracy")]
    assert_allclose(*(model.cv_results_["mean_test_score"] for model in models))
