"""One checksummed file that holds a JSON header and named arrays (docs/internals/formats.md)."""

import json
import math
import os
import struct
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from oocmkl.runtime.budget import SAFE_SHARE, available_memory, format_size
from oocmkl.storage import files
from oocmkl.storage.faults import explained
from oocmkl.storage.files import PathLike

MAGIC = b"\x89OOCMKL\n"
CONTAINER_VERSION = 1
PREAMBLE = struct.Struct("<8sI")  # magic, container version
FOOTER = struct.Struct("<QI8s")  # the directory's length and checksum, magic
ALIGNMENT = 64
ARRAY_KINDS = "biufSUmM"  # no objects, which only pickle could store
# Larger arrays are mapped, so they take no memory and are read-only.
MAP_ABOVE_BYTES = 1 << 20
# The most that is copied at once. More saves calls.
PIECE_BYTES = 1 << 20


class DamagedFile(ValueError):
    """A file is truncated or altered, or is not an archive at all."""


@dataclass(frozen=True)
class Streamed:
    """An array given as consecutive blocks of its rows."""

    shape: Sequence[int]
    dtype: DTypeLike
    blocks: Iterable[np.ndarray]


@dataclass(frozen=True)
class Archive:
    """A file's verified content."""

    version: int
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: dict[str, Any],
    arrays: Mapping[str, np.ndarray | Streamed],
) -> None:
    """Write durably. If anything fails, a file that was at `path` is untouched."""
    files.remove_abandoned(Path(path).parent)
    with files.replacing(Path(path), durable=True) as file:
        file.write(PREAMBLE.pack(MAGIC, CONTAINER_VERSION))
        entries = {name: _write_array(file, name, array) for name, array in arrays.items()}
        content = {"kind": kind, "version": version, "header": header, "arrays": entries}
        directory = files.to_json(content)
        file.write(directory)
        file.write(FOOTER.pack(len(directory), files.crc32c(directory), MAGIC))


def read_archive(
    path: PathLike, kind: str, newest_version: int, *, in_place: bool = False
) -> Archive:
    """Read and verify everything. Nothing that happens to the file later affects the result.

    `in_place` maps large arrays from the file itself, for a caller that soon copies what it keeps.
    """
    with explained(path), Path(path).open("rb") as file:
        directory = _read_directory(file, kind, newest_version)
        entries = directory["arrays"].items()
        arrays = {name: _read_array(file, name, entry, in_place) for name, entry in entries}
    return Archive(directory["version"], directory["header"], arrays)


def _write_array(file: IO[bytes], name: str, array: np.ndarray | Streamed) -> dict[str, Any]:
    if not isinstance(array, Streamed):
        array = np.asarray(array)
        array = Streamed(array.shape, array.dtype, [array])
    shape, dtype = tuple(map(int, array.shape)), np.dtype(array.dtype)
    if dtype.kind not in ARRAY_KINDS:
        raise ValueError(f"Cannot store {name!r} of type {dtype}. Convert it to numbers or text.")
    file.write(bytes(-file.tell() % ALIGNMENT))
    offset = synced = file.tell()
    checksum = 0
    for block in array.blocks:
        if block.shape[1:] != shape[1:]:
            raise ValueError(f"A block of {block.shape} is not part of {name!r}, of {shape}.")
        for piece in _pieces(block, dtype):
            file.write(piece.data)
            checksum = files.crc32c(piece, checksum)
            if file.tell() - synced >= files.SYNC_BYTES:
                files.sync(file)
                synced = file.tell()
    if file.tell() - offset != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"The blocks of {name!r} do not add up to its shape {shape}.")
    return {"dtype": dtype.str, "shape": shape, "offset": offset, "checksum": checksum}


