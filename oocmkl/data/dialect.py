"""Work out from its first lines how a delimited file is written."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from oocmkl.data.cells import MISSING, Kind, NumberStyle, loosely, read_date
from oocmkl.data.datafile import DataFile, option
from oocmkl.data.selection import Report, Request, column_names

DELIMITERS = ",;\t|"
# Rows, and cells of each, that a delimiter is judged on.
TRIAL_SIZE = 100
# Rows that a title and a header may take up.
MOST_LEADING_ROWS = 50
# With fewer rows than this, a first row that looks odd is taken at its word.
FEWEST_ROWS_TO_DOUBT = 20

_PLAIN = NumberStyle()
_STYLES = (_PLAIN, NumberStyle(","), NumberStyle(".", True), NumberStyle(",", True))
_NUMERAL = re.compile(r"[-+\N{MINUS SIGN}]?[\d.,'\s]*\d([eE][-+]?\d+)?")
# "$12", "(3.5)", "3.5-", "45%", "1.7 m": meant as numbers, so not to be taken for categories.
# Dates and versions, such as "04.05.2024", are not among them.
_DECORATED = re.compile(r"(?!\d+\.\d\d?\.\d)[-+($€£¥\s]*\d[\d.,'\s]*[^\d]{0,6}")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    style: NumberStyle
    missing: frozenset[str]
    names: list[str] | None
    kinds: list[Kind]  # one for each column
    cells: int  # in a usual row: the columns, and any empty ones after them
    skip: int  # lines before the first row of data
    has_row_names: bool  # a first column without a name, as pandas and R write


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]


def split_rows(lines: Iterable[str], delimiter: str, first: int = 1) -> Iterator[_Row]:
    """The rows that are not empty, with their cells stripped and the line on which each starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield _Row(line, stripped)
        line = first + reader.line_num


def squeeze(text: str) -> str:
    """Text whose columns are lined up with spaces and tabs, with one space between cells."""
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))


def sniff(lines: list[str], request: Request, report: Report) -> Dialect:
    file = request.file
    if "\0" in lines[0]:
        raise ValueError(
            f"{file.path} is not {file.encoding} text: its first line has a zero byte. If it is "
            f"text in another encoding, pass {option('encoding')}."
        )
    delimiter = file.delimiter or _delimiter(lines)
    rows = _sample(lines, delimiter)
    if not rows:
        raise ValueError(f"{file.path} has no rows.")
    cells = _usual_length(rows)
    width = _width(rows, cells, request)
    missing = frozenset({"", *(MISSING if file.missing is None else file.missing)})
    style = _number_style([row for row in rows if len(row.cells) >= width], delimiter, request)
    top = _Top(rows, width, missing, style)
    header, start = top.find_header(request, report)
    if start == len(rows):
        raise ValueError(f"{file.path} has a header but no rows.")
    skipped = [row.line for row in rows[:start] if row is not header]
    if skipped:
        report(f"{file.path}: skipped as a title or note: line {', '.join(map(str, skipped))}.")
    return Dialect(
        delimiter=delimiter,
        style=style,
        missing=missing,
        names=None if header is None else column_names(header.cells[:width]),
        kinds=top.kinds(rows[start:]),
        cells=cells,
        skip=rows[start].line - 1,
        has_row_names=header is not None and not header.cells[0],
    )


def _sample(lines: Iterable[str], delimiter: str) -> list[_Row]:
    rows: list[_Row] = []
    try:
        rows.extend(split_rows(map(squeeze, lines) if delimiter == " " else lines, delimiter))
    except csv.Error:  # a cell too long for the csv module: the rows before it will do
        return rows
    return rows


def _usual_length(rows: Sequence[_Row]) -> int:
    """The commonest number of cells. In a tie the longer rows are the table, below a title."""
    lengths = Counter(len(row.cells) for row in rows)
    return max(lengths, key=lambda length: (lengths[length], length))


def _delimiter(lines: list[str]) -> str:
    """The delimiter that gives the most even rows and the most cells that are numbers."""
    scores: dict[str, float] = {}
    for delimiter in DELIMITERS + " ":
        if delimiter == " " and scores:
            break
        # The start of a long line tells as much as the whole.
        rows = _sample((line[: TRIAL_SIZE**2] for line in lines[:TRIAL_SIZE]), delimiter)
        if not rows or (length := _usual_length(rows)) == 1:
            continue
        even = sum(len(row.cells) == length for row in rows) / len(rows)
        trial = [cell for row in rows for cell in row.cells[:TRIAL_SIZE]]
        numbers = sum(bool(_NUMERAL.fullmatch(cell)) for cell in trial) / len(trial)
        if delimiter != " " or numbers > 0:
            scores[delimiter] = even + numbers
    return max(scores, key=scores.__getitem__, default=",")


