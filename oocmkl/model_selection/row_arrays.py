"""Arrays with an entry for each row. They are built in pieces, and long ones lie on disk."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.runtime.spans import spans
from oocmkl.storage.spill import Spill

# A study holds a few such arrays beside its fits' budget, so only small ones stay in RAM.
MOST_BYTES_IN_RAM = 1 << 18

ROWS_AT_ONCE = 1 << 15


def pieces(n_rows: int) -> Iterator[slice]:
    return iter(spans(n_rows, ROWS_AT_ONCE))


@dataclass(frozen=True)
class RowArrays:
    """Makes arrays with an entry for each row. Long ones are mapped from files in `folder()`."""

    folder: Callable[[], Path] = lambda: Path(tempfile.gettempdir())

    def zeros(self, shape: Any, dtype: Any) -> np.ndarray:
        return Spill(MOST_BYTES_IN_RAM, self.folder).zeros(shape, dtype)

    def joined(self, parts: Iterable[np.ndarray], most_rows: int) -> np.ndarray:
        """Like `np.concatenate`, for parts of one type that are made one at a time."""
        whole, done = np.empty(0), 0
        for part in parts:
            if not len(whole):
                whole = self.zeros((most_rows, *part.shape[1:]), part.dtype)
            whole[done : done + len(part)] = part
            done += len(part)
        return whole[:done]

    def computed(self, n_rows: int, piece: Callable[[slice], np.ndarray]) -> np.ndarray:
        """The array of which `piece` gives any span."""
        return self.joined(map(piece, pieces(n_rows)), n_rows)

    def rows_where(self, n_rows: int, mask: Callable[[slice], np.ndarray]) -> np.ndarray:
        """Like `np.flatnonzero`."""
        count = sum(int(np.count_nonzero(mask(span))) for span in pieces(n_rows))
        parts = (span.start + np.flatnonzero(mask(span)) for span in pieces(n_rows))
        return self.joined(parts, count)
