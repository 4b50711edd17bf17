"""What a path has finished, kept in its workdir (docs/internals/formats.md)."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.model.base import Model
from oocmkl.model.file import read_model, write_model
from oocmkl.model_selection.study import Study
from oocmkl.storage.archive import DamagedFile, read_archive, write_archive
from oocmkl.storage.checkpoint import load_checkpoint, store_folder
from oocmkl.storage.fingerprint import as_released
from oocmkl.training.job.fingerprints import digest
from oocmkl.training.job.identity import refuse_changes
from oocmkl.training.settings import Settings

KIND, VERSION = "held-out values", 1


def refuse_another_job(study: Study) -> None:
    """The fit that follows a search would refuse a workdir that is not its own. Say so at once."""
    if (saved := load_checkpoint(study.settings.workdir)) is not None:
        before, now = saved.header["identity"], study.trainer().identity
        refuse_changes(before, now | {"C": before["C"]}, study.settings)


def cost_of_job(study: Study) -> float | None:
    """The C of the fit that has begun in the workdir, if one has."""
    saved = study.settings.workdir and load_checkpoint(study.settings.workdir)
    return saved.header["parameters"]["C"] if saved else None


class Journal:
    """Finished models and held-out values. A name digests all that decides the entry."""

    def __init__(self, study: Study) -> None:
        identity = study.trainer().identity
        self._folder = store_folder(study.settings.workdir, "search")
        self._specs = None if isinstance(study.settings.kernels, str) else study.settings.kernels
        self._folder.mkdir(parents=True, exist_ok=True)
        self._problem = digest(sorted((identity | {"C": None, "p": None}).items()))

    def _path(self, point: Settings, suffix: str, *more: Any) -> Path:
        name = digest(self._problem, point.to_json(), *more)
        path = self._folder / (name + suffix)
        if as_released(name) != name and not path.exists():
            with suppress(FileNotFoundError):
                (self._folder / (as_released(name) + suffix)).rename(path)
        return path

    def workdir(self, point: Settings) -> Path:
        """The workdir of the point's fit, while that runs."""
        return self._path(point, ".job")

    def model(self, point: Settings) -> Model | None:
        try:
            return read_model(self._path(point, ".mkl"), self._specs)[0]
        except (FileNotFoundError, DamagedFile):
            return None

    def keep_model(self, point: Settings, model: Model) -> None:
        write_model(self._path(point, ".mkl"), model, point.to_json())
        shutil.rmtree(self.workdir(point), ignore_errors=True)

    def forget_model(self, point: Settings) -> None:
        self._path(point, ".mkl").unlink(missing_ok=True)

    def values(self, point: Settings, rows: np.ndarray) -> np.ndarray | None:
        try:
            path = self._path(point, ".values", rows)
            return read_archive(path, KIND, VERSION, in_place=True).arrays["values"]
        except (FileNotFoundError, DamagedFile):
            return None

    def keep_values(self, point: Settings, rows: np.ndarray, values: np.ndarray) -> None:
        write_archive(self._path(point, ".values", rows), KIND, VERSION, {}, {"values": values})
