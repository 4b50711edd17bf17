"""What training learned about the columns, and where each one lies after encoding."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.data.cells import MISSING, Kind, loose_value, plain_value
from oocmkl.data.names import ColumnNames
from oocmkl.migrations.reading import READING

# A hashed text column has this many digits of its hash, each one-hot encoded in this base. Both are
# part of the model format.
HASH_DIGITS, HASH_BASE = 4, 16

# Each `to_json` below spells out its keys: they are part of the model format, and stay whatever
# the fields are called. A key added since format 1 is written only when it is in use.


@dataclass(frozen=True)
class Origin:
    """How the training file was laid out, so that a file without a header can be matched to it."""

    label: int | None = None
    label_name: str | None = None
    weight: int | None = None
    set_aside: list[int] = field(default_factory=list)  # the columns that are not features
    set_aside_names: list[str] = field(default_factory=list)
    decimal: str | None = None
    first_index: int | None = None  # of a LIBSVM file

    def to_json(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "label_name": self.label_name,
            "weight": self.weight,
            "set_aside": self.set_aside,
            "set_aside_names": self.set_aside_names,
            "decimal": self.decimal,
            "first_index": self.first_index,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Origin":
        return cls(
            label=saved["label"],
            label_name=saved["label_name"],
            weight=saved["weight"],
            set_aside=saved["set_aside"],
            set_aside_names=saved["set_aside_names"],
            decimal=saved["decimal"],
            first_index=saved["first_index"],
        )


@dataclass(frozen=True)
class InputColumns:
    """The layout of one array or table: its input columns, and how each is encoded."""

    count: int
    names: list[str] | None = None
    # Text columns. Each category becomes one feature, so a column with none is left out.
    categories: dict[int, list[str]] = field(default_factory=dict)
    dates: list[int] = field(default_factory=list)
    # What a missing cell of each column becomes: a number, or a place in `categories` (-1 for
    # none). None for an array.
    fills: list[float] | None = None
    origin: Origin = field(default_factory=Origin)
    # Whether missing text is a value of its own, the category "". Version 0.1 took the commonest.
    missing_is_category: bool = False
    day_first: bool | None = None  # how dates such as 04/05/2024 were read
    # The parts of the calendar that follow a date column's own value, as features.
    calendar: dict[int, list[str]] | None = None
    reading: int = READING
    # By column of dates: the earliest year that two digits stand for, unless it is 1969.
    first_years: dict[int, int] = field(default_factory=dict)
    clocks: list[int] = field(default_factory=list)  # times of day, which are read as hours
    # Like the calendar, the rest is applied after reading (data/additions.py).
    # Columns of numbers or dates whose last feature is 1 where the cell is missing.
    flagged: list[int] = field(default_factory=list)
    # What takes the place of `fills` in columns whose mean is far from most of their values.
    medians: dict[int, float] = field(default_factory=dict)
    # Text columns whose features are digits of the value's hash, and not its `categories`.
    hashed: list[int] = field(default_factory=list)
    # For some of those, the sorted hashes that training had. Any other value is all zeros.
    known_hashes: dict[int, list[int]] = field(default_factory=dict)
    # Columns that only count the rows, and become no feature.
    row_numbers: list[int] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        saved = {
            "count": self.count,
            "names": self.names,
            "categories": [list(pair) for pair in self.categories.items()],
            "dates": self.dates,
            "fills": self.fills,
            "origin": self.origin.to_json(),
        }
        added = {
            "missing_is_category": self.missing_is_category or None,
            "day_first": self.day_first,
            "calendar": self.calendar and [list(pair) for pair in self.calendar.items()],
            "reading": None if self.reading == 1 else self.reading,
            "first_years": [list(pair) for pair in self.first_years.items()] or None,
            "clocks": self.clocks or None,
            "flagged": self.flagged or None,
            "medians": [list(pair) for pair in self.medians.items()] or None,
            "hashed": self.hashed or None,
            "known_hashes": [list(pair) for pair in self.known_hashes.items()] or None,
            "row_numbers": self.row_numbers or None,
        }
        return saved | {key: value for key, value in added.items() if value is not None}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "InputColumns":
        return cls(
            count=saved["count"],
            names=saved["names"],
            categories=dict(saved["categories"]),
            dates=saved["dates"],
            fills=saved["fills"],
            origin=Origin.from_json(saved["origin"]),
            missing_is_category=saved.get("missing_is_category", False),
            day_first=saved.get("day_first"),
            calendar=dict(saved.get("calendar", ())) or None,
            reading=saved.get("reading", 1),
            first_years=dict(saved.get("first_years", ())),
            clocks=saved.get("clocks", []),
            flagged=saved.get("flagged", []),
            medians=dict(saved.get("medians", ())),
            hashed=saved.get("hashed", []),
            known_hashes=dict(saved.get("known_hashes", ())),
            row_numbers=saved.get("row_numbers", []),
        )

    @property
    def n_features(self) -> int:
        return self.count + sum(len(names) - 1 for names in self.expansions.values())

    @cached_property
    def expansions(self) -> dict[int, list[str]]:
        """The columns that do not become exactly one feature, with the suffixes of their names."""
        texts = {
            column: [f"={value or '(missing)'}" for value in values]
            for column, values in self.categories.items()
        }
        dates = {
            column: ["", *(f":{part}" for part in parts)]
            for column, parts in (self.calendar or {}).items()
        }
        flagged = {column: [*dates.get(column, [""]), ":missing"] for column in self.flagged}
        digits = [f"#{place}" for place in range(HASH_DIGITS * HASH_BASE)]
        left_out: dict[int, list[str]] = {column: [] for column in self.row_numbers}
        return texts | dates | flagged | dict.fromkeys(self.hashed, digits) | left_out

    @property
    def is_prepared(self) -> bool:
        """Whether more than a calendar is applied after reading."""
        return bool(self.flagged or self.medians or self.hashed or self.row_numbers)

    @property
    def has_additions(self) -> bool:
        return bool(self.calendar) or self.is_prepared

    def widths(self) -> np.ndarray:
        """The number of features that each column becomes."""
        widths = np.ones(self.count, dtype=np.intp)
        for column, endings in self.expansions.items():
            widths[column] = len(endings)
        return widths

    def name(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]

    def kind(self, column: int) -> Kind:
        if column in self.categories:
            return Kind.TEXT
        return Kind.DATE if column in self.dates else Kind.NUMBER

    def as_read(self) -> "InputColumns":
        """The layout without what is applied after reading."""
        return self._as_read

    @cached_property
    def _as_read(self) -> "InputColumns":
        return replace(
            self, calendar=None, flagged=[], medians={}, hashed=[], known_hashes={}, row_numbers=[]
        )

    def place_finder(self, column: int) -> Callable[[str], int]:
        """A function from a value of a text column to its place among the categories, or -1.

        A value that is no category takes the one that it is another spelling of, if there is just
        one: `true` and `True`, `2.0` and `2`, `?` and an empty cell.
        """
        exact, alike = self._places[column]
        return lambda value: exact[value] if value in exact else alike.get(self._loose(value), -1)

    def _loose(self, value: str) -> str:
        return loose_value(value) if self.missing_is_category else plain_value(value)

    @cached_property
    def _places(self) -> dict[int, tuple[dict[str, int], dict[str, int]]]:
        """For each text column: the places of its values as they are spelled, and loosely."""
        places = {}
        for column, kept in self.categories.items():
            exact, alike = {value: place for place, value in enumerate(kept)}, dict[str, int]()
            for value, place in exact.items():
                alike[self._loose(value)] = -1 if self._loose(value) in alike else place
            if self.missing_is_category and self.fills is not None:
                exact = dict.fromkeys(MISSING, int(self.fills[column])) | exact
            places[column] = exact, alike
        return places


@dataclass(frozen=True)
class Schema:
    """The inputs of a model: one layout, or one for each named view, side by side."""

    layouts: list[InputColumns]
    view_names: list[str] | None = None
    text_labels: list[str] | None = None  # as the training file spelled them
    # The input columns of each view that a row may lack. Its flag follows the features.
    optional_views: list[list[int]] | None = None
    # These two match rows, and play no part in encoding them.
    id_names: list[str | None] | None = None  # of each view's `id`
    # With kernels="precomputed" as DataFrames, the names of the training rows.
    row_names: list[Any] | None = None

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts, for `json.dumps`."""
        added = {
            "optional_views": self.optional_views,
            "id_names": self.id_names,
            "row_names": self.row_names,
        }
        return {
            "layouts": [layout.to_json() for layout in self.layouts],
            "view_names": self.view_names,
            "text_labels": self.text_labels,
        } | {key: value for key, value in added.items() if value}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        layouts = [InputColumns.from_json(layout) for layout in saved["layouts"]]
        added = map(saved.get, ("optional_views", "id_names", "row_names"))
        return cls(layouts, saved["view_names"], saved["text_labels"], *added)

    @property
    def format_version(self) -> int:
        """The lowest model format whose readers encode rows as this schema says."""
        if any(layout.is_prepared or layout.clocks for layout in self.layouts):
            return 3
        return 2 if self.optional_views or any(layout.calendar for layout in self.layouts) else 1

    def encodes_like(self, other: "Schema") -> bool:
        """Whether both make the same features, whatever rules read the cells and named them."""

        def encoding(schema: Schema) -> Any:
            layouts = [
                (c.count, c.categories, c.dates, c.fills, c.calendar) for c in schema.layouts
            ]
            prepared = [
                (c.flagged, c.medians, c.hashed, c.known_hashes, c.row_numbers)
                for c in schema.layouts
            ]
            return layouts, prepared, schema.view_names, schema.optional_views

        return encoding(self) == encoding(other)

    def as_read(self) -> "Schema":
        """The schema without what is applied after reading, and without the flags of views."""
        layouts = [layout.as_read() for layout in self.layouts]
        return replace(self, layouts=layouts, optional_views=None)

    @property
    def n_columns(self) -> int:
        """The number of encoded columns: the features, and a flag for each optional view."""
        return self.n_features + len(self.optional_views or ())

    @cached_property
    def optional_columns(self) -> list[np.ndarray]:
        """The encoded columns of each optional view."""
        return [self._encoded(np.array(view)) for view in self.optional_views or ()]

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

    @property
    def input_kinds(self) -> list[Kind]:
        """Whether each input column holds numbers, dates or text."""
        return [layout.kind(column) for layout in self.layouts for column in range(layout.count)]

    def feature_names(self) -> list[str]:
        """A name for each encoded column: "x3" for an unnamed one, "city=Oslo" for a category."""
        names: list[str] = []
        for prefix, layout, _ in self._parts():
            for column in range(layout.count):
                name = prefix + layout.name(column)
                names.extend(name + ending for ending in layout.expansions.get(column, [""]))
        return names

    def feature_parts(self) -> list[str]:
        """What each encoded column holds of its input column.

        That is "number", "text", "date" (its own value), a part of the calendar, or "missing".
        """
        parts: list[str] = []
        for layout in self.layouts:
            for column in range(layout.count):
                endings = layout.expansions.get(column, [""])
                if (kind := layout.kind(column)) is Kind.TEXT:
                    parts += ["text"] * len(endings)
                else:
                    value = "date" if kind is Kind.DATE else "number"
                    parts += [ending.removeprefix(":") or value for ending in endings]
        return parts

    def feature_groups(self) -> np.ndarray:
        """A rising number for each encoded column. Only those of one text column share theirs."""
        inputs = self.input_of()
        is_text = np.array([kind is Kind.TEXT for kind in self.input_kinds])[inputs]
        return np.cumsum(~is_text | (np.diff(inputs, prepend=-1) != 0)) - 1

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

    @cached_property
    def column_names(self) -> ColumnNames:
        names = ColumnNames()
        views: Sequence[str | None] = self.view_names or [None] * len(self.layouts)
        for view, layout in zip(views, self.layouts, strict=True):
            names.add(view, layout.names, layout.count)
        return names

    def positions(self, features: Any) -> np.ndarray:
        """The encoded columns that `features` picks, in the order given.

        It is an input column's position, a column's or view's name, a glob pattern, a slice, or
        a sequence of those.
        """
        positions = self._encoded(self.column_names.positions(features))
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
        """The first encoded column of each input column, and then their total."""
        return np.concatenate([[0], np.cumsum(self._widths())])

    def _encoded(self, inputs: np.ndarray) -> np.ndarray:
        """The encoded columns that these input columns become."""
        if not any(layout.expansions for layout in self.layouts):
            return inputs
        starts = self._starts[inputs]
        widths = self._starts[inputs + 1] - starts
        return np.repeat(starts - (np.cumsum(widths) - widths), widths) + np.arange(widths.sum())
