"""The files that make up one table: those of a folder, a pattern or a list, or a pipe's copy."""

import glob
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import xxhash

from oocmkl.data.datafile import STANDARD_INPUT, DataFile
from oocmkl.data.job import Job
from oocmkl.data.schema import listing
from oocmkl.storage.rows.manifest import DENSE_ARRAY, JOURNAL
from oocmkl.storage.zarr_format import METADATA

# Where a folder has files with these endings, its other files are taken for notes.
DATA_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".arff", ".svm", ".libsvm", ".svmlight"}
# Files that mark a folder as a Zarr array or group, or as a row store, finished or not.
ARRAY_MARKS = (METADATA, ".zarray", ".zgroup", JOURNAL, f"{DENSE_ARRAY}/c", "indptr/c")
# Folders by which a table format keeps the files of earlier versions beside the present ones.
VERSIONED_TABLES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
# A position among all the parts is the part's number times this, plus the position within it.
PART_STRIDE = 2**40
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
PIPE_PREFIX, PIPE_CHUNK = ".piped-", 1 << 20


@dataclass(frozen=True, kw_only=True)
class Part(DataFile):
    """One file to open. Its `path` is what messages call it."""

    location: Path
    # The Hive partition: from folders named key=value inside the path given, and around it.
    keys: Mapping[str, str] = field(default_factory=dict)
    outer_keys: Mapping[str, str] = field(default_factory=dict)
    digest: str | None = None  # of what came through a pipe

    @classmethod
    def of(cls, file: DataFile, location: Path, **more: Any) -> "Part":
        """The file at `location`, with the options of `file`."""
        options = {option.name: getattr(file, option.name) for option in fields(DataFile)}
        options.update({"path": str(location), **more})
        return cls(**options, location=location)

    def identity(self) -> tuple[str, int, int | str]:
        """Its path, size and date, which stay the same while it does."""
        status = self.location.stat()
        if self.digest is not None:
            return STANDARD_INPUT, status.st_size, self.digest
        return str(self.location.resolve()), status.st_size, status.st_mtime_ns


def is_array_path(path: Any) -> bool:
    """Whether this is the one path of a `.npy` file, a Zarr array or a row store."""
    if isinstance(path, tuple):
        return False
    is_marked = any(Path(path, mark).exists() for mark in ARRAY_MARKS)
    return is_marked or Path(path).suffix.lower() in (".npy", ".zarr")


def is_list_of_paths(X: Any) -> bool:
    """Whether X lists files. A list of other text is one column, given by mistake."""
    if not isinstance(X, list | tuple) or not all(isinstance(x, str | os.PathLike) for x in X):
        return False
    return any(
        not isinstance(path, str)
        or os.path.exists(path)  # noqa: PTH110 (`Path.exists` raises on a long text)
        or DATA_SUFFIXES & set(Path(path).suffixes)
        for path in X
    )


def is_pipe(path: Any) -> bool:
    """Whether this is the one path of something that can be read only once."""
    if isinstance(path, tuple):
        return False
    place = Path(path)
    return path == STANDARD_INPUT or (place.exists() and not place.is_file() and not place.is_dir())


@contextmanager
def open_parts(file: DataFile, job: Job) -> Iterator[list[Part]]:
    """The table's files in order. The copies of any pipes last as long as the block."""
    if isinstance(file, Part):
        yield [file]
        return
    with ExitStack() as stack:
        parts: list[Part] = []
        roots = [_root(path) for path in file.paths if not is_pipe(path)]
        root = Path(os.path.commonpath(roots)) if roots else Path()
        for path in file.paths:
            if is_pipe(path):
                parts.append(stack.enter_context(copy_of_pipe(replace(file, path=path), job)))
            else:
                parts += [_partitioned(file, found, root) for found in files_at(path, job.report)]
        yield parts


@contextmanager
def copy_of_pipe(file: DataFile, job: Job) -> Iterator[Part]:
    """Save what comes through a pipe, since a table is read more than once."""
    (path,), folder, digest = file.paths, job.folder(), xxhash.xxh3_128()
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(prefix=PIPE_PREFIX, dir=folder)
    try:
        is_standard = path == STANDARD_INPUT
        with (
            os.fdopen(descriptor, "wb") as copy,
            nullcontext(sys.stdin.buffer) if is_standard else Path(path).open("rb") as pipe,
        ):
            while chunk := pipe.read(PIPE_CHUNK):
                job.check()
                copy.write(chunk)
                digest.update(chunk)
        yield Part.of(file, Path(name), path=file.title, digest=digest.hexdigest())
    finally:
        Path(name).unlink(missing_ok=True)


def files_at(path: str, report: Callable[[str], None]) -> list[Path]:
    """The data files that a path or a glob pattern stands for."""
    if Path(path).exists():
        matches = [Path(path)]
    elif not _is_pattern(path):
        raise FileNotFoundError(f"{path} does not exist.")
    else:  # `Path.glob` would need the pattern's fixed start cut off, and matches hidden files.
        found = map(Path, glob.glob(path, recursive=True))  # noqa: PTH207
        matches = [match for match in found if not _is_hidden(match.name)]
    files: list[Path] = []
    for match in matches:
        if is_array_path(match):
            raise ValueError(f"{match} is an array or a row store, which must be given alone.")
        files += _files_in(match, report) if match.is_dir() else [match]
    if not files:
        raise FileNotFoundError(f"{path} holds or matches no data files.")
    return sorted(set(files), key=_natural_order)


def _files_in(folder: Path, report: Callable[[str], None]) -> list[Path]:
    for mark, name in VERSIONED_TABLES.items():
        if (folder / mark).is_dir():
            raise ValueError(
                f"{folder} is a {name} table, whose files include deleted rows. Export it as "
                "plain Parquet, or pass the list of its present files."
            )
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = [f for f in folders if not (_is_hidden(f) or is_array_path(Path(parent, f)))]
        files += [Path(parent, name) for name in names if not _is_hidden(name)]
    tables = [f for f in files if DATA_SUFFIXES & {suffix.lower() for suffix in f.suffixes[-2:]}]
    if tables and (others := sorted(file.name for file in {*files} - {*tables})):
        report(f"{folder}: files that are not named as tables are left out: {listing(others)}.")
    return tables or files


def _raise(error: OSError) -> None:
    raise error


def _is_hidden(name: str) -> bool:
    """As Hadoop has it: _SUCCESS, _metadata and .part-0.crc are not data."""
    return name.startswith((".", "_")) and "=" not in name


def _is_pattern(path: str) -> bool:
    return re.search(r"[*?[]", path) is not None


def _natural_order(path: Path) -> list[Any]:
    """So that part-2 comes before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", str(path)))]


def _root(path: str) -> Path:
    """The folder that a path names, or else the one that its file or its pattern lies in."""
    root = Path(path).absolute()
    while not root.is_dir():
        root = root.parent
    return root


def _partitioned(file: DataFile, location: Path, root: Path) -> Part:
    folders = location.absolute().parent.parts
    depth = len(root.parts)
    return Part.of(file, location, keys=_keys(folders[depth:]), outer_keys=_keys(folders[:depth]))


def _keys(folders: Sequence[str]) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(key): "" if value == HIVE_NULL else unquote(value)
        for key, sign, value in pairs
        if key and sign
    }
