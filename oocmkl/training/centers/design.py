"""The solver's `Design`: on the sample alone, or on all of the user's rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oocmkl.kernels.centers.matrix import CenterMatrix
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.passes import MOST_ORDERED_FEATURES
from oocmkl.model.scaling import Scaler
from oocmkl.runtime.spans import spans
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.losses.smooth import SmoothLoss
from oocmkl.solvers.primal.sums import N_TOTALS
from oocmkl.storage.rows.ordering import spatial_order
from oocmkl.training.centers.stream import LabelledBlock, ReadAhead, RowSample
from oocmkl.training.prepare.labels import Labels, smooth_loss
from oocmkl.training.settings import Settings

# Estimated seconds of one block of rows on one thread, and the blocks that each thread gets between
# two chances to write a checkpoint. Threads wait for one another after those.
BLOCK_SECONDS, BLOCKS_PER_THREAD = 0.03, 12

# Fewer rows than this are not worth a block of their own.
LEAST_BLOCK = 256


@dataclass(frozen=True)
class DataFit:
    """The objective's data term: C times each row's weight times its loss."""

    loss: SmoothLoss
    cost: float
    # From tasks and the values of `Labels.read` to targets of shape (tasks, rows).
    targets: Callable[[np.ndarray, np.ndarray], np.ndarray]
    n_tasks: int

    @classmethod
    def of(cls, labels: Labels, settings: Settings) -> "DataFit":
        loss = smooth_loss(labels, settings)
        return cls(loss, float(settings.C or 1), labels.targets, labels.coding.n_tasks)

    def sums(
        self,
        matrix: CenterMatrix,
        scaled: LabelledBlock,
        tasks: np.ndarray,
        coefficients: np.ndarray,
        margins: np.ndarray | None = None,
    ) -> np.ndarray:
        y, costs = self.targets(tasks, scaled.values), self.cost * scaled.weights
        return matrix.sums(scaled.X, y, costs, self.loss, coefficients, margins)


class _LastPass:
    """The decision values that a pass found on the sample's first rows."""

    def __init__(self, coefficients: np.ndarray, n_rows: int, dtype: np.dtype) -> None:
        self.coefficients, self.count = coefficients, 0
        self.margins = np.empty((len(coefficients), n_rows), dtype)

    def known(self, a: np.ndarray, count: int) -> np.ndarray | None:
        """The margins of coefficients `a`, if the pass had them. They may differ by rounding."""
        alike = np.abs(self.coefficients - a).max(axis=1) <= 1e-10 * np.abs(a).max()
        return self.margins[alike.argmax(), :count] if alike.any() and count <= self.count else None