def _pieces(block: np.ndarray, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The bytes of `block` as `dtype` in C order, without a copy of it all."""
    values = block.reshape(-1) if block.flags.c_contiguous else block.flat
    step = max(1, PIECE_BYTES // max(block.itemsize, dtype.itemsize))
    for start in range(0, block.size, step):
        yield files.as_bytes(values[start : start + step].astype(dtype, copy=False))


def _read_directory(file: IO[bytes], kind: str, newest_version: int) -> dict[str, Any]:
    preamble = file.read(PREAMBLE.size)
    if not preamble.startswith(MAGIC):
        raise DamagedFile(f"{file.name} is not an oocmkl {kind} file, or its start is damaged.")
    end = os.fstat(file.fileno()).st_size - FOOTER.size
    if end < PREAMBLE.size:
        raise _damaged(file, "it is truncated")
    _refuse_newer(file, "container", PREAMBLE.unpack(preamble)[1], CONTAINER_VERSION)
    file.seek(end)
    length, checksum, magic = FOOTER.unpack(file.read(FOOTER.size))
    if magic != MAGIC or length > end - PREAMBLE.size:
        raise _damaged(file, "it is truncated, or its end is altered")
    # Mapped, because a damaged length could be as large as the file.
    text = files.map_array(file, [length], np.uint8, offset=end - length)
    if not length or files.crc32c(text) != checksum:
        raise _damaged(file, "its header is altered")
    directory = json.loads(text.tobytes())
    if directory["kind"] != kind:
        raise ValueError(f"{file.name} is a {directory['kind']} file, not a {kind} file.")
    _refuse_newer(file, kind, directory["version"], newest_version)
    return directory


def _read_array(file: IO[bytes], name: str, entry: dict[str, Any], in_place: bool) -> np.ndarray:
    dtype, shape, offset = np.dtype(entry["dtype"]), entry["shape"], entry["offset"]
    size = math.prod(shape) * dtype.itemsize
    inside = min([offset, *shape]) >= 0 and offset + size <= os.fstat(file.fileno()).st_size
    if dtype.kind not in ARRAY_KINDS or not inside:
        raise _damaged(file, f"the array {name!r} is not described correctly")
    if size <= MAP_ABOVE_BYTES:
        array = _loaded(file, offset, size).view(dtype).reshape(shape)
    elif in_place:
        array = files.map_array(file, shape, dtype, offset=offset)
    else:
        array = _private_copy(file, offset, size).view(dtype).reshape(shape)
    if files.crc32c(array) != entry["checksum"]:
        raise _damaged(file, f"the array {name!r} is altered")
    return array


def _loaded(file: IO[bytes], offset: int, size: int) -> np.ndarray:
    """If the file has shrunk meanwhile, the zeros that remain fail the checksum."""
    content = np.zeros(size, np.uint8)
    file.seek(offset)
    file.readinto(content.data)  # type: ignore[attr-defined]
    return content


def _private_copy(file: IO[bytes], offset: int, size: int) -> np.ndarray:
    """Mapped from a temporary file that has no name or, if none can be had, in memory."""
    try:
        with tempfile.TemporaryFile() as copy:
            for start in range(0, size, PIECE_BYTES):
                copy.write(_loaded(file, offset + start, min(PIECE_BYTES, size - start)).data)
            copy.flush()
            return files.map_array(copy, [size], np.uint8)
    except OSError as error:
        if size <= SAFE_SHARE * available_memory():
            return _loaded(file, offset, size)
        raise OSError(
            error.errno,
            f"{file.name} needs {format_size(size)} of memory or of the temporary folder: "
            f"{error.strerror}. Set TMPDIR to a folder with that much free space.",
        ) from error


def _refuse_newer(file: IO[bytes], what: str, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(
            f"{file.name} has {what} version {version}, and this oocmkl reads up to version "
            f"{newest}. Upgrade oocmkl."
        )


def _damaged(file: IO[bytes], fault: str) -> DamagedFile:
    return DamagedFile(f"{file.name} is damaged: {fault}. Restore it from a copy, or make it anew.")
