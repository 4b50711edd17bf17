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
class StoreCandidate:
    """A store that a fit could use, and where the fit's distinct rows would lie in it."""

    files: StoreFiles
    grid: ChunkGrid  # once the unseen rows are added
    positions: np.ndarray
    unseen: np.ndarray  # the distinct rows that the store lacks
    n_touched: int  # the chunks that the fit reads
    n_stored: int  # how many of those exist

    @property
    def missing_pairs(self) -> int:
        return (self.n_touched - self.n_stored) * self.grid.side**2


@dataclass(frozen=True)
class StoreRequest:
    """The kernel store that a fit needs, and the folder to find or start it in."""

    folder: Path
    key: str
    names: list[str] | None
    rows: Rows
    n_kernels: int
    dtype: np.dtype
    disk: int | None
    check: Callable[[], None]

    def acquire(self) -> tuple[StoreFiles, ChunkGrid, np.ndarray, BaseFileLock]:
        """A store with all the rows, its grid, each row's position, and the hold on it."""
        distinct = DistinctRows.of(self.rows, self.check)
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / FOLDER_LOCK, self.check):
            _tidy(self.folder)
            self._adopt_released()
            candidate = self._join(distinct) or self._start(distinct)
            hold = candidate.files.hold()
        return candidate.files, candidate.grid, candidate.positions[distinct.inverse], hold

    def _adopt_released(self) -> None:
        """Rename stores from their released key, which misses some edits to a kernel's code."""
        if not isinstance(self.key, Fingerprint):
            return
        for files in StoreFiles.all_in(self.folder):
            idle = files.has_key(self.key.released) and not files.is_held()
            if idle and (grid := files.grid()) is not None:
                files.rename(self.key, self.names, grid)

    def _join(self, distinct: DistinctRows) -> StoreCandidate | None:
        for candidate in _candidates(self.folder, self.key, distinct):
            files, grid = candidate.files, candidate.grid
            if (grid.n_kernels, grid.dtype) != (self.n_kernels, self.dtype):
                continue
            # A store that cannot grow gives way to a new, smaller one.
            with suppress(NoSpace, DamagedStore):
                self._add_rows(candidate, distinct, files.grid())
                return candidate
        return None

    def _start(self, distinct: DistinctRows) -> StoreCandidate:
        every = np.arange(len(distinct.hashes))
        grid = ChunkGrid.new(len(every), self.n_kernels, self.dtype)
        files = StoreFiles.new_in(self.folder, self.key)
        candidate = StoreCandidate(files, grid, every, every, grid.n_bands**2, 0)
        self._add_rows(candidate, distinct, None)
        return candidate

    def _add_rows(
        self, candidate: StoreCandidate, distinct: DistinctRows, old: ChunkGrid | None
    ) -> None:
        """Make space for the whole store and add the unseen rows to it."""
        files, grid, unseen = candidate.files, candidate.grid, candidate.unseen
        if old is not None:
            files.remove_unfinished_segments(old)
            files.verify_rows(old, self.check)
        needed = files.full_size(grid)
        if len(unseen):
            row_bytes = self.rows.row_bytes * (SPARSE_GROWTH if self.rows.sparse else 1)
            needed += len(unseen) * (row_bytes + ROW_OVERHEAD) + SEGMENT_OVERHEAD
        if old is None:
            needed += len(to_json(self.names))
        make_space(self.folder, files, needed, self.disk)
        if len(unseen):
            index, hashes = distinct.index[unseen], distinct.hashes[unseen]
            files.write_segment(grid.segments[-1].start, self.rows, index, hashes, self.check)
            files.describe(grid, self.key, self.names)


def stored_share(folder: str | Path, key: str, rows: Rows) -> float:
    """The share of a fit's chunks that it would find in `folder`. Nothing is written."""
    stores = StoreFiles.all_in(Path(folder))
    keys = [k for k in (key, as_released(key)) if any(files.has_key(k) for files in stores)]
    if not keys:
        return 0.0
    best = _candidates(Path(folder), keys[0], DistinctRows.of(rows, lambda: None))
    return best[0].n_stored / best[0].n_touched if best else 0.0


def _candidates(folder: Path, key: str, distinct: DistinctRows) -> list[StoreCandidate]:
    """The stores worth joining, first the one that leaves least to compute."""
    n_rows = len(distinct.hashes)
    worthwhile = (
        candidate
        for candidate in _all_candidates(folder, key, distinct)
        if n_rows - len(candidate.unseen) >= LEAST_OVERLAP * n_rows
        and candidate.missing_pairs <= MOST_EXTRA_WORK * n_rows**2
        and candidate.grid.n_bands <= MOST_GROWN_BANDS
    )
    return sorted(worthwhile, key=lambda candidate: candidate.missing_pairs)


def _all_candidates(folder: Path, key: str, distinct: DistinctRows) -> Iterator[StoreCandidate]:
    for files in StoreFiles.all_in(folder):
        if not files.has_key(key) or (grid := files.grid()) is None:
            continue
        try:
            positions = files.positions_of(distinct.hashes, grid)
        except (DamagedStore, FileNotFoundError):
            continue
        unseen = np.flatnonzero(positions < 0)
        positions[unseen] = grid.next_start + np.arange(len(unseen))
        bands = grid.bands_of(positions)
        grown = grid.extended(len(unseen))
        yield StoreCandidate(
            files, grown, positions, unseen, len(bands) ** 2, files.count_chunks(bands)
        )


def _tidy(folder: Path) -> None:
    """Clear away what killed fits left."""
    for files in StoreFiles.all_in(folder):
        with suppress(NewerStore):
            grid = files.grid()
            if files.is_held():
                continue
            if grid is None:
                files.remove()
            else:
                files.remove_unfinished_chunks()
