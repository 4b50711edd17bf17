"""From the user's list of kernels to a bank, and back to names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels import metrics
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.column_maps import MOST_MAPPED_COLUMNS, ColumnMap
from oocmkl.kernels.external import FromFunction, FromMatrix
from oocmkl.kernels.specs import (
    Exponential,
    Kernel,
    Linear,
    Polynomial,
    Precomputed,
    is_external,
    label,
    maps_columns,
)
from oocmkl.kernels.validation import gammas_of
from oocmkl.storage.arrays.matrices import open_matrix

# The widths of a kernel with no gamma, as multiples of 1 / (mean distance). Steps of four let
# one exp serve several.
DEFAULT_WIDTHS = np.array([0.25, 1.0, 4.0, 16.0])

MOST_KERNELS = 50_000_000


class Form(NamedTuple):
    """How the base kernels are used."""

    product: bool
    cosine: bool  # each is divided by the roots of its values at (x, x) and (z, z)


class _Families(NamedTuple):
    """What one spec adds to a bank: a family for each gain, which share out the parameters."""

    metric: int
    gains: np.ndarray
    offset: float
    parameters: np.ndarray


def _built_in_families(spec: Any, form: Form) -> _Families:
    if isinstance(spec, Polynomial | Linear):
        power = spec if isinstance(spec, Polynomial) else Polynomial(1, 1.0, 0.0)
        metric, gains = metrics.COSINE if form.cosine else metrics.DOT, gammas_of(power)
        return _Families(metric, gains, float(power.coef0), np.full(len(gains), power.degree))
    default = np.ones(1) if form.product else DEFAULT_WIDTHS
    gammas = default if spec.gamma is None else gammas_of(spec)
    return _Families(spec.metric, np.ones(1), 0.0, gammas)


def external_of(spec: Any, columns: np.ndarray, form: Form) -> FromFunction | FromMatrix:
    """The source of values for a user's kernel or a precomputed matrix."""
    if isinstance(spec, Kernel):
        return FromFunction(spec, columns, label(spec), form.cosine, form.product)
    if len(columns) != 1:
        raise ValueError(
            f"Kernel {label(spec)!r} needs features=j, the one column of X that holds row numbers."
        )
    matrix = open_matrix(spec.source)
    return FromMatrix(matrix, int(columns[0]), label(spec), form.cosine, symmetric=True)


def _holds_codes(spec: Any) -> bool:
    return isinstance(spec, Precomputed) or (isinstance(spec, Kernel) and spec.raw)


def _columns_of(spec: Any, positions: Callable[[Any], np.ndarray]) -> np.ndarray | None:
    """The columns that a spec names. None stands for every column that holds no codes."""
    if spec.features is None:
        return positions(slice(None)) if _holds_codes(spec) else None
    columns = positions(spec.features)
    if len(columns) == 1 or is_external(spec):
        return columns
    return columns[np.sort(np.unique(columns, return_index=True)[1])]  # Patterns may overlap.


def _column_map(
    spec: Any, columns: np.ndarray, positions: Callable[[Any], np.ndarray]
) -> ColumnMap:
    """The map of a spec with scales or ranks. Its quantiles are set later, from a sample."""
    if len(columns) > MOST_MAPPED_COLUMNS:
        raise ValueError(
            f"Kernel {label(spec)!r} reads {len(columns):,} columns, and with scales or ranks the "
            f"limit is {MOST_MAPPED_COLUMNS:,}. Give it fewer features."
        )
    scales = np.ones(len(columns)) if spec.scales is None else np.array(spec.scales, float)
    if len(scales) == len(columns):
        return ColumnMap(scales)
    if not isinstance(spec.features, list | tuple | np.ndarray) or len(spec.features) != len(
        scales
    ):
        raise ValueError(
            f"Kernel {label(spec)!r} has {len(scales):,} scales for {len(columns):,} encoded "
            "columns. Give one for each of those, or one for each entry of a list of features."
        )
    by_column = np.empty(columns.max() + 1)
    for entry, scale in zip(spec.features, scales, strict=True):
        by_column[positions(entry)] = scale
    return ColumnMap(by_column[columns])


