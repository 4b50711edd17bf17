"""The commands that explain a model give what its methods give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl import load


def test_inspect_and_importance_dismiss_noise(run, tumours):
    X, y = tumours
    np.save("noise.npy", noise := np.random.default_rng(0).normal(size=(len(y), 100)))
    views = "--view real=tumours.csv --view noise=noise.npy"
    kernels = "-k rbf:features=real:name=real -k rbf:features=noise:name=noise"
    run(f"train {views} --label real/target {kernels} -o m.mkl")
    model, report = load("m.mkl"), run.json("inspect m.mkl --by view")
    rows = {row["name"]: row for row in report["weights"]}
    assert rows["noise"]["share"] < 0.05
    assert report["weight_sum"] == pytest.approx(model.kernel_weights_.sum())
    real, noisy = run.json(f"importance m.mkl {views} --method drop")["views"]
    assert real["low"] > 0.1 > noisy["high"] >= 0 >= noisy["low"]
    expected = model.view_importance({"real": X, "noise": noise}, y)["real"]
    real, _ = run.json(f"importance m.mkl {views}")["views"]
    assert (real["mean"], real["low"], real["high"]) == pytest.approx(expected)


def test_contributions_and_the_kernel_matrix(run, iris):
    X, _ = iris
    run("train iris.csv -k rbf:features=0,1:name=sepal -k rbf:features=2,3:name=petal -o m.mkl")
    model, report = load("m.mkl"), run.json("contributions m.mkl iris.csv --row 140 --row 7")
    parts = np.reshape([row["contribution"] for row in report["contributions"]], (2, 3, 2))
    expected = model.decision_function(X[[7, 140]])
    assert_allclose(parts.sum(axis=2) + report["intercept"], expected, atol=1e-4)
    assert "0 to 149" in run("contributions m.mkl iris.csv --row 150", 1).stderr
    np.save("some.npy", X[:5])
    run("kernel-matrix m.mkl iris.csv --against some.npy --task 2 -o K.npy")
    assert_allclose(np.load("K.npy"), model.kernel_matrix(X, X[:5], task=2), atol=1e-5)


def test_importance_and_contributions_by_column_and_by_kernel(run):
    X = np.random.default_rng(0).normal(size=(60, 2))
    table = np.column_stack([np.arange(60) // 3, X, 2 * X[:, 0]])
    np.savetxt("t.csv", table, "%g", ",", header="patient,dose,age,y", comments="")
    run("train t.csv --label y --group patient -k rbf:name=all -o m.mkl")
    views = run.json("importance m.mkl t.csv --group patient --by column")["views"]
    assert [view["name"] for view in views] == ["dose", "age"]
    for option, names in ("", ["dose", "age", "(baseline)"]), ("--by kernel", ["all"]):
        parts = run.json(f"contributions m.mkl t.csv {option}")["contributions"]
        assert [part["view"] for part in parts] == names
