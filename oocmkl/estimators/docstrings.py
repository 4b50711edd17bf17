"""The text of `help()` on the estimators, with each parameter and attribute written once."""

import textwrap
from inspect import cleandoc, signature
from typing import Any

# Name: the type, and the meaning.
PARAMETERS = {
    "kernels": (
        'list of kernels, "auto", "precomputed" or None',
        "The base kernels, from `oocmkl.kernels`. None is a bank of RBFs whose widths come from "
        'the data, with one for each named view. "auto" learns a scale for each column, and '
        'chooses the kernels. With "precomputed", X is a stack of matrices of '
        "shape (n, n, M) in `fit` and (n_new, n, M) afterwards.",
    ),
    "combine": (
        '{"sum", "product"}',
        "The learned kernel is the sum of d_k K_k, or exp(-sum of d_k D_k).",
    ),
    "p": (
        "float",
        "The norm of the kernel weights d, from 1 (few kernels) to infinity (all alike).",
    ),
    "lam": (
        "float or None",
        "None bounds the norm of d by 1. A number charges lam / 2 times its square instead.",
    ),
    "regularizer": (
        "Regularizer or None",
        "One from `oocmkl.regularizers`, which takes the place of `p` and `lam`.",
    ),
    "C": (
        'float or "auto"',
        'The cost of errors. "auto" chooses it on held-out rows. A regressor\'s None is the '
        "targets' standard deviation.",
    ),
    "scoring": (
        "str, callable or None",
        'What C="auto" maximizes: a scikit-learn scorer or its name. None is R², or the accuracy '
        "with each class weighted by `class_weight`.",
    ),
    "epsilon": (
        "float or None",
        "Errors up to this size are free. None is a tenth of the targets' standard deviation.",
    ),
    "nu": (
        "float",
        "From 0 to 1: at most this share of the training rows lie outside the region, and at least "
        "this share are support vectors.",
    ),
    "class_weight": (
        'dict, "balanced" or None',
        'A factor on C for each label. "balanced" gives every class the same total weight.',
    ),
    "multi_class": (
        '{"ovr", "ovo"}',
        "With three or more classes, a task for each against the rest, or for each pair of them.",
    ),
    "shared_weights": ("bool", "Learn one d for all tasks, and not one for each."),
    "probability": (
        "bool",
        "Give `predict_proba` and `predict_log_proba`, calibrated on the held-out values of up to "
        "five more fits.",
    ),
    "n_centers": (
        'int, "auto" or None',
        "Train on at most this many centres, over all kernels, in time linear in the rows. None is "
        "the exact solver, unless `loss` needs centres.",
    ),
    "loss": (
        "str or None",
        'With centres: "logistic" (the default) or "squared_hinge"; for regression "squared" (the '
        'default) or "huber", whose threshold is `epsilon`. Without: "hinge" or '
        '"epsilon_insensitive".',
    ),
    "missing_views": (
        '{"fill", "skip"}',
        'With "skip", a row whose columns of one view are all missing gets 0 from the kernels that '
        'read that view. "fill" treats them as any missing cells.',
    ),
    "tol": ("float", "The relative duality gap at which training stops."),
    "scale": (
        '"auto" or None',
        "Standardize dense columns, and divide sparse ones by their largest magnitude. 0/1 "
        "columns, histograms and row numbers are left alone. None takes X as given.",
    ),
    "normalize": (
        '{"variance", "cosine", "trace"} or None',
        "How each kernel of a sum is scaled: to unit variance in feature space, to a unit "
        "diagonal, or by its trace.",
    ),
    "init": (
        '{"uniform", "random"} or array of shape (n_kernels,)',
        "The kernel weights that training starts from.",
    ),
    "max_kernels": (
        "int or None",
        "Drop the weakest kernels and train on, until each d uses at most this many.",
    ),
    "step": (
        '{"auto", "published"}',
        'How the weights move. "published" is the spectral step of the SPG-GMKL paper; "auto" '
        "takes quicker ones for sums.",
    ),
    "warm_start": (
        "bool",
        "Start the next `fit` from this model, after rows were added at the end or a parameter "
        "changed. It solves the same problem as a new fit. With centres it is a new fit.",
    ),
    "memory": (
        "str, int or None",
        'The most that a call adds to the process, such as "512MiB". None is half of what is free.',
    ),
    "store": (
        '{"auto", "always", "never"}',
        'Whether kernel blocks are kept on disk. "auto" keeps them where that pays.',
    ),
    "store_dir": ("path or None", "A folder of stored kernels that many fits share."),
    "disk": ("str, int or None", 'The most that stored kernels may take, such as "100GB".'),
    "workdir": ("path or None", "A folder for checkpoints. The same call then resumes."),
    "checkpoint_every": ("float", "The seconds between two checkpoints."),
    "max_time": (
        "float or None",
        "The seconds after which `fit` warns and returns the model so far.",
    ),
    "n_jobs": (
        "int or None",
        "Threads. None is all that the process may use, or its share inside a joblib worker.",
    ),
    "random_state": (
        "int, RandomState or None",
        "The same seed, budget and thread count give the same model.",
    ),
    "verbose": ("bool", "Show progress on standard error."),
}

