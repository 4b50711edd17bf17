"""What a column of text cells holds, and those cells as numbers."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from itertools import islice

from oocmkl.data.cells import BOOLEANS, MISSING, Kind, NumberStyle
from oocmkl.data.dates import POSIX_FIRST_YEAR, is_date, is_period, read_clock, read_date

# "$12", "(3.5)", "3.5-", "45%", "1.7 m": meant as numbers, so not to be taken for categories.
# Dates, versions and IP addresses, such as "04.05.2024", are not among them.
DECORATED = re.compile(r"(?!\d+\.\d\d?\.\d|(\d+\.){3}\d+$)[-+($€£¥\s]*\d[\d.,'\s]*[^\d]{0,6}")
# A negative number as accountants write it: "(3.5)" or "3.5-".
_DEBIT = re.compile(r"\((\d.*)\)|(\d.*)-")
# With up to this many values, whole numbers with a unit ("2 doors") are categories.
MOST_DECORATED_CATEGORIES = 20
# "PC 17599", "A/5 21171", "tt0111161", "85123A", "4F2A9", "27217-1234".
_CODE = re.compile(r"[^\W\d_].*\d.*|\d{4,} ?[A-Z]{1,2}|\d+[A-Za-z]+\d\w*|\d{5,}(-\d+)+")
# What only looks like a code: "about 30", "USD 12", "1O5", "5ft11".
_MEASUREMENT = re.compile(
    r"(?i:about|above|approx|around|below|ca|circa|less than|max|min|more than|over|under|up to"
    r"|aud|cad|chf|cny|eur|gbp|inr|jpy|rs|usd)[.\s]*[\d.,]+|[\dOoIl.,]+|\d+(ft|h|m)\d+[a-z]*"
)
# "V57" and "E909" stand beside "250.83" among diagnoses.
_LETTER_AND_NUMBER = re.compile(r"[A-Z]\d+(\.\d+)?")
# Fewer different codes than this, or a smaller share of the cells, may be typing errors.
FEWEST_CODES, LEAST_CODE_SHARE = 3, 0.01
# The values that a column is judged on.
JUDGED_VALUES = 2000
# With a larger share of words, such as "all day", times of day are categories among others.
MOST_STRAYS = 0.05


def kind_of_cells(cells: Sequence[str], style: NumberStyle) -> Kind | None:
    """What most of a column's cells are, so that a stray word is an error and not a new category.

    The cells are those that are not missing. None if there are none.
    """
    if not cells:
        return None
    others = [cell for cell in cells if style.read(cell) is None]
    if 2 * len(others) <= len(cells):
        return Kind.TEXT if others and are_codes(cells, style) else Kind.NUMBER
    values = set(others)
    if len(others) == len(cells) and all(value.lower() in BOOLEANS for value in values):
        return Kind.BOOLEAN
    dates = set(filter(is_date, values))
    if dates != values:  # Then 2010-11 is more likely a season, as in 2012-13, than a month.
        dates = {date for date in dates if not is_period(date)}
    if 2 * sum(cell in dates for cell in others) > len(cells):
        return Kind.DATE
    varied = len(values) > MOST_DECORATED_CATEGORIES or any("." in value for value in values)
    is_decorated = varied and all(map(DECORATED.fullmatch, values))
    return Kind.NUMBER if is_decorated and not are_codes(cells, style) else Kind.TEXT


def are_codes(cells: Sequence[str], style: NumberStyle) -> bool:
    """Whether cells are codes, such as tickets, of which some only happen to have no letter."""
    others = [cell for cell in cells if style.read(cell) is None]
    numerals = set(cells).difference(others)
    if any(numeral.startswith(("-", "+")) for numeral in numerals):
        return False
    form = _CODE if all(map(str.isdigit, numerals)) else _LETTER_AND_NUMBER
    codes = [cell for cell in others if form.fullmatch(cell) and not _MEASUREMENT.fullmatch(cell)]
    # One ending on all of them is a unit, as in "1500W".
    forms = {code.lstrip("0123456789 ") if DECORATED.fullmatch(code) else code for code in codes}
    return (
        len(forms) >= FEWEST_CODES
        and 2 * len(codes) > len(others)
        and len(codes) >= LEAST_CODE_SHARE * len(cells)
    )


def kind_of_strings(values: Iterable[str]) -> Kind:
    """What a column holds that is typed as text: what `kind_of_cells` says, but for two cases.

    Digits alone stay text, as codes. Beside a mark such as "?" they are numbers that a reader of
    CSV gave up on. And a few values such as "2", "4" and "more" are categories.
    """
    style, filled = NumberStyle(), filter(None, values)
    sample = list(islice(filled, JUDGED_VALUES))
    if all(map(str.isdigit, sample)):
        if (first := next((value for value in filled if not value.isdigit()), None)) is None:
            return Kind.TEXT
        later = [first, *islice(filled, JUDGED_VALUES)]
        if are_codes([value for value in later if value not in MISSING], style):
            return Kind.TEXT
        sample += later
    cells = [value for value in sample if value not in MISSING]
    cells = cells or list(islice((v for v in filled if v not in MISSING), JUDGED_VALUES))
    kind = kind_of_cells(cells, style)
    if kind is Kind.NUMBER and len(distinct := set(cells)) <= MOST_DECORATED_CATEGORIES:
        numerals = {value for value in distinct if style.read(value) is not None}
        if numerals != distinct and all(map(str.isdigit, numerals)):
            return Kind.TEXT
    return kind if kind in (Kind.NUMBER, Kind.DATE) else Kind.TEXT


def are_clocks(values: Iterable[str]) -> bool:
    """Whether the first values are times of day, but for a stray word, which is then an error.

    All that have a digit must be times, as ratios such as 1:20 and 1:100 look alike.
    """
    cells = [value for value in islice(values, JUDGED_VALUES) if value and value not in MISSING]
    most = int(MOST_STRAYS * len(cells))
    others = list(islice((cell for cell in cells if read_clock(cell) is None), most + 1))
    are_strays = len(others) <= most and not re.search(r"\d", "".join(others))
    return bool(cells) and are_strays


class CellReader:
    """Reads stripped cells as floats: NaN for a missing cell, and infinity for a faulty one."""

    def __init__(
        self,
        style: NumberStyle,
        missing: Collection[str],
        day_first: bool | None,
        first_year: int | None = None,
    ) -> None:
        self._style, self._missing, self._day_first = style, missing, day_first
        self.first_year = first_year or POSIX_FIRST_YEAR
        # A mark that is a number, such as -999, is also one when spelled -999.0.
        self.missing_numbers = _numbers_among(frozenset(missing), style)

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
        if cell in self._missing:
            return math.nan
        seconds = read_date(cell, self._day_first, self.first_year)
        return math.inf if seconds is None else seconds

    def clock(self, cell: str) -> float:
        if cell in self._missing:
            return math.nan
        hours = read_clock(cell)
        return math.inf if hours is None else hours

    def of_kind(self, kind: Kind) -> Callable[[str], float]:
        """The function that reads cells of this kind, which is not text."""
        return {Kind.NUMBER: self.number, Kind.CLOCK: self.clock}.get(kind, self.date)

    def expectation(self, kind: Kind, cell: str) -> str:
        """What a cell that could not be read should have been, for a message."""
        if kind is Kind.NUMBER:
            mark = self._style.decimal
            has_other_mark = re.fullmatch(rf"[-+]?\d*(?![{mark}])[.,]\d+", cell) is not None
            return "a plain, finite number" + f" with the decimal mark {mark!r}" * has_other_mark
        if kind is Kind.CLOCK:
            return "a time of day"
        if not is_date(cell):
            return "a date"
        if self._day_first is None:
            return "a date whose day and month can be told apart"
        return f"a date with the {'day' if self._day_first else 'month'} first, as the others are"


@lru_cache(maxsize=8)  # Each column of a wide table asks again.
def _numbers_among(marks: frozenset[str], style: NumberStyle) -> tuple[float, ...]:
    numbers = map(style.read, marks)
    return tuple(number for number in numbers if number is not None and not math.isnan(number))
