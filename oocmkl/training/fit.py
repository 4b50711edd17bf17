"""The driver: from the user's data, through a `Trainer`, to a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from oocmkl.context import Context, log, open_context
from oocmkl.model.base import Model
from oocmkl.model.outcome import ENDINGS
from oocmkl.runtime.compiled import announcing_compilation
from oocmkl.storage.checkpoint import load_checkpoint
from oocmkl.storage.scratch import remove_abandoned_folders
from oocmkl.training.finishing import auxiliary_arrays, finished, saved_auxiliary_arrays
from oocmkl.training.job.identity import refuse_changes
from oocmkl.training.job.supervisor import Supervisor
from oocmkl.training.job.trainer import Start, Trainer
from oocmkl.training.methods import method_of_checkpoint, trainer_for
from oocmkl.training.prepare.survey import Survey
from oocmkl.training.settings import Settings


@contextmanager
def job_context(settings: Settings) -> Iterator[Context]:
    """Claim a fit's memory, threads and workdir. A signal stops it, and is delivered at the end."""
    with open_context(settings.memory, settings.n_jobs, settings.workdir) as context:
        context.defer_signals()
        remove_abandoned_folders()
        if settings.verbose or settings.max_time is not None:  # Someone is watching the clock.
            context.stack.enter_context(announcing_compilation(log.warning))
        yield context


def fit(
    survey: Survey, points: Sequence[Settings], context: Context, start: Start | None = None
) -> Iterator[Model]:
    """A model for each of `points`, which differ only in C and p. Each starts from the last.

    The first starts from the workdir's checkpoint, or else from `start`.
    """
    settings = max(points, key=lambda point: point.C or 0)  # The one that needs most precision.
    yield from run_trainer(trainer_for(survey, settings, context), points, start)


def run_trainer(
    trainer: Trainer, points: Sequence[Settings], start: Start | None
) -> Iterator[Model]:
    """As `fit`, for a caller that has made the trainer."""
    settings, context = trainer.settings, trainer.context
    saved = None if context.workdir is None else context.workdir.load()
    if saved is not None:
        refuse_changes(saved.header["identity"], trainer.identity, settings)
        start = None
    trainer.prepare(saved)
    auxiliary = auxiliary_arrays(trainer)
    context.workers.profile["prepare"] = context.elapsed
    # Preparation cannot be resumed, so the clock stops nothing until there is a model.
    if settings.max_time is not None:
        context.deadline = context.started + settings.max_time
    for point in points:
        trainer.begin(point, start)
        supervisor = Supervisor(trainer, point, context, saved)
        saved = start = None  # The checkpoint is mapped, and Windows cannot rename a mapped file.
        model = trainer.model(*supervisor.solve(), n_models=len(points))
        model = finished(model, auxiliary, point.nu, context)
        if point.regression and point.C is None:
            model = replace(model, default_cost=trainer.default_cost())
        model.outcome.profile.update(context.workers.profile)
        start = model, point
        yield model


def model_from_workdir(
    workdir: str | Path, kernels: Any, memory: str | int | None = None
) -> tuple[Model, dict[str, Any]]:
    """The model of a job's last checkpoint, and its parameters. The job may be running."""
    if (saved := load_checkpoint(workdir)) is None:
        raise ValueError(f"The job in {workdir} has written no checkpoint yet.")
    reason = state if (state := saved.header["state"]) in ENDINGS else "checkpoint"
    with open_context(memory, 1) as context:
        method = method_of_checkpoint(saved.arrays)
        model = method.saved_model(saved, reason, kernels, Path(workdir), context.memory // 4)
        nu = saved.header["parameters"].get("nu")
        model = finished(model, saved_auxiliary_arrays(workdir), nu, context)
    return model, saved.header["parameters"]
