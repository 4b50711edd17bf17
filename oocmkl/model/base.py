"""What every kind of trained model has, whichever method trained it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset, Schema
from oocmkl.migrations.pickles import become_model
from oocmkl.model import restore_model
from oocmkl.model.calibration import Calibration, Link, Logistic
from oocmkl.model.contents import (
    AUXILIARY,
    Arrays,
    Header,
    describe_classes,
    extra_fields,
    in_memory,
    shared_fields_in,
    with_absolute_paths,
)
from oocmkl.model.outcome import Outcome, SearchRecord
from oocmkl.model.seen_rows import SeenRows, row_digests
from oocmkl.model.views import View
from oocmkl.storage.arrays.sources import Source

# The ways to group base kernels: each alone, or those with the same `name` together.
GROUPINGS = ("kernel", "view")

# The part of the memory to predict in that does not grow with the model.
FIXED_MEMORY = 8 << 20


_NO_CENTERS = "Only a model that was trained with n_centers has centres."
_WHY_ABSENT = {
    "coef_": "coef_ exists only when every kernel is linear.",
    "dual_coef_": "This model has center_coef_ or bin_coef_ in place of dual_coef_.",
    "support_": "A model on binned kernels has no support vectors. See bin_coef_ and bin_indices.",
    "centers_": _NO_CENTERS,
    "center_coef_": _NO_CENTERS,
    "bin_coef_": "Only a model on binned kernels has bins.",
}


class KernelsNeededError(ValueError):
    """A file lacks the user's own kernels or matrices, and the caller did not supply them."""


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """Kernel weights, and a decision function for each task. `file.KINDS` lists the subclasses."""

    # An array whose presence in a file tells this kind from those after it in `file.KINDS`.
    marker: ClassVar[str]

    classes: np.ndarray | None
    weights: np.ndarray  # (1 or tasks, base kernels)
    intercept: np.ndarray  # (tasks,)
    outcome: Outcome
    calibration: Calibration | None = None
    search: SearchRecord | None = None
    # The C that a regressor's C=None stood for, where that follows the spread of the targets.
    default_cost: float | None = None
    # Optional arrays for rows unlike those of training (model/unusual_rows.py).
    auxiliary: Arrays = field(default_factory=dict)
    # Any other entries of a file's "extras". The format promises to carry them unchanged.
    foreign_extras: Header = field(default_factory=dict)

    # Inputs and kernels.

    @property
    @abstractmethod
    def schema(self) -> Schema:
        """The input columns, and how they are read."""

    @property
    def n_inputs(self) -> int:
        """The number of columns that X must have."""
        return self.stack_width or self.schema.n_inputs

    @property
    @abstractmethod
    def kernel_specs(self) -> list[Any]:
        """The kernels that training used. A spec may stand for several base kernels."""

    @abstractmethod
    def kernel_names(self) -> list[str]:
        """The name of each base kernel."""

    @abstractmethod
    def kernel_views(self) -> tuple[list[str], np.ndarray]:
        """The distinct names of the specs, and each base kernel's position among those names."""

    def kernel_groups(self, by: str) -> tuple[list[str], np.ndarray]:
        """The names of the groups under one of GROUPINGS, and the group of each base kernel."""
        if by not in GROUPINGS:
            raise ValueError(f'by must be "kernel" or "view", not {by!r}.')
        if by == "view":
            return self.kernel_views()
        return self.kernel_names(), np.arange(self.weights.shape[1])

    @property
    def stack_width(self) -> int | None:
        """With kernels="precomputed", where X is a stack of kernel matrices: their columns."""
        return None

    def with_stack(self, X: Any, owner: str) -> tuple[Self, Any]:
        """The model and the rows to predict on. A stack moves into the model, as a kernel."""
        return self, X

    def without_stack(self) -> Self:
        """The model for an estimator to keep, which holds no stack of training kernels."""
        return self

    # Prediction.

    @property
    def n_outputs(self) -> int:
        """The number of columns of `decisions`."""
        return len(self.intercept)

    def task_labels(self) -> np.ndarray:
        """For a classifier: the class that each task's positive values favour."""
        assert self.classes is not None
        return self.classes[-len(self.intercept) :]

    @property
    @abstractmethod
    def least_memory(self) -> int:
        """The bytes that prediction needs, FIXED_MEMORY included."""

    @abstractmethod
    def decisions(self, data: Dataset, context: Context) -> Iterator[np.ndarray]:
        """Decision values of shape (rows, outputs), a batch at a time."""

    def link(self, parameters: Header) -> Link | None:
        """The map from decision values to probabilities, if the model has one."""
        return self.calibration or (Logistic() if parameters.get("loss") == "logistic" else None)

    def advice_on(self, data: Dataset, context: Context) -> str | None:
        """What a user should know before trusting the predictions for these rows."""
        return None

    @cached_property
    def remarks_made(self) -> set[str]:
        """The kinds of remark that calls on a few rows have had, and so do not get again."""
        return set()

    # Explanation.

    @property
    def is_additive(self) -> bool:
        """Whether a decision value is the intercept plus one term for each base kernel."""
        return True

    def only(self, kernels: np.ndarray) -> Self:
        """The model with no intercept, and no weight outside this mask of base kernels."""
        return replace(
            self, weights=self.weights * kernels, intercept=np.zeros_like(self.intercept)
        )

    def outputs(self, values: np.ndarray) -> np.ndarray:
        """From each task's values (rows, tasks) to those of `decisions`."""
        return values

    def contributions(self, data: Dataset, context: Context, group_of: np.ndarray) -> np.ndarray:
        """Each group of base kernels' part of the decision values, as (groups, rows, tasks).

        With `reported_intercept` the parts add up to each task's decision value.
        """
        parts = np.zeros((group_of.max() + 1, data.source.shape[0], len(self.intercept)))
        for group in np.unique(group_of[self.weights.any(axis=0)]):
            alone = self.only(group_of == group)
            parts[group] = np.concatenate(list(alone.decisions(data, context)))
            parts[group] -= alone.reported_intercept()
        return parts

    def reported_intercept(self) -> np.ndarray:
        """The estimator's `intercept_`."""
        return np.array(self.intercept)

    def input_parts(self, data: Dataset, context: Context, by: str) -> dict[str, np.ndarray] | None:
        """`contributions` by "view" or "column". None if the kernels' names are the views."""
        return None

    def view_shares(self) -> tuple[list[str], np.ndarray | None]:
        """The names that weights are reported under by view.

        With them comes a matrix (`kernel_views`, names) that shares the weights out, or None if
        those names serve as they are.
        """
        return self.kernel_views()[0], None

    @abstractmethod
    def views(self, by: str = "view") -> list[View]:
        """The parts of the input whose importance can be measured, by "view" or "column"."""

    def parts(self, by: str) -> list[View]:
        """`views`, or by "kernel" the kernels of each name."""
        if by != "kernel":
            return self.views(by)
        names, name_of = self.kernel_groups("kernel" if self.stack_width else "view")
        return [
            View(name, None, np.flatnonzero(name_of == k), True) for k, name in enumerate(names)
        ]

    def seen_rows(self) -> SeenRows | None:
        """Some of the training rows, if the model can recognize any."""
        return None

    def row_digests(self, block: Any) -> np.ndarray:
        """The digests of rows of `kernel_input`, as `seen_rows` has them."""
        return row_digests(block)

    @abstractmethod
    def importances(self) -> np.ndarray:
        """For each input column, how much the decision function depends on it."""

    def kernel_input(self, data: Dataset) -> Source:
        """The rows in the form that this model's kernels read."""
        data.report_encoding()
        return data.source

    def kernel_matrix(
        self, rows: Source, columns: Source, weights: np.ndarray, context: Context
    ) -> np.ndarray:
        """The learned kernel with these weights, between two sets of `kernel_input`."""
        raise ValueError("This kind of model has no kernel matrix.")

    def bin_indices(self, data: Dataset, context: Context) -> Iterator[np.ndarray]:
        """Each row's place in each binned kernel's coefficients, or -1, a batch at a time."""
        raise ValueError(_WHY_ABSENT["bin_coef_"])

    def _attributes(self) -> dict[str, Callable[[], Any]]:
        """The estimator's fitted attributes that only this kind has, each as a function."""
        return {}

    def attribute(self, name: str) -> Any:
        """A fitted attribute that only some kinds have. Other kinds raise AttributeError."""
        if (compute := self._attributes().get(name)) is None:
            raise AttributeError(_WHY_ABSENT.get(name, f"This kind of model has no {name}."))
        return compute()

    # Files and pickles (docs/internals/formats.md).

    @abstractmethod
    def format_version(self, parameters: Header) -> int:
        """The oldest version of the file that holds the model and its estimator's parameters."""

    def file_version(self, parameters: Header) -> int:
        """`format_version`, or a later one where the fields of this base class need it."""
        # Earlier readers would predict from the decision values.
        is_weighted = self.calibration is not None and self.calibration.class_weights is not None
        return max(self.format_version(parameters), 3 if is_weighted else 1)

    @abstractmethod
    def _contents(self) -> tuple[Header, dict[str, Any]]:
        """The header and the arrays of all but the fields of this base class."""

    @classmethod
    @abstractmethod
    def _fields_in(cls, header: Header, arrays: Arrays, specs: list[Any]) -> dict[str, Any]:
        """The inverse of `_contents`: the constructor's arguments that this kind adds."""

    @classmethod
    @abstractmethod
    def specs_in(cls, header: Header, arrays: Arrays, user_kernels: Any) -> list[Any]:
        """A file's `kernel_specs`. `user_kernels` are the matrices and objects that it lacks."""

    @classmethod
    @abstractmethod
    def is_consistent(cls, header: Header, arrays: Arrays) -> bool:
        """Whether a file's parts fit together. An error from a missing part also means no."""

    def contents(self) -> tuple[Header, dict[str, Any]]:
        """The header and the arrays of the model's file. Large arrays may be `Streamed`."""
        outcome, (header, arrays) = self.outcome, self._contents()
        class_header, class_arrays = describe_classes(self.classes)
        header |= class_header | {
            "objective": None if np.isnan(outcome.objective) else outcome.objective,
            "gap": None if np.isnan(outcome.gap) else outcome.gap,
            "solves": outcome.solves,
            "reason": outcome.reason,
            "extras": self.extras_json(),
        }
        shared = {"weights": self.weights, "intercept": self.intercept, "history": outcome.history}
        shared |= {AUXILIARY + name: array for name, array in self.auxiliary.items()}
        return header, arrays | class_arrays | shared

    @classmethod
    def from_contents(cls, header: Header, arrays: Arrays, specs: list[Any]) -> Self:
        return cls(**shared_fields_in(header, arrays), **cls._fields_in(header, arrays, specs))

    def extras_json(self) -> Header:
        """The optional fields, as a header's "extras" holds them."""
        calibration = self.calibration and self.calibration.to_json()
        extras: Header = {
            "search": self.search,
            "calibration": calibration,
            "default_cost": self.default_cost,
        }
        return self.foreign_extras | {k: value for k, value in extras.items() if value is not None}

    def with_extras(self, extras: Header) -> Self:
        """The model with whichever entries of `extras_json` are given."""
        return replace(self, **extra_fields(extras))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the file's contents, and so names no internal class.

        Unlike a file it can hold any labels, and the user's own kernel objects and matrices.
        """
        header, arrays = replace(self, classes=None).contents()
        arrays = {name: in_memory(array) for name, array in arrays.items()}
        if self.classes is not None:
            arrays["classes"] = self.classes
        specs = [with_absolute_paths(spec) for spec in self.kernel_specs]
        return restore_model, (self.file_version({}), header, arrays, specs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only the pickles of releases 0.1 and 0.2 hold a model's attributes."""
        become_model(self, state, restore_model)
