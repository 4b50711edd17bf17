"""Targets far from the rest.

`Extremes` finds errors, such as 99,999 for "unknown", in one mergeable pass, and training clips
them. `winsorized` also cuts a true heavy tail, for the Gaussian processes that are fitted to
samples: their squared errors would follow a few rows.
"""

from dataclasses import dataclass

import numpy as np

# A target is wild if it lies this many times the range of the rest beyond them. A heavy tail has
# no such gap: each of its values is within a small factor of the next.
GAP = 10.0
# At each end, at most this share of the rows may be wild, or else this many. More are a population.
WILD_SHARE, WILD_ROWS = 0.01, 2
# The distinct values that are kept at each end.
KEPT = 16
# For each wild row, the rest must have this many that are not at their commonest value.
WITNESSES = 10

# Winsorizing cuts at this multiple of a typical distance from the median.
REACH = 5.0


def winsorized(targets: np.ndarray, bulk: float = 0.9) -> np.ndarray:
    """Each column clipped at REACH times the distance from its median that holds the share `bulk`.

    Targets at the median do not count, so a column that is nearly always 0 keeps its other values.
    """
    columns = targets.reshape(len(targets), -1).astype(float)
    for y in columns.T:
        median = np.median(y)
        if len(distances := np.abs(y[y != median] - median)):
            reach = REACH * np.quantile(distances, bulk)
            np.clip(y, median - reach, median + reach, out=y)
    return columns.reshape(targets.shape)


@dataclass(frozen=True)
class Extremes:
    """The lowest and the highest distinct values of one target, ascending, with their counts."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray) -> "Extremes":
        return cls._ends(*np.unique(y, return_counts=True))

    @classmethod
    def _ends(cls, values: np.ndarray, counts: np.ndarray) -> "Extremes":
        middle = slice(KEPT, max(KEPT, len(values) - KEPT))
        return cls(np.delete(values, middle), np.delete(counts, middle))

    def __add__(self, other: "Extremes") -> "Extremes":
        values, places = np.unique(np.append(self.values, other.values), return_inverse=True)
        return self._ends(values, np.bincount(places, np.append(self.counts, other.counts)))

    def limits(self, n_rows: int) -> tuple[float, float]:
        """The range of the targets that are not wild. An end with no wild one is infinite."""
        values, counts, last = self.values, self.counts, len(self.values) - 1
        most = max(WILD_ROWS, WILD_SHARE * n_rows)
        low, above = (
            min(KEPT - 1, int((np.cumsum(end) <= most).sum())) for end in (counts, counts[::-1])
        )
        if (high := last - above) <= low:
            return -np.inf, np.inf
        while True:  # The range takes in its neighbours until it meets a gap at both ends.
            reach = GAP * (values[high] - values[low])
            within = np.flatnonzero(
                (values >= values[low] - reach) & (values <= values[high] + reach)
            )
            if (within[0], within[-1]) == (low, high):
                break
            low, high = within[0], within[-1]
        n_wild = counts.sum() - (tame := counts[low : high + 1]).sum()
        if n_rows - n_wild - tame.max() < WITNESSES * n_wild:
            return -np.inf, np.inf
        return (values[low] if low else -np.inf), (values[high] if high < last else np.inf)
