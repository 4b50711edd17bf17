"""Learn from a table how to encode it, and fit a later table to what was learned."""

from collections.abc import Sequence

import numpy as np

from oocmkl.data.cells import Kind, loosely
from oocmkl.data.datafile import DataFile
from oocmkl.data.encoded import Encoded, Window
from oocmkl.data.schema import InputColumns, listing
from oocmkl.data.selection import Report, Request, match_columns
from oocmkl.data.table import LABEL, MOST_VALUES, Raw, Table, Vocabulary
from oocmkl.storage.arrays.sources import Source

# Features that one text column may become. More keep rarer values apart, and slow every kernel.
MOST_CATEGORIES = 100
# With more values than this, and fewer than two rows to each, a column is taken for an identifier.
FEWEST_IDENTIFIERS = 20


def learn(raw: Raw, report: Report) -> InputColumns:
    """Choose each text column's categories, and what fills each column's gaps."""
    table = raw.table
    if table.sums is None or table.gaps is None:
        return InputColumns(table.count, origin=table.origin)
    fills = (table.sums / np.maximum(table.n_rows - table.gaps, 1)).tolist()
    texts = {column: words for column, words in table.vocabularies.items() if column != LABEL}
    categories = {column: _categories(words) for column, words in texts.items()}
    for column, kept in categories.items():
        counts = [texts[column].counts[value] for value in kept]
        fills[column] = int(np.argmax(counts)) if kept else -1
    layout = InputColumns(table.count, table.names, categories, table.dates, fills, table.origin)
    if layout.n_features == 0:
        raise ValueError(
            f"{raw.title} has no usable features: every column is text whose values hardly repeat."
        )
    remarks = {
        "text is one-hot encoded in": [c for c, kept in categories.items() if kept],
        f"left out as text whose values hardly repeat or number over {MOST_VALUES:,}:": [
            c for c, kept in categories.items() if not kept
        ],
        f"all but the {MOST_CATEGORIES} commonest values count as no category in": [
            c for c, kept in categories.items() if 0 < len(kept) < len(texts[c].counts)
        ],
        "dates are read as seconds since 1970 in": table.dates,
    }
    for remark, columns in remarks.items():
        if columns:
            report(f"{raw.title}: {remark} {listing([layout.name(c) for c in columns])}.")
    for column, kept in categories.items():
        report_near_twins(kept, f"{raw.title}: {layout.name(column)!r}", report)
    return layout


def report_near_twins(values: Sequence[str], where: str, report: Report) -> None:
    """Point out two values that are probably one, typed in two ways."""
    seen: dict[str, str] = {}
    for value in values:
        if (twin := seen.setdefault(loosely(value), value)) != value:
            report(f"{where} has both {twin!r} and {value!r}, which count as different values.")
            return


def encode(raw: Raw, layout: InputColumns, report: Report) -> Source:
    """The rows of the table that `layout` was learned from."""
    return _encoded(raw, layout, range(layout.count), report)


def adapt(raw: Raw, layout: InputColumns, owner: str, report: Report) -> Source:
    """The rows of another table, as the features of `layout`."""
    table = raw.table
    if table.gaps is None and layout.categories:
        raise ValueError(
            f"{raw.title} holds only numbers, but {owner} was trained on text columns. Pass a "
            "DataFrame or a table with the training columns."
        )
    if table.origin.first_index is not None:
        return _by_index(raw, layout, report)
    columns: Sequence[int] = range(layout.count)
    if table.names and layout.names:
        request = Request(DataFile(raw.title), labelled=False, owner=owner)
        columns, _, _ = match_columns(request, layout, table.names, table.count, report)
    elif table.count != layout.count:
        raise ValueError(
            f"{raw.title} has {table.count} features, but {owner} is expecting {layout.count} "
            "features as input."
        )
    if table.gaps is None:
        return raw.source
    for place, column in enumerate(columns):
        given, wanted = _kind(table, column), _kind(layout, place)
        if given is not wanted and table.gaps[column] < table.n_rows:
            raise ValueError(
                f"{raw.title} holds {given.value} in {layout.name(place)!r}, which held "
                f"{wanted.value} in training. Predict on the file that it was converted from."
            )
        if table.gaps[column] and layout.fills is None:
            raise ValueError(
                f"{raw.title} has gaps (NaN) in column {column + 1}, but {owner} was trained on "
                "an array and has learned no value to fill them with. Fill them first."
            )
    return raw.source if layout.fills is None else _encoded(raw, layout, columns, report, True)


def _categories(words: Vocabulary) -> list[str]:
    counts = words.counts
    is_identifier = len(counts) > max(FEWEST_IDENTIFIERS, sum(counts.values()) / 2)
    if words.uncounted or is_identifier:
        return []
    return sorted(sorted(counts, key=lambda value: (-counts[value], value))[:MOST_CATEGORIES])


def _kind(columns: Table | InputColumns, column: int) -> Kind:
    if column in (columns.vocabularies if isinstance(columns, Table) else columns.categories):
        return Kind.TEXT
    return Kind.DATE if column in columns.dates else Kind.NUMBER


def _encoded(
    raw: Raw,
    layout: InputColumns,
    columns: Sequence[int],
    report: Report,
    report_unseen: bool = False,
) -> Source:
    table = raw.table
    if table.gaps is None:
        return raw.source
    gaps = table.gaps[list(columns)] * (layout.widths() > 0)
    if filled := np.flatnonzero(gaps).tolist():
        report(
            f"{raw.title}: {gaps.sum():,} gap(s) are filled with the training mean, or the "
            f"commonest category, in {listing([layout.name(c) for c in filled])}."
        )
    elif not layout.categories and list(columns) == list(range(table.count)):
        return raw.source
    places, unseen = {}, []
    for column, kept in layout.categories.items():
        if kept:
            counts = table.vocabularies.get(columns[column], Vocabulary()).counts
            known = {value: place for place, value in enumerate(kept)}
            places[column] = np.array([known.get(value, -1) for value in counts] + [-1])
            unseen += [f"{layout.name(column)}={value}" for value in counts if value not in known]
    if unseen and report_unseen:
        report(
            f"{raw.title}: categories that were rare or unseen in training count as no category: "
            f"{listing(unseen)}."
        )
    return Encoded(raw.source, layout, columns, places)


def _by_index(raw: Raw, layout: InputColumns, report: Report) -> Source:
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
