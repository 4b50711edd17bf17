"""Which method evaluates each family of a bank on data of a given shape, and at what cost."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from oocmkl.kernels.bank import Bank
from oocmkl.kernels.column_maps import ColumnMap, mapped
from oocmkl.kernels.compute import tiles
from oocmkl.kernels.compute.batch import LONG_ROW
from oocmkl.kernels.compute.evaluator import Evaluator, Part
from oocmkl.kernels.compute.profiles import Profiles, make_profiles
from oocmkl.kernels.compute.skipping import SkippingPart
from oocmkl.kernels.compute.terms import Terms
from oocmkl.kernels.compute.tiled import TiledPart
from oocmkl.kernels.compute.wide import Slab, WidePart
from oocmkl.kernels.external import ExternalPart
from oocmkl.kernels.metrics import CHI_SQUARED, DOT, EXTERNAL, SQUARED, is_inner_product
from oocmkl.runtime.spans import spans

# Above this many dense features BLAS beats the tiles; above the second, a tile leaves the cache.
BLAS_FEATURES, TILE_FEATURES = 128, 1024

# A family takes its columns of zeros and ones as bits if they are at least this share of it.
BINARY_SHARE = 0.5

# Columns of a wide block. Rows too long to hold are read again for each block, and so meet more.
WIDE_COLUMNS, LONG_ROW_COLUMNS = 256, 512

# |x|^2 + |z|^2 - 2 x.z loses about gamma |x|^2 roundings. Beyond this, differences are taken.
MOST_CANCELLATION = 64

# Centring wide rows takes a copy of them, and pays if their mean makes this share of their squares.
CENTRE_FROM = 0.8

# Below this share of non-zeros, visiting only those beats a dense loop.
SPARSE_SHARE = 0.25

# Estimated seconds per pair of rows on one core. They size batches and guide the plan.
FEATURE_COST, BLAS_FEATURE_COST, TERM_COST, BLOCK_COST = 6e-11, 2.5e-11, 3e-10, 1.5e-9
BIT_COST = 4e-12


@dataclass(frozen=True)
class Traits:
    """Statistics of each column, from which the method of evaluation is chosen."""

    mean: np.ndarray
    square: np.ndarray  # the mean of x^2
    density: np.ndarray  # the share of non-zeros
    sparse: bool
    dtype: np.dtype

    @classmethod
    def of(cls, sample: Any) -> "Traits":
        n = max(sample.shape[0], 1)
        sums = (np.ravel(part.sum(axis=0)) for part in (sample, sample * sample, sample != 0))
        mean, square, density = ((total / n).astype(np.float32) for total in sums)
        return cls(mean, square, density, not isinstance(sample, np.ndarray), sample.dtype)

    @property
    def binary(self) -> np.ndarray:
        """The columns of zeros and ones: only there do these three statistics agree."""
        alike = (np.abs(moment - self.density) <= 1e-6 for moment in (self.mean, self.square))
        return np.logical_and(*alike)

    def in_float64(self) -> "Traits":
        return replace(self, dtype=np.dtype(float))


class EvaluationPlan:
    """Turns terms of one bank into an evaluator. `scales` multiplies each column first."""

    def __init__(self, bank: Bank, traits: Traits, scales: np.ndarray | None = None) -> None:
        self.bank, self.traits = bank, traits
        self.scales = None if scales is None else scales.astype(traits.dtype)
        width, nonzeros = bank.stop - bank.start, bank.sum_over_features(traits.density)
        sharpest = np.maximum.reduceat(bank.parameter, bank.kernel_start[:-1])

        def accurate(square: np.ndarray) -> np.ndarray:
            length = bank.sum_over_features(square if scales is None else square * scales**2)
            return (bank.metric == SQUARED) & (sharpest * length <= MOST_CANCELLATION)

        mostly_zero = nonzeros <= SPARSE_SHARE * width
        self.expandable = accurate(traits.square) & mostly_zero
        self.centrable = accurate(traits.square - traits.mean**2) & (not traits.sparse)
        by_product = (self.centrable | bank.is_power) & (not traits.sparse)
        by_blas = by_product & ~mostly_zero
        self.by_bits = by_product & (width > BLAS_FEATURES) & (width <= LONG_ROW) & (scales is None)
        n_bits = bank.sum_over_features(traits.binary) if self.by_bits.any() else 0 * width
        self.by_bits &= n_bits >= BINARY_SHARE * width
        self.wide = self.by_bits | (width > np.where(by_blas, BLAS_FEATURES, TILE_FEATURES))
        separate, with_map = bank.metric == EXTERNAL, list(bank.maps)
        separate[with_map] = True
        self.wide &= ~separate
        self.tiled = ~self.wide & ~separate

        visited = np.minimum(width, 2 * nonzeros + 1)
        self.cost = FEATURE_COST * np.where(bank.metric == CHI_SQUARED, 3 * width, visited)
        if not traits.sparse:
            rate = np.where(by_product, BLAS_FEATURE_COST, FEATURE_COST)
            self.cost[self.wide] = np.maximum(rate * width, self.cost * ~by_blas)[self.wide]
            mixed = BIT_COST * n_bits + BLAS_FEATURE_COST * (width - n_bits)
            self.cost[self.by_bits] = mixed[self.by_bits]
        self.cost[self.wide] += BLOCK_COST
        self.cost[with_map] = FEATURE_COST * width[with_map]

        # Tiles hold only the columns that their families read.
        marks = np.zeros(len(bank.features) + 1, np.int32)
        np.add.at(marks, bank.start[self.tiled], 1)
        np.add.at(marks, bank.stop[self.tiled], -1)
        used = np.zeros(len(traits.mean), bool)
        used[bank.features[np.cumsum(marks[:-1], dtype=np.int32) > 0]] = True
        self.tile_width = int(used.sum())
        self.tile_columns = None if used.all() else np.flatnonzero(used)
        self.tile_features = (np.cumsum(used) - 1)[bank.features] if used.any() else bank.start

    def evaluator(self, terms: Terms) -> Evaluator:
        parts = self._skipping_parts(terms) if self.bank.flags else self._parts(terms)
        long_rows = len(self.traits.mean) > LONG_ROW and not self.traits.sparse
        copies_rows = not long_rows or bool(self.bank.externals)
        return Evaluator(parts, terms.n_slots, copies_rows, len(terms.slot))

    def _skipping_parts(self, terms: Terms) -> list[Part]:
        """Parts for a bank with missing views. Only families that skip the same rows share one."""
        families_by_flags = defaultdict(list)
        for family in np.unique(terms.family).tolist():
            families_by_flags[self.bank.flags.get(family, ())].append(family)
        parts: list[Part] = []
        for flags, families in families_by_flags.items():
            chosen = terms.take(np.isin(terms.family, families))
            if flags:
                slots, places = np.unique(chosen.slot, return_inverse=True)
                plain = self._parts(chosen._replace(slot=places))
                parts += [SkippingPart(part, slots, flags, self.traits.dtype) for part in plain]
            else:
                parts += self._parts(chosen)
        return parts

    def _parts(self, terms: Terms) -> list[Part]:
        parts: list[Part] = []
        tiled = self.tiled[terms.family]
        if tiled.any():
            parts.append(self._tiled(terms if tiled.all() else terms.take(tiled)))
        for family in np.unique(terms.family[~tiled]):
            of_family = terms.take(slice(*np.searchsorted(terms.family, [family, family + 1])))
            if self.wide[family]:
                parts.append(self._wide(family, of_family))
            elif family in self.bank.maps:
                parts.append(self._mapped(family, of_family))
            else:
                parts.append(self._external(family, of_family))
        return parts

    def _profiles(self, terms: Terms, start: np.ndarray) -> Profiles:
        arrays = (terms.parameter, terms.is_power, terms.slot, terms.weight)
        return make_profiles(start, *arrays, self.traits.dtype)

    def _column_map(self, columns: np.ndarray | None) -> ColumnMap | None:
        if self.scales is None:
            return None
        return ColumnMap(self.scales if columns is None else self.scales[columns])

    def _tiled(self, terms: Terms) -> TiledPart:
        start = np.flatnonzero(np.diff(terms.family, prepend=-1, append=-1))
        bank, f = self.bank, terms.family[start[:-1]]
        families = tiles.Families(
            bank.metric[f],
            bank.start[f],
            bank.stop[f],
            self.tile_features,
            bank.gain[f],
            bank.offset[f],
            self.expandable[f],
        )
        return TiledPart(
            families,
            self._profiles(terms, start),
            self.tile_columns,
            self._column_map(self.tile_columns),
            cost=self.cost[f].sum() + TERM_COST * len(terms.slot),
            row_bytes=2 * self.tile_width * self.traits.dtype.itemsize,
        )

    def _mapped(self, family: int, terms: Terms) -> TiledPart:
        """The part for a family with scales or ranks, which shares its tiles with no other."""
        column_map, columns = self.bank.maps[family], self.bank.columns(family)
        width, one, zero = len(columns), np.ones(1), np.zeros(1, np.int64)
        metric = zero + self.bank.metric[family]
        return TiledPart(
            tiles.Families(metric, zero, zero + width, np.arange(width), one, 0 * one, one < 0),
            self._profiles(terms, np.array([0, len(terms.slot)])),
            columns,
            column_map,
            cost=self.cost[family] + TERM_COST * len(terms.slot),
            row_bytes=3 * width * self.traits.dtype.itemsize,
        )

    def _wide(self, family: int, terms: Terms) -> WidePart:
        bank, traits, columns = self.bank, self.traits, self.bank.columns(family)
        long_rows = len(columns) > LONG_ROW and not traits.sparse
        binary = traits.binary[columns] if self.by_bits[family] else np.zeros(len(columns), bool)
        others, step = columns[~binary], LONG_ROW if long_rows else len(columns)
        slabs = [self._slab(family, others[span], False) for span in spans(len(others), step)]
        if binary.any():
            slabs.append(self._slab(family, columns[binary], True))
        values = 8 * traits.density[columns].sum() if traits.sparse else min(len(others), step)
        most_columns = LONG_ROW_COLUMNS if long_rows else WIDE_COLUMNS
        return WidePart(
            int(bank.metric[family]),
            slabs,
            float(bank.gain[family]),
            float(bank.offset[family]),
            self._profiles(terms, np.array([0, len(terms.slot)])),
            cost=self.cost[family] + TERM_COST * len(terms.slot),
            row_bytes=int(2 * values + 2 * most_columns) * traits.dtype.itemsize,
            most_columns=most_columns,
            key=self._key(family) if long_rows and self.scales is None else None,
            long_rows=long_rows,
        )

    def _slab(self, family: int, columns: np.ndarray, binary: bool) -> Slab:
        traits, column_map = self.traits, self._column_map(columns)
        chosen: np.ndarray | slice | None = columns
        if (np.diff(columns) == 1).all():
            whole = len(columns) == len(traits.mean)
            chosen = None if whole else slice(int(columns[0]), int(columns[-1]) + 1)
        centre = mapped(traits.mean[columns].astype(traits.dtype), column_map)
        mean_square = mapped(mapped(traits.square[columns], column_map), column_map).sum()
        centre *= centre @ centre > CENTRE_FROM * mean_square and not binary
        return Slab(chosen, column_map, centre if self.centrable[family] else None, binary)

    def _key(self, family: int) -> str:
        """A digest of all that a dense family's sums over features depend on, but for the rows."""
        columns, metric = self.bank.columns(family), self.bank.metric[family]
        metric = DOT if is_inner_product(metric) else metric
        centre = self.traits.mean[columns if self.centrable[family] else slice(0)]
        return f"{metric} {xxh3_128_hexdigest(columns.tobytes() + centre.tobytes())}"

    def _external(self, family: int, terms: Terms) -> ExternalPart:
        size = int(self.bank.kernel_start[family + 1] - self.bank.kernel_start[family])
        which = terms.parameter.astype(np.int64)
        return ExternalPart(self.bank.externals[family], which, terms.slot, terms.weight, size)
