"""A whole fit on centres, or a path of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oocmkl.model.file import describe, description_in
from oocmkl.model.trained import Model
from oocmkl.runtime.context import Context
from oocmkl.solvers.protocols import IndefiniteKernelError
from oocmkl.storage.archive import Archive
from oocmkl.training import resume
from oocmkl.training.centers import saved_state
from oocmkl.training.centers.problem import CenterProblem, StreamedData, float32_serves, prepare
from oocmkl.training.centers.run import CenterRun
from oocmkl.training.centers.screening import centers_of_sum, depends_on_settings
from oocmkl.training.centers.solving import Centers
from oocmkl.training.centers.widths import centers_of_product
from oocmkl.training.problem import FLOAT64
from oocmkl.training.settings import Settings
from oocmkl.training.supervisor import Supervisor


def _identity(given: StreamedData, settings: Settings) -> dict:
    data = given.stats.digest, *given.labels.digests
    return resume.data_identity(*data) | resume.settings_identity(settings, given.catalogue)


def _restored(
    saved: Archive, given: StreamedData, settings: Settings, context: Context
) -> CenterProblem:
    header, arrays = saved.header, saved.arrays
    resume.refuse_changes(header["identity"], _identity(given, settings), settings)
    description = description_in(header, arrays, given.catalogue.specs)
    description = description.with_bank(externals=given.catalogue.bank.externals)
    sample = given.sample(description.scaler, np.dtype(header["dtype"]), header["seed"], context)
    problem = CenterProblem(
        given, description, sample, np.array(arrays["constant"]), header["seed"]
    )
    serves = header["dtype"] == FLOAT64.name or float32_serves(problem, settings, context)
    return problem if serves else problem.in_float64(context)


def _preamble(problem: CenterProblem, centers: Centers, settings: Settings) -> resume.Preamble:
    header, arrays = describe(problem.description, problem.given.labels.classes)
    header |= {
        "format_version": saved_state.VERSION,
        "identity": _identity(problem.given, settings),
        "parameters": settings.to_json(),
        "dtype": problem.traits.dtype.name,
        "seed": problem.seed,
    }
    arrays |= {"constant": problem.constant} | saved_state.of_centers(centers)
    return resume.Preamble(header, arrays)


def _find_centers(problem: CenterProblem, settings: Settings, context: Context) -> Centers:
    find = centers_of_product if settings.form.product else centers_of_sum
    deadline, context.deadline = context.deadline, np.inf  # Until there are centres, no model is.
    centers = find(problem, settings, context)
    context.deadline = deadline
    return centers


def _solve(
    run: CenterRun, saved: Archive | None, settings: Settings, context: Context
) -> tuple[CenterRun, Model]:
    """A fit that stalls in float32 goes on in float64, so the run that comes back may be new."""
    history = None
    while True:
        problem, centers = run.problem, run.centers
        preamble = None if context.workdir is None else _preamble(problem, centers, settings)
        supervisor = Supervisor(run, preamble, settings, context, history)
        if saved is not None:
            supervisor.resume(saved)
        arrays, reason = supervisor.solve()
        if reason != "stalled" or problem.traits.dtype == FLOAT64:
            about = problem.description, problem.given.labels.classes, centers
            return run, saved_state.model_in(*about, arrays, reason)
        state, saved, history = run.state, None, arrays["history"]
        run.release()
        with context.unstoppable():
            run = CenterRun(problem.in_float64(context), centers, settings, context)
        run.start_from(state, state.stage)


def fit_on_centers(
    given: StreamedData,
    points: Sequence[Settings],
    settings: Settings,
    context: Context,
    start: tuple[Model, Settings] | None = None,
) -> Iterator[Model]:
    """A model for each of `points`. `settings` is the one that needs most precision."""
    saved = None if context.workdir is None else context.workdir.load()
    if saved is None:
        problem, centers = prepare(given, settings, context), None
    else:
        problem = _restored(saved, given, settings, context)
        centers = saved_state.centers_in(saved.header, saved.arrays)
    if settings.max_time is not None:
        context.deadline = context.started + settings.max_time
    state = None
    try:
        for place, point in enumerate(points):
            if place and any(
                depends_on_settings(problem, p) for p in points[place - 1 : place + 1]
            ):
                centers = state = None
            centers = centers or _find_centers(problem, point, context)
            context.workers.profile.setdefault("prepare", context.elapsed)
            run = CenterRun(problem, centers, point, context)
            if state is not None:
                run.start_from(replace(state, passes=0, rows_passed=0), max(state.stage - 1, 0))
            run, model = _solve(run, saved, point, context)
            problem, state, saved = run.problem, run.state, None
            run.release()
            model.outcome.profile.update(context.workers.profile)
            yield model
    except IndefiniteKernelError:
        raise ValueError(
            "A kernel is indefinite on its centres. If it is your own, clip its negative "
            'eigenvalues or add to its diagonal; otherwise scale the features (scale="auto").'
        ) from None
