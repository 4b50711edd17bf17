"""What release 0.2.0 stored gives the answers that it gave, and its stopped jobs go on."""

import json
import pickle
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl import convert, load
from tests.released import cases, cases_0_2
from tests.released.cases import stamps
from tests.released.cases_0_2 import answers, case, kernels_for_load
from tests.released.moved import load_as_if_moved

# The settings that do what the release's defaults did.
AS_RELEASED = {"normalize": "variance", "scale": "standard"}


@pytest.fixture
def fresh(tmp_path):
    """Another copy of the files, for a test that changes those of another."""
    with ZipFile(cases_0_2.ARCHIVE) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def assert_answers(model, X, expected):
    actual = answers(model, X)
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            size = np.abs(value).max(initial=1)
            assert_allclose(actual[name], value, atol=1e-4 * size, err_msg=name)
        else:
            assert actual[name] == value, name


def need_same_python(name, released):
    if "own" in name and list(sys.version_info[:2]) != released["python"]:
        pytest.skip("The release knew a user's class by its bytecode, which changes with Python.")


def assert_continued(estimator, job, optimum):
    """No other run has the times in the checkpoint's history."""
    assert estimator.stop_reason_ == "converged"
    assert estimator.history_["seconds"][: len(job["seconds"])].tolist() == job["seconds"]
    assert estimator.objective_ == pytest.approx(optimum["objective"], rel=3e-3)


@pytest.mark.parametrize("name", cases_0_2.MODELS)
def test_a_model_file_loads_and_saves_again(name, released_0_2, tmp_path):
    X, expected = case(name)[1][0], released_0_2["models"][name]["answers"]
    # A file holds the C that was chosen, as a parameter.
    expected = {key: value for key, value in expected.items() if key != "C_"}
    assert_answers(model := load(f"{name}.mkl", kernels_for_load(name)), X, expected)
    model.save(tmp_path / "again.mkl")
    assert_answers(load(tmp_path / "again.mkl", kernels_for_load(name)), X, expected)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", cases_0_2.MODELS)
def test_a_pickle_loads_and_is_a_whole_estimator(name, released_0_2, tmp_path):
    X, expected = case(name)[1][0], released_0_2["models"][name]["answers"]
    assert_answers(model := pickle.loads(Path(f"{name}.pickle").read_bytes()), X, expected)
    assert_answers(pickle.loads(pickle.dumps(model)), X, expected)
    model.save(tmp_path / "again.mkl")
    saved = load(tmp_path / "again.mkl", kernels_for_load(name))
    assert_answers(saved, X, {"predict": expected["predict"]})


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", cases_0_2.MODELS)
def test_a_pickle_would_load_after_every_class_has_moved(name, released_0_2):
    X, expected = case(name)[1][0], released_0_2["models"][name]["answers"]
    assert_answers(load_as_if_moved(f"{name}.pickle"), X, expected)


@pytest.mark.parametrize("name", cases_0_2.JOBS)
def test_a_checkpoint_exports_and_resumes(name, released_0_2):
    (estimator, data), job, workdir = case(name), released_0_2["jobs"][name], f"jobs/{name}"
    assert json.loads(cases.command("status", workdir, "--json")).items() >= job["status"].items()
    assert_answers(load(workdir, kernels_for_load(name)), data[0], job["early"])
    need_same_python(name, released_0_2)
    with pytest.warns(UserWarning, match="max_time"):
        estimator.set_params(workdir=workdir, n_jobs=1, max_time=0).fit(*data)
    assert_answers(estimator, data[0], job["early"])
    estimator.set_params(max_time=None).fit(*data)
    assert_continued(estimator, job, released_0_2["models"][name])