ATTRIBUTES = {
    "kernel_weights_": (
        "ndarray of shape (n_kernels,) or (n_tasks, n_kernels)",
        "d, in the order of `kernel_names_`.",
    ),
    "kernel_names_": ("list of str", "A name for each base kernel."),
    "kernels_": ("list of kernels", "The kernels that training used."),
    "classes_": ("ndarray of shape (n_classes,)", "The sorted labels."),
    "C_": ("float", 'With C="auto": the choice.'),
    "cv_results_": (
        "dict",
        'With C="auto": the held-out scores of each C tried, under the keys of `GridSearchCV`.',
    ),
    "support_": ("ndarray of shape (n_support,)", "The support vectors' row numbers in X."),
    "dual_coef_": ("ndarray of shape (n_tasks, n_support)", "Their signed coefficients."),
    "centers_": ("list of ndarray", "With centres: their row numbers in X, for each base kernel."),
    "center_coef_": (
        "list of ndarray of shape (n_tasks, n_centers)",
        "Their coefficients, with the kernel's weight folded in. They replace `dual_coef_`.",
    ),
    "intercept_": ("ndarray of shape (n_tasks,)", "The offset of each task's decision value."),
    "offset_": ("ndarray of shape (1,)", "`score_samples` less `decision_function`."),
    "coef_": (
        "ndarray of shape (n_tasks, n_encoded_columns)",
        "With linear kernels only: the weight of each encoded column, in X's own units.",
    ),
    "feature_importances_": (
        "ndarray of shape (n_features_in_,)",
        "For each column of X, the summed weight of the kernels that read it.",
    ),
    "objective_": ("float", "The primal objective, summed over tasks."),
    "duality_gap_": (
        "float",
        "The relative gap of the worst task. NaN if an early stop left no time to measure it.",
    ),
    "stop_reason_": (
        "str",
        '"converged", "stalled", "max_time", "interrupted", or "checkpoint" when loaded from an '
        "unfinished job.",
    ),
    "n_svm_solves_": ("int", "The SVM evaluations that the outer loop made."),
    "history_": (
        "dict of ndarray",
        "`seconds`, `objective`, `gap` and `support_vectors` over the run.",
    ),
    "n_features_in_": ("int", "The number of X's columns."),
    "feature_names_in_": ("ndarray of shape (n_features_in_,)", "Their names, if X had any."),
}

_REFERENCE = """References
----------
.. [1] A. Jain, S. V. N. Vishwanathan and M. Varma. SPG-GMKL: Generalized multiple kernel learning
   with a million kernels. KDD 2012."""

WIDTH = 88


def documented(*, without: tuple[str, ...] = ()) -> Any:
    """A decorator that adds the numpydoc sections. `without` lists attributes that do not apply."""

    def decorate(kind: type) -> type:
        if kind.__doc__ is None:  # python -OO
            return kind
        summary, mark, examples = cleandoc(kind.__doc__).partition("Examples\n")
        parameters = [
            _entry(name, *PARAMETERS[name], f", default={parameter.default!r}")
            for name, parameter in signature(kind).parameters.items()
        ]
        attributes = [_entry(name, *ATTRIBUTES[name]) for name in ATTRIBUTES if name not in without]
        sections = _section("Parameters", parameters), _section("Attributes", attributes)
        kind.__doc__ = "\n\n".join([summary.strip(), *sections, _REFERENCE, mark + examples])
        return kind

    return decorate


def _entry(name: str, kind: str, meaning: str, default: str = "") -> str:
    body = textwrap.fill(meaning, WIDTH, initial_indent="    ", subsequent_indent="    ")
    return f"{name} : {kind}{default}\n{body}"


def _section(title: str, entries: list[str]) -> str:
    return f"{title}\n{'-' * len(title)}\n" + "\n\n".join(entries)
