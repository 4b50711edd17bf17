"""Families on too many features for a tile: their distances are made a block at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from oocmkl.kernels.column_maps import ColumnMap, mapped
from oocmkl.kernels.compute import tiles
from oocmkl.kernels.compute.batch import Batch
from oocmkl.kernels.compute.bits import Bits
from oocmkl.kernels.compute.overlaps import Postings
from oocmkl.kernels.compute.profiles import (
    NO_TOTALS,
    Mirror,
    Profiles,
    Sink,
    emit_block,
    emit_finished,
    one_term,
)
from oocmkl.kernels.compute.tiled import NONE_DONE, add_tiles
from oocmkl.kernels.metrics import ABSOLUTE, CHI_SQUARED, COSINE, TINY, is_inner_product
from oocmkl.runtime.lanes import padded
from oocmkl.storage.rows.store import Rows

# Features taken at once in a distance by differences: a tile of them fits the second-level cache.
TILE_WIDTH = 256

# The sums over features that `few_rows` has computed, by the rows and then by a part's key. They
# live as long as the rows do, since calibration, planning and training each have a `Workspace`.
KEPT_SUMS: WeakKeyDictionary[Rows, dict[str | None, np.ndarray]] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Packed:
    X: Any
    metric: int

    @cached_property
    def from_origin(self) -> np.ndarray:
        """Each row's distance from the origin; for inner products, its squared length."""
        if isinstance(self.X, np.ndarray):
            return np.vecdot(self.X, self.X)
        linear = self.metric in (ABSOLUTE, CHI_SQUARED)
        rows = np.repeat(np.arange(self.X.shape[0]), np.diff(self.X.indptr))
        return np.bincount(rows, abs(self.X.data) if linear else self.X.data**2, self.X.shape[0])

    @cached_property
    def postings(self) -> Postings:
        return Postings.of(self.X)


class Slab(NamedTuple):
    """Some of a family's features, and how to prepare them."""

    columns: np.ndarray | slice | None
    column_map: ColumnMap | None
    centre: np.ndarray | None  # of dense rows whose distance comes from a matrix product
    binary: bool = False  # the training rows hold only zeros and ones here


# A batch, and its slabs unless they are too long to hold.
_Side = tuple[Batch, list[_Packed | Bits] | None]


@dataclass(frozen=True)
class WidePart:
    """The terms of one wide family. Rows too long to hold are read a slab of features at a time."""

    metric: int
    slabs: list[Slab]
    gain: float
    offset: float
    profiles: Profiles
    cost: float
    row_bytes: int
    most_columns: int
    key: str | None  # the same for all parts with the same sums over features
    long_rows: bool

    def pack(self, batch: Batch) -> _Side:
        if self.long_rows:
            return batch, None
        return batch.between(0, len(batch)), [self._slab(batch, slab) for slab in self.slabs]

    def _slab(self, batch: Batch, slab: Slab) -> _Packed | Bits:
        X = batch.in_place() if slab.columns is None else batch.columns(slab.columns)
        if slab.binary and (bits := Bits.of(X)) is not None:
            return bits
        X = mapped(X, slab.column_map)
        centred = slab.centre is None or not slab.centre.any()
        return _Packed(X if centred else X - slab.centre, self.metric)

    def _pieces(self, side: _Side) -> Iterable[Any]:
        return side[1] or (self._slab(side[0], slab) for slab in self.slabs)

    def sum_over(self, batch: Batch, slab: Slab) -> np.ndarray:
        """One slab's share of the inner products, or else of the distances, among dense rows."""
        X = self._slab(batch, slab).X
        if slab.centre is not None or is_inner_product(self.metric):
            return X @ X.T
        self._add_differences(X, X, block := np.zeros((len(X), padded(len(X))), X.dtype))
        return block[:, : len(X)]

    def _kept(self, rows: Rows, columns: Rows) -> np.ndarray | None:
        return KEPT_SUMS.get(rows, {}).get(self.key) if self.key and rows is columns else None

    def add(self, rows: Any, columns: Any, sink: Sink, out: np.ndarray, totals: np.ndarray) -> None:
        n, n_columns = len(rows[0]), len(columns[0])
        block = np.empty((n_columns, padded(n)), out.dtype)
        row_terms, column_terms = np.zeros(padded(n), out.dtype), np.zeros(n_columns, out.dtype)
        centred = self.slabs[0].centre is not None
        by_product = not rows[0].rows.sparse and (centred or is_inner_product(self.metric))
        one_product = by_product and len(self.slabs) == 1 and not self.slabs[0].binary
        block[:, n if one_product else 0 :] = 0
        pieces = zip(self._pieces(rows), self._pieces(columns), strict=True)
        if (kept := self._kept(rows[0].rows, columns[0].rows)) is not None:
            i, j = rows[0].index, columns[0].index
            block[:, :n], row_terms[:n], column_terms[:] = (
                kept[np.ix_(j, i)],
                kept[i, i],
                kept[j, j],
            )
        for x, z in pieces if kept is None else ():
            if rows[0].rows.sparse:
                x.postings.add_overlaps(self.metric, z.X, block)
            elif not by_product:
                self._add_differences(x.X, z.X, block)
                continue
            elif one_product:
                np.matmul(z.X, x.X.T, out=block[:, :n])
            elif isinstance(x, Bits) and isinstance(z, Bits):
                x.add_products(z, block)
            else:
                block[:, :n] += z.X @ x.X.T
            row_terms[:n] += x.from_origin
            column_terms += z.from_origin
        if not is_inner_product(self.metric):
            gain, values = -2.0 if centred else 1.0, np.empty_like(row_terms)
            emit_block(
                self.profiles, block, gain, row_terms, column_terms, 0.0, sink, out, totals, values
            )
        else:
            self._finish_dots(block[:, :n], row_terms[:n], column_terms)
            emit_finished(self.profiles, block, -np.inf, sink, out, totals)

    def add_diagonal(self, rows: Any, sink: Sink, out: np.ndarray) -> None:
        block = np.zeros((1, out.shape[2]), out.dtype)
        if is_inner_product(self.metric):
            squares = (
                np.sum([x.from_origin for x in self._pieces(rows)], axis=0) * self.gain
                + self.offset
            )
            block[0, : len(squares)] = squares > 0 if self.metric == COSINE else squares
        emit_finished(self.profiles, block, -np.inf, sink, out, NO_TOTALS)

    def _finish_dots(
        self, block: np.ndarray, row_squares: np.ndarray, column_squares: np.ndarray
    ) -> None:
        block *= self.gain
        block += self.offset
        if self.metric == COSINE:
            x, z = (
                np.sqrt(np.maximum(v * self.gain + self.offset, TINY))
                for v in (row_squares, column_squares)
            )
            block /= x
            block /= z[:, None]

    def _add_differences(self, X: np.ndarray, Z: np.ndarray, block: np.ndarray) -> None:
        one, zero = np.ones(1), np.zeros(1, np.int64)
        identity, mirror = one_term(True, block.dtype), Mirror.none(block.dtype)
        sink, work = Sink.copying(np.arange(len(Z))), tiles.Scratch.of(TILE_WIDTH, block.dtype)
        for start in range(0, X.shape[1], TILE_WIDTH):
            x, z = (tiles.pack(rows[:, start : start + TILE_WIDTH]) for rows in (X, Z))
            width = x.values.shape[1]
            family = tiles.Families(
                zero + self.metric, zero, zero + width, np.arange(width), one, one, one < 0
            )
            add_tiles(family, identity, x, z, sink, block[None], NO_TOTALS, NONE_DONE, mirror, work)
