"""A workdir under a search or a calibration: its lock, and the model that it gives back."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from oocmkl import fit_path, load
from oocmkl.kernels import RBF
from oocmkl.model_selection import calibration, tuning
from oocmkl.model_selection.study import Study
from oocmkl.storage.checkpoint import Workdir, WorkdirInUse, read_status
from tests.plain import MKLClassifier
from tests.reference import problem


@pytest.mark.parametrize(
    ("parameters", "is_path"),
    [
        ({"C": "auto"}, False),
        ({"probability": True}, False),
        ({"kernels": "auto", "probability": True}, False),
        ({}, True),
    ],
)
def test_no_job_gets_in_between_two_fits(parameters, is_path, tmp_path, monkeypatch):
    (X, y), refusals, timed = problem(n=30), [], Study.timed

    def with_a_rival(study, point):
        with ThreadPoolExecutor(1) as pool:
            refusals.append(pool.submit(MKLClassifier(workdir=tmp_path).fit, X, y).exception())
        return timed(study, point)

    monkeypatch.setattr("oocmkl.storage.checkpoint.LOCK_WAIT_SECONDS", 0)
    monkeypatch.setattr(Study, "timed", with_a_rival)
    model = MKLClassifier(workdir=tmp_path, n_jobs=1, **parameters)
    fit_path(model, X, y, C=[1, 3]) if is_path else model.fit(X, y)
    assert refusals and all(isinstance(e, WorkdirInUse) and "in use" in str(e) for e in refusals)
    with Workdir(tmp_path), pytest.raises(WorkdirInUse):
        model.fit(X, y)


@pytest.mark.parametrize("more", [{}, {"n_centers": 20}, {"multi_class": "ovo"}])
def test_a_workdir_gives_the_model_that_fit_returned(more, tmp_path):
    X, y = problem("multiclass")
    model = MKLClassifier([RBF(0.5)], C="auto", probability=True, workdir=tmp_path, **more)
    model.fit(X, y)
    loaded = load(tmp_path)
    assert (loaded.stop_reason_, loaded.C, loaded.C_) == ("converged", "auto", model.C_)
    assert read_status(tmp_path)["state"] == "converged"
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)
    assert_array_equal(loaded.cv_results_["mean_test_score"], model.cv_results_["mean_test_score"])
    model.set_params(C=model.C_, probability=False).fit(X, y)
    assert not load(tmp_path).probability and not hasattr(load(tmp_path), "cv_results_")


def test_a_job_is_unfinished_until_it_is_calibrated(tmp_path, monkeypatch):
    (X, y), fitted = problem(), calibration._fitted
    model = MKLClassifier(probability=True, workdir=tmp_path, n_jobs=1)
    with monkeypatch.context() as patch, pytest.warns(ConvergenceWarning, match="no probabilities"):
        patch.setattr(calibration, "_fitted", lambda fold, k: fitted(replace(fold, deadline=0), k))
        model.fit(X, y)
    assert load(tmp_path).stop_reason_ == "checkpoint"
    assert read_status(tmp_path).items() >= {"awaiting": "calibration", "running": False}.items()
    assert read_status(tmp_path)["state"] != "converged"
    expected = model.fit(X, y).predict_proba(X)
    with pytest.raises(ValueError, match="the data"):
        model.fit(X + 1, y)
    assert_allclose(load(tmp_path).predict_proba(X), expected, atol=1e-6)


def test_a_search_that_scores_a_sample_resumes_with_another(tmp_path, monkeypatch):
    X, y = problem(n=100)
    monkeypatch.setattr(tuning, "ENOUGH_ROWS", 4)
    monkeypatch.setattr(Study, "most_scored", lambda *_: 4)
    model = MKLClassifier([RBF(0.5)], C="auto", workdir=tmp_path)
    sampled, chosen = model.fit(X, y).cv_results_["mean_test_score"], model.C_
    tried = model.cv_results_["param_C"]
    monkeypatch.setattr(Study, "most_scored", lambda *_: 100)
    fits, fit = [], Study.fit
    monkeypatch.setattr(Study, "fit", lambda *a: fits.append(a[1][0].C) or fit(*a))
    whole = model.fit(X, y).cv_results_
    assert [C for C in fits if C in tried] == [chosen] == [model.C_]  # New values are new work.
    assert not np.array_equal(whole["mean_test_score"], sampled)
    fresh = MKLClassifier([RBF(0.5)], C="auto").fit(X, y).cv_results_
    assert_allclose(whole["mean_test_score"], fresh["mean_test_score"], atol=0.02)
