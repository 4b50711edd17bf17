"""What training learned about the columns, and where each one lies after encoding."""

import difflib
import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np


def _built(kind: Any, saved: dict[str, Any], **converted: Any) -> Any:
    """A dataclass from its saved fields. Keys that a later release added are passed over."""
    known = {name: value for name, value in saved.items() if name in kind.__dataclass_fields__}
    return kind(**known | converted)


@dataclass(frozen=True)
class Origin:
    """How the training file was laid out, so that a file without a header can be matched to it."""

    label: int | None = None
    label_name: str | None = None
    weight: int | None = None
    set_aside: list[int] = field(default_factory=list)  # the label, weight and ignored columns
    set_aside_names: list[str] = field(default_factory=list)
    decimal: str | None = None
    first_index: int | None = None  # of a LIBSVM file


@dataclass(frozen=True)
class InputColumns:
    """The input columns of one array or table."""

    count: int
    names: list[str] | None = None
    # Text columns. Each category becomes one feature, so a column with none is left out.
    categories: dict[int, list[str]] = field(default_factory=dict)
    dates: list[int] = field(default_factory=list)
    # What a gap in each column becomes: a number, or a place in `categories`. None for an array.
    fills: list[float] | None = None
    origin: Origin = field(default_factory=Origin)

    @property
    def n_features(self) -> int:
        return self.count + sum(len(values) - 1 for values in self.categories.values())

    def widths(self) -> np.ndarray:
        """The number of features that each column becomes."""
        widths = np.ones(self.count, dtype=np.intp)
        for column, values in self.categories.items():
            widths[column] = len(values)
        return widths

    def name(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]


@dataclass(frozen=True)
class Schema:
    """The inputs of a model: one layout, or one for each named view, side by side."""

    layouts: list[InputColumns]
    view_names: list[str] | None = None
    text_labels: list[str] | None = None  # as the training file spelled them

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts, for `json.dumps`."""
        fields = asdict(self)
        for layout in fields["layouts"]:
            layout["categories"] = [list(pair) for pair in layout["categories"].items()]
        return fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schema":
        layouts = [
            _built(
                InputColumns,
                f,
                categories=dict(f["categories"]),
                origin=_built(Origin, f["origin"]),
            )
            for f in fields["layouts"]
        ]
        return _built(cls, fields, layouts=layouts)

    @property
    def n_inputs(self) -> int:
        return sum(layout.count for layout in self.layouts)

    @property
    def n_features(self) -> int:
        return sum(layout.n_features for layout in self.layouts)

    @property
    def input_names(self) -> list[str] | None:
        """The columns' names, as "view/column" where there are views. None if any has no name."""
        if any(layout.names is None for layout in self.layouts):
            return None
        return [prefix + name for prefix, layout, _ in self._parts() for name in layout.names or ()]

    def feature_names(self) -> list[str]:
        """A name for each encoded column: "x3" for an unnamed one, "city=Oslo" for a category."""
        names: list[str] = []
        for prefix, layout, _ in self._parts():
            for column in range(layout.count):
                name = prefix + layout.name(column)
                if column in layout.categories:
                    names.extend(f"{name}={value}" for value in layout.categories[column])
                else:
                    names.append(name)
        return names

    @property
    def views(self) -> dict[str, np.ndarray]:
        """The encoded columns of each view."""
        if self.view_names is None:
            return {}
        ends = np.cumsum([layout.n_features for layout in self.layouts])
        return {
            name: np.arange(end - layout.n_features, end)
            for name, layout, end in zip(self.view_names, self.layouts, ends, strict=True)
        }

    def input_of(self) -> np.ndarray:
        """The input column that each encoded column comes from."""
        return np.repeat(np.arange(self.n_inputs), self._widths())

    def positions(self, features: Any) -> np.ndarray:
        """The encoded columns that `features` picks, in the order given.

        It is an input column's position, a column's or view's name, a glob pattern, a slice, or
        a sequence of those.
        """
        positions = self._encoded(self._inputs(features))
        if len(positions) == 0:
            raise ValueError(f"features={features!r} picks no column that is used in training.")
        return positions

    def _parts(self) -> Iterable[tuple[str, InputColumns, int]]:
        """Each layout, with the prefix of its names and its first input column."""
        first = 0
        for i, layout in enumerate(self.layouts):
            yield ("" if self.view_names is None else f"{self.view_names[i]}/"), layout, first
            first += layout.count

    def _widths(self) -> np.ndarray:
        return np.concatenate([layout.widths() for layout in self.layouts])

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self._widths())])

    @cached_property
    def _named(self) -> dict[str, list[int]]:
        """The input columns that each name stands for. A view's prefix may be left off."""
        named: dict[str, list[int]] = {}
        for prefix, layout, first in self._parts():
            for column, name in enumerate(layout.names or (), first):
                for spelling in {name, prefix + name}:
                    named.setdefault(spelling, []).append(column)
        return named

    def _encoded(self, inputs: np.ndarray) -> np.ndarray:
        if not any(layout.categories for layout in self.layouts):
            return inputs
        starts = self._starts[inputs]
        widths = self._starts[inputs + 1] - starts
        return np.repeat(starts - (np.cumsum(widths) - widths), widths) + np.arange(widths.sum())

    def _inputs(self, features: Any) -> np.ndarray:
        if isinstance(features, str):
            return self._inputs_named(features)
        if isinstance(features, slice):
            return np.arange(*features.indices(self.n_inputs))
        if isinstance(features, list | tuple) and not all(type(f) is int for f in features):
            return np.concatenate([self._inputs(each) for each in features])
        inputs = np.atleast_1d(np.asarray(features))
        if inputs.dtype.kind in "OU" and np.ndim(features) == 1:
            return self._inputs(inputs.tolist())
        if inputs.ndim != 1 or (inputs.size and inputs.dtype.kind not in "iu"):
            raise ValueError(
                f"features takes column positions, names, patterns or slices, not {features!r}."
            )
        inputs, count = inputs.astype(np.intp), self.n_inputs
        outside = inputs[(inputs < -count) | (inputs >= count)]
        if len(outside):
            raise ValueError(
                f"features asks for column {outside[0]}, but X has {count} feature(s), "
                f"numbered from 0."
            )
        return inputs % count

    def _inputs_named(self, name: str) -> np.ndarray:
        views = {
            prefix[:-1]: range(first, first + layout.count)
            for prefix, layout, first in self._parts()
            if prefix
        }
        if name in views:
            return np.arange(views[name].start, views[name].stop)
        if name in self._named:
            if len(self._named[name]) > 1:
                raise ValueError(f"Several views have a column {name!r}. Write 'VIEW/{name}'.")
            return np.array(self._named[name])
        known: dict[str, Sequence[int]] = {**self._named, **views}
        if not known:
            raise ValueError(f"features names {name!r}, but X has no column names. Give positions.")
        found = {c for each in known if fnmatch.fnmatchcase(each, name) for c in known[each]}
        if not found:
            raise ValueError(f"No column or view matches {name!r}. {suggestion(name, list(known))}")
        return np.array(sorted(found))


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the names nearest to a wrong one."""
    near = difflib.get_close_matches(name, known)
    return f"Did you mean {listing(near)}?" if near else f"The names are {listing(known)}."


def listing(items: Sequence[Any], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
