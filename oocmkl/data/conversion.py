"""Turn a file into rows: in memory if they are few, and otherwise in a row store, resumably."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import numpy as np
import scipy.sparse

from oocmkl.data.datafile import DataFile
from oocmkl.data.folders import is_array_path
from oocmkl.data.parts import PIPE_PREFIX, FilePart, is_pipe, open_parts
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.formats import open_reader
from oocmkl.data.request import ReadRequest
from oocmkl.data.table import Piece, RawTable, StartOver, TableSummary
from oocmkl.migrations.reading import ReadingRules
from oocmkl.runtime.budget import claim
from oocmkl.storage.arrays.sources import batches
from oocmkl.storage.faults import explained
from oocmkl.storage.files import try_lock
from oocmkl.storage.rows.flat import DamagedStore
from oocmkl.storage.rows.manifest import JOURNAL, Manifest
from oocmkl.storage.rows.store import MemoryRows, RowStore, RowWriter

# The format version of the description in a converted store's attributes. Version 2 added the
# hashes of uncounted text, and a store that has none is written as version 1.
VERSION = 2
# Rows stay in memory up to this share of the budget, which training then goes without, and up to
# this size, above which it pays to keep the conversion for a resumed job.
MEMORY_SHARE, MOST_IN_MEMORY = 1 / 8, 2**25
# Seconds of work that a kill may lose, against the cost of syncing files.
COMMIT_EVERY = 2.0


class PieceReader(Protocol):
    """Reads a file a piece at a time. `table` describes its columns."""

    table: TableSummary

    def pieces(self, start: int) -> Iterator[Piece]:
        """The rows from the start of the file (0), or from the `end` of an earlier piece."""


def convert(
    data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | DataFile,
    out: str | os.PathLike[str],
    *,
    labelled: bool = True,
    memory: str | int | None = None,
    n_jobs: int | None = None,
    check: Callable[[], None] = lambda: None,
    progress: Callable[[int], None] | None = None,
    report: Callable[[str], None] = lambda message: None,
) -> Path:
    """Stream CSV, TSV, LIBSVM, Parquet or ARFF data into a row store at `out`, and return `out`.

    The store trains and predicts as the file does, without being parsed again. After an
    interruption the same call goes on from where it was.

    Parameters
    ----------
    data : a file, a folder, a glob pattern, a list of those, or a `DataFile`.
    labelled : whether the file has labels.
    memory, n_jobs : as for the estimators.
    check : called between pieces of work; it may raise to stop.
    progress : called with the number of rows written so far.
    report : called with each remark on how the file was read.
    """
    file, out = data if isinstance(data, DataFile) else DataFile(data), Path(out)
    if is_array_path(file.path):
        raise ValueError(f"{file.path} is read in place, and needs no conversion.")
    with explained(out), claim(memory, n_jobs) as resources:
        context = ReadContext(resources.memory, resources.threads, lambda: out, check, report)
        with open_parts(file, context) as parts:
            reader, key = _reader_for_store(ReadRequest(file, labelled), parts, out, context)
            out.mkdir(parents=True, exist_ok=True)
            if (lock := try_lock(out / ".lock")) is None:
                raise OSError(f"Another process is writing {out}. Wait for it to finish.")
            try:
                _read_into_store(reader, key, out, file, context, progress)
            finally:
                lock.release()
    return out


def _reader_for_store(
    request: ReadRequest, parts: list[FilePart], out: Path, context: ReadContext
) -> tuple[PieceReader, str]:
    """A reader and its key. A store that an earlier release began keeps that release's rules."""
    description = _description_in(out) or {}
    for rules in ReadingRules.of_store(description):
        with suppress(ValueError):  # If the file is another, it raises its own error below.
            remarks: list[str] = []
            held = replace(context, report=remarks.append)
            reader = open_reader(replace(request, earlier=rules), parts, held)
            if (key := _key(request, parts, reader)) == description.get("key"):
                for remark in remarks:
                    context.report(remark)
                return reader, key
    reader = open_reader(request, parts, context)
    return reader, _key(request, parts, reader)


