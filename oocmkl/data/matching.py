"""Which of a table's columns are the features, the label and the weight."""

import re
from collections.abc import Iterable
from functools import lru_cache

from oocmkl.data.cells import Kind, category, loosely
from oocmkl.data.datafile import option
from oocmkl.data.messages import Report, listing, suggestion
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import InputColumns
from oocmkl.migrations.reading import ReadingRules

# The positions in a table of the features, the label and the weight.
Roles = tuple[list[int], int | None, int | None]


class Heading:
    """A table's columns, as they are known before its rows are read."""

    decimal: str | None = None  # its decimal mark, if it could have had another
    label: int | None = None  # the column that it declares to be the label
    date_advice = "Pass --day-first or --month-first (in Python, DataFile(path, day_first=...))."

    def __init__(self, title: str, names: list[str] | None, count: int) -> None:
        self.title, self.names, self.count = title, names, count
        self.file_count = count  # the columns in the files; partition keys follow them
        self.left_out: dict[int, str] = {}  # the columns that are no features, each with why

    def kind(self, column: int) -> Kind | None:
        """What the column holds. None if no value was seen in it."""
        raise NotImplementedError

    def holds_clocks(self, column: int) -> bool:
        """Whether a column of text holds times of day."""
        return False

    def has_row_weights(self) -> bool:
        """Whether rows carry weights beside their cells, to be read as the column ROW_WEIGHT."""
        return False

    def describe(self, column: int) -> str:
        """A column as a message names it."""
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names else "")

    def position(self, column: int | str) -> int:
        """The position of a column that the user gave by name or by number."""
        names = self.names or []
        if isinstance(column, str):
            if category(column) in names:
                return names.index(category(column))
            if not re.fullmatch(r"-?\d+", column):
                alike = [c for c, name in enumerate(names) if loosely(name) == loosely(column)]
                if len(alike) == 1:
                    return alike[0]
                advice = (
                    suggestion(column, names) if names else "It has no header: give a position."
                )
                raise ValueError(f"{self.title} has no column {column!r}. {advice}")
        if not -self.file_count <= (number := int(column)) < self.count:
            raise ValueError(
                f"{self.title} has no column {column}: it has {self.count} columns, from 0 on."
            )
        return number + self.file_count * (number < 0)


def column_names(cells: Iterable[str]) -> list[str]:
    """Names that are tidy and distinct: a blank one becomes "x3", and a second "a" "a.2".

    A made-up name that a later column really has gets a "_" at its end.
    """
    return list(_column_names(tuple(cells)))


@lru_cache(maxsize=4)  # A model's names are tidied several times for each prediction.
def _column_names(cells: tuple[str, ...]) -> tuple[str, ...]:
    written = list(map(category, cells))
    real = set(written)
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for column, cell in enumerate(written):
        name = first = cell or f"x{column}"
        while name in names:
            repeats[first] = repeats.get(first, 1) + 1
            name = f"{first}.{repeats[first]}"
        while name != cell and (name in real or name in names):
            name += "_"
        names[name] = None
    return tuple(names)


def names_as_trained(names: list[str] | None, rules: ReadingRules) -> list[str] | None:
    """A table's names as a model knows them.

    Up to version 0.2 a made-up name could take a real one, whose column then became "x0.2".
    """
    if not (names and rules.names):
        return names
    present = set(names)
    former = column_names(n[:-1] if n[-1] == "_" and n[:-1] in present else n for n in names)
    return former if rules.names & (set(former) - present) else names


def _named_by_user(request: ReadRequest, heading: Heading, report: Report) -> Roles:
    """The label and the weight that the options name, and the columns left for features."""
    file = request.file
    label, weight, identifier = (
        None if column is None else heading.position(column)
        for column in (file.label, file.weight, file.id)
    )
    if label is not None and label == weight:
        raise ValueError(f"{heading.title}: one column cannot be both the label and the weight.")
    if request.expected and request.expected.names and heading.names and identifier is not None:
        is_feature = heading.names[identifier] in request.expected.names
        identifier = None if is_feature else identifier
    aside = {label, weight, identifier, *map(heading.position, file.ignore)}
    for column, reason in heading.left_out.items():
        if column not in aside:
            report(f"{heading.title}: {reason}, and is left out.")
    aside |= heading.left_out.keys()
    return [column for column in range(heading.count) if column not in aside], label, weight


