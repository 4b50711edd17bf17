"""The files in tests/fixtures/job, which an earlier version wrote, still open and resume."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from oocmkl import load
from oocmkl.storage.checkpoint import load_checkpoint, read_status, store_folder
from oocmkl.storage.rows.store import RowStore
from oocmkl.training.stored import BlockFunction


@pytest.fixture
def job(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/job", tmp_path / "job")


@pytest.fixture
def case(make_case, job):
    case, table = make_case(n=40), np.loadtxt(job / "data.csv", delimiter=",")
    case.X, case.y = table[:, :-1], table[:, -1].astype(int)
    return case


def test_the_checkpoint_exports_and_resumes(case, job):
    early = load(workdir := job / "workdir")
    assert read_status(workdir)["state"] == "max_time" and early.score(case.X, case.y) > 0.9
    model = case.fit(workdir=workdir)
    case.assert_optimal(model)
    assert model.history_["seconds"][0] == early.history_["seconds"][0]


def test_the_row_store_holds_the_rows_in_training_order(case, job):
    rows = RowStore(store_folder(job / "workdir", "rows-float32"))
    order = load_checkpoint(job / "workdir").arrays["user_rows"]
    np.testing.assert_array_equal(rows.read(0, case.n), case.X[order].astype(np.float32))


def test_the_kernel_store_serves_a_fit(case, job, monkeypatch):
    monkeypatch.setattr(BlockFunction, "__call__", lambda *_: pytest.fail("It was not reused."))
    case.assert_optimal(case.fit(store="always", store_dir=job / "kernels", C=5))
