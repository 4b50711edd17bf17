"""Tables that a cluster's workers read, a partition at a time: Parquet files and Dask DataFrames.

The readers are those of one machine. Each partition gives a summary, and those are merged.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oocmkl.data.calendar_features import SECONDS_IN_DAY
from oocmkl.data.cells import Kind
from oocmkl.data.datafile import DataFile
from oocmkl.data.labels import are_whole, refuse_missing
from oocmkl.data.partitions import Partitions, RawPartitions
from oocmkl.data.parts import PART_STRIDE, FilePart
from oocmkl.data.read_context import ReadContext, arrow
from oocmkl.data.readers.centuries import settle_first_year, short_years
from oocmkl.data.readers.formats import is_parquet, open_table
from oocmkl.data.readers.frames import FrameSource, PandasSheet
from oocmkl.data.readers.kinds import JUDGED_VALUES, are_clocks, kind_of_strings
from oocmkl.data.readers.sheet import Sheet, TableReader, settle_day_first
from oocmkl.data.request import ReadRequest
from oocmkl.data.selection import Selection
from oocmkl.data.table import Piece, TableSummary, head_rows
from oocmkl.runtime.cluster import task_memory
from oocmkl.runtime.dask_internals import empty_chunk
from oocmkl.runtime.executor import ClusterExecutor

# What a reader on a worker plans with. A row group above a quarter of it goes through a file.
READER_MEMORY = 256 << 20

# Bytes for a cell while its partition is decoded: in pieces, and joined.
CELL_BYTES = 16


def _temporary_folder() -> Path:
    return Path(tempfile.gettempdir())


def _nothing(*_: Any) -> None:
    pass


# Unlike the caller's context, this can be pickled, and so can the readers that hold it.
_WORKER_CONTEXT = ReadContext(READER_MEMORY, 1, _temporary_folder, _nothing, _nothing)


class PartitionSummary(NamedTuple):
    """What one pass over some partitions learns."""

    table: TableSummary
    whole_labels: bool
    # Two rows: the least and the greatest of each column's dates that have a time of day, or NaN.
    times: np.ndarray
    leaves_rows_out: bool  # whether a row has no label, or the weight 0
    head: np.ndarray  # the first rows, whose codes of text mean nothing

    def merge(self, later: PartitionSummary) -> PartitionSummary:
        """Add the summary of later rows. This alters `table`."""
        return PartitionSummary(
            self.table.merge(later.table),
            self.whole_labels and later.whole_labels,
            _extremes(np.vstack([self.times, later.times])),
            self.leaves_rows_out or later.leaves_rows_out,
            _head(self.head, later.head),
        )


def _extremes(rows: np.ndarray) -> np.ndarray:
    return np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])


def _head(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    return np.vstack([earlier, later[: head_rows(earlier.shape[1]) - len(earlier)]])


@dataclass(frozen=True)
class PartitionDecoder:
    """Turns a raw partition into numbers. `blocks` reads the selected columns of one."""

    reader: TableReader
    blocks: Callable[[Sheet, Selection, Any, int], Iterator[Piece]]

    def with_table(self, table: TableSummary) -> PartitionDecoder:
        (reader := copy(self.reader)).table = table
        return replace(self, reader=reader)

    def _pieces(self, partition: Any, first_row: int) -> Iterator[Piece]:
        selection = self.reader.selection
        return map(selection.split, self.blocks(self.reader.sheet, selection, partition, first_row))

    def summary(self, partition: Any, first_row: int) -> PartitionSummary:
        table, whole, leaves_rows_out = deepcopy(self.reader.table), True, False
        times, head = np.full((2, table.count), np.nan), np.empty((0, table.count))
        for piece in self.with_table(table)._pieces(partition, first_row):
            row = first_row + table.n_rows
            table.add(piece)
            head = _head(head, piece.features)
            if piece.weights is not None:
                refuse_missing(piece.weights, "weight", self.reader.sheet.title, row)
                leaves_rows_out |= not piece.weights.all()
            if piece.labels is not None:
                labels = piece.labels[~np.isnan(piece.labels)]
                whole &= are_whole(labels)
                leaves_rows_out |= len(labels) < len(piece.labels)
            dates = piece.features[:, table.dates]
            dates[dates % SECONDS_IN_DAY == 0] = np.nan
            times[:, table.dates] = _extremes(np.vstack([times[:, table.dates], dates]))
        return PartitionSummary(table, whole, times, leaves_rows_out, head)

    def __call__(self, partition: Any, first_row: int) -> Piece:
        """A partition's rows, with the codes that the table's vocabularies give to its text."""
        table, pieces = self.reader.table, list(self._pieces(partition, first_row))
        for piece in pieces:
            table.recode(piece)
        columns = zip(*((p.features, p.labels, p.weights) for p in pieces), strict=True)
        features, labels, weights = (None if c[0] is None else np.concatenate(c) for c in columns)
        return Piece(features, labels, weights)


@dataclass(frozen=True)
class RemoteTable:
    """A table's partitions, their numbers of rows, and how a worker decodes one."""

    raw: RawPartitions
    lengths: list[int]
    decoder: PartitionDecoder

    def summary(self, executor: ClusterExecutor) -> PartitionSummary:
        return self.raw.fold(executor, self.decoder.summary, PartitionSummary.merge, self.lengths)

    def partitions(self, table: TableSummary) -> Partitions:
        """The partitions as `Piece`s with the codes of `table`."""
        row_bytes = CELL_BYTES * len(self.decoder.reader.selection.columns)
        return Partitions(self.raw, self.lengths, row_bytes, self.decoder.with_table(table))


