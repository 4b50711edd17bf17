"""From the options of a command that trains to an estimator and its data."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import click
import numpy as np

from oocmkl.cli import specs
from oocmkl.cli.grouping import grouped_input
from oocmkl.cli.inputs import labelled_rows, labelled_stack
from oocmkl.cli.options import Options, flag_name, flag_values, numbers, specified
from oocmkl.cli.task_inference import is_regression
from oocmkl.estimators.classifier import Classifier
from oocmkl.estimators.one_class import OneClass
from oocmkl.estimators.regressor import Regressor
from oocmkl.migrations.defaults import DEFAULTS_FOLDER, began_without
from oocmkl.model_selection.samples import Labelled
from oocmkl.training.settings import LOSSES

# Parameters whose flags are written by hand, and whose values need no more parsing.
_PARSED_BY_CLICK = ("C", "p", "n_centers", "loss", "scoring", "class_weight", "random_state")


@contextmanager
def open_problem(options: Options, many_fits: bool = False) -> Iterator[tuple[Any, Labelled]]:
    """An unfitted estimator and its data, with the cluster in use if there is one.

    The labels may decide between a classifier and a regressor, so a provisional estimator checks
    the parameters and opens the data.
    """
    parameters, one_class = _parameters(options), is_one_class(options)
    estimator = _one_class(options, parameters) if one_class else _provisional(parameters)
    estimator.check_parameters()
    released_job = is_released_job(options)
    with ExitStack() as stack:
        grouped = stack.enter_context(grouped_input(options, released_job))
        if options.get("scheduler"):
            stack.enter_context(_client(options["scheduler"]))
        if options["precomputed"]:
            data = labelled_stack(grouped.source, labelled=not one_class)
        else:
            opened = stack.enter_context(estimator.opened(grouped.source, many_fits))
            data = replace(labelled_rows(opened), groups=grouped.groups(opened))
        if not one_class:
            estimator = _supervised(options["task"], parameters, data, released_job)
        yield estimator, data


def is_released_job(options: Options) -> bool:
    """Whether the workdir holds a job of an earlier release, which keeps its folds and its task."""
    return began_without(options["workdir"], DEFAULTS_FOLDER)


def is_one_class(options: Options) -> bool:
    return options["task"] == "one-class" or options["nu"] is not None


def _parameters(options: Options) -> Options:
    """The estimator's arguments. `class_weight` is still text, since the labels give its type."""
    parameters = flag_values(options) | specified(options, *_PARSED_BY_CLICK)
    parameters |= {"kernels": specs.kernels(options), "verbose": not options["quiet"]}
    if options.get("calibrate"):
        parameters["probability"] = True
    if options.get("scoring") and parameters.get("C") != "auto":
        raise click.UsageError("--scoring says what -C auto maximizes. Give both, or neither.")
    if options["precomputed"]:
        if parameters["kernels"]:
            raise click.UsageError("With --precomputed, DATA holds all the kernels. Name no more.")
        parameters["kernels"] = "precomputed"
    if options["regularizer"]:
        if specified(options, "p", "norms"):
            raise click.UsageError("--regularizer takes the place of -p. Give one of them.")
        parameters |= {"regularizer": specs.regularizer(options), "lam": None}
    if init := options["init"]:
        parameters["init"] = init if init.isalpha() else numbers(init)
    return parameters


def _not_taken_by(kind: Any, parameters: Options) -> list[str]:
    return [name for name in parameters if name not in kind.parameter_names()]


def _one_class(options: Options, parameters: Options) -> OneClass:
    for name in _not_taken_by(OneClass, parameters):
        if name not in ("n_centers", "scoring"):
            flag = {"C": "-C", "probability": "--calibrate"}.get(name) or flag_name(name)
            raise click.UsageError(f"{flag} needs labels, and one class has none. Leave it out.")
    if options["task"] not in (None, "one-class"):
        raise click.UsageError("--nu is for --task one-class only.")
    if "n_centers" in parameters:
        raise ValueError(
            "One class cannot be learned with n_centers, whose losses need labels. Leave it out, "
            "or train on a sample."
        )
    return OneClass(**parameters)


def _provisional(parameters: Options) -> Any:
    """An estimator without the parameters that can be checked only once the task is known."""
    kind = Classifier if "probability" in parameters else Regressor
    waiting = "loss", "scoring", "class_weight", *_not_taken_by(kind, parameters)
    return kind(**{name: value for name, value in parameters.items() if name not in waiting})


def _supervised(
    task: str | None, parameters: Options, data: Labelled, released_job: bool
) -> Classifier | Regressor:
    """The estimator that the flags call for or, if they suit both, the one that the labels do."""
    several, loss = data.y.ndim > 1, parameters.get("loss")
    for_classes = (
        task == "classification"
        or _not_taken_by(Regressor, parameters)
        or loss in LOSSES[False]
        or ("shared_weights" in parameters and not several)
    )
    for_numbers = (
        task == "regression"
        or _not_taken_by(Classifier, parameters)
        or loss in LOSSES[True]
        or several
    )
    if for_classes and for_numbers:
        raise click.UsageError(
            "--epsilon and several labels are for regression only; --class-weight, --multi-class "
            "and --calibrate are for classification only, as is --shared-weights with one label; "
            "and --loss must suit the task."
        )
    if for_numbers or (not for_classes and is_regression(data, released_job)):
        return Regressor(**parameters)
    class_weight = _class_weight(parameters.get("class_weight", ()), data.y)
    return Classifier(**parameters | {"class_weight": class_weight})


def _class_weight(flags: tuple[str, ...], y: np.ndarray) -> Any:
    if flags in ((), ("balanced",)):
        return flags[0] if flags else None
    try:
        pairs = [flag.rsplit("=", 1) for flag in flags]
        return {(k if y.dtype.kind == "U" else float(k)): float(weight) for k, weight in pairs}
    except ValueError:
        raise click.UsageError("--class-weight takes 'balanced', or LABEL=WEIGHT.") from None


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs dask.distributed: pip install distributed") from None
    return Client(address)
