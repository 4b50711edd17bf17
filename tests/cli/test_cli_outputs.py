"""What the commands leave in the files that they write."""

import bz2
import errno
import gzip
import json
import lzma
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from oocmkl import load
from oocmkl.cli import predicting
from oocmkl.data import input as data_input
from oocmkl.solvers.spg.loop import Spg


def disk_full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def in_second_fit(patch, event):
    step, solvers = Spg.step, []

    def interrupted(self):
        if not any(self is solver for solver in solvers):
            solvers.append(self)
            if len(solvers) == 2:
                event()
        return step(self)

    patch.setattr(Spg, "step", interrupted)


@pytest.mark.parametrize(("flags", "code"), [("", 130), ("--workdir job", 75), ("-C auto", 130)])
def test_a_time_limit_spares_the_model_until_a_run_finishes(run, tumours, flags, code):
    Path("m.mkl").write_text("earlier")
    command = f"train tumours.csv -k rbf:gamma=0.1,1 -o m.mkl {flags}"
    assert run.json(f"{command} --max-time 0", code)["model"] == "m.mkl.partial"
    assert Path("m.mkl").read_text() == "earlier"
    assert load("m.mkl.partial").stop_reason_ == "max_time"
    run(command)
    assert load("m.mkl").stop_reason_ == "converged"
    assert not Path("m.mkl.partial").exists()


@pytest.mark.parametrize("flags", ["--calibrate", "-C auto"])
@pytest.mark.parametrize(
    ("event", "code"), [(lambda: signal.raise_signal(signal.SIGTERM), 130), (disk_full, 1)]
)
def test_a_stop_in_a_later_fit_spares_the_model(run, tumours, monkeypatch, flags, event, code):
    Path("m.mkl").write_text("earlier")
    in_second_fit(monkeypatch, event)
    run(f"train tumours.csv --threads 1 -o m.mkl {flags}", code)
    assert Path("m.mkl").read_text() == "earlier"
    if flags == "--calibrate":
        assert load("m.mkl.partial").score(*tumours) > 0.8


def test_an_unfinished_export_spares_only_a_finished_model(run, tumours):
    run("train tumours.csv -o m.mkl")
    finished = Path("m.mkl").read_bytes()
    run("train tumours.csv --workdir job --max-time 0 -o other.mkl", 75)
    assert not Path("other.mkl").exists()
    assert run.json("status job --export m.mkl", 75)["model"] == "m.mkl.partial"
    assert Path("m.mkl").read_bytes() == finished
    for _ in range(2):
        assert run.json("status job --export early.mkl")["model"] == "early.mkl"


def test_a_full_disk_spares_an_earlier_picture(run, iris, monkeypatch):
    backend = pytest.importorskip("matplotlib.backends.backend_svg")
    run("train iris.csv -o m.mkl")
    Path("w.svg").write_text("earlier")
    monkeypatch.setattr(backend.RendererSVG, "finalize", disk_full)
    run("plot weights m.mkl -o w.svg", 1)
    assert Path("w.svg").read_text() == "earlier"


def test_predictions_have_the_format_of_their_name(run, iris, monkeypatch):
    run("train iris.csv --calibrate -o m.mkl")
    monkeypatch.setattr(predicting, "PRINTED_AT_ONCE", 20)
    model, table = load("m.mkl"), pd.read_csv("iris.csv").drop(columns="target")
    labels, probabilities = model.predict(table).tolist(), model.predict_proba(table)
    table.assign(key=[f"{row:03}" for row in range(150)]).to_csv("new.csv", index=False)
    for name in "p.parquet --id key", "p.npy", "p.jsonl", "p.csv.gz", "p.tsv.bz2", "p.xz":
        run(f"predict m.mkl new.csv -o {name}")
    for name in "q.parquet", "q.npy":
        run(f"predict m.mkl new.csv --output probability -o {name}")
    keys = [f"{row:03}" for row in range(150)]
    assert pq.read_table("p.parquet").to_pydict() == {"id": keys, "prediction": labels}
    assert pq.ParquetFile("p.parquet").num_row_groups > 1
    assert np.load("p.npy").tolist() == labels
    assert [*map(json.loads, Path("p.jsonl").read_text().splitlines())] == labels
    for module, name in (gzip, "p.csv.gz"), (bz2, "p.tsv.bz2"), (lzma, "p.xz"):
        assert module.decompress(Path(name).read_bytes()).decode().split() == labels
    columns = pd.read_parquet("q.parquet")
    assert list(columns) == [f"probability_{label}" for label in model.classes_]
    np.testing.assert_allclose(columns, probabilities, atol=1e-5)
    np.testing.assert_array_equal(np.load("q.npy"), columns)


