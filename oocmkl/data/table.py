"""Rows as every reader gives them: numbers, with codes for text and NaN for gaps."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from oocmkl.data.schema import Origin
from oocmkl.storage.arrays.sources import Source

# The key of the labels, wherever text columns are listed by position.
LABEL = -1
# Distinct values that are counted in one text column. Each costs about 150 bytes.
MOST_VALUES, MOST_LABELS = 2_000, 10_000
# The code of a value that came after those.
UNCOUNTED = -1


class StartOver(Exception):
    """A reader has met rows that its table cannot hold, and has replaced the table."""


@dataclass
class Piece:
    """Consecutive rows. A text column holds places in its list in `texts`."""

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


@dataclass
class Vocabulary:
    """The values of a text column in order of appearance, and how often each came."""

    counts: dict[str, int] = field(default_factory=dict)
    uncounted: int = 0

    def add(self, places: np.ndarray, values: Sequence[str], most: int) -> None:
        """Count the values that `places` points to."""
        found, first, counts = np.unique(
            places[~np.isnan(places)], return_index=True, return_counts=True
        )
        for i in np.argsort(first):
            value = values[int(found[i])]
            if value in self.counts or (value and len(self.counts) < most):
                self.counts[value] = self.counts.get(value, 0) + int(counts[i])
            elif value:
                self.uncounted += int(counts[i])

    def recode(self, places: np.ndarray, values: Sequence[str]) -> None:
        """Replace places in `values` by places in this vocabulary. An empty value is a gap."""
        codes = {"": np.nan} | {value: code for code, value in enumerate(self.counts)}
        lookup = np.array([codes.get(value, UNCOUNTED) for value in values], dtype=np.float64)
        filled = ~np.isnan(places)
        places[filled] = lookup[places[filled].astype(np.intp)]


@dataclass
class Table:
    """What is known of a table's features, and a running summary of the rows read so far."""

    count: int
    names: list[str] | None = None
    dates: list[int] = field(default_factory=list)
    vocabularies: dict[int, Vocabulary] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    sparse: bool = False
    n_rows: int = 0
    # For each feature. None where there can be no gaps.
    sums: np.ndarray | None = None
    gaps: np.ndarray | None = None

    def add(self, piece: Piece) -> None:
        """Take in the next rows, and give their text the table's own codes."""
        for column, values in piece.texts.items():
            most = MOST_LABELS if column == LABEL else MOST_VALUES
            self.vocabularies[column].add(piece.column(column), values, most)
        self.recode(piece)
        self.n_rows += piece.features.shape[0]
        self.count = max(self.count, piece.features.shape[1])
        if self.sums is not None and self.gaps is not None:
            self.gaps += np.isnan(piece.features).sum(axis=0)
            self.sums += piece.features.sum(axis=0, where=np.isfinite(piece.features))

    def recode(self, piece: Piece) -> None:
        for column, values in piece.texts.items():
            self.vocabularies[column].recode(piece.column(column), values)

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "vocabularies": [
                [column, list(words.counts.items()), words.uncounted]
                for column, words in self.vocabularies.items()
            ],
            "origin": asdict(self.origin),
            "sums": None if self.sums is None else self.sums.tolist(),
            "gaps": None if self.gaps is None else self.gaps.tolist(),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Table":
        converted = {
            "vocabularies": {
                column: Vocabulary(dict(counts), uncounted)
                for column, counts, uncounted in fields["vocabularies"]
            },
            "origin": Origin(**fields["origin"]),
            "sums": None if fields["sums"] is None else np.array(fields["sums"]),
            "gaps": None if fields["gaps"] is None else np.array(fields["gaps"]),
        }
        return cls(**{**fields, **converted})


@dataclass(frozen=True)
class Raw:
    """One array, DataFrame or file, opened but not yet encoded."""

    title: str  # what messages call it
    source: Source
    table: Table
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
