"""The columns of one working set that the SMO can reach, in a fixed amount of memory."""

import numpy as np

from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.lanes import padded
from oocmkl.solvers.protocols import Panel


@compiled
def _compact(buffer: np.ndarray, width: int, slots: np.ndarray, kept: np.ndarray, new: int) -> None:
    """Keep the entries `kept` of the columns `slots`, in place. Both lists must be ascending."""
    for position in range(len(slots)):
        source, target = buffer[slots[position] * width :], buffer[position * new :]
        for i in range(len(kept)):
            target[i] = source[np.uint64(kept[i])]
        for i in range(len(kept), new):
            target[i] = 0


class ColumnCache:
    """A cache of kernel columns, which evicts the least recently used."""

    def __init__(self, buffer: np.ndarray, size: int) -> None:
        self._buffer, self.fetched = buffer, 0  # the columns loaded after a miss
        self._shape(size)
        # Compiles now, with the rest, and not in the middle of the first large problem.
        _compact(buffer, size, self.slot_of[:0], self.slot_of[:0], size)

    def _shape(self, size: int) -> None:
        width = padded(size)
        capacity = min(size, len(self._buffer) // width)
        self.values = self._buffer[: capacity * width].reshape(capacity, width)
        self.slot_of = np.full(size, -1)
        self.last_used = np.zeros(capacity, np.int64)
        self._owner, self._used = np.empty(capacity, np.int64), 0

    @property
    def room(self) -> int:
        """The columns that can come in before any is evicted."""
        return len(self.values) - self._used

    def load(self, panel: Panel, rows: np.ndarray, wanted: np.ndarray, now: int) -> None:
        """Bring in the columns at the positions `wanted`, the most urgent first."""
        capacity = len(self.values)
        wanted = np.sort(wanted[: max(capacity - self._used, capacity // 4)])
        slots = np.arange(self._used, min(self._used + len(wanted), capacity))
        if shortfall := len(wanted) - len(slots):
            oldest = np.argpartition(self.last_used[: self._used], shortfall - 1)[:shortfall]
            self.slot_of[self._owner[oldest]] = -1
            slots = np.concatenate([slots, oldest])
        self._used = min(capacity, self._used + len(wanted))
        panel.fill(rows[wanted], self.values[None], slots)
        self.slot_of[wanted], self._owner[slots], self.last_used[slots] = slots, wanted, now - 1

    def keep(self, kept: np.ndarray) -> None:
        """Narrow the working set to the rising positions `kept`."""
        width, old_slots = self.values.shape[1], self.slot_of[kept]
        owners = np.flatnonzero(old_slots >= 0)
        owners = owners[np.argsort(old_slots[owners])]
        last_used = self.last_used[old_slots[owners]]
        _compact(self._buffer, width, old_slots[owners], kept, padded(len(kept)))
        self._shape(len(kept))
        self._used = used = len(owners)
        self.slot_of[owners] = np.arange(used)
        self._owner[:used], self.last_used[:used] = owners, last_used
