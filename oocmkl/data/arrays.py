"""Arrow's columns as NumPy arrays. Its own `to_numpy` would import pandas."""

from typing import Any

import numpy as np

from oocmkl.data.cells import category
from oocmkl.data.job import arrow


def floats(column: Any) -> np.ndarray:
    """A column of numbers as float64, with NaN for null."""
    pa = arrow()
    column = _whole(column.cast(pa.float64(), safe=False))
    if len(column) == 0:
        return np.empty(0)
    validity, data = column.buffers()
    rows = slice(column.offset, column.offset + len(column))
    values = np.frombuffer(data, np.float64, count=rows.stop)[rows]
    if column.null_count:
        valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
        values = np.where(valid, values, np.nan)
    return values


def coded(column: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's place in a list of the column's values (NaN for null), and that list."""
    column = _whole(column)
    if arrow().types.is_dictionary(column.type):
        column = column.dictionary_decode()  # its dictionary may be that of a whole file
    column = column.dictionary_encode()
    return floats(column.indices), [category(value) for value in column.dictionary.to_pylist()]


def _whole(column: Any) -> Any:
    return column.combine_chunks() if isinstance(column, arrow().ChunkedArray) else column
