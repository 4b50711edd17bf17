"""The groups or the times of the rows, which every split made in training must respect."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.data.labels import spans
from oocmkl.data.views import aligned
from oocmkl.training.prepare.survey import Inputs


@dataclass(frozen=True)
class Times:
    """In place of groups: a number for each row, so that folds train on the past alone."""

    values: np.ndarray


def with_groups(inputs: Inputs, X: Any, groups: Any) -> Inputs:
    """The inputs that were opened from X, with the user's groups, `Times` or None."""
    if groups is None:
        return inputs
    if isinstance(groups, Times):
        return replace(inputs, times=_checked(groups.values, len(inputs.rows)))
    return replace(inputs, groups=_checked(aligned(X, groups, "groups"), len(inputs.rows)))


def _checked(groups: Any, n_rows: int) -> np.ndarray:
    """A column that can be sorted and digested. An array of numbers or text is not copied."""
    values = np.asarray(groups)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups must hold one value for each of the {n_rows:,} rows of X, but its shape is "
            f"{values.shape}."
        )
    values = values.reshape(n_rows)
    for span in spans(values):
        if (missing := _are_missing(values[span])).any():
            raise ValueError(
                f"groups is missing in row {span.start + missing.argmax()}. Give a row that "
                "belongs with no other a value of its own."
            )
    if values.dtype.kind in "OT":
        return np.array([str(value) for value in values])
    return values.view(np.int64) if values.dtype.kind in "mM" else values


def _are_missing(values: np.ndarray) -> np.ndarray:
    if not values.dtype.hasobject:
        return values != values
    # The NA of pandas, compared with itself, is neither true nor false.
    sameness = (value is not None and value == value for value in values)
    return np.array([not (isinstance(same, bool | np.bool_) and same) for same in sameness])
