"""Tables whose columns have types: DataFrames, Arrow tables and Parquet files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from oocmkl.data.cells import MISSING, Kind, NumberStyle, category
from oocmkl.data.readers.kinds import CellReader, are_clocks, kind_of_strings
from oocmkl.data.readers.sheet import Sheet
from oocmkl.data.readers.strings import UNDECIDED, StringCoder
from oocmkl.data.selection import Selection
from oocmkl.data.table import Vocabulary
from oocmkl.runtime.spans import spans

# Cells decoded at once: enough to hide the cost of a call, few enough that long text is no burden.
BATCH_ROWS = 2**13
# Fewer cells of text than this are quicker to read in Python than with Arrow.
FEWEST_FOR_ARROW = 2**10
# Batches with values that have a say in what a column of strings holds.
JUDGED_BATCHES = 128

FRAME_ADVICE = (
    "Mend it, make such cells missing (in pandas, with to_numeric or to_datetime and "
    'errors="coerce"), or, if the column is text, train with it as categories (in pandas, with '
    'astype("category")).'
)


def spelling(value: object) -> str:
    """A value as `category` spells it, also for bytes (some Parquet text) and decimals."""
    if isinstance(value, bytes):
        with suppress(UnicodeError):  # Then it is a hash or the like, and any spelling serves.
            value = value.decode()
    elif isinstance(value, Decimal):
        digits = "" if value.is_nan() else f"{value:f}"
        value = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return category(value)


class TypedSheet(Sheet):
    """A table whose columns have types. `cells` is a slice of a column, in the library's type."""

    missing: Sequence[str] | None = None  # the user's spellings of a missing value
    advice = FRAME_ADVICE  # for a cell that cannot be read

    def declared_kind(self, column: int) -> Kind | None:
        """What the column's type says that it holds. None for a type that holds only nulls."""
        raise NotImplementedError

    def has_strings(self, column: int) -> bool:
        """Whether the type is plain text, which may spell dates or numbers, and not categories."""
        raise NotImplementedError

    def batches(self, column: int) -> Iterator[Any]:
        raise NotImplementedError

    def part(self, cells: Any, rows: slice | np.ndarray) -> Any:
        """Some of the cells, by a slice or by their positions."""
        raise NotImplementedError

    def coded(self, cells: Any, column: int) -> tuple[np.ndarray, list[Any]]:
        """Each row's place in a list of the distinct values (-1 for null), and that list."""
        raise NotImplementedError

    def numbers(self, cells: Any, column: int) -> np.ndarray:
        """Numbers or dates as float64, with times in seconds and NaN for null."""
        raise NotImplementedError

    def strings(self, cells: Any, column: int) -> Any:
        """Text as an Arrow array of large strings. None if Arrow would not spell it as we do."""
        raise NotImplementedError

    def kind(self, column: int) -> Kind | None:
        if not self.has_strings(column):
            return self.declared_kind(column)
        return kind_of_strings(self.filled_cells(column))

    def holds_clocks(self, column: int) -> bool:
        return self.has_strings(column) and are_clocks(self.filled_cells(column))

    def filled_cells(self, column: int) -> Iterator[str]:
        """The first cells that are not empty, however far down they begin."""
        coded = (self._words(cells, column) for cells in self.batches(column))
        batches = islice((pair for pair in coded if any(pair[1])), JUDGED_BATCHES)
        rows = ([words[p] for p in places[places >= 0].tolist()] for places, words in batches)
        return filter(None, chain.from_iterable(rows))

    def is_empty(self, column: int) -> bool:
        """Whether no row has a value. Its type then says little: pandas makes it float64."""
        if self.declared_kind(column) is Kind.TEXT:
            return all(cell in MISSING for cell in self.filled_cells(column))
        return all(np.isnan(self.numbers(cells, column)).all() for cells in self.batches(column))

    def is_spelled(self, column: int) -> bool:
        return self.declared_kind(column) is Kind.TEXT

    def cells(self, columns: Sequence[int]) -> Iterator[Sequence[str]]:
        return zip(*map(self._as_text, columns), strict=True)

    def read(self, cells: Any, selection: Selection, place: int, first_row: int) -> np.ndarray:
        """Cells of the column at `place` as float64. Text takes the codes of its vocabulary."""
        column, kind = selection.columns[place], selection.kinds[place]
        held = self.declared_kind(column)
        if kind is not Kind.TEXT and held is not Kind.TEXT:
            values = self.numbers(cells, column)
            if held not in (kind, None) and not np.isnan(values).all():
                raise ValueError(self._mismatch(column, kind) + ".")
            return values
        if kind is Kind.TEXT:
            return self._text(cells, column, selection, selection.vocabularies[place])
        places, words = self._words(cells, column)
        marks = {"", *(MISSING if self.missing is None else self.missing)}
        reader = CellReader(
            NumberStyle(), marks, selection.day_first, selection.first_years.get(place)
        )
        read = reader.of_kind(kind)
        values = np.array([*map(read, words), np.nan])[places]
        if (unread := np.isinf(values)).any():
            word = words[places[unread.argmax()]]
            raise ValueError(
                f"{self._mismatch(column, kind)}: {word[:40]!r} in row "
                f"{first_row + unread.argmax() + 1} is not {reader.expectation(kind, word)}. "
                f"{self.advice}"
            )
        return values

    def _text(
        self, cells: Any, column: int, selection: Selection, vocabulary: Vocabulary
    ) -> np.ndarray:
        """The codes of text. Python reads only the values that Arrow leaves undecided."""
        spell = category if selection.rules.prints_typed_text else spelling

        def admitted(cells: Any) -> np.ndarray:
            places, words = self._words(cells, column, spell)
            return np.array([*map(vocabulary.admit, words), np.nan])[places]

        if len(cells) < FEWEST_FOR_ARROW or spell is category:
            return admitted(cells)
        coder = self._coders.get(column)
        if coder is None or coder.vocabulary is not vocabulary:
            coder = self._coders[column] = StringCoder(vocabulary, self.missing or ())
        codes = np.full(len(cells), float(UNDECIDED))
        for span in spans(len(cells), BATCH_ROWS):
            if (strings := self.strings(self.part(cells, span), column)) is not None:
                codes[span] = coder.codes(strings)
            if len(rows := span.start + np.flatnonzero(codes[span] == UNDECIDED)):
                codes[rows] = admitted(self.part(cells, span if strings is None else rows))
        return codes

    @cached_property
    def _coders(self) -> dict[int, StringCoder]:
        return {}

    def _mismatch(self, column: int, kind: Kind) -> str:
        held = self.declared_kind(column) or Kind.TEXT
        where = f"{self.title}, {self.describe(column)}"
        return f"{where} holds {held.value}, where {kind.value} are needed"

    def _words(
        self, cells: Any, column: int, spell: Callable[[object], str] = spelling
    ) -> tuple[np.ndarray, list[str]]:
        places, values = self.coded(cells, column)
        marks = self.missing or ()
        return places, ["" if word in marks else word for word in map(spell, values)]

    def _as_text(self, column: int) -> Iterator[str]:
        for cells in self.batches(column):
            places, values = self.coded(cells, column)
            words = [*(v if isinstance(v, str) else spelling(v) for v in values), ""]
            yield from (words[place] for place in places.tolist())
