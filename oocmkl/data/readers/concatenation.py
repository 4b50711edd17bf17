"""Several files, with the keys of their Hive partitions, as one table."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from oocmkl.data.cells import EXACT_DIGITS, ROW_WEIGHT, Kind, NumberStyle, category, loosely
from oocmkl.data.messages import listing
from oocmkl.data.parts import PART_STRIDE, FilePart
from oocmkl.data.readers.arff import ArffSheet
from oocmkl.data.readers.kinds import CellReader, kind_of_cells
from oocmkl.data.readers.sheet import Sheet
from oocmkl.data.readers.text import NoRows
from oocmkl.data.readers.typed import TypedSheet
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import InputColumns, Origin
from oocmkl.data.selection import Selection
from oocmkl.data.table import Piece

# The parts that have a say in what each column holds. One alone may have only a row.
JUDGED_PARTS = 8
# Digits that a number would lose: a leading zero, as in zip=01, or more than a float64 holds.
CODE = re.compile(rf"0\d+|\d{{{EXACT_DIGITS + 1},}}")


class Concatenation(Sheet):
    """The first part's columns, and after them the partition keys.

    Other parts are opened as they are reached, and may have their columns in another order.
    """

    def __init__(
        self,
        request: ReadRequest,
        parts: list[FilePart],
        open_sheet: Callable[[ReadRequest], Sheet],
    ) -> None:
        self._request, self._parts, self._open = request, parts, open_sheet
        self._first_number, self._first = self._find_first()
        first = self._first
        self._keys = self._partition_keys()
        names = first.names
        if self._keys:
            names = [*(names or (f"x{column}" for column in range(first.count))), *self._keys]
        super().__init__(request.file.title, names, first.count + len(self._keys))
        self.decimal, self.left_out, self.label = first.decimal, first.left_out, first.label
        self.file_count, self.sparse = first.count, first.sparse and not self._keys

    def kind(self, column: int) -> Kind | None:
        if column >= self.file_count:
            values = [self._key_value(part, column) for part in self._parts]
            kind = kind_of_cells(list(filter(None, values)), NumberStyle())
            if kind is not Kind.NUMBER:
                return kind
            # One part's key cannot be mended as one cell can.
            unread = any(v and NumberStyle().read(v) is None for v in values)
            # Labels that a model or a job has learned as numbers stay numbers.
            is_new = self._request.expected is None and self._request.rules.keeps_partition_codes
            return Kind.TEXT if unread or (is_new and any(map(CODE.fullmatch, values))) else kind
        # Where no part has a value, the columns' types are all that there is to go by.
        voters = self._voters(column) or [(sheet, at[column]) for sheet, at in self._first_sheets]
        votes = Counter(sheet.kind(position) for sheet, position in voters)
        del votes[None]
        return max(votes, key=votes.__getitem__, default=None)

    def holds_clocks(self, column: int) -> bool:
        voters = self._voters(column) if column < self.file_count else []
        return bool(voters) and all(sheet.holds_clocks(position) for sheet, position in voters)

    def is_spelled(self, column: int) -> bool:
        if column >= self.file_count or self._first.is_spelled(column):
            return True
        return any(sheet.is_spelled(position) for sheet, position in self._voters(column))

    def has_row_weights(self) -> bool:
        if not isinstance(self._first, ArffSheet):
            return False
        sheets = (sheet for _, sheet, _ in self._sheets(0))
        weighted = {s.has_row_weights() if isinstance(s, ArffSheet) else None for s in sheets}
        if weighted >= {True, None}:
            raise ValueError(
                f"{self.title} mixes ARFF rows that have weights with files of another format. "
                "Give only the files of one table."
            )
        return True in weighted

    def _voters(self, column: int) -> list[tuple[Sheet, int]]:
        """The parts that decide what a column holds, each with the column's position there."""
        pairs = ((sheet, positions[column]) for sheet, positions in self._first_sheets)
        return [pair for pair in pairs if not _is_empty(*pair)] or self._later_voters[column]

    @cached_property
    def _first_sheets(self) -> list[tuple[Sheet, list[int]]]:
        return [triple[1:] for triple in islice(self._sheets(0), JUDGED_PARTS)]

    @cached_property
    def _later_voters(self) -> dict[int, list[tuple[Sheet, int]]]:
        """`_voters` for the columns that the first parts leave empty, found in one pass."""
        voters: dict[int, list[tuple[Sheet, int]]] = {
            column: []
            for column in range(self.file_count)
            if all(_is_empty(sheet, positions[column]) for sheet, positions in self._first_sheets)
        }
        for _, sheet, positions in self._sheets(self._first_number + len(self._first_sheets)):
            for column, pairs in voters.items():
                if len(pairs) < JUDGED_PARTS and not _is_empty(sheet, positions[column]):
                    pairs.append((sheet, positions[column]))
            if all(len(pairs) == JUDGED_PARTS for pairs in voters.values()):
                break
        return voters

    def cells(self, columns: Sequence[int]) -> Iterator[Sequence[str]]:
        for number, sheet, positions in self._sheets(0):
            part = self._parts[number]
            keys = {c: self._key_value(part, c) for c in columns if c >= self.file_count}
            for cells in sheet.cells([positions[0 if c in keys else c] for c in columns]):
                yield [keys.get(c, cell) for c, cell in zip(columns, cells, strict=True)]

    def blocks(self, selection: Selection, start: int) -> Iterator[Piece]:
        file_places = [
            place for place, column in enumerate(selection.columns) if column < self.file_count
        ]
        first, resumed = divmod(start, PART_STRIDE)
        for number, sheet, positions in self._sheets(first):
            positions = [*positions, ROW_WEIGHT]  # which is -1, and so stays itself
            narrowed = selection.narrowed(
                file_places, [positions[selection.columns[place]] for place in file_places]
            )
            keys, key_texts = self._key_row(self._parts[number], selection)
            if file_places:
                blocks = sheet.blocks(narrowed, resumed * (number == first))
            else:  # Only the number of rows is needed, which one block of no columns gives.
                is_done = number == first and resumed > 0
                count = 0 if is_done else sum(1 for _ in sheet.cells([0]))
                blocks = iter([Piece(np.empty((count, 0)), end=1)])
            for piece in blocks:
                values = piece.features
                if len(file_places) < len(keys):
                    values = np.tile(keys, (len(values), 1))
                    values[:, file_places] = piece.features
                texts = {
                    file_places[place]: words for place, words in piece.texts.items()
                } | key_texts
                yield Piece(values, texts=texts, end=number * PART_STRIDE + piece.end)
                del piece, values  # They may keep a whole row group alive.

    def _find_first(self) -> tuple[int, Sheet]:
        """The first part that has rows, and its number."""
        for number, part in enumerate(self._parts):
            try:
                return number, self._open(replace(self._request, file=part))
            except NoRows:
                if len(self._parts) == 1:
                    raise
        raise NoRows(f"{self._request.file.title} has no rows in any of its files.")

    def _sheets(self, start: int) -> Iterator[tuple[int, Sheet, list[int]]]:
        """Each part that has rows, with its number and where it has the first part's columns."""
        first = self._first
        if start <= self._first_number:
            yield self._first_number, first, list(range(first.count))
        # It is read as a table for prediction is: by the names and the decimal mark before it.
        like = InputColumns(first.count, first.names, origin=Origin(decimal=first.decimal))
        for number in range(max(start, self._first_number + 1), len(self._parts)):
            request = replace(
                self._request, file=self._parts[number], expected=like, is_later_part=True
            )
            try:
                sheet = self._open(request)
            except NoRows:
                continue
            yield number, sheet, _positions(first, sheet)

    def _partition_keys(self) -> list[str]:
        """The keys below the given path, and those above it that the model or an option names."""
        request, first = self._request, self._parts[self._first_number]
        for part in self._parts:
            if part.keys.keys() != first.keys.keys():
                raise ValueError(
                    f"{part.path} lies in the partitions {list(part.keys)}, but {first.path} in "
                    f"{list(first.keys)}. Give only the files of one table."
                )
        label = request.expected and request.expected.origin.label_name
        named = request.known_names | {loosely(label or "")}
        outer = [key for key in first.outer_keys if loosely(key) in named]
        inside = set(self._first.names or ())
        return [key for key in dict.fromkeys([*outer, *first.keys]) if key not in inside]

    def _key_value(self, part: FilePart, column: int) -> str:
        return category({**part.outer_keys, **part.keys}.get(self._keys[column - self.file_count]))

    def _key_row(
        self, part: FilePart, selection: Selection
    ) -> tuple[np.ndarray, dict[int, list[str]]]:
        """A row with the part's keys in their places, and the text among them."""
        row, texts = np.zeros(len(selection.columns)), {}
        for place, (column, kind) in enumerate(
            zip(selection.columns, selection.kinds, strict=True)
        ):
            if column < self.file_count:
                continue
            value = self._key_value(part, column)
            if kind is Kind.TEXT:
                texts[place] = [value]
                continue
            reader = CellReader(
                NumberStyle(), {""}, selection.day_first, selection.first_years.get(place)
            )
            row[place] = reader.of_kind(kind)(value)
            if np.isinf(row[place]):
                raise ValueError(
                    f"{part.path}: the partition {value!r} of {self.describe(column)} is not "
                    f"{reader.expectation(kind, value)}. Rename its folder, or pass --categorical."
                )
        return row, texts


def _is_empty(sheet: Sheet, column: int) -> bool:
    return sheet.is_empty(column) if isinstance(sheet, TypedSheet) else sheet.kind(column) is None


def _positions(first: Sheet, sheet: Sheet) -> list[int]:
    """Where a sheet has the columns of the first. One with no header follows its order."""
    if not (first.names and sheet.names):
        if sheet.count != first.count:
            raise ValueError(
                f"{sheet.title} has {sheet.count} columns, but {first.title} has {first.count}. "
                "Give only the files of one table."
            )
        return list(range(first.count))
    columns = {name: column for column, name in enumerate(sheet.names)}
    lacking = [name for name in first.names if name not in columns]
    extra = sorted(columns.keys() - {*first.names})
    if lacking or extra:
        faults = [f"lacks {listing(lacking)}"] * bool(lacking)
        faults += [f"also has {listing(extra)}"] * bool(extra)
        raise ValueError(
            f"{sheet.title} has other columns than {first.title}: it {' and '.join(faults)}. "
            "Give only the files of one table."
        )
    return [columns[name] for name in first.names]
