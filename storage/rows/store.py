"""Rows with fast random access, in memory or in a mapped Zarr store (docs/internals/formats.md)."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from oocmkl.storage import files
from oocmkl.storage.files import PathLike
from oocmkl.storage.protocols import Block, Columns, Rows
from oocmkl.storage.rows import flat
from oocmkl.storage.rows.csr import canonical, copy_rows, mean_row_bytes
from oocmkl.storage.rows.flat import ArrayInfo, DamagedStore, FlatArray
from oocmkl.storage.rows.manifest import COLUMNS, CSR_ARRAYS, DENSE_ARRAY, JOURNAL, Manifest
from oocmkl.storage.zarr_format import METADATA, group_metadata, stored_dtype

__all__ = ["Block", "DamagedStore", "MemoryRows", "RowStore", "RowWriter", "Rows"]

_FOLDERS = (DENSE_ARRAY, *CSR_ARRAYS, COLUMNS)


class _BlockRows:
    """Rows that are one C-contiguous array or one canonical CSR matrix."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self.shape: tuple[int, int] = (block.shape[0], block.shape[1])
        self.dtype: np.dtype = block.dtype
        self.sparse = not isinstance(block, np.ndarray)
        self.row_bytes = mean_row_bytes(block)

    @property
    def indptr(self) -> np.ndarray | None:
        """Where each sparse row starts among the entries; None for dense rows."""
        return None if isinstance(self._block, np.ndarray) else self._block.indptr

    def read(self, start: int, stop: int) -> Block:
        return copy_rows(self._block, start, stop) if self.sparse else self._block[start:stop]

    def take(self, index: np.ndarray) -> Block:
        return self._block[index] if self.sparse else self._block.take(index, axis=0)

    def take_columns(self, index: np.ndarray, columns: Columns) -> Block:
        in_place = self.read(0, self.shape[0])
        if isinstance(columns, np.ndarray):
            return in_place[np.ix_(index, columns)]
        return in_place[index, columns or slice(None)]


class MemoryRows(_BlockRows):
    """Rows held in one block, which is not copied if it is C-contiguous or canonical CSR."""

    def __init__(self, block: Block) -> None:
        dense = isinstance(block, np.ndarray)
        super().__init__(np.ascontiguousarray(block) if dense else canonical(block))


