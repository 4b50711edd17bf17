"""Every form of input trains and predicts with nothing in memory, and leaves nothing behind."""

import gc
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import dask.array
import numpy as np
import psutil
import pytest
import zarr
from scipy import sparse

from oocmkl import convert, load
from oocmkl.data import conversion
from oocmkl.storage.rows.store import RowStore
from oocmkl.training.exact.local import LocalRun


def text_file(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def given_as(form, X, y, folder):
    """X in that form, and the labels unless it holds them."""
    if form in ("npy", "memmap"):
        np.save(path := folder / "X.npy", X)
        return (path if form == "npy" else np.load(path, mmap_mode="r")), y
    if form in ("zarr", "zarr path"):
        array = zarr.create_array(path := folder / "X.zarr", data=X, chunks=(64, 2))
        return (array if form == "zarr" else str(path)), y
    if form in ("csv", "converted"):
        rows = (",".join(map(str, [*row, label])) for row, label in zip(X, y, strict=True))
        path = text_file(folder / "X.csv", rows)
        return (path if form == "csv" else convert(path, folder / "rows")), None
    if form == "libsvm":
        pairs = (" ".join(f"{j + 1}:{v}" for j, v in enumerate(row) if v) for row in X)
        return text_file(folder / "X.svm", map("{} {}".format, y, pairs)), None
    if form == "parquet":
        import pyarrow.parquet

        table = pyarrow.table([*X.T, y], names=["a", "b", "c", "label"])
        pyarrow.parquet.write_table(table, path := folder / "X.parquet")
        return path, None
    if form == "frame":
        return pytest.importorskip("pandas").DataFrame(X, columns=list("abc")), y
    if form == "dask":
        return dask.array.from_array(X, chunks=(70, 2)), dask.array.from_array(y)
    return {"array": np.asfortranarray, "csr": sparse.csr_array, "coo": sparse.coo_matrix}[form](
        X
    ), y


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder in which temporary files are made."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


ARRAYS = ["array", "memmap", "npy", "zarr", "zarr path", "dask", "csr", "coo", "frame"]


@pytest.mark.parametrize("form", [*ARRAYS, "csv", "libsvm", "parquet", "converted"])
def test_each_form_trains_and_predicts_from_disk(
    form, case, tmp_path, temporary, all_on_disk, after_each_step, monkeypatch
):
    def assert_on_disk(run, _):
        assert isinstance(run.problem.rows, RowStore) and not run.state.margins.flags.owndata

    monkeypatch.setattr(conversion, "MOST_IN_MEMORY", 0)
    case.X[case.X < -1] = 0
    X, y = given_as(form, case.X, case.y, tmp_path)
    after_each_step(assert_on_disk)
    model = case.estimator(n_jobs=2).fit(X, y)
    case.assert_optimal(model)
    assert isinstance(model._model.vectors, RowStore)
    model.save(tmp_path / "model.mkl")
    expected = case.margins(model)[0] + model.intercept_
    for copy in (model, load(tmp_path / "model.mkl"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.decision_function(X), expected, atol=1e-3)
    del model
    gc.collect()
    assert not list(temporary.iterdir())


def test_each_task_trains_from_disk(kind, make_case, all_on_disk, small_steps):
    case = make_case(kind, 1100)
    case.assert_optimal(case.fit())


def test_eighty_fits_leave_nothing(make_case, temporary, all_on_disk):
    case, process = make_case(n=100), psutil.Process()

    def after(count):
        for i in range(count):
            store = "never" if i % 4 else "always"
            case.fit(n_jobs=2, tol=0.05, store=store).predict(case.X)
        gc.collect()
        handles = process.num_fds() if os.name == "posix" else process.num_handles()
        return threading.active_count(), handles, len(list(temporary.iterdir()))

    first, memory = after(20), process.memory_info().rss
    assert (np.array(after(60)) <= first).all() and first[2] == 0
    assert process.memory_info().rss - memory < 4 << 20


def test_two_threads_fit_at_once_within_one_share(make_case, tmp_path, monkeypatch):
    cases, contexts = [make_case("sum"), make_case("regression")], []
    both_running, init = threading.Barrier(2, timeout=60), LocalRun.__init__

    def init_together(run, *arguments, **keywords):
        init(run, *arguments, **keywords)
        contexts.append(run.context)
        both_running.wait()

    def fit(case):
        return case.fit(n_jobs=None, store="always", store_dir=tmp_path)

    monkeypatch.setattr(LocalRun, "__init__", init_together)
    with ThreadPoolExecutor(2) as pool:
        for case, model in zip(cases, pool.map(fit, cases), strict=True):
            case.assert_optimal(model)
    assert sum(context.memory for context in contexts) < 0.8 * psutil.virtual_memory().total
    assert min(context.threads for context in contexts) <= max(1, os.cpu_count() // 2)


def test_it_works_where_no_compile_cache_can_be_written(tmp_path):
    """A file in the way of each cache folder stops even the superuser, as no permission would."""
    package, skipped = tmp_path / "site/oocmkl", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(files("oocmkl") / "__init__.py").parent, package, ignore=skipped)
    for name in ("solvers", "storage"):
        source = Path(files(f"oocmkl.{name}") / "__init__.py").parent
        shutil.copytree(source, package / name, ignore=skipped, dirs_exist_ok=True)
    for marker in list(package.rglob("__init__.py")):
        (marker.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    before = set(tmp_path.rglob("*"))
    script = (
        "import numpy as np, oocmkl;"
        "from oocmkl.kernels import Linear;"
        "X = np.arange(8.0)[:, None];"
        "model = oocmkl.MKLClassifier([Linear()]).fit(X, X[:, 0] > 3);"
        "print(oocmkl.__file__, model.predict([[0], [7]]))"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(home))
    environment["NUMBA_OPT"] = "0"  # which compiles sooner
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=package.parent, env=environment, capture_output=True)
    assert done.stdout.decode().strip() == f"{package / '__init__.py'} [False  True]", done.stderr
    assert set(tmp_path.rglob("*")) == before


def test_offsets_pass_32_bits(make_case, tmp_path):
    """More than 46,341 rows, whose square is past the largest 32-bit number."""
    n = 50_000
    case = make_case(n=n)
    case.y = 1 * (case.X[:, 0] > 0)
    case.X[:, 0] += 4 * case.y - 2
    case.assert_optimal(case.fit(n_jobs=2, workdir=tmp_path, tol=0.01))
