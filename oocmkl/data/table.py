"""Rows as every reader gives them: numbers, with codes for text and NaN for missing cells."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oocmkl.data.cells import Kind, value_hash
from oocmkl.data.read_context import ReadContext
from oocmkl.data.schema import Origin
from oocmkl.migrations.reading import READING
from oocmkl.runtime.budget import READER_DIVISOR, require_memory
from oocmkl.storage.arrays.sources import Source

# The key of the labels, wherever text columns are listed by position.
LABEL = -1
# Distinct values that are counted in one text column.
MOST_VALUES, MOST_LABELS = 2_000, 10_000
# A value that came after those is uncounted, and has this code less its `value_hash`.
UNCOUNTED = -2
# Bytes of memory for each counted value and for each of its characters, with the copies that
# writing and opening a store make.
VALUE_COST, CHARACTER_COST = 600, 6
# Counted values may take this much whatever the budget.
LEAST_FOR_VALUES = 8 << 20
# A column with more values than this is expected to bring more.
MANY_VALUES = 50
# Later values may be longer than the first, as numbered ones are.
LONGER_LATER = 1.05

# The first rows, on which columns are judged: as many as make so many cells, within these bounds.
HEAD_CELLS, FEWEST_HEAD_ROWS, MOST_HEAD_ROWS = 1 << 16, 30, 1000


def head_rows(n_columns: int) -> int:
    return min(max(HEAD_CELLS // n_columns, FEWEST_HEAD_ROWS), MOST_HEAD_ROWS)


class StartOver(Exception):
    """A reader has met rows that its table cannot hold, and has replaced the table."""


@dataclass
class Piece:
    """Consecutive rows of a table. Counted text holds its place in `texts[column]`."""

    features: Any  # a dense float64 block, or CSR
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    texts: dict[int, list[str]] = field(default_factory=dict)
    end: int = 0  # where the reader goes on from

    def column(self, column: int) -> np.ndarray:
        """A writable view of one feature, or of the labels."""
        if column == LABEL and self.labels is not None:
            return self.labels
        return self.features[:, column]


class Vocabulary:
    """The values of a text column in order of appearance, and how often each came.

    It takes in `most` values, and after that only those for which `is_known` holds.
    """

    def __init__(
        self,
        values: Iterable[str] = (),
        most: int = MOST_VALUES,
        is_known: Callable[[str], bool] | None = None,
    ) -> None:
        self.values, self.most, self._is_known = list(values), most, is_known
        self.counts, self.uncounted = [0] * len(self.values), 0
        self.characters = sum(map(len, self.values))
        self._codes = {value: code for code, value in enumerate(self.values)}

    @property
    def is_closed(self) -> bool:
        """Whether it takes in no more values."""
        return len(self.values) >= self.most and self._is_known is None

    def admit(self, value: str) -> float:
        """The value's code, which is new if there is room for it. NaN if the value is empty."""
        if not value:
            return np.nan
        if value not in self._codes:
            if len(self.values) >= self.most and not (self._is_known and self._is_known(value)):
                return UNCOUNTED - value_hash(value)
            self._codes[value] = len(self.values)
            self.values.append(value)
            self.counts.append(0)
            self.characters += len(value)
        return self._codes[value]

    def recode(self, places: np.ndarray, values: Sequence[str], count: bool) -> None:
        """Replace places in `values` by this vocabulary's codes, and count them if asked to."""
        if values is not self.values:
            rows = np.flatnonzero(places >= 0)
            used, first, inverse = np.unique(
                places[rows].astype(np.intp), return_index=True, return_inverse=True
            )
            order, codes = np.argsort(first), np.empty(len(used))
            codes[order] = [self.admit(values[place]) for place in used[order].tolist()]
            places[rows] = codes[inverse]
        if count:
            self.count(places)

    def count(self, codes: np.ndarray) -> None:
        """Add cells that hold this vocabulary's codes, or NaN, to the counts."""
        # Missing cells are tallied first, and uncounted ones second.
        shifted = np.fmax(np.maximum(codes, -1) + 2, 0).astype(np.intp)
        tally = np.bincount(shifted, minlength=len(self.values) + 2)
        self.uncounted += int(tally[1])
        self.counts = (tally[2:] + self.counts).astype(int).tolist()

    def hashes(self) -> np.ndarray:
        """The `value_hash` of each value."""
        return np.array(list(map(value_hash, self.values)), float)

    def merge(self, later: "Vocabulary") -> None:
        """Add the values and counts of later rows."""
        self.uncounted += later.uncounted
        for value, count in zip(later.values, later.counts, strict=True):
            if (code := self.admit(value)) < 0:
                self.uncounted += count
            else:
                self.counts[int(code)] += count

    @classmethod
    def counted(cls, pairs: Sequence[Any], uncounted: int, most: int) -> "Vocabulary":
        """A vocabulary from (value, count) pairs."""
        vocabulary = cls((value for value, _ in pairs), most)
        vocabulary.counts, vocabulary.uncounted = [count for _, count in pairs], uncounted
        return vocabulary


