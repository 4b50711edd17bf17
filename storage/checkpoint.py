"""A job's folder: its lock, its last two checkpoints, its status and its stores."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from oocmkl.storage import files
from oocmkl.storage.archive import Archive, DamagedFile, Streamed, read_archive, write_archive
from oocmkl.storage.files import PathLike

KIND = "checkpoint"
# The newest that can be read. A checkpoint's header may ask for one above 1, by "format_version".
VERSION = 3
STATUS_VERSION = 1

# Everything we write lies in this subfolder, which the marker shows to be ours.
JOB_FOLDER = "oocmkl-job"
MARKER = "made-by-oocmkl"
LOCK = "lock"
STATUS = "status.json"
NEXT, LATEST, PREVIOUS = "next.checkpoint", "latest.checkpoint", "previous.checkpoint"
STORES = "stores"

# `read_status` takes the lock for an instant. Waiting longer outlasts that more surely, and
# delays the refusal of a second job.
LOCK_WAIT_SECONDS = 0.5
PROBE_WAIT_SECONDS = 0.03


class WorkdirInUse(OSError):
    """Another process or thread is running a job in this folder."""


class Workdir:
    """Sole use of a job's folder, as a context manager. The system frees the lock on a kill."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        self._job = self.path / JOB_FOLDER
        self._latest_is_damaged = False
        self._annotations: dict[str, Any] = {}
        self._awaiting: str | None = None
        self._status: dict[str, Any] = {}

    def __enter__(self) -> Self:
        self._job.mkdir(parents=True, exist_ok=True)
        if any(self._job.iterdir()) and not (self._job / MARKER).exists():
            raise FileExistsError(
                f"{self._job} holds files that oocmkl did not write. Choose another workdir."
            )
        (self._job / MARKER).open("ab").close()
        lock = files.try_lock(self._job / LOCK, LOCK_WAIT_SECONDS)
        if lock is None:
            raise WorkdirInUse(
                f"The workdir {self.path} is in use by another running job. "
                "Wait for that to end, or give each job its own workdir."
            )
        self._lock = lock
        for leftover in (self._job / NEXT, *self._job.glob(files.TEMPORARY_PATTERN)):
            leftover.unlink(missing_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    @contextmanager
    def annotated(self, annotations: dict[str, Any], awaiting: str | None) -> Iterator[None]:
        """Add to the header of each checkpoint. `awaiting` names work that follows the fit."""
        self._annotations, self._awaiting = annotations, awaiting
        try:
            yield
        finally:
            self._annotations, self._awaiting = {}, None

    def finish(self) -> None:
        """Note that the awaited work is done, so that the status may say how the fit ended."""
        self._awaiting = None
        with suppress(OSError):  # The work itself is kept.
            self.write_status(self._status)

    def save(self, header: dict[str, Any], arrays: Mapping[str, np.ndarray | Streamed]) -> None:
        """Write a checkpoint durably, and keep the one before it."""
        header = header | self._annotations
        try:
            write_archive(self._job / NEXT, KIND, header.get("format_version", 1), header, arrays)
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write a checkpoint in {self.path}: {error.strerror or error}. Earlier "
                "checkpoints are intact, and the same call resumes.",
            ) from error
        if (self._job / LATEST).exists() and not self._latest_is_damaged:
            (self._job / LATEST).replace(self._job / PREVIOUS)
        (self._job / NEXT).replace(self._job / LATEST)
        self._latest_is_damaged = False
        files.sync_folder(self._job)

    def load(self) -> Archive | None:
        """The newest sound checkpoint, or None if none was ever written."""
        checkpoint, self._latest_is_damaged = _load(self._job)
        return checkpoint

    def folder(self, name: str) -> Path:
        """A folder for a store, made if need be, which lasts as long as the checkpoints."""
        folder = store_folder(self.path, name)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def write_status(self, status: dict[str, Any]) -> None:
        """Publish progress for `read_status`. It is not synced, so it is cheap."""
        self._status = status
        if self._awaiting is not None and status.get("state") in ("converged", "stalled"):
            status = status | {"state": "running", "awaiting": self._awaiting}
        files.write_json(
            self._job / STATUS, {"version": STATUS_VERSION, "status": status}, durable=False
        )


def store_folder(path: PathLike, name: str) -> Path:
    """Where the job in the workdir `path` keeps a store, if it has one of this name."""
    return Path(path, JOB_FOLDER, STORES, name)


def read_status(path: PathLike) -> dict[str, Any]:
    """The job's last status, if any, with "running" added."""
    job = _existing_job(path)
    try:
        content = json.loads((job / STATUS).read_bytes())
    except (FileNotFoundError, ValueError):  # not written yet, or torn by a power cut
        content = {"version": STATUS_VERSION, "status": {}}
    if content["version"] > STATUS_VERSION:
        raise ValueError(
            f"{path} holds a job of version {content['version']}, and this oocmkl reads up to "
            f"version {STATUS_VERSION}. Upgrade oocmkl."
        )
    return content["status"] | {"running": files.is_locked(job / LOCK, PROBE_WAIT_SECONDS)}


def load_checkpoint(path: PathLike) -> Archive | None:
    """Like `Workdir.load`, for a job that may be running."""
    return _load(_existing_job(path))[0]


def _existing_job(path: PathLike) -> Path:
    job = Path(path, JOB_FOLDER)
    if not (job / MARKER).exists():
        raise FileNotFoundError(f"{path} holds no oocmkl job. Give the workdir of a training run.")
    return job


def _load(job: Path) -> tuple[Archive | None, bool]:
    """The newest sound checkpoint, and whether it is the one before the latest."""
    faults = []
    for name in LATEST, PREVIOUS:
        try:
            checkpoint = read_archive(job / name, KIND, VERSION, in_place=True)
        except FileNotFoundError:
            continue
        except DamagedFile as error:
            faults.append(str(error))
            continue
        if name == PREVIOUS:
            state = "damaged" if faults else "missing"
            warnings.warn(f"{job / LATEST} is {state}; using the one before it.", stacklevel=3)
        return checkpoint, name == PREVIOUS
    if faults:
        raise DamagedFile(
            f"No checkpoint can be read. {' '.join(faults)} To start over, delete {job}."
        )
    return None, False