def _width(rows: list[_Row], cells: int, request: Request) -> int:
    """The number of columns, without those that a delimiter at the end of each line makes."""
    width = cells
    while width > 1 and not any(len(row.cells) >= width and row.cells[width - 1] for row in rows):
        width -= 1
    if request.expected is not None and len(rows[-1].cells) == len(rows[0].cells):
        # In a few rows for prediction, the last features may just be missing.
        fewest = request.expected.count
        for wanted in (fewest + len(request.expected.origin.set_aside), fewest):
            if width < wanted == cells:
                return wanted
    return width


def _number_style(rows: list[_Row], delimiter: str, request: Request) -> NumberStyle:
    """The style that reads the most cells, unless another reads as many but differently."""
    file = request.file
    if file.decimal is not None:
        return NumberStyle(file.decimal, grouped=True)
    trained = request.expected.origin.decimal if request.expected else None
    marked = {
        cell: row.line
        for row in reversed(rows)
        for cell in row.cells[: TRIAL_SIZE**2]
        if not cell.isdigit()
    }
    numerals = list(islice(filter(_NUMERAL.fullmatch, reversed(marked)), TRIAL_SIZE**2))
    plain = [_PLAIN.read(cell) for cell in numerals]
    if None not in plain and delimiter != ";":
        return _PLAIN
    readings = {style: [style.read(cell) for cell in numerals] for style in _STYLES}
    fewest = min(values.count(None) for values in readings.values())
    best = [style for style in _STYLES if readings[style].count(None) == fewest]
    if delimiter == ",":  # whoever writes commas between cells writes a decimal point
        trained = "."
    best = [style for style in best if style.decimal == trained] or best
    for style in best[1:]:
        for cell, one, other in zip(numerals, readings[best[0]], readings[style], strict=True):
            if one != other:
                raise ValueError(
                    f"{file.path}, line {marked[cell]}: cannot tell the decimal mark from "
                    f"{cell!r} and the other numbers. Give '.' or ',' with {option('decimal')}."
                )
    return best[0]


