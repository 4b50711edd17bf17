"""Read a DataFrame or an Arrow table in place, a block of rows at a time."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from oocmkl.data.cells import Kind
from oocmkl.data.matching import column_names
from oocmkl.data.read_context import ReadContext, arrow
from oocmkl.data.readers.arrow_columns import ArrowSheet
from oocmkl.data.readers.sheet import TableReader
from oocmkl.data.readers.typed import BATCH_ROWS, TypedSheet
from oocmkl.data.request import ReadRequest
from oocmkl.data.selection import Selection
from oocmkl.data.table import Piece, RawTable
from oocmkl.storage.arrays.sources import as_source

NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
DATE_OBJECTS = {"date", "datetime", "datetime64", "period"}

# A frame of up to so many cells is converted only once, since that takes longer than all the rest.
MOST_KEPT_CELLS = 1 << 14

_DATE_ADVICE = "Convert the column first, as with pandas.to_datetime(column, dayfirst=...)."


def is_pandas(X: object, *classes: str) -> bool:
    """Whether X is of one of these classes of pandas, which is not imported for the question."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(X, tuple(getattr(pandas, name) for name in classes))


def is_frame(X: object) -> bool:
    """Whether X has named columns: a pandas, polars or Dask DataFrame, or an Arrow table."""
    kind: type = type(X)
    return is_pandas(X, "DataFrame") or _offers_columns(kind)


@lru_cache(maxsize=32)
def _offers_columns(kind: type) -> bool:
    offers, ways = dir(kind), ("__arrow_c_stream__", "to_arrow", "compute", "collect")
    return "columns" in offers and any(way in offers for way in ways)


def read_frame(frame: Any, request: ReadRequest, context: ReadContext) -> RawTable:
    """Summarize a frame in one pass. Its rows stay in it, and are converted as they are read."""
    title = request.file.title
    if hasattr(type(frame), "collect"):
        raise ValueError(
            f"{title} is a lazy frame. Pass its collect(), or the path of a Parquet copy."
        )
    if hasattr(type(frame), "compute"):
        frame = frame.compute()
    if not is_pandas(frame, "DataFrame"):
        # Early versions of polars lack the stream, which shares strings where `to_arrow` copies.
        has_stream = hasattr(type(frame), "__arrow_c_stream__")
        frame = arrow().table(frame if has_stream else frame.to_arrow())
    if 0 in frame.shape:
        unit = "sample" if len(frame) == 0 else "feature"
        raise ValueError(
            f"Found array with 0 {unit}(s) (shape={frame.shape}) while a minimum of 1 is required."
        )
    sheet = (PandasSheet if is_pandas(frame, "DataFrame") else ArrowTableSheet)(title, frame)
    reader = TableReader(request, sheet, context)
    table, source = reader.table, FrameSource(sheet, reader.selection)
    for piece in table.add_each(source.pieces(context.piece_size), title, context):
        if piece.features.shape == source.shape and piece.features.size <= MOST_KEPT_CELLS:
            return RawTable(title, as_source(piece.features), table)
    return RawTable(title, source, table)


