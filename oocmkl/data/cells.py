"""The meaning of one cell: missing, a number, a date or a category."""

import math
import re
import unicodedata
import zlib
from dataclasses import dataclass
from enum import Enum

MISSING = ("?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
BOOLEANS = {"false": 0.0, "true": 1.0}
# A float64 tells apart all numbers of this many digits.
EXACT_DIGITS = 15
# Longer text is cut, so that a column of essays cannot fill the memory before it is left out.
LONGEST_CATEGORY = 200
# Stands for a column where a format has each row's weight beside its cells, as ARFF does.
ROW_WEIGHT = -1

_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}'\s])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_TO_ASCII = str.maketrans("\N{MINUS SIGN}\uff0b\uff0d\uff0e", "-+-.")  # and full-width signs


class Kind(Enum):
    NUMBER = "numbers"
    DATE = "dates"
    TEXT = "text"
    CLOCK = "times of day"  # text to a sheet, and numbers of hours once it is read
    BOOLEAN = "true and false"  # spelled out: numbers as a feature, but text as the label


@dataclass(frozen=True)
class NumberStyle:
    """A way to write numbers: the decimal mark, and whether thousands may be grouped."""

    decimal: str = "."
    grouped: bool = False

    def read(self, cell: str) -> float | None:
        """The number in a stripped cell, or None if there is none."""
        if not cell.isascii():
            cell = cell.translate(_TO_ASCII)
        if cell.startswith("'"):  # quoted, or marked as text by a spreadsheet
            cell = cell[1:].removesuffix("'")
        if self.grouped and (match := _GROUPED[self.decimal].fullmatch(cell)):
            cell = cell.replace(match[1], "")
        if self.decimal == ",":
            if "." in cell:
                return None
            cell = cell.replace(",", ".")
        try:
            return None if "_" in cell else float(cell)
        except ValueError:
            return None


def category(value: object) -> str:
    """One spelling for a value, whether it came as text or as a number. Empty if it is missing."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return unicodedata.normalize("NFC", str(value).strip())[:LONGEST_CATEGORY]


def loosely(text: str) -> str:
    """A spelling without case, character width, single quotes, a comment mark and a full stop."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return text.strip("'").lstrip("# ").rstrip(".") or text


def plain_value(value: str) -> str:
    """One spelling for `true` and `True`, for `2`, `02` and `2.0`, and for `a` and `'a'`."""
    value = value.strip("'")
    if value.lower() in BOOLEANS:
        return value.lower()
    may_be_number = len(value) <= EXACT_DIGITS and not value[:1].isalpha()
    number = NumberStyle().read(value) if may_be_number else None
    return value if number is None else repr(number)


def value_hash(value: str) -> int:
    """The CRC-32 of a category's plain spelling, or 0 if it spells a missing value.

    This is part of the formats of models and stores (docs/internals/formats.md).
    """
    return 0 if value in MISSING else zlib.crc32(plain_value(value).encode(errors="replace"))


def loose_value(value: str) -> str:
    """`plain_value` of the loose spelling. A column may ask this of millions of plain words."""
    if value.isascii() and value[:1].isalpha() and value[-1] not in ".'":
        return value.lower()
    return plain_value(loosely(value))
