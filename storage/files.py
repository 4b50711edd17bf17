"""File operations that every store needs: maps, reserved space, checksums and atomic writes."""

import ctypes
import functools
import json
import math
import mmap
import os
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import google_crc32c
import numpy as np
from numpy.typing import DTypeLike

PathLike: TypeAlias = str | os.PathLike[str]

POSIX = os.name == "posix"
TEMPORARY_PATTERN = ".*.oocmkl-tmp"
# Dirty data that a writer lets build up. More saves syncs; less keeps each one short, so that
# Ctrl-C is answered.
SYNC_BYTES = 64 << 20


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The bytes of `array` in C order: a view if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def crc32c(data: np.ndarray | bytes, start: int = 0) -> int:
    """The checksum of `data`, continuing from the checksum `start` of what came before."""
    return google_crc32c.extend(start, data if isinstance(data, bytes) else as_bytes(data))


def to_json(value: Any) -> bytes:
    """JSON in which NumPy numbers and arrays are written as plain ones."""
    return json.dumps(value, default=_plain).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be stored as JSON.")


def map_array(
    file: IO[bytes],
    shape: Sequence[int],
    dtype: DTypeLike,
    *,
    offset: int = 0,
    writable: bool = False,
    read_ahead: bool = True,
) -> np.ndarray:
    """Map part of an open file, which must be long enough. The map outlives `file`."""
    count = math.prod(shape)
    if count == 0:
        return np.empty(shape, dtype)
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    length = skipped + count * np.dtype(dtype).itemsize
    buffer = _map(file.fileno(), offset - skipped, length, writable)
    if POSIX and not read_ahead:
        start = np.frombuffer(buffer, np.uint8).ctypes.data
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_RANDOM)
    return np.frombuffer(buffer, dtype, count, skipped).reshape(shape)


def _map(descriptor: int, offset: int, length: int, writable: bool) -> memoryview:
    if not POSIX:
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        return memoryview(mmap.mmap(descriptor, length, access=access, offset=offset))
    # Before Python 3.13 the mmap module holds a descriptor for each map, and a process often
    # has only 256 or 1,024 of those.
    libc = _libc()
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    address = libc.mmap(None, length, protection, mmap.MAP_SHARED, descriptor, offset)
    if address == ctypes.c_void_p(-1).value:
        code = ctypes.get_errno()
        raise OSError(code, f"Cannot map {length:,} bytes of a file: {os.strerror(code)}")
    return np.asarray(_Mapping(address, length, writable)).data


class _Mapping:
    """Owns a mapped range, and unmaps it when the last array over it is gone."""

    def __init__(self, address: int, length: int, writable: bool) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not writable),
            "shape": (length,),
            "typestr": "|u1",
        }
        # Not at exit, when a daemon thread may still be reading.
        weakref.finalize(self, _libc().munmap, address, length).atexit = False


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = [pointer, size, number, number, number, ctypes.c_int64]
    libc.mmap.restype = pointer
    libc.munmap.argtypes = [pointer, size]
    return libc


def reserve(file: IO[bytes], size: int) -> None:
    """Fill a new file with `size` zeros that really have disk space.

    Writing through a map to a file with holes kills the process when the disk is full.
    """
    if size and hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
        return
    zeros = bytes(min(size, 1 << 20))
    for written in range(0, size, 1 << 20):
        file.write(zeros[: size - written])
    file.flush()


def sync(file: IO[bytes]) -> None:
    """Wait until what was written to `file` is on disk."""
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Wait until the names in `folder` are on disk, where the system can."""
    if POSIX:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path, *, durable: bool, staging: Path | None = None) -> Iterator[IO[bytes]]:
    """Open a temporary file that becomes `path` if the block succeeds, and is removed if not.

    It lies beside `path`, or in the folder `staging` on the same disk.
    """
    temporary = (staging or path.parent) / TEMPORARY_PATTERN.replace("*", uuid.uuid4().hex)
    try:
        with temporary.open("x+b") as file:
            yield file
            if durable:
                sync(file)
        temporary.replace(path)
    except BaseException as error:
        temporary.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)  # the name that the user knows
        raise
    if durable:
        sync_folder(path.parent)


def write_json(path: Path, value: Any, *, durable: bool) -> None:
    """Replace `path` atomically."""
    with replacing(path, durable=durable) as file:
        file.write(to_json(value))
