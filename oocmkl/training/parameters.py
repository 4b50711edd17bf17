"""The estimators' parameters, each declared once.

From a declaration follow the constructor's argument, its check, its entry in the docstring, its
place in a model file, its field in `Settings` and its flag. `oocmkl --help` imports this module,
so it must not import NumPy.
"""

from dataclasses import KW_ONLY, dataclass, field, fields, is_dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from oocmkl.training import parameter_values as values
from oocmkl.training.parameter_values import Values, number, one_of

if TYPE_CHECKING:
    from oocmkl.solvers.regularizers import Regularizer


class Saved(Enum):
    """When a parameter goes into a model file, and so into the identity of a job.

    The name of a saved parameter is part of those formats.
    """

    IF_CHANGED = auto()  # Right for any new parameter, since older files and jobs still match.
    ALWAYS = auto()
    ALWAYS_FOR_CLASSES = auto()  # and otherwise if changed
    ALWAYS_FOR_REGRESSION = auto()
    NEVER = auto()


class Flag(NamedTuple):
    """A command-line option whose value is passed to the estimator as it is."""

    help: str
    metavar: str | None = None
    name: str | None = None  # None is the parameter's name, with dashes.


class Parameter(NamedTuple):
    default: Any
    values: Values
    meaning: str  # for the docstring
    saved: Saved
    flag: Flag | None  # None if there is no flag, or if the command line has to parse it


def parameter(
    default: Any,
    values: Values,
    meaning: str,
    *,
    saved: Saved = Saved.IF_CHANGED,
    flag: Flag | None = None,
) -> Any:
    """A dataclass field that declares a parameter. A subclass may give it another default."""
    declaration = Parameter(default, values, meaning, saved, flag)
    return field(default=default, metadata={Parameter: declaration})


def declarations(*classes: type) -> dict[str, Parameter]:
    """The parameters that these dataclasses and their bases declare, by name."""
    bases = (base for each in classes for base in reversed(each.__mro__) if is_dataclass(base))
    return {f.name: f.metadata[Parameter] for base in bases for f in fields(base) if f.metadata}


