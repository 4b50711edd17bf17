"""A kernel matrix that is never formed: its products and blocks, in batches, on all threads."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oocmkl.kernels.compute.batch import Batch
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.compute.expansion import PassShares, expanded, pass_shares
from oocmkl.kernels.compute.few_rows import keep_sums
from oocmkl.kernels.compute.profiles import NO_TOTALS, Sink
from oocmkl.kernels.compute.tiles import TILE, aligned
from oocmkl.runtime.lanes import LANES, padded
from oocmkl.runtime.spans import spans
from oocmkl.runtime.workers import Workers
from oocmkl.storage.rows.store import Rows

# Estimated seconds of one call into compiled code. Longer delays a stop and balances threads
# worse; shorter adds overhead.
CALL_SECONDS = 0.1

# Less estimated work than this is not worth waking another thread for.
LEAST_SHARED_SECONDS = 2e-4

# Skipping makes batches uneven, so each thread gets several if they take so many estimated seconds.
MOST_TURNS, TURN_SECONDS = 8, 4e-3

# More rows in a batch would push its margins out of the second-level cache.
MOST_ROWS = 4096

# Tiles on each side of a probe. They take every so many rows, as passes leave most rows out.
PROBE_TILES, PROBE_STRIDE = 16, 3

# Margins of this many columns need no carrying into float64, which for a large bank on few rows
# would cost as much as its kernels.
SHORT_SUM = 64

_FIRST_COLUMN = Sink.copying(np.arange(1))


@dataclass(frozen=True)
class Workspace:
    """The two sides of a kernel matrix, and what may be spent on evaluating it."""

    rows: Rows
    columns: Rows
    workers: Workers
    memory: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.rows.dtype)

    @property
    def share(self) -> int:
        """Bytes for one batch: each thread holds two, and two sets of held batches are shared."""
        return self.memory // (4 * self.workers.threads)


def zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    out = aligned(shape, dtype)
    out.fill(0)
    return out


class KernelMatrix:
    """The matrix of an evaluator's values between the two sides of a workspace."""

    def __init__(self, evaluator: Evaluator, space: Workspace, counted: bool = True) -> None:
        """The profile has the pairs of rows that are `counted`, which those of a cache are not."""
        self.evaluator, self.space, self.cost = evaluator, space, evaluator.cost
        self.counted = counted
        self.row_bytes = (
            evaluator.row_bytes + int(space.columns.row_bytes) * evaluator.copies_rows + 16
        )
        if space.rows is space.columns:
            keep_sums(evaluator, space.rows, space.workers, space.memory)

    def pack(self, side: Rows, index: np.ndarray) -> Any:
        return self.evaluator.pack(Batch(side, index))

    def batch_size(self, count: int, others: int, most: int, extra_bytes: int = 0) -> int:
        """How many of `count` rows go into a batch that meets `others` on the other side."""
        seconds = self.cost * max(others, 1)
        threads = self.space.workers.threads
        pieces = max(1, min(threads, int(count * seconds / LEAST_SHARED_SECONDS)))
        if pieces > 1:
            pieces *= max(1, min(MOST_TURNS, int(count * seconds / pieces / TURN_SECONDS)))
        size = min(most, self.space.share // (self.row_bytes + extra_bytes))
        size = max(1, min(size, max(2 * LANES, int(CALL_SECONDS / seconds))))
        rounds = -(-count // (size * pieces))
        even = max(1, -(-count // max(1, rounds * pieces)))
        grain = TILE if even > 2 * TILE else LANES if size >= LANES else 1
        return min(-(-even // grain) * grain, max(size // grain * grain, even))

    def columns_at_once(self) -> int:
        """How many columns go into a batch of a product."""
        longest = max(LANES, int(CALL_SECONDS / (self.cost * TILE)))
        return max(1, min(self.evaluator.most_columns, self.space.share // self.row_bytes, longest))

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool = False
    ) -> np.ndarray:
        """K(rows, columns) beta for each slot: an array of shape (slots, tasks, rows).

        If `approximate`, tiles that are far apart may meet through an approximation.
        """
        evaluator = expanded(self.evaluator) if approximate else self.evaluator
        space, shape = self.space, (self.evaluator.n_slots, len(beta))
        result = np.zeros((*shape, len(rows)))
        width = self.columns_at_once()
        height = self.batch_size(
            len(rows), min(width, len(columns)), MOST_ROWS, 12 * shape[0] * shape[1]
        )

        def timed(batches: list[tuple[Any, Sink]], width: int, span: slice) -> None:
            with space.workers.timing("pass", self.counted * width * (span.stop - span.start)):
                add(batches, span)

        def add(batches: list[tuple[Any, Sink]], span: slice) -> None:
            packed, count = self.pack(space.rows, rows[span]), span.stop - span.start
            # The odd width keeps the slots from sharing cache sets.
            out = zeros((*shape, padded(count) + LANES // 2), space.dtype)
            totals = np.zeros(out.shape)
            for batch, sink in batches:
                space.workers.check()
                evaluator.add(packed, batch, sink, out, totals)
                totals += out
                out.fill(0)
            result[:, :, span] += totals[:, :, :count]

        for group in spans(len(columns), self.columns_held(width)):
            index, sink = columns[group], Sink.weighting(beta[:, group])
            batches = [
                (self.pack(space.columns, index[span]), sink.between(span.start, span.stop))
                for span in spans(len(index), width)
            ]
            space.workers.map(partial(timed, batches, len(index)), spans(len(rows), height))
            del batches
        return result

    def form(self, rows: np.ndarray, u: np.ndarray, columns: np.ndarray, v: np.ndarray) -> Any:
        """u' K(rows, columns) v for each slot."""
        space, evaluator = self.space, self.evaluator
        short = len(columns) <= min(SHORT_SUM, evaluator.most_columns) and len(rows) <= TILE
        fits = (len(rows) + len(columns)) * self.row_bytes <= space.share
        if not (short and fits and space.workers.threads == 1) or evaluator.long_sum:
            return self.apply(rows, columns, v[None])[:, 0] @ u
        space.workers.check()
        with space.workers.timing("pass", len(rows) * len(columns)):
            out = zeros((evaluator.n_slots, 1, padded(len(rows))), space.dtype)
            sides = self.pack(space.rows, rows), self.pack(space.columns, columns)
            evaluator.add(*sides, Sink.weighting(v[None]), out, NO_TOTALS)
            return out[:, 0, : len(rows)] @ u

    def pass_shares(self, n_tasks: int) -> PassShares:
        """What skipping and approximation spare of a pass, judged on tiles from all over."""
        n = self.space.rows.shape[0]
        tiles = min(PROBE_TILES, self.space.share // (self.row_bytes * TILE))

        def probe(shift: float) -> Batch:
            starts = (np.arange(tiles) + shift) / max(tiles, 1) * (n - PROBE_STRIDE * TILE)
            index = starts.astype(np.int64)[:, None] + PROBE_STRIDE * np.arange(TILE)
            return Batch(self.space.rows, index.ravel())

        return pass_shares(expanded(self.evaluator), probe(0.25), probe(0.75), n_tasks)

    def piece_shape(self, n_rows: int, most_rows: int) -> tuple[int, int]:
        """The columns and rows of each `piece`, when `n_rows` are cut into several."""
        evaluator, space = self.evaluator, self.space
        width = max(1, min(evaluator.most_columns, 512, space.share // self.row_bytes))
        width = min(width, max(2 * LANES, int(CALL_SECONDS / (self.cost * TILE))))
        entry_bytes = space.dtype.itemsize + 16 * evaluator.long_sum
        piece_bytes = evaluator.n_slots * width * entry_bytes
        return width, self.batch_size(n_rows, width, most_rows, piece_bytes)

    def columns_held(self, width: int) -> int:
        """How many columns may be kept packed at once, in batches of `width`."""
        return max(width, self.space.memory // 4 // self.row_bytes // width * width)

    def piece(self, packed: Any, count: int, columns: np.ndarray, ready: Any = None) -> np.ndarray:
        """One batch of columns on one batch of `count` packed rows, on this thread.

        `ready` is those columns, if they are packed already.
        """
        evaluator, space = self.evaluator, self.space
        out = zeros((evaluator.n_slots, len(columns), padded(count)), space.dtype)
        totals = np.zeros(out.shape) if evaluator.long_sum else NO_TOTALS
        sink = Sink.copying(np.arange(len(columns)))
        evaluator.add(packed, ready or self.pack(space.columns, columns), sink, out, totals)
        return (totals + out if evaluator.long_sum else out)[:, :, :count]

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.panel(rows).block(columns)

    def diagonal(self, rows: np.ndarray) -> np.ndarray:
        return self.panel(rows).diagonal()

    def panel(self, rows: np.ndarray) -> "Panel":
        return Panel(self, rows)


class Panel:
    """Some rows of a kernel matrix, kept packed if they fit, for any number of columns."""

    wants_bulk = False

    def __init__(self, matrix: KernelMatrix, rows: np.ndarray, held: Any = None) -> None:
        """`held` is those rows, if they are packed already."""
        self.matrix, self.rows, self.held, space = matrix, rows, held, matrix.space
        if held is None and len(rows) * matrix.row_bytes <= space.memory // 4:
            self.held = matrix.pack(space.rows, rows)

    def block(self, columns: np.ndarray) -> np.ndarray:
        """The entries, in an array of shape (slots, columns, rows)."""
        matrix, n = self.matrix, len(self.rows)
        brief = matrix.cost * n * len(columns) < 2 * LEAST_SHARED_SECONDS
        if brief and self.held is not None and 0 < len(columns) <= matrix.evaluator.most_columns:
            return matrix.piece(self.held, n, columns)
        shape = (self.matrix.evaluator.n_slots, len(columns), padded(len(self.rows)))
        out = aligned(shape, self.matrix.space.dtype)
        self.fill(columns, out, np.arange(len(columns)))
        return out[:, :, : len(self.rows)]

    def diagonal(self) -> np.ndarray:
        """K(x, x) for each row, in an array of shape (slots, rows)."""
        matrix, space, slots = self.matrix, self.matrix.space, self.matrix.evaluator.n_slots
        result = np.empty((slots, len(self.rows)), space.dtype)
        size = len(self.rows) if self.held is not None else space.share // matrix.row_bytes
        for span in spans(len(self.rows), max(1, size)):
            space.workers.check()
            packed = self.held or matrix.pack(space.rows, self.rows[span])
            out = zeros((slots, 1, padded(span.stop - span.start)), space.dtype)
            matrix.evaluator.add_diagonal(packed, _FIRST_COLUMN, out)
            result[:, span] = out[:, 0, : span.stop - span.start]
        return result

    def fill(self, columns: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
        """Write column j to `out[:, targets[j]]`, whose rows are padded to whole vectors."""
        matrix, space, evaluator = self.matrix, self.matrix.space, self.matrix.evaluator

        def whole_columns(span: slice) -> None:
            pairs = matrix.counted * len(self.rows) * (span.stop - span.start)
            with space.workers.timing("columns", pairs):
                out[:, targets[span]] = 0
                if evaluator.long_sum:
                    n = len(self.rows)
                    out[:, targets[span], :n] = matrix.piece(self.held, n, columns[span])
                else:
                    packed = matrix.pack(space.columns, columns[span])
                    evaluator.add(self.held, packed, Sink.copying(targets[span]), out, NO_TOTALS)

        def some_rows(span: slice) -> None:
            packed, count = matrix.pack(space.rows, self.rows[span]), span.stop - span.start
            for some in spans(len(columns), width):
                space.workers.check()
                with space.workers.timing(
                    "columns", matrix.counted * count * (some.stop - some.start)
                ):
                    out[:, targets[some], span] = matrix.piece(packed, count, columns[some])

        if self.held is not None:
            piece_bytes = 24 * evaluator.n_slots * len(self.rows) * evaluator.long_sum
            width = matrix.batch_size(
                len(columns), len(self.rows), evaluator.most_columns, piece_bytes
            )
            space.workers.map(whole_columns, spans(len(columns), width))
        else:
            width, height = matrix.piece_shape(len(self.rows), MOST_ROWS)
            out[:, targets, len(self.rows) :] = 0
            if len(columns):
                space.workers.map(some_rows, spans(len(self.rows), height))
