"""scale="auto": which columns get a flag of their gaps or a hash, and which only count the rows.

No label is read, so every fold may share the result.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from oocmkl.data.encoding import has_many_values
from oocmkl.data.read_context import ReadContext
from oocmkl.data.schema import InputColumns
from oocmkl.data.table import RawTable, TableSummary, head_rows

# Flags in one table. In a wider one, the columns that are nearest to half missing get them.
MOST_FLAGS = 64
# A mean outside these percentiles stands for a few wild cells, and not for the column.
USUAL_PERCENTILES = (10, 90)
# The sample for those is this many runs of rows, spread over the table.
RUNS = 10
# A row number rises by 1 in at least this share of the steps, over at least so many rows.
LEAST_UNIT_STEPS, FEWEST_NUMBERED_ROWS = 0.9, 30
# Time may be counted in the same way, and is a feature. Its name or its range tells.
_TIME_NAME = re.compile(
    r"(?<![a-z])(t|time|timestep|step|period|age|yr|year|quarter|month|week|day|hour|minute|second)"
    r"s?(?![a-z])"
)
YEARS = (1700, 2100)


@dataclass(frozen=True)
class Unprepared:
    """A training table as it was read. If it lies on a cluster, `raw` has only its first rows."""

    raw: RawTable
    weighted: TableSummary  # of the rows whose weight is not 0


def prepared(
    table: Unprepared,
    layout: InputColumns,
    fixed: Collection[int],
    named: Collection[int],
    most_unseen: float,
    context: ReadContext,
) -> InputColumns:
    """The layout with its flags, medians, hashes and row numbers.

    The columns in `fixed` keep their features, and those in `named` are not left out. A value
    that a hashed column did not have is all zeros, if new rows should have such values in at most
    the share `most_unseen`.
    """
    raw, summary = table.raw, table.weighted
    if summary.missing is None or layout.fills is None or raw.source.sparse:
        return layout
    context.check()
    head = raw.source.read(0, min(raw.source.shape[0], head_rows(layout.count)))
    is_free = ~np.isin(np.arange(layout.count), list(fixed))
    is_numeric = ~np.isin(np.arange(layout.count), list(layout.categories))
    has_gaps = (summary.missing > 0) & (summary.missing < summary.n_rows)
    with_gaps = np.flatnonzero(is_free & is_numeric & has_gaps)
    texts = [column for column in layout.categories if is_free[column]]
    layout = replace(
        layout,
        flagged=_flagged(with_gaps, head, summary.missing, summary.n_rows),
        medians=_medians(with_gaps, raw, np.array(layout.fills)),
        hashed=[column for column in texts if has_many_values(summary.vocabularies[column])],
    )
    known = {column: _known_hashes(summary, column, most_unseen) for column in layout.hashed}
    layout = replace(layout, known_hashes={c: hashes for c, hashes in known.items() if hashes})
    counters = [
        column
        for column in _counters(head, raw.table).tolist()
        if is_free[column] and is_numeric[column] and column not in named
        if not _is_time(layout, column, head[0, column], raw.table.n_rows)
    ]
    return replace(layout, row_numbers=counters) if len(counters) < layout.n_features else layout


def _flagged(columns: np.ndarray, head: np.ndarray, missing: np.ndarray, n_rows: int) -> list[int]:
    """Of these columns with gaps, those that get a flag. Columns with the same gaps share one."""
    by_gaps: dict[tuple[int, bytes], int] = {}
    for column in columns.tolist():
        by_gaps.setdefault((int(missing[column]), np.isnan(head[:, column]).tobytes()), column)
    by_balance = sorted(by_gaps.values(), key=lambda column: abs(2 * missing[column] - n_rows))
    return sorted(by_balance[:MOST_FLAGS])


def _known_hashes(table: TableSummary, column: int, most_unseen: float) -> list[int]:
    """The hashes of a text column's values. Empty if some are uncounted, or too many are unique."""
    vocabulary = table.vocabularies[column]
    counts = np.array(vocabulary.counts)
    # Good and Turing: new rows have unseen values as often as training rows have unique ones.
    if vocabulary.uncounted or (counts == 1).sum() > most_unseen * table.n_rows:
        return []
    of_missing = [0] * int(counts.sum() < table.n_rows)
    return sorted({*map(int, vocabulary.hashes()[counts > 0]), *of_missing})


def _medians(columns: np.ndarray, raw: RawTable, means: np.ndarray) -> dict[int, float]:
    """The median, on a sample, of each of these columns whose mean is not a usual value."""
    n_rows, size = raw.source.shape[0], head_rows(len(means))
    if not len(columns) or n_rows < raw.table.n_rows:
        return {}
    edges = np.unique(np.linspace(0, n_rows, RUNS + 1).astype(int)).tolist()
    runs = [
        raw.source.read(start, min(stop, start + size // RUNS))[:, columns]
        for start, stop in pairwise(edges)
    ]
    sample = np.sort(np.vstack(runs), axis=0)  # NaN comes last.
    counts = np.isfinite(sample).sum(axis=0)
    low, median, high = (
        sample[counts * percent // 100, np.arange(len(columns))]
        for percent in (USUAL_PERCENTILES[0], 50, USUAL_PERCENTILES[1])
    )
    is_unusual = (counts >= RUNS) & ((means[columns] < low) | (means[columns] > high))
    return dict(zip(columns[is_unusual].tolist(), median[is_unusual].tolist(), strict=True))


def _counters(head: np.ndarray, table: TableSummary) -> np.ndarray:
    """The columns of whole numbers that rise from row to row, nearly always by 1."""
    if len(head) < FEWEST_NUMBERED_ROWS or table.sums is None or table.missing is None:
        return np.empty(0, np.intp)
    with np.errstate(invalid="ignore"):
        steps = np.diff(head, axis=0)
        counts = (steps >= 1).all(axis=0) & ((steps == 1).mean(axis=0) >= LEAST_UNIT_STEPS)
        counts &= (head == np.floor(head)).all(axis=0) & (table.missing == 0)
        # A count that starts again further down, as for each subject, has a smaller mean.
        counts &= table.sums / table.n_rows - head[0] >= LEAST_UNIT_STEPS * (table.n_rows - 1) / 2
    return np.flatnonzero(counts)


def _is_time(layout: InputColumns, column: int, first: float, n_rows: int) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", layout.name(column)).lower()
    are_years = YEARS[0] <= first and first + n_rows <= YEARS[1]
    return (
        column in (*layout.dates, *layout.clocks)
        or are_years
        or _TIME_NAME.search(words) is not None
    )
