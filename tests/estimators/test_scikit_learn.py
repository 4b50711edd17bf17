"""The estimators inside scikit-learn's tools."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor, fit_path
from oocmkl.kernels import RBF, Linear, Precomputed
from tests import reference
from tests.plain import PLAIN
from tests.reference import AS_GIVEN, assert_gap_is_true, problem

WITHIN_TOL = (
    "It wants decision values equal to 1e-7, and a solver that stops at `tol` cannot give that. "
    "test_a_weight_of_two_is_a_repeated_row makes the same comparison at a tighter `tol`, with "
    "kernels that no sample of the labels chose."
)
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": WITHIN_TOL,
    "check_sample_weight_equivalence_on_sparse_data": WITHIN_TOL,
    "check_methods_subset_invariance": (
        "It wants decision values equal to 1e-7. Kernels are computed in float32, by a method that "
        "suits a row's neighbours. test_a_row_has_the_same_value_in_any_batch allows for that."
    ),
}

BANK = [RBF([0.2, 2.0]), Linear()]


@parametrize_with_checks(
    [MKLClassifier(), MKLRegressor(), MKLOneClass()], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_weight_of_two_is_a_repeated_row(task):
    X, y = problem(task)
    counts = np.random.default_rng(0).integers(4, size=len(y))
    model = (MKLClassifier if task == "binary" else MKLRegressor)(tol=1e-9, **PLAIN)
    weighted = clone(model).fit(X, y, counts)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts))
    method = "decision_function" if task == "binary" else "predict"
    assert weighted.objective_ == pytest.approx(repeated.objective_, rel=1e-7)
    assert_allclose(getattr(weighted, method)(X), getattr(repeated, method)(X), atol=1e-3)


@pytest.mark.parametrize(("tol", "rounding"), [(1e-3, 2e-5), (1e-8, 1e-10)])
def test_a_row_has_the_same_value_in_any_batch(tol, rounding):
    X, y = problem("multiclass")
    model = MKLClassifier(tol=tol).fit(X, y)
    alone = np.vstack([model.decision_function(row[None]) for row in X[:30]])
    assert_allclose(alone, model.decision_function(X)[:30], rtol=0, atol=rounding)


def test_scaling_is_that_of_a_standard_scaler_in_a_pipeline():
    X, y = problem()
    X = X * [1, 1000, 0.01, 5] + [0, 7, -3, 1e4]
    piped = make_pipeline(StandardScaler(), MKLClassifier(BANK, scale=None, tol=1e-8)).fit(X, y)
    own = MKLClassifier(BANK, tol=1e-8).fit(X, y)
    assert_allclose(own.decision_function(X), piped.decision_function(X), atol=2e-3)


def test_a_grid_search_scores_as_svc_does():
    X, y = problem()
    grid = {"C": [0.1, 1, 10]}
    ours = GridSearchCV(MKLClassifier([RBF(0.5)], tol=1e-7, **AS_GIVEN), grid, cv=3).fit(X, y)
    theirs = GridSearchCV(SVC(gamma=0.5, tol=1e-7), grid, cv=3).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_calibrated_probabilities_beat_the_class_shares(task):
    X, y = problem(task, n=500)
    model = CalibratedClassifierCV(MKLClassifier(), cv=3, ensemble=False).fit(X[:300], y[:300])
    shares = np.tile(np.bincount(y) / len(y), (200, 1))
    assert log_loss(y[300:], model.predict_proba(X[300:])) < 0.9 * log_loss(y[300:], shares)


@pytest.mark.parametrize("given_as", ["stack", "row numbers"])
def test_nested_cross_validation_on_precomputed_kernels(given_as):
    X, y = problem(n=90)
    stack = np.moveaxis(reference.kernels(BANK, X, X), 0, 2)

    def scores(kernels, rows):
        model = MKLClassifier(kernels, scale=None, normalize="variance", tol=1e-6)
        search = GridSearchCV(model, {"C": [0.1, 3]}, cv=2)
        return cross_val_score(search, rows, y, cv=3, scoring="roc_auc", error_score="raise")

    if given_as == "stack":
        found = scores("precomputed", stack)
    else:
        found = scores([Precomputed(stack, features=0)], np.arange(90)[:, None])
    assert_allclose(found, scores(BANK, X), atol=0.01)


def test_cloning_does_not_copy_a_matrix():
    K = np.eye(5)
    assert clone(MKLClassifier([Precomputed(K, features=0)])).kernels[0].source is K


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_predict_alike(duplicate):
    X, y = problem("multiclass")
    model = MKLClassifier([*BANK, reference.Manhattan()]).fit(X, y)
    values = model.decision_function(X)
    assert_array_equal(duplicate(model).decision_function(X), values)


def test_a_pickle_leaves_out_the_training_stack():
    X, y = problem(n=200)
    stack = np.moveaxis(reference.kernels(BANK, X, X), 0, 2)
    model = MKLClassifier("precomputed").fit(stack, y)
    values, pickled = model.decision_function(stack), pickle.dumps(model)
    assert len(pickled) < stack.nbytes / 10
    assert_array_equal(pickle.loads(pickled).decision_function(stack), values)


@pytest.mark.parametrize("lam", [None, 1.0])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_each_point_of_a_path_is_an_optimum(task, lam):
    X, y = problem(task)
    base = MKLRegressor(epsilon=0.1) if task == "regression" else MKLClassifier()
    base.set_params(kernels=BANK, lam=lam, **AS_GIVEN)
    models = fit_path(base, X, y, C=[0.5, 5, 2], p=[2, 1])
    assert [(m.C, m.p) for m in models] == [(C, p) for C in (0.5, 5, 2) for p in (2, 1)]
    assert not hasattr(base, "support_")
    for model in models:
        assert_gap_is_true(model, X, y)


def test_a_path_starts_each_fit_from_the_last():
    first, again = fit_path(MKLClassifier(BANK, p=1), *problem(), C=[3, 3])
    assert again.n_svm_solves_ < first.n_svm_solves_


@pytest.mark.parametrize(
    ("estimator", "values", "complaint"),
    [
        (MKLClassifier(), {"C": []}, "at least one"),
        (MKLClassifier(), {"p": [2, 0.5]}, "p must"),
        (SVC(), {}, "MKLClassifier"),
    ],
)
def test_a_bad_path_is_refused(estimator, values, complaint):
    with pytest.raises(ValueError, match=complaint):
        fit_path(estimator, *problem(), **values)
