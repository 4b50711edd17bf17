"""What a column of text cells holds, and those cells as numbers."""

import math
import re
from collections.abc import Collection, Iterable, Sequence

from oocmkl.data.cells import BOOLEANS, MISSING, Kind, NumberStyle
from oocmkl.data.dates import is_date, is_period, read_date

# "$12", "(3.5)", "3.5-", "45%", "1.7 m": meant as numbers, so not to be taken for categories.
# Dates and versions, such as "04.05.2024", are not among them.
DECORATED = re.compile(r"(?!\d+\.\d\d?\.\d)[-+($€£¥\s]*\d[\d.,'\s]*[^\d]{0,6}")
# A negative number as accountants write it: "(3.5)" or "3.5-".
_DEBIT = re.compile(r"\((\d.*)\)|(\d.*)-")
# With up to this many values, whole numbers with a unit ("2 doors") are categories.
MOST_DECORATED_CATEGORIES = 20


def kind_of_cells(cells: Sequence[str], style: NumberStyle) -> Kind | None:
    """What most of a file's cells are, so that a stray word is an error and not a new category.

    The cells are those that are not missing. None if there are none.
    """
    if not cells:
        return None
    others = [cell for cell in cells if style.read(cell) is None]
    if 2 * len(others) <= len(cells):
        return Kind.NUMBER
    values = set(others)
    if len(others) == len(cells) and all(value.lower() in BOOLEANS for value in values):
        return Kind.BOOLEAN
    dates = set(filter(is_date, values))
    if dates != values:  # Then 2010-11 is more likely a season, as in 2012-13, than a month.
        dates = {date for date in dates if not is_period(date)}
    if 2 * sum(cell in dates for cell in others) > len(cells):
        return Kind.DATE
    varied = len(values) > MOST_DECORATED_CATEGORIES or any("." in value for value in values)
    return Kind.NUMBER if varied and all(map(DECORATED.fullmatch, values)) else Kind.TEXT


def kind_of_strings(values: Iterable[str]) -> Kind:
    """What a column holds that is typed as text: dates or numbers only if every value is one.

    Digits alone stay text, as codes. Beside a mark such as "?" they are numbers that a reader of
    CSV gave up on.
    """
    style, dates, numbers = NumberStyle(), True, True
    has_value = more_than_digits = False
    for value in filter(None, values):
        more_than_digits |= not value.isdigit()
        if value not in MISSING:
            has_value = True
            dates = dates and is_date(value)
            numbers = numbers and math.isfinite(_or_infinity(style.read(value)))
            if not (dates or numbers):
                break
    if has_value and dates:
        return Kind.DATE
    return Kind.NUMBER if has_value and numbers and more_than_digits else Kind.TEXT


class CellReader:
    """Reads stripped cells. It gives NaN for a missing one, and infinity for one it cannot read."""

    def __init__(
        self, style: NumberStyle, missing: Collection[str], day_first: bool | None
    ) -> None:
        self._style, self._missing, self._day_first = style, missing, day_first
        # A mark that is a number, such as -999, is also one when spelled -999.0.
        numbers = (style.read(mark) for mark in missing)
        self.missing_numbers = [n for n in numbers if n is not None and not math.isnan(n)]

    def number(self, cell: str) -> float:
        if cell in self._missing:
            return math.nan
        number = self._style.read(cell)
        if number is None and (debit := _DEBIT.fullmatch(cell)):
            number = self._style.read(f"-{debit[1] or debit[2]}")
        if number is None or number == -math.inf:
            is_missing = cell.strip("'") in self._missing
            return math.nan if is_missing else BOOLEANS.get(cell.lower(), math.inf)
        return math.nan if number in self.missing_numbers else number

    def date(self, cell: str) -> float:
        return math.nan if cell in self._missing else _or_infinity(read_date(cell, self._day_first))

    def wanted(self, kind: Kind, cell: str) -> str:
        """What a cell that could not be read should have been, for a message."""
        if kind is Kind.NUMBER:
            return "a plain, finite number"
        if not is_date(cell):
            return "a date"
        if self._day_first is None:
            return "a date whose day and month can be told apart"
        return f"a date with the {'day' if self._day_first else 'month'} first, as the others are"


def _or_infinity(number: float | None) -> float:
    return math.inf if number is None else number
