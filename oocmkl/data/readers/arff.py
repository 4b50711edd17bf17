"""Read ARFF, dense or sparse, as Weka and OpenML write it, and KEEL's dialect of it.

SciPy's reader loads a file whole, and takes neither sparse rows nor strings.
"""

import io
import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oocmkl.data.cells import ROW_WEIGHT, Kind, NumberStyle, category
from oocmkl.data.dates import full_year
from oocmkl.data.matching import column_names
from oocmkl.data.messages import listing
from oocmkl.data.parts import FilePart
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers import text
from oocmkl.data.readers.delimited import DelimitedSheet, Texts, require_memory_for_columns
from oocmkl.data.readers.dialect import Dialect
from oocmkl.data.readers.kinds import CellReader
from oocmkl.data.readers.syntax import Row, Syntax
from oocmkl.data.selection import Selection

MISSING = ("?", "<null>")
# Sparse rows of up to this many attributes are read as dense ones are, and so give their model.
MOST_DENSE_ATTRIBUTES = 1000

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_CELL = rf"""\s*({_QUOTED}|[^,]*?)\s*(?:,|$)"""
_CELLS, _WORDS = re.compile(_CELL), re.compile(rf"{_QUOTED}|\S+")
_ENTRY = re.compile(rf"\s*(\d+)\s{_CELL}")
_COMMENT = re.compile(rf"({_QUOTED})|%.*")
_WEIGHT = re.compile(r"""\{([^{}'"]*)\}""")
_ATTRIBUTE = re.compile(rf"({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|([a-zA-Z]+)\s*(.*))")
# The fields of Java's date patterns, and text in quotes, with what `strptime` calls them.
_JAVA_FIELD = re.compile(r"'([^']*)'|([a-zA-Z])\2*")
_DIRECTIVES = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A", "y": "%Y", "M": "%m", "d": "%d"}
_DIRECTIVES |= {"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "E": "%a"}
_DIRECTIVES |= {"D": "%j", "Z": "%z", "X": "%z", "z": "%z"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_KINDS = dict.fromkeys(("numeric", "real", "integer"), Kind.NUMBER)
_KINDS |= {"date": Kind.DATE, "string": Kind.TEXT}
# What a sparse row leaves out is the value that Weka stores as 0.
_OMITTED = {Kind.NUMBER: "0", Kind.DATE: "1970-01-01", Kind.TEXT: ""}


def looks_like_arff(head: list[str]) -> bool:
    lines = (line.strip() for line in head)
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return re.match(r"@(relation|attribute)(\s|$)", first, re.IGNORECASE) is not None


@dataclass
class _Header:
    names: list[str] = field(default_factory=list)
    kinds: list[Kind | None] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)
    indicators: list[int] = field(default_factory=list)  # the attributes of type {0, 1}
    nominals: dict[int, list[str]] = field(default_factory=dict)  # their declared values
    date_formats: dict[int, str] = field(default_factory=dict)
    roles: dict[str, list[str]] = field(default_factory=dict)  # KEEL's "input" and "output"
    lines: int = 0
    first_row: str = ""

    def add_attribute(self, declaration: str, where: str) -> None:
        match = _ATTRIBUTE.fullmatch(declaration)
        kind = match and (Kind.TEXT if match[3] is None else _KINDS.get(match[3].lower()))
        if not match or not kind:
            raise ValueError(
                f"{where}: {declaration[:60]!r} is not a name followed by numeric, string, date "
                "or {values}. Relational attributes cannot be read."
            )
        values = [] if match[2] is None else _split(match[2].strip(), 0)
        if values:
            self.nominals[len(self.names)] = list(map(category, values))
        if values == ["0", "1"]:
            self.indicators.append(len(self.names))
        if kind is Kind.DATE and match[4]:
            self.date_formats[len(self.names)] = _strptime_format(_unquoted(match[4]))
        self.names.append(_unquoted(match[1]))
        self.kinds.append(kind)
        self.omitted.append(values[0] if values else _OMITTED[kind])


def _read_header(file: FilePart, context: ReadContext) -> _Header:
    header = _Header()
    for number, line in enumerate(text.lines(file, context), 1):
        if not (line := _without_comment(line)):
            continue
        if header.lines:
            header.first_row = line
            return header
        keyword, rest = [*line.split(None, 1), ""][:2]
        keyword, where = keyword.lower(), f"{file.path}, line {number}"
        if keyword == "@attribute":
            header.add_attribute(rest, where)
            require_memory_for_columns(len(header.names), file, context)
        elif keyword in ("@input", "@inputs", "@output", "@outputs"):
            header.roles[keyword.strip("@s")] = _split(rest, 0)
        elif keyword == "@data" and header.names:
            header.lines = number
        elif keyword != "@relation":
            raise ValueError(f"{where}: {line[:40]!r} stands where @attribute or @data should.")
    raise text.NoRows(f"{file.path} has no rows after a line that says @data.")


class ArffSheet(DelimitedSheet):
    """Delimited rows, under a header that declares their types."""

    advice = "Mend it, or pass --missing if it marks a missing value."

    def __init__(self, file: FilePart, context: ReadContext) -> None:
        header = _read_header(file, context)
        count = len(header.names)
        self._omitted, self._date_formats = header.omitted, header.date_formats
        is_sparse = header.first_row.startswith("{")
        self.sparse = is_sparse and count > MOST_DENSE_ATTRIBUTES
        self._indicators = set(header.indicators) if self.sparse else set()
        self._characters_in_row = len(header.first_row) if is_sparse else None
        dialect = Dialect(
            Syntax(",", "'"),
            NumberStyle(),
            frozenset({"", *(MISSING if file.missing is None else file.missing)}),
            column_names(header.names),
            header.kinds,
            cells=count,
            skip=header.lines,
        )
        super().__init__(file, dialect, context)
        self._nominals = header.nominals
        self._allowed = {c: {*values, *dialect.missing} for c, values in header.nominals.items()}
        outputs = [
            c for c, name in enumerate(header.names) if name in header.roles.get("output", ())
        ]
        self.label = outputs[-1] if outputs else None
        inputs = set(header.roles.get("input", header.names))
        for column, name in enumerate(header.names):
            if column != self.label and (name not in inputs or column in outputs):
                self.left_out[column] = f"{self.describe(column)} is not among the @inputs"

    def kind(self, column: int) -> Kind | None:
        return Kind.BOOLEAN if column in self._indicators else super().kind(column)

    def describe(self, column: int) -> str:
        return "the weight in braces" if column == ROW_WEIGHT else super().describe(column)

    def has_row_weights(self) -> bool:
        for piece, first in self._pieces(0, self.context.piece_size):
            self.context.check()
            if "{" in piece and any(weight is not None for *_, weight in _contents(piece, first)):
                return True
        return False

    def is_spelled(self, column: int) -> bool:
        return "%y" in self._date_formats.get(column, "%y")  # No pattern declares a century.

    def cells(self, columns: Sequence[int]) -> Iterator[Sequence[str]]:
        """Dates that have a pattern with a short year come as "1 Jan 62", to show that year."""
        patterns = [self._date_formats.get(c) if self.is_spelled(c) else None for c in columns]
        for cells in super().cells(columns):
            yield list(map(_respelled, cells, patterns))

    def value_reader(self, reader: CellReader, column: int, kind: Kind) -> Callable[[str], float]:
        if kind is Kind.NUMBER and column in self._allowed:
            allowed = self._allowed[column]
            return lambda cell: reader.number(cell) if cell in allowed else math.inf
        if kind is not Kind.DATE or column not in self._date_formats:
            return super().value_reader(reader, column, kind)

        def as_declared(cell: str) -> float:
            try:
                moment = datetime.strptime(cell, self._date_formats[column])
            except (ValueError, re.error):  # It is missing, or the pattern is beyond `strptime`.
                return reader.date(cell)
            if self.is_spelled(column):
                moment = moment.replace(year=full_year(moment.year, reader.first_year))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

        return as_declared

    def piece_size(self, selection: Selection) -> int:
        """Characters to parse at once. Sparse text may stand for many more cells than that."""
        if self._characters_in_row is None or selection.sparse:
            return self.context.piece_size
        return max(
            1, self.context.piece_size * min(self._characters_in_row, self.count) // self.count
        )

    def inside_quotes(self, piece: str) -> bool:
        return False  # A line break in a value is escaped.

    def suits_arrow(self, piece: str) -> bool:
        return not any(mark in piece for mark in '"\\%{') and super().suits_arrow(piece)

    def split(self, piece: str, first: int) -> Iterator[Row]:
        """The rows in a piece of text, each with its weight as a last cell."""
        for line, content, weight in _contents(piece, first):
            if content.startswith("{"):
                cells = self._omitted.copy()
                for column, cell in self._entries(content, line).items():
                    cells[column] = cell
            else:
                cells = _split(content, self.count)
            yield Row(line, [*cells, "1" if weight is None else weight])

    def check_length(self, row: Row) -> None:
        super().check_length(Row(row.line, row.cells[:ROW_WEIGHT]))

    def parse(self, piece: str, first: int, selection: Selection) -> tuple[Any, Texts]:
        if selection.sparse:
            values, texts = self._sparse_rows(piece, first, selection)
        elif ROW_WEIGHT in selection.columns:
            values, texts = self._cell_by_cell(piece, first, selection)
        else:
            values, texts = super().parse(piece, first, selection)
        for place, words in texts.items():
            allowed = self._allowed.get(column := selection.columns[place])
            if allowed is not None and not allowed.issuperset(words):
                for line, cells in self._rows(piece, first):
                    if category(cells[column]) not in allowed:
                        raise ValueError(self._undeclared(line, cells[column], column))
        return values, texts

    def takes_any_text(self, column: int) -> bool:
        return self._allowed.get(column) is None

    def fault(self, line: int, cell: str, value: float, selection: Selection, place: int) -> str:
        column = selection.columns[place]
        if column in self._allowed and cell not in self._allowed[column]:
            return self._undeclared(line, cell, column)
        return super().fault(line, cell, value, selection, place)

    def _undeclared(self, line: int, cell: str, column: int) -> str:
        return (
            f"{self.title}, line {line}, {self.describe(column)}: {cell[:40]!r} is not among the "
            f"declared values, {listing(self._nominals[column])}. Mend it, add it to the "
            "@attribute line, or pass --missing if it marks a missing value."
        )

    def _sparse_rows(self, piece: str, first: int, selection: Selection) -> tuple[Any, Texts]:
        readers, words = self.cell_readers(selection)
        places = {column: place for place, column in enumerate(selection.columns)}
        omitted = [*self._omitted, "1"]
        always = [p for p in (selection.label, selection.weight) if p is not None]
        defaults = {c: omitted[c] for c in map(selection.columns.__getitem__, always)}
        values, indices, indptr = array("d"), array("q"), array("q", [0])
        for line, content, weight in _contents(piece, first):
            cells = defaults | self._entries(content, line)
            if weight is not None:
                cells[ROW_WEIGHT] = weight
            for column, cell in cells.items():
                if (place := places.get(column)) is not None:
                    value = readers[place](cell)
                    if math.isinf(value) or (math.isnan(value) and place != selection.label):
                        raise ValueError(self._sparse_fault(line, cell, value, selection, place))
                    values.append(value)
                    indices.append(place)
            indptr.append(len(values))
        arrays = np.array(values), np.array(indices), np.array(indptr)
        rows = csr_array(arrays, (len(indptr) - 1, len(places)))
        rows.eliminate_zeros()
        return rows.sorted_indices(), {place: list(seen) for place, seen in words.items()}

    def _sparse_fault(
        self, line: int, cell: str, value: float, selection: Selection, place: int
    ) -> str:
        if math.isinf(value) or place == selection.weight:
            return self.fault(line, cell, value, selection, place)
        return (
            f"{self.title}, line {line}, {self.describe(selection.columns[place])}: sparse rows of "
            f"over {MOST_DENSE_ATTRIBUTES:,} attributes can have no missing value. Fill it in."
        )

    def _entries(self, content: str, line: int) -> dict[int, str]:
        """The cells that a row spells out, by their column."""
        if not content.startswith("{"):
            row = Row(line, _split(content, self.count))
            super().check_length(row)
            return dict(enumerate(row.cells))
        inner, at, entries = content[1:-1].strip(), 0, {}
        while at < len(inner) and (match := _ENTRY.match(inner, at)):
            column = int(match[1])
            if column >= self.count or column in entries:
                break
            entries[column], at = _unquoted(match[2]), match.end()
        if at < len(inner) or not content.endswith("}"):
            raise ValueError(
                f"{self.title}, line {line}, at {inner[at:][:40]!r}: a sparse row is "
                f"{{index value, ...}}, with indices below {self.count} that do not repeat."
            )
        return entries


def _strptime_format(java: str) -> str:
    def translated(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[1]
        return _DIRECTIVES.get(match[0]) or _DIRECTIVES.get(match[2], match[0])

    return _JAVA_FIELD.sub(translated, java.replace("%", "%%"))


def _respelled(cell: str, pattern: str | None) -> str:
    try:
        return cell if pattern is None else f"1 Jan {datetime.strptime(cell, pattern):%y}"
    except (ValueError, re.error):  # It is missing, or the pattern is beyond `strptime`.
        return cell


def _contents(piece: str, first: int) -> Iterator[tuple[int, str, str | None]]:
    """For each line that holds a row: its number, the row, and any weight in braces after it."""
    for number, line in enumerate(map(_without_comment, io.StringIO(piece)), first):
        brace = line.rfind("{")
        if brace > 0 and (weight := _WEIGHT.fullmatch(line, brace)):
            yield number, line[:brace].rstrip().removesuffix(",").rstrip(), weight[1].strip()
        elif line:
            yield number, line, None


def _without_comment(line: str) -> str:
    return (_COMMENT.sub(lambda match: match[1] or "", line) if "%" in line else line).strip()


def _split(content: str, count: int) -> list[str]:
    """Cells between commas or, with no comma where `count` cells are wanted, between spaces."""
    bare = re.sub(_QUOTED, "", content) if "'" in content or '"' in content else content
    if count > 1 and "," not in bare:
        cells = _WORDS.findall(content)
    elif bare == content:
        cells = content.split(",")
    else:
        cells = _CELLS.findall(content)[:-1] + [""] * content.endswith(",")
    return [_unquoted(cell.strip()) for cell in cells]


def _unquoted(cell: str) -> str:
    if len(cell) < 2 or cell[0] not in "'\"" or cell[-1] != cell[0]:
        return cell
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1]).strip()
