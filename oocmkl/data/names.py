"""From the names of columns and views to positions among the input columns."""

import fnmatch
from collections.abc import Sequence
from typing import Any

import numpy as np

from oocmkl.data.messages import suggestion


class ColumnNames:
    """The input columns under each name. A column of a view is "view/column", or just "column"."""

    def __init__(self) -> None:
        self.count = 0
        self._columns: dict[str, list[int]] = {}
        self._views: dict[str, list[int]] = {}

    def add(self, view: str | None, names: Sequence[str] | None, count: int) -> None:
        """Append the `count` columns of the next array or table."""
        for column, name in enumerate(names or (), self.count):
            for spelling in [name] if view is None else [name, f"{view}/{name}"]:
                self._columns.setdefault(spelling, []).append(column)
        if view is not None:
            self._views[view] = list(range(self.count, self.count + count))
        self.count += count

    def named(self, name: str) -> list[int]:
        """The columns of the view of this name, or else all columns of this name."""
        return self._views.get(name) or self._columns.get(name, [])

    def positions(self, features: Any) -> np.ndarray:
        """The input columns that a position, name, pattern, slice or list of those picks."""
        if isinstance(features, str):
            return self._matching(features)
        if isinstance(features, slice):
            return np.arange(*features.indices(self.count))
        if isinstance(features, list | tuple) and not all(type(f) is int for f in features):
            return np.concatenate([self.positions(each) for each in features])
        inputs = np.atleast_1d(np.asarray(features))
        if inputs.dtype.kind in "OU" and np.ndim(features) == 1:
            return self.positions(inputs.tolist())
        if inputs.ndim != 1 or (inputs.size and inputs.dtype.kind not in "iu"):
            raise ValueError(
                f"features takes column positions, names, patterns or slices, not {features!r}."
            )
        inputs, count = inputs.astype(np.intp), self.count
        outside = inputs[(inputs < -count) | (inputs >= count)]
        if len(outside):
            raise ValueError(
                f"features asks for column {outside[0]}, but X has {count} feature(s), "
                f"numbered from 0."
            )
        return inputs % count

    def _matching(self, name: str) -> np.ndarray:
        """The columns of a view, the one column of this name, or those that match a pattern."""
        if columns := self.named(name):
            if len(columns) > 1 and name not in self._views:
                raise ValueError(f"Several views have a column {name!r}. Write 'VIEW/{name}'.")
            return np.array(columns)
        known = list(self._columns | self._views)
        if not known:
            raise ValueError(f"features names {name!r}, but X has no column names. Give positions.")
        matches = [each for each in known if fnmatch.fnmatchcase(each, name)]
        if not matches:
            raise ValueError(f"No column or view matches {name!r}. {suggestion(name, known)}")
        return np.array(sorted({column for each in matches for column in self.named(each)}))
