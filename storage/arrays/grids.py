"""The user's arrays as grids of blocks, each of which can be read without loading the rest."""

from __future__ import annotations

import math
import os
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse

from oocmkl.runtime.cluster import active_client
from oocmkl.storage import files
from oocmkl.storage.arrays.locations import pickled_by_location
from oocmkl.storage.arrays.paths import open_array
from oocmkl.storage.arrays.read_only import read_only
from oocmkl.storage.chunks import CHECKSUM_BYTES
from oocmkl.storage.watch import Watch

if TYPE_CHECKING:
    import dask.array
    import zarr

# Copies of a block that exist while it is decoded or computed.
BLOCK_COPIES = 3


class Grid(ABC):
    """An array whose block c along an axis covers edges[axis][c] up to edges[axis][c + 1]."""

    shape: tuple[int, ...]
    dtype: np.dtype
    edges: list[np.ndarray]
    scratch_bytes: int = 0  # 0: a block is a view, and takes no memory
    watch: Watch | None = None  # on the file, if the array was opened by its path

    @abstractmethod
    def block(self, coords: tuple[int, ...]) -> np.ndarray: ...


def as_grid(source: Any) -> Grid:
    """Open an array, or the path of one, without reading its entries."""
    if isinstance(source, str | os.PathLike):
        array, watch = open_array(Path(source).absolute())
        grid = as_grid(array)
        grid.watch = watch
        return grid
    if "zarr" in sys.modules and isinstance(source, sys.modules["zarr"].Array):
        return _open_zarr(read_only(source))
    if "dask.array" in sys.modules and isinstance(source, sys.modules["dask.array"].Array):
        return DaskGrid(read_only(source))
    if issparse(source):
        raise ValueError("A precomputed kernel must be dense. Convert it with .toarray().")
    try:
        return ArrayGrid(np.asarray(source))
    except ValueError:
        raise ValueError(
            "A precomputed kernel's rows differ in length. Give a value for each pair of rows."
        ) from None


class ArrayGrid(Grid):
    """An array in memory or in a mapped file: one block."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.shape, self.dtype = array.shape, array.dtype
        self.edges = [np.array([0, length]) for length in array.shape]

    def block(self, coords: tuple[int, ...]) -> np.ndarray:
        return np.asarray(self.array)

    def __reduce__(self) -> tuple:
        return *pickled_by_location(ArrayGrid, self.array), {"watch": self.watch}


class DaskGrid(Grid):
    """A Dask array, computed a block at a time."""

    def __init__(self, array: dask.array.Array) -> None:
        if any(map(math.isnan, array.shape)):
            raise ValueError(
                f"The precomputed kernel's shape {array.shape} is not known. "
                "Call compute_chunk_sizes() on it first."
            )
        self.array = array
        self.shape, self.dtype = array.shape, array.dtype
        self.edges = [np.cumsum((0, *sizes)) for sizes in array.chunks]
        self.scratch_bytes = BLOCK_COPIES * math.prod(array.chunksize) * array.dtype.itemsize

    def block(self, coords: tuple[int, ...]) -> np.ndarray:
        scheduler = active_client() or "synchronous"  # the callers are threads already
        return np.asarray(self.array.blocks[coords].compute(scheduler=scheduler))


class ZarrGrid(Grid):
    """Any Zarr array, decoded a chunk at a time."""

    def __init__(self, array: zarr.Array) -> None:
        self.array = array
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.edges = [
            np.append(np.arange(0, length, side), length)
            for length, side in zip(self.shape, self.chunks, strict=True)
        ]
        self.chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
        self.scratch_bytes = BLOCK_COPIES * self.chunk_bytes

    def block(self, coords: tuple[int, ...]) -> np.ndarray:
        spans = (edges[c : c + 2].tolist() for edges, c in zip(self.edges, coords, strict=True))
        return np.asarray(self.array[tuple(slice(*span) for span in spans)])


class MappedZarrGrid(ZarrGrid):
    """A Zarr array whose chunks are plain local files, which can be mapped."""

    def __init__(
        self, array: zarr.Array, path: str, dtype: np.dtype, order: str, checksummed: bool
    ) -> None:
        super().__init__(array)
        self.scratch_bytes = 0
        self._folder, self._stored_dtype, self._order = path, dtype, order
        self._checksummed = checksummed
        self._verified: set[tuple[int, ...]] = set()

    def block(self, coords: tuple[int, ...]) -> np.ndarray:
        path = Path(self._folder, self.array.metadata.encode_chunk_key(coords))
        if not path.exists() and Path(self._folder).is_dir():
            # Zarr leaves out a chunk that holds nothing but the fill value.
            return np.broadcast_to(np.array(self.array.fill_value or 0, self.dtype), self.chunks)
        if path.stat().st_size != self.chunk_bytes + CHECKSUM_BYTES * self._checksummed:
            raise OSError(f"The chunk {path} has the wrong length. Write the kernel again.")
        with path.open("rb") as file:
            entries = files.map_array(file, [math.prod(self.chunks)], self._stored_dtype)
            if self._checksummed and coords not in self._verified:
                file.seek(self.chunk_bytes)
                if files.crc32c(entries) != int.from_bytes(file.read(), "little"):
                    raise OSError(f"The chunk {path} fails its checksum. Write the kernel again.")
                self._verified.add(coords)
        return entries.reshape(self.chunks, order="F" if self._order == "F" else "C")


def _open_zarr(array: zarr.Array) -> Grid:
    from zarr.storage import LocalStore

    if not isinstance(array.store, LocalStore):
        return ZarrGrid(array)
    path = str((array.store.root / array.path).absolute())
    if array.metadata.zarr_format == 2:
        if not array.compressors and not array.filters:
            return MappedZarrGrid(array, path, array.dtype, array.metadata.order, False)
        return ZarrGrid(array)
    codecs = [codec.to_dict() for codec in array.metadata.codecs]
    if [codec["name"] for codec in codecs] not in (["bytes"], ["bytes", "crc32c"]):
        return ZarrGrid(array)
    big_endian = codecs[0] == {"name": "bytes", "configuration": {"endian": "big"}}
    dtype = array.dtype.newbyteorder(">" if big_endian else "<")
    return MappedZarrGrid(array, path, dtype, "C", len(codecs) == 2)