def read_file(request: ReadRequest, context: ReadContext, share: float) -> RawTable:
    """Read a file into memory if it is small, and otherwise into a store.

    `share` is this file's part of the memory for rows, which several views divide.
    """
    file = request.file
    if not isinstance(file, FilePart) and any(map(is_pipe, file.paths)):
        for left_by_a_kill in context.folder().glob(f"{PIPE_PREFIX}*"):
            left_by_a_kill.unlink()
    with open_parts(file, context) as parts:
        reader = open_reader(request, parts, context)
        key, empty = _key(request, parts, reader), deepcopy(reader.table)
        limit = int(share * min(context.memory * MEMORY_SHARE, MOST_IN_MEMORY))
        size = sum(part.location.stat().st_size for part in parts)
        cells = (getattr(reader, "n_rows", None) or 0) * reader.table.count
        may_fit = size < 2 * limit and 8 * cells <= limit
        if may_fit and (raw := _read_into_memory(reader, file, context, limit)):
            return raw
        reader.table = empty
        out = context.folder() / f"text-{key}"
        if RowStore.is_complete(out) and not _is_sound(out, file, context):
            context.report(f"The converted copy of {file.title} is damaged, and is made again.")
            shutil.rmtree(out)
        elif out.exists() and not RowStore.is_complete(out) and not (out / JOURNAL).exists():
            shutil.rmtree(out)  # Its description is lost.
        return stored(_read_into_store(reader, key, out, file, context, None), file)


def _is_sound(out: Path, file: DataFile, context: ReadContext) -> bool:
    """Whether an earlier call's store still matches its checksums, which reading verifies."""
    try:
        for _ in batches(stored(RowStore(out), file).source, context.memory // 4):
            context.check()
    except DamagedStore:
        return False
    return True


def is_converted(source: object) -> TypeGuard[RowStore]:
    return isinstance(source, RowStore) and "table" in source.attributes


def stored(store: RowStore, file: DataFile) -> RawTable:
    """The rows of a converted store."""
    _check_version(store.attributes, store.path)
    labels, weights = (
        store.column(name) if name in store.columns else None for name in ("labels", "weights")
    )
    return RawTable(file.title, store, _table_in(store.attributes), labels, weights)


def _table_in(description: dict[str, Any]) -> TableSummary:
    """The summary in a store's description."""
    table = TableSummary.from_json(description["table"])
    return replace(
        table,
        lacks_hashes=table.has_uncounted
        and description.get("unhashed", description["version"] < 2),
        day_first=description.get("day_first"),
        reading=description.get("reading", 1),
        first_years=dict(description.get("first_years", ())),
        clocks=description.get("clocks", []),
    )


def _key(request: ReadRequest, parts: list[FilePart], reader: PieceReader) -> str:
    """What a conversion depends on: each file's size and date, the options and the columns."""
    (path, size, date), *others = (part.identity() for part in parts)
    options = {"path": path, **request.file.options_to_json()}
    facts = [options, size, date, request.labelled, reader.table.to_json(), *others]
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]


def _read_into_memory(
    reader: PieceReader, file: DataFile, context: ReadContext, limit: int
) -> RawTable | None:
    """All the rows in memory, or None once they take more than `limit` bytes."""
    pieces, size = [], 0
    try:
        for piece in reader.table.add_each(reader.pieces(0), file.title, context):
            pieces.append(replace(piece, texts={}))
            entries = piece.features.size * (2 if reader.table.sparse else 1)
            size += 8 * (entries + 2 * piece.features.shape[0])
            if size > limit:
                return None
    except StartOver:
        pieces.clear()
        return _read_into_memory(reader, file, context, limit)
    table = reader.table
    _check_rows(table, file)
    blocks = [piece.features for piece in pieces]
    if table.sparse:
        for block in blocks:
            block.resize(block.shape[0], table.count)
    rows = scipy.sparse.vstack(blocks, format="csr") if table.sparse else np.concatenate(blocks)
    columns = {
        n: np.concatenate([_labels_and_weights(p)[n] for p in pieces])
        for n in _labels_and_weights(pieces[0])
    }
    return RawTable(file.title, MemoryRows(rows), table, **columns)


