"""A job's search results and calibration, kept in its workdir (docs/internals/formats.md)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from oocmkl.context import holding
from oocmkl.model.base import Model
from oocmkl.model.calibration import Calibration
from oocmkl.model.outcome import ENDINGS, SearchRecord
from oocmkl.storage.archive import DamagedFile, read_archive, write_archive
from oocmkl.storage.checkpoint import load_checkpoint, store_folder

KIND, VERSION = "calibration", 1
FOLDER, FILE = "calibration", "result"


@contextmanager
def keeping_extras(
    workdir: Any, search: SearchRecord | None, calibrates: bool
) -> Iterator[Callable[[Calibration], None]]:
    """The fit's checkpoints hold `search`. This yields the function that keeps a calibration.

    A calibration comes after the last checkpoint. An id ties the two, so no later fit inherits it.
    """
    with holding(workdir) as job:
        if job is None:
            yield lambda _: None
            return
        call = uuid4().hex

        def keep(calibration: Calibration) -> None:
            header = {"id": call, "calibration": calibration.to_json()}
            write_archive(job.folder(FOLDER) / FILE, KIND, VERSION, header, {})
            job.finish()

        extras = {} if search is None else {"search": search}
        annotations = {"extras": extras, "calibration_id": call if calibrates else None}
        with job.annotated(annotations, "calibration" if calibrates else None):
            yield keep


def with_extras_of_job(model: Model, workdir: Any) -> Model:
    """The model of a workdir's checkpoint as `fit` returns it. It is unfinished if uncalibrated."""
    saved = load_checkpoint(workdir)
    header = {} if saved is None else saved.header
    model = model.with_extras(header.get("extras", {}))
    if header.get("calibration_id") is None or model.outcome.reason not in ENDINGS:
        return model
    with suppress(FileNotFoundError, DamagedFile):
        kept = read_archive(store_folder(workdir, FOLDER) / FILE, KIND, VERSION).header
        if kept["id"] == header["calibration_id"]:
            return replace(model, calibration=Calibration.from_json(kept["calibration"]))
    return replace(model, outcome=replace(model.outcome, reason="checkpoint"))
