"""Open training data so that it stays where a cluster's workers read it."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oocmkl.data.conversion import is_converted, stored
from oocmkl.data.datafile import DataFile
from oocmkl.data.dataset import (
    Dataset,
    learn_dataset,
    open_training,
    training_requests,
    with_calendar,
)
from oocmkl.data.encoded import with_leaves
from oocmkl.data.folders import is_array_path
from oocmkl.data.labels import VALUES_AT_ONCE, are_whole, label_decoder, label_names, spans
from oocmkl.data.left_out import leaves_rows_out, recounted, report_unlabelled
from oocmkl.data.partitions import Partitioned, Partitions, RawPartitions
from oocmkl.data.parts import is_list_of_paths, is_pipe, open_parts
from oocmkl.data.preparation import Unprepared
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.frames import is_frame
from oocmkl.data.remote_tables import PartitionDecoder, RemoteTable, frame_table, parquet_table
from oocmkl.data.request import ReadRequest
from oocmkl.data.table import Piece, RawTable, TableSummary, require_memory_for
from oocmkl.runtime.cluster import active_client, is_dask
from oocmkl.runtime.dask_internals import empty_chunk
from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.storage.checkpoint import Workdir
from oocmkl.storage.rows.manifest import COLUMNS, Manifest
from oocmkl.storage.rows.store import MemoryRows, RowStore
from oocmkl.storage.zarr_format import METADATA

FLOAT64 = np.dtype(float)

# A store's labels are read in about so many parts, at whose edges the blocks of work begin.
LABEL_PARTS = 256


def open_remote(
    X: Any, labelled: bool, workdir: Workdir | None, context: ReadContext, weights: Any = None
) -> Any:
    """With a cluster, a Dataset for a Dask DataFrame, Parquet files or a converted store.

    It is encoded as by `open_training` with `calendar`, and its labels and weights are read in
    slices. Anything else comes back as it is. `weights` take the place of the table's own in
    saying which rows play a part in the schema.
    """
    if (client := active_client()) is None:
        return X
    executor, table = ClusterExecutor(client, context.check), None
    if is_dask(X) and is_frame(X):
        (request,) = training_requests(False, workdir, 1)
        table = frame_table(X, request, executor, context)
    elif isinstance(X, DataFile | str | os.PathLike) or is_list_of_paths(X):
        file = X if isinstance(X, DataFile) else DataFile(X)
        if is_array_path(file.path):
            return _open_store(file, executor, workdir, weights, context) or X if labelled else X
        if not any(map(is_pipe, file.paths)):
            remarks: list[str] = []  # The local reader would make them again.
            with open_parts(file, replace(context, report=remarks.append)) as files:
                (request,) = training_requests(labelled, workdir, 1)
                table = parquet_table(replace(request, file=file), files, executor, context)
            for remark in remarks if table else ():
                context.report(remark)
    return X if table is None else _dataset(table, request, executor, weights, context)


def remote_column(column: Any, check: Callable[[], None]) -> Any:
    """With a cluster, a Dask Series as a column that is read in slices. Otherwise as it is."""
    client = active_client()
    if client is None or not is_dask(column) or hasattr(column, "chunks"):
        return column
    if is_frame(column) and len(column.columns) != 1:
        return column
    raw = RawPartitions.of_dask(column, client)
    lengths = raw.fold(ClusterExecutor(client, check), _length, operator.iadd)
    dtype = _values(empty_chunk(column), 0).dtype
    partitions = Partitions(raw, lengths, dtype.itemsize, _values)
    return Partitioned(partitions, (sum(lengths),), dtype, dtype.itemsize)


def _length(partition: Any, first_row: int) -> list[int]:
    return [len(partition)]


def _values(partition: Any, first_row: int) -> np.ndarray:
    return np.asarray(partition).ravel()


class _WeightedSummary(NamedTuple):
    """What some partitions hold once the rows without a label or a weight are left out."""

    table: TableSummary
    n_unlabelled: int
    stand_in: float  # the first label, or NaN

    def merge(self, later: _WeightedSummary) -> _WeightedSummary:
        stand_in = later.stand_in if np.isnan(self.stand_in) else self.stand_in
        n_unlabelled = self.n_unlabelled + later.n_unlabelled
        return _WeightedSummary(self.table.merge(later.table), n_unlabelled, stand_in)


def _weighted_summary(
    decoder: PartitionDecoder, weighted: np.ndarray | None, partition: Any, first_row: int
) -> _WeightedSummary:
    """Summarize one partition. `weighted` has a bit for each row, if the user gave weights."""
    piece = decoder(partition, first_row)
    n_rows = len(piece.features)
    labels = np.zeros(n_rows) if piece.labels is None else piece.labels
    kept = has_label = ~np.isnan(labels)
    if weighted is not None:
        bits = np.unpackbits(weighted[first_row // 8 : (first_row + n_rows) // 8 + 1])
        kept = has_label & (bits[first_row % 8 :][:n_rows] > 0)
    elif piece.weights is not None:
        kept = has_label & (piece.weights != 0)
    table = recounted(decoder.reader.table, [piece.features[kept]])
    return _WeightedSummary(
        table, int(n_rows - has_label.sum()), next(iter(labels[has_label]), np.nan)
    )


def _has_weight(partition: Any, first_row: int) -> list[np.ndarray]:
    return [_values(partition, first_row) != 0]


def _weighted_bits(weights: Any, n_rows: int, executor: ClusterExecutor) -> np.ndarray | None:
    """A bit for each row, set if its weight is not 0. None if that leaves no row out."""
    if weights is None or np.shape(weights) != (n_rows,):
        return None
    if isinstance(weights, Partitioned):  # Only the workers can read them.
        parts = weights.partitions.raw.fold(executor, _has_weight, operator.iadd)
        weighted = np.concatenate(parts)
    else:
        weighted = np.asarray((weights if is_dask(weights) else np.asarray(weights)) != 0)
    return np.packbits(weighted) if leaves_rows_out(weighted, n_rows) else None


def _labels(decode: Callable[[np.ndarray], np.ndarray], stand_in: float, piece: Any) -> np.ndarray:
    return decode(np.where(np.isnan(piece.labels), stand_in, piece.labels))


def _has_label(piece: Any) -> np.ndarray:
    return ~np.isnan(piece.labels)


def _labelled_weights(piece: Piece) -> np.ndarray:
    return _has_label(piece) * (1.0 if piece.weights is None else piece.weights)


def _dataset(
    remote: RemoteTable,
    request: ReadRequest,
    executor: ClusterExecutor,
    weights: Any,
    context: ReadContext,
) -> Dataset:
    """Summarize the table on the workers, and learn its encoding as for a local one."""
    summary, reader = remote.summary(executor), remote.decoder.reader
    table, n_rows, title = summary.table, summary.table.n_rows, reader.sheet.title
    require_memory_for(table.vocabularies.values(), context.memory, title)
    kept, weighted = _WeightedSummary(table, 0, np.nan), _weighted_bits(weights, n_rows, executor)
    if weighted is not None or summary.leaves_rows_out:
        work = partial(_weighted_summary, remote.decoder.with_table(table), weighted)
        kept = remote.raw.fold(executor, work, _WeightedSummary.merge, remote.lengths)
        report_unlabelled(kept.n_unlabelled, n_rows, title, context)

    # Two rows stand for all of them in the search for times of day.
    sample = RawTable(title, MemoryRows(summary.times), table)
    counted = kept.table if kept.table.n_rows else table
    data = with_calendar(learn_dataset([sample], [counted], [request], sample, context), context)
    head = RawTable(title, MemoryRows(summary.head), table)
    data = replace(data, unprepared=[Unprepared(head, counted)])
    partitions = remote.partitions(table)

    def column(pick: Callable[[Piece], Any], dtype: np.dtype = FLOAT64, *width: int) -> Any:
        return Partitioned(partitions, (n_rows, *width), dtype, 8 * max(width, default=1), pick)

    features = column(operator.attrgetter("features"), FLOAT64, table.count)
    labels = weights = has_label = None
    if reader.selection.label is not None:
        decode = label_decoder(data.schema.text_labels, summary.whole_labels)
        labels = column(partial(_labels, decode, kept.stand_in), decode(np.empty(0)).dtype)
    if reader.selection.weight is not None:
        weights = column(operator.attrgetter("weights"))
    if kept.n_unlabelled:
        weights, has_label = column(_labelled_weights), column(_has_label, np.dtype(bool))
    source = with_leaves(data.source, lambda _: features)
    return replace(data, source=source, labels=labels, weights=weights, has_label=has_label)


def _open_store(
    file: DataFile,
    executor: ClusterExecutor,
    workdir: Workdir | None,
    weights: Any,
    context: ReadContext,
) -> Dataset | None:
    """A converted store whose labels the workers decode. None if the local reader must open it.

    That reader would decode the labels into a copy that only this process has.
    """
    path = Path(str(file.path)).absolute()
    if not (RowStore.is_complete(path) and (path / COLUMNS / "labels").exists()):
        return None
    shared = all(executor.on_each_worker(partial(RowStore.is_complete, path)))
    if not (shared and is_converted(store := RowStore(path))):
        return None
    raw, codes = stored(store, file), _mapped_column(path, "labels")
    if any(np.isnan(codes[span]).any() for span in spans(codes)):
        return None  # Their stand-ins and weights are not in the store.
    data = open_training(
        file, labelled=False, calendar=True, workdir=workdir, weights=weights, context=context
    )
    step = min(-(-len(codes) // LABEL_PARTS), VALUES_AT_ONCE)
    starts = range(0, len(codes), step)
    whole = all(are_whole(codes[start : start + step]) for start in starts)
    decode = label_decoder(names := label_names(raw), whole)
    load = partial(_labels_in_file, str(codes.filename), step, decode)
    dtype, lengths = decode(codes[:0]).dtype, np.diff([*starts, len(codes)])
    partitions = Partitions(RawPartitions(len(starts), load), lengths, dtype.itemsize)
    labels: Any = Partitioned(partitions, codes.shape, dtype, dtype.itemsize)
    weights = None if data.weights is None else _mapped_column(path, "weights")
    schema = replace(data.schema, text_labels=names)
    return replace(data, schema=schema, labels=labels, weights=weights)


def _mapped_column(store: Path, name: str) -> np.memmap:
    """A column of a store as a map that knows its file, which `RowStore.column` does not."""
    layout = Manifest.read(store / METADATA).arrays[f"{COLUMNS}/{name}"]
    return np.memmap(layout.file(store / COLUMNS / name), layout.dtype, "r", 0, tuple(layout.shape))


def _labels_in_file(
    path: str, step: int, decode: Callable[[np.ndarray], np.ndarray], number: int
) -> np.ndarray:
    return decode(np.fromfile(path, FLOAT64, step, offset=FLOAT64.itemsize * step * number))
