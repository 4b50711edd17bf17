"""Fits on centres whose rows are read by a cluster of separate processes."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import contextmanager

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from click.testing import CliRunner

from oocmkl import DataFile, convert, load
from oocmkl.cli.commands import main
from oocmkl.data.partitions import Partitions
from oocmkl.kernels import RBF, Polynomial
from oocmkl.runtime import executor
from oocmkl.storage.checkpoint import load_checkpoint
from oocmkl.training.centers import cluster_design, design
from oocmkl.training.centers.cluster_design import ClusterDesign
from oocmkl.training.cluster import placement
from tests.clusters import distributed, two_workers
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import problem
from tests.traffic import bytes_received, count_traffic

LIMIT = 900 << 20
ROWS = 1500


@pytest.fixture(scope="module")
def workers():
    with two_workers(LIMIT) as workers:
        yield workers


@pytest.fixture
def client(workers, streamed, monkeypatch):
    """Not the default one. After the test, no worker may have passed its limit."""
    monkeypatch.setattr(placement, "FEWEST_BLOCKS", 4)
    monkeypatch.setattr(placement, "BLOCKS_PER_THREAD", 1)
    with distributed.Client(workers, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client
        peaks = client.run(lambda dask_worker: max(dask_worker.monitor.quantities["memory"]))
        assert max(peaks.values()) < LIMIT


@contextmanager
def on(client):
    """The cluster is active, and this process may neither pass over the rows nor decode them."""

    def refuse(*_):
        pytest.fail("The caller read the rows.")

    with pytest.MonkeyPatch.context() as patch, client.as_current():
        patch.setattr(design.StreamedDesign, "advance", refuse)
        patch.setattr(Partitions, "__getitem__", refuse)
        yield


@pytest.fixture
def in_mid_pass(monkeypatch):
    """Makes passes of many steps, and takes a function to call once within one on all rows."""
    monkeypatch.setattr(executor, "BLOCKS_PER_SUM", 2)
    monkeypatch.setattr(cluster_design, "TASK_SECONDS", 3e-6)
    advance, events = ClusterDesign.advance, []

    def advance_after_event(self, n_rows, done, *rest):
        if events and n_rows == self.n_rows and done > 0:
            events.pop()()
        return advance(self, n_rows, done, *rest)

    monkeypatch.setattr(ClusterDesign, "advance", advance_after_event)
    yield events.append
    assert not events


def estimator(kind=MKLClassifier, **changes):
    plain = {"scale": None, "normalize": None, "n_centers": 40, "n_jobs": 1, "tol": 1e-2}
    return kind(**{"kernels": [RBF(gamma=[0.2, 1.0])]} | plain | changes)


def assert_alike(shared, local):
    assert shared.stop_reason_ == "converged"
    for ours, theirs in zip(shared.centers_, local.centers_, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert shared.objective_ == pytest.approx(local.objective_, rel=local.tol)


def saved(folder, name, values):
    np.save(folder / name, values)
    return folder / name


def mapped(folder, *arrays):
    return [np.load(saved(folder, f"{i}.npy", a), mmap_mode="r") for i, a in enumerate(arrays)]


def stored(folder, *arrays):
    chunks = [(400, *array.shape[1:]) for array in arrays]
    return [
        zarr.create_array(folder / f"{i}.zarr", data=array, chunks=chunks[i])
        for i, array in enumerate(arrays)
    ]


FORMS = {
    "in memory": lambda folder, X, y, w: (scipy.sparse.csr_array(X), y, w),
    "npy": lambda folder, X, y, w: (saved(folder, "X.npy", X), *mapped(folder, y, w)),
    "zarr": stored,
    "dask on zarr": lambda *given: [da.from_zarr(array) + 0 for array in stored(*given)],
    "dask in memory": lambda folder, X, y, w: (
        da.from_array(X, (400, 2)),
        da.from_array(y, 700),
        w,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_workers_find_the_optimum_of_the_local_fit(client, dense, tmp_path, form):
    X, y = problem("multiclass", n=ROWS)
    weights = np.arange(ROWS) % 3 * (np.arange(ROWS) >= 400)  # The first shard has none.
    given = FORMS[form](tmp_path, X, y, weights)
    local = estimator().fit(*given)
    with on(client):
        shared = estimator().fit(*given)
    assert_alike(shared, local)
    dense(shared, X, y, weights).assert_certified()


def test_scaling_and_traces_are_those_of_all_rows(client):
    X, y = problem("regression", n=ROWS)
    X = X * [1, 10, 100, 0] + np.linspace(1e6, 1e6 + 5, ROWS)[:, None]
    weights = 1 + np.arange(ROWS) % 2
    model = estimator(MKLRegressor, kernels=[Polynomial(2)], scale="auto", normalize="trace")
    with on(client):
        description = model.fit(X, y + 50, weights)._model.description
    mean = np.average(X, 0, weights)
    deviation = np.sqrt(np.average((X - mean) ** 2, 0, weights))
    np.testing.assert_allclose(description.scaler.offset, mean, rtol=1e-12)
    np.testing.assert_allclose(1 / description.scaler.factor, deviation, rtol=1e-8)
    parameters = description.catalogue.bank
    squares = (((X - mean) / deviation) ** 2).sum(axis=1)
    trace = ((parameters.gain[0] * squares + parameters.offset[0]) ** 2).sum()
    assert 1 / description.scales[0] == pytest.approx(trace, rel=1e-4)
    assert model.predict(X).mean() == pytest.approx(y.mean() + 50, abs=0.2)


def test_views_that_some_rows_lack(client):
    X, y = problem(n=ROWS)
    X[::5, 2:] = np.nan
    views = {"always": X[:, :2], "often": da.from_array(X[:, 2:], (400, 2))}
    settings = {"kernels": None, "scale": "auto", "missing_views": "skip"}
    local = estimator(**settings).fit(views, y)
    with on(client):
        assert_alike(estimator(**settings).fit(views, y), local)


def table():
    """Its last rows have a category, and the only times of day, that the others lack."""
    X, y = problem(n=ROWS)
    random, rows = np.random.default_rng(0), np.arange(ROWS)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=ROWS), "D")
    return pd.DataFrame(
        {
            "a": np.where(rows % 7, X[:, 0], np.nan),
            "b": X[:, 1],
            "city": np.where(rows > 1400, "Oslo", random.choice(["Rome", "Lima", None], ROWS)),
            "serial": [f"row {row}" for row in rows],
            "when": days + pd.to_timedelta((rows > 1300) * (rows % 24), "h"),
            "spelled": days.strftime("%d/%m/%Y"),
            "weight": 1.0 + rows % 2,
            "late": np.where(y > 0, "yes", "no"),
        }
    )


def as_parquet(folder):
    for year, rows in enumerate((slice(900), slice(900, None)), 2020):
        (part := folder / "table" / f"year={year}").mkdir(parents=True)
        table()[rows].to_parquet(part / "part.parquet", row_group_size=500, index=False)
    return (DataFile(folder / "table", label="late", weight="weight"),)


def as_frame(folder):
    frame = dd.from_pandas(table(), npartitions=3)
    return frame.drop(columns=["late", "weight"]), frame["late"], frame["weight"]


def as_store(folder):
    return (convert(*as_parquet(folder), folder / "store"),)


@pytest.mark.parametrize("form", [as_parquet, as_frame, as_store])
def test_a_table_is_encoded_as_at_home_and_its_job_resumes_there(client, tmp_path, form):
    given, settings = form(tmp_path), {"kernels": None, "scale": "auto"}
    local = estimator(**settings).fit(*given)
    with on(client):
        shared = estimator(**settings, workdir=tmp_path / "job").fit(*given)
    schemas = [model._model.description.schema for model in (shared, local)]
    assert schemas[0].feature_names() == schemas[1].feature_names()
    assert {"city=Oslo", "city=(missing)", "when:hour"} <= set(schemas[0].feature_names())
    assert schemas[0].layouts[0].day_first and list(shared.classes_) == ["no", "yes"]
    assert schemas[0].layouts[0].fills[0] == pytest.approx(table()["a"].mean())
    assert_alike(shared, local)
    assert not list((tmp_path / "job").rglob("text-*"))
    resumed = estimator(**settings, workdir=tmp_path / "job").fit(*given)
    assert "pass_pairs" not in resumed._profile


def test_the_command_trains_on_parquet_files_in_place(client, workers, tmp_path):
    (file,) = as_parquet(tmp_path)
    words = f"train {file.path} --label late --weight weight --centers 40 --tol 0.01 --quiet"
    words += " --scale standard --normalize variance"
    more = ["--out", str(tmp_path / "m.mkl"), "--scheduler", workers.scheduler_address]
    with on(client):
        result = CliRunner().invoke(main, [*words.split(), *more])
    assert result.exit_code == 0, result.output
    local = MKLClassifier(n_centers=40, tol=0.01).fit(file)
    assert load(tmp_path / "m.mkl").objective_ == pytest.approx(local.objective_, rel=0.01)


@pytest.mark.parametrize(
    ("place", "message"),
    [(0, "NaN at row 1234, column 0"), (1, "NaN at row 1234"), (2, "row 1234 has nan")],
)
def test_a_bad_value_is_named_by_its_row(client, place, message):
    given = [*problem("regression", n=ROWS), np.ones(ROWS)]
    given[place][1234] = np.nan
    with on(client), pytest.raises(ValueError, match=message):
        estimator(MKLRegressor).fit(*given)


def test_a_partition_too_large_for_a_worker_is_refused(client):
    X, y = da.zeros((10**8, 2), chunks=(5 * 10**7, 2)), da.zeros(10**8, chunks=5 * 10**7)
    with on(client), pytest.raises(ValueError, match="memory_limit is 900 MiB"):
        estimator().fit(X, y)


def test_rows_that_workers_cannot_read_are_sent_or_stay_at_home(
    client, tmp_path, caplog, monkeypatch
):
    X, y = problem(n=ROWS)
    local, (ours,) = estimator().fit(X, y), mapped(tmp_path, X)
    saved(tmp_path, "other.npy", -X).replace(ours.filename)
    with on(client):
        assert_alike(estimator().fit(ours, y), local)
    X, y = np.tile(X, (700, 1)), np.tile(y, 700)
    monkeypatch.setattr(design, "LEAST_BLOCK", 50_000)
    with client.as_current():
        model = estimator(memory="32MiB", n_centers=4, tol=0.5).fit(X, y)
    assert model.stop_reason_ == "converged" and "without the cluster" in caplog.text


def test_the_bytes_of_a_pass_do_not_grow_with_the_rows_in_a_block(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_design, "TASK_SECONDS", 0)  # Each chunk is a block.
    count_traffic(client)
    advance, passes = ClusterDesign.advance, {}

    def counted(self, n_rows, *rest):
        before, found = bytes_received(client), advance(self, n_rows, *rest)
        if n_rows == self.n_rows:
            passes.setdefault(n_rows, []).append(bytes_received(client) - before)
        return found

    monkeypatch.setattr(ClusterDesign, "advance", counted)
    for n in ROWS, 100 * ROWS:
        X, y = problem(n=n)
        X = zarr.create_array(tmp_path / str(n), data=X, chunks=(n // 4, X.shape[1]))
        with on(client):
            estimator(tol=1e-3).fit(X, *mapped(tmp_path, y))
    few, many = (min(sizes) for sizes in passes.values())
    assert 0 < many < 1.5 * few < X.nbytes / 20


def test_a_worker_that_dies_or_joins_changes_nothing(client, workers, in_mid_pass, tmp_path):
    X, y = problem(n=ROWS)
    given = saved(tmp_path, "X.npy", X), y  # One is read in place, and one is sent.
    before = client.run(os.getpid)

    def replace_both():
        """Their nannies start others, which have none of the fit's data."""
        for pid in before.values():
            os.kill(pid, signal.SIGKILL)

    with on(client):
        calm = estimator().fit(*given)
        in_mid_pass(replace_both)
        shaken = estimator().fit(*given)
    assert not set(client.run(os.getpid).values()) & set(before.values())
    np.testing.assert_array_equal(shaken.decision_function(X), calm.decision_function(X))


