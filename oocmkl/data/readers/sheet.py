"""What every table offers, whatever its form, and the reading of any such table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from oocmkl.data.dates import possible_orders, read_date
from oocmkl.data.matching import Heading
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.centuries import first_years
from oocmkl.data.request import ReadRequest
from oocmkl.data.selection import Selection, select
from oocmkl.data.table import LABEL, Piece

# Rows that show whether a table's dates have an order of day and month to settle.
DATE_SAMPLE_ROWS = 2000


class Sheet(Heading):
    """A table whose cells can be read. Each file format and kind of DataFrame has a subclass."""

    sparse = False  # whether it is better read as sparse rows, if its features are all numbers
    n_rows: int | None = None  # if it is known before they are read

    def blocks(self, selection: Selection, start: int) -> Iterator[Piece]:
        """The rows from the first (0), or from the `end` of an earlier piece.

        The label and the weight are still among the features, and `texts` is keyed by place.
        The next block may overwrite this one.
        """
        raise NotImplementedError

    def cells(self, columns: Sequence[int]) -> Iterator[Sequence[str]]:
        """For each row, these columns as text."""
        raise NotImplementedError

    def is_spelled(self, column: int) -> bool:
        """Whether the column's cells are plain text, so that dates and numbers need parsing."""
        return True


class TableReader:
    """The features, labels and weights of a sheet, with a running summary of them."""

    def __init__(self, request: ReadRequest, sheet: Sheet, context: ReadContext) -> None:
        self.sheet, self.n_rows = sheet, sheet.n_rows
        self._selection, table = select(request, sheet, context.report, context.reads_clocks)
        dates = [self._selection.columns[place] for place in table.dates]
        table.day_first = settle_day_first(request, sheet, dates, context)
        columns = dict(zip(table.dates, dates, strict=True))
        table.first_years = first_years(request, sheet, columns, context)
        if sheet.sparse and not table.dates and not table.vocabularies.keys() - {LABEL}:
            table = replace(table, sparse=True, sums=None, missing=None)
        self.table = table

    @property
    def selection(self) -> Selection:
        """The columns to read, with the vocabularies of `table`, which resuming replaces."""
        return self._selection.for_table(self.table)

    def pieces(self, start: int) -> Iterator[Piece]:
        selection = self.selection
        return map(selection.split, self.sheet.blocks(selection, start))


def settle_day_first(
    request: ReadRequest, sheet: Sheet, dates: list[int], context: ReadContext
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
            context.check()
            if trained is not None or not matters:
                break
    if doubt and trained is None:
        raise ValueError(f"{sheet.title}, {doubt} or in any other date. {sheet.date_advice}")
    return trained
