"""Read Parquet files.

Arrow holds megabytes of pages for each column that it is reading, so a row group is read one
column at a time, and then handed on by rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from oocmkl.data.arrays import coded, floats
from oocmkl.data.cells import Kind
from oocmkl.data.job import Job, arrow
from oocmkl.data.selection import Request, column_names, select
from oocmkl.data.table import LABEL, MOST_LABELS, Piece
from oocmkl.data.text import open_bytes
from oocmkl.storage.spill import Spill

# Without a buffer Arrow loads a row group's whole column.
BUFFER_BYTES = 2**16
# Cells decoded at once: enough to hide the cost of a call, few enough that long text is no burden.
BATCH_ROWS = 2**13
# A row group that takes more of the budget than this goes through a temporary file.
GROUP_SHARE = 1 / 4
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
        step = max(1, self.job.piece_size // len(self.selection.columns))
        with self._open() as parquet:
            end = 0
            for group in range(parquet.num_row_groups):
                first, end = end, end + parquet.metadata.row_group(group).num_rows
                if end <= max(start, first):
                    continue
                values, texts = self._read_group(parquet, group, end - first)
                for row in range(max(start, first), end, step):
                    block = np.array(values[:, row - first : row - first + step].T)
                    self._refuse_infinity(block, row)
                    yield self.selection.piece(block, texts, row + len(block))
                del values  # before the next group is read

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

    def _read_group(
        self, parquet: Any, group: int, n_rows: int
    ) -> tuple[np.ndarray, dict[int, list[str]]]:
        """A row group as columns by rows, on disk if it is large, and its text columns' values."""
        selection, job = self.selection, self.job
        spill = Spill(int(job.memory * GROUP_SHARE), job.folder)
        values = spill.zeros((len(selection.columns), n_rows), np.float64)
        texts = {}
        for place, column in enumerate(selection.columns):
            known = self.table.vocabularies.get(place if place < self.table.count else LABEL)
            seen = {word: code for code, word in enumerate(known.values if known else ())}
            is_text = selection.kinds[column] is Kind.TEXT
            row, names = 0, [self.fields[column].name]
            for batch in parquet.iter_batches(BATCH_ROWS, [group], names, use_threads=False):
                job.check()
                cells = batch.column(0)
                read = self._places(cells, seen) if is_text else _numbers(cells)
                values[place, row : row + len(read)] = read
                row += len(read)
            if is_text:
                texts[place] = list(seen)
        return values, texts

    def _places(self, cells: Any, seen: dict[str, int]) -> np.ndarray:
        """Each cell's place in `seen`, which grows. Values too many to count share the last."""
        places, words = coded(cells)
        gaps = {"", *(self.file.missing or ())}
        for word in words:
            if word not in gaps and len(seen) <= MOST_LABELS:
                seen.setdefault(word, len(seen))
        lookup = [np.nan if word in gaps else seen.get(word, MOST_LABELS) for word in words]
        return np.array([*lookup, np.nan])[np.nan_to_num(places, nan=-1).astype(np.intp)]

    def _refuse_infinity(self, block: np.ndarray, first_row: int) -> None:
        if np.isinf(block).any():
            row, place = np.argwhere(np.isinf(block))[0]
            column = self.selection.describe(self.selection.columns[place])
            raise ValueError(
                f"{self.file.path}, row {first_row + row + 1}, {column}: infinity is not allowed."
            )


def _numbers(cells: Any) -> np.ndarray:
    """A column's values, with times in seconds."""
    pa = arrow()
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        return floats(cells.cast(pa.int64())) / TICKS_PER_SECOND[cells.type.unit]
    return floats(cells)
