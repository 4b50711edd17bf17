"""The choice between binned kernels and centres, on inputs that count as large."""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from oocmkl import MKLClassifier, MKLRegressor, Views, fit_path, load
from oocmkl.auto import comparison, method
from oocmkl.auto import sample as auto_sample
from oocmkl.auto.comparison import Losses, Trial
from oocmkl.training import methods
from oocmkl.training.binned import search


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch, caplog):
    monkeypatch.setattr(methods, "MOST_EXACT_ROWS", 150)
    monkeypatch.setattr(auto_sample, "BLOCK_ROWS", 100)
    monkeypatch.setattr(comparison, "THOROUGH", Trial("auto", 1000, 100))
    monkeypatch.setattr(comparison, "QUICK", Trial(None, 1000, 50))
    for name in "MOST_IN_TRIAL", "ENOUGH", "ENOUGH_IF_ORDERED":
        monkeypatch.setattr(search, name, 15)
    caplog.set_level(logging.WARNING, "oocmkl")


def cells(n=3000, n_classes=2):
    """Each pair of a town and a shop has a class of its own."""
    random = np.random.default_rng(0)
    town, shop = random.integers(15, size=(2, n))
    X = pd.DataFrame({"town": [f"t{i}" for i in town], "shop": [f"s{i}" for i in shop]})
    return X, random.integers(n_classes, size=(15, 15))[town, shop]


def smooth(n=900):
    """A wave along a direction that involves every column."""
    X = np.random.default_rng(0).normal(size=(n, 8))
    return X, 100 + np.sin(X.sum(axis=1) / 4)


def method_of(model):
    if hasattr(model, "bin_coef_"):
        return "binned"
    return "centres" if hasattr(model, "centers_") else "exact"


def choices(caplog):
    return [line.split(".")[0] for line in caplog.messages if line.startswith("Chose")]


@pytest.mark.parametrize(("kernels", "n_classes"), [(None, 2), ("auto", 3)])
def test_a_table_of_cells_gets_the_model_of_binned_kernels(kernels, n_classes, caplog):
    X, y = cells(n_classes=n_classes)
    model = MKLClassifier(kernels).fit(X, y)
    assert choices(caplog) == ["Chose binned kernels"]
    assert len(caplog.messages) == 1  # There is no remark on one-hot columns.
    expected = MKLClassifier("binned").fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_a_smooth_target_gets_centres_and_its_workdir_keeps_them(tmp_path, caplog):
    X, y = smooth()
    model = MKLRegressor(workdir=tmp_path).fit(X, y)
    expected = MKLRegressor("auto", n_centers="auto").fit(X, y).predict(X)
    for each in model, MKLRegressor(workdir=tmp_path).fit(X, y), load(tmp_path):
        np.testing.assert_allclose(each.predict(X), expected, atol=1e-4)
    assert choices(caplog) == ["Chose centres"]
    with pytest.raises(ValueError, match="this changed: the labels"):
        MKLRegressor(workdir=tmp_path).fit(X, -y)


@pytest.mark.parametrize("study", [{}, {"probability": True}, {"C": "auto"}])
def test_a_search_that_was_stopped_resumes_and_chooses_once(study, tmp_path, caplog):
    X, y = cells(1500)
    with pytest.warns(ConvergenceWarning):
        MKLClassifier(workdir=tmp_path, max_time=0, **study).fit(X, y)
    assert method_of(load(tmp_path)) == "binned"
    assert not choices(caplog)
    for _ in range(2):
        model = MKLClassifier(workdir=tmp_path, **study).fit(X, y)
    assert choices(caplog) == ["Chose binned kernels"]
    assert model.is_finished
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize(("kernels", "kept"), [(None, "exact"), ("auto", "centres")])
def test_a_job_that_began_without_a_choice_keeps_its_method(kernels, kept, tmp_path, monkeypatch):
    X, y = cells(200)
    with monkeypatch.context() as patch:
        patch.setattr(method, "may_choose_method", lambda _: False)
        with pytest.warns(ConvergenceWarning):
            MKLClassifier(kernels, workdir=tmp_path, max_time=0).fit(X, y)
    assert method_of(MKLClassifier(kernels, workdir=tmp_path).fit(X, y)) == kept


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"combine": "product"}, "exact"),
        ({"epsilon": 0.1}, "exact"),
        ({"loss": "epsilon_insensitive"}, "exact"),
        ({"normalize": "trace"}, "exact"),
        ({"n_centers": 20}, "centres"),
    ],
)
def test_an_option_that_rules_out_a_method_leaves_no_choice(options, expected, caplog):
    assert method_of(MKLRegressor(**options).fit(*smooth(160))) == expected
    assert not caplog.messages


def test_several_targets_and_rows_without_weight_leave_no_choice():
    X, y = smooth(160)
    assert method_of(MKLRegressor().fit(X, np.c_[y, -y])) == "exact"
    assert method_of(MKLRegressor().fit(X, y, np.arange(160) < 150)) == "exact"


def test_sparse_rows_and_views_go_straight_to_centres(caplog):
    X, y = smooth(160)
    assert method_of(MKLRegressor().fit(sparse.csr_array(X), y)) == "centres"
    model = MKLRegressor().fit(Views({"a": X[:, :4], "b": X[:, 4:]}), y)
    assert method_of(model) == "centres"
    assert [kernel.name for kernel in model.kernels_] == ["a", "b", "all views"]
    assert not choices(caplog)


def test_a_plan_and_a_path_follow_the_choice():
    X, y = cells(1500)
    assert MKLClassifier().plan(X, y).model_bytes == MKLClassifier("binned").plan(X, y).model_bytes
    assert {method_of(model) for model in fit_path(MKLClassifier(), X, y, C=[1, 2])} == {"binned"}


def test_the_allowance_follows_the_smaller_of_gain_and_loss():
    assert Losses(constant=1, binned=0.895, centers=0.9).favour_centers
    assert not Losses(constant=1, binned=0.85, centers=0.9).favour_centers
    assert not Losses(constant=1, binned=0.05, centers=0.1).favour_centers
