import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from oocmkl.storage import checkpoint
from oocmkl.storage.archive import DamagedFile, write_archive
from oocmkl.storage.checkpoint import Workdir, WorkdirInUse, load_checkpoint, read_status


def save(workdir, step):
    workdir.save({"step": step}, {"alpha": np.full(1000, step)})


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "LOCK_WAIT_SECONDS", 0.02)
    with Workdir(tmp_path) as workdir:
        assert workdir.load() is None
        for step in 1, 2, 3:
            save(workdir, step)
    return tmp_path / "oocmkl-job"


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_the_checkpoint_before_is_used_and_kept(job, fault):
    assert load_checkpoint(job.parent).header == {"step": 3}
    latest = job / "latest.checkpoint"
    latest.write_bytes(latest.read_bytes()[:500]) if fault == "damaged" else latest.unlink()
    with Workdir(job.parent) as workdir:
        with pytest.warns(UserWarning, match=fault):
            assert workdir.load().header == {"step": 2}
        save(workdir, 4)
        assert workdir.load().header == {"step": 4}
        latest.unlink()
        with pytest.warns(UserWarning):
            assert workdir.load().header == {"step": 2}


def test_no_sound_checkpoint_or_a_newer_one_is_an_error(job):
    write_archive(job / "latest.checkpoint", "checkpoint", 99, {}, {})
    with pytest.raises(ValueError, match="version 99"):
        load_checkpoint(job.parent)
    for file in job.glob("*.checkpoint"):
        file.write_bytes(b"")
    with pytest.raises(DamagedFile, match="To start over"):
        load_checkpoint(job.parent)


@pytest.mark.skipif(not psutil.LINUX, reason="a file size limit stands for the full disk")
def test_a_full_disk_leaves_the_checkpoints(job):
    process = psutil.Process()
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    with Workdir(job.parent) as workdir:
        before = {file: file.read_bytes() for file in job.iterdir()}
        with pytest.raises(OSError, match=r"Cannot write a checkpoint.*intact"):
            process.rlimit(psutil.RLIMIT_FSIZE, (4000, limits[1]))
            try:
                save(workdir, 4)
            finally:
                process.rlimit(psutil.RLIMIT_FSIZE, limits)
        assert {file: file.read_bytes() for file in job.iterdir()} == before
        assert workdir.load().header == {"step": 3}


def test_status_and_a_second_user_in_one_process(job):
    assert read_status(job.parent) == {"running": False}
    with Workdir(job.parent) as workdir:
        workdir.write_status({"gap": np.float32(0.5)})
        with pytest.raises(WorkdirInUse, match=job.parent.name), Workdir(job.parent):
            pass
        assert read_status(job.parent) == {"gap": 0.5, "running": True}
    assert read_status(job.parent) == {"gap": 0.5, "running": False}
    with pytest.raises(FileNotFoundError, match="no oocmkl job"):
        read_status(job)


def test_other_files_are_left_alone(tmp_path):
    names = ["lock", "status.json", "latest.checkpoint", "rows", "inner/oocmkl-job/lock"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    with Workdir(tmp_path) as workdir:
        save(workdir, 1)
        workdir.write_status({})
        assert workdir.folder("rows").is_dir()
    with pytest.raises(FileExistsError, match="did not write"), Workdir(tmp_path / "inner"):
        pass
    assert [(tmp_path / name).read_text() for name in names] == names


ENDLESS_JOB = """
import itertools, sys, numpy as np
from oocmkl.storage.checkpoint import Workdir
with Workdir(sys.argv[1]) as workdir:
    for step in itertools.count(workdir.load().header["step"] + 1):
        workdir.save({"step": step}, {"alpha": np.full(200_000, step)})
        print(step, flush=True)
"""


@pytest.mark.filterwarnings("ignore:.*using the one before")
def test_a_job_excludes_others_until_it_is_killed_and_loses_no_saved_step(job):
    for delay in np.random.default_rng(0).uniform(0, 0.02, 4):
        command = [sys.executable, "-c", ENDLESS_JOB, job.parent]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            try:
                saved = child.stdout.readline()
                with pytest.raises(WorkdirInUse), Workdir(job.parent):
                    pass
                time.sleep(delay)
            finally:
                child.kill()
            saved += child.stdout.read()
        with Workdir(job.parent) as workdir:
            found = workdir.load()
        assert found.header["step"] >= int(saved.split()[-1])
        assert (found.arrays["alpha"] == found.header["step"]).all()
        assert not list(job.glob(".*"))