def parquet_table(
    request: ReadRequest, files: list[FilePart], executor: ClusterExecutor, context: ReadContext
) -> RemoteTable | None:
    """Parquet files, with a partition for each row group. None unless the workers can read all."""
    if not all(map(is_parquet, (files[0], files[-1]))):
        return None
    files = [replace(f, location=f.location.absolute()) for f in files]
    probe = partial(_sizes, files[0], files[-1])
    if any(sizes != probe() for sizes in executor.on_each_worker(probe)):
        return None
    groups = []  # for each: where the sheet has it, and its rows
    for number, lengths in enumerate(executor.map(_row_groups, files)):
        if lengths is None:
            return None
        starts = number * PART_STRIDE + np.cumsum([0, *lengths])
        groups += [pair for pair in zip(starts.tolist(), lengths, strict=False) if pair[1]]
    if not groups:
        return None
    memory = min(executor.on_each_worker(partial(task_memory, READER_MEMORY)))
    sheet = open_table(request, files, replace(_WORKER_CONTEXT, memory=memory))
    reader = TableReader(request, sheet, context)
    raw = RawPartitions(len(groups), groups.__getitem__)
    return RemoteTable(
        raw, [count for _, count in groups], PartitionDecoder(reader, _blocks_of_group)
    )


def _sizes(*files: FilePart) -> list[int] | None:
    try:
        return [file.location.stat().st_size for file in files]
    except OSError:
        return None


def _row_groups(file: FilePart) -> list[int] | None:
    """The length of each row group. None for a faulty file, which the local reader explains."""
    pa = arrow()
    from pyarrow.parquet import read_metadata

    try:
        metadata = read_metadata(file.location)
    except pa.ArrowException:
        return None
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def _blocks_of_group(
    sheet: Sheet, selection: Selection, group: tuple[int, int], first_row: int
) -> Iterator[Piece]:
    start, left = group
    for block in sheet.blocks(selection, start):
        yield block
        if (left := left - len(block.features)) <= 0:
            return