class _Top:
    """The first rows of a file, in which to tell a title, a header and data apart."""

    def __init__(self, rows: list[_Row], width: int, missing: frozenset[str], style: NumberStyle):
        self.rows, self.width, self.missing, self.style = rows, width, missing, style
        # The later half is clear of the header, even in a short file.
        body = rows[min(len(rows) // 2, MOST_LEADING_ROWS) :]
        self.numeric = [c for c, kind in enumerate(self.kinds(body)) if kind is not Kind.TEXT]
        self.numeric = [c for c in self.numeric if self._column(body, c)]

    def kinds(self, rows: list[_Row]) -> list[Kind]:
        return [self._kind(self._column(rows, column)) for column in range(self.width)]

    def find_header(self, request: Request, report: Report) -> tuple[_Row | None, int]:
        """The header, if there is one, and the place of the first row of data."""
        file = request.file
        leading = self.rows[:MOST_LEADING_ROWS]
        first_data = next((i for i, row in enumerate(leading) if self._is_data(row)), 0)
        after_title = next((i for i, row in enumerate(leading) if not self._is_title(row)), 0)
        # Without a header below it, a full row with one word in it is data with missing.
        first_full = next((i for i in range(after_title) if self._is_full(leading[i])), after_title)
        if file.header is False:
            return None, first_full
        place = self._place_of_known_names(request)
        if place is None:
            worded = [i for i in range(first_data) if self._is_worded(leading[i])]
            place = max(worded, key=lambda i: self._filled(leading[i]), default=None)
        if place is None or self._is_title(leading[place]):
            place = after_title
            whole = self._is_full(leading[place])
            if not (whole and (file.header or self._has_unclear_header(place, request, report))):
                return None, first_full
        start = place + 1
        while start < first_data and self._is_note(leading[start]):
            start += 1
        return leading[place], start

    def _column(self, rows: list[_Row], column: int) -> list[str]:
        cells = (row.cells[column] for row in rows if self._is_full(row))
        return [cell for cell in cells if cell not in self.missing]

    def _kind(self, cells: list[str]) -> Kind:
        """What most of the cells are, so that a stray word is an error and not a new category."""
        others = [cell for cell in cells if self.style.read(cell) is None]
        if 2 * len(others) <= len(cells):
            return Kind.NUMBER
        if 2 * sum(read_date(cell) is not None for cell in others) > len(cells):
            return Kind.DATE
        varied = len(set(others)) > FEWEST_ROWS_TO_DOUBT or any("." in cell for cell in others)
        return Kind.NUMBER if varied and all(map(_DECORATED.fullmatch, others)) else Kind.TEXT

    def _tally(self, row: _Row) -> tuple[int, int]:
        """How many of a row's cells in columns of numbers are numbers, and how many are words."""
        cells = [row.cells[c] for c in self.numeric if c < len(row.cells)]
        cells = [cell for cell in cells if cell not in self.missing]
        numbers = sum(
            self.style.read(cell) is not None
            or read_date(cell) is not None
            or _DECORATED.fullmatch(cell) is not None
            for cell in cells
        )
        return numbers, len(cells) - numbers

    def _filled(self, row: _Row) -> int:
        return sum(map(bool, row.cells))

    def _is_full(self, row: _Row) -> bool:
        return len(row.cells) >= self.width

    def _is_title(self, row: _Row) -> bool:
        short = self._filled(row) == 1 and (len(row.cells) < self.width or self.width > 2)
        return short and not any(self.style.read(cell) is not None for cell in row.cells)

    def _is_data(self, row: _Row) -> bool:
        numbers, words = self._tally(row)
        is_metadata = self._filled(row) <= 2 < self.width - 1 and row.cells[0].endswith(":")
        return self._is_full(row) and numbers > words and not is_metadata

    def _is_worded(self, row: _Row) -> bool:
        numbers, words = self._tally(row)
        return self._is_full(row) and words > numbers

    def _is_note(self, row: _Row) -> bool:
        """Whether a row under the header holds units or the like."""
        numbers, words = self._tally(row)
        return numbers == 0 and words > 0

    def _place_of_known_names(self, request: Request) -> int | None:
        """The row that has most of the training columns' names, or the label's."""
        file = request.file
        named = [file.label, file.weight, *file.ignore, *file.categorical]
        known = {n for n in named if isinstance(n, str) and not n.lstrip("-").isdigit()}
        if request.expected is not None:
            known.update(request.expected.names or ())
        known = set(map(loosely, known))
        for place, row in enumerate(self.rows[:MOST_LEADING_ROWS] if known else ()):
            shared = known.intersection(map(loosely, row.cells))
            if self._is_full(row) and 2 * len(shared) > len(known):
                return place
        return None

    def _has_unclear_header(self, place: int, request: Request, report: Report) -> bool:
        """Decide on a first row that has no words above numbers to give it away."""
        if request.expected is not None:
            return False
        row, below = self.rows[place], self.rows[place + 1 :]
        numeric = set(self.numeric)
        columns = {c: self._column(below, c) for c in range(self.width) if c not in numeric}
        stands_out = all(
            row.cells[c] not in {*cells, *self.missing} for c, cells in columns.items()
        )
        if not numeric:
            verdict = "column names" if stands_out else "data"
            report(
                f"{request.file.path} has only text, and line {row.line} is taken for {verdict}. "
                f"If that is wrong, pass {option('header')}."
            )
            return stands_out
        # Names may be numbers: 0, 1, 2 from pandas, or years and wavelengths beside a label.
        values = [self.style.read(row.cells[c]) or 0.0 for c in self.numeric]
        steps = {(a < b) - (a > b) for a, b in pairwise(values)}
        has_classes = any(4 * len(set(cells)) < len(cells) for cells in columns.values())
        counts_up = [row.cells[c] for c in self.numeric] == [str(i) for i in range(len(values))]
        if (
            len(values) >= 3
            and len(below) >= FEWEST_ROWS_TO_DOUBT
            and stands_out
            and (counts_up or (has_classes and steps in ({1}, {-1})))
        ):
            raise ValueError(_unclear_header(request.file, row))
        return False


def _unclear_header(file: DataFile, row: _Row) -> str:
    return (
        f"{file.path}, line {row.line}: cannot tell whether {', '.join(row.cells[:4])}, ... are "
        f"column names or data. Say which with --header or --no-header (in Python, "
        f"DataFile(path, header=...))."
    )
