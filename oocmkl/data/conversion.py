"""Turn a file into rows: in memory if they are few, and otherwise in a row store, resumably."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import numpy as np
import scipy.sparse

from oocmkl.data import text
from oocmkl.data.datafile import DataFile
from oocmkl.data.delimited import DelimitedReader
from oocmkl.data.job import Job
from oocmkl.data.libsvm import LibsvmReader, looks_like_libsvm
from oocmkl.data.parquet import ParquetReader
from oocmkl.data.selection import Request
from oocmkl.data.table import Piece, Raw, StartOver, Table
from oocmkl.runtime.budget import claim
from oocmkl.storage.arrays.sources import batches
from oocmkl.storage.rows.flat import DamagedStore
from oocmkl.storage.rows.manifest import JOURNAL, Manifest
from oocmkl.storage.rows.store import MemoryRows, RowStore, RowWriter

# Of the description that a converted store has in its attributes.
VERSION = 1
# Rows stay in memory up to this share of the budget, which training then goes without, and up to
# this size, above which it pays to keep the conversion for a resumed job.
MEMORY_SHARE, MOST_IN_MEMORY = 1 / 8, 2**25
# Seconds of work that a kill may lose, against the cost of syncing files.
COMMIT_EVERY = 2.0
LIBSVM_SUFFIXES = {".svm", ".libsvm", ".svmlight"}


class Reader(Protocol):
    table: Table

    def pieces(self, start: int) -> Iterator[Piece]:
        """The rows from the start of the file (0), or from the `end` of an earlier piece."""


def convert(
    data: str | os.PathLike[str] | DataFile,
    out: str | os.PathLike[str],
    *,
    labelled: bool = True,
    memory: str | int | None = None,
    n_jobs: int | None = None,
    check: Callable[[], None] = lambda: None,
    progress: Callable[[int], None] | None = None,
    report: Callable[[str], None] = lambda message: None,
) -> Path:
    """Stream a CSV, TSV, LIBSVM or Parquet file into a row store at `out`, and return that path.

    The store trains and predicts as the file does, without being parsed again. After an
    interruption the same call goes on from where it was.

    Parameters
    ----------
    labelled : whether the file has labels.
    memory, n_jobs : as for the estimators.
    check : called between pieces of work; it may raise to stop.
    progress : called with the number of rows written so far.
    report : called with each remark on how the file was read.
    """
    from filelock import FileLock, Timeout

    file, out = data if isinstance(data, DataFile) else DataFile(data), Path(out)
    if is_array_path(Path(file.path)):
        raise ValueError(f"{file.path} is read in place, and needs no conversion.")
    with claim(memory, n_jobs) as resources:
        job = Job(resources.memory, resources.threads, lambda: out, check, report)
        request = Request(file, labelled)
        reader = _reader(request, job)
        out.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(out / ".lock", timeout=0):
                _write(reader, _key(request, reader), out, file, job, progress)
        except Timeout:
            raise OSError(f"Another process is writing {out}. Wait for it to finish.") from None
    return out


def is_array_path(path: Path) -> bool:
    """Whether this is a `.npy` file, a Zarr array or a row store."""
    return path.is_dir() or path.suffix.lower() in (".npy", ".zarr")


def read_file(request: Request, job: Job, share: float) -> Raw:
    """The rows of a file, of which up to `share` of the usual amount may stay in memory."""
    file = request.file
    reader = _reader(request, job)
    key, empty = _key(request, reader), deepcopy(reader.table)
    limit = int(share * min(job.memory * MEMORY_SHARE, MOST_IN_MEMORY))
    if Path(file.path).stat().st_size < 2 * limit and (raw := _collect(reader, file, job, limit)):
        return raw
    reader.table = empty
    out = job.folder() / f"text-{key}"
    if RowStore.is_complete(out) and not _is_sound(out, file, job):
        job.report(f"The converted copy of {file.path} is damaged, and is made again.")
        shutil.rmtree(out)
    return stored(_write(reader, key, out, file, job, None), file)


def _is_sound(out: Path, file: DataFile, job: Job) -> bool:
    """Whether an earlier call's store still matches its checksums, which reading verifies."""
    try:
        for _ in batches(stored(RowStore(out), file).source, job.memory // 4):
            job.check()
    except DamagedStore:
        return False
    return True


def is_converted(source: object) -> TypeGuard[RowStore]:
    return isinstance(source, RowStore) and "table" in source.attributes


def stored(store: RowStore, file: DataFile) -> Raw:
    """The rows of a converted store."""
    _check_version(store.attributes, store.path)
    labels, weights = (
        store.column(name) if name in store.columns else None for name in ("labels", "weights")
    )
    return Raw(str(file.path), store, Table.from_json(store.attributes["table"]), labels, weights)


def _reader(request: Request, job: Job) -> Reader:
    file, path = request.file, Path(request.file.path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file. A pipe can be read only once: save it.")
    with text.open_bytes(file) as stream:
        magic = stream.read(4)
    if file.format == "parquet" or (file.format is None and magic == b"PAR1"):
        return ParquetReader(request, job)
    if magic == b"PK\x03\x04":
        raise ValueError(f"{path} is a spreadsheet or a zip archive. Save or unpack it as CSV.")
    head = text.head(file, job)
    if file.format == "libsvm" or (
        file.format is None and (LIBSVM_SUFFIXES & set(path.suffixes) or looks_like_libsvm(head))
    ):
        return LibsvmReader(request, head, job)
    return DelimitedReader(request, head, job)


def _key(request: Request, reader: Reader) -> str:
    """What a conversion depends on: the file's size and date, the options and the columns."""
    path = Path(request.file.path)
    options = {"path": str(path.resolve()), **request.file.options_to_json()}
    status = path.stat()
    facts = [options, status.st_size, status.st_mtime_ns, request.labelled, reader.table.to_json()]
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]


def _collect(reader: Reader, file: DataFile, job: Job, limit: int) -> Raw | None:
    """All the rows in memory, or None once they take more than `limit` bytes."""
    pieces, size = [], 0
    try:
        for piece in reader.pieces(0):
            job.check()
            reader.table.add(piece)
            reader.table.require_memory(job.memory, str(file.path))
            pieces.append(replace(piece, texts={}))
            entries = piece.features.size * (2 if reader.table.sparse else 1)
            size += 8 * (entries + 2 * piece.features.shape[0])
            if size > limit:
                return None
    except StartOver:
        pieces.clear()
        return _collect(reader, file, job, limit)
    table = reader.table
    _check_rows(table, file)
    blocks = [piece.features for piece in pieces]
    if table.sparse:
        for block in blocks:
            block.resize(block.shape[0], table.count)
    rows = scipy.sparse.vstack(blocks, format="csr") if table.sparse else np.concatenate(blocks)
    columns = {n: np.concatenate([_columns(p)[n] for p in pieces]) for n in _columns(pieces[0])}
    return Raw(str(file.path), MemoryRows(rows), table, **columns)


def _write(
    reader: Reader,
    key: str,
    out: Path,
    file: DataFile,
    job: Job,
    progress: Callable[[int], None] | None,
) -> RowStore:
    """Write the store, or go on with it, or just open it if it is finished."""
    finished = RowStore.is_complete(out)
    earlier = RowStore(out).attributes if finished else _last_commit(out)
    if earlier is not None:
        if earlier.get("key") != key:
            raise FileExistsError(
                f"{out} holds rows from another file, from other options, or from before "
                f"{file.path} changed. Delete it, or choose another folder."
            )
        if finished:
            return RowStore(out)
        _check_version(earlier, out)
    table = reader.table if earlier is None else Table.from_json(earlier["table"])
    writer = RowWriter(out, None if table.sparse else table.count, np.float64, table.sparse)
    if earlier is not None and writer.progress is None:  # its files were lost
        RowStore.remove(out)
        return _write(reader, key, out, file, job, progress)
    reader.table = table

    def description(**more: int) -> dict[str, Any]:
        return {"version": VERSION, "key": key, "table": table.to_json(), **more}

    committed = time.monotonic()
    try:
        for piece in reader.pieces(writer.progress["end"] if writer.progress else 0):
            table.add(piece)
            table.require_memory(job.memory, str(file.path))
            writer.append(piece.features, **_columns(piece))
            if time.monotonic() - committed >= COMMIT_EVERY:
                writer.commit(description(end=piece.end))
                committed = time.monotonic()
            if progress is not None:
                progress(table.n_rows)
            job.check()
    except StartOver:
        RowStore.remove(out)
        return _write(reader, key, out, file, job, progress)
    except ValueError:
        RowStore.remove(out)  # the file has to change, so these rows could never be continued
        raise
    _check_rows(table, file)
    return writer.finish(description(), table.count)


def _last_commit(out: Path) -> dict[str, Any] | None:
    try:
        return Manifest.read(out / JOURNAL).attributes
    except (FileNotFoundError, DamagedStore):
        return None


def _columns(piece: Piece) -> dict[str, np.ndarray]:
    columns = {"labels": piece.labels, "weights": piece.weights}
    return {name: values for name, values in columns.items() if values is not None}


def _check_rows(table: Table, file: DataFile) -> None:
    if table.n_rows == 0:
        raise ValueError(f"{file.path} has no rows.")


def _check_version(attributes: dict[str, Any], path: Path) -> None:
    if attributes["version"] > VERSION:
        raise ValueError(
            f"{path} is a converted table of version {attributes['version']}, and this oocmkl "
            f"reads up to version {VERSION}. Upgrade oocmkl, or convert the file again."
        )
