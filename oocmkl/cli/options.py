"""The options that several commands share. One that is left out keeps the library's default."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click import option

from oocmkl.training.parameters import PARAMETERS

Options = dict[str, Any]

EXISTING = click.Path(exists=True, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{text!r} is not a list of numbers such as 1,10,100.") from None


def cost(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither a number nor auto.") from None


def costs(text: str) -> list[float] | str:
    return text if text == "auto" else numbers(text)


def count_or_auto(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise ValueError(f"{text!r} is neither a count nor auto.")
    return text if text == "auto" else int(text)


def specified(options: Options, *names: str) -> Options:
    """Those of the named options that the user gave."""
    return {name: options[name] for name in names if options.get(name) not in (None, ())}


def together(*decorators: Callable) -> Callable:
    """One decorator that adds these options, in this order."""

    def decorate(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def flag_name(name: str) -> str:
    """How the command line spells an estimator's parameter."""
    declared = PARAMETERS[name].flag
    return (declared and declared.name) or f"--{name.replace('_', '-')}"


def flag(name: str) -> Callable:
    """The option that follows from a parameter's declaration."""
    declared, kind = PARAMETERS[name].flag, PARAMETERS[name].values.flag_type
    assert declared is not None
    keywords: Options = {"type": FOLDER if kind is Path else kind}
    if kind is bool:
        keywords = {"is_flag": True, "default": None}
    elif isinstance(kind, tuple):
        keywords = {"type": click.Choice([choice or "none" for choice in kind])}
    return option(flag_name(name), name, metavar=declared.metavar, help=declared.help, **keywords)


def flag_values(options: Options) -> Options:
    """The estimator's arguments from those declared flags that the user gave."""
    arguments = specified(options, *DECLARED_FLAGS)
    for name, value in arguments.items():
        if value == "none" and isinstance(PARAMETERS[name].values.flag_type, tuple):
            arguments[name] = None
    return arguments


DECLARED_FLAGS = [name for name, parameter in PARAMETERS.items() if parameter.flag]
# These are added to commands by name. Every other declared flag is part of `problem`.
_PLACED_BY_NAME = ("memory", "n_jobs", "workdir", "checkpoint_every")


as_json = option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = option("--quiet", "-q", is_flag=True, help="Show no progress.")
by_view = option(
    "--by",
    type=click.Choice(["kernel", "view"]),
    default="kernel",
    help="Give a weight for each kernel, or add up those with one name.",
)

resources = together(flag("memory"), flag("n_jobs"))


def _kernels(text: str) -> Callable:
    return together(
        option("--kernel", "-k", metavar="SPEC", multiple=True, help=text),
        option("--kernel-file", type=EXISTING, help="The same, as [[kernel]] tables in TOML."),
    )


kernels_again = _kernels("Each precomputed kernel of the model, as in training.")

problem = together(
    option(
        "--task",
        type=click.Choice(["classification", "regression", "one-class"]),
        help="Default: regression if the labels are measurements, such as ages or counts.",
    ),
    _kernels(
        "rbf, laplacian, chi-squared, polynomial, linear or precomputed, with settings as in "
        "rbf:gamma=0.5,2:features=age,0..9:name=clinic. Repeatable. Or auto, which learns a scale "
        "for each column. Or binned, which searches for binned kernels; "
        "binned:features=a,b:bins=32 names one. Default: chosen from the data."
    ),
    option("--precomputed", is_flag=True, help="DATA is a stack of kernels of shape (n, n, M)."),
    option(
        "--regularizer",
        metavar="SPEC",
        help="In place of the norm: l1, elastic-net or logdet, as in elastic-net:l1_ratio=0.9.",
    ),
    option("--class-weight", metavar="LABEL=W", multiple=True, help="Repeatable, or 'balanced'."),
    option(
        "--centers",
        "n_centers",
        type=count_or_auto,
        metavar="COUNT|auto",
        help="Train on so many centres, in time linear in the rows. Default: the exact solver.",
    ),
    option(
        "--loss",
        type=click.Choice(["logistic", "squared_hinge", "squared", "huber"]),
        help="With centres or binned kernels. Default: logistic for classes, squared for numbers.",
    ),
    option("--init", metavar="WEIGHTS", help="uniform, random, or numbers such as 0.5,0.5."),
    option("--seed", "random_state", type=click.IntRange(min=0), default=0, help="Default: 0."),
    *(flag(name) for name in DECLARED_FLAGS if name not in _PLACED_BY_NAME),
    resources,
)

_COST = "The cost of errors. Default: chosen with the kernels, or else 1 or the targets' spread."
_NORM = "The weights' norm, from 1 (few kernels) to inf (all alike)."

scoring = option(
    "--scoring",
    metavar="NAME",
    help="A scikit-learn scorer, such as roc_auc. Default: R², or the log loss.",
)


def _by_part(text: str) -> Callable:
    choices = click.Choice(["view", "kernel", "column"])
    return option("--by", type=choices, default="view", help=text)


contributions_by = _by_part(
    "A part for each view (default; columns if there is none), kernel name or column."
)

importance = together(
    option(
        "--method",
        type=click.Choice(["permute", "drop"]),
        default="permute",
        help="Shuffle the view's rows (default), or cross-validate without the view.",
    ),
    _by_part("Measure each view (default), each name among the kernels, or each column."),
    option("--group", metavar="COLUMN", help="Rows with one value here are held out together."),
    scoring,
    kernels_again,
    resources,
    quiet,
)

task = option("--task", type=click.IntRange(0), help="With several tasks: which, from 0.")

one_point = together(
    option("-C", "--C", "C", type=cost, metavar="FLOAT|auto", help=_COST),
    scoring,
    option("-p", "--p", "p", type=float, help=_NORM),
)

many_points = together(
    option("-C", "--C", "costs", type=costs, metavar="LIST|auto", help=f"{_COST} Such as 1,10."),
    scoring,
    option("-p", "--p", "norms", type=numbers, metavar="LIST", help=f"{_NORM} Such as 1,2."),
)

workdir = flag("workdir")

validation = together(
    option(
        "--validation",
        metavar="FILE",
        multiple=True,
        help="Held-out rows to score the model on. -C auto and --calibrate then use them in place "
        "of folds. With views, NAME=FILE for each.",
    ),
    option("--validation-label-file", type=EXISTING, help="Their labels, if those are apart."),
)

grouping = together(
    option(
        "--group",
        metavar="COLUMN",
        help="Rows with one value here are held out together, and it is no feature. "
        "Default: the --id, if that repeats.",
    ),
    option(
        "--time",
        metavar="COLUMN",
        help="Wherever rows are held out, train on earlier ones. It is a feature unless ignored.",
    ),
)

calibrate = option(
    "--calibrate",
    "--probability",
    is_flag=True,
    help="Learn probabilities too, from up to five more fits.",
)

folds = together(
    option("--folds", type=click.IntRange(2, 1000), help="Default: 5."),
    option(
        "--holdout",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        metavar="SHARE",
        help="In place of folds: hold out this share of the rows once.",
    ),
    option(
        "--shuffle",
        is_flag=True,
        help="Hold out random rows. Default: stretches of consecutive rows of each class.",
    ),
    grouping,
)

running = together(
    option("--scheduler", metavar="ADDRESS", help="Use the workers of this Dask scheduler."), quiet
)
