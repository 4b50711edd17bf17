"""Read CSV and TSV files.

Arrow parses each piece of text. A piece that it cannot take as it stands is read again cell by
cell, which either makes sense of it or names the line and column at fault.
"""

import csv
import io
import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from oocmkl.data.cells import Kind, category
from oocmkl.data.datafile import option
from oocmkl.data.parts import FilePart
from oocmkl.data.read_context import ReadContext, arrow
from oocmkl.data.readers import text
from oocmkl.data.readers.arrow_columns import coded, floats, taken
from oocmkl.data.readers.dialect import Dialect, sniff
from oocmkl.data.readers.kinds import (
    JUDGED_VALUES,
    CellReader,
    are_clocks,
    are_codes,
    kind_of_cells,
)
from oocmkl.data.readers.sheet import Sheet
from oocmkl.data.readers.strings import UNDECIDED, StringCoder
from oocmkl.data.readers.syntax import DELIMITERS, Row, squeeze
from oocmkl.data.request import ReadRequest
from oocmkl.data.selection import Selection
from oocmkl.data.table import Piece, Vocabulary
from oocmkl.runtime.budget import READER_DIVISOR, format_size

# Arrow's cost for each column of each piece outweighs its speed in a table wider than this.
MOST_ARROW_COLUMNS = 1000
# Shorter text is read cell by cell in less time than Arrow takes to import.
FEWEST_ARROW_CHARACTERS = 2**16
# Bytes of memory for each column's name, summary and sampled cells.
COLUMN_COST = 768
# Lines sniffed in each file after a table's first. Few will do, as the columns are known.
LATER_PART_HEAD_LINES = 200
# How far letters are looked for among digits. To the end, most files would be read twice.
CODE_SEARCH_CHARACTERS = 2**26

Texts = dict[int, list[str]]


def require_memory_for_columns(count: int, file: FilePart, context: ReadContext) -> None:
    if (count - 1) * COLUMN_COST > max(context.memory, 2**20):
        needed = READER_DIVISOR * ((count - 1) * COLUMN_COST + 2**20)
        raise ValueError(
            f"{file.path} has about {count:,} columns, which need a memory budget of "
            f"{format_size(needed)}. Raise it, or save the rows as .npy."
        )


def open_delimited(file: FilePart, request: ReadRequest, context: ReadContext) -> "DelimitedSheet":
    head = text.head(file, context)[: LATER_PART_HEAD_LINES if request.is_later_part else None]
    marks = max(line.count(mark) for line in head for mark in file.delimiter or DELIMITERS)
    require_memory_for_columns(marks + 1, file, context)
    return DelimitedSheet(file, sniff(head, request, context.report), context)


