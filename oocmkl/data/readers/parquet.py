"""Read Parquet files.

Arrow holds megabytes of pages for each column that it is reading, so a row group is read one
column at a time on each thread, and then handed on by rows.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from queue import SimpleQueue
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
# Numbers or dates decoded at once. Their size is known, unlike that of text.
NUMBER_BATCH_ROWS = 2**16
# Columns that lie a power of two apart would compete for the same lines of the cache.
PADDING = 8
# Bytes of the budget for each column that is decoded beside others, on a thread of its own.
THREAD_MEMORY = 32 << 20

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
        self.n_rows = self._metadata.num_rows

    def blocks(self, selection: Selection, start: int) -> Iterator[Piece]:
        context, width = self.context, len(selection.columns)
        step = max(1, context.piece_size // width)
        texts = {place: vocabulary.values for place, vocabulary in selection.vocabularies.items()}
        threads = max(1, min(context.threads, width, context.memory // THREAD_MEMORY))
        with ExitStack() as stack:
            readers: SimpleQueue[Any] = SimpleQueue()  # One serves one thread at a time.
            for _ in range(threads):
                readers.put(stack.enter_context(self._open()))
            pool = stack.enter_context(ThreadPoolExecutor(threads))
            spill = Spill(int(context.memory * GROUP_SHARE), context.folder)
            end, values = 0, np.empty((width, 0))
            for group in range(self._metadata.num_row_groups):
                first, end = end, end + self._metadata.row_group(group).num_rows
                if end <= max(start, first):
                    continue
                if values.shape[1] < end - first:
                    del values  # before a larger one is made
                    values = spill.zeros((width, end - first + PADDING), np.float64)
                read = partial(self._read_column, readers, group, first, selection)
                for _ in (pool.map if threads > 1 else map)(read, range(width), values):
                    pass
                for row in range(max(start, first), end, step):
                    block = values[:, row - first : min(row + step, end) - first].T
                    self._refuse_faults(block, row, selection)
                    yield Piece(block, texts=texts, end=row + len(block))
                    del block  # It keeps `values` alive.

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
        is_fixed = arrow().types.is_primitive(self.fields[column].type)
        size = NUMBER_BATCH_ROWS if groups and is_fixed else BATCH_ROWS
        for batch in parquet.iter_batches(size, groups, [name], use_threads=False):
            self.context.check()
            yield batch.column(name)

    def _read_column(
        self,
        readers: SimpleQueue[Any],
        group: int,
        first_row: int,
        selection: Selection,
        place: int,
        values: np.ndarray,
    ) -> None:
        """Decode one column of a row group into the start of `values`."""
        parquet, row = readers.get(), 0
        try:
            for cells in self._batches(parquet, [group], selection.columns[place]):
                values[row : row + len(cells)] = self.read(cells, selection, place, first_row + row)
                row += len(cells)
        finally:
            readers.put(parquet)
        if place in selection.vocabularies:
            require_memory_for(selection.vocabularies.values(), self.context.memory, self.title)

    def _refuse_faults(self, block: np.ndarray, first_row: int, selection: Selection) -> None:
        if np.isinf(block).any():
            row, place = np.argwhere(np.isinf(block))[0]
            column = self.describe(selection.columns[place])
            raise ValueError(
                f"{self.title}, row {first_row + row + 1}, {column}: infinity is not allowed."
            )
        for place in selection.required:
            refuse_missing(block[:, place], "weight", self.title, first_row)
