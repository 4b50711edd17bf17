"""Read Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from oocmkl.data.arrays import coded, floats
from oocmkl.data.cells import Kind, category
from oocmkl.data.job import Job, arrow
from oocmkl.data.selection import Request, column_names, select
from oocmkl.data.table import Piece
from oocmkl.data.text import open_bytes

# Without a buffer Arrow loads a whole row group. With one it holds about a page of each column.
BUFFER_BYTES = 2**14
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ParquetReader:
    def __init__(self, request: Request, job: Job) -> None:
        self.file, self.job = request.file, job
        with self._open() as parquet:
            schema = parquet.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.fields = [field for field in schema if field.name not in index]
        if len({field.name for field in self.fields}) < len(self.fields):
            raise ValueError(f"{self.file.path} has two columns of the same name. Rename one.")
        names = column_names(field.name for field in self.fields)
        self.selection, self.table = select(request, names, len(names), self._kind, job.report)
        for column, wanted in self.selection.kinds.items():
            is_empty = arrow().types.is_null(self.fields[column].type)
            if wanted not in (Kind.TEXT, self._kind(column)) and not is_empty:
                raise ValueError(
                    f"{self.file.path}, {self.selection.describe(column)} holds "
                    f"{self._kind(column).value}, where {wanted.value} are needed."
                )

    def pieces(self, start: int) -> Iterator[Piece]:
        """The rows from `start` on."""
        names = [self.fields[column].name for column in self.selection.columns]
        size = max(1, self.job.piece_size // len(names))
        with self._open() as parquet:
            row = 0
            for group in range(parquet.num_row_groups):
                if row + (n_rows := parquet.metadata.row_group(group).num_rows) <= start:
                    row += n_rows
                    continue
                threaded = self.job.threads > 1
                for batch in parquet.iter_batches(size, [group], names, use_threads=threaded):
                    self.job.check()
                    row += len(batch)
                    if row > start:
                        yield self._piece(batch.slice(max(0, len(batch) - (row - start))), row)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        pa = arrow()
        from pyarrow.parquet import ParquetFile

        with open_bytes(self.file) as stream:
            try:
                yield ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
            except (pa.ArrowException, OSError) as error:
                if isinstance(error, MemoryError) or getattr(error, "errno", None):
                    raise
                raise ValueError(f"{self.file.path} is not a sound Parquet file: {error}") from None

    def _kind(self, column: int) -> Kind:
        types, field = arrow().types, self.fields[column]
        if types.is_timestamp(field.type) or types.is_date(field.type):
            return Kind.DATE
        numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_duration)
        if any(test(field.type) for test in (*numeric, types.is_boolean, types.is_null)):
            return Kind.NUMBER
        if types.is_nested(field.type):
            raise ValueError(
                f"{self.file.path}, column {field.name!r} holds {field.type}. Spread it over plain "
                f"columns, or leave it out with --ignore."
            )
        return Kind.TEXT

    def _piece(self, batch: Any, end: int) -> Piece:
        selection = self.selection
        values = np.empty((len(batch), len(selection.columns)), order="F")
        gaps = {"", *map(category, self.file.missing or ())}
        texts = {}
        for place, column in enumerate(selection.columns):
            cells = batch.column(self.fields[column].name)
            if selection.kinds[column] is Kind.TEXT:
                values[:, place], words = coded(cells)
                texts[place] = ["" if word in gaps else word for word in words]
            else:
                values[:, place] = _numbers(cells)
        if np.isinf(values).any():
            row, place = np.argwhere(np.isinf(values))[0]
            raise ValueError(
                f"{self.file.path}, row {end - len(batch) + row + 1}, "
                f"{selection.describe(selection.columns[place])}: infinity cannot be trained on."
            )
        return selection.piece(values, texts, end)


def _numbers(cells: Any) -> np.ndarray:
    """A column's values, with times in seconds."""
    pa = arrow()
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        return floats(cells.cast(pa.int64())) / TICKS_PER_SECOND[cells.type.unit]
    return floats(cells)
