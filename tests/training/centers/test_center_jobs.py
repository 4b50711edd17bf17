"""Checkpoints, files, lazy input and memory of fits on centres."""

import pickle
import tracemalloc
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import zarr

from oocmkl import load
from oocmkl.kernels import RBF
from oocmkl.storage.archive import read_archive
from oocmkl.storage.checkpoint import read_status
from oocmkl.training.exact import pace
from oocmkl.training.job.run import Status
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import problem


def estimator(**changes):
    plain = {"scale": None, "normalize": None, "n_centers": 40, "n_jobs": 1}
    return MKLClassifier([RBF(gamma=[0.2, 1.0])], **plain | changes)


MOMENTS = {
    "on a sample": lambda status: status.sweep == 1,
    "in the middle of a thinned pass": lambda s: s.stage_rows == 750 and s.swept > 0,
    "in the middle of a whole pass": lambda s: s.gap < np.inf and s.swept > 0.4,
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_stopped_job_goes_on_where_it_was(streamed, stop_when, tmp_path, moment):
    X, y = problem("multiclass", n=1500)
    whole = estimator().fit(X, y)
    early = stop_when(estimator(workdir=tmp_path), X, y, MOMENTS[moment])
    assert early.stop_reason_ == "max_time" and np.isnan(early.duality_gap_)
    np.testing.assert_array_equal(load(tmp_path).predict(X), early.predict(X))
    assert read_status(tmp_path)["stage_rows"] > 0
    resumed = estimator(workdir=tmp_path).fit(X, y)
    assert resumed._profile["pass_pairs"] < whole._profile["pass_pairs"]
    assert resumed.objective_ == pytest.approx(whole.objective_, rel=1e-4)
    assert abs(resumed.n_svm_solves_ - whole.n_svm_solves_) <= 1


def test_a_job_resumes_under_another_budget_and_tolerance(dense, streamed, stop_when, tmp_path):
    X, y = problem(n=1500)
    stop_when(estimator(workdir=tmp_path), X, y, MOMENTS["in the middle of a whole pass"])
    for changes in {"memory": "32MiB", "n_jobs": 2}, {"tol": 1e-7}:
        dense(estimator(workdir=tmp_path, **changes).fit(X, y), X, y).assert_certified()
    assert "pass_pairs" not in estimator(workdir=tmp_path).fit(X, y)._profile


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"n_centers": 41}, "n_centers"),
        ({"loss": "squared_hinge"}, "loss"),
        ({"n_centers": None}, "n_centers"),
    ],
)
def test_another_job_is_refused(tmp_path, changes, named):
    X, y = problem()
    estimator(workdir=tmp_path).fit(X, y)
    with pytest.raises(ValueError, match=f"cannot resume.*{named}"):
        estimator(workdir=tmp_path, **changes).fit(X, y)
    with pytest.raises(ValueError, match=r"cannot resume.*labels"):
        estimator(workdir=tmp_path).fit(X, 1 - y)


def test_only_a_model_on_centres_needs_the_second_format(tmp_path):
    X, y = problem("multiclass")
    (model := estimator().fit(X, y)).save(tmp_path / "centres.mkl")
    estimator(n_centers=None).fit(X, y).save(tmp_path / "exact.mkl")
    read_archive(tmp_path / "exact.mkl", "model", 1)
    with pytest.raises(ValueError, match="version 2"):
        read_archive(tmp_path / "centres.mkl", "model", 1)
    for copy in load(tmp_path / "centres.mkl"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        np.testing.assert_array_equal(copy.centers_[1], model.centers_[1])
        assert copy.n_centers == 40 and not hasattr(copy, "dual_coef_")


def test_lazy_rows_labels_and_predictions(streamed, tmp_path):
    X, y = problem(n=700)
    weights = np.arange(700) % 3
    expected = estimator().fit(X, y, weights).decision_function(X)
    stored = zarr.create_array(tmp_path / "y", data=y, chunks=(256,))
    rows = da.from_array(X, chunks=(256, 4))
    model = estimator().fit(rows, stored, da.from_array(weights, chunks=300))
    np.testing.assert_allclose(model.decision_function(rows).compute(), expected, atol=1e-3)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN at row 70001"), (1e30, "row 70001")])
def test_a_bad_target_is_named_by_its_row(value, message):
    y = np.ones(80_000)
    y[70_001] = value
    with pytest.raises(ValueError, match=message):
        MKLRegressor(n_centers=5).fit(np.zeros((80_000, 1)), y)


def test_memory_does_not_grow_with_the_rows():
    peaks = []
    for n in 1000, 300_000, 700_000:  # The first loads the compiled code.
        X, y = problem(n=n)
        X, y, weights = X.astype(np.float32), y.astype(np.int8), np.ones(n, np.float32)
        tracemalloc.start()
        estimator(n_centers=16, memory="32MiB", tol=0.05).fit(X, y, weights)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 400_000 and peaks[2] < 32 << 20


def test_a_plan_gives_both_solvers_times_and_needs_no_memory_for_rows():
    X = np.broadcast_to(problem(n=1000)[0][:, :1], (1000, 3))
    y = np.arange(1000) % 2
    few = estimator().plan(X, y)
    many = estimator(memory="32MiB").plan(np.tile(X, (1000, 1)), np.tile(y, 1000))
    assert many.on_centers and many.centers == 40 and many.memory <= 32 << 20
    assert many.pass_seconds == pytest.approx(1000 * few.pass_seconds, rel=0.1)
    assert many.exact_seconds > 100 * many.centers_seconds > 0
    assert 'n_centers="auto"' in str(estimator(n_centers=None).plan(X, y))
    with pytest.raises(ValueError, match='n_centers="auto"'):
        estimator(n_centers=None, memory="32MiB").plan(np.tile(X, (1000, 1)), np.tile(y, 1000))


@pytest.mark.parametrize(("sweep_seconds", "warnings"), [(100, 0), (3000, 1)])
def test_a_long_exact_fit_says_so_early_and_once(monkeypatch, caplog, sweep_seconds, warnings):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pace, "time", clock)
    run = SimpleNamespace(status=lambda: Status(10**6, 4, sweep=1, swept=clock.now / sweep_seconds))
    watch = pace.LongFitWatch()
    for second in range(30):
        clock.now = second
        watch.look(run)
    assert caplog.text.count('n_centers="auto"') == warnings
