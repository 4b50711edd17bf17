"""The text of `help()` on the estimators, with each parameter and attribute written once."""

import textwrap
from inspect import cleandoc
from typing import Any

from oocmkl.training.parameters import declarations

# Name: the type, and the meaning.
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
            _entry(
                name, f"{each.values.description}, default={getattr(kind, name)!r}", each.meaning
            )
            for name, each in declarations(kind).items()
        ]
        attributes = [_entry(name, *ATTRIBUTES[name]) for name in ATTRIBUTES if name not in without]
        sections = _section("Parameters", parameters), _section("Attributes", attributes)
        kind.__doc__ = "\n\n".join([summary.strip(), *sections, _REFERENCE, mark + examples])
        return kind

    return decorate


def _entry(name: str, kind: str, meaning: str) -> str:
    body = textwrap.fill(meaning, WIDTH, initial_indent="    ", subsequent_indent="    ")
    return f"{name} : {kind}\n{body}"


def _section(title: str, entries: list[str]) -> str:
    return f"{title}\n{'-' * len(title)}\n" + "\n\n".join(entries)
