"""On a cluster of separate processes, results are those of one process."""

import os
import signal
from unittest import mock

import dask.array
import joblib
import numpy as np
import psutil
import pytest
from sklearn.model_selection import GridSearchCV

from oocmkl import fit_path, load
from oocmkl.storage.checkpoint import load_checkpoint
from oocmkl.training.exact import cluster
from oocmkl.training.exact.cluster import ClusterRun
from oocmkl.training.exact.stored import BlockFunction
from oocmkl.training.prepare import budget
from tests.clusters import distributed, two_workers

LIMIT = 900 << 20


@pytest.fixture(scope="module")
def workers():
    with two_workers(LIMIT) as workers:
        yield workers


@pytest.fixture
def client(workers):
    """Active during the test, after which no worker may have passed its limit."""
    with distributed.Client(workers) as client:
        client.wait_for_workers(2)
        yield client
        peaks = client.run(lambda dask_worker: max(dask_worker.monitor.quantities["memory"]))
        assert max(peaks.values()) < LIMIT


@pytest.fixture
def classes(make_case):
    return make_case("multiclass", 600)


@pytest.fixture
def after_each_slice(monkeypatch):
    """Makes slices one step long, and takes a function of the count of those that came home."""
    receive = ClusterRun._receive

    def install(hook):
        count = 0

        def receive_then_hook(run, future):
            nonlocal count
            receive(run, future)
            hook(count := count + 1)

        monkeypatch.setattr(cluster, "LONGEST_SLICE", 0)
        monkeypatch.setattr(ClusterRun, "_receive", receive_then_hook)

    return install


def at_home(function):
    """Calls `function` as if there were no cluster."""
    with mock.patch.object(distributed, "default_client", side_effect=ValueError):
        return function()


def forbid_local_steps(after_each_step):
    after_each_step(lambda *_: pytest.fail("A class was trained at home."))


@pytest.mark.parametrize("on_disk", [False, True])
def test_workers_train_the_classes(client, classes, after_each_step, on_disk, request):
    expected = at_home(classes.fit)
    if on_disk:
        request.getfixturevalue("all_on_disk")
    forbid_local_steps(after_each_step)
    model = classes.fit()
    classes.assert_optimal(model)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-3)
    assert model.history_["gap"][-1] == model.duality_gap_
    np.testing.assert_allclose(model.kernel_weights_, expected.kernel_weights_, atol=0.05)


def test_workers_train_products_and_paths(client, classes, after_each_step):
    product = {"kernels": None, "combine": "product", "lam": 10.0}
    expected = at_home(lambda: classes.fit(**product))
    forbid_local_steps(after_each_step)
    assert classes.fit(**product).objective_ == pytest.approx(expected.objective_, rel=5e-3)
    for model in fit_path(classes.estimator(), classes.X, classes.y, C=[0.5, 2]):
        classes.assert_optimal(model)


def test_shared_weights_and_two_classes_stay_at_home(client, classes, case, monkeypatch):
    monkeypatch.delattr(ClusterRun, "step")
    case.assert_optimal(case.fit())
    assert np.ptp(classes.fit(shared_weights=True).kernel_weights_, axis=0).max() == 0


def test_workers_build_the_store(client, classes, tmp_path, monkeypatch):
    monkeypatch.setattr(BlockFunction, "__call__", lambda *_: pytest.fail("Computed at home."))
    classes.assert_optimal(classes.fit(store="always", store_dir=tmp_path))


def test_a_stopped_job_resumes_on_the_cluster_or_at_home(
    client, classes, tmp_path, after_each_slice, monkeypatch
):
    expected = classes.fit(tol=0.01)

    def interrupted_after(slices):
        after_each_slice(lambda count: count == slices and signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            classes.fit(workdir=tmp_path, tol=0.01)
        monkeypatch.undo()
        return [load_checkpoint(tmp_path).arrays[f"class{k}.svm.sweeps"] for k in range(3)]

    first = interrupted_after(9)
    assert load(tmp_path).score(classes.X, classes.y) > 0.8
    assert sum(interrupted_after(9)) > sum(first)
    resumed = classes.fit(workdir=tmp_path, tol=0.01)
    np.testing.assert_array_equal(resumed.dual_coef_, expected.dual_coef_)
    classes.assert_optimal(load(tmp_path))
    classes.assert_optimal(at_home(lambda: classes.fit(workdir=tmp_path, tol=3e-3)))
    classes.assert_optimal(classes.fit(workdir=tmp_path, tol=2e-3))


def test_max_time_calls_running_slices_home(client, make_case, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "HALT_SECONDS", 60)
    endless = make_case("multiclass", 20_000)
    with pytest.warns(UserWarning, match="max_time"):
        model = endless.fit(workdir=tmp_path, max_time=1.5, C=1000, tol=1e-5)
    assert not any(client.processing().values())
    assert load_checkpoint(tmp_path).header["layout"]["classes"][0] is not None
    np.testing.assert_array_equal(load(tmp_path).dual_coef_, model.dual_coef_)


def test_a_worker_too_small_for_a_class_is_named(client, classes, monkeypatch):
    monkeypatch.setattr(budget, "LEAST_FREE", LIMIT)
    with pytest.raises(ValueError, match="worker's memory_limit is 900 MiB"):
        classes.fit(memory=2 * LIMIT)


def test_predictions_on_a_dask_array_are_lazy(client, classes):
    model = at_home(classes.fit)
    X = dask.array.from_array(classes.X, chunks=((250, 0, 350), (2, 1)))
    labels, values = model.predict(X), model.decision_function(X)
    assert isinstance(labels, dask.array.Array) and values.shape == (600, 3)
    np.testing.assert_allclose(values.compute(), model.decision_function(classes.X), atol=1e-4)
    np.testing.assert_array_equal(labels.compute(), model.predict(classes.X))


def test_a_search_runs_its_points_on_the_workers(client, classes):
    def score(model, *_):
        return {"objective": model.objective_, "process": os.getpid()}

    def search():
        estimator, grid = classes.estimator(n_jobs=None), {"C": [0.5, 2]}
        fitted = GridSearchCV(estimator, grid, cv=2, n_jobs=2, scoring=score, refit=False)
        return fitted.fit(classes.X, classes.y).cv_results_

    with joblib.parallel_config("sequential"):
        expected = at_home(search)
    with distributed.get_task_stream() as stream, joblib.parallel_config("dask"):
        found = search()
    assert stream.data and not any("run_slice" in str(task["key"]) for task in stream.data)
    assert set(found["split0_test_process"]) <= set(client.run(os.getpid).values())
    name = "mean_test_objective"
    np.testing.assert_allclose(found[name], expected[name], rtol=1e-3)


def test_a_fit_on_a_worker_takes_its_budget_from_the_limit(client, case):
    for memory in (None, "100GiB"):
        plan = client.submit(case.estimator(memory=memory).plan, case.X, case.y).result()
        assert plan.memory_budget < LIMIT / 2


def test_killed_workers_change_nothing(client, classes, after_each_slice):
    expected, before = classes.fit(tol=0.01), client.run(os.getpid)

    def kill(count):
        for pid in before.values() if count == 10 else ():
            psutil.Process(pid).kill()

    after_each_slice(kill)
    np.testing.assert_array_equal(classes.fit(tol=0.01).dual_coef_, expected.dual_coef_)
    client.wait_for_workers(2)
    assert not set(client.run(os.getpid).values()) & set(before.values())
