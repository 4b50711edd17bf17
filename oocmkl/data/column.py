"""One column by itself: labels or weights in a file of their own, or a column of a table."""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from oocmkl.data.cells import Kind, category
from oocmkl.data.datafile import DataFile, option
from oocmkl.data.job import Job
from oocmkl.data.labels import refuse_missing, whole_if_possible
from oocmkl.data.parts import Part, is_array_path, open_parts
from oocmkl.data.readers import text
from oocmkl.data.readers.formats import open_table
from oocmkl.data.readers.sheet import Sheet, Wanted, settle_day_first
from oocmkl.data.schema import InputColumns
from oocmkl.data.selection import Report, Request, feature_kind
from oocmkl.data.table import Vocabulary
from oocmkl.storage.arrays.paths import open_array


def table_column(file: DataFile, column: int | str, job: Job) -> np.ndarray:
    """A table's column as numbers, as seconds since 1970 or as text. No cell may be missing."""
    request = Request(file, labelled=False)
    with _open_sheet(request, job) as sheet:
        position = sheet.position(column)
        is_text = position in map(sheet.position, file.categorical)
        kind = Kind.TEXT if is_text else feature_kind(sheet, position)
        day_first = settle_day_first(request, sheet, [position] * (kind is Kind.DATE), job)
        words, parts = Vocabulary(most=sys.maxsize), []
        wanted = Wanted([position], [kind], {0: words} if kind is Kind.TEXT else {}, day_first)
        for block in sheet.blocks(wanted, 0):
            job.check()
            parts.append(np.array(block.values[:, 0]))
            if kind is Kind.TEXT:
                words.recode(parts[-1], block.texts[0], count=False)
        values = np.concatenate(parts)
        refuse_missing(values, f"value of {sheet.describe(position)}", file.title)
    return np.array(words.values)[values.astype(np.intp)] if kind is Kind.TEXT else values


def identifiers(
    file: DataFile, expected: InputColumns | None, job: Job
) -> Generator[str, None, None]:
    """The cells of the `id` column as they are written, in a table that is for prediction."""
    assert file.id is not None
    with _open_sheet(Request(file, False, expected), job) as sheet:
        yield from (cell for (cell,) in sheet.cells([sheet.position(file.id)]))


@contextmanager
def _open_sheet(request: Request, job: Job) -> Iterator[Sheet]:
    if is_array_path(request.file.path):
        raise ValueError(
            f"{request.file.path} is an array or a converted store, which has no column to copy "
            "or to split by. Give the table itself."
        )
    quiet = replace(job, report=lambda remark: None)  # Reading the features makes the same ones.
    with open_parts(request.file, quiet) as parts:
        yield open_table(request, parts, quiet)


def read_column(
    path: Path, n_rows: int, encoding: str, job: Job, several: bool = False
) -> np.ndarray:
    """One value for each of `n_rows`, from a `.npy` file, a Zarr array or lines of text.

    With `several`, an array of floats may have more columns.
    """
    values = (
        _array(path, encoding)
        if is_array_path(path)
        else _lines(path, n_rows, encoding, job.report)
    )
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
    return whole_if_possible(values.ravel(), job) if values.dtype.kind == "f" else values.ravel()


def _array(path: Path, encoding: str) -> np.ndarray:
    values = np.asarray(open_array(path)[0][...])  # A .npy file stays mapped.
    if values.dtype.kind == "S":
        try:
            return np.strings.decode(values, encoding)
        except UnicodeError:
            raise ValueError(f"{path} is not {encoding} text. Pass {option('encoding')}.") from None
    return np.array(values.tolist()) if values.dtype.kind in "OT" else values


def _lines(path: Path, n_rows: int, encoding: str, report: Report) -> np.ndarray:
    with text.open_text(Part(path, encoding=encoding, location=path)) as lines:
        cells = [cell for line in lines if (cell := category(line.strip().strip('"')))]
    if cells and all(set(cell) & set(",;\t") for cell in cells):
        raise ValueError(
            f"{path} has several columns, as in {cells[0]!r}. Give one value on a line."
        )
    words = [cell for cell in cells if not _is_number(cell)]
    if len(cells) == n_rows + 1 and words.count(cells[0]) == 1:
        report(f"{path}: the first line, {cells[0]!r}, is taken for a header.")
        cells, words = cells[1:], words[1:]
    if 0 < len(words) <= len(cells) / 2:
        raise ValueError(f"{path} holds numbers, but also {words[0]!r}. Give one value on a line.")
    return np.array(cells, str if words else float)


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
