"""Flags must give the model that the same settings give in Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from oocmkl import load
from oocmkl.cli.task_inference import is_continuous
from oocmkl.kernels import RBF, ChiSquared, Laplacian, Linear, Polynomial, Precomputed
from oocmkl.regularizers import L1, ElasticNet, LogDet
from tests.plain import MKLClassifier, MKLRegressor

pytestmark = pytest.mark.usefixtures("plain")

SAME = {
    "": {},
    "-C 3 -p 1.5 --tol 0.01 --seed 4": {"C": 3, "p": 1.5, "tol": 0.01, "random_state": 4},
    "-p inf --normalize trace": {"p": np.inf, "normalize": "trace"},
    "--lam 2 --normalize none": {"lam": 2, "normalize": None},
    "-k rbf:gamma=0.01 --scale none": {"kernels": [RBF(0.01)], "scale": None},
    "-k rbf:gamma=0.5,2:features=f0,2..3 -k linear:features=5 --init 1,0,1": {
        "kernels": [RBF([0.5, 2], features=[0, 2, 3]), Linear(features=5)],
        "init": [1, 0, 1],
    },
    "-k laplacian -k chi-squared -k polynomial:degree=3:gamma=0.1:coef0=2": {
        "kernels": [Laplacian(), ChiSquared(), Polynomial(3, 0.1, 2)]
    },
    "--combine product -p 1 --max-kernels 2": {"combine": "product", "p": 1, "max_kernels": 2},
    "--regularizer l1 --lam 3": {"regularizer": L1(3)},
    "--regularizer elastic-net:l1_ratio=0.8": {"regularizer": ElasticNet(l1_ratio=0.8)},
    "--regularizer logdet:rows=30:lam=0.1": {"regularizer": LogDet(0.1, rows=30)},
    "-k auto": {"kernels": "auto"},
    "-k laplacian:features=0,1:scales=1,3:ranks=true": {
        "kernels": [Laplacian(features=[0, 1], scales=[1, 3], ranks=True)]
    },
    "--step published": {"step": "published"},
    "-C auto --scoring roc_auc": {"C": "auto", "scoring": "roc_auc"},
    "--class-weight balanced": {"class_weight": "balanced"},
    "--class-weight benign=5": {"class_weight": {"benign": 5}},
}


def assert_same(run, data, expected, rows=None):
    values = run.numbers(f"predict m.mkl {data} --output decision")
    assert_allclose(values, expected.decision_function(rows), atol=1e-4)


@pytest.mark.parametrize("flags", SAME)
def test_flags_match_parameters(run, tumours, flags):
    report = run.json(f"train tumours.csv --out m.mkl {flags}")
    expected = MKLClassifier(**SAME[flags]).fit(*tumours)
    assert report["objective"] == pytest.approx(expected.objective_, rel=1e-5)
    assert_same(run, "tumours.csv", expected, tumours[0])


def test_kernel_file(run, tumours):
    Path("k.toml").write_text(
        '[[kernel]]\ntype = "rbf"\ngamma = [1, 2]\nfeatures = "0..2"\nname = "a:b"\n'
        '[[kernel]]\ntype = "linear"\nfeatures = ["f4", 5]\n'
    )
    run("train tumours.csv --kernel-file k.toml -o m.mkl")
    kernels = [RBF([1, 2], features=[0, 1, 2]), Linear(features=[4, 5])]
    assert_same(run, "tumours.csv", MKLClassifier(kernels).fit(*tumours), tumours[0])
    assert "a:b" in [row["name"] for row in run.json("inspect m.mkl --by view")["weights"]]


def test_groups_from_a_gmt_file_or_a_table(run, tumours):
    Path("sets").mkdir()
    Path("sets/all.gmt").write_text("size\t\tf0\tf2\tf3\nfeel\t\tf1\tTP53\n")
    Path("sets/gmt.toml").write_text('[[kernel]]\ntype = "rbf"\nfeatures = "all.gmt"')
    Path("own.toml").write_text('[[kernel]]\ntype = "rbf"\nfeatures = {a = [0, "2..3"], b = "f1"}')
    expected = MKLClassifier([RBF(features=[0, 2, 3]), RBF(features=1)]).fit(*tumours).objective_
    for flags in (
        "-k rbf:features=sets/all.gmt",
        "--kernel-file sets/gmt.toml",
        "--kernel-file own.toml",
    ):
        report = run.json(f"train tumours.csv {flags} -o m.mkl")
        assert report["objective"] == pytest.approx(expected, rel=1e-5)


def test_row_weights_from_a_column_or_a_file(run, tumours):
    X, y = tumours
    weights = np.arange(len(y)) % 4
    pd.read_csv("tumours.csv").assign(w=weights).to_csv("weighted.csv", index=False)
    np.savetxt("w.txt", weights)
    expected = MKLClassifier().fit(X, y, weights)
    for data in ("weighted.csv --label target --weight w", "tumours.csv --weight-file w.txt"):
        run(f"train {data} -o m.mkl")
        assert_same(run, "tumours.csv", expected, X)
        accuracy = run.json(f"evaluate m.mkl {data}")["accuracy"]
        assert accuracy == pytest.approx(expected.score(X, y, weights))


@pytest.mark.parametrize(
    ("data", "labels"), [("X.npy", "y.npy"), ("X.zarr", "y.zarr"), ("X.npy", "y.csv")]
)
def test_arrays_with_labels_apart(run, tumours, data, labels):
    X, y = tumours
    np.save("X.npy", X)
    np.save("y.npy", y.astype(bytes))
    zarr.save("X.zarr", X)
    zarr.save("y.zarr", 1.0 * (y == "malignant"))
    Path("y.csv").write_bytes("\r\n".join(["\ufeffdiagnosis", *y, ""]).encode())
    assert run.json(f"train {data} --label-file {labels} -o m.mkl")["classes"] in (
        ["benign", "malignant"],
        [0, 1],
    )
    expected = MKLClassifier().fit(X, y)
    assert_same(run, data, expected, X)
    report = run.json(f"evaluate m.mkl {data} --label-file {labels}")
    assert report["accuracy"] == pytest.approx(expected.score(X, y))


def test_libsvm_text_and_its_converted_store(run, tumours):
    X, y = tumours[0], np.where(tumours[1] == "benign", -1, 1)
    dump_svmlight_file(X, y, "rows.svm", zero_based=False)
    assert run.json("convert rows.svm -o rows.zarr")["rows"] == len(y)
    expected = MKLClassifier(class_weight={1: 3}).fit(X, y)
    for data in ("rows.svm", "rows.zarr"):
        run(f"train {data} --class-weight +1=3 -o m.mkl")
        assert run(f"predict m.mkl {data}").stdout.split() == list(map(str, expected.predict(X)))


def test_views_in_separate_files(run, tumours):
    X, y = tumours
    np.save("scan.npy", X[:, :2] ** 2)
    views = "--view clinic=tumours.csv --view scan=scan.npy"
    run(f"train {views} --label clinic/target --ignore clinic/f5 -o m.mkl")
    arrays = {"clinic": X[:, :5], "scan": X[:, :2] ** 2}
    expected = MKLClassifier().fit(arrays, y)
    assert_same(run, views, expected, arrays)
    assert run.json(f"evaluate m.mkl {views}")["accuracy"] == pytest.approx(
        expected.score(arrays, y)
    )


def test_precomputed_kernels(run, tumours):
    X, y = tumours
    stack = np.dstack([rbf_kernel(scale(X), gamma=gamma) for gamma in (0.1, 1)])
    numbers = np.arange(len(y))[:, None]
    for name, array in {"K": stack, "new": stack[:7], "y": y, "ids": numbers}.items():
        np.save(name, array)
    expected = MKLClassifier([Precomputed(stack, features=0)]).fit(numbers, y)
    run("train K.npy --precomputed --label-file y.npy -o m.mkl")
    assert_same(run, "new.npy", expected, numbers[:7])
    stacked = run.json("cross-validate K.npy --precomputed --label-file y.npy")

    kernel = "-k precomputed:source=K.npy:features=0"
    run(f"train ids.npy {kernel} --label-file y.npy -o m.mkl")
    assert_same(run, f"ids.npy {kernel}", expected, numbers)
    assert "--kernel" in run("predict m.mkl ids.npy", 1).stderr
    by_number = run.json(f"cross-validate ids.npy {kernel} --label-file y.npy")
    assert stacked["accuracy"] == by_number["accuracy"]


def test_continuous_labels_mean_regression(run, diabetes):
    assert "regression" in run("train diabetes.csv -o m.mkl").stderr
    expected = MKLRegressor().fit(*diabetes).predict(diabetes[0])
    assert_allclose(run.numbers("predict m.mkl diabetes.csv"), expected, rtol=1e-4)


def test_task_overrides_the_guess(run, iris):
    pd.DataFrame(iris[0].round()).to_csv("whole.csv", index=False, header=False)
    assert run.json("train whole.csv -o m.mkl")["task"] == "classification"
    assert run.json("train whole.csv --task regression -o m.mkl")["task"] == "regression"
    run("train whole.csv --epsilon 0.3 -o m.mkl")
    assert load("m.mkl").epsilon == 0.3


@pytest.mark.parametrize(
    ("labels", "continuous"),
    [
        (np.array([0.5, 1.5, 2.25]), True),
        (np.arange(3000) % 700 * 100, True),
        (np.arange(60) ** 2, True),
        (np.arange(3000) % 26 * 10, False),
        (np.arange(30000) % 1000, False),
        (np.arange(1000) * 7, False),
        (np.array(["1.5", "a"]), False),
    ],
)
def test_which_labels_are_continuous(labels, continuous):
    assert is_continuous(labels) is continuous


def test_plan_counts_the_problem(run, iris):
    plan = run.json("plan iris.csv -k rbf:gamma=1,2 --memory 100MiB")
    assert [plan[name] for name in ("rows", "features", "kernels", "tasks")] == [150, 4, 2, 3]
    assert "100 MiB" in run("plan iris.csv --memory 100MiB").stdout


def test_scheduler_opens_a_client_for_the_command(run, iris):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **settings) as cluster:
        report = run.json(f"train iris.csv -o m.mkl --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks > 0
    assert report["objective"] == pytest.approx(MKLClassifier().fit(*iris).objective_, rel=2e-3)


def test_demo(run):
    report = run.json("demo")
    assert report["held_out_accuracy"] > 0.93
    assert report["duality_gap"] <= 1e-3
    assert sum(row["share"] for row in report["weights"]) == pytest.approx(1)
