"""The commands that show what a model has learned."""

from functools import partial
from typing import Any

import numpy as np

from oocmkl.cli.inputs import (
    labelled_input,
    labelled_rows,
    labelled_stack,
    with_files,
)
from oocmkl.cli.models import files_for, json_labels, load_model, summary, takes_stack
from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable, show
from oocmkl.cli.prediction_files import FORMAT_SUFFIXES
from oocmkl.data.input import open_held_out
from oocmkl.storage.files import replacing


def inspect(options: Options) -> None:
    estimator, as_json = load_model(options), options["as_json"]
    names = "combine", "C", "epsilon", "p", "lam", "tol"
    settings = {name: getattr(estimator, name, None) for name in names}
    if hasattr(estimator, "nu"):
        settings["nu"] = estimator.nu
    if estimator.missing_views != "fill":
        settings["missing_views"] = estimator.missing_views
    if estimator.regularizer is not None:
        settings |= {"p": None, "regularizer": repr(estimator.regularizer)}
    report = summary(estimator, as_json, options["by"], options["top"])
    report |= settings | {"probabilities": hasattr(estimator, "predict_proba")}
    if results := getattr(estimator, "cv_results_", None):
        tried = zip(results["param_C"].tolist(), results["mean_test_score"].tolist(), strict=True)
        report |= {
            "C": np.asarray(estimator.C_).tolist(),
            "search": [{"C": C, "score": score} for C, score in tried],
        }
    show(report, as_json)


def measure_importance(options: Options) -> dict[str, Any]:
    """Each view's loss of score, with its interval."""
    estimator, group = load_model(options), options["group"]
    estimator.verbose = not options["quiet"]
    measure = partial(
        estimator.view_importance,
        scoring=options["scoring"],
        method=options["method"],
        by=options["by"],
    )
    source = labelled_input(options, takes_stack(estimator), () if group is None else (group,))
    if takes_stack(estimator):
        held = labelled_stack(source)
        return measure(held.X, held.y, sample_weight=held.weights)
    schema = estimator.fitted_model.schema
    with open_held_out(source, schema, options["memory"], options["n_jobs"]) as data:
        held, groups = labelled_rows(data), None if group is None else data.side_columns[group]
        return measure(held.X, held.y, groups=groups, sample_weight=held.weights)


def importance(options: Options) -> None:
    ranked = sorted(measure_importance(options).items(), key=lambda item: -item[1].mean)
    views = [
        {"name": name, "mean": mean, "low": low, "high": high} for name, (mean, low, high) in ranked
    ]
    show({"method": options["method"], "views": views}, options["as_json"])


def contributions(options: Options) -> None:
    estimator, rows = load_model(options), sorted(set(options["row"]))
    parts = estimator.row_contributions(files_for(estimator, options), rows, options["by"])
    several = len(estimator.intercept_) > 1
    tasks = (
        json_labels(estimator.fitted_model.task_labels())
        if hasattr(estimator, "classes_")
        else None
    )
    table = [
        {"row": row}
        | ({"class": tasks[task]} if several and tasks else {"task": task} if several else {})
        | {"view": name, "contribution": float(part[place, task])}
        for place, row in enumerate(rows)
        for task in range(len(estimator.intercept_))
        for name, part in parts.items()
    ]
    report = {"intercept": estimator.intercept_.tolist(), "contributions": table}
    show(report, options["as_json"])


def kernel_matrix(options: Options) -> None:
    if (suffix := options["out"].suffix.lower()) != ".npy" and suffix in FORMAT_SUFFIXES:
        raise ValueError(f"A kernel matrix cannot be written as {suffix}. End the name in .npy.")
    check_writable(options["out"], options)
    estimator, against = load_model(options), options["against"]
    Z = files_for(estimator, with_files(options, against)) if against else None
    K = estimator.kernel_matrix(files_for(estimator, options), Z, task=options["task"])
    with replacing(options["out"], durable=True) as file:
        np.save(file, K)
