"""Mistakes, early stops and signals."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from oocmkl import load
from oocmkl.solvers.spg.loop import Spg

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("absent.csv", 2, "absent.csv"),
        ("", 2, "--view"),
        ("iris.csv --label targit", 1, "'target'"),
        ("iris.csv -C -1", 1, "C must"),
        ("iris.csv --memory lots", 1, "512MiB"),
        ("iris.csv --memory 1KiB", 1, "budget"),
        ("iris.csv -k rfb", 1, "'rbf'"),
        ("iris.csv -k rbf:gama=1", 1, "gamma"),
        ("iris.csv -k rbf:gamma=wide", 1, "'wide'"),
        ("iris.csv -k rbf:features=9", 1, "column 9"),
        ("iris.csv -k precomputed", 1, "'source'"),
        ("iris.csv -k linear --combine product", 1, "Linear"),
        ("iris.csv --kernel-file iris.csv", 1, "TOML"),
        ("iris.csv --regularizer l1 -p 2", 2, "--regularizer"),
        ("iris.csv --class-weight setosa", 2, "LABEL=WEIGHT"),
        ("iris.csv --task regression", 1, "numbers"),
        ("iris.csv --task regression --calibrate", 2, "classification only"),
        ("latin.csv", 1, "--encoding"),
        ("iris.csv --encoding hex", 1, "Unknown encoding"),
        ("X.npy --label-file iris.csv", 1, "several columns"),
        ("X.npy", 1, "--label-file"),
        ("X.npy --label-file short.txt", 1, "150 rows"),
        ("X.npy --label-file stray.txt", 1, "'oops'"),
        ("--view a=iris.csv --label target", 2, "VIEW/COLUMN"),
        ("iris.csv -o absent/m.mkl", 1, "absent"),
        ("iris.csv -o iris.csv", 1, "is an input"),
    ],
)
def test_mistakes_in_training_name_their_cause(run, iris, arguments, code, words):
    np.save("X.npy", iris[0])
    Path("latin.csv").write_bytes("größe,y\n1,a\n2,b\n".encode("cp1252"))
    Path("short.txt").write_text("1\n2\n")
    Path("stray.txt").write_text("1\n2\n" * 74 + "oops\n1\n")
    Path("m.mkl").write_text("an earlier model")
    result = run(f"train -o m.mkl {arguments}", code)
    assert words in result.stderr
    assert "support vectors" not in result.output
    assert Path("m.mkl").read_text() == "an earlier model"


def test_mistakes_with_a_model_name_their_cause(run, iris, tumours):
    run("train tumours.csv -o m.mkl")
    Path("cut.mkl").write_bytes(Path("m.mkl").read_bytes()[:-100])
    assert "cut.mkl" in run("inspect cut.mkl", 1).stderr
    assert "iris.csv" in run("predict iris.csv m.mkl", 1).stderr
    assert "f5" in run("predict m.mkl iris.csv -o out.txt", 1).stderr
    assert not Path("out.txt").exists()
    assert "--calibrate" in run("predict m.mkl tumours.csv --output probability", 1).stderr
    assert "no oocmkl job" in run("status .", 1).stderr


def test_a_fault_of_the_system_names_its_path_and_remedy(run, iris, monkeypatch):
    def too_large(_):
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))

    monkeypatch.setattr(os, "fsync", too_large)
    message = run("train iris.csv -o m.mkl --quiet", 1).stderr
    assert "Error: m.mkl: File too large (raise the limit" in message


def signal_at_step(monkeypatch, number, at=2):
    step, count = Spg.step, iter(range(10**9))

    def interrupted(self):
        if next(count) == at:
            signal.raise_signal(number)
        step(self)

    monkeypatch.setattr(Spg, "step", interrupted)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_job_that_resumes(run, tumours, monkeypatch, number):
    before = signal.getsignal(number)
    whole = run.json("train tumours.csv -o whole.mkl")
    signal_at_step(monkeypatch, number)
    command = "train tumours.csv --workdir job -o m.mkl"
    assert run.json(command, 75)["stop_reason"] == "interrupted"
    status = run.json("status job --export early.mkl")
    assert (status["state"], status["running"]) == ("interrupted", False)
    assert load("early.mkl").score(*tumours) > 0.8
    assert run.json(command)["objective"] == pytest.approx(whole["objective"], rel=2e-3)
    assert signal.getsignal(number) is before


def test_ctrl_c_spares_an_earlier_model(run, tumours, monkeypatch):
    Path("m.mkl").write_text("an earlier model")
    signal_at_step(monkeypatch, signal.SIGINT)
    run("train tumours.csv -o m.mkl", 130)
    assert Path("m.mkl").read_text() == "an earlier model"
    assert load("m.mkl.partial").stop_reason_ == "interrupted"


@posix_only
def test_sigusr1_writes_a_checkpoint_and_goes_on(run, tumours, monkeypatch):
    from oocmkl.storage.checkpoint import Workdir

    save, saves = Workdir.save, []
    monkeypatch.setattr(
        Workdir, "save", lambda self, *a: saves.append(self.path.name) or save(self, *a)
    )
    run("train tumours.csv --workdir plain -o m.mkl")
    signal_at_step(monkeypatch, signal.SIGUSR1)
    assert run.json("train tumours.csv --workdir asked -o m.mkl")["stop_reason"] == "converged"
    assert saves.count("asked") == saves.count("plain") + 1


def test_a_time_limit_exits_with_75_only_if_the_job_can_resume(run, tumours):
    assert run.json("train tumours.csv --max-time 0 -o m.mkl", 130)["stop_reason"] == "max_time"
    command = "train tumours.csv --workdir job --calibrate -o m.mkl"
    run(f"{command} --max-time 0", 75)
    run("train tumours.csv --workdir job -o m.mkl")
    assert "no probabilities yet" in run(f"{command} --max-time 0", 75).stderr
    run(command)
    assert run.json("inspect m.mkl")["probabilities"]


@posix_only
def test_a_closed_pipe_is_quiet(run, tumours):
    run("train tumours.csv -o m.mkl")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "oocmkl", "predict", "m.mkl", "tumours.csv"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_training_does_not_wait_for_scikit_learn(tmp_path):
    (rows := tmp_path / "rows.csv").write_text("1,0\n2,0\n5,1\n6,1\n")
    command = [sys.executable, "-X", "importtime", "-m", "oocmkl", "train", rows, "--out"]
    result = subprocess.run(
        [*command, tmp_path / "m.mkl"], capture_output=True, text=True, check=True
    )
    assert "numba" in result.stderr
    assert "sklearn" not in result.stderr


def test_help_imports_nothing_heavy(run):
    command = [sys.executable, "-X", "importtime", "-m", "oocmkl", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--memory" in result.stdout
    assert "click" in result.stderr
    assert "numpy" not in result.stderr
