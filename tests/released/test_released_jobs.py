"""Jobs that release 0.1.0 left go on from where they were, and its stores are used as they are.

Other processors round differently, so counts show that no work was lost, and not equal bits.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from oocmkl import MKLClassifier, convert, load
from tests.released import cases
from tests.released.cases import stamps

# A warm start from a checkpoint's coefficients would set these back.
PROGRESS = ("sweep", "swept", "working_sets", "svm_solves", "support_vectors", "gap", "objective")


def status(workdir):
    return json.loads(cases.command("status", str(workdir), "--json"))


def assert_same_progress(workdir, before):
    now = status(workdir)
    assert {key: now[key] for key in PROGRESS} == pytest.approx({k: before[k] for k in PROGRESS})


def assert_goes_on(estimator, data, before):
    stores = stamps(folder := Path(estimator.workdir, "oocmkl-job", "stores"))
    with pytest.warns(UserWarning, match="max_time"):
        estimator.set_params(max_time=0).fit(*data)
    assert_same_progress(estimator.workdir, before)
    assert estimator.set_params(max_time=None).fit(*data).stop_reason_ == "converged"
    assert stamps(folder) == stores


@pytest.mark.parametrize("name", cases.JOBS)
def test_a_checkpoint_exports_and_resumes(name, released):
    estimator, X, y = cases.case(*cases.JOBS[name])
    expected, workdir = released["jobs"][name], f"jobs/{name}"
    assert status(workdir).items() >= expected["status"].items()
    early = load(workdir, estimator.kernels)
    assert_allclose(cases.outputs(early, X)[:20], expected["values"], atol=1e-4)
    if name.startswith("own") and list(sys.version_info[:2]) != released["python"]:
        pytest.skip("A user's class is known by its bytecode, which changes with Python.")
    assert_goes_on(estimator.set_params(workdir=workdir, n_jobs=1), (X, y), expected["status"])
    assert estimator.objective_ == pytest.approx(expected["objective"], rel=3e-3)


def test_a_job_goes_on_without_the_class_that_has_no_weight(released):
    (estimator, *data), expected = cases.with_weightless_class(), released["jobs"]["weightless"]
    estimator.set_params(workdir="jobs/weightless", n_jobs=1)
    assert_goes_on(estimator, data, expected["status"])
    assert estimator.classes_.tolist() == ["low", "top"]
    assert estimator.objective_ == pytest.approx(expected["objective"], rel=3e-3)


def test_a_cluster_checkpoint_resumes_on_a_cluster(released):
    distributed = pytest.importorskip("distributed")
    estimator, X, y = cases.case("multiclass product", 100)
    expected = released["jobs"]["cluster"]
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        estimator.set_params(workdir="jobs/cluster", n_jobs=1).fit(X, y)
    assert estimator.objective_ == pytest.approx(expected["objective"], rel=3e-3)
    # Each solve takes a working set. A warm start would keep the solves so far, and lose the sets.
    now, lost = status("jobs/cluster"), expected["status"]["working_sets"]
    assert now["working_sets"] > now["svm_solves"] - lost / 2


def test_the_command_line_resumes_a_job_on_a_file_with_gaps(released):
    line = "train classes.csv --workdir jobs/file --out resumed.mkl --json"
    cases.command(*line.split(), "--max-time", "0", code=75)
    assert_same_progress("jobs/file", released["jobs"]["file"]["status"])
    assert json.loads(cases.command(*line.split()))["stop_reason"] == "converged"


def test_a_job_does_not_convert_its_input_again(released):
    # The file keeps its size and date. Were it parsed again, the job would refuse the new label.
    with cases.wide_file(flip_last_label=True) as (estimator, path):
        assert_goes_on(estimator, [path], released["jobs"]["converted input"]["status"])


@pytest.mark.parametrize("name", cases.KERNEL_STORES)
def test_a_kernel_store_serves_a_fit(name, released):
    estimator, X, y = cases.case(name)
    before = stamps(folder := f"kernels/{name}")
    estimator.set_params(store="always", store_dir=folder).fit(X, y)
    assert estimator.objective_ == pytest.approx(released["kernel stores"][name], rel=3e-3)
    assert stamps(folder) == before


@pytest.mark.parametrize("file", ["classes.csv", "small.svm"])
def test_a_converted_store_predicts_and_trains(file, released, tmp_path):
    expected, before = released["row stores"][file], stamps(store := f"rows/{file}")
    model = load(f"{store}.mkl")
    for rows in (store, file, convert(file, tmp_path / "again")):
        assert_allclose(model.decision_function(rows), expected["values"], atol=1e-4)
    trained = MKLClassifier().fit(store)
    assert (trained.predict(store) == model.predict(store)).mean() > 0.8
    assert stamps(store) == before


def test_a_parameter_that_the_release_did_not_know_counts_as_a_change(released, tmp_path):
    estimator, X, y = cases.case("binary", 700)
    shutil.copytree("jobs/mid-pass", old := tmp_path / "old")
    with pytest.raises(ValueError, match="this changed: step"):
        estimator.set_params(workdir=old, step="published").fit(X, y)
    estimator.set_params(workdir=tmp_path / "new").fit(X[:50], y[:50])
    with pytest.raises(ValueError, match="this changed: step"):
        estimator.set_params(step="auto").fit(X[:50], y[:50])
