"""One class, several targets, missing views and warm starts give what Python gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

from tests.plain import MKLClassifier, MKLOneClass, MKLRegressor

pytestmark = pytest.mark.usefixtures("plain")


def test_one_class(run, iris):
    X = iris[0]
    pd.DataFrame(X, columns=list("abcd")).to_csv("rows.csv", index=False)
    expected = MKLOneClass(nu=0.1, normalize="variance").fit(X)
    for data in "rows.csv", "iris.csv --label target":
        report = run.json(f"train {data} --nu 0.1 --out m.mkl")
        assert (report["task"], report["features"]) == ("one-class", 4)
        values = run.numbers(f"predict m.mkl {data} --output decision")
        assert_allclose(values, expected.decision_function(X), atol=1e-4)
    np.save("truth.npy", run.numbers("predict m.mkl iris.csv"))
    assert run.json("evaluate m.mkl iris.csv --label-file truth.npy")["accuracy"] == 1
    assert run.json("inspect m.mkl")["nu"] == 0.1
    assert run.json("plan rows.csv --task one-class")["rows"] == 150
    assert "-C needs labels" in run("train rows.csv --nu 0.1 -C 2 --out m.mkl", 2).output
    assert "n_centers" in run("train rows.csv --nu 0.1 --centers 9 --out m.mkl", 1).output
    assert "no labels" in run("cross-validate rows.csv --nu 0.1", 2).output


def test_several_targets(run, diabetes):
    X, Y = diabetes[0][:, 1:], np.column_stack([diabetes[1], diabetes[0][:, 0]])
    expected, labels = MKLRegressor(shared_weights=True).fit(X, Y), "--label target --label f0"
    np.save("X.npy", X)
    np.save("Y.npy", Y)
    for data, flags in ("X.npy", "--label-file Y.npy"), ("diabetes.csv", labels):
        run(f"train {data} {flags} --shared-weights --out m.mkl")
        predicted = run.numbers(f"predict m.mkl {data}")
        assert_allclose(predicted / Y.std(axis=0), expected.predict(X) / Y.std(axis=0), atol=1e-2)
        score = run.json(f"evaluate m.mkl {data} {flags}")["r2"]
        assert score == pytest.approx(r2_score(Y, predicted))
    assert "2 target(s)" in run("evaluate m.mkl diabetes.csv", 1).output
    assert 0 < run.json(f"cross-validate diabetes.csv {labels} --folds 2")["r2"] < score
    run("plot weights m.mkl --out weights.svg")


def test_missing_views(run, iris):
    X, y = iris
    views = {"a": pd.DataFrame(X[:, :2], columns=["u", "v"]), "b": X[:, 2:].copy()}
    views["b"][::4] = np.nan
    views["a"].assign(y=y).to_csv("a.csv", index=False)
    pd.DataFrame(views["b"], columns=["s", "t"]).to_csv("b.csv", index=False, na_rep="NA")
    data = "--view a=a.csv --view b=b.csv"
    run(f"train {data} --label a/y --missing-views skip --out m.mkl")
    expected = MKLClassifier(missing_views="skip").fit(views, y).decision_function(views)
    assert_allclose(run.numbers(f"predict m.mkl {data} --output decision"), expected, atol=0.05)


def test_warm_start(run, tumours):
    cold = run.json("train tumours.csv -p 1 --workdir cold --out m.mkl")
    warm = run.json("train tumours.csv -p 1 --workdir warm --warm-start m.mkl --out m.mkl")
    assert warm["objective"] == pytest.approx(cold["objective"], rel=1e-3)
    assert run.json("status warm")["svm_solves"] < run.json("status cold")["svm_solves"] / 2
