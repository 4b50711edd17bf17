"""Read a pandas DataFrame in place, a block of rows at a time."""

import sys
from typing import Any

import numpy as np

from oocmkl.data.cells import Kind, category
from oocmkl.data.job import Job
from oocmkl.data.selection import Request, Selection, column_names, select
from oocmkl.data.table import Piece, Raw, Table

NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
DATE_OBJECTS = {"date", "datetime", "datetime64"}


def is_frame(X: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(X, pandas.DataFrame)


def read_frame(frame: Any, request: Request, job: Job) -> Raw:
    """Summarize the frame in one pass."""
    title = str(request.file.path)
    if 0 in frame.shape:
        unit = "sample" if len(frame) == 0 else "feature"
        raise ValueError(
            f"Found array with 0 {unit}(s) (shape={frame.shape}) while a minimum of 1 is required."
        )
    is_named = all(isinstance(name, str) for name in frame.columns)
    names = column_names(frame.columns) if is_named else None
    kinds = [_kind(frame, column, dtype) for column, dtype in enumerate(frame.dtypes)]
    selection, table = select(request, names, len(kinds), kinds.__getitem__, job.report)
    for column, wanted in selection.kinds.items():
        if wanted not in (Kind.TEXT, kinds[column]) and frame.iloc[:, column].notna().any():
            raise ValueError(
                f"{title}, {selection.describe(column)} holds {kinds[column].value}, but held "
                f"{wanted.value} in training."
            )
    source = FrameSource(frame, selection, table)
    step = max(1, job.piece_size // table.count)
    for start in range(0, len(frame), step):
        job.check()
        table.add(source.piece(start, start + step))
        table.require_memory(job.memory, title)
    return Raw(title, source, table)


class FrameSource:
    """The selected columns as float64, with codes for text and NaN for gaps."""

    sparse = False

    def __init__(self, frame: Any, selection: Selection, table: Table) -> None:
        self._frame, self._selection, self._table = frame, selection, table
        self.shape: tuple[int, int] = (len(frame), table.count)
        self.row_bytes = 8 * table.count
        dtypes, columns = list(frame.dtypes), selection.features
        # These are converted together, which is far quicker in a wide frame.
        self._plain = np.array(
            [selection.kinds[c] is Kind.NUMBER and dtypes[c].kind in "biuf" for c in columns]
        )

    def read(self, start: int, stop: int) -> np.ndarray:
        piece = self.piece(start, stop)
        self._table.recode(piece)
        return piece.features

    def piece(self, start: int, stop: int) -> Piece:
        rows, columns = self._frame.iloc[start:stop], np.array(self._selection.features)
        values = np.empty((len(rows), len(columns)))
        plain = rows.iloc[:, columns[self._plain]]
        values[:, self._plain] = plain.to_numpy(np.float64, na_value=np.nan)
        texts = {}
        for place in np.flatnonzero(~self._plain).tolist():
            cells = rows.iloc[:, columns[place]]
            if self._selection.kinds[columns[place]] is Kind.TEXT:
                places, words = cells.factorize()
                values[:, place] = np.where(places < 0, np.nan, places)
                texts[place] = [category(word) for word in words.tolist()]
            else:
                values[:, place] = _numbers(cells, self._selection.kinds[columns[place]])
        return Piece(values, texts=texts)


def _kind(frame: Any, column: int, dtype: Any) -> Kind:
    import pandas as pd

    if dtype.kind == "c":
        raise ValueError("Complex data not supported. Give the real and imaginary parts apart.")
    if dtype.kind in "biufmM":
        return Kind.DATE if dtype.kind == "M" else Kind.NUMBER
    held = pd.api.types.infer_dtype(frame.iloc[:, column])
    if held in NUMERIC_OBJECTS:
        return Kind.NUMBER
    return Kind.DATE if held in DATE_OBJECTS else Kind.TEXT


def _numbers(cells: Any, kind: Kind) -> np.ndarray:
    """A column's values, with times in seconds."""
    import pandas as pd

    if cells.isna().all():
        return np.full(len(cells), np.nan)
    if kind is Kind.DATE:
        cells = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    return cells.to_numpy(np.float64, na_value=np.nan)
