"""Dates as people write them, read as seconds since 1970.

General date parsers guess the order of day and month cell by cell, and find dates in words such as
"May" or "10". Here a column has one order, and only whole dates and periods count.
"""

import re
from datetime import UTC, datetime

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number for number, name in enumerate(_MONTHS, 1) for spelling in (name, name[:3])
}
_WEEKDAYS = "mon|tue|wed|thu|fri|sat|sun"
# A year of two digits is one of the hundred from a first year on: this one, unless it is settled.
POSIX_FIRST_YEAR = 1969

# How every date begins. It spares most text the other patterns.
_START = re.compile(rf"\d|{'|'.join(m[:3] for m in _MONTHS)}|{_WEEKDAYS}", re.IGNORECASE)
_ISO = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:.*)?")
_TIME = (
    r"(?:(?:T|,?\s+|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r"\s*(?P<half>[ap]m)?\s*(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<east>\d\d):?(?P<more>\d\d)?)?)?"
)
_YEAR, _NAME = r"(?P<year>[12]\d{3}|9999)", r"(?P<month>[a-z]{3,9})"
_DAY, _WEEKDAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", rf"(?:(?:{_WEEKDAYS})[a-z]*,? )?"

# Day and month in either order. A short year needs slashes, or two digits all through with dots:
# 1.2.10 is a version, and 20-12-31 may start with its year.
_EITHER_ORDER = re.compile(
    r"(?=\d+[-.]\d+[-.]\d{4}|\d+/|\d\d\.\d\d\.)(?P<one>\d\d?)(?P<mark>[-/.])(?P<two>\d\d?)(?P=mark)"
    rf"(?P<year>[12]\d{{3}}|9999|\d\d){_TIME}",
    re.IGNORECASE | re.ASCII,
)
_DAY_AND_NAME = re.compile(
    rf"{_WEEKDAY}{_DAY}[-/. ]*{_NAME}[-/., ]*(?P<year>\d{{4}}|\d\d){_TIME}",
    re.IGNORECASE | re.ASCII,
)
_ONE_ORDER = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?|[a-z]{{3}})(?P=mark){_DAY}{_TIME}",
        _DAY_AND_NAME.pattern,
        rf"{_WEEKDAY}{_NAME}[-/. ]+{_DAY}[-/, ]+{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_NAME} +{_DAY}{_TIME} {_YEAR}",  # as C's `ctime` writes it
    )
]
# Months, quarters and weeks, as pandas and spreadsheets write them. Each is read as its start.
_PERIODS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_YEAR}-(?P<month>\d\d)",
        rf"{_NAME}[- ]{_YEAR}",
        rf"{_YEAR}[- ]?Q(?P<quarter>[1-4])",
        rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/\d{{4}}-\d\d-\d\d",
    )
]

_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?:\s*([ap])\.?m\.?)?", re.IGNORECASE
)


def read_clock(cell: str) -> float | None:
    """The hours since midnight of a time such as 08:30, 8:30:15 or 8:30 PM, or None."""
    if not (match := _CLOCK.fullmatch(cell)):
        return None
    hour, minute, second, half = int(match[1]), int(match[2]), float(match[3] or 0), match[4]
    if hour > (12 if half else 24):
        return None
    if half:
        hour = hour % 12 + 12 * (half.lower() == "p")
    return hour + minute / 60 + second / 3600


def read_date(
    cell: str, day_first: bool | None = None, first_year: int = POSIX_FIRST_YEAR
) -> float | None:
    """Seconds since 1970, in UTC unless the cell has an offset.

    None for what is no date, and for one such as 04/05/2024 if `day_first` does not settle it.
    """
    if _ISO.fullmatch(cell):
        try:
            moment = datetime.fromisoformat(cell.replace("/", "-"))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            pass  # Its time may be in another form.
    if match := _EITHER_ORDER.fullmatch(cell):
        if day_first is not None:
            return _in_order(match, day_first, first_year)
        readings = {_in_order(match, order, first_year) for order in (True, False)} - {None}
        return readings.pop() if len(readings) == 1 else None
    for pattern in (*_ONE_ORDER, *_PERIODS):
        if match := pattern.fullmatch(cell):
            return _seconds(match.groupdict(), first_year)
    return None


def is_date(cell: str) -> bool:
    """Whether the cell is a date or a period, with day and month in one order or the other."""
    if not _START.match(cell):
        return False
    return read_date(cell, True) is not None or bool(possible_orders(cell))


def is_period(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _PERIODS)


def possible_orders(cell: str) -> list[bool]:
    """The values of `day_first` under which a cell is a date. Empty if its form has one order."""
    match = _EITHER_ORDER.fullmatch(cell)
    return [order for order in (True, False) if match and _in_order(match, order) is not None]


def short_year(cell: str) -> int | None:
    """The year of a date that has only its last two digits."""
    match = _EITHER_ORDER.fullmatch(cell) or _DAY_AND_NAME.fullmatch(cell)
    return int(match["year"]) if match and len(match["year"]) == 2 else None


def full_year(year: int, first_year: int) -> int:
    """The first year from `first_year` on that ends in the same two digits as `year`."""
    return first_year + (year - first_year) % 100


def _in_order(
    match: re.Match[str], day_first: bool, first_year: int = POSIX_FIRST_YEAR
) -> float | None:
    day, month = match.group("one", "two") if day_first else match.group("two", "one")
    return _seconds(match.groupdict() | {"day": day, "month": month}, first_year)


def _seconds(fields: dict[str, str], first_year: int) -> float | None:
    year, hour = int(fields["year"]), int(fields.get("hour") or 0)
    if len(fields["year"]) == 2:
        year = full_year(year, first_year)
    if "quarter" in fields:
        month = 3 * int(fields["quarter"]) - 2
    else:
        name = fields["month"].lower()
        month = int(name) if name.isdigit() else _MONTH_NUMBERS.get(name, 0)
    if half := fields.get("half"):
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (half.lower() == "pm")
    try:
        day, minute = int(fields.get("day", 1)), int(fields.get("minute") or 0)
        seconds = datetime(year, month, day, hour, minute, tzinfo=UTC).timestamp()
    except ValueError:
        return None
    if sign := fields.get("sign"):
        seconds -= int(sign + "60") * (60 * int(fields["east"]) + int(fields["more"] or 0))
    return seconds + float(fields.get("second") or 0)
