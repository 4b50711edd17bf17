"""Uncompressed, checksummed Zarr arrays whose chunks are read and written through memory maps."""

import json
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oocmkl.storage import files
from oocmkl.storage.files import PathLike
from oocmkl.storage.zarr_format import CHECKED_CODECS, METADATA, array_metadata, stored_dtype

# More open maps save reopening chunks; Linux allows a process about 65,000 in all.
MAX_OPEN_MAPS = 2048
CHECKSUM_BYTES = 4


def create_array(
    path: PathLike,
    shape: Sequence[int],
    chunks: Sequence[int],
    dtype: DTypeLike,
    attributes: dict[str, Any] | None = None,
) -> None:
    """Write an array's metadata. Chunks that are already in the folder stay."""
    if len(shape) != len(chunks) or min(chunks) < 1:
        raise ValueError(f"Chunks of {tuple(chunks)} do not suit an array of {tuple(shape)}.")
    metadata = array_metadata(shape, chunks, stored_dtype(dtype), CHECKED_CODECS, attributes)
    Path(path).mkdir(parents=True, exist_ok=True)
    files.write_json(Path(path, METADATA), metadata, durable=True)


class Chunks:
    """The chunks of an array made by `create_array`, shared by any threads and processes.

    Every chunk has the full shape `chunks`: those at the array's edge are padded.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        try:
            metadata = json.loads((self.path / METADATA).read_bytes())
            self.shape: tuple[int, ...] = tuple(metadata["shape"])
            grid = metadata["chunk_grid"]["configuration"]
            self.chunks: tuple[int, ...] = tuple(grid["chunk_shape"])
            self.dtype = stored_dtype(metadata["data_type"])
            if metadata["codecs"] != CHECKED_CODECS:
                raise ValueError("its chunks are not plain bytes with a crc32c checksum")
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self.path} is damaged or not an oocmkl array: {error}") from error
        self._chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
        self._lock = threading.Lock()
        self._open: OrderedDict[tuple[int, ...], np.ndarray] = OrderedDict()
        # Which file was verified for each chunk, so that reopening it does not read it all again.
        self._verified: dict[tuple[int, ...], int] = {}
        self._swept = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def read(self, coords: Sequence[int]) -> np.ndarray | None:
        """A read-only map of one chunk, or None if it is missing, truncated or altered."""
        key = tuple(coords)
        with self._lock:
            if key in self._open:
                self._open.move_to_end(key)
                return self._open[key]
        chunk = self._map_verified(key)
        if chunk is not None:
            with self._lock:
                self._open[key] = chunk
                if len(self._open) > MAX_OPEN_MAPS:
                    self._open.popitem(last=False)
        return chunk

    @contextmanager
    def writing(self, coords: Sequence[int]) -> Iterator[np.ndarray]:
        """Give a chunk of zeros to fill in, which others see only if the block succeeds.

        It is not synced: a chunk torn by a power cut fails its checksum and reads as missing.
        """
        key = tuple(coords)
        path = self._file(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not self._swept:
            self._swept = True
            files.remove_abandoned(self.path)
        with files.replacing(path, durable=False, staging=self.path) as file:
            files.reserve(file, self._chunk_bytes + CHECKSUM_BYTES)
            if files.POSIX:
                chunk = files.map_array(file, self.chunks, self.dtype, writable=True)
                yield chunk
                file.seek(self._chunk_bytes)
            else:  # Windows cannot rename a file that is mapped.
                chunk = np.zeros(self.chunks, self.dtype)
                yield chunk
                file.seek(0)
                file.write(chunk.data)
            file.write(_checksum(chunk))
        with self._lock:
            self._open.pop(key, None)

    def _file(self, key: tuple[int, ...]) -> Path:
        return self.path.joinpath("c", *map(str, key))

    def _map_verified(self, key: tuple[int, ...]) -> np.ndarray | None:
        try:
            file = self._file(key).open("rb")
        except FileNotFoundError:
            return None
        with file:
            status = os.fstat(file.fileno())
            if status.st_size != self._chunk_bytes + CHECKSUM_BYTES:
                return None
            chunk = files.map_array(file, self.chunks, self.dtype)
            identity = hash((status.st_ino, status.st_mtime_ns))
            if self._verified.get(key) != identity:
                file.seek(self._chunk_bytes)
                if file.read() != _checksum(chunk):
                    return None
                self._verified[key] = identity
        return chunk


def _checksum(chunk: np.ndarray) -> bytes:
    return files.crc32c(chunk).to_bytes(CHECKSUM_BYTES, "little")
