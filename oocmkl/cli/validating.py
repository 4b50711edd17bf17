"""Held-out rows on the command line: cross-validate, and the validation file of train."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from oocmkl.cli.inputs import data_files, labels_and_weights
from oocmkl.cli.models import open_problem
from oocmkl.cli.options import Options, given
from oocmkl.cli.output import show
from oocmkl.cli.process import note, resumable_if
from oocmkl.data import open_prediction
from oocmkl.learners import Classifier, operations
from oocmkl.model_selection import folds
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.scores import condensed, scores
from oocmkl.runtime.context import open_context
from oocmkl.storage.arrays.matrices import open_matrix

DEFAULT_FOLDS = 5


def cross_validate(options: Options) -> None:
    for one, other in ("folds", "holdout"), ("group", "time"):
        if len(given(options, one, other)) > 1:
            raise click.UsageError(f"Give --{one} or --{other}, not both.")
    costs = None if options["costs"] == "auto" else options["costs"]
    with resumable_if(options["workdir"] is not None), open_problem(options) as (estimator, data):
        chosen = _folds(options, data, isinstance(estimator, Classifier))
        results = operations.cross_validate(estimator, data, chosen, costs, options["norms"])
    score = next(name for name in results[0] if name not in ("C", "p"))
    best = max(results, key=lambda result: result[score])
    report = {"folds": len(chosen), "best_C": best["C"], "best_p": best["p"], score: best[score]}
    show(report | {"results": results}, options["as_json"])


def _folds(options: Options, data: Any, classify: bool) -> list[folds.Fold]:
    count, share = options["folds"] or DEFAULT_FOLDS, options["holdout"]
    seed, rows = options["random_state"], Labelled(data.X, data.y, data.weights)
    for column in given(options, "group", "time").values():
        note(f"{column!r} makes the folds, and is no feature. Give train --ignore to match.")
    if options["group"] is not None:
        return folds.by_group(rows, data.aside[options["group"]], count, share, seed)
    if options["time"] is not None:
        if (times := data.aside[options["time"]]).dtype.kind not in "iuf":
            raise ValueError(f"--time needs numbers or dates, but {options['time']!r} holds text.")
        return folds.by_time(rows, times, count, share)
    if share is not None:
        return folds.hold_out(rows, classify, share, seed)
    return folds.shuffled(rows, classify, count, seed)


@contextmanager
def open_validation(options: Options, data: Any) -> Iterator[Labelled | None]:
    """Read before training, so that a fault in it costs no fit."""
    files, label_file = options["validation"], options["validation_label_file"]
    if not files:
        if label_file:
            raise click.UsageError("--validation-label-file needs --validation.")
        yield None
        return
    if len(files) > 1 and not options["view"]:
        raise click.UsageError("Give --validation once. It may be a folder or a pattern.")
    place = {"data": None, "view": files} if options["view"] else {"data": Path(files[0])}
    own: Options = options | place | {"label_file": label_file, "weight_file": None}
    with open_context(options["memory"], options["n_jobs"]) as context:
        X: Any
        if options["precomputed"]:
            X, n_rows, y, weights = own["data"], _stack_rows(own["data"], data.X), None, None
        else:
            labelled, reading = not label_file, context.reading()
            rows = open_prediction(data_files(own), data.X.schema, labelled=labelled, **reading)
            X = replace(rows, labels=None, weights=None)
            n_rows, y, weights = rows.source.shape[0], rows.labels, rows.weights
        if y is None and not label_file:
            raise ValueError("The validation data holds no labels. Give --validation-label-file.")
        held = Labelled(X, *labels_and_weights(own, n_rows, y, weights))
        if (held.y.dtype.kind in "biuf") != (data.y.dtype.kind in "biuf"):
            raise ValueError("Of the training and the validation labels, only one set is numbers.")
        yield held


def _stack_rows(path: Path, training: Path) -> int:
    new, old = open_matrix(path), open_matrix(training)
    if (new.shape[1], new.count) != (old.shape[0], old.count):
        raise ValueError(
            f"{path} must have the shape (n_new, {old.shape[0]}, {old.count}), "
            f"not {(*new.shape, new.count)}."
        )
    return new.shape[0]


def validation_scores(estimator: Any, held: Labelled) -> dict[str, float]:
    batches = operations.decision_stream(estimator, held.X)
    outputs = np.concatenate([condensed(batch[0]) for batch in batches])
    found = scores(getattr(estimator, "classes_", None), held.y, outputs, held.weights)
    return {f"validation_{name}": value for name, value in ({"rows": len(held.y)} | found).items()}
