"""The one way in which a kernel transforms its columns: by scales, and first by ranks if asked."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.kernels.compute.batch import scale_columns
from oocmkl.runtime.compiled import compiled

# Quantiles kept for a column. More follow its distribution closer, and make a model file larger.
N_QUANTILES = 128

# Mapped columns are evaluated as dense tiles, which leave the cache beyond this width.
MOST_MAPPED_COLUMNS = 1024


@dataclass(frozen=True)
class ColumnMap:
    """Column j becomes scales[j] times its value or, with quantiles, times its rank from 0 to 1."""

    scales: np.ndarray
    quantiles: np.ndarray | None = None  # (columns, any), each row in rising order

    @cached_property
    def _levels(self) -> np.ndarray:
        """The rank at each quantile. Equal ones share the middle of their ranks."""
        assert self.quantiles is not None
        twice = [row.searchsorted(row) + row.searchsorted(row, "right") for row in self.quantiles]
        return np.array(twice) / (2 * self.quantiles.shape[1])

    def __call__(self, block: Any) -> Any:
        """The mapped copy of a block, which may be sparse if there are no quantiles."""
        if self.quantiles is None:
            return scale_columns(block, self.scales.astype(block.dtype, copy=False))
        ranks = np.array(block, order="C")
        _interpolate(ranks, self.quantiles, self._levels)
        ranks *= self.scales.astype(block.dtype)
        return ranks

    def sensitivity(self, square: np.ndarray) -> float:
        """How far a typical row moves when its features change by their own size.

        `square` holds the mean of x^2 for each column.
        """
        if self.quantiles is not None:
            gaps = np.diff(self.quantiles)
            slopes = np.diff(self._levels) / np.where(gaps > 0, gaps, np.inf)
            square = np.mean((slopes * self.quantiles[:, 1:]) ** 2, axis=1)
        return float(np.sqrt(square @ self.scales**2))


def mapped(block: Any, column_map: ColumnMap | None) -> Any:
    return block if column_map is None else column_map(block)


def quantiles_of(
    sample: np.ndarray, weights: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The weighted quantiles of each column of a sample, between the bounds of all rows.

    With the bounds, a rare value that the sample missed still gets a rank of its own.
    """
    levels = (np.arange(N_QUANTILES - 2) + 0.5) / (N_QUANTILES - 2)
    inner = np.quantile(sample, levels, axis=0, weights=weights, method="inverted_cdf")
    return np.ascontiguousarray(np.vstack([low, inner, high]).T, float)


@compiled
def _interpolate(block: np.ndarray, knots: np.ndarray, levels: np.ndarray) -> None:
    """`np.interp` on each column, in place."""
    last = knots.shape[1] - 1
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            x = min(max(block[i, j], knots[j, 0]), knots[j, last])
            k, length = 0, last
            while length > 1:  # The last knot at or below x, short of the end.
                half = length // 2
                k += half if knots[j, k + half] <= x else 0
                length -= half
            gap = knots[j, k + 1] - knots[j, k]
            share = (x - knots[j, k]) / gap if gap > 0 else 0.0
            block[i, j] = levels[j, k] + share * (levels[j, k + 1] - levels[j, k])


def to_arrays(maps: Mapping[int, ColumnMap]) -> dict[str, np.ndarray]:
    """The maps of a bank's families, under their names in a file."""
    arrays = {}
    for family, column_map in sorted(maps.items()):
        arrays[f"family.{family}.scales"] = column_map.scales
        if column_map.quantiles is not None:
            arrays[f"family.{family}.quantiles"] = column_map.quantiles
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[int, ColumnMap]:
    """Raises ValueError or IndexError if the maps do not fit their families."""
    maps = {}
    for name in filter(lambda name: name.endswith(".scales"), arrays):
        family, scales = int(name.split(".")[1]), np.array(arrays[name], float)
        width = arrays["family.stop"][family] - arrays["family.start"][family]
        if (quantiles := arrays.get(f"family.{family}.quantiles")) is not None:
            quantiles = np.array(quantiles, float, order="C")
            if quantiles.ndim != 2 or len(quantiles) != width or quantiles.shape[1] < 2:
                raise ValueError(f"Family {family} has quantiles of the wrong shape.")
        if scales.shape != (width,):
            raise ValueError(f"Family {family} has scales of the wrong shape.")
        maps[family] = ColumnMap(scales, quantiles)
    return maps
