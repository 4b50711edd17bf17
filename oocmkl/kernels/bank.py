"""The base kernels of a model, as arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oocmkl.kernels.column_maps import ColumnMap
from oocmkl.kernels.external import External
from oocmkl.kernels.metrics import EXTERNAL, is_inner_product


@dataclass(frozen=True)
class Bank:
    """Kernels in families that share a metric and features, and so share their distances."""

    # One entry per family.
    metric: np.ndarray
    start: np.ndarray  # family f reads the columns features[start[f]:stop[f]]
    stop: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    features: np.ndarray
    # Family f has the kernels kernel_start[f]:kernel_start[f + 1].
    kernel_start: np.ndarray
    # One entry per kernel: gamma, a polynomial's degree, or a place in an external stack.
    parameter: np.ndarray
    externals: dict[int, External] = field(default_factory=dict)
    maps: dict[int, ColumnMap] = field(default_factory=dict)  # of families with scales or ranks
    # By family: the columns that flag its views as missing. Its kernels are 0 where any is set.
    flags: dict[int, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def single(cls, metric: int, features: np.ndarray, parameter: np.ndarray) -> "Bank":
        """A bank of one family, with a kernel for each entry of `parameter`."""
        one = np.ones(1, np.int64)
        bounds = np.array([0, len(parameter)])
        gain, offset = np.ones(1), np.zeros(1)
        return cls(
            one * metric, one * 0, one * len(features), gain, offset, features, bounds, parameter
        )

    @classmethod
    def served_by(cls, external: External, n_kernels: int) -> "Bank":
        """A bank of one family whose kernels are all read from `external`."""
        bank = cls.single(EXTERNAL, np.empty(0, np.int64), np.arange(float(n_kernels)))
        return replace(bank, externals={0: external})

    def __len__(self) -> int:
        return len(self.parameter)

    @cached_property
    def family(self) -> np.ndarray:
        """Each kernel's family."""
        return np.repeat(np.arange(len(self.metric)), np.diff(self.kernel_start))

    @cached_property
    def is_power(self) -> np.ndarray:
        """Per family: its kernels are powers of an inner product."""
        return np.asarray(is_inner_product(self.metric))

    def columns(self, family: int) -> np.ndarray:
        """The columns that a family reads."""
        return self.features[self.start[family] : self.stop[family]]

    def sum_over_features(self, per_feature: np.ndarray) -> np.ndarray:
        """Per family: the sum of a value over its columns."""
        values = np.append(per_feature[self.features], 0.0)
        sums = np.add.reduceat(values, np.column_stack([self.start, self.stop]).ravel())[::2]
        return np.where(self.stop > self.start, sums, 0.0)

    def spread_over_features(self, per_family: np.ndarray, n_features: int) -> np.ndarray:
        """Per column: the sum of a value over the families that read it.

        A family with scales gives each column the share that its scale is of the largest.
        """
        total = np.zeros(n_features)
        for family in np.flatnonzero(per_family).tolist():
            scales = self.maps[family].scales if family in self.maps else np.ones(1)
            total[self.columns(family)] += per_family[family] * (scales / scales.max())
        return total

    def sum_over_kernels(self, per_kernel: np.ndarray) -> np.ndarray:
        """Per family: the sum of a value over its kernels."""
        return np.add.reduceat(per_kernel, self.kernel_start[:-1])
