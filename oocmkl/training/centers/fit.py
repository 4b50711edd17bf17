"""A whole fit on centres, or a path of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oocmkl.context import Context
from oocmkl.model.file import describe, description_in
from oocmkl.model.trained import Model
from oocmkl.solvers.protocols import IndefiniteKernelError
from oocmkl.storage.archive import Archive
from oocmkl.training.centers import saved_state, warm_start
from oocmkl.training.centers.problem import CenterProblem, StreamedData, float32_serves, prepare
from oocmkl.training.centers.run import CenterRun
from oocmkl.training.centers.screening import SumSearch, depends_on_settings
from oocmkl.training.centers.search import CenterSearch, SearchEnded
from oocmkl.training.centers.solving import Centers
from oocmkl.training.centers.widths import ProductSearch
from oocmkl.training.job import checkpoint as resume
from oocmkl.training.job.supervisor import Supervisor
from oocmkl.training.prepare.problem import FLOAT64
from oocmkl.training.settings import Settings


def _identity(given: StreamedData, settings: Settings) -> dict:
    data = given.stats.digest, *given.labels.digests
    return resume.data_identity(*data) | resume.settings_identity(settings, given.catalogue)


def _sampling_all(given: StreamedData) -> StreamedData:
    """With every row in the sample, and so in the Hessians, if the budget allows."""
    plan = given.plan
    fits = plan.sample < plan.n_rows <= plan.most_sample
    return replace(given, plan=replace(plan, sample=plan.n_rows)) if fits else given


def _restored(
    saved: Archive, given: StreamedData, settings: Settings, context: Context
) -> CenterProblem:
    header, arrays = saved.header, saved.arrays
    resume.refuse_changes(header["identity"], _identity(given, settings), settings)
    description = description_in(header, arrays, given.catalogue.specs)
    description = description.with_bank(externals=given.catalogue.bank.externals)
    if header.get("whole_sample"):
        given = _sampling_all(given)
    sample = given.sample(description.scaler, np.dtype(header["dtype"]), header["seed"], context)
    problem = CenterProblem(
        given, description, sample, np.array(arrays["constant"]), header["seed"]
    )
    serves = header["dtype"] == FLOAT64.name or float32_serves(problem, settings, context)
    return problem if serves else problem.in_float64(context)


def _preamble(
    problem: CenterProblem, centers: Centers | None, settings: Settings
) -> resume.Preamble:
    """Without centres, it is that of the search for them."""
    header, arrays = describe(problem.description, problem.given.labels.classes)
    header |= {
        "format_version": saved_state.VERSION if centers else saved_state.SEARCH_VERSION,
        "identity": _identity(problem.given, settings),
        "parameters": settings.to_json(),
        "dtype": problem.traits.dtype.name,
        "seed": problem.seed,
        "whole_sample": len(problem.sample) == problem.given.plan.n_rows,
    }
    arrays |= {"constant": problem.constant} | (saved_state.of_centers(centers) if centers else {})
    return resume.Preamble(header, arrays)


def _usable(start: tuple[Model, Settings] | None, problem: CenterProblem) -> Model | None:
    if start is None or (obstacle := warm_start.obstacle(start[0], problem)) is None:
        return start and start[0]
    if start[1].chooses_kernels:  # Then the user did not ask for the change.
        return None
    raise ValueError(
        f"warm_start cannot begin this fit on centres at the earlier model, which {obstacle}. "
        "Set warm_start=False, or leave out --warm-start."
    )


def _find_centers(
    problem: CenterProblem,
    saved: Archive | None,
    earlier: Model | None,
    settings: Settings,
    context: Context,
) -> Centers | Model:
    """A search that is stopped gives the model of its best pilot."""
    search: CenterSearch
    if settings.form.product:
        d = None if earlier is None else earlier.weights.mean(axis=0)
        search = ProductSearch(problem, settings, context, d)
    elif (search := SumSearch(problem, settings, context)).decided:
        return search.choose_past_deadline()
    preamble = None if context.workdir is None else _preamble(problem, None, settings)
    supervisor = Supervisor(search, preamble, settings, context)
    if saved is not None:
        _resume(supervisor, saved)
    try:
        arrays, reason = supervisor.solve()
    except SearchEnded as end:
        return end.args[0]
    about = problem.description, problem.given.labels.classes, search.centers_in(arrays)
    return saved_state.model_in(*about, arrays, reason)


def _resume(supervisor: Supervisor, saved: Archive) -> None:
    """Large arrays are mapped from the checkpoint, and Windows cannot rename a mapped file."""
    supervisor.resume(saved)
    history = np.array(saved.arrays["history"])
    saved.arrays.clear()
    saved.arrays["history"] = history


def _solve(
    run: CenterRun, saved: Archive | None, settings: Settings, context: Context
) -> tuple[CenterRun, Model]:
    """A fit that stalls goes on in float64, so the run that comes back may be new.

    The squared hinge's sample then grows, since it may lack the few rows that hold the optimum.
    """
    history = None
    while True:
        problem, centers = run.problem, run.centers
        preamble = None if context.workdir is None else _preamble(problem, centers, settings)
        supervisor = Supervisor(run, preamble, settings, context, history)
        if saved is not None:
            _resume(supervisor, saved)
        arrays, reason = supervisor.solve()
        given = _sampling_all(problem.given) if run.design.loss.form.one_sided else problem.given
        if reason != "stalled" or (problem.traits.dtype == FLOAT64 and given is problem.given):
            about = problem.description, problem.given.labels.classes, centers
            return run, saved_state.model_in(*about, arrays, reason)
        state, saved, history = run.state, None, arrays["history"]
        run.release()
        with context.unstoppable():
            problem = replace(problem, given=given).in_float64(context)
            run = CenterRun(problem, centers, settings, context)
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
    centers: Centers | None = None
    if saved is None:
        problem = prepare(given, settings, context)
    else:
        problem, start = _restored(saved, given, settings, context), None
        if saved.header["layout"] != saved_state.SEARCH:
            centers = saved_state.centers_in(saved.header, saved.arrays)
    earlier = _usable(start, problem)
    if settings.max_time is not None:
        context.deadline = context.started + settings.max_time
    state = None
    try:
        for place, point in enumerate(points):
            if place and any(
                depends_on_settings(problem, p) for p in points[place - 1 : place + 1]
            ):
                centers = state = None
            result = centers or _find_centers(problem, saved, earlier, point, context)
            context.workers.profile.setdefault("prepare", context.elapsed)
            if isinstance(result, Model):
                result.outcome.profile.update(context.workers.profile)
                yield result
                saved = None
                continue
            centers = result
            run = CenterRun(problem, centers, point, context)
            if state is not None:
                run.start_from(replace(state, passes=0, rows_passed=0), max(state.stage - 1, 0))
            elif earlier is not None:
                with context.unstoppable():  # Otherwise a stop would put a constant in its place.
                    warm_start.start_from(earlier, run)
            run, model = _solve(run, saved, point, context)
            problem, state, saved, earlier = run.problem, run.state, None, None
            run.release()
            model.outcome.profile.update(context.workers.profile)
            yield model
    except IndefiniteKernelError:
        raise ValueError(
            "A kernel is indefinite on its centres. If it is your own, clip its negative "
            'eigenvalues or add to its diagonal; otherwise scale the features (scale="auto").'
        ) from None