class RowStore(_BlockRows):
    """A finished store. Reading any part of it that is damaged raises `DamagedStore`."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        if not self.is_complete(self.path):
            raise DamagedStore(
                f"{self.path} holds no finished row store. Run the command that writes it again."
            )
        self._manifest = manifest = Manifest.read(self.path / METADATA)
        self.attributes: dict[str, Any] = manifest.attributes or {}
        self.columns = manifest.columns
        names = CSR_ARRAYS if manifest.sparse else (DENSE_ARRAY,)
        self._arrays = [self._open(name) for name in names]
        if manifest.sparse:
            # SciPy trusts the row pointers, and a wrong one would read outside the map.
            self._arrays[-1].verify_range(0, manifest.n_rows + 1)
            shape = manifest.n_rows, manifest.n_features
            super().__init__(csr_array(tuple(array.values for array in self._arrays), shape=shape))
        else:
            super().__init__(self._arrays[0].values)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    @staticmethod
    def is_complete(path: PathLike) -> bool:
        """Whether a writer has finished in this folder."""
        return Path(path, METADATA).is_file()

    @staticmethod
    def remove(path: PathLike) -> None:
        """Delete the store, finished or not, in a folder known to be ours. The folder stays."""
        folder = Path(path)
        if RowStore.is_complete(folder):
            (folder / METADATA).replace(folder / JOURNAL)  # never finished and partly deleted
        _remove_arrays(folder)
        (folder / JOURNAL).unlink(missing_ok=True)

    def column(self, name: str) -> np.ndarray:
        """A read-only map of the values given to `RowWriter.append` under this name."""
        if name not in self.columns:
            raise ValueError(f"{self.path} has no column {name!r}; it has {self.columns}.")
        array = self._open(f"{COLUMNS}/{name}")
        array.verify_range(0, self.shape[0])
        return array.values

    def read(self, start: int, stop: int) -> Block:
        self._check_unchanged()
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        indptr = self.indptr
        first, last = (start, stop) if indptr is None else (indptr[start], indptr[stop])
        for array in self._arrays[:2]:
            array.verify_range(first, last)
        return super().read(start, stop)

    def take(self, index: np.ndarray) -> Block:
        self._check_unchanged()
        # First, since it refuses an index out of range.
        block = super().take(index) if self.sparse else self._arrays[0].take(index)
        if not all(array.verified for array in self._arrays):
            starts = np.asarray(index, np.int64) % max(1, self.shape[0])
            stops = starts + 1
            if (indptr := self.indptr) is not None:
                starts, stops = indptr[starts], indptr[stops]
            for array in self._arrays[:2]:
                array.verify_ranges(starts, stops)
        return block

    def _check_unchanged(self) -> None:
        for array in self._arrays:
            array.watch.check()

    def _open(self, name: str) -> FlatArray:
        return FlatArray(self.path / name, self._manifest.arrays[name])


class RowWriter:
    """Writes a row store by appending. On an unfinished store it resumes from the last commit.

    With `n_features=None` a sparse store is as wide as its widest block. The writer holds no
    open file, so it can be abandoned at any point. For a store that need not outlast a crash, an
    array of under `unsynced_bytes` is synced only by `commit`.
    """

    def __init__(
        self,
        path: PathLike,
        n_features: int | None,
        dtype: DTypeLike,
        sparse: bool,
        unsynced_bytes: int = 0,
    ) -> None:
        if n_features is None and not sparse:
            raise ValueError("A dense row store needs its number of features.")
        self.path = Path(path).absolute()
        self._dtype = stored_dtype(dtype)
        self._unsynced_bytes = unsynced_bytes
        self._grows = n_features is None
        self._refuse_to_overwrite()
        committed = self._last_commit()
        if committed is None:
            self._start(int(n_features or 0), sparse)
            return
        values = committed.arrays["data" if committed.sparse else DENSE_ARRAY]
        same_type = (committed.sparse, values.dtype) == (sparse, self._dtype.name)
        if not same_type or n_features not in (None, committed.n_features):
            raise ValueError(
                f"{self.path} holds an unfinished store of {committed.n_features} "
                f"{'sparse' if committed.sparse else 'dense'} {values.dtype} features, which "
                "these rows do not continue. Delete it, or choose another folder."
            )
        self._manifest = committed

    @property
    def n_rows(self) -> int:
        """The rows appended so far, committed or not."""
        return self._manifest.n_rows

    @property
    def progress(self) -> dict[str, Any] | None:
        """What was given to the last `commit`."""
        return self._manifest.attributes

    def append(self, block: Block, /, **columns: np.ndarray) -> None:
        """Add rows, with one value a row in each column. The first rows fix the columns' types."""
        manifest = self._manifest
        n_rows, width = block.shape
        if width != manifest.n_features and not self._grows:
            raise ValueError(f"The store has {manifest.n_features} features, these rows {width}.")
        new = self._block_arrays(block) | self._column_arrays(columns, n_rows)
        # Replaced only at the end, so that a failed write adds nothing.
        arrays = dict(manifest.arrays)
        for name, values in new.items():
            info = arrays.get(name) or ArrayInfo(stored_dtype(values.dtype).name, [0])
            arrays[name] = flat.append(self.path / name, info, values)
            before, after = info.nbytes, arrays[name].nbytes
            is_due = after // files.SYNC_BYTES > before // files.SYNC_BYTES
            if is_due and after >= self._unsynced_bytes:
                flat.sync(self.path / name, info)
        n_features = max(width, manifest.n_features)
        self._manifest = replace(
            manifest, n_rows=manifest.n_rows + n_rows, n_features=n_features, arrays=arrays
        )

    def commit(self, progress: dict[str, Any]) -> None:
        """Make the rows so far durable, together with what the caller needs to go on from here."""
        for name, info in self._manifest.arrays.items():
            flat.sync(self.path / name, info)
        committed = replace(self._manifest, attributes=progress)
        committed.write(self.path / JOURNAL)
        self._manifest = committed

    def finish(self, attributes: dict[str, Any], n_features: int | None = None) -> RowStore:
        """Complete the store and open it. `n_features` may widen a sparse one."""
        manifest = self._manifest
        width = manifest.n_features if n_features is None else int(n_features)
        if width < manifest.n_features or (width > manifest.n_features and not manifest.sparse):
            raise ValueError(f"The store has {manifest.n_features} features, not {width}.")
        for name, info in manifest.arrays.items():
            flat.seal(self.path / name, info, info.nbytes >= self._unsynced_bytes)
        if manifest.columns:
            files.write_json(self.path / COLUMNS / METADATA, group_metadata({}), durable=True)
        replace(manifest, n_features=width, attributes=attributes).write(self.path / METADATA)
        for leftover in (self.path / JOURNAL, *self.path.glob(files.TEMPORARY_PATTERN)):
            leftover.unlink(missing_ok=True)
        return RowStore(self.path)

    def _refuse_to_overwrite(self) -> None:
        unfinished = (self.path / JOURNAL).exists()
        for name in (METADATA,) if unfinished else (METADATA, *_FOLDERS):
            if (self.path / name).exists():
                raise FileExistsError(
                    f"{self.path} already holds {name!r}. Delete it, or choose another folder."
                )

    def _last_commit(self) -> Manifest | None:
        """None if there is none, or if its files are lost and the work has to start over."""
        try:
            manifest = Manifest.read(self.path / JOURNAL)
            for name, info in manifest.arrays.items():
                FlatArray(self.path / name, info)  # refuses a missing or truncated file
        except (FileNotFoundError, DamagedStore):
            return None
        return None if manifest.attributes is None else manifest

    def _start(self, n_features: int, sparse: bool) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        empty = Manifest(0, n_features, sparse)
        empty.write(self.path / JOURNAL)  # first, since it marks the arrays as ours
        _remove_arrays(self.path)
        if sparse:
            data, offsets = np.empty(0, self._dtype), np.zeros(1, np.int64)
            first = {"data": data, "indices": offsets[:0], "indptr": offsets}
        else:
            first = {DENSE_ARRAY: np.empty((0, n_features), self._dtype)}
        arrays = {
            name: flat.append(
                self.path / name, ArrayInfo(rows.dtype.name, [0, *rows.shape[1:]]), rows
            )
            for name, rows in first.items()
        }
        self._manifest = replace(empty, arrays=arrays)

    def _block_arrays(self, block: Block) -> dict[str, np.ndarray]:
        if not self._manifest.sparse:
            return {DENSE_ARRAY: block if isinstance(block, np.ndarray) else block.toarray()}
        matrix = canonical(block)
        indptr = matrix.indptr[1:].astype(np.int64) + self._manifest.arrays["data"].shape[0]
        return {"data": matrix.data, "indices": matrix.indices, "indptr": indptr}

    def _column_arrays(self, columns: dict[str, np.ndarray], n_rows: int) -> dict[str, np.ndarray]:
        known = self._manifest.columns
        if (self.n_rows or known) and set(columns) != set(known):
            raise ValueError(f"The store has the columns {known}, these rows {list(columns)}.")
        arrays = {}
        for name, column in columns.items():
            values = np.asarray(column)
            if not name.isidentifier() or values.shape != (n_rows,):
                raise ValueError(f"Column {name!r} needs a plain name and {n_rows} values.")
            info = self._manifest.arrays.get(f"{COLUMNS}/{name}")
            if info and not np.can_cast(values.dtype, info.dtype):
                raise ValueError(f"Column {name!r} holds {info.dtype}, not {values.dtype}.")
            arrays[f"{COLUMNS}/{name}"] = values
        return arrays


def _remove_arrays(folder: Path) -> None:
    for name in _FOLDERS:
        if (folder / name).exists():
            shutil.rmtree(folder / name)
