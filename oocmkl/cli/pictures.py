"""The plot commands."""

from pathlib import Path

from oocmkl import plots
from oocmkl.cli.inspecting import measure_importance, rows_for
from oocmkl.cli.models import load_model, open_problem
from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable
from oocmkl.cli.process import resumable_if
from oocmkl.learners import fit_path

SUFFIXES = (".png", ".svg", ".pdf")


def _check(out: Path, options: Options) -> None:
    if out.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{out} must end in one of {', '.join(SUFFIXES)}.")
    check_writable(out, options)


def weights(out: Path, options: Options) -> None:
    _check(out, options)
    plots.plot_weights(load_model(options), by=options["by"]).savefig(out)


def convergence(out: Path, options: Options) -> None:
    _check(out, options)
    plots.plot_convergence(load_model(options)).savefig(out)


def importance(out: Path, options: Options) -> None:
    _check(out, options)
    plots.plot_importance(measure_importance(options)).savefig(out)


def contributions(out: Path, options: Options) -> None:
    _check(out, options)
    estimator = load_model(options)
    X = rows_for(estimator, options)
    plots.plot_contributions(estimator, X, row=options["row"], task=options["task"]).savefig(out)


def path(out: Path, options: Options) -> None:
    _check(out, options)
    if len(norms := sorted(set(options["norms"]))) < 2:
        raise ValueError("A path needs two or more values of p, as in -p 1,1.33,2.")
    with resumable_if(options["workdir"] is not None), open_problem(options) as (estimator, data):
        fits = fit_path(estimator, data.X, data.y, p=norms, sample_weight=data.weights)
    plots.plot_path(fits, by=options["by"]).savefig(out)
