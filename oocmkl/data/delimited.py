"""Read CSV and TSV files.

Arrow parses each piece of text. A piece that it cannot take as it stands is read again cell by
cell, which either makes sense of it or names the line and column at fault.
"""

import csv
import io
import math
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from oocmkl.data import text
from oocmkl.data.arrays import coded, floats
from oocmkl.data.cells import Kind, category, read_date
from oocmkl.data.datafile import option
from oocmkl.data.dialect import DELIMITERS, sniff, split_rows, squeeze
from oocmkl.data.job import Job, arrow
from oocmkl.data.selection import Request, select
from oocmkl.data.table import Piece
from oocmkl.runtime.budget import READER_DIVISOR, format_size

# Arrow's cost for each column of each piece outweighs its speed in a table wider than this.
MOST_ARROW_COLUMNS = 1000
# Shorter text is read cell by cell in less time than Arrow takes to import.
FEWEST_ARROW_CHARACTERS = 2**16
# Bytes of memory for each column's name, summary and sampled cells.
COLUMN_COST = 768


class DelimitedReader:
    def __init__(self, request: Request, head: list[str], job: Job) -> None:
        self.file, self.job = request.file, job
        width = max(line.count(mark) for line in head for mark in self.file.delimiter or DELIMITERS)
        if width * COLUMN_COST > max(job.memory, 2**20):
            needed = READER_DIVISOR * (width * COLUMN_COST + 2**20)
            raise ValueError(
                f"{self.file.path} has about {width + 1:,} columns, which need a memory budget of "
                f"{format_size(needed)}. Raise it, or save the rows as .npy."
            )
        self.dialect = dialect = sniff(head, request, job.report)
        if dialect.has_row_names and self.file.label not in (0, "0"):
            job.report(f"{self.file.path}: the first column has no name, and is left out.")
            request = replace(request, file=replace(self.file, ignore=(*self.file.ignore, 0)))
        self.selection, self.table = select(
            request,
            dialect.names,
            len(dialect.kinds),
            dialect.kinds.__getitem__,
            job.report,
            dialect.style.decimal if dialect.delimiter != "," else None,
        )
        self.columns = self.selection.columns
        self.text_places = [
            place for place, c in enumerate(self.columns) if self.selection.kinds[c] is Kind.TEXT
        ]
        # A gap that is spelled as a number, such as -999, is also one when spelled -999.0.
        spelled = (dialect.style.read(gap) for gap in dialect.missing)
        self.gap_numbers = [n for n in spelled if n is not None and not math.isnan(n)]
        starts_cell = rf"(?:^|(?<=[\n{re.escape(dialect.delimiter)}]))"
        self.spaced_quote = re.compile(starts_cell + ' +"')  # which Arrow takes for plain text
        self.quoted_cell = re.compile(starts_cell + r' *"(?:[^"]++|"")*+("|\Z)')

    def pieces(self, start: int) -> Iterator[Piece]:
        """The rows after line `start`."""
        texts = text.pieces(self.file, self.job, max(start, self.dialect.skip), self._inside_quotes)
        return self.job.parse_in_order(self._parse, texts)

    def _inside_quotes(self, piece: str) -> bool:
        return piece.count('"') % 2 == 1 and "" in self.quoted_cell.findall(piece)

    def _parse(self, piece: str, line: int) -> Piece:
        end = line - 1 + piece.count("\n")
        if self.dialect.delimiter == " ":
            piece = squeeze(piece)
        if self._inside_quotes(piece):
            *_, opening = self.quoted_cell.finditer(piece)
            line += piece.count("\n", 0, opening.start())
            raise ValueError(f"{self.file.path}, line {line}: a quotation mark is never closed.")
        values, texts = self._with_arrow(piece) or self._cell_by_cell(piece, line)
        return self.selection.piece(values, texts, end)

    def _with_arrow(self, piece: str) -> tuple[np.ndarray, dict[int, list[str]]] | None:
        """The values and texts of a piece, or None if it has anything out of the ordinary."""
        if (
            len(piece) < FEWEST_ARROW_CHARACTERS
            or self.dialect.cells > MOST_ARROW_COLUMNS
            or (' "' in piece and self.spaced_quote.search(piece))
        ):
            return None
        pa = arrow()
        try:
            table = self._read_csv(piece.encode())
        except pa.ArrowInvalid:
            return None
        values = np.empty((table.num_rows, len(self.columns)), order="F")
        texts = {}
        for place, column in enumerate(self.columns):
            cells, kind = table.column(str(column)), self.selection.kinds[column]
            if kind is Kind.NUMBER:
                values[:, place] = floats(cells)
                values[np.isin(values[:, place], self.gap_numbers), place] = np.nan
                continue
            places, words = coded(cells)
            words = ["" if word in self.dialect.missing else word for word in words]
            if kind is Kind.TEXT:
                texts[place] = words
                lookup = [i if word else math.nan for i, word in enumerate(words)]
                values[:, place] = np.array(lookup)[places.astype(np.intp)]
            else:
                dates = [self._date(word) for word in words]
                values[:, place] = np.array(dates)[places.astype(np.intp)]
        gaps = np.isnan(values)
        unlabelled = gaps[:, len(self.selection.features) :].any()
        if unlabelled or gaps.all(axis=1).any() or np.isinf(values).any():
            return None
        return values, texts

    @cached_property
    def _arrow_options(self) -> dict[str, Any]:
        pa, dialect = arrow(), self.dialect
        import pyarrow.csv

        kinds = self.selection.kinds
        types = {str(c): pa.float64() if kinds[c] is Kind.NUMBER else pa.string() for c in kinds}
        types |= {str(c): pa.null() for c in range(len(dialect.kinds), dialect.cells)}
        return {
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=True
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=[pad + gap for gap in dialect.missing for pad in ("", " ")],
                decimal_point=dialect.style.decimal,
            ),
            "memory_pool": pa.system_memory_pool(),
        }

    def _read_csv(self, data: bytes) -> Any:
        options = self._arrow_options
        import pyarrow.csv

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 1,
            column_names=[str(column) for column in range(self.dialect.cells)],
        )
        return pyarrow.csv.read_csv(pyarrow.BufferReader(data), read_options=reading, **options)

    def _cell_by_cell(self, piece: str, line: int) -> tuple[np.ndarray, dict[int, list[str]]]:
        words: dict[int, dict[str, int]] = {place: {} for place in self.text_places}
        by_kind = {Kind.NUMBER: self._number, Kind.DATE: self._date}
        readers: list[Callable[[str], float]] = [
            by_kind.get(self.selection.kinds[column]) or partial(self._place, words[place])
            for place, column in enumerate(self.columns)
        ]
        width, n_features = len(self.dialect.kinds), len(self.selection.features)
        values = array("d")
        try:
            for row in split_rows(io.StringIO(piece), self.dialect.delimiter, line):
                line, cells = row.line, row.cells
                if len(cells) < width or any(cells[width:]):
                    raise ValueError(
                        f"{self.file.path}, line {line}: {len(cells)} cell(s), where the other "
                        f"rows have {width}. Mend or remove the line; a cell that holds "
                        f"{self.dialect.delimiter!r} needs quotation marks."
                    )
                read = [reader(cells[c]) for reader, c in zip(readers, self.columns, strict=True)]
                if math.inf in read or any(map(math.isnan, read[n_features:])):
                    raise ValueError(self._fault(line, cells, read))
                values.extend(read)
        except csv.Error as error:
            raise ValueError(f"{self.file.path}, near line {line}: {error}.") from None
        texts = {place: list(seen) for place, seen in words.items()}
        return np.frombuffer(values).reshape(-1, len(self.columns)), texts

    # The three readers of a cell give NaN for a gap, and infinity for what they cannot read.

    def _number(self, cell: str) -> float:
        if cell in self.dialect.missing:
            return math.nan
        number = self.dialect.style.read(cell)
        if number is None or number == -math.inf:
            return math.inf
        return math.nan if number in self.gap_numbers else number

    def _date(self, cell: str) -> float:
        if cell in self.dialect.missing:
            return math.nan
        seconds = read_date(cell)
        return math.inf if seconds is None else seconds

    def _place(self, seen: dict[str, int], cell: str) -> float:
        return (
            math.nan if cell in self.dialect.missing else seen.setdefault(category(cell), len(seen))
        )

    def _fault(self, line: int, cells: list[str], read: list[float]) -> str:
        selection = self.selection
        required = range(len(selection.features), len(read))
        place = (
            read.index(math.inf)
            if math.inf in read
            else next(place for place in required if math.isnan(read[place]))
        )
        column = self.columns[place]
        where = f"{self.file.path}, line {line}, {selection.describe(column)}"
        if math.isnan(read[place]):
            role = "label" if column == selection.label else "weight"
            return (
                f"{where}: the {role} is missing. Fill it in or remove the row, or name another "
                f"column with {option(role)}."
            )
        wanted = (
            "a plain, finite number"
            if selection.kinds[column] is Kind.NUMBER
            else "a YYYY-MM-DD date"
        )
        is_first = line == self.dialect.skip + 1 and self.dialect.names is None
        return (
            f"{where}: {cells[column][:40]!r} is not {wanted}. Mend it, or pass "
            + ("--header if this line holds names, " if is_first else "")
            + "--missing if it marks a gap, --decimal if it has another decimal mark, "
            "--categorical if the column is text or --ignore to leave the column out "
            "(in Python, the same options of DataFile)."
        )
