"""Kills, signals, damage, full disks and rivals."""

import errno
import multiprocessing
import os
import signal
import time

import numpy as np
import pytest

from oocmkl import load
from oocmkl.context import checkpoint_requested
from oocmkl.data import conversion
from oocmkl.data.read_context import ReadContext
from oocmkl.storage import archive, files
from oocmkl.storage.checkpoint import Workdir, WorkdirInUse, load_checkpoint, read_status
from oocmkl.storage.rows.store import DamagedStore, RowWriter

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


def start(function):
    """In a forked process, which has no imports or compiling to wait for."""
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    return process


def exit_code(function):
    process = start(function)
    process.join(60)
    process.kill()
    return process.exitcode


def die_at(owner, name, call):
    """Make this process kill itself on that call of the function."""
    original, calls = getattr(owner, name), iter(range(1, 10**9))

    def replacement(*arguments, **keywords):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **keywords)

    setattr(owner, name, replacement)


def as_csv(case, path):
    np.savetxt(path, np.c_[case.X, case.y], fmt="%g", delimiter=",")
    return path


@pytest.fixture
def converted_in_pieces(monkeypatch):
    """Even a small text file goes to a row store, and each piece of it is committed."""
    monkeypatch.setattr(conversion, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(conversion, "COMMIT_EVERY", 0)
    monkeypatch.setattr(ReadContext, "piece_size", 1000)


@needs_fork
@pytest.mark.parametrize("store", ["never", "always"])
def test_sigkill_at_random_moments(make_case, tmp_path, small_steps, all_on_disk, store):
    case, random = make_case(n=1100), np.random.default_rng(0)
    keywords = {"checkpoint_every": 0, "store": store, "n_jobs": 2}
    began = time.monotonic()
    case.fit(workdir=tmp_path / "whole", **keywords)
    whole, kills, sweeps = time.monotonic() - began, 0, []
    for pause in random.uniform(0, whole / 4, 10):
        process = start(lambda: case.fit(workdir=tmp_path / "job", **keywords))
        process.join(pause)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        kills += process.exitcode != 0
        if list(tmp_path.glob("job/*/latest.checkpoint")):
            sweeps.append(load_checkpoint(tmp_path / "job").arrays["svm.sweeps"].item())
    assert kills and sweeps == sorted(sweeps)
    case.assert_optimal(case.fit(workdir=tmp_path / "job", **keywords))
    assert not list(tmp_path.glob(f"job/*/{files.TEMPORARY_PATTERN}"))


@needs_fork
@pytest.mark.filterwarnings("ignore:.*using the one before it")
def test_sigkill_at_each_stage_of_a_checkpoint(case, tmp_path):
    expected = case.fit()
    renames = [(type(tmp_path), "replace", call) for call in range(3, 12)]
    for moment in [(archive, "_write_array", 70), (files, "sync", 6), *renames]:

        def job(moment=moment):
            die_at(*moment)
            case.fit(workdir=tmp_path, checkpoint_every=0)

        assert exit_code(job) == -signal.SIGKILL
    model = case.fit(workdir=tmp_path)
    np.testing.assert_array_equal(model.dual_coef_, expected.dual_coef_)


@needs_fork
def test_sigkill_while_a_text_file_is_read(case, tmp_path, converted_in_pieces):
    path, estimator = as_csv(case, tmp_path / "data.csv"), case.estimator(workdir=tmp_path / "job")
    estimator.set_params(n_jobs=2)

    def job():
        die_at(RowWriter, "commit", 3)
        estimator.fit(path)

    committed = []
    for _ in range(2):
        assert exit_code(job) == -signal.SIGKILL
        (folder,) = tmp_path.glob("job/*/stores/input/*")
        committed.append(conversion._last_commit(folder)["end"])
    assert committed[0] < committed[1]
    case.assert_optimal(estimator.fit(path))


@needs_fork
def test_sigterm_leaves_a_checkpoint_and_then_ends_the_process(case, tmp_path, after_each_step):
    def job():
        after_each_step(lambda _, count: count == 6 and signal.raise_signal(signal.SIGTERM))
        case.fit(workdir=tmp_path)

    assert exit_code(job) == -signal.SIGTERM
    status = read_status(tmp_path)
    assert (status["state"], status["running"]) == ("interrupted", False)
    assert len(load(tmp_path).support_) == status["support_vectors"] > 0
    case.assert_optimal(case.fit(workdir=tmp_path))


def test_ctrl_c_stops_before_the_next_step(case, tmp_path, after_each_step):
    steps, before = [], signal.getsignal(signal.SIGINT)

    def press_at_the_sixth(_, count):
        steps.append(count)
        if count == 6:
            signal.raise_signal(signal.SIGINT)

    after_each_step(press_at_the_sixth)
    with pytest.raises(KeyboardInterrupt):
        case.fit(workdir=tmp_path)
    assert steps[-1] == 6 and signal.getsignal(signal.SIGINT) is before
    assert len(load(tmp_path).support_) > 0
    case.assert_optimal(case.fit(workdir=tmp_path))


def test_a_requested_checkpoint_is_written_and_the_job_goes_on(case, tmp_path, after_each_step):
    exported = {}

    def request_then_export(_, count):
        if count == 6:
            checkpoint_requested.set()
        if count in (6, 7):
            assert read_status(tmp_path)["running"]
            exported[count] = load(tmp_path)

    after_each_step(request_then_export)
    case.assert_optimal(case.fit(workdir=tmp_path))
    assert len(exported[6].support_) == 0 and exported[7].score(case.X, case.y) > 0.85
    exported[7].save(tmp_path / "early.mkl")
    again = load(tmp_path / "early.mkl").decision_function(case.X)
    np.testing.assert_array_equal(again, exported[7].decision_function(case.X))


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def alter(path):
    content = bytearray(path.read_bytes())
    for place in range(100, len(content), 64):
        content[place] ^= 0x40
    path.write_bytes(content)


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


DAMAGES = pytest.mark.parametrize("damage", [truncate, alter, os.remove])


@DAMAGES
def test_a_damaged_checkpoint_gives_way_to_the_one_before(case, tmp_path, stop_early, damage):
    stop_early(case.estimator(workdir=tmp_path, checkpoint_every=0), case.X, case.y, 8)
    damage(tmp_path / "oocmkl-job/latest.checkpoint")
    with pytest.warns(UserWarning, match="using the one before it"):
        model = case.fit(workdir=tmp_path)
    np.testing.assert_array_equal(model.dual_coef_, case.fit().dual_coef_)


def test_two_damaged_checkpoints_are_an_error_that_says_what_to_do(case, tmp_path):
    case.fit(workdir=tmp_path)
    for path in tmp_path.glob("*/*.checkpoint"):
        truncate(path)
    with pytest.raises(ValueError, match=r"No checkpoint can be read.*To start over, delete"):
        case.fit(workdir=tmp_path)


@DAMAGES
@pytest.mark.parametrize("store", ["input", "rows-float32", "kernels"])
def test_a_damaged_store_is_made_again(
    case, tmp_path, stop_early, converted_in_pieces, damage, store
):
    path = as_csv(case, tmp_path / "data.csv")
    estimator = stop_early(case.estimator(workdir=tmp_path, store="always"), path, None, 5)
    damage(largest_file(tmp_path / "oocmkl-job/stores" / store))
    case.assert_optimal(estimator.fit(path))
    case.assert_optimal(load(tmp_path))


def test_no_model_is_exported_from_damaged_rows(case, tmp_path):
    case.fit(workdir=tmp_path)
    alter(largest_file(tmp_path / "oocmkl-job/stores"))
    with pytest.raises(DamagedStore, match="damaged"):
        load(tmp_path)


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_disk_that_fills_leaves_the_last_checkpoint(case, tmp_path, after_each_step, monkeypatch):
    after_each_step(lambda _, count: count == 8 and monkeypatch.setattr(files, "sync", no_space))
    with pytest.raises(OSError, match=r"No space left.*checkpoints are intact") as caught:
        case.fit(workdir=tmp_path, checkpoint_every=0)
    monkeypatch.undo()
    assert caught.value.errno == errno.ENOSPC and len(load(tmp_path).support_) > 0
    case.assert_optimal(case.fit(workdir=tmp_path))


@needs_fork
@pytest.mark.parametrize("most_bytes", [1000, 6000, 15_000, 100_000])
def test_a_write_that_fails_anywhere_is_an_error_that_names_the_place(
    case, tmp_path, all_on_disk, most_bytes
):
    keywords = {"workdir": tmp_path, "store": "always"}

    def job():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        with pytest.raises(OSError, match=tmp_path.name):
            case.fit(**keywords)

    assert exit_code(job) == 0
    case.assert_optimal(case.fit(**keywords))


@needs_fork
def test_a_second_process_on_a_workdir_is_refused(case, tmp_path, after_each_step):
    def rival():
        with pytest.raises(WorkdirInUse, match="in use by another running job"):
            case.fit(workdir=tmp_path)

    codes = []
    after_each_step(lambda _, count: count == 3 and codes.append(exit_code(rival)))
    case.assert_optimal(case.fit(workdir=tmp_path))
    assert codes == [0]
    with Workdir(tmp_path):
        pass


def test_other_files_in_the_workdir_are_left_alone(case, tmp_path, all_on_disk):
    names = ["latest.checkpoint", "status.json", "lock", "stores/rows-float32/zarr.json", "kernels"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    case.assert_optimal(case.fit(workdir=tmp_path, store="always"))
    assert [(tmp_path / name).read_text() for name in names] == names
    made = {path.name for path in tmp_path.iterdir()} - {name.split("/")[0] for name in names}
    assert made == {"oocmkl-job"}
