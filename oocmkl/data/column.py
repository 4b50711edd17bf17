"""One column by itself: labels or weights in a file of their own, or a column of a table."""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from oocmkl.data.cells import MISSING, Kind, category
from oocmkl.data.datafile import DataFile, option
from oocmkl.data.folders import is_array_path
from oocmkl.data.labels import refuse_missing, whole_if_possible
from oocmkl.data.left_out import with_stand_ins
from oocmkl.data.parts import FilePart, open_parts
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers import text
from oocmkl.data.readers.centuries import first_years
from oocmkl.data.readers.dialect import sniff
from oocmkl.data.readers.formats import open_table
from oocmkl.data.readers.sheet import Sheet, settle_day_first
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import InputColumns
from oocmkl.data.selection import Selection, feature_kind
from oocmkl.data.table import Vocabulary
from oocmkl.storage.arrays.paths import open_array


def table_column(file: DataFile, column: int | str, context: ReadContext) -> np.ndarray:
    """A table's column as numbers, as seconds since 1970 or as text. No cell may be missing."""
    request = ReadRequest(file, labelled=False)
    with _open_sheet(request, context) as sheet:
        position = sheet.position(column)
        is_text = position in map(sheet.position, file.categorical)
        kind = Kind.TEXT if is_text else feature_kind(sheet, position)
        day_first = settle_day_first(request, sheet, [position] * (kind is Kind.DATE), context)
        vocabulary, parts = Vocabulary(most=sys.maxsize), []
        selection = Selection(
            [position], [kind], {0: vocabulary} if kind is Kind.TEXT else {}, day_first
        )
        if kind is Kind.DATE:
            selection = replace(
                selection, first_years=first_years(request, sheet, {0: position}, context)
            )
        for block in sheet.blocks(selection, 0):
            context.check()
            parts.append(np.array(block.features[:, 0]))
            if kind is Kind.TEXT:
                vocabulary.recode(parts[-1], block.texts[0], count=False)
        values = np.concatenate(parts)
        refuse_missing(values, f"value of {sheet.describe(position)}", file.title)
    return np.array(vocabulary.values)[values.astype(np.intp)] if kind is Kind.TEXT else values


def identifiers(
    file: DataFile, expected: InputColumns | None, context: ReadContext, name: str | None = None
) -> Generator[str, None, None]:
    """The cells of the `id` column as they are written, or else of the column `name`, if any."""
    if file.id is None and is_array_path(file.path):
        return
    with _open_sheet(ReadRequest(file, False, expected), context) as sheet:
        column = name if file.id is None and name in (sheet.names or ()) else file.id
        if column is not None:
            yield from (cell for (cell,) in sheet.cells([sheet.position(column)]))


def id_name(file: DataFile, context: ReadContext) -> str | None:
    """The name of the `id` column. None if the table has no such column or no header."""
    if file.id is None:
        return None
    with _open_sheet(ReadRequest(file, labelled=False), context) as sheet:
        return sheet.names[sheet.position(file.id)] if sheet.names else None


@contextmanager
def _open_sheet(request: ReadRequest, context: ReadContext) -> Iterator[Sheet]:
    if is_array_path(request.file.path):
        raise ValueError(
            f"{request.file.path} is an array or a converted store, which has no column to copy "
            "or to split by. Give the table itself."
        )
    quiet = context.quiet()  # Reading the features makes the same remarks.
    with open_parts(request.file, quiet) as parts:
        yield open_table(request, parts, quiet)


def read_labels(
    path: Path, n_rows: int, encoding: str, context: ReadContext
) -> tuple[np.ndarray, np.ndarray | None]:
    """A label file's labels, and a mask of the labelled rows, as from `with_stand_ins`."""
    if is_array_path(path):
        return read_column(path, n_rows, encoding, context, several=True), None
    values, names = _lines(path, n_rows, encoding, context)
    values, has_label = with_stand_ins(values, str(path), context)
    return _spelled(values, names) if names else whole_if_possible(values, context), has_label


