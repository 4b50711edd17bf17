"""File operations that every store needs: maps, reserved space, checksums and atomic writes."""

import ctypes
import errno
import functools
import json
import math
import mmap
import os
import sys
import time
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import google_crc32c
import numpy as np
from numpy.typing import DTypeLike

from oocmkl.storage.faults import explain, explained

if sys.platform != "win32":
    import fcntl

PathLike: TypeAlias = str | os.PathLike[str]

POSIX = os.name == "posix"
TEMPORARY_PATTERN = ".*.oocmkl-tmp"
# Dirty data that a writer lets build up. More saves syncs; less keeps each one short, so that
# Ctrl-C is answered.
SYNC_BYTES = 64 << 20
# A temporary file this old has lost its writer. Less frees disk sooner, but may hit a slow one.
ABANDONED_SECONDS = 3600
# How network and FUSE mounts say that they lack an operation.
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}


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
    try:
        buffer = _map(file.fileno(), offset - skipped, length, writable)
    except OSError as error:
        raise explain(error, file.name if isinstance(file.name, str) else None) from None
    if POSIX and not read_ahead:
        start = np.frombuffer(buffer, np.uint8).ctypes.data
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_RANDOM)
    return np.frombuffer(buffer, dtype, count, skipped).reshape(shape)


def is_mapped(array: Any) -> bool:
    """Whether the array is a view of one of NumPy's memory maps."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def prefetch_rows(array: np.ndarray, rows: np.ndarray) -> None:
    """Ask the system to start reading these rows of a mapped array, and nothing around them."""
    size, first = array.strides[0], array.ctypes.data
    for start in (first + rows * size).tolist() if POSIX else ():
        skipped = start % mmap.PAGESIZE
        span = ctypes.c_void_p(start - skipped), ctypes.c_size_t(skipped + size)
        _libc().madvise(*span, mmap.MADV_WILLNEED)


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
        raise OSError(code, os.strerror(code))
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


@contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def reserve(file: IO[bytes], size: int) -> None:
    """Fill a new file with `size` zeros that really have disk space.

    Writing through a map to a file with holes kills the process when the disk is full.
    """
    if size and hasattr(os, "posix_fallocate"):
        with _if_supported():
            os.posix_fallocate(file.fileno(), 0, size)
            return
    zeros = bytes(min(size, 1 << 20))
    for written in range(0, size, 1 << 20):
        file.write(zeros[: size - written])
    file.flush()


def _sync_descriptor(descriptor: int) -> None:
    # On macOS, fsync leaves the data in the drive's cache. Not all of its file systems can do more.
    if POSIX and (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        with _if_supported():
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def sync(file: IO[bytes]) -> None:
    """Wait until what was written to `file` is on disk."""
    file.flush()
    with _if_supported():
        _sync_descriptor(file.fileno())


def sync_folder(folder: Path) -> None:
    """Wait until the names in `folder` are on disk, where the system can."""
    # Windows cannot open a folder, nor can others one that may be written but not listed.
    with explained(folder), _if_supported(), suppress(PermissionError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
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
        with suppress(OSError):  # It may never have been made.
            temporary.unlink()
        if isinstance(error, OSError):
            if error.filename == str(temporary):  # Give the name that the user knows.
                error.filename = str(path)
                del error.filename2
            explain(error, path)
        raise
    if durable:
        sync_folder(path.parent)


def remove_abandoned(folder: Path) -> None:
    """Delete the temporary files of `replacing` that killed writers left."""
    with suppress(OSError):  # Writing will tell what is wrong with the folder.
        for temporary in folder.glob(TEMPORARY_PATTERN):
            with suppress(OSError):  # another user's, or its writer has just finished
                if time.time() - temporary.stat().st_mtime > ABANDONED_SECONDS:
                    temporary.unlink()


def try_lock(path: Path, seconds: float = 0) -> Any:
    """The lock at `path`, now held, or None if someone else keeps it for this long.

    It excludes other threads as well as other processes, and dies with its holder.
    """
    import filelock

    lock = filelock.FileLock(path, thread_local=False)
    try:
        with explained(path):
            lock.acquire(timeout=seconds, poll_interval=seconds / 10)
    except filelock.Timeout:
        return None
    return lock


def is_locked(path: Path, seconds: float = 0) -> bool:
    """Whether someone holds the lock at `path`. On POSIX, finding out needs no write access.

    Elsewhere it takes the lock, and waits `seconds` in case another caller is doing the same.
    """
    if not POSIX:
        if (lock := try_lock(path, seconds)) is not None:
            lock.release()
        return lock is None
    # Where the file system has no locks, filelock keeps the file only while it is held.
    with explained(path), _if_supported(), suppress(BlockingIOError):
        with suppress(FileNotFoundError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return False
    return True


def write_json(path: Path, value: Any, *, durable: bool) -> None:
    """Replace `path` atomically."""
    with replacing(path, durable=durable) as file:
        file.write(to_json(value))
