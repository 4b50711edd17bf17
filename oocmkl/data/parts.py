"""The files that make up one table: those of a folder, a pattern or a list, or a pipe's copy."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import xxhash

from oocmkl.data.datafile import STANDARD_INPUT, DataFile
from oocmkl.data.folders import DATA_SUFFIXES, table_files
from oocmkl.data.read_context import ReadContext

# A position among all the parts is the part's number times this, plus the position within it.
PART_STRIDE = 2**40
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
PIPE_PREFIX, PIPE_CHUNK = ".piped-", 1 << 20


@dataclass(frozen=True, kw_only=True)
class FilePart(DataFile):
    """One file of a table. It lies at `location`, and `path` is its name in messages."""

    location: Path
    # The Hive partition: from folders named key=value inside the path given, and around it.
    keys: Mapping[str, str] = field(default_factory=dict)
    outer_keys: Mapping[str, str] = field(default_factory=dict)
    digest: str | None = None  # of what came through a pipe
    is_frame: bool = False  # a copy of an object in Python, to which no option of files applies

    @classmethod
    def of(cls, file: DataFile, location: Path, **more: Any) -> "FilePart":
        """The file at `location`, with the options of `file`."""
        options = {option.name: getattr(file, option.name) for option in fields(DataFile)}
        options.update({"path": str(location), **more})
        return cls(**options, location=location)

    def identity(self) -> tuple[str, int, int | str]:
        """The file's path, size and date, or a digest for a pipe. They change when it does."""
        status = self.location.stat()
        if self.digest is not None:
            return STANDARD_INPUT, status.st_size, self.digest
        return str(self.location.resolve()), status.st_size, status.st_mtime_ns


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
def open_parts(file: DataFile, context: ReadContext) -> Iterator[list[FilePart]]:
    """The table's files in order. The copies of any pipes last as long as the block."""
    if isinstance(file, FilePart):
        yield [file]
        return
    with ExitStack() as stack:
        parts: list[FilePart] = []
        files = table_files([path for path in file.paths if not is_pipe(path)], context.report)
        root = Path(os.path.commonpath(list(map(_root, files)))) if files else Path()
        for path in dict.fromkeys(file.paths):
            if is_pipe(path):
                parts.append(stack.enter_context(copy_of_pipe(replace(file, path=path), context)))
            else:
                parts += [_partitioned(file, location, root) for location in files.get(path, ())]
        yield parts


@contextmanager
def copy_of_pipe(file: DataFile, context: ReadContext) -> Iterator[FilePart]:
    """Save what comes through a pipe, since a table is read more than once."""
    (path,), folder, digest = file.paths, context.folder(), xxhash.xxh3_128()
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(prefix=PIPE_PREFIX, dir=folder)
    try:
        is_standard = path == STANDARD_INPUT
        with (
            os.fdopen(descriptor, "wb") as copy,
            nullcontext(sys.stdin.buffer) if is_standard else Path(path).open("rb") as pipe,
        ):
            while chunk := pipe.read(PIPE_CHUNK):
                context.check()
                copy.write(chunk)
                digest.update(chunk)
        yield FilePart.of(file, Path(name), path=file.title, digest=digest.hexdigest())
    finally:
        Path(name).unlink(missing_ok=True)


def _root(path: str) -> Path:
    """The folder that a path names, or else the one that its file or its pattern lies in."""
    root = Path(path).absolute()
    while not root.is_dir():
        root = root.parent
    return root


def _partitioned(file: DataFile, location: Path, root: Path) -> FilePart:
    folders = location.absolute().parent.parts
    depth = len(root.parts)
    return FilePart.of(
        file, location, keys=_keys(folders[depth:]), outer_keys=_keys(folders[:depth])
    )


def _keys(folders: Sequence[str]) -> dict[str, str]:
    """The Hive partition keys in folder names such as year=2024."""
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(key): "" if value == HIVE_NULL else unquote(value)
        for key, sign, value in pairs
        if key and sign
    }
