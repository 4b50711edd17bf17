"""Files that change while in use, file systems that lack an operation, and what a kill leaves."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from oocmkl import load
from oocmkl.kernels import Precomputed
from oocmkl.storage import archive, files
from oocmkl.storage.arrays.sources import as_source
from oocmkl.storage.rows.store import RowWriter
from oocmkl.storage.scratch import ScratchFolder
from tests.plain import MKLClassifier

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X[:, 0] > 0


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture
def model_file(tmp_path, monkeypatch):
    """A model whose arrays count as large."""
    monkeypatch.setattr(archive, "MAP_ABOVE_BYTES", 64)
    MKLClassifier().fit(X, Y).save(path := tmp_path / "model.mkl")
    return path


@pytest.mark.parametrize("temporary_folder_is_full", [False, True])
def test_a_loaded_model_outlives_its_file(model_file, monkeypatch, temporary_folder_is_full):
    if temporary_folder_is_full:
        monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.ENOSPC))
    before = (model := load(model_file)).decision_function(X)
    for content in (bytes(model_file.stat().st_size), b""):
        model_file.write_bytes(content)
        assert_array_equal(model.decision_function(X), before)


def test_a_model_that_fits_nowhere_says_so(model_file, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.ENOSPC))
    monkeypatch.setattr(archive, "available_memory", lambda: 100)
    with pytest.raises(OSError, match=r"model\.mkl needs .*No space.*TMPDIR"):
        load(model_file)


def save_rows(path, rows):
    writer = RowWriter(path, rows.shape[1], float, False)
    writer.append(rows)
    writer.finish({})


SAVERS = {"a.npy": np.save, "a.zarr": zarr.save_array, "a.rows": save_rows}


def copy_over(path, array):
    """As `cp -r` does, into the files that are there."""
    SAVERS[path.name](other := Path(tempfile.mkdtemp(dir=path.parent), path.name), array)
    shutil.copytree(other.parent, path.parent, dirs_exist_ok=True)


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("rows", [5, 60])
def test_rows_that_are_written_over_are_not_read(tmp_path, name, rows):
    SAVERS[name](path := tmp_path / name, X)
    assert_array_equal((source := as_source(path)).read(0, 60), X)
    copy_over(path, -X[:rows])
    with pytest.raises(OSError, match=f"{name}.* was written over"):
        source.read(0, 60)


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
def test_a_precomputed_kernel_that_is_written_over_is_not_read(tmp_path, name):
    SAVERS[name](path := tmp_path / name, X @ X.T)
    model = MKLClassifier([Precomputed(path, features=0)]).fit(numbers := np.arange(60)[:, None], Y)
    models = model, pickle.loads(pickle.dumps(model))
    copy_over(path, np.eye(60))
    for each in models:
        with pytest.raises(OSError, match=f"{name} was written over"):
            each.predict(numbers)


@pytest.mark.skipif(not files.POSIX, reason="Windows cannot replace a mapped file")
def test_a_mapped_file_may_be_replaced_or_deleted(tmp_path):
    np.save(path := tmp_path / "a.npy", X)
    source = as_source(path)
    path.unlink()
    assert_array_equal(source.read(0, 60), X)
    np.save(path, -X)
    assert_array_equal(source.read(0, 60), X)


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_file_system_without_sync_or_reservation_serves(tmp_path, monkeypatch, code):
    monkeypatch.setattr(os, "fsync", failing(code))
    monkeypatch.setattr(os, "posix_fallocate", failing(code), raising=False)
    model = MKLClassifier(workdir=tmp_path, store="always").fit(X, Y)
    model.save(tmp_path / "model.mkl")
    assert model.objective_ == pytest.approx(MKLClassifier().fit(X, Y).objective_, rel=2e-3)
    assert load(tmp_path / "model.mkl").objective_ == load(tmp_path).objective_ == model.objective_


@pytest.mark.parametrize(
    ("call", "code", "remedy"),
    [
        ("fsync", errno.EIO, "check the disk"),
        ("fsync", errno.EDQUOT, "free some of your quota"),
        ("posix_fallocate", errno.EFBIG, "ulimit -f"),
    ],
)
def test_a_real_fault_names_its_path_and_remedy(tmp_path, monkeypatch, call, code, remedy):
    monkeypatch.setattr(os, call, failing(code), raising=False)
    with pytest.raises(OSError, match=remedy) as caught:
        MKLClassifier(workdir=tmp_path, store="always").fit(X, Y)
    assert caught.value.errno == code and tmp_path.name in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_missing_folder_is_named_as_the_user_gave_it(model_file):
    for call in (load, load(model_file).save):
        with pytest.raises(FileNotFoundError, match=r"check the path.*absent.model\.mkl'$"):
            call(model_file.parent / "absent" / "model.mkl")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text('{"attributes":{}}')])
def test_stores_that_lost_their_metadata_are_made_again(tmp_path, damage):
    model = MKLClassifier(workdir=tmp_path / "job", store="always").fit(X, Y)
    described = list((tmp_path / "job").rglob("zarr.json"))
    assert len(described) > 4
    for number, path in enumerate(described):
        shutil.copytree(tmp_path / "job", workdir := tmp_path / str(number))
        damage(workdir / path.relative_to(tmp_path / "job"))
        resumed = MKLClassifier(workdir=workdir, store="always", tol=5e-4).fit(X, Y)
        assert resumed.objective_ == pytest.approx(model.objective_, rel=2e-3)


OWNER = """
from oocmkl.storage.scratch import ScratchFolder
folder = ScratchFolder()
print(folder(), flush=True)
input()
"""


def test_a_fit_removes_the_folders_of_killed_runs_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (users := tmp_path / "oocmkl-results").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ScratchFolder() as ours, subprocess.Popen([sys.executable, "-c", OWNER], **pipes) as owner:
        theirs, live = Path(owner.stdout.readline().strip()), ours()
        MKLClassifier().fit(X, Y)
        assert set(tmp_path.iterdir()) == {users, live, theirs}
        owner.kill()
        owner.wait()
        MKLClassifier().fit(X, Y)
        assert set(tmp_path.iterdir()) == {users, live}
    assert list(tmp_path.iterdir()) == [users]


def test_saving_removes_what_a_killed_save_left(model_file):
    old, recent = (model_file.with_name(files.TEMPORARY_PATTERN.replace("*", n)) for n in "12")
    old.touch(), recent.touch(), os.utime(old, (0, 0))
    load(model_file).save(model_file)
    assert set(model_file.parent.iterdir()) == {model_file, recent}
