"""The rules by which earlier releases read tables.

A model, a stopped job or a half-written store keeps the rules that it began with, since others
would change its rows. The readers ask a `ReadingRules`, which is made here from the stored JSON.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

# The version of the rules by which cells are read today. Stored data that names none has 1.
READING = 2

# The key of the labels among a stored table's text columns.
_LABEL = -1


@dataclass(frozen=True)
class ReadingRules:
    """How to read a table so that it gives the rows that it gave before.

    The defaults are today's rules. A place is a position among the feature columns.
    """

    version: int = READING
    # The column names that were learned. Up to 0.2, a made-up name could displace a real one.
    names: frozenset[str] = frozenset()
    # Whether 0.1 read the header "# a b y" as four names, so that each lies one column too far.
    has_shifted_names: bool = False
    # By place: the earliest year that two digits stand for. None if it is yet to be settled.
    first_years: Mapping[int, int] | None = None

    # The rest is known only of a job or a store that is being resumed.
    n_columns: int | None = None
    date_places: Sequence[int] = ()
    text_places: Sequence[int] = ()  # They stay text, though they may hold times of day.
    text_labels: bool = False
    # Whether 0.1 chose the text columns. It took more for text, left single quotes in the cells,
    # and filled missing text with the commonest value.
    has_first_text_rules: bool = False
    fills: list[float] | None = None
    categories: Mapping[int, list[str]] | None = None

    @classmethod
    def of_model(cls, layout: dict[str, Any]) -> "ReadingRules":
        """For a table to predict on, from one layout of the model's schema."""
        names = frozenset([*(layout["names"] or ()), *layout["origin"]["set_aside_names"]])
        return cls(
            version=layout.get("reading", 1),
            names=names if layout["names"] else frozenset(),
            has_shifted_names="#" in names,
            first_years=dict(layout.get("first_years", ())),
        )

    @classmethod
    def of_job(cls, schema: dict[str, Any]) -> list["ReadingRules"]:
        """For each input of a job that is being resumed, from the schema in its checkpoint."""
        return [
            replace(
                cls._of_resumed(layout, [place for place, _ in layout["categories"]]),
                text_labels=schema["text_labels"] is not None,
                has_first_text_rules=bool(
                    layout["categories"] and not layout.get("missing_is_category")
                ),
                fills=layout["fills"],
                categories=dict(layout["categories"]),
            )
            for layout in schema["layouts"]
        ]

    @classmethod
    def of_store(cls, description: dict[str, Any]) -> list["ReadingRules"]:
        """The rules that may have begun a converted store, if those are older than today's.

        The store's key tells which it was.
        """
        if "table" not in description:
            return []
        table = description["table"]
        texts = [place for place, *_ in table["vocabularies"]]
        if description.get("reading", 1) >= READING:
            return [cls(text_places=texts)] if texts else []
        rules = cls._of_resumed(table, [place for place in texts if place != _LABEL])
        rules = replace(rules, text_labels=_LABEL in texts)
        if "day_first" in description:  # 0.1 never wrote it.
            return [rules]
        return [replace(rules, has_first_text_rules=True), rules]

    @classmethod
    def _of_resumed(cls, columns: dict[str, Any], text_places: list[int]) -> "ReadingRules":
        """From the keys that a job's layout and a store's table share."""
        return replace(
            cls.of_model(columns),
            has_shifted_names=False,
            n_columns=columns["count"],
            date_places=columns["dates"],
            text_places=text_places,
        )

    def keeps_kinds(self, n_columns: int) -> bool:
        """Whether the columns hold what they held before, whatever today's rules would judge."""
        return self.version < READING and self.n_columns == n_columns

    @property
    def prints_typed_text(self) -> bool:
        """Whether bytes and decimals in a text column are spelled by `str`: b'yes', 1.00."""
        return self.version == 1

    @property
    def casts_decimals(self) -> bool:
        """Whether decimals take Arrow's direct cast, which can be wrong in the last digit."""
        return self.version == 1

    @property
    def keeps_partition_codes(self) -> bool:
        """Whether a partition key such as zip=01 is text, and not the number 1."""
        return self.version > 1
