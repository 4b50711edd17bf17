"""What every table offers, whatever its form, and the reading of any such table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from oocmkl.data.cells import Kind
from oocmkl.data.dates import possible_orders, read_date
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.centuries import first_years
from oocmkl.data.schema import READING
from oocmkl.data.selection import Heading, Request, Selection, select
from oocmkl.data.table import LABEL, Piece, Table, Vocabulary

# Rows that show whether a table's dates have an order of day and month to settle.
DATE_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Wanted:
    """The columns to read. A place is a position in this list, and in the blocks that result."""

    columns: list[int]
    kinds: list[Kind]
    vocabularies: dict[int, Vocabulary]  # by place, of the text columns
    day_first: bool | None = None
    required: dict[int, str] = field(default_factory=dict)  # by place: "weight"
    sparse: bool = False
    label: int | None = None  # the place of the label, which a row may lack
    reading: int = READING
    first_years: dict[int, int] = field(default_factory=dict)  # by place, for two-digit years

    def narrowed(self, places: Sequence[int], columns: list[int]) -> "Wanted":
        """Only these places, which another sheet has in `columns`."""

        def moved(by_place: dict[int, Any]) -> dict[int, Any]:
            return {new: by_place[old] for new, old in enumerate(places) if old in by_place}

        return replace(
            self,
            columns=columns,
            kinds=[self.kinds[place] for place in places],
            vocabularies=moved(self.vocabularies),
            required=moved(self.required),
            label=places.index(self.label) if self.label in places else None,
            first_years=moved(self.first_years),
        )


@dataclass(frozen=True)
class Block:
    """Consecutive rows of the wanted columns. A text column holds places in its `texts`."""

    values: Any  # float64 with NaN for missing cells; CSR if sparse rows are wanted
    texts: dict[int, list[str]]
    end: int  # where `Sheet.blocks` goes on from


class Sheet(Heading):
    """A table whose cells can be read."""

    sparse = False  # whether it is better read as sparse rows, if its features are all numbers

    def blocks(self, wanted: Wanted, start: int) -> Iterator[Block]:
        """The rows from the first (0), or from the `end` of an earlier block."""
        raise NotImplementedError

    def cells(self, columns: Sequence[int]) -> Iterator[Sequence[str]]:
        """For each row, these columns as text."""
        raise NotImplementedError

    def is_spelled(self, column: int) -> bool:
        """Whether the column's cells are text, in a form that nothing declares."""
        return True


class TableReader:
    """The features, labels and weights of a sheet, with a running summary of them."""

    def __init__(self, request: Request, sheet: Sheet, job: ReadContext) -> None:
        self.sheet = sheet
        self.selection, table = select(request, sheet, job.report)
        dates = [self.selection.features[place] for place in table.dates]
        table.day_first = settle_day_first(request, sheet, dates, job)
        columns = dict(zip(table.dates, dates, strict=True))
        table.first_years = first_years(request, sheet, columns, job)
        if sheet.sparse and not table.dates and not table.vocabularies.keys() - {LABEL}:
            table = replace(table, sparse=True, sums=None, missing=None)
        self.table = table

    def wanted(self) -> Wanted:
        return _wanted(self.selection, self.table)

    def pieces(self, start: int) -> Iterator[Piece]:
        for block in self.sheet.blocks(self.wanted(), start):
            yield self.selection.piece(block.values, block.texts, block.end)


def _wanted(selection: Selection, table: Table) -> Wanted:
    count = len(selection.features)
    label = None if selection.label is None else count
    required = {} if selection.weight is None else {len(selection.columns) - 1: "weight"}
    return Wanted(
        selection.columns,
        [selection.kinds[column] for column in selection.columns],
        {count if place == LABEL else place: words for place, words in table.vocabularies.items()},
        table.day_first,
        required,
        table.sparse,
        label,
        table.reading,
        table.first_years,
    )


def settle_day_first(
    request: Request, sheet: Sheet, dates: list[int], job: ReadContext
) -> bool | None:
    """The order of day and month: as the option says, as a cell shows, or as in training."""
    columns = [column for column in dates if sheet.is_spelled(column)]
    if request.file.day_first is not None or not columns:
        return request.file.day_first
    trained = None if request.expected is None else request.expected.day_first
    matters, doubt = False, None
    for row, cells in enumerate(sheet.cells(columns), 1):
        for column, cell in zip(columns, cells, strict=True):
            orders = possible_orders(cell)
            if len(orders) == 1:
                return orders[0]
            matters |= bool(orders)
            if orders and doubt is None and read_date(cell) is None:
                doubt = f"{sheet.describe(column)}: cannot tell day from month in {cell!r}"
        if row % DATE_SAMPLE_ROWS == 0:
            job.check()
            if trained is not None or not matters:
                break
    if doubt and trained is None:
        raise ValueError(f"{sheet.title}, {doubt} or in any other date. {sheet.date_advice}")
    return trained