@dataclass(eq=False, repr=False)
class ModelParameters:
    """The parameters that define a model, and that every estimator takes."""

    kernels: Any = parameter(
        None,
        Values('list of kernels, "auto", "binned", "precomputed" or None'),
        "The base kernels, from `oocmkl.kernels`. None chooses them from the data: three learned "
        "kernels for a table, RBFs for each named view, and for a large input binned kernels or "
        'centres, whichever does better on held-out rows. "auto" learns those three from a larger '
        'sample, also for views. "binned" searches for `Binned` kernels, which suit large tables. '
        'With "precomputed", X is a stack of matrices of shape (n, n, M) in `fit` and '
        "(n_new, n, M) afterwards.",
        saved=Saved.NEVER,  # A model file holds them in a section of their own.
    )
    _: KW_ONLY
    combine: str = parameter(
        "sum",
        one_of("sum", "product"),
        "The learned kernel is the sum of d_k K_k, or exp(-sum of d_k D_k).",
        saved=Saved.ALWAYS,
        flag=Flag("Default: sum."),
    )
    p: float = parameter(
        2.0,
        number(least=1, infinite=True),
        "The norm of the kernel weights d, from 1 (few kernels) to infinity (all alike).",
        saved=Saved.ALWAYS,
    )
    lam: float | None = parameter(
        None,
        number(above=0, optional=True),
        "None bounds the norm of d by 1. A number charges lam / 2 times its square instead.",
        saved=Saved.ALWAYS,
        flag=Flag("Penalize the weights' norm in place of bounding it."),
    )
    regularizer: "Regularizer | None" = parameter(
        None,
        values.REGULARIZER,
        "One from `oocmkl.regularizers`, which takes the place of `p` and `lam`.",
        saved=Saved.ALWAYS,
    )
    missing_views: str = parameter(
        "fill",
        one_of("fill", "skip"),
        'With "skip", a row whose columns of one view are all missing gets 0 from the kernels '
        'that read that view. "fill" treats them as any missing cells.',
        flag=Flag("skip: a row that lacks a whole view gets 0 from its kernels. Default: fill."),
    )
    tol: float = parameter(
        1e-3,
        number(above=0),
        "The relative duality gap at which training stops.",
        saved=Saved.ALWAYS,
        flag=Flag("The relative duality gap at which training stops."),
    )
    scale: str | None = parameter(
        "auto",
        one_of("auto", "standard", None),
        '"auto" prepares the columns: it tames wild and skewed values, marks missing cells, and '
        'gives dates their calendar. "standard" only standardizes dense columns, and divides '
        "sparse ones by their largest magnitude. Both leave 0/1 columns, histograms and row "
        "numbers alone. None takes X as given.",
        saved=Saved.ALWAYS,
        flag=Flag(
            "Feature scaling. Default: auto, which also limits wild cells and prepares missing "
            "cells, dates and codes."
        ),
    )
    normalize: str | None = parameter(
        "evidence",
        one_of("evidence", "variance", "cosine", "trace", None),
        "How each kernel of a sum is scaled: by the evidence that it explains the labels, to unit "
        "variance in feature space, to a unit diagonal, or by its trace. With any but the first, "
        "the labels play no part in choosing or scaling the kernels of a small input.",
        saved=Saved.ALWAYS,
        flag=Flag(
            "Kernel scaling. Default: evidence, which weighs each kernel by what the labels "
            "say of it."
        ),
    )
    init: Any = parameter(
        "uniform",
        values.INITIAL_WEIGHTS,
        "The kernel weights that training starts from.",
        saved=Saved.ALWAYS,
    )
    max_kernels: int | None = parameter(
        None,
        values.OPTIONAL_COUNT,
        "Drop the weakest kernels and train on, until each d uses at most this many.",
        saved=Saved.ALWAYS,
        flag=Flag("The most kernels with a weight above zero."),
    )
    step: str = parameter(
        "auto",
        one_of("auto", "published"),
        'How the weights move. "published" is the spectral step of the SPG-GMKL paper; "auto" '
        "takes quicker ones for sums.",
        flag=Flag("How the weights move: the quickest way, or by the paper's own step."),
    )
    random_state: Any = parameter(
        0,
        values.SEED,
        "The same seed, budget and thread count give the same model.",
        saved=Saved.ALWAYS,
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedParameters(ModelParameters):
    """The parameters of learning from labels. `Settings` checks C and the loss, by the task."""

    C: float | list[float] | str | None = parameter(
        None,
        Values('float, "auto" or None'),
        'The cost of errors. "auto" chooses it on held-out rows. None is set from the data where '
        "the kernels are chosen too. Otherwise it is 1, and for an exact regression the targets' "
        "spread. A regressor also takes a list, with a C for each target.",
        saved=Saved.ALWAYS,
    )
    shared_weights: bool = parameter(
        False,
        values.BOOLEAN,
        "Learn one d for all tasks, and not one for each.",
        saved=Saved.ALWAYS_FOR_CLASSES,
        flag=Flag("One set of kernel weights for all classes or targets."),
    )
    n_centers: Any = parameter(
        None,
        values.CENTER_COUNT,
        "Train on at most this many centres, over all kernels, in time linear in the rows. None "
        "is the exact solver, unless `loss` needs centres.",
    )
    loss: str | None = parameter(
        None,
        Values("str or None"),
        'With centres or binned kernels: "logistic" (the default) or "squared_hinge"; for '
        'regression "squared" (the default) or "huber", whose threshold is `epsilon`. For the '
        'exact solver: "hinge" or '
        '"epsilon_insensitive".',
    )


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierParameters(SupervisedParameters):
    """The parameters of a classifier's model."""

    class_weight: Any = parameter(
        None,
        values.CLASS_WEIGHTS,
        'A factor on C for each label. "balanced" gives every class the same total weight.',
        saved=Saved.ALWAYS_FOR_CLASSES,
    )
    multi_class: str = parameter(
        "ovr",
        one_of("ovr", "ovo"),
        "With three or more classes, a task for each against the rest, or for each pair of them.",
        flag=Flag("Each class against the rest (default), or each pair of classes."),
    )


@dataclass(kw_only=True, eq=False, repr=False)
class RegressorParameters(SupervisedParameters):
    """The parameters of a regressor's model."""

    epsilon: float | None = parameter(
        None,
        number(least=0, optional=True),
        "Errors up to this size are free. None is a tenth of the targets' standard deviation.",
        saved=Saved.ALWAYS_FOR_REGRESSION,
        flag=Flag("Regression errors up to this size cost nothing."),
    )


@dataclass(kw_only=True, eq=False, repr=False)
class OneClassParameters(ModelParameters):
    """The parameters of a novelty detector's model."""

    nu: float | None = parameter(
        None,  # In `Settings` that means labelled rows. The estimator's default is 0.05.
        values.SHARE_OF_ROWS,
        "From 0 to 1: about this share of new, normal rows lie outside the region. Unless `scale` "
        'is "auto", it is the most of the training rows that do.',
        flag=Flag("For one class: the share of outliers. Default: 0.05."),
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SearchParameters:
    """The parameters of the search for C. They never reach `Settings`, which serves one fit."""

    scoring: Any = parameter(
        None,
        Values("str, callable or None"),
        'What C="auto" maximizes: a scikit-learn scorer or its name. None is R², or the negative '
        "log loss with each class weighted by `class_weight`.",
        saved=Saved.NEVER,
    )


@dataclass(kw_only=True, eq=False, repr=False)
class RunParameters:
    """The resources of one call. `memory` and `n_jobs` are checked when they are claimed."""

    memory: Any = parameter(
        None,
        Values("str, int or None"),
        'The most that a call adds to the process, such as "512MiB". None is half of what is free.',
        saved=Saved.NEVER,
        flag=Flag("Such as 512MiB. Default: half of what is free.", "SIZE"),
    )
    n_jobs: int | None = parameter(
        None,
        Values("int or None", flag_type=int),
        "Threads. None is all that the process may use, or its share inside a joblib worker.",
        saved=Saved.NEVER,
        flag=Flag("Default: all cores.", name="--threads"),
    )
    store: str = parameter(
        "auto",
        one_of("auto", "always", "never"),
        'Whether kernel blocks are kept on disk. "auto" keeps them where that pays.',
        saved=Saved.NEVER,
        flag=Flag("Keep kernel blocks on disk. Default: where it pays."),
    )
    store_dir: Any = parameter(
        None,
        values.FOLDER,
        "A folder of stored kernels that many fits share.",
        saved=Saved.NEVER,
        flag=Flag("A folder of stored kernels that jobs share."),
    )
    disk: Any = parameter(
        None,
        values.SIZE,
        'The most that stored kernels may take, such as "100GB".',
        saved=Saved.NEVER,
        flag=Flag("The most that stored kernels may take.", "SIZE"),
    )
    workdir: Any = parameter(
        None,
        values.FOLDER,
        "A folder for checkpoints. The same call then resumes.",
        saved=Saved.NEVER,
        flag=Flag("Keep checkpoints here. The same command resumes."),
    )
    checkpoint_every: float = parameter(
        60,
        number(least=0, infinite=True),
        "The seconds between two checkpoints.",
        saved=Saved.NEVER,
        flag=Flag("Default: 60.", "SECONDS"),
    )
    max_time: float | None = parameter(
        None,
        number(least=0, optional=True, infinite=True),
        "The seconds after which `fit` warns and returns the model so far.",
        saved=Saved.NEVER,
    )
    verbose: bool = parameter(
        False,
        Values("bool"),
        "Show progress on standard error.",
        saved=Saved.NEVER,
    )


# The parameters of one fit, which are the fields of `Settings`.
PARAMETERS = declarations(
    ClassifierParameters, RegressorParameters, OneClassParameters, RunParameters
)
