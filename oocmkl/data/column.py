"""Labels or weights in a file of their own."""

from pathlib import Path

import numpy as np

from oocmkl.data import text
from oocmkl.data.cells import category
from oocmkl.data.conversion import is_array_path
from oocmkl.data.datafile import DataFile
from oocmkl.data.job import Job
from oocmkl.data.labels import whole_if_possible
from oocmkl.data.selection import Report


def read_column(path: Path, n_rows: int, encoding: str, job: Job) -> np.ndarray:
    """One value for each of `n_rows`, from a `.npy` file, a Zarr array or lines of text."""
    values = (
        _array(path, encoding)
        if is_array_path(path)
        else _lines(path, n_rows, encoding, job.report)
    )
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{path} must hold one value for each of {n_rows:,} rows, but its shape is "
            f"{values.shape}."
        )
    return whole_if_possible(values.ravel(), job) if values.dtype.kind == "f" else values.ravel()


def _array(path: Path, encoding: str) -> np.ndarray:
    try:
        if path.is_file():
            values = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        else:
            import zarr

            values = np.asarray(zarr.open_array(path, mode="r")[...])
        if values.dtype.kind == "S":
            return np.strings.decode(values, encoding)
    except (ValueError, EOFError, FileNotFoundError) as error:
        raise ValueError(f"{path} is not an array of numbers or text: {error}") from None
    return np.array(values.tolist()) if values.dtype.kind in "OT" else values


def _lines(path: Path, n_rows: int, encoding: str, report: Report) -> np.ndarray:
    with text.open_text(DataFile(path, encoding=encoding)) as lines:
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