def test_a_job_with_a_class_on_each_worker_resumes(released_0_2):
    distributed = pytest.importorskip("distributed")
    (estimator, data), job = case("cluster"), released_0_2["cluster"]
    assert_answers(load("jobs/cluster"), data[0], job["early"])
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        estimator.set_params(workdir="jobs/cluster", n_jobs=1).fit(*data)
    assert_continued(estimator, job, job)
    # Each solve takes a working set. A warm start would keep the solves so far, and lose the sets.
    now = json.loads(cases.command("status", "jobs/cluster", "--json"))
    assert now["working_sets"] > now["svm_solves"] - job["status"]["working_sets"] / 2


@pytest.mark.parametrize("name", cases_0_2.SEARCHES)
def test_a_search_goes_on_from_its_journal(name, released_0_2):
    def entries(pattern):
        return list(Path("searches", name, "oocmkl-job", "stores", "search").glob(pattern))

    need_same_python(name, released_0_2)
    (estimator, data), expected = case(name), released_0_2["searches"][name]
    assert all(map(entries, ("*.values", "*.mkl", "*.job")))
    estimator.set_params(workdir=f"searches/{name}", n_jobs=1).fit(*data)
    # A search deletes the fits that it has used. Entries that it did not recognize would remain.
    assert entries("*.mkl") + entries("*.job") == []
    assert len(entries("*.values")) == expected["entries"]
    # Within the tolerance a held-out row may change sides, and so settle a near tie otherwise.
    results = estimator.cv_results_
    assert_allclose(results["mean_test_score"], expected["scores"], atol=0.021)
    scores = dict(zip(results["param_C"], expected["scores"], strict=True))
    assert scores[estimator.C_] >= scores[expected["C"]] - 0.011
    plain = case(name)[0].set_params(C=estimator.C_, **AS_RELEASED).fit(*data)
    assert estimator.objective_ == pytest.approx(plain.objective_, rel=3e-3)


def test_the_store_of_a_users_kernel_serves_a_fit(released_0_2):
    def blocks():
        return {stamp for path, stamp in stamps("kernels").items() if path.suffix != ".json"}

    need_same_python("own kernel", released_0_2)
    (estimator, data), before = case("own kernel"), blocks()
    estimator.set_params(store_dir="kernels", **AS_RELEASED).fit(*data)
    assert estimator.objective_ == pytest.approx(released_0_2["kernel store"], rel=3e-3)
    assert blocks() == before


def test_a_converted_store_with_dates_predicts_and_trains(released_0_2, tmp_path):
    expected, before, model = released_0_2["row store"], stamps("rows"), load("rows.mkl")
    for rows in ("rows", "dated.csv", convert("dated.csv", tmp_path / "again")):
        assert_answers(model, rows, expected["answers"])
    trained = case("calendar csv")[0].set_params(**AS_RELEASED).fit("rows")
    assert trained.objective_ == pytest.approx(expected["objective"], rel=3e-3)
    assert stamps("rows") == before


@pytest.mark.parametrize("name", ["own kernel", "own kernel on centres", "own regularizer"])
def test_a_resumed_job_notices_edits_that_the_release_did_not(
    name, released_0_2, fresh, monkeypatch
):
    need_same_python(name, released_0_2)
    estimator, data = case(name)
    estimator.set_params(workdir=fresh / "jobs" / name).fit(*data)
    for kind in (cases.Cauchy, cases.Squares):
        monkeypatch.setattr(kind, "gain", 2.0, raising=False)
    with pytest.raises(ValueError, match=r"this changed: (the kernels|regularizer)"):
        estimator.fit(*data)


def test_an_adopted_store_is_not_given_to_an_edited_kernel(released_0_2, fresh, monkeypatch):
    need_same_python("own kernel", released_0_2)
    estimator, data = case("own kernel")
    estimator.set_params(store_dir=fresh / "kernels").fit(*data)
    monkeypatch.setattr(cases.Cauchy, "gain", 2.0, raising=False)
    estimator.fit(*data)
    assert len(list(fresh.glob("kernels/*/kernels.zarr"))) == 2