def choose_columns(request: ReadRequest, heading: Heading, report: Report) -> Roles:
    """Choose the features, the label and the weight in a table for training."""
    features, label, weight = _named_by_user(request, heading, report)
    in_files = [column for column in features if column < heading.file_count]
    if request.labelled and label is None and in_files and not request.is_view:
        label = heading.label if heading.label in in_files else in_files[-1]
        features.remove(label)
        if heading.names and features:
            column = "declared output" if label == heading.label else "last column"
            name = heading.names[label]
            report(f"{heading.title}: the labels are taken from the {column}, {name!r}.")
    if not features:
        raise ValueError(
            f"{heading.title} has {heading.count} column(s), which leaves no features. If its "
            f"columns were not told apart, pass {option('delimiter')}."
        )
    return features, label, weight


def match_columns(
    request: ReadRequest, expected: InputColumns, heading: Heading, report: Report
) -> Roles:
    """Find the training features, the label and the weight in a table for prediction."""
    candidates, label, weight = _named_by_user(request, heading, report)
    origin, names = expected.origin, names_as_trained(heading.names, request.rules)
    needs_label = request.labelled and not request.is_view
    if names and expected.names:
        features = _by_name(
            request, expected.names, {names[column]: column for column in candidates}
        )
        used = set(features)
        spare = {loosely(names[column]): column for column in candidates if column not in used}
        aside = {
            column: spare.pop(loosely(name), None)
            for column, name in zip(origin.set_aside, origin.set_aside_names, strict=True)
        }
        extra = list(spare.values())
    else:
        features, aside, extra = _by_position(request, expected, candidates, heading.count)
        if expected.names:
            report(f"{heading.title} has no column names, so they are taken in training order.")
    usual = heading.file_count - 1 if heading.label is None else heading.label
    if label is None and origin.label is not None:
        label = aside.get(origin.label)
    elif label is None and needs_label and usual in extra:
        label = extra.pop(extra.index(usual))
    if weight is None and origin.weight is not None:
        weight = aside.get(origin.weight)
    if needs_label and label is None:
        raise ValueError(f"{heading.title} has no label column. Name it with {option('label')}.")
    if extra and names:
        unused = listing([names[column] for column in extra])
        report(f"{heading.title}: columns that training did not have are ignored: {unused}.")
    return features, label, weight


def _by_name(request: ReadRequest, trained_names: list[str], columns: dict[str, int]) -> list[int]:
    """The position of each training column, by its exact name or else by a loose spelling."""
    exact = set(trained_names)
    unseen = {loosely(name): name for name in columns if name not in exact}
    matches = {
        name: name if name in columns else unseen.pop(loosely(name), "") for name in trained_names
    }
    missing = [name for name in trained_names if not matches[name]]
    if missing:
        raise ValueError(
            f"{request.file.title} lacks {len(missing)} of the {len(trained_names)} columns that "
            f"{request.owner} is expecting. "
            "The feature names should match those that were passed during fit.\n"
            + _bullets("Feature names unseen at fit time", unseen.values())
            + _bullets("Feature names seen at fit time, yet now missing", missing)
        )
    return [columns[matches[name]] for name in trained_names]


def _bullets(title: str, names: Iterable[str], most: int = 5) -> str:
    lines = [f"- {name}\n" for name in sorted(names)]
    return f"{title}:\n{''.join(lines[:most])}{'- ...' * (len(lines) > most)}" if lines else ""


def _by_position(
    request: ReadRequest, expected: InputColumns, candidates: list[int], count: int
) -> tuple[list[int], dict[int, int | None], list[int]]:
    """Match a table without names to training.

    Returns the features, where the columns set aside in training are, and the rest.
    """
    origin = expected.origin
    if len(candidates) == expected.count:
        return candidates, {}, []
    if request.labelled and not origin.set_aside and len(candidates) == expected.count + 1:
        return candidates[:-1], {}, candidates[-1:]
    trained = list(range(expected.count + len(origin.set_aside)))
    if count == len(trained) - 1 and origin.label is not None:
        trained.remove(origin.label)
    if count != len(trained) or len(candidates) < expected.count:
        raise ValueError(
            f"{request.file.title} has {len(candidates)} features, but {request.owner} is "
            f"expecting {expected.count} features as input."
        )
    positions: dict[int, int | None] = {column: i for i, column in enumerate(trained)}
    aside = {column: positions.pop(column, None) for column in origin.set_aside}
    return [i for i, column in enumerate(trained) if column in positions], aside, []
