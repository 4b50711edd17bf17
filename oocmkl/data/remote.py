"""Open training data so that it stays where a cluster's workers read it."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from oocmkl.data.calendar_features import WithCalendar, learn_calendar
from oocmkl.data.conversion import is_converted, stored
from oocmkl.data.datafile import DataFile
from oocmkl.data.dataset import Dataset, open_training
from oocmkl.data.encoding import encode, learn, report_near_twins
from oocmkl.data.job import Job
from oocmkl.data.labels import VALUES_AT_ONCE, label_names, refuse_missing
from oocmkl.data.partitions import Partitioned, Partitions, Parts, is_dask
from oocmkl.data.parts import is_array_path, is_list_of_paths, is_pipe, open_parts
from oocmkl.data.readers.frames import is_frame
from oocmkl.data.remote_tables import RemoteTable, are_whole, frame_table, parquet_table
from oocmkl.data.schema import Schema
from oocmkl.data.selection import Request
from oocmkl.data.table import Raw, require_memory_for
from oocmkl.runtime.cluster import active_client, on_each_worker
from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.storage.checkpoint import Workdir
from oocmkl.storage.rows.manifest import COLUMNS, Manifest
from oocmkl.storage.rows.store import MemoryRows, RowStore
from oocmkl.storage.zarr_format import METADATA

if TYPE_CHECKING:
    from distributed import Client

FLOAT64 = np.dtype(float)

# A store's labels are read in about so many parts, at whose edges the blocks of work begin.
LABEL_PARTS = 256


def open_remote(X: Any, labelled: bool, workdir: Workdir | None, job: Job) -> Any:
    """With a cluster, a Dataset for a Dask DataFrame, Parquet files or a converted store.

    It is encoded as by `open_training` with `calendar`, and its labels and weights are read in
    slices. Anything else comes back as it is.
    """
    if (client := active_client()) is None:
        return X
    executor, table = ClusterExecutor(client, job.check), None
    if is_dask(X) and is_frame(X):
        table = frame_table(X, "X", executor, job)
    elif isinstance(X, DataFile | str | os.PathLike) or is_list_of_paths(X):
        file = X if isinstance(X, DataFile) else DataFile(X)
        if is_array_path(file.path):
            return _store(file, client, workdir, job) or X if labelled else X
        if not any(map(is_pipe, file.paths)):
            remarks: list[str] = []  # The usual reader would make them again.
            with open_parts(file, replace(job, report=remarks.append)) as files:
                table = parquet_table(Request(file, labelled), files, executor, job)
            for remark in remarks if table else ():
                job.report(remark)
    return X if table is None else _dataset(table, executor, workdir, job)


def remote_column(column: Any, check: Callable[[], None]) -> Any:
    """With a cluster, a Dask Series as a column that is read in slices. Otherwise as it is."""
    client = active_client()
    if client is None or not is_dask(column) or hasattr(column, "chunks"):
        return column
    if is_frame(column) and len(column.columns) != 1:
        return column
    parts = Parts.of_dask(column, client)
    lengths = parts.fold(ClusterExecutor(client, check), _length, operator.iadd)
    dtype = _values(column._meta, 0).dtype
    partitions = Partitions(parts, lengths, dtype.itemsize, _values)
    return Partitioned(partitions, (sum(lengths),), dtype, dtype.itemsize)


def _length(part: Any, first_row: int) -> list[int]:
    return [len(part)]


def _values(part: Any, first_row: int) -> np.ndarray:
    return np.asarray(part).ravel()


def _dataset(
    remote: RemoteTable, executor: ClusterExecutor, workdir: Workdir | None, job: Job
) -> Dataset:
    table, whole_labels, times = remote.summary(executor)
    reader, n_rows = remote.decoder.reader, table.n_rows
    require_memory_for(table.vocabularies.values(), job.memory, title := reader.sheet.title)
    # These two rows stand for all in the search for times of day.
    raw, saved = Raw(title, MemoryRows(times), table), workdir and workdir.load()
    earlier = Schema.from_json(saved.header["schema"]).layouts[0] if saved else None
    layout = learn(raw, job.report, earlier)
    dated = learn_calendar(encode(raw, layout, lambda remark: None), layout, job)
    if names := label_names(raw):
        report_near_twins(names, f"{title}: the label column", job.report)
    decode = _label_decoder(names, whole_labels)
    unused = [column for column, kept in layout.categories.items() if not kept]
    partitions = remote.partitions(table, unused, decode)

    def column(pick: Callable[[Any], Any], dtype: np.dtype = FLOAT64, *width: int) -> Any:
        return Partitioned(partitions, (n_rows, *width), dtype, 8 * max(width, default=1), pick)

    features = column(operator.attrgetter("features"), FLOAT64, table.count)
    source = encode(replace(raw, source=features), layout, job.report)
    labels = weights = None
    if reader.selection.label is not None:
        labels = column(operator.attrgetter("labels"), decode(np.empty(0)).dtype)
    if reader.selection.weight is not None:
        weights = column(operator.attrgetter("weights"))
    source = WithCalendar(source, dated) if dated.calendar else source
    return Dataset(source, Schema([dated], None, names), labels, weights)


def _label_decoder(names: list[str] | None, whole: bool) -> Callable[[np.ndarray], np.ndarray]:
    if names is not None:
        return partial(_spelled, np.array(names))
    return partial(np.asarray, dtype=np.int64 if whole else float)


def _spelled(names: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return names[codes.astype(np.intp)]


def _store(file: DataFile, client: Client, workdir: Workdir | None, job: Job) -> Dataset | None:
    """The usual reader would decode the labels into a copy that only the caller has."""
    path = Path(str(file.path)).absolute()
    if not (RowStore.is_complete(path) and (path / COLUMNS / "labels").exists()):
        return None
    shared = all(on_each_worker(client, partial(RowStore.is_complete, path), job.check))
    if not (shared and is_converted(store := RowStore(path))):
        return None
    data = open_training(file, labelled=False, calendar=True, workdir=workdir, **vars(job))
    raw, codes = stored(store, file), _mapped_column(path, "labels")
    refuse_missing(codes, "label", raw.title)
    step = min(-(-len(codes) // LABEL_PARTS), VALUES_AT_ONCE)
    starts = range(0, len(codes), step)
    whole = all(are_whole(codes[start : start + step]) for start in starts)
    decode = _label_decoder(names := label_names(raw), whole)
    load = partial(_labels_in_file, str(codes.filename), step, decode)
    dtype, lengths = decode(codes[:0]).dtype, np.diff([*starts, len(codes)])
    partitions = Partitions(Parts(len(starts), load), lengths, dtype.itemsize)
    labels: Any = Partitioned(partitions, codes.shape, dtype, dtype.itemsize)
    weights = None if data.weights is None else _mapped_column(path, "weights")
    return Dataset(data.source, replace(data.schema, text_labels=names), labels, weights)


def _mapped_column(store: Path, name: str) -> np.memmap:
    """Unlike the store's own map, this one knows its file."""
    layout = Manifest.read(store / METADATA).arrays[f"{COLUMNS}/{name}"]
    return np.memmap(layout.file(store / COLUMNS / name), layout.dtype, "r", 0, tuple(layout.shape))


def _labels_in_file(
    path: str, step: int, decode: Callable[[np.ndarray], np.ndarray], number: int
) -> np.ndarray:
    return decode(np.fromfile(path, FLOAT64, step, offset=FLOAT64.itemsize * step * number))
