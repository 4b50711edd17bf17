"""The commands train, plan and demo."""

import time

import click
import numpy as np

from oocmkl.cli.models import load_model, summary
from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable, partial_path, show
from oocmkl.cli.predicting import validation_scores
from oocmkl.cli.problem import open_problem
from oocmkl.cli.process import Stopped, note, noting_signals, resumable_if
from oocmkl.cli.validating import open_validation
from oocmkl.estimators.classifier import Classifier


def train(options: Options) -> None:
    started, resumable = time.monotonic(), options["workdir"] is not None
    check_writable(out := options["out"], options)
    check_writable(partial := partial_path(out), options)
    earlier = options["warm_start"] and load_model(options, "warm_start")
    with (
        resumable_if(resumable),
        open_problem(options) as (estimator, data),
        open_validation(options, data) as held,
    ):
        if earlier:
            estimator.start_from(earlier)
        if options["max_time"] is not None:
            estimator.max_time = max(started + options["max_time"] - time.monotonic(), 0.0)
        with noting_signals() as signalled:
            for _ in estimator.fit_in_stages(data.X, data.y, data.weights, held, data.groups):
                estimator.save(out if estimator.is_finished else partial)
            if finished := estimator.is_finished:
                partial.unlink(missing_ok=True)
        report: dict = {"model": str(out if finished else partial)}
        report |= summary(estimator, options["as_json"])
        if held is not None and not signalled:
            report |= validation_scores(estimator, held)
    show(report, options["as_json"])
    if not finished:
        note(f"The model so far is in {partial}. Nothing was written to {out}.")
        raise Stopped(resumable)


def plan(options: Options) -> None:
    with open_problem(options | {"quiet": True}) as (estimator, data):
        forecast = estimator.plan(data.X, data.y)
    if options["as_json"]:
        show(forecast.to_json(), True)
    else:
        click.echo(forecast)


def demo(as_json: bool) -> None:
    from sklearn.datasets import load_breast_cancer

    note("Wisconsin breast cancer: three views of 569 tumours, with a quarter of them held out.")
    tumours = load_breast_cancer()
    views = dict(zip(("mean", "error", "worst"), np.hsplit(tumours.data, 3), strict=True))
    y = tumours.target_names[tumours.target]
    held = np.random.default_rng(0).permutation(len(y)) < len(y) // 4
    estimator = Classifier(verbose=True).fit({k: X[~held] for k, X in views.items()}, y[~held])
    predicted = estimator.predict({name: X[held] for name, X in views.items()})
    accuracy = float(np.mean(predicted == y[held]))
    show(summary(estimator, as_json, "view") | {"held_out_accuracy": accuracy}, as_json)
