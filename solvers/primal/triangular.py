"""The lower half of a large matrix, in panels of rows.

Every operation is a matrix product on a panel. Those release the GIL, so they run on our own
threads and can be interrupted, and half of the square is never held.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from oocmkl.runtime.compiled import compiled, unsigned
from oocmkl.runtime.lanes import LANES, absolute, full, load, padded, total
from oocmkl.runtime.workers import Workers

# Rows in a panel. Fewer slow the products; more waste work on the diagonal blocks.
PANEL = 256


def lower_bytes(size: int, itemsize: int) -> int:
    return size * (size + min(size, PANEL)) // 2 * itemsize


def _sizes(x: np.ndarray) -> np.ndarray:
    """Each row's root mean square."""
    return np.sqrt(np.vecdot(x, x) / x.shape[1])


@compiled
def _scatter(
    block: np.ndarray,
    sign: float,
    top: int,
    left: int,
    starts: np.ndarray,
    index: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add what lies in the lower half. Row i of the matrix begins at `out[starts[i]]`."""
    for i in range(block.shape[0]):
        start = starts[top + i]
        for j in range(min(block.shape[1], top + i + 1 - left)):
            out[np.uintp(start + index[np.uintp(left + j)])] += sign * block[i, j]


@compiled
def _gather(
    panel: np.ndarray,
    index: np.ndarray,
    sizes: np.ndarray,
    least: np.ndarray,
    out: np.ndarray,
    kept: np.ndarray,
) -> int:
    """Copy the columns `index` of the rows whose product with vectors of `sizes` may pass `least`.

    Their numbers go to `kept`, and their count is returned.
    """
    count = 0
    for i in range(len(panel)):
        source, target, bound = panel[i], out[count], full(out, 0)
        for j in range(len(index)):
            target[j] = source[unsigned(index[j])]
        for j in range(len(index), len(target)):
            target[j] = 0
        for j in range(0, len(target), LANES):
            bound += absolute(load(target, j)) * load(sizes, j)
        kept[count] = i
        count += total(bound) > least[i]
    return count


def _reached(
    panel: np.ndarray, index: np.ndarray, sizes: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that `_gather` keeps, and their entries in the type of `sizes`."""
    out, kept = np.empty((len(panel), padded(len(index))), sizes.dtype), np.empty(len(panel), int)
    sizes = np.append(sizes, np.zeros(out.shape[1] - len(index), sizes.dtype))
    count = _gather(np.asarray(panel), index, sizes, least, out, kept)
    return kept[:count], out[:count, : len(index)]


class Lower:
    """`panels[i]` holds the rows `spans[i]`, up to and with their whole diagonal block."""

    def __init__(self, size: int, dtype: Any, zeros: Callable[..., np.ndarray] = np.zeros) -> None:
        self.size, self.dtype = size, np.dtype(dtype)
        self.spans = [slice(start, min(start + PANEL, size)) for start in range(0, size, PANEL)]
        ends = np.cumsum([0, *((s.stop - s.start) * s.stop for s in self.spans)])
        self._entries = entries = zeros((int(ends[-1]),), self.dtype)
        self.panels = [
            entries[start:stop].reshape(-1, span.stop)
            for start, stop, span in zip(ends, ends[1:], self.spans, strict=False)
        ]

    def each(self, function: Callable[[slice, np.ndarray], Any], workers: Workers) -> list[Any]:
        """Call `function(rows, panel)` on all threads, the longest panel first."""
        pairs = zip(self.spans[::-1], self.panels[::-1], strict=True)
        return workers.map(lambda pair: function(*pair), pairs)


class Symmetric(Lower):
    """A symmetric matrix, of which the lower half is held."""

    def clear(self) -> None:
        self._entries.fill(0)

    def diagonal(self) -> np.ndarray:
        pairs = zip(self.spans, self.panels, strict=True)
        return np.concatenate([panel[:, rows].diagonal() for rows, panel in pairs], dtype=float)

    def add_products(
        self, index: np.ndarray, vectors: np.ndarray, sign: int, workers: Workers
    ) -> None:
        """Add `sign * vectors @ vectors.T` at rising rows and columns `index`. Then `mirror`."""
        first = index // PANEL
        widths = np.minimum((first + 1) * PANEL, self.size)
        starts = PANEL * PANEL * first * (first + 1) // 2 + index % PANEL * widths

        def add(top: int) -> None:
            band = vectors[top : top + PANEL]
            for left, block in (0, band @ vectors[:top].T), (top, band @ band.T):
                _scatter(block, self.dtype.type(sign), top, left, starts, index, self._entries)

        workers.map(add, range(0, len(index), PANEL)[::-1])

    def mirror(self) -> None:
        """Copy the lower half of each diagonal block to its upper half."""
        for rows, panel in zip(self.spans, self.panels, strict=True):
            panel[:, rows] = np.tril(panel[:, rows]) + np.tril(panel[:, rows], -1).T

    def times(self, x: np.ndarray, workers: Workers) -> np.ndarray:
        size = np.abs(x).max() or 1.0  # Keeps float32 in its range.
        x, result = (x / size).astype(self.dtype), np.zeros(x.shape)

        def part(rows: slice, panel: np.ndarray) -> np.ndarray:
            return np.concatenate([panel[:, : rows.start].T @ x[rows], panel @ x[: rows.stop]])

        for share in self.each(part, workers if len(self.panels) > 4 else workers.alone()):
            result[: len(share)] += share
        return result * size


class Cholesky(Lower):
    """Filled with a symmetric matrix, which `factor` turns into L with L L' equal to it.

    The diagonal blocks then hold their inverses, so that solving takes only products.
    """

    def factor(self, workers: Workers) -> None:
        """Raises LinAlgError if the matrix is not positive definite."""

        def eliminate(pivots: slice, above: np.ndarray, panel: np.ndarray) -> None:
            done = slice(pivots.start)
            rest = panel[:, pivots] - panel[:, done] @ above[:, done].T
            panel[:, pivots] = rest @ above[:, pivots].T

        for place, (rows, panel) in enumerate(zip(self.spans, self.panels, strict=True)):
            left = panel[:, : rows.start]
            block = np.linalg.cholesky((panel[:, rows] - left @ left.T).astype(float))
            panel[:, rows] = dtrtri(block, lower=1)[0]
            workers.map(partial(eliminate, rows, panel), self.panels[place + 1 :])

    def forward(self, x: np.ndarray) -> None:
        """Overwrite x with L^-1 x, in the precision of x."""
        for rows, panel in zip(self.spans, self.panels, strict=True):
            panel = panel.astype(x.dtype, copy=False)
            x[rows] = panel[:, rows] @ (x[rows] - panel[:, : rows.start] @ x[: rows.start])

    def sparse_forward(self, x: np.ndarray, least: float) -> tuple[np.ndarray, int]:
        """L^-1 x, without its rows whose entries are below `least`, and at no cost for those.

        The rows that remain overwrite the start of x. Returns their numbers and the products done.
        """
        index, sizes, products = np.empty(0, np.int64), np.empty(0, x.dtype), 0
        for rows, panel in zip(self.spans, self.panels, strict=True):
            # A narrow kernel ties few centres to these rows, and bounds show which at no product.
            live, left = _reached(panel, index, sizes, least / 100 - _sizes(x[rows]).astype(float))
            rest = x[rows.start + live]
            rest -= left @ x[: len(index)]
            bar = np.full(len(panel), float(least))
            reached, inverse = _reached(panel, rows.start + live, _sizes(rest), bar)
            solved = inverse @ rest
            products += len(live) * (len(index) + len(reached))
            large = (row_sizes := _sizes(solved)) > least
            x[len(index) : len(index) + np.count_nonzero(large)] = solved[large]
            index, sizes = (
                np.append(index, rows.start + reached[large]),
                np.append(sizes, row_sizes[large]),
            )
        return index, products

    def backward(self, x: np.ndarray) -> None:
        """Overwrite x with L'^-1 x."""
        for rows, panel in zip(self.spans[::-1], self.panels[::-1], strict=True):
            x[rows] = panel[:, rows].T @ x[rows]
            x[: rows.start] -= panel[:, : rows.start].T @ x[rows]

    def solve(self, b: np.ndarray) -> np.ndarray:
        size = np.abs(b).max() or 1.0
        x = (b / size).astype(self.dtype)
        self.forward(x)
        self.backward(x)
        return x.astype(float) * size
