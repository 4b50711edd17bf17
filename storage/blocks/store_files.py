"""The files of one kernel store. docs/internals/formats.md describes them."""

from __future__ import annotations

import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import BaseFileLock
from xxhash import xxh3_64_hexdigest

from oocmkl.storage.arrays.sources import batches
from oocmkl.storage.blocks.grid import ChunkGrid
from oocmkl.storage.chunks import Chunks, create_array
from oocmkl.storage.files import TEMPORARY_PATTERN, is_locked, try_lock
from oocmkl.storage.rows.store import Rows, RowStore, RowWriter
from oocmkl.storage.zarr_format import METADATA

FORMAT = "oocmkl kernel store"
VERSION = 1
STORE_NAME = re.compile(r"oocmkl-kernels-[0-9a-f]{16}-[0-9a-f]{12}")
SEGMENT_NAME = re.compile(r"rows-\d+\.zarr")

# Bytes of rows copied or verified between two chances to stop.
ROW_BATCH_BYTES = 2**20
# Seconds of waiting for a lock between two chances to stop.
PATIENCE = 0.2


class NewerStore(ValueError):
    """A later release wrote this store."""


@contextmanager
def locked(path: Path, check: Callable[[], None]) -> Iterator[None]:
    """Hold the lock at `path`, calling `check` while another has it."""
    while (lock := try_lock(path, PATIENCE)) is None:
        check()
    try:
        yield
    finally:
        lock.release()


def _prefix(key: str) -> str:
    return f"oocmkl-kernels-{xxh3_64_hexdigest(key.encode())}-"


