"""Tables whose columns have types: DataFrames, Arrow tables and Parquet files."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from oocmkl.data.cells import MISSING, Kind, NumberStyle, category
from oocmkl.data.readers.kinds import CellReader, kind_of_strings
from oocmkl.data.readers.sheet import Sheet, Wanted

# Cells decoded at once: enough to hide the cost of a call, few enough that long text is no burden.
BATCH_ROWS = 2**13
# Batches of strings that must all be dates, or all numbers, for their column to be read as such.
JUDGED_BATCHES = 128


class TypedSheet(Sheet):
    """A subclass hands out its own kind of arrays, called cells here, and decodes them."""

    missing: Sequence[str] | None = None  # the user's spellings of a missing value

    def declared_kind(self, column: int) -> Kind | None:
        """What the column's type says. None if it says only that nothing is there."""
        raise NotImplementedError

    def has_strings(self, column: int) -> bool:
        """Whether the type is plain text, which may spell dates or numbers, and not categories."""
        raise NotImplementedError

    def batches(self, column: int) -> Iterator[Any]:
        raise NotImplementedError

    def coded(self, cells: Any, column: int) -> tuple[np.ndarray, list[Any]]:
        """Each row's place in a list of the distinct values (-1 for null), and that list."""
        raise NotImplementedError

    def numbers(self, cells: Any, column: int) -> np.ndarray:
        """Numbers or dates as float64, with times in seconds and NaN for null."""
        raise NotImplementedError

    def kind(self, column: int) -> Kind | None:
        if not self.has_strings(column):
            return self.declared_kind(column)
        batches = islice(self.batches(column), JUDGED_BATCHES)
        words = chain.from_iterable(self._words(cells, column)[1] for cells in batches)
        return kind_of_strings(words)

    def is_spelled(self, column: int) -> bool:
        return self.declared_kind(column) is Kind.TEXT

    def cells(self, columns: Sequence[int]) -> Iterator[Sequence[str]]:
        return zip(*map(self._as_text, columns), strict=True)

    def read(self, cells: Any, wanted: Wanted, place: int, first_row: int) -> np.ndarray:
        """One column's cells as it is wanted. Text takes the codes of its vocabulary."""
        column, kind = wanted.columns[place], wanted.kinds[place]
        held = self.declared_kind(column)
        if kind is not Kind.TEXT and held is not Kind.TEXT:
            values = self.numbers(cells, column)
            if held not in (kind, None) and not np.isnan(values).all():
                raise ValueError(self._mismatch(column, kind) + ".")
            return values
        places, words = self._words(cells, column)
        if kind is Kind.TEXT:
            return np.array([*map(wanted.vocabularies[place].admit, words), np.nan])[places]
        marks = {"", *(MISSING if self.missing is None else self.missing)}
        reader = CellReader(NumberStyle(), marks, wanted.day_first)
        read = reader.number if kind is Kind.NUMBER else reader.date
        values = np.array([*map(read, words), np.nan])[places]
        if (unread := np.isinf(values)).any():
            word = words[places[unread.argmax()]]
            raise ValueError(
                f"{self._mismatch(column, kind)}: {word[:40]!r} in row "
                f"{first_row + unread.argmax() + 1} is not {reader.wanted(kind, word)}. Mend it, "
                "or train with the column as categorical."
            )
        return values

    def _mismatch(self, column: int, kind: Kind) -> str:
        held = self.declared_kind(column) or Kind.TEXT
        where = f"{self.title}, {self.describe(column)}"
        return f"{where} holds {held.value}, where {kind.value} are needed"

    def _words(self, cells: Any, column: int) -> tuple[np.ndarray, list[str]]:
        places, values = self.coded(cells, column)
        marks = self.missing or ()
        return places, ["" if word in marks else word for word in map(category, values)]

    def _as_text(self, column: int) -> Iterator[str]:
        for cells in self.batches(column):
            places, values = self.coded(cells, column)
            words = [*(v if isinstance(v, str) else category(v) for v in values), ""]
            yield from (words[place] for place in places.tolist())
