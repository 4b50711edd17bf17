"""Syncing on macOS, and looking at a job without write access."""

import errno
import os
import tempfile
from pathlib import Path

import pytest

from oocmkl.storage import files
from oocmkl.storage.checkpoint import Workdir, read_status

fcntl = pytest.importorskip("fcntl")

F_FULLFSYNC, NOBODY = 51, 65534


@pytest.mark.parametrize("fault", [None, errno.ENOTSUP, errno.EIO])
def test_macos_flushes_the_drive_for_a_file_and_its_folder(tmp_path, monkeypatch, fault):
    calls = []

    def control(descriptor, command):
        calls.append(command)
        if fault:
            raise OSError(fault, os.strerror(fault))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    if fault == errno.EIO:
        with pytest.raises(OSError, match="check the disk"):
            files.write_json(tmp_path / "a", 1, durable=True)
    else:
        files.write_json(tmp_path / "a", 1, durable=True)
        assert calls == ([F_FULLFSYNC, "fsync"] if fault else [F_FULLFSYNC]) * 2


def status_without_write_access(folder):
    paths, user = [folder, *folder.rglob("*")], os.geteuid()
    for path in paths:
        path.chmod(0o555)
    os.seteuid(user or NOBODY)  # root may write anywhere
    try:
        return read_status(folder)
    finally:
        os.seteuid(user)
        for path in paths:
            path.chmod(0o755)


def test_status_needs_no_write_access():
    with tempfile.TemporaryDirectory() as folder:  # Only its owner may enter `tmp_path`.
        with Workdir(folder) as job:
            job.write_status({"step": 3})
            assert status_without_write_access(Path(folder)) == {"step": 3, "running": True}
        assert status_without_write_access(Path(folder)) == {"step": 3, "running": False}
