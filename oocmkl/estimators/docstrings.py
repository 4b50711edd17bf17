"""The text of `help()` on the estimators, from the declarations of their parameters."""

import textwrap
from inspect import cleandoc
from typing import Any

from oocmkl.estimators.model_attributes import ModelAttribute, ModelAttributes
from oocmkl.training.parameters import declarations

# The fitted attributes, but for `ModelAttributes`: the type of each, and its meaning.
ATTRIBUTES = {
    "kernel_weights_": (
        "ndarray of shape (n_kernels,) or (n_tasks, n_kernels)",
        "d, in the order of `kernel_names_`.",
    ),
    "kernel_names_": ("list of str", "A name for each base kernel."),
    "kernels_": ("list of kernels", "The kernels that training used."),
    "classes_": ("ndarray of shape (n_classes,)", "The sorted labels."),
    "C_": ("float or ndarray", 'The C that training used: with C="auto", one for each target.'),
    "cv_results_": (
        "dict",
        'With C="auto": the held-out scores of each C tried, under the keys of `GridSearchCV`.',
    ),
    "intercept_": ("ndarray of shape (n_tasks,)", "The offset of each task's decision value."),
    "offset_": ("ndarray of shape (1,)", "`score_samples` less `decision_function`."),
    "feature_importances_": (
        "ndarray of shape (n_features_in_,)",
        "For each column of X, how much the decision function depends on it.",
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
A. Jain, S. V. N. Vishwanathan and M. Varma. SPG-GMKL: Generalized multiple kernel learning
with a million kernels. KDD 2012."""

WIDTH = 88


def documented(*, without: tuple[str, ...] = ()) -> Any:
    """A decorator that adds the numpydoc sections. `without` lists attributes that do not apply."""

    def decorate(cls: type) -> type:
        if cls.__doc__ is None:  # python -OO
            return cls
        summary, heading, examples = cleandoc(cls.__doc__).partition("Examples\n")
        parameters = {
            name: (f"{each.values.description}, default={getattr(cls, name)!r}", each.meaning)
            for name, each in declarations(cls).items()
        }
        attributes = {name: entry for name, entry in ATTRIBUTES.items() if name not in without} | {
            name: (member.description, str(member.__doc__))
            for name, member in vars(ModelAttributes).items()
            if isinstance(member, ModelAttribute)
        }
        sections = _section("Parameters", parameters), _section("Attributes", attributes)
        cls.__doc__ = "\n\n".join([summary.strip(), *sections, _REFERENCE, heading + examples])
        return cls

    return decorate


def _section(title: str, entries: dict[str, tuple[str, str]]) -> str:
    wrapper = textwrap.TextWrapper(WIDTH, initial_indent="    ", subsequent_indent="    ")
    texts = (f"{name} : {kind}\n{wrapper.fill(text)}" for name, (kind, text) in entries.items())
    return f"{title}\n{'-' * len(title)}\n" + "\n\n".join(texts)
