"""Fits and predictions keep to their budgets, down to the least that they accept."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from oocmkl import load
from oocmkl.solvers.dual.state import held_bytes
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.prepare.budget import MIB
from tests.plain import MKLClassifier

PROBLEMS = ["dense", "wide", "sparse", "multiclass", "product", "stored", "kernels", "text"]
PROBLEMS += ["pairs", "centres", "search", "calibration", "bins", "bin search"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_least_budget_holds(tmp_path):
    command = [sys.executable, Path(__file__).with_name("peak_memory.py"), tmp_path, *PROBLEMS]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    results = [json.loads(line) for line in lines]
    assert len(results) == 2 * len(PROBLEMS) and max(r["grew"] for r in results) > 5
    assert [r for r in results if r["grew"] > r["budget"]] == []


def test_a_budget_too_small_names_the_least_that_would_do(case):
    with pytest.raises(ValueError, match=r'least that would do is memory="(\d+)MiB"') as caught:
        case.fit(memory="1MiB")
    least = int(str(caught.value).split('"')[1].removesuffix("MiB"))
    case.assert_optimal(case.fit(memory=least * MIB))
    with pytest.raises(ValueError, match="too small"):
        case.fit(memory=(least - 1) * MIB)


@pytest.mark.parametrize(
    ("mib", "rows", "features", "row_bytes", "kernels"),
    [
        (256, 581_012, 54, 216, 5),
        (512, 208, 60, 240, 1_000_000),
        (256, 10_000, 1_400_000, 328, 4),
        (256, 300, 500_000, 2_000_000, 4),
    ],
)
def test_large_problems_are_accepted_and_refused_in_an_eighth(
    mib, rows, features, row_bytes, kernels
):
    sizes = (rows, features, row_bytes, kernels, 1, held_bytes(1, rows))
    assert ExactBudget.of(mib * MIB, *sizes).workspace > 8 * row_bytes
    with pytest.raises(ValueError, match="least that would do"):
        ExactBudget.of(mib * MIB // 8, *sizes)


def test_a_loaded_model_takes_its_budget_from_the_caller_or_the_machine(
    case, tmp_path, monkeypatch
):
    model = MKLClassifier(memory="8GiB", n_jobs=7).fit(case.X, case.y)
    model.save(tmp_path / "model")
    monkeypatch.setattr("oocmkl.runtime.budget.available_memory", lambda: 32 * MIB)
    for loaded in (load(tmp_path / "model"), load(tmp_path / "model", memory="16MiB")):
        np.testing.assert_array_equal(loaded.predict(case.X), model.predict(case.X))
    monkeypatch.setattr("oocmkl.runtime.budget.available_memory", lambda: 2 * MIB)
    with pytest.raises(ValueError, match="budget of 1 MiB is too small"):
        load(tmp_path / "model").predict(case.X)


@pytest.mark.parametrize("shared_weights", [False, True])
def test_a_thousand_classes_are_refused_at_once_with_the_amount(shared_weights):
    X, y = np.random.default_rng(0).normal(size=(2000, 2)), np.arange(2000) % 1000
    with pytest.raises(ValueError, match=r'least that would do is memory="8\dMiB"'):
        MKLClassifier(memory="64MiB", shared_weights=shared_weights).fit(X, y)
