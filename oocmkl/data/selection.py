"""The columns to read from a table, and how to read each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oocmkl.data.cells import ROW_WEIGHT, Kind
from oocmkl.data.matching import Heading, choose_columns, match_columns, names_as_trained
from oocmkl.data.messages import Report
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import InputColumns, Origin
from oocmkl.data.table import LABEL, MOST_LABELS, Piece, TableSummary, Vocabulary
from oocmkl.migrations.reading import ReadingRules

# Values of each text column that training did not have, and that prediction keeps for its remark.
UNSEEN_TO_REPORT = 8


@dataclass(frozen=True)
class Selection:
    """Columns to read: the features, and then any label and any weight.

    A place is a position in `columns`, and in the rows that result.
    """

    columns: list[int]  # by place: the position in the table
    kinds: list[Kind]
    vocabularies: dict[int, Vocabulary] = field(default_factory=dict)  # by place, for text
    day_first: bool | None = None
    first_years: dict[int, int] = field(default_factory=dict)  # by place, for two-digit years
    label: int | None = None  # its place. A row may lack its label.
    weight: int | None = None  # its place. A row may not lack its weight.
    sparse: bool = False
    rules: ReadingRules = field(default_factory=ReadingRules)

    @property
    def features(self) -> list[int]:
        return self.columns[: len(self.columns) - (self.label is not None) - len(self.required)]

    @property
    def required(self) -> list[int]:
        """The places where no cell may be missing."""
        return [] if self.weight is None else [self.weight]

    def for_table(self, table: TableSummary) -> "Selection":
        """With the vocabularies and the rules of the summary that the rows will be added to."""
        return replace(
            self,
            vocabularies={
                table.count if place == LABEL else place: vocabulary
                for place, vocabulary in table.vocabularies.items()
            },
            day_first=table.day_first,
            first_years=table.first_years,
            sparse=table.sparse,
            rules=ReadingRules(table.reading),
        )

    def narrowed(self, places: Sequence[int], columns: list[int]) -> "Selection":
        """Only these places, which another sheet has in `columns`."""

        def moved(by_place: dict[int, Any]) -> dict[int, Any]:
            return {new: by_place[old] for new, old in enumerate(places) if old in by_place}

        return replace(
            self,
            columns=columns,
            kinds=[self.kinds[place] for place in places],
            vocabularies=moved(self.vocabularies),
            first_years=moved(self.first_years),
            label=places.index(self.label) if self.label in places else None,
            weight=places.index(self.weight) if self.weight in places else None,
        )

    def split(self, piece: Piece) -> Piece:
        """Move the label and the weight out of a piece that has all selected columns."""
        count = len(self.features)
        features, rest = piece.features[:, :count], piece.features[:, count:]
        if isinstance(features, np.ndarray):
            features = np.array(features, order="C")
        else:
            rest = rest.toarray()
        return Piece(
            features,
            None if self.label is None else rest[:, 0].copy(),
            None if self.weight is None else rest[:, -1].copy(),
            {LABEL if place == count else place: values for place, values in piece.texts.items()},
            piece.end,
        )


def select(
    request: ReadRequest, heading: Heading, report: Report, reads_clocks: bool = True
) -> tuple[Selection, TableSummary]:
    """Choose the columns to read, and start an empty summary of them."""
    expected, rules = request.expected, request.rules
    names = names_as_trained(heading.names, rules)
    if expected is None:
        features, label, weight = choose_columns(request, heading, report)
        as_text = {heading.position(column) for column in request.file.categorical}
        if rules.has_first_text_rules:
            as_text |= {c for place, c in enumerate(features) if place in rules.text_places}
        kinds = {c: Kind.TEXT if c in as_text else feature_kind(heading, c) for c in features}
        text_label = label in as_text
        if rules.keeps_kinds(len(features)):
            kinds = _known_kinds(features, rules.date_places, rules.text_places)
            text_label |= rules.text_labels
        elif reads_clocks:
            as_text |= {c for place, c in enumerate(features) if place in rules.text_places}
            texts = [c for c in features if kinds[c] is Kind.TEXT and c not in as_text]
            kinds |= dict.fromkeys(filter(heading.holds_clocks, texts), Kind.CLOCK)
    else:
        features, label, weight = match_columns(request, expected, heading, report)
        kinds = _known_kinds(features, expected.dates, expected.categories)
        kinds |= {features[place]: Kind.CLOCK for place in expected.clocks}
        text_label = request.text_labels
    aside = [column for column in range(heading.count) if column not in kinds]
    origin = Origin(
        label=label,
        label_name=names[label] if names and label is not None else None,
        weight=weight,
        set_aside=aside,
        set_aside_names=[names[column] for column in aside] if names else [],
        decimal=heading.decimal,
    )
    vocabularies = {
        place: Vocabulary() if expected is None else _known_values(expected, place)
        for place, column in enumerate(features)
        if kinds[column] is Kind.TEXT
    }
    if weight is None and (request.labelled or expected is None) and heading.has_row_weights():
        weight = ROW_WEIGHT
    if not request.labelled:
        label = None
        weight = weight if expected is None else None
    if label is not None:
        text_label = text_label or heading.kind(label) not in (Kind.NUMBER, None)
        kinds[label] = Kind.TEXT if text_label else Kind.NUMBER
        if text_label:
            vocabularies[LABEL] = Vocabulary(most=MOST_LABELS)
    if weight is not None:
        kinds[weight] = Kind.NUMBER
    table = TableSummary(
        count=len(features),
        names=[names[column] for column in features] if names else None,
        dates=[place for place, column in enumerate(features) if kinds[column] is Kind.DATE],
        vocabularies=vocabularies,
        origin=origin,
        sums=np.zeros(len(features)),
        missing=np.zeros(len(features), dtype=np.int64),
        reading=rules.version,
        clocks=[place for place, column in enumerate(features) if kinds[column] is Kind.CLOCK],
    )
    columns = features + [column for column in (label, weight) if column is not None]
    selection = Selection(
        columns,
        [kinds[column] for column in columns],
        label=None if label is None else len(features),
        weight=None if weight is None else len(columns) - 1,
    )
    return selection, table


def _known_kinds(
    features: list[int], date_places: Iterable[int], text_places: Iterable[int]
) -> dict[int, Kind]:
    """The kind of each feature column, as a model or a resumed job has it."""
    kinds = dict.fromkeys(features, Kind.NUMBER)
    kinds |= {features[place]: Kind.DATE for place in date_places}
    return kinds | {features[place]: Kind.TEXT for place in text_places}


def feature_kind(heading: Heading, column: int) -> Kind:
    """What a column holds as a feature. Empty columns and booleans count as numbers."""
    kind = heading.kind(column)
    return Kind.NUMBER if kind is None or kind is Kind.BOOLEAN else kind


def _known_values(expected: InputColumns, column: int) -> Vocabulary:
    """The training categories. Other values all encode alike, so only a few are kept to report."""
    known = [value for value in expected.categories[column] if value]
    if not expected.categories[column]:
        return Vocabulary(most=0)
    find = expected.place_finder(column)
    return Vocabulary(known, len(known) + UNSEEN_TO_REPORT, lambda value: find(value) >= 0)
