import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import metrics

from oocmkl import load
from oocmkl.cli import main
from oocmkl.cli.process import printable
from oocmkl.model.calibration import Calibration


def test_labels_and_decisions_of_many_classes(run, iris):
    run("train iris.csv -o m.mkl")
    model, X = load("m.mkl"), iris[0]
    assert run("predict m.mkl iris.csv").stdout.splitlines() == model.predict(X).tolist()
    lines = run("predict m.mkl iris.csv --output decision --json").stdout.splitlines()
    table = pd.DataFrame(map(json.loads, lines))
    assert_allclose(table[model.classes_], model.decision_function(X), atol=1e-5)
    assert run("predict m.mkl iris.csv -o out.txt").stdout == ""
    assert Path("out.txt").read_text().split() == model.predict(X).tolist()


def test_scores_match_scikit_learn(run, tumours, diabetes):
    X, y = tumours
    run("train tumours.csv -C 0.3 -o m.mkl")
    model, report = load("m.mkl"), run.json("evaluate m.mkl tumours.csv")
    assert report == pytest.approx(
        {
            "rows": len(y),
            "accuracy": metrics.accuracy_score(y, model.predict(X)),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, model.predict(X)),
            "auc": metrics.roc_auc_score(y, model.decision_function(X)),
            "average_precision": metrics.average_precision_score(
                y == model.classes_[1], model.decision_function(X)
            ),
        }
    )
    run("train diabetes.csv -o m.mkl")
    r2 = run.json("evaluate m.mkl diabetes.csv")["r2"]
    assert r2 == pytest.approx(load("m.mkl").score(*diabetes))


def test_unknown_labels_are_named(run, iris):
    table = pd.read_csv("iris.csv")
    table[50:].to_csv("two.csv", index=False)
    table[:50].to_csv("other.csv", index=False)
    run("train two.csv -o m.mkl")
    result = run("evaluate m.mkl iris.csv --json")
    assert "'setosa'" in result.stderr
    assert 0.6 < json.loads(result.stdout)["accuracy"] <= 2 / 3
    assert "'setosa'" in run("evaluate m.mkl other.csv", 1).stderr


@pytest.mark.parametrize("data", ["tumours", "iris"])
def test_probabilities_on_held_out_rows(run, request, data):
    _, y = request.getfixturevalue(data)
    table = pd.read_csv(f"{data}.csv")
    table[::2].to_csv("train.csv", index=False)
    table[1::2].to_csv("test.csv", index=False)
    run("train train.csv --calibrate --normalize variance -o m.mkl")
    probabilities = run.numbers("predict m.mkl test.csv --output probability")
    assert_allclose(probabilities.sum(axis=1), 1, atol=1e-8)
    assert metrics.log_loss(y[1::2], probabilities) < 0.35
    assert run.json("inspect m.mkl")["probabilities"]
    most_probable = load("m.mkl").classes_[probabilities.argmax(axis=1)]
    assert run("predict m.mkl test.csv").stdout.split() == most_probable.astype(str).tolist()
    report = run.json("evaluate m.mkl test.csv")
    assert report["log_loss"] == pytest.approx(metrics.log_loss(y[1::2], probabilities), abs=1e-5)
    assert report["accuracy"] == pytest.approx(np.mean(most_probable == y[1::2]))


@pytest.mark.parametrize("n_tasks", [1, 4])
def test_calibration_recovers_known_probabilities(n_tasks):
    random = np.random.default_rng(0)
    values = random.normal(size=(20000, n_tasks))
    logits = 2.5 * values + np.linspace(-1, 0.5, n_tasks)
    truth = softmax(np.pad(logits, [(0, 0), (int(n_tasks == 1), 0)]), axis=1)
    codes = (truth.cumsum(axis=1) < random.random((len(values), 1))).sum(axis=1)
    calibration = Calibration.fit(values, codes, np.ones(len(codes)))
    assert_allclose(calibration.probabilities(values), truth, atol=0.03)


