"""Held-out rows on the command line: cross-validate, and the validation file of train."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from oocmkl.cli.inputs import held_out_rows, with_files
from oocmkl.cli.options import Options, specified
from oocmkl.cli.output import show
from oocmkl.cli.problem import is_one_class, is_released_job, open_problem
from oocmkl.cli.process import resumable_if
from oocmkl.estimators.classifier import Classifier
from oocmkl.model_selection import folds
from oocmkl.model_selection.samples import Labelled
from oocmkl.storage.arrays.matrices import open_matrix
from oocmkl.training.prepare.grouping import Times

DEFAULT_FOLDS = 5


def cross_validate(options: Options) -> None:
    if is_one_class(options):
        raise click.UsageError(
            "One class has no labels to score. Train it, and evaluate rows labelled 1 and -1."
        )
    options = options | {"shuffle": options["shuffle"] or None}
    for one, other in ("folds", "holdout"), ("shuffle", "group"), ("shuffle", "time"):
        if len(specified(options, one, other)) > 1:
            raise click.UsageError(f"Give --{one} or --{other}, not both.")
    if (costs := options["costs"]) == "auto":
        options, costs = options | {"C": "auto"}, None
    released_job = is_released_job(options)
    with (
        resumable_if(options["workdir"] is not None),
        open_problem(options, many_fits=True) as (estimator, data),
    ):
        shuffle = options["shuffle"] or released_job
        chosen = _folds(options, data, isinstance(estimator, Classifier), shuffle)
        inner_groups = None if released_job else data.groups
        results = estimator.cross_validate(
            data.X, data.y, data.weights, chosen, costs, options["norms"], inner_groups
        )
    score = next(name for name in results[0] if name not in ("C", "p"))
    best = max(results, key=lambda result: result[score])
    report = {"folds": len(chosen), "best_C": best["C"], "best_p": best["p"], score: best[score]}
    show(report | {"results": results}, options["as_json"])


def _folds(options: Options, rows: Labelled, classify: bool, shuffle: bool) -> list[folds.Fold]:
    count, share = options["folds"] or DEFAULT_FOLDS, options["holdout"]
    seed = options["random_state"]
    if isinstance(rows.groups, Times):
        return folds.by_time(rows, rows.groups.values, count, share)
    if rows.groups is not None:
        return folds.by_group(rows, rows.groups, count, share, seed)
    if share is not None and shuffle:
        return folds.hold_out(rows, classify, share, seed)
    if share is not None:
        return folds.hold_out_stretches(rows, classify, share)
    if shuffle:
        return folds.shuffled(rows, classify, count, seed)
    return folds.in_stretches(rows, classify, count)


@contextmanager
def open_validation(options: Options, data: Labelled) -> Iterator[Labelled | None]:
    """The rows of --validation. They are read before training, so that a fault costs no fit."""
    files, label_file = options["validation"], options["validation_label_file"]
    if not files:
        if label_file:
            raise click.UsageError("--validation-label-file needs --validation.")
        yield None
        return
    if options["label_file"] and not label_file and Path(files[0]).suffix in (".npy", ".zarr"):
        raise click.UsageError("An array holds no labels. Give --validation-label-file.")
    options = with_files(options, files) | {"label_file": label_file, "weight_file": None}
    with held_out_rows(options, None if options["precomputed"] else data.X.schema) as held:
        if options["precomputed"]:
            _check_stack(held.X, data.X)
        if data.y is not None and (held.y.dtype.kind in "biuf") != (data.y.dtype.kind in "biuf"):
            raise ValueError("Of the training and the validation labels, only one set is numbers.")
        yield held


def _check_stack(path: Path, training: Path) -> None:
    new, old = open_matrix(path), open_matrix(training)
    if (new.shape[1], new.count) != (old.shape[0], old.count):
        raise ValueError(
            f"{path} must have the shape (n_new, {old.shape[0]}, {old.count}), "
            f"not {(*new.shape, new.count)}."
        )
