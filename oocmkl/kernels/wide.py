"""Families on too many features for a tile: their distances are made a block at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.compiled import compiled
from oocmkl.kernels import tiles
from oocmkl.kernels.batch import Batch, select, stretched
from oocmkl.kernels.metrics import ABSOLUTE, CHI_SQUARED, COSINE, DOT, SQUARED, TINY
from oocmkl.kernels.profiles import Profiles, Sink, emit_block, make_profiles
from oocmkl.lanes import padded

# Features in one slab of a distance by differences: a tile of them fits the second-level cache.
SLAB = 256


@dataclass(frozen=True)
class _Packed:
    X: Any
    metric: int

    @cached_property
    def own(self) -> np.ndarray:
        """Each row's distance from the origin; for inner products, its squared length."""
        if isinstance(self.X, np.ndarray):
            return np.vecdot(self.X, self.X)
        linear = self.metric in (ABSOLUTE, CHI_SQUARED)
        return (abs(self.X) if linear else self.X.power(2)).sum(axis=1)

    @cached_property
    def by_feature(self) -> tuple[np.ndarray, ...]:
        """A sparse block's features, rows and values, in order of feature."""
        order = np.argsort(self.X.indices, kind="stable")
        rows = np.repeat(np.arange(self.X.shape[0]), np.diff(self.X.indptr))
        return self.X.indices[order].astype(np.int64), rows[order], self.X.data[order]


@compiled
def _add_overlaps(
    metric: int, by_feature: Any, ranges: np.ndarray, start: np.ndarray, z: np.ndarray, out: Any
) -> None:
    """What features that are non-zero in both rows add, beyond the two rows' `own`."""
    _, rows, values = by_feature
    for column in range(len(out)):
        for entry in range(start[column], start[column + 1]):
            b = z[entry]
            for k in range(ranges[0, entry], ranges[1, entry]):
                a = values[k]
                if metric == ABSOLUTE:
                    out[column, rows[k]] += abs(a - b) - abs(a) - abs(b)
                elif metric == CHI_SQUARED:
                    out[column, rows[k]] -= 4 * a * b / max(a + b, TINY)
                else:
                    out[column, rows[k]] += -2 * a * b if metric == SQUARED else a * b


@dataclass(frozen=True)
class WidePart:
    metric: int
    columns: np.ndarray | None
    stretch: np.ndarray | None
    centre: np.ndarray | None  # of dense rows whose distance comes from a matrix product
    gain: float
    offset: float
    profiles: Profiles
    cost: float
    row_bytes: int
    most_columns: int = 512

    def pack(self, batch: Batch) -> _Packed:
        X = stretched(select(batch.features, self.columns), self.stretch)
        return _Packed(X if self.centre is None else X - self.centre, self.metric)

    def add(
        self, rows: _Packed, columns: _Packed, sink: Sink, out: np.ndarray, totals: np.ndarray
    ) -> None:
        n = rows.X.shape[0]
        block = np.zeros((columns.X.shape[0], padded(n)), out.dtype)
        if not isinstance(rows.X, np.ndarray):
            Z, features = columns.X, rows.by_feature[0]
            ranges = np.array([np.searchsorted(features, Z.indices, s) for s in ("left", "right")])
            start = Z.indptr.astype(np.int64)
            _add_overlaps(self.metric, rows.by_feature, ranges, start, Z.data, block)
            self._finish(block[:, :n], rows, columns)
        elif self.metric >= DOT or self.centre is not None:
            np.matmul(
                columns.X if self.metric >= DOT else -2 * columns.X, rows.X.T, out=block[:, :n]
            )
            self._finish(block[:, :n], rows, columns)
        else:
            self._add_differences(rows.X, columns.X, block)
        emit_block(self.profiles, 0, block, sink, out, np.empty(block.shape[1], out.dtype))

    def add_diagonal(self, rows: _Packed, sink: Sink, out: np.ndarray) -> None:
        block = np.zeros((1, out.shape[2]), out.dtype)
        if self.metric >= DOT:
            own = rows.own * self.gain + self.offset
            block[0, : len(own)] = own > 0 if self.metric == COSINE else own
        emit_block(self.profiles, 0, block, sink, out, np.empty(block.shape[1], out.dtype))

    def _finish(self, block: np.ndarray, rows: _Packed, columns: _Packed) -> None:
        if self.metric < DOT:
            block += rows.own
            block += columns.own[:, None]
            np.maximum(block, 0, out=block)
            return
        block *= self.gain
        block += self.offset
        if self.metric == COSINE:
            x, z = (
                np.sqrt(np.maximum(p.own * self.gain + self.offset, TINY)) for p in (rows, columns)
            )
            block /= x
            block /= z[:, None]

    def _add_differences(self, X: np.ndarray, Z: np.ndarray, block: np.ndarray) -> None:
        one, zero, yes = np.ones(1), np.zeros(1, np.int64), np.ones(1, bool)
        identity = make_profiles(np.arange(2), one, yes, zero, one, block.dtype)
        sink, work = Sink.copying(np.arange(len(Z))), tiles.Scratch.of(SLAB, block.dtype)
        for start in range(0, X.shape[1], SLAB):
            x, z = (tiles.pack(rows[:, start : start + SLAB]) for rows in (X, Z))
            width = x.values.shape[1]
            family = tiles.Families(
                zero + self.metric, zero, zero + width, np.arange(width), one, one, ~yes
            )
            tiles.add_tiles(family, identity, x, z, sink, block[None], tiles.NO_TOTALS, work)