def test_calibration_of_separable_classes_keeps_some_doubt():
    values = np.repeat([[-1.0], [1.0]], 8, axis=0)
    calibration = Calibration.fit(values, np.repeat([0, 1], 8), np.ones(16))
    assert calibration.probabilities(values)[-1, 1] == pytest.approx(9 / 10, abs=1e-4)  # Platt's


def test_inspect_lists_the_weights_by_class(run, iris):
    run("train iris.csv -k rbf:gamma=0.1,1 -k linear -p inf -o m.mkl")
    report, model = run.json("inspect m.mkl"), load("m.mkl")
    assert report["p"] == "inf"
    table = pd.DataFrame(report["weights"]).pivot(index="class", columns="name", values="weight")
    assert_allclose(table[model.kernel_names_], model.kernel_weights_)
    assert "mean share" in run("inspect m.mkl --top 2").stdout


def test_a_label_with_a_line_break_stays_on_its_line(run, tumours):
    table = pd.read_csv("tumours.csv").replace("benign", "be\x1b[31m\nnign")
    table.to_csv("odd.csv", index=False)
    assert "\x1b" not in run("train odd.csv -o m.mkl").output
    assert len(run("predict m.mkl odd.csv").stdout.splitlines()) == len(table)


def test_csv_output_is_valid_and_holds_no_formula(run, iris):
    labels = {"setosa": 'a,"b"\nc', "versicolor": "=1+1", "virginica": "-1"}
    table = pd.read_csv("iris.csv").replace(labels)
    table.insert(0, "key", ["@SUM(A1)", "007", "NA", *(f"r {i}" for i in range(147))])
    table.to_csv("odd.csv", index=False)
    run("train odd.csv --id key -o m.mkl")
    model = load("m.mkl")
    assert model.feature_names_in_.tolist() == ["f0", "f1", "f2", "f3"]
    safe = [label.replace("=", "'=") for label in model.predict(iris[0])]
    for name, delimiter in (("p.csv", ","), ("p.TSV", "\t")):
        run(f"predict m.mkl odd.csv --id key -o {name}")
        with Path(name).open(newline="") as file:
            ids, predicted = zip(*csv.reader(file, delimiter=delimiter), strict=True)
        assert (list(ids), list(predicted)) == (["'@SUM(A1)", *table.key[1:]], safe)
    run("predict m.mkl odd.csv --output decision -o p.csv")
    assert_allclose(np.loadtxt("p.csv", delimiter=","), model.decision_function(iris[0]), atol=1e-5)
    first = json.loads(run("predict m.mkl odd.csv --id 0 --json").stdout.splitlines()[0])
    assert first == {"id": "@SUM(A1)", "prediction": labels["setosa"]}


def test_parts_patterns_and_standard_input(run, iris):
    table = pd.read_csv("iris.csv").assign(key=np.arange(150) + 2**60)
    Path("parts").mkdir()
    for i in range(3):
        table[50 * i : 50 * i + 50].to_parquet(f"parts/{i}.parquet")
    run("train parts --label target --id key -o m.mkl")
    predicted = load("m.mkl").predict(iris[0])
    expected = "".join(f"{i}\t{label}\n" for i, label in zip(table.key, predicted, strict=True))
    for data in ("parts/*.parquet", "parts/0.parquet parts/1.parquet parts/2.parquet"):
        assert run(f"predict m.mkl {data} --id key").stdout == expected
    piped = CliRunner().invoke(main, "predict m.mkl - --id key", table.to_csv(index=False))
    assert piped.stdout == expected
    assert "is an input" in run("predict m.mkl parts -o parts/1.parquet", 1).stderr
    assert "does not exist" in run("predict m.mkl absent.csv", 2).stderr
    assert "matches no data files" in run("predict m.mkl *.tsv", 1).stderr


@settings(derandomize=True, database=None)
@given(st.text())
def test_printable_text_is_one_line(text):
    assert printable(text).isprintable()
    assert printable(text) == text or not text.isprintable()