def test_a_regression_is_written_as_numbers(run, diabetes):
    run("train diabetes.csv -o m.mkl")
    run("predict m.mkl diabetes.csv -o p.parquet")
    printed = run.numbers("predict m.mkl diabetes.csv")
    np.testing.assert_allclose(pd.read_parquet("p.parquet")["prediction"], printed, rtol=1e-8)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict -o p.xlsx", "as .xlsx"),
        ("predict -o p.ARFF.gz", "as .arff.gz"),
        ("predict -o p.parquet.gz", "as .parquet.gz"),
        ("predict -o p.parquet --json", "--json does not write .parquet"),
        ("predict -o p.npy --id f0", "no place for --id"),
        ("kernel-matrix -o p.csv", "as .csv"),
    ],
)
def test_a_name_of_another_format_is_refused(run, iris, command, cause):
    Path("m.mkl").touch()
    assert cause in run(f"{command} m.mkl iris.csv", 1).stderr
    assert not list(Path().glob("p.*"))


@pytest.mark.parametrize("flag", ["-C 0", "--epsilon 0"])
def test_one_class_refuses_a_setting_of_zero(run, iris, flag):
    assert "needs labels" in run(f"train iris.csv --nu 0.1 {flag} -o m.mkl", 2).stderr


@pytest.mark.parametrize("flag", ["", "-C auto", "-k auto", "--calibrate"])
def test_only_a_single_fit_leaves_its_table_on_the_cluster(run, iris, monkeypatch, flag):
    def refuse(cause):
        def opener(*_, **__):
            raise ValueError(cause)

        return opener

    monkeypatch.setattr(data_input, "open_remote", refuse("on the workers"))
    monkeypatch.setattr(data_input, "open_training", refuse("in the caller"))
    message = run(f"train iris.csv --centers 20 {flag} -o m.mkl", 1).stderr
    assert ("on the workers" if flag in ("", "-k auto") else "in the caller") in message


def test_each_view_can_name_its_identifiers(run, iris):
    table = pd.read_csv("iris.csv").assign(key=[f"r{row}" for row in range(150)])
    table[["key", "f0", "f1", "target"]].to_csv("a.csv", index=False)
    table[["key", "f2", "f3"]].to_csv("b.csv", index=False)
    views = "--view a=a.csv --view b=b.csv --id a/key --id b/key"
    assert run.json(f"train {views} --label a/target -o m.mkl")["features"] == 4
    assert run(f"predict m.mkl {views}").stdout.startswith("r0\tsetosa\n")
    assert "two --id" in run(f"predict m.mkl {views} --id b/f2", 2).stderr
    assert "one --id" in run("train a.csv --id key --id f0 -o m.mkl", 2).stderr


def test_rows_without_a_label_are_not_counted(run, iris):
    table = pd.read_csv("iris.csv")
    table.assign(target=table.target.mask(table.index % 10 == 3)).to_csv("gaps.csv", index=False)
    assert run.json("train iris.csv --validation gaps.csv -o m.mkl")["validation_rows"] == 135
    assert run.json("evaluate m.mkl gaps.csv")["rows"] == 135