FIT_UNTIL_KILLED = """
import os, pickle, signal, sys
from distributed import Client
from oocmkl.runtime import executor
from oocmkl.training.centers.cluster_design import ClusterDesign

def advance_or_die(self, n_rows, done, *rest, advance=ClusterDesign.advance):
    if n_rows == self.n_rows and done > 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return advance(self, n_rows, done, *rest)

ClusterDesign.advance, executor.BLOCKS_PER_SUM = advance_or_die, 4
address, estimator, X, y = pickle.load(sys.stdin.buffer)
with Client(address):
    estimator.fit(X, y)
"""


def test_a_killed_caller_resumes_with_or_without_the_cluster(workers, tmp_path, stop_when):
    X, y = problem(n=40_000)
    job = workers.scheduler_address, estimator(workdir=tmp_path, checkpoint_every=1e-9), X, y
    command = [sys.executable, "-c", FIT_UNTIL_KILLED]
    caller = subprocess.run(command, input=pickle.dumps(job), timeout=300)
    left = load_checkpoint(tmp_path).arrays["primal.done"]
    assert caller.returncode == -signal.SIGKILL and left > 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(design, "BLOCKS_PER_THREAD", 1)
        stop_when(estimator(workdir=tmp_path), X, y, lambda status: status.swept > left)
    with distributed.Client(workers):
        resumed = estimator(workdir=tmp_path).fit(X, y)
    assert_alike(resumed, estimator().fit(X, y))
