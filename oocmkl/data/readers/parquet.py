"""Read Parquet files.

Arrow holds megabytes of pages for each column that it is reading, so a row group is read one
column at a time, and then handed on by rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.data.labels import refuse_missing
from oocmkl.data.parts import FilePart
from oocmkl.data.read_context import ReadContext, arrow
from oocmkl.data.readers.arrow_columns import ArrowSheet
from oocmkl.data.readers.text import open_bytes
from oocmkl.data.readers.typed import BATCH_ROWS, FRAME_ADVICE
from oocmkl.data.selection import Selection
from oocmkl.data.table import Piece, require_memory_for
from oocmkl.storage.spill import Spill

# Without a buffer Arrow loads a row group's whole column.
BUFFER_BYTES = 2**16
# A row group that takes more of the budget than this goes through a temporary file.
GROUP_SHARE = 1 / 4

FILE_ADVICE = (
    "Mend it, or pass --missing if it marks a missing value, --categorical if the column is text "
    "or --ignore to leave the column out (in Python, the same options of DataFile)."
)


class ParquetSheet(ArrowSheet):
    """One Parquet file."""

    def __init__(self, file: FilePart, context: ReadContext) -> None:
        self.file, self.context, self.missing = file, context, file.missing
        self.advice = FRAME_ADVICE if file.is_frame else FILE_ADVICE
        self._metadata: Any = None
        with self._open() as parquet:
            self._metadata = parquet.metadata  # A wide file's takes long to parse.
            super().__init__(file.title, parquet.schema_arrow)

    def blocks(self, selection: Selection, start: int) -> Iterator[Piece]:
        step = max(1, self.context.piece_size // len(selection.columns))
        texts = {place: vocabulary.values for place, vocabulary in selection.vocabularies.items()}
        with self._open() as parquet:
            end = 0
            for group in range(parquet.num_row_groups):
                first, end = end, end + parquet.metadata.row_group(group).num_rows
                if end <= max(start, first):
                    continue
                values = self._read_group(parquet, group, range(first, end), selection)
                for row in range(max(start, first), end, step):
                    block = np.array(values[:, row - first : row - first + step].T)
                    self._refuse_faults(block, row, selection)
                    yield Piece(block, texts=texts, end=row + len(block))
                del values  # before the next group is read

    def batches(self, column: int) -> Iterator[Any]:
        with self._open() as parquet:
            yield from self._batches(parquet, None, column)

    def is_empty(self, column: int) -> bool:
        """Whether no row has a value. The footer mostly tells, which spares reading the column."""
        leaf = self._leaves.get(self.fields[column].name)
        if leaf is None or self.has_strings(column):  # Strings may all be marks such as "?".
            return super().is_empty(column)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        statistics = (group.column(leaf).statistics for group in groups)
        has_values = any(each is not None and each.has_min_max for each in statistics)
        return not has_values and super().is_empty(column)

    @cached_property
    def _leaves(self) -> dict[str, int]:
        """The footer's number for each plain column."""
        schema = self._metadata.schema
        return {schema.column(leaf).path: leaf for leaf in range(len(schema))}

    @contextmanager
    def _open(self) -> Iterator[Any]:
        pa = arrow()
        from pyarrow.parquet import ParquetFile

        with open_bytes(self.file) as stream:
            try:
                yield ParquetFile(
                    stream,
                    metadata=self._metadata,
                    buffer_size=BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after 2262.
                )
            except (pa.ArrowException, OSError) as error:
                if isinstance(error, MemoryError) or getattr(error, "errno", None):
                    raise
                raise ValueError(f"{self.file.path} is not a sound Parquet file: {error}") from None

    def _batches(self, parquet: Any, groups: list[int] | None, column: int) -> Iterator[Any]:
        name = self.fields[column].name
        for batch in parquet.iter_batches(BATCH_ROWS, groups, [name], use_threads=False):
            self.context.check()
            yield batch.column(name)

    def _read_group(
        self, parquet: Any, group: int, rows: range, selection: Selection
    ) -> np.ndarray:
        """A row group as columns by rows, on disk if it is large."""
        spill = Spill(int(self.context.memory * GROUP_SHARE), self.context.folder)
        values = spill.zeros((len(selection.columns), len(rows)), np.float64)
        for place, column in enumerate(selection.columns):
            row = 0
            for cells in self._batches(parquet, [group], column):
                values[place, row : row + len(cells)] = self.read(
                    cells, selection, place, rows[row]
                )
                row += len(cells)
            if place in selection.vocabularies:
                require_memory_for(selection.vocabularies.values(), self.context.memory, self.title)
        return values

    def _refuse_faults(self, block: np.ndarray, first_row: int, selection: Selection) -> None:
        if np.isinf(block).any():
            row, place = np.argwhere(np.isinf(block))[0]
            column = self.describe(selection.columns[place])
            raise ValueError(
                f"{self.title}, row {first_row + row + 1}, {column}: infinity is not allowed."
            )
        for place in selection.required:
            refuse_missing(block[:, place], "weight", self.title, first_row)
