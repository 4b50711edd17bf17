"""Tell a title, a header and the data apart in the first rows of a delimited file."""

import re
from itertools import pairwise

from oocmkl.data.cells import Kind, NumberStyle, loosely
from oocmkl.data.datafile import option
from oocmkl.data.dates import is_date, read_clock
from oocmkl.data.messages import Report
from oocmkl.data.readers.kinds import DECORATED, are_clocks, kind_of_cells
from oocmkl.data.readers.syntax import Row, Syntax
from oocmkl.data.request import ReadRequest

# Rows that a title and a header may take up.
MOST_LEADING_ROWS = 50
# With fewer rows than this, a first row that looks odd is taken at its word.
FEWEST_ROWS_TO_DOUBT = 20

# What `numpy.savetxt` puts before its header. "# of rooms" is a name.
_COMMENT_MARK = re.compile(r"^\s*#+(\s+(?!of )|$)")
_LONG_DIGITS = re.compile(r"\d{4,}")


class FirstRows:
    """The first rows of a delimited file, below any comments, where a header is looked for."""

    def __init__(
        self, rows: list[Row], width: int, missing: frozenset[str], style: NumberStyle
    ) -> None:
        self.rows, self.width, self.missing, self.style = rows, width, missing, style
        # The later half is clear of the header, even in a short file.
        kinds = self.kinds(rows[min(len(rows) // 2, MOST_LEADING_ROWS) :])
        self.numeric = [c for c, kind in enumerate(kinds) if kind in (Kind.NUMBER, Kind.DATE)]

    def kinds(self, rows: list[Row]) -> list[Kind | None]:
        return [kind_of_cells(self._column(rows, c), self.style) for c in range(self.width)]

    def undecided(self, rows: list[Row]) -> tuple[int, ...]:
        """The columns that have no value, or only whole numbers as long as codes are."""
        return tuple(
            column
            for column in range(self.width)
            if all(_LONG_DIGITS.fullmatch(cell) for cell in self._column(rows, column))
        )

    def clocks(self, rows: list[Row]) -> tuple[int, ...]:
        """The columns that hold times of day."""
        colons = {c for row in rows for c, cell in enumerate(row.cells) if ":" in cell}
        return tuple(c for c in sorted(colons) if are_clocks(self._column(rows, c)))

    def find_header(self, request: ReadRequest, report: Report) -> tuple[Row | None, int]:
        """The header, if there is one, and the place of the first row of data."""
        file = request.file
        leading = self.rows[:MOST_LEADING_ROWS]
        first_data = next((i for i, row in enumerate(leading) if self._is_data(row)), 0)
        after_title = next((i for i, row in enumerate(leading) if not self._is_title(row)), 0)
        # Without a header below it, a full row with one word in it is data with missing cells.
        fitting = (i for i in range(after_title) if self._fits(leading[i]))
        first_full = next(fitting, after_title)
        if file.header is False:
            is_long_title = self._overflows(leading[first_full]) and first_data > first_full
            return None, first_data if is_long_title else first_full
        place = self._place_of_known_names(request)
        if place is None:
            worded = [i for i in range(first_data) if self._is_worded(leading[i])]
            fit = {i: (self._fits(leading[i]), self._filled(leading[i])) for i in worded}
            place = max(worded, key=fit.__getitem__, default=None)
        if place is None and (short := self._short_header(request)):
            return short
        if place is None or self._is_title(leading[place]):
            place = after_title
            whole = self._is_full(leading[place])
            if not (whole and (file.header or self._has_unclear_header(place, request, report))):
                return None, first_full
        if self._overflows(leading[place]) and not request.rules.has_shifted_names:
            raise self._miscount(request, leading[place])
        start = place + 1
        while start < first_data and self._is_note(leading[start]):
            start += 1
        return leading[place], start

    def header_in_comment(self, comment: Row, syntax: Syntax, request: ReadRequest) -> Row | None:
        """The header in a comment line just above the data, as `numpy.savetxt` writes it."""
        if request.file.header is False or (self.numeric and not self._is_data(self.rows[0])):
            return None
        (line,) = comment.cells
        bare = _COMMENT_MARK.sub("", line)
        # In "#<tab>name", the mark may be the name of a column of numbers.
        texts = [bare] if syntax.delimiter == " " else [bare, line]
        readings = [row for text in texts for row in syntax.sample([text], comment.line)]
        words = Row(comment.line, re.split(r"[\s,;]+", bare.strip()))
        has_known_names = self._has_known_names(words, request)
        if (
            has_known_names or request.file.header
        ):  # savetxt leaves the header's delimiter to its user
            readings.append(words)
        for row in readings:
            if len(row.cells) == self.width and not self._is_data(row):
                return row
        if has_known_names:
            raise self._miscount(request, words)
        return None

    def _short_header(self, request: ReadRequest) -> tuple[Row, int] | None:
        """A header that lacks a name for the row names, as R writes it, and the first data row."""
        start = next(i for i, row in enumerate(self.rows) if self._is_full(row))
        if not 0 < start <= MOST_LEADING_ROWS or self._is_title(above := self.rows[start - 1]):
            return None
        if not all(cell and self.style.read(cell) is None for cell in above.cells):
            return None
        first = [row.cells[0] for row in self.rows[start:]]
        are_names = len(set(first)) == len(first) and not any(
            self.style.read(cell) is not None and not cell.isdigit() for cell in first
        )
        if len(above.cells) != self.width - 1 or not are_names:
            raise self._miscount(request, above)
        return Row(above.line, ["", *above.cells]), start

    def _miscount(self, request: ReadRequest, header: Row) -> ValueError:
        count = max(i for i, cell in enumerate(header.cells, 1) if cell)
        return ValueError(
            f"{request.file.path}, line {header.line}: the header has {count} names, but the rows "
            f"have {self.width} fields. Give each column one name or, if the line is a title, "
            "remove it."
        )

    def _column(self, rows: list[Row], column: int) -> list[str]:
        cells = (row.cells[column] for row in rows if self._is_full(row))
        return [cell for cell in cells if cell not in self.missing]

    def _tally(self, row: Row) -> tuple[int, int]:
        """How many of a row's cells in columns of numbers are numbers, and how many are words."""
        cells = [row.cells[c] for c in self.numeric if c < len(row.cells)]
        cells = [cell for cell in cells if cell not in self.missing]
        numbers = sum(
            self.style.read(cell) is not None
            or is_date(cell)
            or DECORATED.fullmatch(cell) is not None
            for cell in cells
        )
        return numbers, len(cells) - numbers

    def _filled(self, row: Row) -> int:
        return sum(map(bool, row.cells))

    def _is_full(self, row: Row) -> bool:
        return len(row.cells) >= self.width

    def _overflows(self, row: Row) -> bool:
        return any(row.cells[self.width :])

    def _fits(self, row: Row) -> bool:
        return self._is_full(row) and not self._overflows(row)

    def _is_title(self, row: Row) -> bool:
        if row.cells[0].startswith(("#", "%")) and not self._fits(row):
            return row.cells[0] not in self.missing
        short = self._filled(row) == 1 and (len(row.cells) < self.width or self.width > 2)
        return short and not any(self.style.read(cell) is not None for cell in row.cells)

    def _is_data(self, row: Row) -> bool:
        numbers, words = self._tally(row)
        is_metadata = self._filled(row) <= 2 < self.width - 1 and row.cells[0].endswith(":")
        return self._is_full(row) and numbers > words and not is_metadata

    def _is_worded(self, row: Row) -> bool:
        numbers, words = self._tally(row)
        return self._is_full(row) and words > numbers

    def _is_note(self, row: Row) -> bool:
        """Whether a row under the header holds units or the like."""
        numbers, words = self._tally(row)
        has_time = any(read_clock(cell) is not None for cell in row.cells)
        return numbers == 0 and words > 0 and not has_time

    def _has_known_names(self, row: Row, request: ReadRequest) -> bool:
        """Whether the row has most of the names that the options or the model use."""
        known = request.known_names
        return 2 * len(known.intersection(map(loosely, row.cells))) > len(known)

    def _place_of_known_names(self, request: ReadRequest) -> int | None:
        leading = enumerate(self.rows[:MOST_LEADING_ROWS] if request.known_names else ())
        return next(
            (i for i, row in leading if self._is_full(row) and self._has_known_names(row, request)),
            None,
        )

    def _has_unclear_header(self, place: int, request: ReadRequest, report: Report) -> bool:
        """Whether the row at `place` is a header, though it has no words above numbers."""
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
            raise ValueError(
                f"{request.file.path}, line {row.line}: cannot tell whether "
                f"{', '.join(row.cells[:4])}, ... are column names or data. Say which with "
                "--header or --no-header (in Python, DataFile(path, header=...))."
            )
        return False
