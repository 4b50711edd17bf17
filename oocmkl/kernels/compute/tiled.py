"""The hot loop: families of kernels on a moderate number of features, tile by tile.

Neighbouring rows share a tile, so its bounding box skips far columns, and features that are
constant on it cost nothing per pair. A column's distances go from registers to the first-level
cache and through the profiles without ever forming a block.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.kernels.column_maps import ColumnMap, mapped
from oocmkl.kernels.compute import distances
from oocmkl.kernels.compute.batch import Batch, dense
from oocmkl.kernels.compute.profiles import (
    LONG_SUM,
    POWER,
    Mirror,
    Profiles,
    Sink,
    carry,
    columns_per_carry,
    emit,
)
from oocmkl.kernels.compute.tiles import GROUP, TILE, Families, Scratch, Tiles, pack, scratch_for
from oocmkl.kernels.metrics import COSINE, DOT, SQUARED, TINY
from oocmkl.runtime.compiled import compiled, spliced
from oocmkl.runtime.lanes import LANES, full, load, maximum, store

# About the tile's centre, |x|^2 + |z|^2 - 2 x.z halves the arithmetic. It is used where it costs
# at most this many roundings.
MOST_ROUNDINGS = 4.0

NONE_DONE = np.empty((0, 0, 0), bool)


@spliced
def _add_tile_pair(
    families: Families,
    f: int,
    profiles: Profiles,
    rows: Tiles,
    a: int,
    columns: Tiles,
    b: int,
    sink: Sink,
    out: np.ndarray,
    totals: np.ndarray,
    mirror: Mirror,
    work: Scratch,
) -> None:
    metric, features = families.metric[f], families.features[families.start[f] : families.stop[f]]
    first, last = profiles.start[f], profiles.start[f + 1] - 1
    # A distance beyond `reach` leaves nothing of even the widest term.
    is_power = profiles.squarings[first] == POWER
    reach = np.inf if is_power else profiles.cutoff / profiles.rate[first]
    if distances.boxes_apart(metric, features, rows, a, columns, b) > reach:
        return
    X, n = rows.values[a], min(TILE, rows.n_rows - a * TILE)
    Z, n_columns = columns.values[b], min(TILE, columns.n_rows - b * TILE)
    z, n_varying, sparse = Z.reshape(Z.size), 0, distances.is_inner_product(metric)
    centred_from = np.inf  # the least distance to the box at which centred dots are accurate
    if not sparse:
        n_varying = distances.bound_by_box(metric, features, rows, a, columns, b, n_columns, work)
        sparse = (
            families.expandable[f] and 3 * work.nonzero_start[n_columns] < 2 * n_varying * n_columns
        )
    if sparse and metric != DOT:
        distances.norms(features, X, n, work.row_norm)
    elif metric == SQUARED and n_varying > 2 and n_columns > GROUP and not is_power:
        # The error in a term is about rate * radius * exp(-rate * least) roundings.
        radius = distances.centre(rows, a, n, Z, n_columns, n_varying, work) / MOST_ROUNDINGS
        centred_from = 0.0 if profiles.rate[last] * radius <= 1 else radius / np.e

    run, j, added = columns_per_carry(profiles, f, out), 0, 0
    while j < n_columns:
        if added >= run:
            carry(profiles, f, out, totals, a * TILE, n)
            added = 0
        added += GROUP
        # Centred columns fill the group from its start, and the others from its end.
        n_centred, others = 0, GROUP
        while j < n_columns and n_centred < others:
            least = 0.0 if distances.is_inner_product(metric) else work.least[j]
            if least <= reach and sink.start[b * TILE + j] < sink.start[b * TILE + j + 1]:
                if least >= centred_from:
                    work.group[n_centred] = j
                    n_centred += 1
                else:
                    others -= 1
                    work.group[others] = j
            j += 1
        distances.by_centred_dots(n, n_centred, n_varying, work)
        for g in range(GROUP):
            if n_centred <= g < others:
                continue
            column, distance = np.int64(work.group[g]), work.distances[g]
            if sparse:
                distances.by_sparse_dots(X, n, z, column, work, distance)
                distances.finish_dots(families, f, n, column, work, distance)
            elif g >= others and metric == SQUARED:  # Spelled out, for a loop with no branch.
                distances.by_differences(SQUARED, X, n, z, column, n_varying, work, distance)
            elif g >= others:
                distances.by_differences(metric, X, n, z, column, n_varying, work, distance)
            least = 0.0 if distances.is_inner_product(metric) else work.least[column]
            emit(
                profiles,
                f,
                distance,
                least,
                n,
                sink,
                b * TILE + column,
                out,
                a * TILE,
                work.values,
                mirror,
            )


@compiled
def add_tiles(
    families: Families,
    profiles: Profiles,
    rows: Tiles,
    columns: Tiles,
    sink: Sink,
    out: np.ndarray,
    totals: np.ndarray,
    done: np.ndarray,
    mirror: Mirror,
    work: Scratch,
) -> None:
    """Add every family's terms to `out`, but those `done` (families, row tiles, column tiles).

    Unless `totals` is empty, `out` is moved there after each tile of columns and every so many
    terms, so that long sums are kept in float64.
    """
    flat_totals, flat_out = totals.reshape(totals.size), out.reshape(out.size)
    for b in range(len(columns.values)):
        Z, n_columns = columns.values[b], min(TILE, columns.n_rows - b * TILE)
        unflushed = False
        for f in range(len(families.metric)):
            by_nonzeros = distances.is_inner_product(families.metric[f]) or families.expandable[f]
            for a in range(len(rows.values)):
                if done.size and done[f, a, b]:
                    continue
                if by_nonzeros:
                    features = families.features[families.start[f] : families.stop[f]]
                    distances.list_nonzeros(features, Z, n_columns, work)
                    distances.norms(features, Z, n_columns, work.column_norm)
                by_nonzeros, unflushed = False, True
                _add_tile_pair(
                    families, f, profiles, rows, a, columns, b, sink, out, totals, mirror, work
                )
            end = profiles.start[f + 1]
            if end == profiles.start[-1] or end // LONG_SUM > profiles.start[f] // LONG_SUM:
                for i in range(totals.size if unflushed else 0):
                    flat_totals[i] += flat_out[i]
                    flat_out[i] = 0


@compiled
def add_diagonal(
    families: Families,
    profiles: Profiles,
    rows: Tiles,
    sink: Sink,
    out: np.ndarray,
    mirror: Mirror,
    work: Scratch,
) -> None:
    """Add every family's terms at (x, x) through the sink's first column."""
    distance = work.distances[0]
    for f in range(len(families.metric)):
        metric = families.metric[f]
        features = families.features[families.start[f] : families.stop[f]]
        for a in range(len(rows.values)):
            n = min(TILE, rows.n_rows - a * TILE)
            if distances.is_inner_product(metric):
                distances.norms(features, rows.values[a], n, work.row_norm)
            for i in range(0, n, LANES):
                value = full(out, 0)
                if distances.is_inner_product(metric):
                    value = load(work.row_norm, i) * families.gain[f] + families.offset[f]
                store(distance, i, value / maximum(value, TINY) if metric == COSINE else value)
            emit(
                profiles, f, distance, 0.0, n, sink, np.int64(0), out, a * TILE, work.values, mirror
            )


@dataclass(frozen=True)
class TiledPart:
    """The terms of families that are narrow enough to be evaluated tile by tile."""

    families: Families
    profiles: Profiles
    columns: np.ndarray | None
    column_map: ColumnMap | None
    cost: float
    row_bytes: int
    most_columns: int = 1 << 14

    @property
    def reads_ranks(self) -> bool:
        return self.column_map is not None and self.column_map.quantiles is not None

    def pack(self, batch: Batch) -> Tiles:
        return pack(mapped(dense(batch.columns(self.columns)), self.column_map))

    def add(self, rows: Tiles, columns: Tiles, sink: Sink, out: Any, totals: np.ndarray) -> None:
        self.add_rest(rows, columns, sink, out, totals, NONE_DONE, Mirror.none(out.dtype))

    def add_rest(
        self,
        rows: Tiles,
        columns: Tiles,
        sink: Sink,
        out: np.ndarray,
        totals: np.ndarray,
        done: np.ndarray,
        mirror: Mirror,
    ) -> None:
        """See `add_tiles`."""
        work = scratch_for(self._widest, out.dtype)
        add_tiles(
            self.families, self.profiles, rows, columns, sink, out, totals, done, mirror, work
        )

    def add_diagonal(self, rows: Tiles, sink: Sink, out: np.ndarray) -> None:
        mirror, work = Mirror.none(out.dtype), scratch_for(self._widest, out.dtype)
        add_diagonal(self.families, self.profiles, rows, sink, out, mirror, work)

    @cached_property
    def _widest(self) -> int:
        return int((self.families.stop - self.families.start).max())
