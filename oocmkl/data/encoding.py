"""Learn from a table how to encode it, and fit a later table to what was learned."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oocmkl.data.cells import MISSING, loosely, plain_value
from oocmkl.data.datafile import DataFile
from oocmkl.data.encoded import Encoded, Window
from oocmkl.data.matching import Heading, match_columns
from oocmkl.data.messages import Deferred, Report, listing
from oocmkl.data.readers.centuries import first_years_to_keep
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import InputColumns
from oocmkl.data.selection import UNSEEN_TO_REPORT
from oocmkl.data.table import LABEL, MOST_VALUES, RawTable, TableSummary, Vocabulary
from oocmkl.migrations.reading import ReadingRules
from oocmkl.storage.arrays.sources import Source

# Features that one text column may become. More keep rarer values apart, and slow every kernel.
MOST_CATEGORIES = 100
# With more values than this, and fewer than two rows to each, a column is taken for an identifier.
FEWEST_IDENTIFIERS = 20

_MEAN, _COMMONEST = "are filled with the training mean", "are filled with the commonest category"
_MEDIAN = "are filled with the training median"


def learn_layout(
    raw: RawTable, weighted: TableSummary, rules: ReadingRules, deferred: Deferred
) -> InputColumns:
    """Choose each text column's categories, and what fills each column's missing cells.

    `weighted` is the summary of the rows whose weight is not 0. A resumed job keeps what it
    learned, even if that was from all rows.
    """
    if rules.fills is not None and weighted is not raw.table:
        of_all = _learn(raw, rules, Deferred())
        if (of_all.fills, of_all.categories) == (rules.fills, rules.categories):
            weighted = raw.table
    return _learn(replace(raw, table=weighted), rules, deferred)


def _learn(raw: RawTable, rules: ReadingRules, deferred: Deferred) -> InputColumns:
    table = raw.table
    is_resumed = rules.n_columns is not None
    reading = rules.version if is_resumed else table.reading
    if table.sums is None or table.missing is None:
        return InputColumns(table.count, table.names, origin=table.origin, reading=reading)
    fills = (table.sums / np.maximum(table.n_rows - table.missing, 1)).tolist()
    texts = {
        column: vocabulary for column, vocabulary in table.vocabularies.items() if column != LABEL
    }
    categories = {column: _categories(vocabulary) for column, vocabulary in texts.items()}
    missing_is_category = bool(texts) and not rules.has_first_text_rules
    for column, kept in categories.items():
        if not missing_is_category:
            fills[column] = _commonest(kept, texts[column])
            continue
        if kept and table.missing[column]:
            kept.insert(0, "")
        # A DataFrame may have spelled it "?", and a file for prediction then has it as missing.
        fills[column] = next((i for i, value in enumerate(kept) if value in ("", *MISSING)), -1)
    if rules.fills and len(rules.fills) == len(fills):
        # A mean's last digits depend on how the rows were divided, and a job's identity on those.
        pairs = zip(rules.fills, fills, strict=True)
        fills = [old if np.isclose(old, new, 1e-9, 1e-12) else new for old, new in pairs]
    first_years = rules.first_years
    layout = InputColumns(
        table.count,
        table.names,
        categories,
        table.dates,
        fills,
        table.origin,
        missing_is_category,
        table.day_first,
        reading=reading,
        clocks=table.clocks,
        first_years=first_years_to_keep(table, fills) if first_years is None else dict(first_years),
    )
    if layout.n_features == 0:
        deferred.refuse(no_features(raw.title))
    for remark in layout_remarks(raw.title, layout, table):
        deferred.report(remark)
    return layout


def no_features(title: str) -> str:
    return (
        f"{title} has no usable features: every column is empty, or text whose values "
        "hardly repeat."
    )


def layout_remarks(title: str, layout: InputColumns, table: TableSummary) -> list[str]:
    """How a training table is encoded. `table` is the summary that the layout was learned from."""
    if table.missing is None:
        return []
    texts = {c: kept for c, kept in layout.categories.items() if c not in layout.hashed}
    empty = [column for column in texts if table.missing[column] == table.n_rows]
    unused = [column for column, kept in texts.items() if not kept and column not in empty]
    remarks = {
        "text is one-hot encoded in": [column for column, kept in texts.items() if kept],
        f"text with over {MOST_CATEGORIES} values is encoded by its hash in": layout.hashed,
        f"left out as text whose values hardly repeat or number over {MOST_VALUES:,}:": unused,
        "left out as empty:": empty,
        "left out as a running row number, unless a kernel's `features` names it:": (
            layout.row_numbers
        ),
        f"all but the {MOST_CATEGORIES} commonest values count as no category in": [
            c for c, kept in texts.items() if kept and has_many_values(table.vocabularies[c])
        ],
        "dates are read as seconds since 1970 in": table.dates,
        "times of day are read as hours in": table.clocks,
        "a 0/1 feature marks the missing cells of": layout.flagged,
    }
    return [
        f"{title}: {remark} {listing([layout.name(column) for column in columns])}."
        for remark, columns in remarks.items()
        if columns
    ]


def gap_remarks(title: str, layout: InputColumns, missing: np.ndarray) -> list[str]:
    """What becomes of missing cells, of which `missing` has the number in each column."""
    if not missing.any():
        return []
    missing = missing * (layout.widths() > 0)
    is_text = np.isin(np.arange(layout.count), list(layout.categories))
    has_median = np.isin(np.arange(layout.count), list(layout.medians))
    text_rule = "count as a value of their own" if layout.missing_is_category else _COMMONEST
    rules = (_MEAN, ~is_text & ~has_median), (_MEDIAN, has_median), (text_rule, is_text)
    return [
        f"{title}: {missing[chosen].sum():,} missing cell(s) {rule} in {listing(names)}."
        for rule, chosen in rules
        if (names := [layout.name(c) for c in np.flatnonzero(missing * chosen).tolist()])
    ]


def report_near_twins(values: Sequence[str], where: str, report: Report) -> None:
    """Point out two values that are probably one, typed in two ways."""
    seen: dict[str, str] = {}
    for value in values:
        if (twin := seen.setdefault(loosely(value), value)) != value:
            report(f"{where} has both {twin!r} and {value!r}, which count as different values.")
            return


def encode(raw: RawTable, layout: InputColumns, report: Report, deferred: Deferred) -> Source:
    """The encoded rows of the table that `layout` was learned from."""
    places = {}
    for column, kept in layout.categories.items():
        report_near_twins(kept, f"{raw.title}: {layout.name(column)!r}", report)
        known = {value: place for place, value in enumerate(kept)}
        places[column] = [known.get(value, -1) for value in raw.table.vocabularies[column].values]
    return _encoded_source(raw, layout, range(layout.count), places, deferred.report)


def adapt(
    raw: RawTable,
    layout: InputColumns,
    owner: str,
    report: Report,
    deferred: Deferred,
    may_lack_views: bool = False,
) -> Source:
    """Encode a table for prediction as the training table was, by `layout.as_read()`.

    With `may_lack_views`, rows of an array may have NaN, since the model allows missing views.
    What concerns only the encoded rows goes to `deferred`.
    """
    table = raw.table
    if table.missing is None and layout.categories:
        raise ValueError(
            f"{raw.title} holds only numbers, but {owner} was trained on text columns. Pass a "
            "DataFrame or a table with the training columns."
        )
    if table.origin.first_index is not None:
        return _by_index(raw, layout, report)
    columns: Sequence[int] = range(layout.count)
    if table.names and layout.names:
        request = ReadRequest(DataFile(raw.title), labelled=False, expected=layout, owner=owner)
        columns, _, _ = match_columns(
            request, layout, Heading(raw.title, table.names, table.count), report
        )
    elif table.count != layout.count:
        raise ValueError(
            f"{raw.title} has {table.count} features, but {owner} is expecting {layout.count} "
            "features as input."
        )
    if table.missing is None:
        if table.names and list(columns) != list(range(table.count)):
            raise ValueError(
                f"{raw.title} holds sparse rows whose columns are not those of training, in order. "
                "Predict on the file that it was converted from."
            )
        return raw.source
    for place, column in enumerate(columns):
        kind, trained_kind = table.kind(column), layout.kind(place)
        if kind is not trained_kind and table.missing[column] < table.n_rows:
            raise ValueError(
                f"{raw.title} holds {kind.value} in {layout.name(place)!r}, which held "
                f"{trained_kind.value} in training. Predict on the file that it was converted from."
            )
        if table.missing[column] and layout.fills is None and not may_lack_views:
            deferred.refuse(
                f"{raw.title} has missing values (NaN) in column {column + 1}, but {owner} was "
                "trained on an array and has learned no value to fill them with. Fill them first."
            )
    if layout.fills is None:
        return raw.source
    places = _matched_places(raw, layout, columns, deferred.report)
    return _encoded_source(raw, layout, columns, places, deferred.report)


def _counts(vocabulary: Vocabulary) -> dict[str, int]:
    """How often each value occurs, without those that do not."""
    return {value: n for value, n in zip(vocabulary.values, vocabulary.counts, strict=True) if n}


def _is_identifier(counts: dict[str, int]) -> bool:
    return len(counts) > max(FEWEST_IDENTIFIERS, sum(counts.values()) / 2)


def has_many_values(vocabulary: Vocabulary) -> bool:
    """Whether the values repeat, and are too many to have a feature each.

    Of more than MOST_VALUES, the first ones show whether they repeat.
    """
    counts = _counts(vocabulary)
    return len(counts) > MOST_CATEGORIES and not _is_identifier(counts)


def _categories(vocabulary: Vocabulary) -> list[str]:
    """The commonest values, sorted. Empty for a column of identifiers or of free text."""
    counts = _counts(vocabulary)
    if vocabulary.uncounted or _is_identifier(counts):
        return []
    return sorted(sorted(counts, key=lambda value: (-counts[value], value))[:MOST_CATEGORIES])


def _commonest(kept: list[str], vocabulary: Vocabulary) -> int:
    """The place in `kept` of the commonest value, or -1 if there is none."""
    counts = _counts(vocabulary)
    return int(np.argmax([counts[value] for value in kept])) if kept else -1


def _encoded_source(
    raw: RawTable,
    layout: InputColumns,
    columns: Sequence[int],
    places: dict[int, list[int]],
    report: Report,
) -> Source:
    """Report missing cells, and wrap the rows if they need encoding.

    `places` has, for each text column, the category of each of the table's values.
    """
    table = raw.table
    if table.missing is None:
        return raw.source
    missing = table.missing[list(columns)]
    for remark in gap_remarks(raw.title, layout, missing):
        report(remark)
    if not missing.any() and not layout.categories and list(columns) == list(range(table.count)):
        return raw.source
    lookups = {c: np.array([*lookup, -1]) for c, lookup in places.items() if layout.categories[c]}
    texts = table.vocabularies
    hashes = {c: texts.get(columns[c], Vocabulary()).hashes() for c in layout.categories}
    return Encoded(raw.source, layout.as_read(), columns, lookups, hashes)


def _matched_places(
    raw: RawTable, layout: InputColumns, columns: Sequence[int], report: Report
) -> dict[int, list[int]]:
    """For each text column in prediction: the training category of each value, or -1."""
    places, unseen, respelled = {}, [], []
    for column, kept in layout.categories.items():
        if kept:
            values = raw.table.vocabularies.get(columns[column], Vocabulary()).values
            places[column] = lookup = list(map(layout.place_finder(column), values))
            for value, place in zip(values, lookup, strict=True):
                if place < 0:
                    if column not in layout.hashed:
                        unseen.append(f"{layout.name(column)}={value}")
                elif kept[place] and plain_value(kept[place]) != plain_value(value):
                    respelled.append(f"{layout.name(column)}={value}")
    remarks = {
        "categories that were rare or unseen in training count as no category": unseen,
        "categories that differ from training only by case or a full stop are matched": respelled,
    }
    for remark, named in remarks.items():
        if named:
            more = ", ..." * (len(named) > UNSEEN_TO_REPORT)
            report(f"{raw.title}: {remark}: {listing(named[:UNSEEN_TO_REPORT])}{more}.")
    return places


def _by_index(raw: RawTable, layout: InputColumns, report: Report) -> Source:
    """LIBSVM rows, whose indices mean what they did in training whatever their range."""
    start, trained_start = raw.table.origin.first_index or 0, layout.origin.first_index
    first = 0 if trained_start is None else trained_start - start
    if first > 0 or raw.table.count > first + layout.count:
        report(
            f"{raw.title}: features outside the training indices, {start + first} to "
            f"{start + first + layout.count - 1}, are dropped."
        )
    if first == 0 and raw.table.count == layout.count:
        return raw.source
    return Window(raw.source, first, layout.count)
