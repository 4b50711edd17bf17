"""Held-out scores on the command line, against scikit-learn's on the same rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneOut, TimeSeriesSplit, cross_val_predict, cross_val_score
from sklearn.preprocessing import scale

from oocmkl import load
from oocmkl.kernels import RBF
from oocmkl.model_selection import folds
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.study import Study
from tests.plain import MKLClassifier, MKLRegressor

pytestmark = pytest.mark.usefixtures("plain")


def test_cross_validation_matches_fits_on_the_folds(run, tumours):
    X, y = tumours
    report = run.json("cross-validate tumours.csv --shuffle --folds 3 -C 0.01,10 -p 2 --tol 1e-5")
    held = [fold.block_of == fold.held_block for fold in folds.shuffled(rows(X, y), True, 3, 0)]
    for result in report["results"]:
        model = MKLClassifier(C=result["C"], p=2, tol=1e-5)
        found = [model.fit(X[~m], y[~m]).score(X[m], y[m]) for m in held]
        assert result["accuracy"] == pytest.approx(np.mean(found))
    assert report["best_C"] == 10


def rows(X, y):
    return Labelled(X, y, None)


def test_one_hold_out_of_a_regression(run, diabetes):
    X, y = diabetes
    (fold,) = folds.hold_out_stretches(rows(X, y), False, 0.25)
    held = fold.block_of == 0
    assert held.mean() == pytest.approx(0.25, abs=0.01)
    expected = MKLRegressor().fit(X[~held], y[~held]).score(X[held], y[held])
    assert run.json("cross-validate diabetes.csv --holdout 0.25")["r2"] == pytest.approx(
        expected, abs=1e-3
    )


def test_groups_keep_twins_from_flattering_the_score(run):
    random = np.random.default_rng(0)
    patients = pd.DataFrame(random.normal(size=(60, 5))).add_prefix("f")
    patients = patients.assign(y=random.integers(2, size=60), patient=[f"p{k}" for k in range(60)])
    pd.concat([patients] * 3).to_csv("visits.csv", index=False)
    command = "cross-validate visits.csv --label y -C 100 --folds 3"
    assert run.json(f"{command} --ignore patient")["accuracy"] > 0.9
    assert run.json(f"{command} --group patient")["accuracy"] < 0.7
    assert "holds text" in run(f"{command} --time patient", 1).stderr


def test_folds_by_time_are_those_of_a_time_series_split(run, diabetes):
    X, y = (part[:200] for part in diabetes)
    days = pd.date_range("2020-01-01", periods=200).strftime("%d/%m/%Y")
    table = pd.read_csv("diabetes.csv")[:200].assign(day=days)
    table.sample(frac=1, random_state=0).to_csv("days.csv", index=False)
    expected = cross_val_score(MKLRegressor(), X, y, cv=TimeSeriesSplit(3))
    command = "cross-validate days.csv --time day --ignore day --task regression"
    assert run.json(f"{command} --folds 3")["r2"] == pytest.approx(expected.mean(), abs=2e-3)
    assert run.json(f"{command} --holdout 0.25")["r2"] == pytest.approx(expected[-1], abs=2e-3)


def test_leave_one_out_pools_its_values(run, tumours, diabetes):
    for name in "tumours", "diabetes":
        pd.read_csv(f"{name}.csv")[-20:].to_csv(f"{name}.csv", index=False)
    X, y = (part[-20:] for part in tumours)
    values = cross_val_predict(MKLClassifier(), X, y, cv=LeaveOneOut(), method="decision_function")
    (result,) = run.json("cross-validate tumours.csv --folds 20")["results"]
    assert result["auc"] == pytest.approx(roc_auc_score(y, values))
    X, y = (part[-20:] for part in diabetes)
    expected = r2_score(y, cross_val_predict(MKLRegressor(), X, y, cv=LeaveOneOut()))
    report = run.json("cross-validate diabetes.csv --folds 20 --task regression")
    assert report["r2"] == pytest.approx(expected, abs=2e-3)


def test_cross_validation_resumes(run, tumours, monkeypatch):
    command = "cross-validate tumours.csv --folds 2 -C 1,5 --workdir job"
    first = run.json(command)
    monkeypatch.delattr(Study, "fit")
    assert run.json(command) == first


def test_a_search_is_repeated_inside_each_fold(run, tumours):
    (X, y), model = tumours, MKLClassifier([RBF(0.2)], C="auto")
    (fold,) = folds.hold_out(rows(X, y), True, 0.5, 0)
    held = fold.block_of == 0
    expected = model.fit(X, y, 1.0 * ~held).decision_function(X[held])
    report = run.json("cross-validate tumours.csv --shuffle --holdout 0.5 -C auto -k rbf:gamma=0.2")
    assert report["results"][0]["auc"] == pytest.approx(roc_auc_score(y[held], expected))


def test_a_validation_file_chooses_calibrates_and_scores(run, tumours):
    (X, y), table = tumours, pd.read_csv("tumours.csv")
    table[::2].to_csv("train.csv", index=False)
    table.iloc[1::2, ::-1].to_csv("held.csv", index=False)
    report = run.json(
        "train train.csv --validation held.csv -C auto --scoring accuracy --calibrate -o m.mkl"
    )
    model = load("m.mkl")
    assert report["validation_accuracy"] == pytest.approx(model.score(X[1::2], y[1::2]))
    results = model.cv_results_
    for C, score in list(zip(results["param_C"], results["mean_test_score"], strict=True))[-3:]:
        assert score == pytest.approx(
            MKLClassifier(C=C).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
        )
    values = model.decision_function(X[1::2])[:, None]
    platt = LogisticRegression(C=1e6).fit(values, y[1::2])
    assert_allclose(model.predict_proba(X[1::2]), platt.predict_proba(values), atol=0.05)
    printed = run.numbers("predict m.mkl held.csv --output probability")
    assert_allclose(printed, model.predict_proba(X[1::2]), atol=1e-5)
    assert run.json("inspect m.mkl")["C"] == report["C"] == model.C_


def test_validation_of_views_and_of_a_stack(run, tumours):
    X, y = tumours
    K = rbf_kernel(scale(X))
    files = {"a": X[::2], "va": X[1::2], "K": K[::2, ::2], "vK": K[1::2, ::2]}
    for name, array in (files | {"y": y[::2], "vy": y[1::2]}).items():
        np.save(name, array)
    rest = "--label-file y.npy --validation-label-file vy.npy -o m.mkl"
    for flags, held in [
        ("--view a=a.npy --validation a=va.npy", {"a": X[1::2]}),
        ("K.npy --precomputed --validation vK.npy --calibrate", files["vK"]),
    ]:
        report = run.json(f"train {flags} {rest}")
        assert report["validation_accuracy"] == pytest.approx(load("m.mkl").score(held, y[1::2]))


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("train tumours.csv -o m.mkl --validation iris.csv", 1, "f5"),
        ("train tumours.csv -o m.mkl --validation absent.csv", 1, "absent.csv"),
        ("train tumours.csv -o m.mkl --scoring f1", 2, "-C auto"),
        ("train tumours.csv -o m.mkl -C best", 2, "nor auto"),
        ("cross-validate iris.csv --folds 3 --holdout 0.2", 2, "not both"),
    ],
)
def test_mistakes_cost_no_fit(run, tumours, iris, line, code, words):
    result = run(line, code)
    assert words in result.stderr
    assert "support vectors" not in result.output
