"""Held-out rows on the command line: cross-validate, and the validation file of train."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from oocmkl.cli.inputs import data_files, is_one_class, labels_and_weights, stack_path
from oocmkl.cli.models import open_problem
from oocmkl.cli.options import Options, given
from oocmkl.cli.output import show
from oocmkl.cli.process import note, resumable_if
from oocmkl.context import open_context
from oocmkl.data import Schema, open_prediction
from oocmkl.data.read_context import ReadContext
from oocmkl.estimators import operations
from oocmkl.estimators.classifier import Classifier
from oocmkl.model_selection import folds
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.scores import scores, to_score
from oocmkl.storage.arrays.matrices import open_matrix

DEFAULT_FOLDS = 5


def cross_validate(options: Options) -> None:
    if is_one_class(options):
        raise click.UsageError(
            "One class has no labels to score. Train it, and evaluate rows labelled 1 and -1."
        )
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


def with_files(options: Options, files: tuple[str, ...]) -> Options:
    """The same options for other rows: in the parts of one table, or as NAME=FILE for each view."""
    if options["view"]:
        return options | {"view": files}
    return options | {"data": Path(files[0]) if len(files) == 1 else tuple(map(Path, files))}


@contextmanager
def open_validation(options: Options, data: Any) -> Iterator[Labelled | None]:
    """Read before training, so that a fault in it costs no fit."""
    files, label_file = options["validation"], options["validation_label_file"]
    if not files:
        if label_file:
            raise click.UsageError("--validation-label-file needs --validation.")
        yield None
        return
    if options["label_file"] and not label_file and Path(files[0]).suffix in (".npy", ".zarr"):
        raise click.UsageError("An array holds no labels. Give --validation-label-file.")
    own = with_files(options, files) | {
        "task": None,
        "nu": None,
        "label_file": label_file,
        "weight_file": None,
    }
    with open_held_out(own, None if options["precomputed"] else data.X.schema) as held:
        if options["precomputed"]:
            _check_stack(held.X, data.X)
        if data.y is not None and (held.y.dtype.kind in "biuf") != (data.y.dtype.kind in "biuf"):
            raise ValueError("Of the training and the validation labels, only one set is numbers.")
        yield held


@contextmanager
def open_held_out(options: Options, schema: Schema | None) -> Iterator[Labelled]:
    """Labelled rows, encoded as in training. With no schema they are a stack of kernels."""
    if schema is None:
        path = stack_path(options)
        yield Labelled(path, *labels_and_weights(options, open_matrix(path).shape[0], None, None))
        return
    with open_context(options["memory"], options["n_jobs"]) as context:
        labelled = not options["label_file"]
        rows = open_prediction(
            data_files(options), schema, labelled=labelled, context=ReadContext.of(context)
        )
        y, weights = labels_and_weights(options, rows.source.shape[0], rows.labels, rows.weights)
        yield Labelled(replace(rows, labels=None, weights=None), y, weights)


def _check_stack(path: Path, training: Path) -> None:
    new, old = open_matrix(path), open_matrix(training)
    if (new.shape[1], new.count) != (old.shape[0], old.count):
        raise ValueError(
            f"{path} must have the shape (n_new, {old.shape[0]}, {old.count}), "
            f"not {(*new.shape, new.count)}."
        )


def validation_scores(estimator: Any, held: Labelled) -> dict[str, float]:
    batches = operations.decision_stream(estimator, held.X)
    classes = getattr(estimator, "classes_", None)
    outputs = np.concatenate([to_score(classes, batch[0]) for batch in batches])
    found = scores(classes, held.y, outputs, held.weights)
    n_rows = len(held.y) if held.weights is None else int(np.count_nonzero(held.weights))
    return {f"validation_{name}": value for name, value in ({"rows": n_rows} | found).items()}