class DelimitedSheet(Sheet):
    """A CSV or TSV file."""

    advice = (
        "Mend it, or pass {}--missing if it marks a missing value, --decimal if it has another "
        "decimal mark, --categorical if the column is text or --ignore to leave the column out "
        "(in Python, the same options of DataFile)."
    )

    def __init__(self, file: FilePart, dialect: Dialect, context: ReadContext) -> None:
        super().__init__(file.title, dialect.names, len(dialect.kinds))
        self.file, self.dialect, self.context = file, dialect, context
        delimiter, quote = dialect.syntax.delimiter, dialect.syntax.quote
        self.decimal = dialect.style.decimal if delimiter != "," else None
        if dialect.header and not dialect.header[0]:  # as pandas and R write their row names
            self.left_out[0] = "the first column has no name"
        starts_cell = rf"(?:^|(?<=[\n{re.escape(delimiter)}]))"
        self._spaced_quote = re.compile(f"{starts_cell} +{quote}")  # Arrow takes it for plain text
        self._quoted_cell = re.compile(
            rf"{starts_cell} *{quote}(?:[^{quote}]++|{quote * 2})*+({quote}|\Z)"
        )

    def kind(self, column: int) -> Kind | None:
        is_undecided = column in self.dialect.undecided
        return self._late_kinds[column] if is_undecided else self.dialect.kinds[column]

    def blocks(self, selection: Selection, start: int) -> Iterator[Piece]:
        """The rows after line `start`."""

        def block(piece: str, line: int) -> Piece:
            values, texts = self.parse(piece, line, selection)
            return Piece(values, texts=texts, end=line - 1 + piece.count("\n"))

        return self.context.parse_in_order(block, self._pieces(start, self.piece_size(selection)))

    def cells(self, columns: Sequence[int]) -> Iterator[Sequence[str]]:
        for piece, line in self._pieces(0, FEWEST_ARROW_CHARACTERS + 1):
            for row in self._rows(self._tidied(piece, line), line):
                yield [row.cells[column] for column in columns]

    def piece_size(self, selection: Selection) -> int:
        return self.context.piece_size

    def inside_quotes(self, piece: str) -> bool:
        is_odd = piece.count(self.dialect.syntax.quote) % 2 == 1
        return is_odd and "" in self._quoted_cell.findall(piece)

    def split(self, piece: str, first: int) -> Iterator[Row]:
        """The rows of data in a piece whose first line is number `first`."""
        rows = self.dialect.syntax.rows(io.StringIO(piece), first)
        return (row for row in rows if self.dialect.is_data(row.cells))

    def parse(self, piece: str, first: int, selection: Selection) -> tuple[Any, Texts]:
        piece = self._tidied(piece, first)
        parsed = self._with_arrow(piece, selection) if self.suits_arrow(piece) else None
        return parsed or self._cell_by_cell(piece, first, selection)

    def suits_arrow(self, piece: str) -> bool:
        dialect = self.dialect
        return not (
            len(piece) < FEWEST_ARROW_CHARACTERS
            or dialect.cells > MOST_ARROW_COLUMNS
            or (f" {dialect.syntax.quote}" in piece and self._spaced_quote.search(piece))
            or piece.startswith("# ")
            or "\n# " in piece
        )

    def check_length(self, row: Row) -> None:
        if len(row.cells) < self.count or any(row.cells[self.count :]):
            raise ValueError(
                f"{self.title}, line {row.line}: {len(row.cells)} cell(s), where the table has "
                f"{self.count} columns. Mend or remove the line; a cell that holds "
                f"{self.dialect.syntax.delimiter!r} needs quotation marks."
            )

    def cell_readers(
        self, selection: Selection
    ) -> tuple[list[Callable[[str], float]], dict[int, dict[str, int]]]:
        """A function to read each selected column's cells, and the values that text ones meet."""
        missing = self.dialect.missing

        def place_in(seen: dict[str, int], cell: str) -> float:
            return math.nan if cell in missing else seen.setdefault(category(cell), len(seen))

        words: dict[int, dict[str, int]] = {place: {} for place in selection.vocabularies}
        return [
            partial(place_in, words[place])
            if kind is Kind.TEXT
            else self.value_reader(self._reader(selection, place), column, kind)
            for place, (column, kind) in enumerate(
                zip(selection.columns, selection.kinds, strict=True)
            )
        ], words

    def value_reader(self, reader: CellReader, column: int, kind: Kind) -> Callable[[str], float]:
        """The function that reads the cells of a column of numbers or dates."""
        return reader.of_kind(kind)

    def fault(self, line: int, cell: str, value: float, selection: Selection, place: int) -> str:
        """The message for a cell that is missing (NaN) or could not be read (infinity)."""
        where = f"{self.title}, line {line}, {self.describe(selection.columns[place])}"
        if math.isnan(value):
            return (
                f"{where}: the weight is missing. Fill it in or remove the row, or name another "
                f"column with {option('weight')}."
            )
        kind = selection.kinds[place]
        is_first = line == self.dialect.skip + 1 and self.names is None
        hints = ["--header if this line holds names, "] * is_first
        hints += ["--day-first or --month-first for the order, "] * (kind is Kind.DATE)
        advice = self.advice.format("".join(hints))
        needed = self._reader(selection, place).expectation(kind, cell)
        return f"{where}: {cell[:40]!r} is not {needed}. {advice}"

    def holds_clocks(self, column: int) -> bool:
        if column not in self.dialect.clocks and self.dialect.kinds[column] is not None:
            return False
        cells = (cell for (cell,) in self.cells([column]) if cell not in self.dialect.missing)
        return are_clocks(cells)

    @cached_property
    def _late_kinds(self) -> dict[int, Kind | None]:
        """What the undecided columns hold, judged further down the file."""
        kinds, missing, style = self.dialect.kinds, self.dialect.missing, self.dialect.style
        samples: dict[int, list[str]] = {column: [] for column in self.dialect.undecided}
        watched, size = list(samples), 0
        for piece, line in self._pieces(0, self.context.piece_size):
            self.context.check()
            piece, size = self._tidied(piece, line), size + len(piece)
            for _, cells in () if self._tells_nothing(piece, watched) else self._rows(piece, line):
                for column in watched:
                    cell, sample = cells[column], samples[column]
                    tells = sample or kinds[column] is None or style.read(cell) is None
                    if tells and cell not in missing and len(sample) < JUDGED_VALUES:
                        sample.append(cell)
            watched = [
                column
                for column in watched
                if len(samples[column]) < JUDGED_VALUES
                and (kinds[column] is None or size < CODE_SEARCH_CHARACTERS)
            ]
            if not watched:
                break
        late = {column: kinds[column] for column in samples}
        for column, sample in samples.items():
            if kinds[column] is None or are_codes(sample, style):
                late[column] = kind_of_cells(sample, style)
        return late

    def _tells_nothing(self, piece: str, columns: list[int]) -> bool:
        """Whether Arrow finds that these columns go on as they began: empty, or with numbers."""
        if not self.suits_arrow(piece):
            return False
        try:
            table = self._read_csv(piece.encode(), Selection(columns, [Kind.NUMBER] * len(columns)))
        except arrow().ArrowInvalid:
            return False
        empty = (column for column in columns if self.dialect.kinds[column] is None)
        return all(table.column(str(column)).null_count == table.num_rows for column in empty)

    def _reader(self, selection: Selection, place: int) -> CellReader:
        dialect, first_year = self.dialect, selection.first_years.get(place)
        return CellReader(dialect.style, dialect.missing, selection.day_first, first_year)

    def _pieces(self, start: int, size: int) -> Iterator[tuple[str, int]]:
        quoting = text.Quoting(self.dialect.syntax.quote, self.inside_quotes)
        return text.pieces(self.file, self.context, max(start, self.dialect.skip), size, quoting)

    def _tidied(self, piece: str, first: int) -> str:
        if self.dialect.syntax.delimiter == " ":
            piece = squeeze(piece)
        if self.inside_quotes(piece):
            *_, opening = self._quoted_cell.finditer(piece)
            line = first + piece.count("\n", 0, opening.start())
            raise ValueError(f"{self.title}, line {line}: a quotation mark is never closed.")
        return piece

    def _rows(self, piece: str, first: int) -> Iterator[Row]:
        line = first
        try:
            for row in self.split(piece, first):
                line = row.line
                self.check_length(row)
                yield row
        except csv.Error as error:
            raise ValueError(f"{self.title}, near line {line}: {error}.") from None

    def _cell_by_cell(
        self, piece: str, first: int, selection: Selection
    ) -> tuple[np.ndarray, Texts]:
        readers, words = self.cell_readers(selection)
        pairs, values = list(zip(readers, selection.columns, strict=True)), array("d")
        required = selection.required
        for line, cells in self._rows(piece, first):
            read = [reader(cells[column]) for reader, column in pairs]
            faults = [place for place in required if math.isnan(read[place])]
            if faults or math.inf in read:
                place = read.index(math.inf) if math.inf in read else faults[0]
                cell = cells[selection.columns[place]]
                raise ValueError(self.fault(line, cell, read[place], selection, place))
            values.extend(read)
        texts = {place: list(seen) for place, seen in words.items()}
        return np.frombuffer(values).reshape(-1, len(pairs)), texts

    def _with_arrow(self, piece: str, selection: Selection) -> tuple[np.ndarray, Texts] | None:
        """The values and texts of a piece, or None if it has anything out of the ordinary."""
        pa, header = arrow(), self.dialect.header
        try:
            table = self._read_csv(piece.encode(), selection)
        except pa.ArrowInvalid:
            return None
        values = np.empty((table.num_rows, len(selection.columns)), order="F")
        texts, may_repeat_header = {}, header is not None
        for place, (column, kind) in enumerate(
            zip(selection.columns, selection.kinds, strict=True)
        ):
            cells, reader = table.column(str(column)), self._reader(selection, place)
            if pa.types.is_floating(cells.type):
                values[:, place], may_repeat_header = floats(cells), False
                values[np.isin(values[:, place], reader.missing_numbers), place] = np.nan
                continue
            if (
                kind is Kind.TEXT
                and self.takes_any_text(column)
                and (vocabulary := selection.vocabularies[place]).is_closed
            ):
                values[:, place], texts[place] = self._codes(cells, vocabulary), vocabulary.values
                continue
            places, words = coded(cells)
            words = list(map(category, words))
            may_repeat_header &= header is not None and header[column] in words
            if kind is Kind.TEXT:
                texts[place] = words
                lookup = [math.nan if w in self.dialect.missing else i for i, w in enumerate(words)]
            else:
                lookup = list(map(self.value_reader(reader, column, kind), words))
            values[:, place] = np.array(lookup)[places]
        missing = np.isnan(values)
        incomplete = missing[:, selection.required].any() or missing.all(axis=1).any()
        return (
            None if incomplete or may_repeat_header or np.isinf(values).any() else (values, texts)
        )

    def takes_any_text(self, column: int) -> bool:
        """Whether the column's values need no check, so that a piece need not list them."""
        return True

    def _codes(self, cells: Any, vocabulary: Vocabulary) -> np.ndarray:
        """The codes of text in a closed vocabulary, which any thread may read."""
        missing, strings = self.dialect.missing, cells.cast(arrow().large_string()).combine_chunks()
        codes = StringCoder(vocabulary, list(missing)).codes(strings)
        if len(rows := np.flatnonzero(codes == UNDECIDED)):
            places, words = coded(taken(strings, rows))
            lookup = [
                math.nan if w in missing else vocabulary.admit(w) for w in map(category, words)
            ]
            codes[rows] = np.array(lookup)[places]
        return codes

    def _read_csv(self, data: bytes, selection: Selection) -> Any:
        pa, dialect = arrow(), self.dialect
        import pyarrow.csv

        types = {
            str(column): pa.float64()
            if kind is Kind.NUMBER and dialect.kinds[column] is not Kind.BOOLEAN
            else pa.string()
            for column, kind in zip(selection.columns, selection.kinds, strict=True)
        }
        types |= {str(column): pa.null() for column in range(self.count, dialect.cells)}
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            read_options=pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=[str(column) for column in range(dialect.cells)],
            ),
            parse_options=pyarrow.csv.ParseOptions(
                delimiter=dialect.syntax.delimiter,
                quote_char=dialect.syntax.quote,
                newlines_in_values=True,
            ),
            convert_options=pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=[pad + mark for mark in dialect.missing for pad in ("", " ")],
                decimal_point=dialect.style.decimal,
            ),
            memory_pool=pa.system_memory_pool(),
        )
