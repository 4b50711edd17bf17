"""The planner of a fit on binned kernels: its shares of memory, and the sizes that follow."""

from dataclasses import dataclass, replace

import numpy as np

from oocmkl.kernels.binned.index import BUCKET_BYTES, CAPACITY
from oocmkl.runtime.budget import require_memory
from oocmkl.solvers.binned.ascent import task_width
from oocmkl.solvers.binned.solver import audited_bins
from oocmkl.training.binned.rows import TRAILER, Shuffle
from oocmkl.training.prepare.budget import USABLE, Budget

# Shares of the free memory. The search's share is that of the tables and the model, once it ends.
ROWS_SHARE, SLOPES_SHARE, WORK_SHARE, TABLES_SHARE = 0.18, 0.06, 0.16, 0.6
# The most kernels that a search picks, and the most rows that it looks at.
MOST_PICKS, MOST_SEARCHED_ROWS = 280, 3_000_000
# The rows of a window. More let each kernel's buckets stay longer in the cache.
WINDOW_ROWS, LEAST_WINDOW_ROWS = 32768, 1024
# A search keeps its model's file below this size. More bins add little.
MODEL_BYTES = 96 << 20
# The mean bins in a bucket. A fuller one saves memory, and sooner turns a rare bin away.
LOAD, SMALL_LOAD, SMALL_TABLE = 6, 2, 4096
# What the search holds for each row and task: targets, costs, margins and their two derivatives.
SEARCH_ARRAYS = 5


@dataclass(frozen=True)
class BinnedPlan:
    budget: Budget
    n_rows: int
    n_features: int
    n_kernels: int  # the most
    n_tasks: int
    threads: int
    searches: bool
    halved: bool = False  # whether the tables have only half of their share

    @property
    def shares(self) -> dict[str, int]:
        free = self.budget.free
        window = self.window_rows * self._window_bytes
        tables = int(TABLES_SHARE * free)
        if not self.searches:
            tables = min(tables, int(self.most_bins * self._bin_bytes))
        return {
            "fixed": self.budget.held,
            "rows": min(self.n_rows, self.segment_rows) * (self.record_bytes + 8),
            "dual variables": min(self.slopes_bytes, self.slopes_memory),
            "windows": min(int(WORK_SHARE * free), window),
            "search and tables" if self.searches else "tables": tables,
        }

    @property
    def record_bytes(self) -> int:
        return 4 * (self.n_features + TRAILER)

    @property
    def padded_tasks(self) -> int:
        return self.n_tasks + -self.n_tasks % task_width(self.n_tasks)

    @property
    def slopes_bytes(self) -> int:
        return 4 * self.n_rows * self.padded_tasks

    @property
    def slopes_memory(self) -> int:
        """If the dual variables need more, they are mapped from disk."""
        return int(SLOPES_SHARE * self.budget.free)

    @property
    def segment_rows(self) -> int:
        return max(1, int(ROWS_SHARE * self.budget.free) // (self.record_bytes + 8))

    @property
    def _window_bytes(self) -> int:
        """For one row of each window that is in hand at once, with its temporaries."""
        in_hand = max(2, self.threads)
        return in_hand * (4 * self.n_kernels + 3 * self.record_bytes + 64 * self.padded_tasks + 40)

    @property
    def window_rows(self) -> int:
        affordable = int(WORK_SHARE * self.budget.free) // self._window_bytes
        return int(np.clip(affordable, LEAST_WINDOW_ROWS // self.padded_tasks + 16, WINDOW_ROWS))

    def shuffle(self, seed: int) -> Shuffle:
        segment = min(self.n_rows, self.segment_rows)
        return Shuffle(segment, min(-(-self.n_rows // self.window_rows), segment), seed)

    def require_room(self, shuffle: Shuffle, n_bins: int) -> None:
        """Refuse to resume a job whose segments, windows and tables need a larger budget."""
        if shuffle.segment_rows <= self.segment_rows and n_bins <= self.most_bins:
            return
        rows = shuffle.segment_rows * (self.record_bytes + 8)
        windows = self.n_rows / shuffle.n_windows * replace(self, threads=1)._window_bytes
        least = self.budget.held + (rows + windows + n_bins * self._bin_bytes) / USABLE
        require_memory(self.budget.total, int(least), "this job, which began with a larger one")

    @property
    def _bin_bytes(self) -> float:
        """A bin's sums, its coefficients in the model, and its place in the index."""
        return 4 * (self.padded_tasks + self.n_tasks) + 2 * BUCKET_BYTES / LOAD + 4

    @property
    def most_bins(self) -> int:
        memory = TABLES_SHARE * self.budget.free / (1 + self.halved)
        most = min(memory / self._bin_bytes, 2**31 / self.padded_tasks)
        if self.searches:
            most = min(most, MODEL_BYTES / (4 * self.n_tasks + 2.25))
        return int(min(most, self.n_rows * self.n_kernels))

    def buckets_for(self, bins: np.ndarray) -> np.ndarray:
        """Each kernel's buckets, from its number of bins.

        If they are too many, the largest yield.
        """
        roomy = np.ceil(bins / np.where(bins < SMALL_TABLE, SMALL_LOAD, LOAD))
        ascending, most = np.sort(bins), max(self.most_bins, CAPACITY * len(bins))
        levels = (most - (np.cumsum(ascending) - ascending)) / np.arange(len(bins), 0, -1)
        if bins.sum() > most and self.most_bins < self.n_rows * self.n_kernels:
            level = levels[np.argmax(ascending > levels)]
            roomy = np.where(bins > level, level // CAPACITY, roomy)
        return np.maximum(roomy, 1).astype(np.int64)

    @property
    def searched_tasks(self) -> int:
        return task_width(self.n_tasks)

    @property
    def searched_rows(self) -> int:
        row_bytes = 2 * self.record_bytes + 4 * SEARCH_ARRAYS * self.searched_tasks + 48
        affordable = int(0.7 * TABLES_SHARE * self.budget.free) // row_bytes
        return min(self.n_rows, affordable, MOST_SEARCHED_ROWS)

    @property
    def search_bits(self) -> int:
        """A thread's table in the search has up to 2^bits places."""
        places = 0.3 * TABLES_SHARE * self.budget.free / (8 * self.searched_tasks * self.threads)
        return int(np.log2(max(256, min(places, 8 * self.searched_rows))))


def audit_bytes(n_kernels: int, n_tasks: int, threads: int) -> int:
    """What the last pass holds in order to measure the rounding."""
    padded = n_tasks + -n_tasks % task_width(n_tasks)
    return 8 * audited_bins(padded) * n_kernels * padded * (threads + 3)
