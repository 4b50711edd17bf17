"""Which of a table's columns are the features, the label and the weight."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from oocmkl.data.cells import Kind, category, loosely
from oocmkl.data.datafile import DataFile, option
from oocmkl.data.schema import InputColumns, Origin, listing, suggestion
from oocmkl.data.table import LABEL, MOST_LABELS, Piece, Table, Vocabulary

Report = Callable[[str], None]

# Values of each text column that training did not have, and that prediction keeps for its remark.
UNSEEN_TO_REPORT = 8


@dataclass(frozen=True)
class Request:
    """What is wanted of a table."""

    file: DataFile
    labelled: bool
    expected: InputColumns | None = None  # from training, when the table is for prediction
    text_labels: bool = False  # whether those of training were text
    owner: str = "the model"
    is_view: bool = False  # a view has labels only if their column is named


@dataclass(frozen=True)
class Selection:
    """The columns to read, by their position in the file."""

    features: list[int]
    label: int | None
    weight: int | None
    kinds: dict[int, Kind]  # of all of those
    names: list[str] | None  # of all the file's columns

    @property
    def columns(self) -> list[int]:
        return self.features + [c for c in (self.label, self.weight) if c is not None]

    def piece(self, values: np.ndarray, texts: dict[int, list[str]], end: int) -> Piece:
        """Split a block whose columns are `columns`; `texts` is keyed by the block's columns."""
        count = len(self.features)
        return Piece(
            np.ascontiguousarray(values[:, :count]),
            None if self.label is None else values[:, count].copy(),
            None if self.weight is None else values[:, -1].copy(),
            {(LABEL if place == count else place): words for place, words in texts.items()},
            end,
        )

    def describe(self, column: int) -> str:
        """A column as a message names it."""
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names else "")


def select(
    request: Request,
    names: list[str] | None,
    count: int,
    kind_of: Callable[[int], Kind],
    report: Report,
    decimal: str | None = None,
) -> tuple[Selection, Table]:
    """Choose the columns to read, and start the summary of them."""
    file, expected = request.file, request.expected
    if expected is None:
        features, label, weight = _for_training(request, names, count)
        if names and label is not None and file.label is None:
            report(f"{file.path}: the labels are taken from the last column, {names[label]!r}.")
        forced = {position(file, column, names, count) for column in file.categorical}
        kinds = {c: Kind.TEXT if c in forced else kind_of(c) for c in features}
        text_label = label in forced
    else:
        features, label, weight = match_columns(request, expected, names, count, report)
        kinds = dict.fromkeys(features, Kind.NUMBER)
        kinds |= {features[place]: Kind.DATE for place in expected.dates}
        kinds |= {features[place]: Kind.TEXT for place in expected.categories}
        text_label = request.text_labels
    aside = [column for column in range(count) if column not in kinds]
    origin = Origin(
        label=label,
        label_name=names[label] if names and label is not None else None,
        weight=weight,
        set_aside=aside,
        set_aside_names=[names[column] for column in aside] if names else [],
        decimal=decimal,
    )
    vocabularies = {
        place: Vocabulary() if expected is None else _known_values(expected, place)
        for place, column in enumerate(features)
        if kinds[column] is Kind.TEXT
    }
    if not request.labelled:
        label = None
        weight = weight if expected is None else None
    if label is not None:
        kinds[label] = Kind.TEXT if text_label or kind_of(label) is not Kind.NUMBER else Kind.NUMBER
        if kinds[label] is Kind.TEXT:
            vocabularies[LABEL] = Vocabulary(most=MOST_LABELS)
    if weight is not None:
        kinds[weight] = Kind.NUMBER
    table = Table(
        count=len(features),
        names=[names[column] for column in features] if names else None,
        dates=[place for place, column in enumerate(features) if kinds[column] is Kind.DATE],
        vocabularies=vocabularies,
        origin=origin,
        sums=np.zeros(len(features)),
        missing=np.zeros(len(features), dtype=np.int64),
    )
    return Selection(features, label, weight, kinds, names), table


def _known_values(expected: InputColumns, column: int) -> Vocabulary:
    """The training categories. Other values all encode alike, so only a few are kept to report."""
    known = [value for value in expected.categories[column] if value]
    find = expected.place_finder(column)
    return Vocabulary(known, len(known) + UNSEEN_TO_REPORT, lambda value: find(value) >= 0)


