"""The command line on centres, from a table with dates and text."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from oocmkl import load
from oocmkl.cli import main


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.uniform(0, 90, 1500), "D")
    frame = pd.DataFrame({"when": when, "shop": random.choice(["north", "south"], 1500)})
    frame["busy"] = np.where((when.hour >= 12) == (frame["shop"] == "north"), "yes", "no")
    frame[:1000].to_parquet(tmp_path / "train.parquet")
    frame[1000:].to_parquet(tmp_path / "test.parquet")
    return frame[1000:]


def test_a_model_learns_from_the_hour_of_a_date(table, tmp_path):
    model, job, test = tmp_path / "m.mkl", tmp_path / "job", tmp_path / "test.parquet"
    flags = "--centers", 200, "--workdir", job, "--out", model
    run("train", tmp_path / "train.parquet", *flags)
    assert json.loads(run("evaluate", model, test, "--json"))["accuracy"] > 0.85
    assert json.loads(run("status", job, "--json"))["state"] == "converged"
    assert "when" in run("inspect", model)
    printed = np.loadtxt(run("predict", model, test, "--output", "probability").splitlines())
    rows = table.drop(columns="busy")
    np.testing.assert_allclose(printed, load(job).predict_proba(rows), atol=1e-5)
    parts = (loaded := load(model)).view_contributions(rows)
    total = sum(parts.values()) + loaded.intercept_
    np.testing.assert_allclose(total, loaded.decision_function(rows), atol=1e-3)


def test_a_loss_names_the_task_and_asks_for_centres(table, tmp_path):
    flags = "--loss", "squared_hinge", "--json"
    plan = json.loads(run("plan", tmp_path / "train.parquet", *flags))
    assert plan["on_centers"] and plan["centers"] == 500
