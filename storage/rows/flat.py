"""A Zarr array that is one flat file: written by appending, and read through one memory map.

The file is a single Zarr shard whose chunks lie in order with nothing between them. Zarr reads it
a chunk at a time, and NumPy sees one plain array. Checksums would break that array up, so they
are kept in an `ArrayInfo` outside the file.
"""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oocmkl.storage import files
from oocmkl.storage.faults import explained
from oocmkl.storage.rows.read_ahead import wastes_read_ahead
from oocmkl.storage.watch import Watch
from oocmkl.storage.zarr_format import CHECKED_CODECS, METADATA, RAW_CODEC, array_metadata

# The span of one checksum; part of the format.
SEGMENT_BYTES = 2 << 20
CHECKSUM_DIGITS = 8
# What Zarr reads to get one row. Less makes the shard's index longer.
ZARR_CHUNK_BYTES = 4 << 20


class DamagedStore(OSError):
    """A store's files are missing, truncated or altered."""


def damaged(path: Path, fault: str) -> DamagedStore:
    """The error for a fault in one of a store's files."""
    return DamagedStore(
        f"The row store is damaged: {path} {fault}. Delete the store and make it again."
    )


@dataclass(frozen=True)
class ArrayInfo:
    """What a flat file holds. `checksums` is each segment's CRC-32C in hexadecimal, in order."""

    dtype: str
    shape: list[int]
    checksums: str = ""

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.row_bytes

    def file(self, folder: Path) -> Path:
        """Where the values lie in the array's folder."""
        return folder.joinpath("c", *["0"] * len(self.shape))


def append(folder: Path, info: ArrayInfo, rows: np.ndarray) -> ArrayInfo:
    """Write `rows` after those that `info` counts, and return the info that includes them."""
    data = files.as_bytes(rows.astype(info.dtype, order="C", copy=False))
    path, size = info.file(folder), info.nbytes
    if size == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
    with explained(path), path.open("r+b" if size else "wb") as file:
        file.seek(size)
        file.write(data.data)
    shape = [info.shape[0] + len(rows), *info.shape[1:]]
    return replace(info, shape=shape, checksums=_extend_checksums(info, data))


def _extend_checksums(info: ArrayInfo, data: np.ndarray) -> str:
    full, filled = divmod(info.nbytes, SEGMENT_BYTES)
    checksums = [info.checksums[: full * CHECKSUM_DIGITS]]
    if filled:
        partial = int(info.checksums[-CHECKSUM_DIGITS:], 16)
        checksums.append(_hex_checksum(data[: SEGMENT_BYTES - filled], partial))
        data = data[SEGMENT_BYTES - filled :]
    for start in range(0, len(data), SEGMENT_BYTES):
        checksums.append(_hex_checksum(data[start : start + SEGMENT_BYTES]))
    return "".join(checksums)


def _hex_checksum(data: np.ndarray, start: int = 0) -> str:
    return f"{files.crc32c(data, start):0{CHECKSUM_DIGITS}x}"


def sync(folder: Path, info: ArrayInfo) -> None:
    """Wait until the values are on disk."""
    with explained(folder), info.file(folder).open("r+b") as file:
        files.sync(file)


def seal(folder: Path, info: ArrayInfo, durable: bool = True) -> None:
    """Make the file a Zarr shard: pad its last chunk, add the index, and write the metadata."""
    n_rows, *row_shape = info.shape
    n_chunks = max(1, min(n_rows, math.ceil(info.nbytes / ZARR_CHUNK_BYTES)))
    chunk_rows = max(1, math.ceil(n_rows / n_chunks))
    chunk = [chunk_rows, *(max(1, length) for length in row_shape)]
    chunk_bytes = chunk_rows * info.row_bytes
    index = np.full((n_chunks, 2), chunk_bytes, "<u8")  # each chunk's offset and length
    index[:, 0] = np.arange(n_chunks, dtype=np.int64) * chunk_bytes
    with explained(folder), info.file(folder).open("r+b") as file:
        file.truncate(info.nbytes)  # rows that were written but never committed
        file.seek(n_chunks * chunk_bytes)
        file.write(index.data)
        file.write(files.crc32c(index).to_bytes(4, "little"))
        if durable:
            files.sync(file)
    sharding = {
        "chunk_shape": chunk,
        "codecs": [RAW_CODEC],
        "index_codecs": CHECKED_CODECS,
        "index_location": "end",
    }
    codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    shard = [n_chunks * chunk_rows, *chunk[1:]]
    metadata = array_metadata(info.shape, shard, np.dtype(info.dtype), codecs)
    files.write_json(folder / METADATA, metadata, durable=durable)


class FlatArray:
    """A mapped flat file. Call one of the `verify` methods before using rows of `values`.

    Each segment is verified once, when first needed, so that opening a terabyte takes no time.
    """

    def __init__(self, folder: Path, info: ArrayInfo) -> None:
        self._path = info.file(folder)
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            raise damaged(self._path, "is missing") from None
        with file:
            if os.fstat(file.fileno()).st_size < info.nbytes:
                raise damaged(self._path, "is truncated")
            self.values = files.map_array(file, info.shape, info.dtype)
            self._scattered = files.map_array(file, info.shape, info.dtype, read_ahead=False)
        self.watch = Watch(self._path)
        self._checksums = info.checksums
        self._row_bytes = info.row_bytes
        self._pending = np.ones(math.ceil(info.nbytes / SEGMENT_BYTES), bool)
        self.verified = info.nbytes == 0

    def take(self, index: np.ndarray) -> np.ndarray:
        """A copy of these rows, which are not yet verified."""
        scattered = wastes_read_ahead(index, self._row_bytes)
        return (self._scattered if scattered else self.values).take(index, axis=0)

    def verify_range(self, start: int, stop: int) -> None:
        """Verify rows `start:stop`."""
        if not self.verified and start < stop:
            first = int(start) * self._row_bytes // SEGMENT_BYTES
            last = (int(stop) * self._row_bytes - 1) // SEGMENT_BYTES
            self._verify_segments(first + np.flatnonzero(self._pending[first : last + 1]))

    def verify_ranges(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Verify the rows in many ranges, given as 64-bit arrays."""
        if self.verified:
            return
        filled = starts < stops
        starts, stops = starts[filled], stops[filled]
        first = starts * self._row_bytes // SEGMENT_BYTES
        last = (stops * self._row_bytes - 1) // SEGMENT_BYTES
        ends = np.concatenate([first, last])
        self._verify_segments(np.unique(ends[self._pending[ends]]))
        for long in np.flatnonzero(last - first > 1):
            self.verify_range(starts[long], stops[long])

    def _verify_segments(self, segments: np.ndarray) -> None:
        data = files.as_bytes(self.values)
        for segment in segments.tolist():
            start = segment * SEGMENT_BYTES
            checksum = _hex_checksum(data[start : start + SEGMENT_BYTES])
            if not self._checksums.startswith(checksum, segment * CHECKSUM_DIGITS):
                raise damaged(self._path, f"is altered after byte {start:,}")
            self._pending[segment] = False
        if len(segments):
            self.verified = not self._pending.any()
