"""Remembered columns when memory is short: by symmetry more fit, and the others cost less."""

from functools import cached_property, partial
from mmap import PAGESIZE
from typing import Any

import numpy as np

from oocmkl.kernels.cache.columns import FEW_ROWS, MANY_TASKS
from oocmkl.kernels.cache.triangle import INDEX_BYTES, ROW_CHUNK, Triangle, Writer, entries
from oocmkl.kernels.compute.profiles import Sink
from oocmkl.kernels.matrix import KernelMatrix, Panel, spans
from oocmkl.runtime.lanes import padded

# A triangle is two or three times slower to read than full-length columns. It pays from this many
# estimated seconds for an entry, which is some 330 dense features.
LEAST_COST = 1e-8

# Rows computed together. A taller strip wastes more entries across the diagonal.
STRIP = 1024

# Pages of new columns that one thread touches at a time.
PAGE_BATCH = 8192


def symmetry_pays(matrix: KernelMatrix, memory: int) -> bool:
    n = matrix.space.rows.shape[0]
    square = n * padded(n) * matrix.space.dtype.itemsize
    return n > FEW_ROWS and matrix.cost >= LEAST_COST and INDEX_BYTES * n < memory < square


class SymmetricMatrix:
    """Like `RememberedMatrix`, with its columns in a `Triangle`.

    Nothing is read while columns are added: a pass's columns arrive before its working sets start,
    and panels only read.
    """

    def __init__(self, matrix: KernelMatrix, memory: int, n_tasks: int) -> None:
        self.matrix, self.space = matrix, matrix.space
        self.n = n = matrix.space.rows.shape[0]
        dtype = self.space.dtype
        self._values = np.empty(
            min(entries(n, n), (memory - INDEX_BYTES * n) // dtype.itemsize), dtype
        )
        self._hold(np.arange(n))
        self._shared = n_tasks >= MANY_TASKS

    def _hold(self, members: np.ndarray) -> None:
        self.held = Triangle(members, self.n, self._values)

    def warm(self, pilot: np.ndarray | None = None) -> None:
        """For many tasks, make the matrix among the pilot's rows, in memory not yet used."""
        if self.held.size < self.n:  # The pilot is over.
            self._hold(np.arange(self.n))
        if self._shared and pilot is not None:
            self._hold(pilot)
            self.remember(pilot)

    def remember(self, columns: np.ndarray) -> None:
        held = self.held
        if len(new := columns[held.lacks(columns)][: held.capacity - held.used]):
            # Every strip writes to every line. Threads that meet on a fresh page each clear a copy.
            pages = held.room(len(new))[:: PAGESIZE // held.values.itemsize]
            self.space.workers.map(lambda span: pages[span].fill(0), spans(len(pages), PAGE_BATCH))
            with held.adding(new) as write:
                self._compute(new, np.setdiff1d(held.without_line, new, assume_unique=True), write)

    def _compute(self, new: np.ndarray, others: np.ndarray, write: Writer) -> None:
        matrix, space = self.matrix, self.space
        width, height = matrix.piece_shape(len(new) + len(others), STRIP)

        def add_strip(batches: list[tuple[slice, Any]], strip: tuple[np.ndarray, int]) -> None:
            rows, n_columns = strip
            if batches := [batch for batch in batches if batch[0].start < n_columns]:
                packed = matrix.pack(space.rows, rows)
            for span, ready in batches:
                space.workers.check()
                with space.workers.timing("columns", len(rows) * (span.stop - span.start)):
                    write(span, rows, matrix.piece(packed, len(rows), new[span], ready)[0])

        # Some rows, and how many columns they need. The longest strips come first.
        strips = [(others[span], len(new)) for span in spans(len(others), height)]
        strips += [(new[span], span.stop) for span in spans(len(new), height)][::-1]
        every = list(spans(len(new), width))
        for group in spans(len(every), matrix.columns_held(width) // width):
            batches = [(span, matrix.pack(space.columns, new[span])) for span in every[group]]
            space.workers.map(partial(add_strip, batches), strips)
            del batches

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, rough: bool = False
    ) -> np.ndarray:
        self.warm()
        self.remember(columns)
        held, result = self.held, np.zeros((1, len(beta), len(rows)))
        fresh_rows, fresh = held.lacks(rows), held.lacks(columns)
        if fresh.any():
            result[:, :, fresh_rows] = self.matrix.apply(
                rows[fresh_rows], columns[fresh], beta[:, fresh], rough
            )
        order, row_order = held.order(columns), held.order(rows)
        columns, sink = columns[order], Sink.weighting(beta[:, order])

        def add(span: slice) -> None:
            own = row_order[span]
            out = np.zeros((len(beta), len(own)))
            held.add_columns(rows[own], columns, sink, out)
            result[0][:, own] += out

        self.space.workers.map(add, spans(len(rows), ROW_CHUNK))
        return result

    def panel(self, rows: np.ndarray) -> "SymmetricPanel":
        return SymmetricPanel(self, rows)


class SymmetricPanel:
    def __init__(self, matrix: SymmetricMatrix, rows: np.ndarray) -> None:
        self.matrix, self.rows = matrix, rows

    @cached_property
    def _fresh(self) -> tuple[np.ndarray, Panel]:
        """Where the rows are that have no column in memory, and their panel."""
        where = np.flatnonzero(self.matrix.held.lacks(self.rows))
        return where, self.matrix.matrix.panel(self.rows[where])

    def diagonal(self) -> np.ndarray:
        held = self.matrix.held
        result = np.empty((1, len(self.rows)), held.values.dtype)
        known = ~held.lacks(self.rows)
        result[0, known] = held.diagonal(self.rows[known])
        if not known.all():
            where, panel = self._fresh
            result[:, where] = panel.diagonal()
        return result

    def fill(self, columns: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
        held = self.matrix.held
        held.copy_columns(self.rows, columns, targets, out[0])
        out[0, targets, len(self.rows) :] = 0
        if (fresh := held.lacks(columns)).any() and len(where := self._fresh[0]):
            columns, targets, panel = columns[fresh], targets[fresh], self._fresh[1]
            for span in spans(len(columns), max(1, panel.matrix.space.share // out[0, 0].nbytes)):
                out[0][np.ix_(targets[span], where)] = panel.block(columns[span])[0]
