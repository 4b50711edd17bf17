"""How the lines of a delimited file split into cells, and how to tell that from the first ones."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oocmkl.data.cells import NumberStyle

DELIMITERS = ",;\t|"
# Rows, and cells of each, that a delimiter is judged on.
TRIAL_SIZE = 100

NUMERAL = re.compile(r"[-+\N{MINUS SIGN}]?[\d.,'\s]*\d([eE][-+]?\d+)?")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Syntax:
    delimiter: str  # " " stands for any run of spaces and tabs
    quote: str = '"'

    def rows(self, lines: Iterable[str], first: int = 1) -> Iterator[Row]:
        """The rows that are not empty, with their cells stripped and the line each starts on."""
        reader = csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, skipinitialspace=True
        )
        line = first
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield Row(line, stripped)
            line = first + reader.line_num

    def sample(self, lines: Iterable[str], first: int = 1) -> list[Row]:
        """The rows of the first lines of a file."""
        rows: list[Row] = []
        try:
            rows.extend(self.rows(map(squeeze, lines) if self.delimiter == " " else lines, first))
        except csv.Error:  # a cell too long for the csv module: the rows before it will do
            return rows
        return rows


def squeeze(text: str) -> str:
    """Text whose columns are lined up with spaces and tabs, with one space between cells."""
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))


def usual_length(rows: Sequence[Row]) -> int:
    """The commonest number of cells. In a tie the longer rows are the table, below a title."""
    lengths = Counter(len(row.cells) for row in rows)
    return max(lengths, key=lambda length: (lengths[length], length))


def find_syntax(lines: list[str], delimiter: str | None, single_quotes: bool) -> Syntax:
    """The delimiter that gives the most even rows and the most numbers, and its quotation mark."""
    # The start of a long line tells as much as the whole.
    trial = [line[: TRIAL_SIZE**2] for line in lines[:TRIAL_SIZE]]

    def syntax(mark: str) -> Syntax:
        return Syntax(mark, "'" if single_quotes and _has_single_quotes(trial, mark) else '"')

    if delimiter is not None:
        return syntax(delimiter)
    trials = {mark: syntax(mark).sample(trial) for mark in DELIMITERS + " "}
    trials = {mark: rows for mark, rows in trials.items() if rows and usual_length(rows) > 1}
    spaced = trials.pop(" ", None)
    if "," in trials and any(_has_decimal_commas(trials[m]) for m in trials if m != ","):
        del trials[","]
    best = max(trials, key=lambda m: _evenness(trials[m]) + _numbers(trials[m]), default=None)
    if spaced and _numbers(spaced) > 0:
        is_mixed = best == "\t" and _mixes_spaces_and_tabs(trials["\t"], spaced)
        best = " " if best is None or is_mixed else best
    return syntax(best or ",")


def _evenness(rows: list[Row]) -> float:
    length = usual_length(rows)
    return sum(len(row.cells) == length for row in rows) / len(rows)


def _numbers(rows: list[Row]) -> float:
    cells = [cell for row in rows for cell in row.cells[:TRIAL_SIZE]]
    return sum(bool(NUMERAL.fullmatch(cell)) for cell in cells) / len(cells)


def _has_decimal_commas(rows: list[Row]) -> bool:
    """Whether the rows are even, and most have a cell that is one number with a comma in it."""
    styles = NumberStyle(",", True), NumberStyle(".", True)
    with_number = sum(
        any("," in cell and style.read(cell) is not None for cell in cells for style in styles)
        for cells in (row.cells[:TRIAL_SIZE] for row in rows)
    )
    with_comma = sum(any("," in cell for cell in row.cells[:TRIAL_SIZE]) for row in rows)
    return _evenness(rows) > 0.9 and 2 * with_number >= with_comma > 0


def _mixes_spaces_and_tabs(tabbed: list[Row], spaced: list[Row]) -> bool:
    """Whether all white space parts cells: rows get more even, or tabs leave numbers together."""
    cells = [cell for row in tabbed for cell in row.cells[:TRIAL_SIZE]]
    gain = _evenness(spaced) - _evenness(tabbed)
    return gain > 0 or (gain == 0 and any(map(_holds_numbers, cells)))


def _holds_numbers(cell: str) -> bool:
    """Whether it has numbers with spaces between them, and is not one such as "1 234,5"."""
    count = sum(NumberStyle().read(word) is not None for word in cell.split(" "))
    return count > 1 and all(NumberStyle(mark, True).read(cell) is None for mark in ".,")


def _has_single_quotes(lines: list[str], delimiter: str) -> bool:
    """Whether most lines have a cell in single quotes, and no cell starts with another quote."""
    mark = r"[ \t]" if delimiter == " " else re.escape(delimiter)
    opening = re.compile(rf"""(?:^|{mark}) *['"]""")
    quoted = re.compile(rf"(?:^|(?<={mark})) *'(?:[^']|'')*+' *(?={mark}|$)")
    filled = [line for line in lines if not line.isspace()]
    with_quotes = sum(quoted.search(line) is not None for line in filled)
    whole = (line for line in filled if len(line) < TRIAL_SIZE**2)
    return 2 * with_quotes > len(filled) and not any(
        opening.search(quoted.sub("", line)) for line in whole
    )