class PandasSheet(TypedSheet):
    """The columns of a pandas DataFrame."""

    date_advice = _DATE_ADVICE

    def __init__(self, title: str, frame: Any) -> None:
        names = frame.columns.tolist()
        is_named = all(isinstance(name, str) for name in names)
        super().__init__(title, column_names(names) if is_named else None, len(names))
        self.frame, self._dtypes = frame, list(frame.dtypes)
        self._series: dict[int, Any] = {}
        self._kinds = [self._kind_of(column, dtype) for column, dtype in enumerate(self._dtypes)]

    def _kind_of(self, column: int, dtype: Any) -> Kind | None:
        if dtype.kind == "c":
            raise ValueError("Complex data not supported. Give the real and imaginary parts apart.")
        if dtype.kind in "biufmM":
            return Kind.DATE if dtype.kind == "M" else Kind.NUMBER
        import pandas as pd

        held = pd.api.types.infer_dtype(self.slice(column, 0, len(self.frame)))
        if held == "empty":
            return None
        if held in NUMERIC_OBJECTS:
            return Kind.NUMBER
        return Kind.DATE if held in DATE_OBJECTS else Kind.TEXT

    def declared_kind(self, column: int) -> Kind | None:
        return self._kinds[column]

    def has_strings(self, column: int) -> bool:
        is_categorical = self._dtypes[column].name.startswith(("category", "dictionary"))
        return self._kinds[column] is Kind.TEXT and not is_categorical

    def is_plain(self, column: int) -> bool:
        return self._dtypes[column].kind in "biuf"

    def plain_block(self, columns: list[int], start: int, stop: int) -> np.ndarray:
        rows = self.frame if stop - start == len(self.frame) else self.frame.iloc[start:stop]
        rows = rows if columns == list(range(self.count)) else rows.take(columns, axis=1)
        return rows.to_numpy(np.float64, na_value=np.nan)

    def slice(self, column: int, start: int, stop: int) -> Any:
        if column not in self._series:
            self._series[column] = self.frame.iloc[:, column]
        cells = self._series[column]
        return cells if start == 0 and stop >= len(cells) else cells.iloc[start:stop]

    def batches(self, column: int) -> Iterator[Any]:
        return _slices(self, column)

    def coded(self, cells: Any, column: int) -> tuple[np.ndarray, list[Any]]:
        places, values = cells.array.factorize()
        return places, values.tolist()

    def part(self, cells: Any, rows: Any) -> Any:
        return cells.iloc[rows]

    def strings(self, cells: Any, column: int) -> Any:
        pa = arrow()
        is_arrow = getattr(cells.dtype, "storage", None) == "pyarrow"
        try:
            strings = pa.array(
                cells.array if is_arrow else np.asarray(cells, object), from_pandas=True
            )
        except (pa.ArrowException, UnicodeError, OverflowError):
            return None
        if strings.type not in (pa.string(), pa.large_string()):
            return None
        strings = strings.cast(pa.large_string())
        return strings.combine_chunks() if isinstance(strings, pa.ChunkedArray) else strings

    def numbers(self, cells: Any, column: int) -> np.ndarray:
        import pandas as pd

        if cells.dtype.kind == "M" and isinstance(moments := cells.values, np.ndarray):
            return np.asarray((moments - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        if cells.isna().all():
            return np.full(len(cells), np.nan)
        if self._kinds[column] is Kind.DATE:
            if isinstance(cells.dropna().iloc[0], pd.Period):
                cells = pd.Series(pd.PeriodIndex(cells).to_timestamp())
            cells = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        return cells.to_numpy(np.float64, na_value=np.nan)


class ArrowTableSheet(ArrowSheet):
    """The columns of an Arrow table in memory."""

    date_advice = _DATE_ADVICE

    def __init__(self, title: str, frame: Any) -> None:
        super().__init__(title, frame.schema)
        self.frame = frame.select([field.name for field in self.fields])

    def is_plain(self, column: int) -> bool:
        types, held = arrow().types, self.fields[column].type
        tests = types.is_signed_integer, types.is_float32, types.is_float64
        return any(test(held) for test in tests) and self.declared_kind(column) is Kind.NUMBER

    def plain_block(self, columns: list[int], start: int, stop: int) -> np.ndarray:
        batches = self.frame.slice(start, stop - start).select(columns).to_batches()
        tensors = [batch.to_tensor(null_to_nan=True) for batch in batches if len(batch)]
        return np.concatenate([tensor.to_numpy() for tensor in tensors])

    def slice(self, column: int, start: int, stop: int) -> Any:
        return self.frame.column(column).slice(start, stop - start)

    def batches(self, column: int) -> Iterator[Any]:
        return _slices(self, column)


class FrameSource:
    """The selected columns as float64, with codes for text and NaN for missing cells."""

    sparse = False

    def __init__(
        self, sheet: PandasSheet | ArrowTableSheet, selection: Selection, first_row: int = 0
    ) -> None:
        """In messages rows count from `first_row`, as the frame may be a partition."""
        self._sheet, self._selection, self._first_row = sheet, selection, first_row
        self.shape: tuple[int, int] = (len(sheet.frame), len(selection.columns))
        self.row_bytes = 8 * len(selection.columns)
        # These are converted together, which is far quicker in a wide frame.
        pairs = zip(selection.columns, selection.kinds, strict=True)
        self._plain = np.array([kind is Kind.NUMBER and sheet.is_plain(c) for c, kind in pairs])
        self._plain_columns = np.array(selection.columns)[self._plain].tolist()

    def pieces(self, size: int) -> Iterator[Piece]:
        """All rows, about `size` cells at a time."""
        texts = {
            place: vocabulary.values for place, vocabulary in self._selection.vocabularies.items()
        }
        step = max(1, size // self.shape[1])
        for start in range(0, self.shape[0], step):
            yield Piece(self.read(start, start + step), texts=texts, end=start + step)

    def read(self, start: int, stop: int) -> np.ndarray:
        sheet, selection, stop = self._sheet, self._selection, min(stop, self.shape[0])
        values = np.empty((stop - start, self.shape[1]))
        if self._plain_columns and len(values):
            values[:, self._plain] = sheet.plain_block(self._plain_columns, start, stop)
        for place in np.flatnonzero(~self._plain).tolist():
            cells = sheet.slice(selection.columns[place], start, stop)
            values[:, place] = sheet.read(cells, selection, place, self._first_row + start)
        return values


def _slices(sheet: PandasSheet | ArrowTableSheet, column: int) -> Iterator[Any]:
    starts = range(0, len(sheet.frame), BATCH_ROWS)
    return (sheet.slice(column, start, start + BATCH_ROWS) for start in starts)
