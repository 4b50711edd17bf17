"""Every command on binned kernels."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from oocmkl import load
from oocmkl.cli import main

NAMED = "-k binned:features=f2,f3:bins=4,none:scale=2 -k binned:features=f0:name=sepal"


def test_named_kernels_are_inspected_and_give_their_bins(run, iris):
    run(f"train iris.csv {NAMED} -o m.mkl")
    model, report = load("m.mkl"), run.json("inspect m.mkl")
    assert (model.kernels_[0].bins, model.kernels_[0].scale) == ([4, None], 2)
    sizes = dict(zip(model.kernel_names_, (c.shape[1] for c in model.bin_coef_), strict=True))
    assert {row["name"]: row["bins"] for row in report["weights"]} == sizes
    assert report["bins"] == sum(sizes.values())
    assert "support_vectors" not in report
    np.testing.assert_array_equal(
        run.numbers("predict m.mkl iris.csv --output bins"), model.bin_indices("iris.csv")
    )
    run("predict m.mkl iris.csv --output bins -o b.npy")
    assert np.load("b.npy").dtype == np.int32
    for charset, name in ("utf-8", "f2 \N{MULTIPLICATION SIGN} f3"), ("cp437", "f2 x f3"):
        assert name in CliRunner(charset).invoke(main, ["inspect", "m.mkl"]).stdout


def test_the_other_commands_serve_a_search(run, iris):
    run("train iris.csv -k binned --workdir job -o m.mkl")
    assert run.json("status job")["held_out"]
    assert "bins" in run("status job --export e.mkl").stdout
    assert run.json("evaluate e.mkl iris.csv")["accuracy"] > 0.9
    assert run.json("plan iris.csv -k binned")["on_bins"]
    assert run.json("cross-validate iris.csv -k binned --folds 2")["accuracy"] > 0.8
    assert run.json("importance m.mkl iris.csv")["views"][0]["name"] in ("f2", "f3")
    parts = run.json("contributions m.mkl iris.csv --row 7")
    total = sum(row["contribution"] for row in parts["contributions"]) + sum(parts["intercept"])
    decisions = run.numbers("predict m.mkl iris.csv --output decision")
    assert total == pytest.approx(decisions[7].sum())
    run("inspect m.mkl --by view")
    run("kernel-matrix m.mkl iris.csv -o K.npy")
    assert np.linalg.eigvalsh(np.load("K.npy")).min() > -1e-9


@pytest.mark.parametrize(
    "line",
    [
        "weights m.mkl",
        "convergence m.mkl",
        "contributions m.mkl iris.csv",
        f"path iris.csv {NAMED}",
    ],
)
def test_pictures(run, iris, line):
    pytest.importorskip("matplotlib")
    run(f"train iris.csv {NAMED} -o m.mkl")
    run(f"plot {line} -o p.svg")
    assert "<svg" in Path("p.svg").read_text("utf-8")


def test_what_cannot_work_is_refused(run, iris):
    assert "Name no more" in run("train iris.csv -k binned -k rbf -o m.mkl", 2).stderr
    assert "'bins'" in run("train iris.csv -k binned:bins=many -o m.mkl", 1).stderr
    run("train iris.csv -k linear -o m.mkl")
    assert "-k binned" in run("predict m.mkl iris.csv --output bins", 1).stderr