def _read_into_store(
    reader: PieceReader,
    key: str,
    out: Path,
    file: DataFile,
    context: ReadContext,
    progress: Callable[[int], None] | None,
) -> RowStore:
    """Write the store, or go on with it, or just open it if it is finished."""
    finished = RowStore.is_complete(out)
    saved = _description_in(out)
    if saved is not None:
        if saved.get("key") != key:
            raise FileExistsError(
                f"{out} holds rows from another file, from other options, or from before "
                f"{file.title} changed. Delete it, or choose another folder."
            )
        if finished:
            return RowStore(out)
        _check_version(saved, out)
    table = reader.table if saved is None else _table_in(saved)
    # A temporary store needs syncing only to keep a large one from filling the page cache.
    unsynced = context.memory if context.is_temporary else 0
    writer = RowWriter(
        out, None if table.sparse else table.count, np.float64, table.sparse, unsynced
    )
    if saved is not None and writer.progress is None:  # its files were lost
        RowStore.remove(out)
        return _read_into_store(reader, key, out, file, context, progress)
    reader.table = table

    def description(**more: int) -> dict[str, Any]:
        # Beside the table, whose reader in version 0.1 takes no key that it does not know.
        added = {
            "day_first": table.day_first,
            "reading": None if table.reading == 1 else table.reading,
            "first_years": list(table.first_years.items()) or None,
            "clocks": table.clocks or None,
            "unhashed": table.lacks_hashes or None,
        }
        beside = {name: value for name, value in added.items() if value is not None}
        version = VERSION if table.has_uncounted else 1
        return {"version": version, "key": key, "table": table.to_json(), **beside, **more}

    committed = time.monotonic()
    start = writer.progress["end"] if writer.progress else 0
    try:
        for piece in table.add_each(reader.pieces(start), file.title, context):
            writer.append(piece.features, **_labels_and_weights(piece))
            if not context.is_temporary and time.monotonic() - committed >= COMMIT_EVERY:
                writer.commit(description(end=piece.end))
                committed = time.monotonic()
            if progress is not None:
                progress(table.n_rows)
    except StartOver:
        RowStore.remove(out)
        return _read_into_store(reader, key, out, file, context, progress)
    except ValueError:
        RowStore.remove(out)  # the file has to change, so these rows could never be continued
        raise
    _check_rows(table, file)
    return writer.finish(description(), table.count)


def _description_in(out: Path) -> dict[str, Any] | None:
    """The description of the store in a folder, finished or not. None if there is no store."""
    return RowStore(out).attributes if RowStore.is_complete(out) else _last_commit(out)


def _last_commit(out: Path) -> dict[str, Any] | None:
    try:
        return Manifest.read(out / JOURNAL).attributes
    except (FileNotFoundError, DamagedStore):
        return None


def _labels_and_weights(piece: Piece) -> dict[str, np.ndarray]:
    columns = {"labels": piece.labels, "weights": piece.weights}
    return {name: values for name, values in columns.items() if values is not None}


def _check_rows(table: TableSummary, file: DataFile) -> None:
    if table.n_rows == 0:
        raise ValueError(f"{file.title} has no rows.")


def _check_version(attributes: dict[str, Any], path: Path) -> None:
    if attributes["version"] > VERSION:
        raise ValueError(
            f"{path} is a converted table of version {attributes['version']}, and this oocmkl "
            f"reads up to version {VERSION}. Upgrade oocmkl, or convert the file again."
        )
