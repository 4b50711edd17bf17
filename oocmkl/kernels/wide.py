"""Families on too many features for a tile: their distances are made a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from oocmkl.compiled import compiled
from oocmkl.kernels import tiles
from oocmkl.kernels.batch import Batch, stretched
from oocmkl.kernels.metrics import ABSOLUTE, CHI_SQUARED, COSINE, DOT, SQUARED, TINY
from oocmkl.kernels.profiles import NO_TOTALS, Profiles, Sink, emit_block, make_profiles
from oocmkl.kernels.tiled import add_tiles
from oocmkl.lanes import padded

# Features taken at once in a distance by differences: a tile of them fits the second-level cache.
TILE_WIDTH = 256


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


class Slab(NamedTuple):
    """Some of a family's features, and how to prepare them."""

    columns: np.ndarray | slice | None
    stretch: np.ndarray | None
    centre: np.ndarray | None  # of dense rows whose distance comes from a matrix product


@dataclass(frozen=True)
class WidePart:
    """Distances add up over features, so rows too long to hold are read a slab at a time."""

    metric: int
    slabs: list[Slab]
    gain: float
    offset: float
    profiles: Profiles
    cost: float
    row_bytes: int
    most_columns: int = 512

    def pack(self, batch: Batch) -> tuple[Batch, _Packed | None]:
        if len(self.slabs) > 1:
            return batch, None
        return batch.between(0, len(batch)), self._slab(batch, self.slabs[0])

    def _slab(self, batch: Batch, slab: Slab) -> _Packed:
        X = stretched(batch.columns(slab.columns), slab.stretch)
        return _Packed(X if slab.centre is None else X - slab.centre, self.metric)

    def _pieces(self, packed: tuple[Batch, _Packed | None]) -> Iterator[_Packed]:
        return (packed[1] or self._slab(packed[0], slab) for slab in self.slabs)

    def add(self, rows: Any, columns: Any, sink: Sink, out: np.ndarray, totals: np.ndarray) -> None:
        n, n_columns = len(rows[0]), len(columns[0])
        block = np.zeros((n_columns, padded(n)), out.dtype)
        own, others = np.zeros(n, out.dtype), np.zeros(n_columns, out.dtype)
        for x, z in zip(self._pieces(rows), self._pieces(columns), strict=True):
            if not isinstance(x.X, np.ndarray):
                features, start = x.by_feature[0], z.X.indptr.astype(np.int64)
                ranges = np.array(
                    [features.searchsorted(z.X.indices, s) for s in ("left", "right")]
                )
                _add_overlaps(self.metric, x.by_feature, ranges, start, z.X.data, block)
            elif self.metric < DOT and self.slabs[0].centre is None:
                self._add_differences(x.X, z.X, block)
                continue
            elif len(self.slabs) == 1:
                np.matmul(z.X, x.X.T, out=block[:, :n])
            else:
                block[:, :n] += z.X @ x.X.T
            own += x.own
            others += z.own
        self._finish(block[:, :n], own, others)
        emit_block(self.profiles, 0, block, sink, out, np.empty(block.shape[1], out.dtype))

    def add_diagonal(self, rows: Any, sink: Sink, out: np.ndarray) -> None:
        block = np.zeros((1, out.shape[2]), out.dtype)
        if self.metric >= DOT:
            own = np.sum([x.own for x in self._pieces(rows)], axis=0) * self.gain + self.offset
            block[0, : len(own)] = own > 0 if self.metric == COSINE else own
        emit_block(self.profiles, 0, block, sink, out, np.empty(block.shape[1], out.dtype))

    def _finish(self, block: np.ndarray, own: np.ndarray, others: np.ndarray) -> None:
        if self.metric < DOT:
            if self.slabs[0].centre is not None:
                block *= -2
            block += own
            block += others[:, None]
            np.maximum(block, 0, out=block)
            return
        block *= self.gain
        block += self.offset
        if self.metric == COSINE:
            x, z = (np.sqrt(np.maximum(v * self.gain + self.offset, TINY)) for v in (own, others))
            block /= x
            block /= z[:, None]

    def _add_differences(self, X: np.ndarray, Z: np.ndarray, block: np.ndarray) -> None:
        one, zero, yes = np.ones(1), np.zeros(1, np.int64), np.ones(1, bool)
        identity = make_profiles(np.arange(2), one, yes, zero, one, block.dtype)
        sink, work = Sink.copying(np.arange(len(Z))), tiles.Scratch.of(TILE_WIDTH, block.dtype)
        for start in range(0, X.shape[1], TILE_WIDTH):
            x, z = (tiles.pack(rows[:, start : start + TILE_WIDTH]) for rows in (X, Z))
            width = x.values.shape[1]
            family = tiles.Families(
                zero + self.metric, zero, zero + width, np.arange(width), one, one, ~yes
            )
            add_tiles(family, identity, x, z, sink, block[None], NO_TOTALS, work)