def column_names(cells: Iterable[str]) -> list[str]:
    """Names that are tidy and distinct: a blank one becomes "x3", and a second "a" "a.2"."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for column, cell in enumerate(cells):
        name = first = category(cell) or f"x{column}"
        while name in names:
            repeats[first] = repeats.get(first, 1) + 1
            name = f"{first}.{repeats[first]}"
        names[name] = None
    return list(names)


def position(file: DataFile, column: int | str, names: list[str] | None, count: int) -> int:
    """The position of a column that the user gave by name or by number."""
    if isinstance(column, str):
        if names and category(column) in names:
            return names.index(category(column))
        if not re.fullmatch(r"-?\d+", column):
            advice = suggestion(column, names) if names else "It has no header: give a position."
            raise ValueError(f"{file.path} has no column {column!r}. {advice}")
    if not -count <= int(column) < count:
        raise ValueError(
            f"{file.path} has no column {column}: it has {count} columns, numbered from 0."
        )
    return int(column) % count


def _named_by_user(
    file: DataFile, names: list[str] | None, count: int
) -> tuple[list[int], int | None, int | None]:
    """The columns that no option sets aside, and the label and the weight."""
    label, weight = (
        None if column is None else position(file, column, names, count)
        for column in (file.label, file.weight)
    )
    if label is not None and label == weight:
        raise ValueError(f"{file.path}: one column cannot be both the label and the weight.")
    aside = {label, weight} | {position(file, column, names, count) for column in file.ignore}
    return [column for column in range(count) if column not in aside], label, weight


def _for_training(
    request: Request, names: list[str] | None, count: int
) -> tuple[list[int], int | None, int | None]:
    features, label, weight = _named_by_user(request.file, names, count)
    if request.labelled and label is None and features and not request.is_view:
        label = features.pop()
    if not features:
        raise ValueError(
            f"{request.file.path} has {count} column(s), which leaves no features. If its "
            f"columns were not told apart, pass {option('delimiter')}."
        )
    return features, label, weight


def match_columns(
    request: Request, expected: InputColumns, names: list[str] | None, count: int, report: Report
) -> tuple[list[int], int | None, int | None]:
    """Find the training features, the label and the weight in a table for prediction."""
    free, label, weight = _named_by_user(request.file, names, count)
    origin = expected.origin
    needs_label = request.labelled and not request.is_view
    if names and expected.names:
        features = _by_name(request, expected.names, {names[column]: column for column in free})
        used = set(features)
        spare = {loosely(names[column]): column for column in free if column not in used}
        aside = {
            column: spare.pop(loosely(name), None)
            for column, name in zip(origin.set_aside, origin.set_aside_names, strict=True)
        }
        extra = list(spare.values())
    else:
        features, aside, extra = _by_position(request, expected, free, count)
        if expected.names:
            report(f"{request.file.path} has no column names, so they are taken in training order.")
    if label is None and origin.label is not None:
        label = aside.get(origin.label)
    elif label is None and needs_label and extra and extra[-1] == count - 1:
        label = extra.pop()
    if weight is None and origin.weight is not None:
        weight = aside.get(origin.weight)
    if needs_label and label is None:
        raise ValueError(
            f"{request.file.path} has no label column. Name it with {option('label')}."
        )
    if extra and names:
        unused = listing([names[column] for column in extra])
        report(f"{request.file.path}: columns that training did not have are ignored: {unused}.")
    return features, label, weight


def _by_name(request: Request, wanted: list[str], columns: dict[str, int]) -> list[int]:
    exact = set(wanted)
    unseen = {loosely(name): name for name in columns if name not in exact}
    found = {name: name if name in columns else unseen.pop(loosely(name), "") for name in wanted}
    missing = [name for name in wanted if not found[name]]
    if missing:
        raise ValueError(
            f"{request.file.path} lacks {len(missing)} of the {len(wanted)} columns that "
            f"{request.owner} is expecting. "
            "The feature names should match those that were passed during fit.\n"
            + _bullets("Feature names unseen at fit time", unseen.values())
            + _bullets("Feature names seen at fit time, yet now missing", missing)
        )
    return [columns[found[name]] for name in wanted]


def _bullets(title: str, names: Iterable[str], most: int = 5) -> str:
    lines = [f"- {name}\n" for name in sorted(names)]
    return f"{title}:\n{''.join(lines[:most])}{'- ...' * (len(lines) > most)}" if lines else ""


def _by_position(
    request: Request, expected: InputColumns, free: list[int], count: int
) -> tuple[list[int], dict[int, int | None], list[int]]:
    """The features, where the columns that training set aside are now, and any others."""
    origin = expected.origin
    if len(free) == expected.count:
        return free, {}, []
    if request.labelled and not origin.set_aside and len(free) == expected.count + 1:
        return free[:-1], {}, free[-1:]
    trained = list(range(expected.count + len(origin.set_aside)))
    if count == len(trained) - 1 and origin.label is not None:
        trained.remove(origin.label)
    if count != len(trained) or len(free) < expected.count:
        raise ValueError(
            f"{request.file.path} has {len(free)} features, but {request.owner} is expecting "
            f"{expected.count} features as input."
        )
    now: dict[int, int | None] = {column: i for i, column in enumerate(trained)}
    aside = {column: now.pop(column, None) for column in origin.set_aside}
    return [i for i, column in enumerate(trained) if column in now], aside, []