class _FrameTypes(NamedTuple):
    """What some partitions of a DataFrame show of its columns' types."""

    lengths: list[int]
    kinds: list[set[Kind | None]]  # by column, those of the partitions that have a value in it
    types: list[Kind | None]  # by column, what the first partition's type says
    strings: list[list[str]]  # by column, the first cells of partitions where it holds strings
    # By column of dates: whether the day comes first, or else why that cannot be told.
    orders: dict[int, bool | ValueError]
    years: list[set[int]]  # by column, the years that are written with two digits

    def merge(self, other: _FrameTypes) -> _FrameTypes:
        told = {column: order for column, order in self.orders.items() if isinstance(order, bool)}
        kinds = [ours | theirs for ours, theirs in zip(self.kinds, other.kinds, strict=True)]
        strings = zip(self.strings, other.strings, strict=True)
        return _FrameTypes(
            self.lengths + other.lengths,
            kinds,
            self.types if any(self.lengths) else other.types,
            [(ours + theirs)[:JUDGED_VALUES] for ours, theirs in strings],
            self.orders | other.orders | told,
            [ours | theirs for ours, theirs in zip(self.years, other.years, strict=True)],
        )

    def kind(self, column: int) -> Kind | None:
        """Where partitions disagree, their strings are judged together, as one frame's are."""
        kinds = self.kinds[column] - {None}
        if len(kinds) < 2:
            return next(iter(kinds), self.types[column])
        kind = kind_of_strings(self.strings[column])
        return kind if kind in kinds else Kind.TEXT


def _frame_types(title: str, frame: Any, first_row: int) -> _FrameTypes:
    sheet, request = PandasSheet(title, frame), ReadRequest(DataFile(title), labelled=False)
    columns, orders = range(sheet.count), dict[int, bool | ValueError]()
    kinds = [None if sheet.is_empty(column) else sheet.kind(column) for column in columns]
    years = [set[int]() for _ in columns]
    for column in (column for column, kind in enumerate(kinds) if kind is Kind.DATE):
        if sheet.is_spelled(column):
            (years[column],) = short_years(sheet.cells([column]), 1, _WORKER_CONTEXT)
        try:
            if (order := settle_day_first(request, sheet, [column], _WORKER_CONTEXT)) is not None:
                orders[column] = order
        except ValueError as doubt:
            orders[column] = doubt
    strings = [
        list(islice(sheet.filled_cells(column), JUDGED_VALUES)) if sheet.has_strings(column) else []
        for column in columns
    ]
    types = list(map(sheet.declared_kind, columns))
    return _FrameTypes([len(frame)], [{kind} for kind in kinds], types, strings, orders, years)


class _FrameHeading(Sheet):
    """A DataFrame's columns, without its rows."""

    def __init__(self, title: str, names: list[str] | None, survey: _FrameTypes) -> None:
        super().__init__(title, names, len(survey.kinds))
        self._kinds = list(map(survey.kind, range(self.count)))
        self._clocks = list(map(are_clocks, survey.strings))

    def kind(self, column: int) -> Kind | None:
        return self._kinds[column]

    def holds_clocks(self, column: int) -> bool:
        return self._clocks[column]

    def is_spelled(self, column: int) -> bool:
        return False  # `_frame_types` has looked for the order of day and month.


def frame_table(
    frame: Any, request: ReadRequest, executor: ClusterExecutor, context: ReadContext
) -> RemoteTable | None:
    """A Dask DataFrame, read by its own partitions. None if it is empty."""
    title, raw = request.file.title, RawPartitions.of_dask(frame, executor.client)
    survey = raw.fold(executor, partial(_frame_types, title), _FrameTypes.merge)
    if not (sum(survey.lengths) and survey.kinds):
        return None
    sheet = _FrameHeading(title, PandasSheet(title, empty_chunk(frame)).names, survey)
    orders = [order for c, order in survey.orders.items() if sheet.kind(c) is Kind.DATE]
    day_first = next((order for order in orders if isinstance(order, bool)), None)
    if day_first is None and orders:
        raise ValueError(str(orders[0]))
    request = replace(request, file=DataFile(title, day_first=day_first))
    reader = TableReader(request, sheet, context)
    for place in reader.table.dates if request.earlier is None else ():
        if years := survey.years[column := reader.selection.features[place]]:
            where = f"{title}, {sheet.describe(column)}"
            reader.table.first_years[place] = settle_first_year(years, where)
    return RemoteTable(raw, survey.lengths, PartitionDecoder(reader, _blocks_of_frame))


def _blocks_of_frame(
    sheet: Sheet, selection: Selection, frame: Any, first_row: int
) -> Iterator[Piece]:
    source = FrameSource(PandasSheet(sheet.title, frame), selection, first_row)
    return source.pieces(_WORKER_CONTEXT.piece_size)
