"""The century of years that are written with two digits, settled for each column of dates."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from oocmkl.data.datafile import option
from oocmkl.data.dates import POSIX_FIRST_YEAR, full_year, short_year
from oocmkl.data.read_context import ReadContext
from oocmkl.data.request import ReadRequest
from oocmkl.data.table import TableSummary

if TYPE_CHECKING:
    from oocmkl.data.readers.sheet import Sheet

# Dates that show whether a column has short years at all.
SAMPLE_DATES = 2000
# Dates of this century are expected no further ahead than this many years.
YEARS_AHEAD = 10
# A smaller step from one of a column's years to the next does not show where they begin.
LEAST_STEP = 3
SECONDS_IN_YEAR = 365.2425 * 86400


def first_years(
    request: ReadRequest, sheet: Sheet, dates: dict[int, int], context: ReadContext
) -> dict[int, int]:
    """The earliest year that two digits stand for: as the option says, as in training, or settled.

    `dates` has the sheet's columns of dates by their place, and so has the result.
    """
    if request.file.first_year is not None:
        return dict.fromkeys(dates, request.file.first_year)
    if request.rules.first_years is not None:
        return dict(request.rules.first_years)
    spelled = {place: column for place, column in dates.items() if sheet.is_spelled(column)}
    if not spelled:
        return {}
    settled = {}
    by_column = short_years(sheet.cells(list(spelled.values())), len(spelled), context)
    for (place, column), years in zip(spelled.items(), by_column, strict=True):
        if years:
            where = f"{sheet.title}, {sheet.describe(column)}"
            settled[place] = settle_first_year(years, where)
            full = [full_year(year, settled[place]) for year in years]
            context.report(f"{where}: years of two digits are read as {min(full)} to {max(full)}.")
    return settled


def first_years_to_keep(table: TableSummary, means: Sequence[float]) -> dict[int, int]:
    """The first years for a model to store. Full years get one too: a later file may cut them."""
    middles = {place: 1970 + int(means[place] // SECONDS_IN_YEAR) for place in table.dates}
    years = {place: _first_year_around(middle) for place, middle in middles.items()}
    return {p: year for p, year in (years | table.first_years).items() if year != POSIX_FIRST_YEAR}


def short_years(rows: Iterable[Sequence[str]], count: int, context: ReadContext) -> list[set[int]]:
    """The years of two digits in each of `count` columns."""
    years: list[set[int]] = [set() for _ in range(count)]
    filled = [0] * count
    for number, cells in enumerate(rows, 1):
        for place, cell in enumerate(cells):
            filled[place] += bool(cell)
            if (year := short_year(cell)) is not None:
                years[place].add(year)
        if number % SAMPLE_DATES == 0:
            context.check()
            if not any(years) and all(filled):
                break
    return years


def settle_first_year(years: Collection[int], where: str, this_year: int | None = None) -> int:
    """The first of the hundred years that a column's short years lie in.

    They begin after the one long step between them, and otherwise end with this year. Where
    neither is clear, it is an error.
    """
    this_year = this_year or datetime.now(UTC).year
    past = sorted(full_year(year, this_year - 99) for year in years)
    # For each year, the step up to it from the one before, round the century.
    steps = {year: (year - past[i - 1] - 1) % 100 + 1 for i, year in enumerate(past)}
    widest, second = [*sorted(steps.values(), reverse=True), 0][:2]
    if widest >= max(2 * second, YEARS_AHEAD):
        first = max(steps, key=steps.__getitem__)
    elif steps[past[0]] >= max(widest / 2, LEAST_STEP):
        first = past[0]
    else:
        raise _doubt(past[0], where)
    last = first + 100 - steps[first]
    if first // 100 == last // 100:  # No turn of the century shows which of two it is.
        first, last = (2000 + year % 100 for year in (first, last))
        if last > this_year + YEARS_AHEAD:
            if first <= this_year + YEARS_AHEAD and last < POSIX_FIRST_YEAR + 100:
                raise _doubt(first, where)
            first, last = first - 100, last - 100
    elif first >= 2000:
        first, last = first - 100, last - 100
    return max(_first_year_around((first + last) // 2), last - 99)


def _first_year_around(middle: int) -> int:
    """The first year that leaves room on both sides of dates around the year `middle`."""
    return min(middle - 49, POSIX_FIRST_YEAR)


def _doubt(year: int, where: str) -> ValueError:
    return ValueError(
        f"{where}: the years have two digits, and do not show whether {year % 100:02} is "
        f"{1900 + year % 100} or {2000 + year % 100}. Write them with four or, for a file, give "
        f"the earliest year that they may stand for with {option('first_year')}."
    )
