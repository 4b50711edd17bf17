"""The exact solver's rows: all of positive weight, scaled, with neighbours next to each other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.passes import MOST_ORDERED_FEATURES
from oocmkl.model.scaling import FLOAT32_RANGE, Scaler, Statistics
from oocmkl.runtime.cluster import active_client
from oocmkl.runtime.spans import spans
from oocmkl.storage.arrays.sources import small_batches
from oocmkl.storage.protocols import Block, Rows, Source
from oocmkl.storage.rows.flat import DamagedStore
from oocmkl.storage.rows.gather import gather_rows
from oocmkl.storage.rows.ordering import spatial_order
from oocmkl.storage.rows.scaled import ScaledRows
from oocmkl.storage.rows.store import RowStore, RowWriter
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.exact.targets import Targets
from oocmkl.training.prepare.budget import row_bytes_of
from oocmkl.training.prepare.problem import FLOAT32, Problem

# Bytes of rows copied or verified at once.
BATCH_BYTES = 2 << 20


@dataclass(frozen=True)
class ExactProblem(Problem):
    order: np.ndarray  # row i is the order[i]-th of the user's rows of positive weight
    penalty_units: bool  # whether LogDet follows the targets' variance


def rows_name(dtype: np.dtype | str) -> str:
    """The name of the folder that holds the prepared rows."""
    return f"rows-{np.dtype(dtype).name}"


@dataclass(frozen=True)
class RowMaker:
    source: Source
    targets: Targets
    scaler: Scaler
    budget: ExactBudget
    context: Context

    def _blocks(self, dtype: np.dtype) -> Iterator[Block]:
        for start, block in small_batches(self.source, self.budget.scratch):
            self.context.check()
            kept = self.targets.weights[start : start + block.shape[0]] > 0
            if kept.any():
                yield self.scaler.transform(block if kept.all() else block[kept], dtype)

    def order(self, stats: Statistics, seed: int) -> np.ndarray:
        n, width = int(np.count_nonzero(self.targets.weights)), self.source.shape[1]
        if (
            width > MOST_ORDERED_FEATURES
        ):  # No tree helps here, but rows sorted by class would hurt.
            mixed = _is_mixed(self.targets)
            return np.arange(n) if mixed else np.random.default_rng(seed).permutation(n)
        stride = -(-n * (4 * width + 24) // self.budget.preparation)
        sample, seen = np.empty((-(-n // stride), width), FLOAT32), 0
        step, maker = max(1, self.budget.scratch // (4 * width)), self
        # The order is worked out in float32, so rows outside its range are first brought into it.
        reach = self.scaler.reach(stats).max()
        if reach > 0 and not FLOAT32_RANGE[0] < reach < FLOAT32_RANGE[1]:
            maker = replace(self, scaler=replace(self.scaler, factor=self.scaler.factor / reach))

        def blocks() -> Iterator[np.ndarray]:
            for block in maker._blocks(FLOAT32):
                yield from (dense(block[span]) for span in spans(block.shape[0], step))

        for block in blocks():
            chosen, filled = block[-seen % stride :: stride], -(-seen // stride)
            sample[filled : filled + len(chosen)] = chosen
            seen += len(block)
        return spatial_order(sample, [sample] if stride == 1 else blocks())

    def gather(self, order: np.ndarray, stats: Statistics, dtype: np.dtype) -> Rows:
        source, context, scaler = self.source, self.context, self.scaler
        row_bytes = row_bytes_of(source, dtype.itemsize)
        # A workdir and a cluster need rows of their own. Otherwise a copy on disk gains nothing.
        if len(order) * row_bytes > self.budget.rows and not (context.workdir or active_client()):
            numbers = self.targets.user_rows(order)
            if ScaledRows.can_read(source, numbers) and not scaler.nonlinear(stats).any():
                return ScaledRows(source, numbers, scaler.offset, scaler.factor, dtype)
        return gather_rows(
            self._blocks(dtype),
            order,
            source.shape[1],
            dtype,
            source.sparse,
            row_bytes,
            self.budget.rows,
            lambda: context.folder(rows_name(dtype)),
            context.check,
        )


def _is_mixed(targets: Targets) -> bool:
    """Whether labels change from row to row at least half as often as shuffled ones would."""
    labels = targets.values.reshape(len(targets.values), -1)[targets.weights > 0, 0]
    labels = labels > np.median(labels) if targets.classes is None else labels
    by_chance = 1 - np.sum((np.bincount(labels) / len(labels)) ** 2)
    return bool(np.count_nonzero(labels[1:] != labels[:-1]) >= by_chance * len(labels) / 2)


def kept_rows(dtype: np.dtype, context: Context) -> RowStore | None:
    """The rows in the workdir, if they are there and sound."""
    try:
        rows = RowStore(context.folder(rows_name(dtype)))
        for _ in small_batches(rows, BATCH_BYTES):  # Reading verifies.
            context.check()
    except DamagedStore:
        return None
    return rows


def keep_rows(rows: Rows, context: Context) -> None:
    """Put the rows in the workdir, where a model can be made from them without the user's data."""
    if isinstance(rows, RowStore):  # They were too many for memory, and so are there already.
        return
    RowStore.remove(folder := context.folder(rows_name(rows.dtype)))
    writer = RowWriter(folder, rows.shape[1], rows.dtype, rows.sparse)
    for _, block in small_batches(rows, BATCH_BYTES):
        context.check()
        writer.append(block)
    writer.finish({})
