"""The plot commands."""

from pathlib import Path
from typing import Any

from oocmkl import plots
from oocmkl.cli.inspecting import measure_importance
from oocmkl.cli.models import files_for, load_model
from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable
from oocmkl.cli.problem import open_problem
from oocmkl.cli.process import resumable_if
from oocmkl.estimators.paths import fit_path
from oocmkl.storage.files import replacing

SUFFIXES = (".png", ".svg", ".pdf")


def _check(out: Path, options: Options) -> None:
    if out.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{out} must end in one of {', '.join(SUFFIXES)}.")
    check_writable(out, options)


def _save(figure: Any, out: Path) -> None:
    with replacing(out, durable=True) as file:
        figure.savefig(file, format=out.suffix[1:].lower())


def weights(out: Path, options: Options) -> None:
    _check(out, options)
    _save(plots.plot_weights(load_model(options), by=options["by"]), out)


def convergence(out: Path, options: Options) -> None:
    _check(out, options)
    _save(plots.plot_convergence(load_model(options)), out)


def importance(out: Path, options: Options) -> None:
    _check(out, options)
    _save(plots.plot_importance(measure_importance(options)), out)


def contributions(out: Path, options: Options) -> None:
    _check(out, options)
    estimator = load_model(options)
    X = files_for(estimator, options)
    row, task, by = options["row"], options["task"], options["by"]
    _save(plots.plot_contributions(estimator, X, row=row, task=task, by=by), out)


def path(out: Path, options: Options) -> None:
    _check(out, options)
    if len(norms := sorted(set(options["norms"]))) < 2:
        raise ValueError("A path needs two or more values of p, as in -p 1,1.33,2.")
    with (
        resumable_if(options["workdir"] is not None),
        open_problem(options, many_fits=True) as (estimator, data),
    ):
        fits = fit_path(
            estimator, data.X, data.y, p=norms, sample_weight=data.weights, groups=data.groups
        )
    _save(plots.plot_path(fits, by=options["by"]), out)
