"""The commands that fit: train, cross-validate, plan and demo."""

import time
from dataclasses import asdict
from typing import Any

import click
import numpy as np

from oocmkl.cli import folds
from oocmkl.cli.inputs import Labelled
from oocmkl.cli.models import open_problem, summary
from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable, show
from oocmkl.cli.process import Stopped, note, noting_signals, resumable_if
from oocmkl.cli.scores import condensed, scores
from oocmkl.learners import Classifier, fit_path
from oocmkl.model.calibration import Calibration

# Calibration fits one fold after another until it has this many held-out rows. More rows make
# probabilities a little truer, and each fold costs a fit.
CALIBRATION_FOLDS, CALIBRATION_ROWS = 5, 5000


def train(options: Options) -> None:
    out, resumable = options["out"], options["workdir"] is not None
    deadline = None if options["max_time"] is None else time.monotonic() + options["max_time"]
    check_writable(out, options)
    with resumable_if(resumable), open_problem(options) as (estimator, data):
        masks = _calibration_masks(data, options["random_state"]) if options["calibrate"] else []
        signalled = _fit(estimator, data, data.weights, deadline)
        if estimator.stop_reason_ == "interrupted" and out.exists() and not resumable:
            out = out.with_name(f"{out.name}.partial")  # Ctrl-C must not cost an earlier model.
        estimator.save(out)
        if masks and not (signalled or _is_unfinished(estimator)):
            calibration = _calibrate(estimator, data, masks, deadline)
            estimator._extras["calibration"] = asdict(calibration)
            estimator.save(out)
    show({"model": str(out), **summary(estimator, options["as_json"])}, options["as_json"])
    if signalled or (_is_unfinished(estimator) and (resumable or masks)):
        raise Stopped(resumable)


def _fit(estimator: Any, data: Labelled, weights: Any, deadline: float | None) -> bool:
    """Fit in the time that is left, and say whether a signal came."""
    estimator.max_time = None if deadline is None else max(deadline - time.monotonic(), 0.0)
    with noting_signals() as received:
        estimator.fit(data.X, data.y, weights)
    return bool(received)


def _is_unfinished(estimator: Any) -> bool:
    return estimator.stop_reason_ in ("interrupted", "max_time")


def _calibration_masks(data: Labelled, seed: int) -> list[np.ndarray]:
    masks = folds.held_out_masks(data, True, CALIBRATION_FOLDS, seed)
    return masks[: -(-CALIBRATION_ROWS // int(masks[0].sum()))]


def _calibrate(
    estimator: Any, data: Labelled, masks: list[np.ndarray], deadline: float | None
) -> Calibration:
    parts = []
    for number, held in enumerate(masks, 1):
        _announce(estimator, f"Calibration, fit {number} of {len(masks)}")
        workdir = estimator.workdir and estimator.workdir / f"calibration-{number}"
        partial = estimator._like(workdir=workdir)
        if _fit(partial, data, folds.weights_without(data, held), deadline) or _is_unfinished(
            partial
        ):
            note("The model is saved, but has no probabilities yet.")
            raise InterruptedError
        values = folds.decision_values(partial, data, held)
        codes = np.searchsorted(estimator.classes_, data.y[held])
        parts.append((values, codes, folds.weights_of(data, held)))
    return Calibration.fit(*map(np.concatenate, zip(*parts, strict=True)))


def _announce(estimator: Any, message: str) -> None:
    if estimator.verbose:
        note(message)


def cross_validate(options: Options) -> None:
    count, grid = options["folds"], {"C": options["costs"], "p": options["norms"]}
    by_fold = []
    with open_problem(options) as (estimator, data):
        classify = isinstance(estimator, Classifier)
        masks = folds.held_out_masks(data, classify, count, options["random_state"])
        for number, held in enumerate(masks, 1):
            _announce(estimator, f"Fold {number} of {count}")
            weights = folds.weights_without(data, held)
            path = fit_path(estimator, data.X, data.y, sample_weight=weights, **grid)
            outputs = [condensed(folds.decision_values(fitted, data, held)) for fitted in path]
            y, weights = data.y[held], folds.weights_of(data, held)
            by_fold.append([scores(path[0], y, output, weights) for output in outputs])
    names = list(by_fold[0][0])
    table = np.array([[[*point.values()] for point in fold] for fold in by_fold])
    results = [
        {"C": "auto" if fitted.C is None else fitted.C, "p": fitted.p}
        | dict(zip(names, values.mean(axis=0).tolist(), strict=True))
        | {f"{names[0]}_std": float(values[:, 0].std(ddof=1))}
        for fitted, values in zip(path, table.swapaxes(0, 1), strict=True)
    ]
    best = results[int(table[:, :, 0].mean(axis=0).argmax())]
    report = {"folds": count, "best_C": best["C"], "best_p": best["p"], names[0]: best[names[0]]}
    show(report | {"results": results}, options["as_json"])


def plan(options: Options) -> None:
    with open_problem(options) as (estimator, data):
        forecast = estimator.plan(data.X, data.y)
    if options["as_json"]:
        show(asdict(forecast), True)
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