def read_column(
    path: Path, n_rows: int, encoding: str, context: ReadContext, several: bool = False
) -> np.ndarray:
    """One value for each of `n_rows`, from a `.npy` file, a Zarr array or lines of text.

    With `several`, an array of floats may have more columns.
    """
    if is_array_path(path):
        values = _array(path, encoding)
    else:
        values, names = _lines(path, n_rows, encoding, context)
        refuse_missing(values, "value", str(path))
        values = _spelled(values, names)
    if (
        several
        and values.dtype.kind == "f"
        and values.ndim == 2
        and values.size > len(values) == n_rows
    ):
        return values
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{path} must hold one value for each of {n_rows:,} rows, but its shape is "
            f"{values.shape}."
        )
    return (
        whole_if_possible(values.ravel(), context) if values.dtype.kind == "f" else values.ravel()
    )


def _array(path: Path, encoding: str) -> np.ndarray:
    values = np.asarray(open_array(path)[0][...])  # A .npy file stays mapped.
    if values.dtype.kind == "S":
        try:
            return np.strings.decode(values, encoding)
        except UnicodeError:
            raise ValueError(f"{path} is not {encoding} text. Pass {option('encoding')}.") from None
    return np.array(values.tolist()) if values.dtype.kind in "OT" else values


def _spelled(values: np.ndarray, names: list[str] | None) -> np.ndarray:
    return np.array(names)[values.astype(np.intp)] if names else values


def _lines(
    path: Path, n_rows: int, encoding: str, context: ReadContext
) -> tuple[np.ndarray, list[str] | None]:
    """A text file of one column as numbers, or as places in the list of values that follows.

    A missing value is NaN.
    """
    with text.open_text(FilePart(path, encoding=encoding, location=path)) as lines:
        cells = [category(line.strip().strip('"')) for line in lines]
    written = [cell for cell in cells if cell]
    if written and all(set(cell) & set(",;\t") for cell in written):
        raise ValueError(
            f"{path} has several columns, as in {written[0]!r}. Give one value on a line."
        )
    header = written[: _lines_above_data(path, written)]
    if header:
        context.report(f"{path}: {header[-1]!r} is taken for a header.")
        ends = (line for line, cell in enumerate(cells, 1) if cell)
        cells, written = cells[list(islice(ends, len(header)))[-1] :], written[len(header) :]
    # Empty lines are missing values only if the rows are too few without them.
    if len(written) == n_rows:
        cells = written
    elif not any(cells[n_rows:]):
        cells = cells[:n_rows]
    present = [cell for cell in written if cell not in MISSING]
    words = [cell for cell in present if not _is_number(cell)]
    if 0 < len(words) <= len(present) / 2:
        raise ValueError(f"{path} holds numbers, but also {words[0]!r}. Give one value on a line.")
    if len(cells) != n_rows:
        below = (
            f" below {header[-1]!r}. If that is a value, put a header above it" if header else ""
        )
        raise ValueError(
            f"{path} must hold one value for each of {n_rows:,} rows, but has {len(cells):,} "
            f"lines{below}."
        )
    names = list(dict.fromkeys(present)) if words else None
    values = {cell: float(place if words else cell) for place, cell in enumerate(names or present)}
    return np.array([values.get(cell, np.nan) for cell in cells]), names


def _lines_above_data(path: Path, cells: list[str]) -> int:
    """How many of a column's first lines, none of them empty, are its header and comments."""
    if len(cells) < 2:
        return 0
    # A first value that comes again, however late, is no name.
    head = cells[: text.HEAD_LINES] + cells[:1] * (cells.count(cells[0]) > 1)
    lines = [cell.replace("\t", " ").replace('"', "") + "\n" for cell in head]
    request = ReadRequest(DataFile(path, delimiter="\t", decimal="."), labelled=False)
    return sniff(lines, request, lambda remark: None).skip


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
