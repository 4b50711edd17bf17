"""From options to an estimator, and from a fitted one to a report."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click
import numpy as np

from oocmkl.cli import specs
from oocmkl.cli.inputs import Labelled, is_one_class, open_labelled
from oocmkl.cli.options import Options, given, numbers
from oocmkl.cli.process import note
from oocmkl.estimators.classifier import Classifier
from oocmkl.estimators.loading import open_model
from oocmkl.estimators.one_class import OneClass
from oocmkl.estimators.operations import check_parameters, task_labels
from oocmkl.estimators.regressor import Regressor
from oocmkl.training.settings import LOSSES, PARAMETERS, Kept

# Parameters whose flags need more than to be passed on, or that wait until the task is known.
_HANDLED_APART = (
    "multi_class",
    "regularizer",
    "scale",
    "normalize",
    "init",
    "loss",
    "nu",
    "max_time",
)

# Options that either estimator takes as they are.
AS_GIVEN = [
    name
    for name, kept in PARAMETERS.items()
    if kept not in (Kept.CLASSIFIER, Kept.REGRESSOR) and name not in _HANDLED_APART
]

_NEED_LABELS = (
    "C",
    "multi_class",
    "loss",
    "epsilon",
    "class_weight",
    "shared_weights",
    "calibrate",
)

# Whole numbers pass for classes if there are up to FEW of them, or up to MANY with ROWS_EACH rows.
FEW_CLASSES, MANY_CLASSES, ROWS_EACH = 20, 100, 3

# The labels of a larger file are judged by a sample, since all of them may not fit in memory.
MOST_LABELS_EXAMINED = 1_000_000

# The weights that a text report lists.
TOP_WEIGHTS = 10


@contextmanager
def open_problem(options: Options) -> Iterator[tuple[Any, Labelled]]:
    """An unfitted estimator and its data, with the cluster in use if there is one."""
    parameters = _parameters(options)
    one_class = _one_class(options, parameters) if is_one_class(options) else None
    check_parameters(one_class or Regressor(**parameters))  # before the data is read
    with ExitStack() as stack:
        if options.get("scheduler"):
            stack.enter_context(_client(options["scheduler"]))
        data = stack.enter_context(
            open_labelled(options, [*given(options, "group", "time").values()])
        )
        parameters |= given(options, "loss", "scoring")
        if one_class:
            yield one_class, data
        elif _is_regression(options, data.y):
            yield Regressor(**parameters, **given(options, "epsilon", "shared_weights")), data
        else:
            parameters |= {
                "class_weight": _class_weight(options["class_weight"], data.y),
                "shared_weights": options["shared_weights"],
                "probability": options.get("calibrate", False),
            }
            yield Classifier(**parameters, **given(options, "multi_class")), data


def _one_class(options: Options, parameters: Options) -> OneClass:
    for name in _NEED_LABELS:
        if options.get(name) not in (None, ()) and options[name] is not False:  # 0 == False
            flag = "-C" if name == "C" else f"--{name.replace('_', '-')}"
            raise click.UsageError(f"{flag} needs labels, and one class has none. Leave it out.")
    if options["task"] not in (None, "one-class"):
        raise click.UsageError("--nu is for --task one-class only.")
    return OneClass(**parameters, **given(options, "nu"))


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs dask.distributed: pip install distributed") from None
    return Client(address)


def _parameters(options: Options) -> Options:
    parameters = given(options, *AS_GIVEN)
    parameters |= {"kernels": specs.kernels(options), "verbose": not options.get("quiet", True)}
    if options.get("costs") == "auto":
        parameters["C"] = "auto"
    if options.get("scoring") and parameters.get("C") != "auto":
        raise click.UsageError("--scoring says what -C auto maximizes. Give both, or neither.")
    if options["precomputed"]:
        if parameters["kernels"]:
            raise click.UsageError("With --precomputed, DATA holds all the kernels. Name no more.")
        parameters["kernels"] = "precomputed"
    if options["regularizer"]:
        if given(options, "p", "norms"):
            raise click.UsageError("--regularizer takes the place of -p. Give one of them.")
        parameters |= {"regularizer": specs.regularizer(options), "lam": None}
    for name, value in given(options, "scale", "normalize").items():
        parameters[name] = None if value == "none" else value
    if init := options["init"]:
        parameters["init"] = init if init.isalpha() else numbers(init)
    return parameters


def _is_regression(options: Options, y: np.ndarray) -> bool:
    several = y.ndim > 1
    for_classes = any(options.get(name) for name in ("class_weight", "calibrate", "multi_class"))
    for_classes |= options["shared_weights"] and not several
    for_classes |= options["task"] == "classification" or options["loss"] in LOSSES[False]
    for_numbers = options["task"] == "regression" or options["epsilon"] is not None
    for_numbers |= options["loss"] in LOSSES[True] or several
    if for_classes and for_numbers:
        raise click.UsageError(
            "--epsilon and several labels are for regression only; --class-weight, --multi-class "
            "and --calibrate are for classification only, as is --shared-weights with one label; "
            "and --loss must suit the task."
        )
    if for_classes or for_numbers or not is_continuous(y):
        return for_numbers
    note("The labels are continuous, so this is regression. --task classification overrides that.")
    return True


def is_continuous(y: np.ndarray) -> bool:
    """Whether labels are plainly measurements, and neither classes nor identifiers."""
    if y.dtype.kind not in "iu":
        return y.dtype.kind == "f"
    is_here = isinstance(y, np.ndarray)  # Otherwise a stride would read all of a cluster's table.
    y = y[:: 1 + len(y) // MOST_LABELS_EXAMINED] if is_here else y[:MOST_LABELS_EXAMINED]
    values = np.unique(y)
    if len(values) <= np.clip(len(y) // ROWS_EACH, FEW_CLASSES, MANY_CLASSES):
        return False
    numbered = int(values[-1]) - int(values[0]) + 1 == len(values)
    return not numbered and not len(values) == len(y) > MANY_CLASSES


def _class_weight(flags: tuple[str, ...], y: np.ndarray) -> Any:
    if flags in ((), ("balanced",)):
        return flags[0] if flags else None
    try:
        pairs = [flag.rsplit("=", 1) for flag in flags]
        return {(k if y.dtype.kind == "U" else float(k)): float(weight) for k, weight in pairs}
    except ValueError:
        raise click.UsageError("--class-weight takes 'balanced', or LABEL=WEIGHT.") from None


def load_model(options: Options, name: str = "model") -> Any:
    kinds, resources = (Classifier, Regressor, OneClass), given(options, "memory", "n_jobs")
    kernels = specs.kernels(options)
    try:
        return open_model(options[name], None if kernels == "auto" else kernels, kinds, **resources)
    except ValueError as error:
        if "kernels=" not in str(error):
            raise
        raise ValueError(f"{error} Here, repeat its --kernel or --kernel-file.") from None


def class_labels(estimator: Any, by_task: bool = False) -> list[Any]:
    """As JSON can hold them. A model from Python may have others, such as dates."""
    labels = (task_labels(estimator) if by_task else estimator.classes_).tolist()
    return [label if isinstance(label, int | float) else str(label) for label in labels]


def summary(estimator: Any, as_json: bool, by: str = "kernel", top: int | None = None) -> dict:
    """What training found, and the largest weights: all of them for a program that reads JSON."""
    classes, table = getattr(estimator, "classes_", None), estimator.weight_table(by, explain=True)
    sums, marks = table.pop("weight_sum"), table.pop("memorizing")
    memorized = float(table["share"] @ marks / len(np.atleast_2d(estimator.kernel_weights_)))
    if (
        not as_json
        and classes is not None
        and "class" in table
        and len(table["name"]) > (top or TOP_WEIGHTS)
    ):
        n_tasks = len(estimator.intercept_)
        means = {k: table[k].reshape(n_tasks, -1).mean(axis=0) for k in ("weight", "share")}
        names = table["name"][: len(means["share"])]
        table = {"name": names, "mean_weight": means["weight"], "mean_share": means["share"]}
    shares = [*table.values()][-1]
    rows = np.argsort(-shares, kind="stable")[: top or (None if as_json else TOP_WEIGHTS)]
    if as_json or marks.any():
        table["memorizing"] = marks
    columns = [column[rows].tolist() for column in table.values()]
    weights = np.atleast_2d(estimator.kernel_weights_)
    task = "regression" if classes is None else "classification"
    return {
        "task": "one-class" if isinstance(estimator, OneClass) else task,
        "classes": None if classes is None else class_labels(estimator),
        "features": int(estimator.n_features_in_),
        "kernels": weights.shape[1],
        "kernels_in_use": int(weights.any(axis=0).sum()),
        "support_vectors": len(estimator.support_),
        **({"C": estimator.C_} if hasattr(estimator, "C_") else {}),
        "objective": estimator.objective_,
        "duality_gap": estimator.duality_gap_,
        "stop_reason": estimator.stop_reason_,
        "weight_sum": float(sums.mean()),
        "memorizing_share": memorized,
        "weights": [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)],
    }
