"""What a path has finished, kept in its workdir (docs/formats/search.md)."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.model.file import read_model, write_model
from oocmkl.model.trained import Model
from oocmkl.model_selection.study import Study
from oocmkl.storage.archive import DamagedFile, read_archive, write_archive
from oocmkl.storage.checkpoint import store_folder
from oocmkl.training.fingerprints import digest
from oocmkl.training.inputs import TrainingData
from oocmkl.training.resume import identity_of, refuse_changes
from oocmkl.training.settings import Settings

KIND, VERSION = "held-out values", 1


def refuse_another_job(study: Study) -> None:
    """The fit that follows a search would refuse a workdir that is not its own. Say so at once."""
    with study.opened() as (data, targets, stack, context):
        if context.workdir is not None and (saved := context.workdir.load()) is not None:
            given = TrainingData.of(data, targets, stack, study.settings, context)
            before, now = saved.header["identity"], identity_of(given, study.settings)
            refuse_changes(before, now | {"C": before["C"]}, study.settings)


class Journal:
    """Each entry is named by a digest of all that decides it, so a stale one is never read."""

    def __init__(self, study: Study) -> None:
        # Folds side by side share the folder, so none of them takes the workdir's lock.
        with study.with_settings(workdir=None).opened() as (data, targets, stack, context):
            given = TrainingData.of(data, targets, stack, study.settings, context)
            facts = identity_of(given, study.settings) | {"C": None, "p": None}
        self._folder = store_folder(study.settings.workdir, "search")
        self._problem, self._specs = digest(sorted(facts.items())), given.catalogue.specs

    def _path(self, point: Settings, suffix: str, *more: Any) -> Path:
        return self._folder / (digest(self._problem, point.to_json(), *more) + suffix)

    def workdir(self, point: Settings) -> Path:
        """Of the point's own job, while that runs."""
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
            return read_archive(self._path(point, ".values", rows), KIND, VERSION).arrays["values"]
        except (FileNotFoundError, DamagedFile):
            return None

    def keep_values(self, point: Settings, rows: np.ndarray, values: np.ndarray) -> None:
        write_archive(self._path(point, ".values", rows), KIND, VERSION, {}, {"values": values})