def require_memory_for(texts: Collection[Vocabulary], memory: int, title: str) -> None:
    """Raise once text values outgrow a reader's `memory`, with a budget that would suffice."""
    held = sum(VALUE_COST * len(t.values) + CHARACTER_COST * t.characters for t in texts)
    if held > max(memory, LEAST_FOR_VALUES):
        sizes = [len(text.values) for text in texts]
        at_most = sum(
            size if 0 < size <= MANY_VALUES else max(size, text.most)
            for size, text in zip(sizes, texts, strict=True)
        )
        require_memory(
            READER_DIVISOR * memory,
            int(READER_DIVISOR * LONGER_LATER * held * at_most / sum(sizes)),
            f"the values of the {len(sizes):,} text columns of {title}, unless you leave out "
            "those that have many",
        )


def _column_sums(features: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
    """The sum of each column. A job's identity depends on its last digit."""
    if features.shape[1] > 1 and features.flags.c_contiguous:
        # It adds in the order of `sum`, and is several times as quick on short rows.
        return np.einsum("ij->j", features if where is None else np.where(where, features, 0))
    with np.errstate(invalid="ignore"):
        return features.sum(axis=0, where=np.ones(features.shape, bool) if where is None else where)


@dataclass
class TableSummary:
    """A table's feature columns, and running sums and counts over the rows read so far."""

    count: int
    names: list[str] | None = None
    dates: list[int] = field(default_factory=list)
    vocabularies: dict[int, Vocabulary] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    sparse: bool = False
    n_rows: int = 0
    # For each feature. None where no cell can be missing.
    sums: np.ndarray | None = None
    missing: np.ndarray | None = None
    day_first: bool | None = None  # how dates such as 04/05/2024 are read
    reading: int = READING
    # By column of dates: the earliest year that two digits stand for, where that was settled.
    first_years: dict[int, int] = field(default_factory=dict)
    # Whether uncounted cells may hold -1 and no hash, as in a store of version 1.
    lacks_hashes: bool = False
    clocks: list[int] = field(default_factory=list)  # times of day, as hours

    @property
    def has_uncounted(self) -> bool:
        return any(vocabulary.uncounted for vocabulary in self.vocabularies.values())

    def add(self, piece: Piece) -> None:
        """Take in the next rows, and give their text the table's own codes."""
        self.recode(piece, count=True)
        self.add_numbers(piece.features)

    def add_each(
        self, pieces: Iterable[Piece], title: str, context: ReadContext
    ) -> Iterator[Piece]:
        """The loop that reads a table: add each piece, and hand it on to be kept or written."""
        for piece in pieces:
            self.add(piece)
            require_memory_for(self.vocabularies.values(), context.memory, title)
            yield piece
            context.check()

    def add_numbers(self, features: Any) -> None:
        """Count rows and missing cells, and add to the columns' sums."""
        self.n_rows += features.shape[0]
        self.count = max(self.count, features.shape[1])
        if self.sums is not None and self.missing is not None:
            sums = _column_sums(features)
            if len(suspects := np.flatnonzero(~np.isfinite(sums))):
                self.missing[suspects] += np.isnan(features.T[suspects]).sum(axis=1)
                sums = _column_sums(features, np.isfinite(features))
            self.sums += sums

    def merge(self, later: "TableSummary") -> "TableSummary":
        """Add the summary of later rows of the same columns to this table, and return it."""
        self.n_rows += later.n_rows
        self.count = max(self.count, later.count)
        if self.sums is not None and self.missing is not None:
            self.sums, self.missing = self.sums + later.sums, self.missing + later.missing
        for column, vocabulary in self.vocabularies.items():
            vocabulary.merge(later.vocabularies[column])
        return self

    def recode(self, piece: Piece, count: bool = False) -> None:
        """Give a piece's text the codes of the table's vocabularies."""
        for column, values in piece.texts.items():
            self.vocabularies[column].recode(piece.column(column), values, count)

    def kind(self, column: int) -> Kind:
        if column in self.vocabularies:
            return Kind.TEXT
        return Kind.DATE if column in self.dates else Kind.NUMBER

    def to_json(self) -> dict[str, Any]:
        """These keys, in this order, are part of a store's format and of its key."""
        return {
            "count": self.count,
            "names": self.names,
            "dates": self.dates,
            "vocabularies": [
                [
                    column,
                    list(zip(vocabulary.values, vocabulary.counts, strict=True)),
                    vocabulary.uncounted,
                ]
                for column, vocabulary in self.vocabularies.items()
            ],
            "origin": self.origin.to_json(),
            "sparse": self.sparse,
            "n_rows": self.n_rows,
            "sums": None if self.sums is None else self.sums.tolist(),
            "gaps": None if self.missing is None else self.missing.tolist(),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "TableSummary":
        return cls(
            count=saved["count"],
            names=saved["names"],
            dates=saved["dates"],
            vocabularies={
                column: Vocabulary.counted(
                    pairs, uncounted, MOST_LABELS if column == LABEL else MOST_VALUES
                )
                for column, pairs, uncounted in saved["vocabularies"]
            },
            origin=Origin.from_json(saved["origin"]),
            sparse=saved["sparse"],
            n_rows=saved["n_rows"],
            sums=None if saved["sums"] is None else np.array(saved["sums"]),
            missing=None if saved["gaps"] is None else np.array(saved["gaps"]),
        )


@dataclass(frozen=True)
class RawTable:
    """One array, DataFrame or file, opened but not yet encoded."""

    title: str  # what messages call it
    source: Source
    table: TableSummary
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