def _bank(parts: list[_Families], pools: list[np.ndarray], pool_of: list[int]) -> Bank:
    """The bank of these specs' families. Spec s reads the columns `pools[pool_of[s]]`."""

    def per_family(per_part: Any, dtype: type) -> np.ndarray:
        return np.repeat(np.array(per_part, dtype), [len(part.gains) for part in parts])

    pool, edges = per_family(pool_of, np.int64), np.cumsum([0, *map(len, pools)], dtype=np.int64)
    sizes = per_family([len(part.parameters) // len(part.gains) for part in parts], np.int64)
    return Bank(
        metric=per_family([part.metric for part in parts], np.int64),
        start=edges[pool],
        stop=edges[pool + 1],
        gain=np.concatenate([part.gains for part in parts]),
        offset=per_family([part.offset for part in parts], float),
        features=np.concatenate(pools, dtype=np.int64),
        kernel_start=np.append(0, np.cumsum(sizes)),
        parameter=np.concatenate([part.parameters for part in parts], dtype=float),
    )


def gammas_in(bank: Bank, kernels: slice) -> np.ndarray:
    """The gammas of one built-in spec's base kernels."""
    families = bank.family[kernels]
    return bank.gain[families] if bank.is_power[families[0]] else bank.parameter[kernels]


@dataclass(frozen=True)
class Catalogue:
    """A list of kernels laid out as a bank. Spec s has the kernels start[s]:start[s + 1]."""

    specs: list[Any]
    bank: Bank
    start: np.ndarray
    codes: np.ndarray  # mask of the columns that hold row numbers or other codes

    @classmethod
    def of(
        cls, specs: list[Any], positions: Callable[[Any], np.ndarray], width: int, form: Form
    ) -> "Catalogue":
        """`positions` turns a `features` argument into columns. Missing gammas are multiples."""
        chosen, codes = [_columns_of(spec, positions) for spec in specs], np.zeros(width, bool)
        for spec, columns in zip(specs, chosen, strict=True):
            if _holds_codes(spec):
                codes[columns] = True
        pools, pool_of, parts, sources = [np.flatnonzero(~codes)], [], [], {}
        for s, (spec, columns) in enumerate(zip(specs, chosen, strict=True)):
            pool_of.append(0 if columns is None else len(pools))
            if columns is not None:
                pools.append(columns)
            elif codes.all():
                raise ValueError(
                    f"Kernel {label(spec)!r} has no column to read: all hold row numbers or codes."
                )
            if is_external(spec):
                sources[s] = external_of(spec, pools[pool_of[s]], form)
                places = np.arange(sources[s].count)
                parts.append(_Families(metrics.EXTERNAL, np.ones(1), 0.0, places))
            else:
                parts.append(_built_in_families(spec, form))

        start = np.cumsum([0, *(len(part.parameters) for part in parts)])
        if start[-1] > MOST_KERNELS:
            raise ValueError(f"{start[-1]:,} base kernels are over the limit of {MOST_KERNELS:,}.")
        bank = _bank(parts, pools, pool_of)
        bank.externals.update({int(bank.family[start[s]]): sources[s] for s in sources})
        for s in np.flatnonzero([maps_columns(spec) for spec in specs]).tolist():
            family = int(bank.family[start[s]])
            bank.maps[family] = _column_map(specs[s], bank.columns(family), positions)
        return cls(specs, bank, start, codes)

    def spec_of(self, kernel: int) -> Any:
        return self.specs[int(np.searchsorted(self.start, kernel, "right")) - 1]

    def lacking_widths(self) -> np.ndarray:
        """The families whose gammas are still multiples of 1 / (mean distance)."""
        lacking = [isinstance(spec, Exponential) and spec.gamma is None for spec in self.specs]
        return self.bank.family[self.start[:-1][lacking]]

    def ranking_families(self) -> list[int]:
        """The families that read their columns as ranks."""
        firsts = self.bank.kernel_start
        return [family for family in self.bank.maps if self.spec_of(firsts[family]).ranks]

    def columns_read_by(self, *kinds: int) -> np.ndarray:
        """A mask of the columns that any family with one of these metrics reads."""
        chosen = np.isin(self.bank.metric, kinds).astype(float)
        return self.bank.spread_over_features(chosen, len(self.codes)) > 0

    def names(self) -> list[str]:
        """A name for each base kernel."""
        names = []
        for spec, start, stop in zip(self.specs, self.start, self.start[1:], strict=False):
            text, count = label(spec), stop - start
            if count == 1 and (spec.name is not None or not isinstance(spec, Exponential)):
                names.append(text)
            elif is_external(spec):
                names += [f"{text} {place}" for place in range(count)]
            else:
                gammas = gammas_in(self.bank, slice(start, stop)).tolist()
                names += [f"{text} gamma={gamma:.6g}" for gamma in gammas]
        return names