class SampleDesign:
    """The problem on the first `n_rows` of the sample."""

    def __init__(
        self,
        matrix: CenterMatrix,
        datafit: DataFit,
        sample: RowSample,
        n_rows: int,
        workers: Workers,
        memory: int,
    ) -> None:
        """`memory` is for the rows that are on their way through a pass."""
        self.matrix, self.datafit, self.sample, self.workers = matrix, datafit, sample, workers
        self.loss, self.dtype, self.sizes = datafit.loss, matrix.dtype, matrix.sizes
        self.n_rows, self.n_sampled, self.memory = n_rows, min(n_rows, len(sample)), memory
        self._last: _LastPass | None = None

    def row_seconds(self, n_tasks: int) -> float:
        return self.matrix.row_seconds(n_tasks)

    def reads_sample(self, n_rows: int) -> bool:
        """Whether a pass over so many rows takes them from the sample, in its order."""
        return n_rows <= self.n_sampled

    def halt(self) -> None:
        """Abandon the work that was begun ahead of `advance`."""

    def release(self) -> None:
        """Free what the passes need, since none follows."""

    def between_centers(self, kernel: int, rows: slice) -> np.ndarray:
        index, matrix = self.matrix.index[kernel], self.matrix
        return matrix.kernels[kernel].block(matrix.centers, index[rows], index[: rows.stop])

    def sampled_targets(self, task: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        targets = self.datafit.targets(np.array([task]), self.sample.values[:count])
        return targets[0], self.datafit.cost * self.sample.weights[:count]

    def row_bytes(self, n_tasks: int) -> int:
        """The bytes that a row takes on its way through a pass."""
        rows = self.sample.rows
        stays_sparse = rows.sparse and not self.matrix.takes_dense_rows
        return (6 * int(rows.row_bytes) if stays_sparse else 16 * rows.shape[1]) + 100 * n_tasks

    def _block_rows(self, count: int, n_tasks: int) -> int:
        """The rows in a block, when all threads share `count` of them."""
        threads, row_bytes = self.workers.threads, self.row_bytes(n_tasks)
        timely = min(BLOCK_SECONDS / self.row_seconds(n_tasks), -(-count // (4 * threads)))
        return max(1, int(min(max(timely, LEAST_BLOCK), self.memory // (2 * threads * row_bytes))))

    def sampled_margins(self, coefficients: np.ndarray, count: int) -> np.ndarray:
        if not coefficients[:, :-1].any():
            return np.repeat(coefficients[:, -1:], count, axis=1)
        last = self._last if len(coefficients) == 1 else None
        if last is not None and (known := last.known(coefficients[0], count)) is not None:
            return known[None]

        def margins(span: slice) -> np.ndarray:
            X = self.sample.rows.read(span.start, span.stop)
            return self.matrix.margins(X, coefficients)

        return np.hstack(
            self.workers.map(margins, spans(count, self._block_rows(count, len(coefficients))))
        )

    def spatial_order_of(self, rows: np.ndarray) -> np.ndarray:
        source = self.sample.rows
        if source.shape[1] > MOST_ORDERED_FEATURES:
            return np.arange(len(rows))
        count = max(1, self.memory // (16 * source.shape[1]))
        blocks = (dense(source.take(rows[span])) for span in spans(len(rows), count))
        return spatial_order(dense(source.take(rows[:: -(-len(rows) // count)])), blocks)

    def sampled_block(self, rows: np.ndarray, out: np.ndarray) -> None:
        self.workers.map(
            lambda kernel: self.matrix.fill(kernel, self.sample.rows, rows, out),
            np.argsort(-self.sizes).tolist(),
        )

    def _added(
        self,
        read: Callable[[slice], LabelledBlock],
        count: int,
        tasks: np.ndarray,
        a: np.ndarray,
        margins: np.ndarray | None = None,
    ) -> np.ndarray:
        """The sums of `count` rows, which `read` gives scaled."""

        def one(span: slice) -> np.ndarray:
            out = None if margins is None else margins[:, span]
            with self.workers.timing("pass", (span.stop - span.start) * self.matrix.size):
                return self.datafit.sums(self.matrix, read(span), tasks, a, out)

        parts = self.workers.map(one, spans(count, self._block_rows(count, len(tasks))))
        return sum(parts, np.zeros((len(tasks), 2 * self.matrix.size + N_TOTALS)))

    def _round_rows(self, n_tasks: int) -> int:
        return self._block_rows(self.n_rows, n_tasks) * self.workers.threads * BLOCKS_PER_THREAD

    def advance(
        self, n_rows: int, done: float, tasks: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, float]:
        start, sample = round(done * n_rows), self.sample
        stop = min(n_rows, start + self._round_rows(len(tasks)))

        def read(span: slice) -> LabelledBlock:
            rows = slice(start + span.start, start + span.stop)
            X = sample.rows.read(rows.start, rows.stop)
            return LabelledBlock(X, sample.values[rows], sample.weights[rows])

        if not start and self.loss.form.one_sided:  # Its Hessian will ask which rows have crossed.
            self._last = None
            self._last = _LastPass(coefficients, n_rows, self.dtype)
        last = self._last
        if last is None or last.coefficients is not coefficients or last.count != start:
            return self._added(read, stop - start, tasks, coefficients), stop / n_rows
        sums = self._added(read, stop - start, tasks, coefficients, last.margins[:, start:stop])
        last.count = stop
        return sums, stop / n_rows


class StreamedDesign(SampleDesign):
    """Stages that the sample cannot serve read the user's rows, in their order."""

    def __init__(
        self,
        matrix: CenterMatrix,
        datafit: DataFit,
        sample: RowSample,
        reader: ReadAhead,
        scaler: Scaler,
        workers: Workers,
        memory: int,
    ) -> None:
        super().__init__(matrix, datafit, sample, reader.labels.n_weighted, workers, memory // 2)
        self.reader, self.scaler = reader, scaler

    def advance(
        self, n_rows: int, done: float, tasks: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, float]:
        if self.reads_sample(n_rows):
            return super().advance(n_rows, done, tasks, coefficients)
        source, share = self.reader.source, n_rows / self.n_rows
        # One block is computed while the next is read, and then thinned or copied.
        room = self.memory // (3 * (int(source.row_bytes) + 32))
        count = max(1, min(int(self._round_rows(len(tasks)) / share), room))
        labelled, stop = self.reader.read(round(done * source.shape[0]), count, share)

        def read(span: slice) -> LabelledBlock:
            return labelled.take(span).scaled(self.scaler, self.dtype)

        return self._added(read, len(labelled.values), tasks, coefficients), stop / source.shape[0]