@dataclass(frozen=True)
class StoreFiles:
    """A store's folder. Only its chunks may be written without the lock of the folder above."""

    path: Path

    @classmethod
    def all_in(cls, folder: Path) -> list[StoreFiles]:
        paths = sorted(folder.iterdir()) if folder.is_dir() else []
        return [
            cls(path)
            for path in paths
            if STORE_NAME.fullmatch(path.name) and path.is_dir() and not path.is_symlink()
        ]

    @classmethod
    def new_in(cls, folder: Path, key: str) -> StoreFiles:
        return cls(folder / (_prefix(key) + uuid.uuid4().hex[:12]))

    def has_key(self, key: str) -> bool:
        return self.path.name.startswith(_prefix(key))

    def rename(self, key: str, names: list[str] | None, grid: ChunkGrid) -> None:
        """Give the store another key. No fit may hold it."""
        self.describe(grid, key, names)
        self.path.rename(self.new_in(self.path.parent, key).path)

    @property
    def array(self) -> Path:
        return self.path / "kernels.zarr"

    @property
    def locks(self) -> Path:
        return self.path / "locks"

    def chunk(self, first: int, second: int) -> Path:
        return self.array / "c" / "0" / str(first) / str(second)

    def segment(self, start: int) -> Path:
        return self.path / f"rows-{start}.zarr"

    def grid(self) -> ChunkGrid | None:
        """The store's grid, or None if its description is missing or damaged."""
        try:
            attributes = json.loads((self.array / METADATA).read_bytes())["attributes"]
            if attributes["version"] > VERSION:
                raise NewerStore(
                    f"The kernel store {self.path} has format version {attributes['version']}, but "
                    f"this release reads up to {VERSION}. Upgrade oocmkl or use another store_dir."
                )
            array = Chunks(self.array)
            n_kernels, side, _ = array.chunks
            segments = tuple(range(start, stop) for start, stop in attributes["segments"])
            return ChunkGrid(n_kernels, array.dtype, side, segments)
        except NewerStore:
            raise
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return None

    def describe(self, grid: ChunkGrid, key: str, names: list[str] | None) -> None:
        """Create or grow the array. This one atomic write makes a new segment part of the store."""
        create_array(
            self.array,
            (grid.n_kernels, grid.length, grid.length),
            (grid.n_kernels, grid.side, grid.side),
            grid.dtype,
            {
                "format": FORMAT,
                "version": VERSION,
                "key": key,
                "names": names,
                "segments": [[segment.start, segment.stop] for segment in grid.segments],
            },
        )

    def write_segment(
        self,
        start: int,
        rows: Rows,
        index: np.ndarray,
        hashes: np.ndarray,
        check: Callable[[], None],
    ) -> None:
        """Copy rows[index], with their hashes, to the segment at `start`."""
        writer = RowWriter(self.segment(start), rows.shape[1], rows.dtype, rows.sparse)
        step = max(1, ROW_BATCH_BYTES // rows.row_bytes)
        for first in range(0, len(index), step):
            check()
            batch = slice(first, first + step)
            writer.append(rows.take(index[batch]), hash=hashes[batch])
        writer.finish({})

    def positions_of(self, hashes: np.ndarray, grid: ChunkGrid) -> np.ndarray:
        """The position of the row with each hash, or -1 where the store lacks it."""
        positions = np.full(len(hashes), -1, np.int64)
        for segment in grid.segments:
            stored = RowStore(self.segment(segment.start)).column("hash")
            _, rows, offsets = np.intersect1d(hashes, stored, True, return_indices=True)
            positions[rows] = segment.start + offsets
        return positions

    def verify_rows(self, grid: ChunkGrid, check: Callable[[], None]) -> None:
        """Read the store's rows, which raises if they are damaged."""
        for segment in grid.segments:
            for _ in batches(RowStore(self.segment(segment.start)), ROW_BATCH_BYTES):
                check()

    def count_chunks(self, bands: list[int]) -> int:
        """How many of the chunks between these bands exist, verified or not."""
        names = set(map(str, bands))
        folders = (self.chunk(band, 0).parent for band in bands)
        return sum(path.name in names for folder in folders for path in folder.glob("*"))

    def size(self) -> int:
        return _size(self.path)

    def full_size(self, grid: ChunkGrid) -> int:
        """The size once every chunk is there."""
        return sum(map(_size, (self.array / METADATA, *self._segments()))) + grid.kernel_bytes

    def hold(self) -> BaseFileLock:
        """Keep the store from being evicted until the lock returned is released."""
        self.locks.mkdir(parents=True, exist_ok=True)
        number = 0
        while (lock := try_lock(self.locks / f"fit-{number}")) is None:
            number += 1
        self.mark_used()
        return lock

    def mark_used(self) -> None:
        with suppress(FileNotFoundError):  # the user may delete a store at any time
            (self.locks / "used").touch()

    def is_held(self) -> bool:
        return any(map(is_locked, self.locks.glob("fit-*")))

    def last_used(self) -> int:
        used = self.locks / "used"
        return used.stat().st_mtime_ns if used.exists() else 0

    def remove_unfinished_chunks(self) -> None:
        """Delete what killed writers left. No fit may hold the store."""
        for path in self.array.glob(TEMPORARY_PATTERN):
            path.unlink(missing_ok=True)

    def remove_unfinished_segments(self, grid: ChunkGrid) -> None:
        """Delete rows that the array does not list, and chunks that were computed from them."""
        for path in self.array.glob("c/0/*/*"):
            bands = path.parent.name, path.name
            if all(map(str.isdigit, bands)) and max(map(int, bands)) >= grid.n_bands:
                path.unlink()
        for path in set(self._segments()) - {self.segment(rows.start) for rows in grid.segments}:
            shutil.rmtree(path)

    def remove(self) -> None:
        """Delete the store, but nothing else that somebody put in its folder."""
        (self.array / METADATA).unlink(missing_ok=True)  # first, so half a store is no store
        for path in (self.array, *self._segments(), self.locks):
            shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            self.path.rmdir()

    def _segments(self) -> list[Path]:
        return [path for path in self.path.glob("*") if SEGMENT_NAME.fullmatch(path.name)]


def _size(root: Path) -> int:
    total = 0
    for path in (root, *root.rglob("*")):
        with suppress(FileNotFoundError):  # other fits rename their files meanwhile
            total += path.stat().st_size if path.is_file() else 0
    return total
