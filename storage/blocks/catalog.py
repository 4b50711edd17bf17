"""Choose, grow or start the store for a fit, in a folder that many fits share at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import BaseFileLock

from oocmkl.storage.blocks.grid import MOST_BANDS, ChunkGrid
from oocmkl.storage.blocks.quota import NoSpace, make_space
from oocmkl.storage.blocks.row_hashes import hash_rows
from oocmkl.storage.blocks.store_files import NewerStore, StoreFiles, locked
from oocmkl.storage.files import to_json
from oocmkl.storage.fingerprint import Fingerprint, as_released
from oocmkl.storage.rows.store import DamagedStore, Rows

FOLDER_LOCK = "oocmkl-kernels.lock"

# The share of a fit's rows that a store must have already. Three-fold searches share half.
LEAST_OVERLAP = 1 / 3
# A fit computes whole chunks, other fits' rows included. Past this multiple of its own entries
# it is better off alone, even in a search.
MOST_EXTRA_WORK = 4
# Growth stops here, which keeps the number of files bounded.
MOST_GROWN_BANDS = 2 * MOST_BANDS
# Allowed for the metadata, checksums and padding of a segment of rows.
SEGMENT_OVERHEAD = 2**14
ROW_OVERHEAD = 32
# Stored rows take up to this multiple of their size in memory: sparse indices become 64-bit.
SPARSE_GROWTH = 2


@dataclass(frozen=True)
class DistinctRows:
    """A fit's rows without repeats, in the order in which they first appear."""

    hashes: np.ndarray
    index: np.ndarray  # distinct row -> row
    inverse: np.ndarray  # row -> distinct row

    @classmethod
    def of(cls, rows: Rows, check: Callable[[], None]) -> DistinctRows:
        hashes, index, inverse = np.unique(
            hash_rows(rows, check), return_index=True, return_inverse=True
        )
        order = np.argsort(index)
        return cls(hashes[order], index[order], np.argsort(order)[inverse])


@dataclass(frozen=True)
class Placement:
    """Where a fit's distinct rows would lie in one store."""

    files: StoreFiles
    layout: ChunkGrid  # once the unseen rows are added
    positions: np.ndarray
    unseen: np.ndarray  # the distinct rows that the store lacks
    n_touched: int  # chunks
    n_stored: int

    @property
    def missing_pairs(self) -> int:
        return (self.n_touched - self.n_stored) * self.layout.side**2


@dataclass(frozen=True)
class Request:
    """What a fit wants from the folder."""

    folder: Path
    key: str
    names: list[str] | None
    rows: Rows
    n_kernels: int
    dtype: np.dtype
    disk: int | None
    check: Callable[[], None]

    def acquire(self) -> tuple[StoreFiles, ChunkGrid, np.ndarray, BaseFileLock]:
        """A store with all the rows, its layout, each row's position, and the hold on it."""
        distinct = DistinctRows.of(self.rows, self.check)
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / FOLDER_LOCK, self.check):
            _tidy(self.folder)
            self._adopt_released()
            placement = self._join(distinct) or self._start(distinct)
            hold = placement.files.hold()
        return placement.files, placement.layout, placement.positions[distinct.inverse], hold

    def _adopt_released(self) -> None:
        """Move stores from a key that an edited kernel would share to the one that it does not."""
        if not isinstance(self.key, Fingerprint):
            return
        for files in StoreFiles.all_in(self.folder):
            idle = files.has_key(self.key.released) and not files.is_held()
            if idle and (layout := files.layout()) is not None:
                files.rename(self.key, self.names, layout)

    def _join(self, distinct: DistinctRows) -> Placement | None:
        for placement in _placements(self.folder, self.key, distinct):
            files, layout = placement.files, placement.layout
            if (layout.n_kernels, layout.dtype) != (self.n_kernels, self.dtype):
                continue
            # A store that cannot grow gives way to a new, smaller one.
            with suppress(NoSpace, DamagedStore):
                self._settle(placement, distinct, files.layout())
                return placement
        return None

    def _start(self, distinct: DistinctRows) -> Placement:
        every = np.arange(len(distinct.hashes))
        layout = ChunkGrid.new(len(every), self.n_kernels, self.dtype)
        files = StoreFiles.new_in(self.folder, self.key)
        placement = Placement(files, layout, every, every, layout.n_bands**2, 0)
        self._settle(placement, distinct, None)
        return placement

    def _settle(self, placement: Placement, distinct: DistinctRows, old: ChunkGrid | None) -> None:
        """Make space for the whole store and add the unseen rows to it."""
        files, layout, unseen = placement.files, placement.layout, placement.unseen
        if old is not None:
            files.remove_unfinished_segments(old)
            files.verify_rows(old, self.check)
        needed = files.full_size(layout)
        if len(unseen):
            row_bytes = self.rows.row_bytes * (SPARSE_GROWTH if self.rows.sparse else 1)
            needed += len(unseen) * (row_bytes + ROW_OVERHEAD) + SEGMENT_OVERHEAD
        if old is None:
            needed += len(to_json(self.names))
        make_space(self.folder, files, needed, self.disk)
        if len(unseen):
            index, hashes = distinct.index[unseen], distinct.hashes[unseen]
            files.write_segment(layout.segments[-1].start, self.rows, index, hashes, self.check)
            files.describe(layout, self.key, self.names)


def stored_share(folder: str | Path, key: str, rows: Rows) -> float:
    """The share of a fit's chunks that it would find in `folder`. Nothing is written."""
    stores = StoreFiles.all_in(Path(folder))
    keys = [k for k in (key, as_released(key)) if any(files.has_key(k) for files in stores)]
    if not keys:
        return 0.0
    best = _placements(Path(folder), keys[0], DistinctRows.of(rows, lambda: None))
    return best[0].n_stored / best[0].n_touched if best else 0.0


def _placements(folder: Path, key: str, distinct: DistinctRows) -> list[Placement]:
    """The stores worth joining, first the one that leaves least to compute."""
    n_rows = len(distinct.hashes)
    worthwhile = (
        placement
        for placement in _all_placements(folder, key, distinct)
        if n_rows - len(placement.unseen) >= LEAST_OVERLAP * n_rows
        and placement.missing_pairs <= MOST_EXTRA_WORK * n_rows**2
        and placement.layout.n_bands <= MOST_GROWN_BANDS
    )
    return sorted(worthwhile, key=lambda placement: placement.missing_pairs)


def _all_placements(folder: Path, key: str, distinct: DistinctRows) -> Iterator[Placement]:
    for files in StoreFiles.all_in(folder):
        if not files.has_key(key) or (layout := files.layout()) is None:
            continue
        try:
            positions = files.positions_of(distinct.hashes, layout)
        except (DamagedStore, FileNotFoundError):
            continue
        unseen = np.flatnonzero(positions < 0)
        positions[unseen] = layout.next_start + np.arange(len(unseen))
        bands = layout.bands_of(positions)
        grown = layout.extended(len(unseen))
        yield Placement(files, grown, positions, unseen, len(bands) ** 2, files.count_chunks(bands))


def _tidy(folder: Path) -> None:
    """Clear away what killed fits left."""
    for files in StoreFiles.all_in(folder):
        with suppress(NewerStore):
            layout = files.layout()
            if files.is_held():
                continue
            if layout is None:
                files.remove()
            else:
                files.remove_unfinished_chunks()
