"""Work out from its first lines how a delimited file is written."""

import re
from dataclasses import dataclass
from itertools import islice, takewhile

from oocmkl.data.cells import MISSING, Kind, NumberStyle
from oocmkl.data.datafile import option
from oocmkl.data.matching import column_names
from oocmkl.data.messages import Report
from oocmkl.data.readers.header import FirstRows
from oocmkl.data.readers.syntax import NUMERAL, TRIAL_SIZE, Row, Syntax, find_syntax, usual_length
from oocmkl.data.readers.text import NoRows
from oocmkl.data.request import ReadRequest

_PLAIN = NumberStyle()
_STYLES = (_PLAIN, NumberStyle(","), NumberStyle(".", True), NumberStyle(",", True))
# A line that is empty, a comment or the fence of a code block. "#id" and "#N/A" are cells.
_NO_ROW = re.compile(r"\s*($|#+(\s|$)|##\w|```\w*\s*$)")


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is written, and what its columns hold."""

    syntax: Syntax
    style: NumberStyle
    missing: frozenset[str]
    names: list[str] | None
    kinds: list[Kind | None]  # one for each column; None where no value was seen
    cells: int  # in a usual row: the columns, and any empty ones after them
    skip: int  # lines before the first row of data
    header: list[str] | None = None  # as it is written
    # The columns whose first rows settle nothing: they are empty, or hold what may be codes.
    undecided: tuple[int, ...] = ()
    clocks: tuple[int, ...] = ()  # the columns whose first rows hold times of day

    def is_data(self, cells: list[str]) -> bool:
        """Whether a row below the header is no comment, nor the header of a file joined on."""
        first = cells[0]
        if first in ("#", "```") or first.startswith("# "):
            is_word = first == "#" and self.syntax.delimiter != " "
            return len(cells) == self.cells and (is_word or self.kinds[0] is Kind.TEXT)
        return cells != self.header or all(kind is Kind.TEXT for kind in self.kinds)


def sniff(lines: list[str], request: ReadRequest, report: Report) -> Dialect:
    """The dialect of a file that begins with these lines."""
    file = request.file
    if "\0" in lines[0]:
        raise ValueError(
            f"{file.path} is not {file.encoding} text: its first line has a zero byte. If it is "
            f"text in another encoding, pass {option('encoding')}."
        )
    above = [] if request.rules.has_shifted_names else list(takewhile(_NO_ROW.match, lines))
    if not (body := lines[len(above) :]):
        raise NoRows(f"{file.path} has no rows, only comments.")
    single_quotes = not request.rules.has_first_text_rules
    syntax = find_syntax(body, file.delimiter, single_quotes)
    if not (rows := syntax.sample(body, len(above) + 1)):
        raise NoRows(f"{file.path} has no rows.")
    cells = usual_length(rows)
    width = _width(rows, cells, request)
    missing = frozenset({"", *(MISSING if file.missing is None else file.missing)})
    style = _number_style([r for r in rows if len(r.cells) >= width], syntax.delimiter, request)
    first_rows = FirstRows(rows, width, missing, style)
    comments = [Row(i, [line]) for i, line in enumerate(above, 1) if re.search(r"\w", line)]
    header = first_rows.header_in_comment(comments[-1], syntax, request) if comments else None
    header, start = (header, 0) if header else first_rows.find_header(request, report)
    if start == len(rows):
        raise NoRows(f"{file.path} has a header but no rows.")
    skipped = [row.line for row in comments + rows[:start] if not header or row.line != header.line]
    if skipped:
        report(f"{file.path}: skipped as a title or note: {_lines(skipped)}.")
    return Dialect(
        syntax,
        style,
        missing,
        names=None if header is None else column_names(header.cells[:width]),
        kinds=first_rows.kinds(rows[start:]),
        cells=cells,
        skip=rows[start].line - 1,
        header=None if header is None else header.cells,
        undecided=first_rows.undecided(rows[start:]),
        clocks=first_rows.clocks(rows[start:]),
    )


def _lines(numbers: list[int]) -> str:
    if len(numbers) > 3 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"lines {numbers[0]} to {numbers[-1]}"
    return f"line {', '.join(map(str, numbers))}"


def _width(rows: list[Row], cells: int, request: ReadRequest) -> int:
    """The number of columns, without those that a delimiter at the end of each line makes."""
    width = cells
    while width > 1 and not any(len(row.cells) >= width and row.cells[width - 1] for row in rows):
        width -= 1
    if request.expected is not None and len(rows[-1].cells) == len(rows[0].cells):
        # In a few rows for prediction, the last features may just be missing.
        fewest = request.expected.count
        for trained_width in (fewest + len(request.expected.origin.set_aside), fewest):
            if width < trained_width == cells:
                return trained_width
    return width


def _number_style(rows: list[Row], delimiter: str, request: ReadRequest) -> NumberStyle:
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
    numerals = list(islice(filter(NUMERAL.fullmatch, reversed(marked)), TRIAL_SIZE**2))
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
