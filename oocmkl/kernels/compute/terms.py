"""The functions that are really evaluated for a bank.

Exponentials of one distance are nearly linearly dependent: about two dozen of them span a hundred
widths to within float32 rounding. A large family is therefore evaluated through such a basis.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oocmkl.kernels.bank import Bank
from oocmkl.kernels.metrics import EXTERNAL, is_distance

# Families smaller than this have nothing to gain from a basis.
LEAST_FOR_BASIS = 12

# Distances at which a basis is fitted, per factor of e. Exponentials are smooth on that scale.
GRID_DENSITY = 12

# A basis is chosen from about this many of a family's widths, which bounds the memory for it.
MOST_CANDIDATES = 256


class Terms(NamedTuple):
    """Term t adds weight[t] times one function of its family's distance to slot[t]."""

    family: np.ndarray  # in rising order
    parameter: np.ndarray  # in rising order within a family
    is_power: np.ndarray
    slot: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(
        cls,
        bank: Bank,
        family: np.ndarray,
        parameter: np.ndarray,
        slot: np.ndarray,
        weight: np.ndarray,
    ) -> "Terms":
        order = np.lexsort((parameter, family))
        return cls(family, parameter, bank.is_power[family], slot, weight).take(order)

    @property
    def n_slots(self) -> int:
        return int(self.slot.max(initial=0)) + 1

    def take(self, which: np.ndarray | slice) -> "Terms":
        return Terms(*(values[which] for values in self))

    def pieces(self, size: int) -> Iterator[tuple[np.ndarray, "Terms"]]:
        """Runs of terms with slots of their own, and the slots that those stand for."""
        for start in range(0, len(self.slot), size):
            piece = self.take(slice(start, start + size))
            yield piece.slot, piece._replace(slot=np.arange(len(piece.slot)))


def each_kernel(bank: Bank) -> Terms:
    """The terms of a bank, with kernel k in slot k."""
    return Terms.of(bank, bank.family, bank.parameter, np.arange(len(bank)), np.ones(len(bank)))


def each_exponent(bank: Bank) -> Terms:
    """The terms of a bank's exponents: slot k is D_k, where kernel k is exp(-D_k)."""
    external = bank.metric[bank.family] == EXTERNAL
    parameter, weight = np.where(external, bank.parameter, 1), np.where(external, 1, bank.parameter)
    return Terms(bank.family, parameter, ~external, np.arange(len(bank)), weight)


def summed(terms: Terms, weights: np.ndarray) -> Terms:
    """One slot with the weighted sum of the given slots. Zeros cost nothing."""
    terms = terms.take(np.flatnonzero(weights[terms.slot]))
    return terms._replace(slot=0 * terms.slot, weight=terms.weight * weights[terms.slot])


def _skeleton(ratios: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Pick some of exp(-ratio D), and the matrix that makes all of them from those, for D >= 0."""
    from scipy.linalg import qr, solve_triangular

    first, last = np.log([1e-3 / ratios.max(), 40 / ratios.min()])
    grid = np.append(0, np.exp(np.arange(first, last, 1 / GRID_DENSITY)))
    # Candidates that are spread evenly in log scale span whatever lies between them.
    order = np.argsort(ratios)
    marks = np.geomspace(ratios.min(), ratios.max(), MOST_CANDIDATES)
    places = np.searchsorted(ratios[order], marks)
    near = np.unique(np.clip([places - 1, places], 0, len(ratios) - 1))
    candidates = order if len(ratios) <= MOST_CANDIDATES else order[near]
    # Pivoting keeps the coefficients near 1, so that they do not magnify rounding.
    Q, R, pivots = qr(np.exp(-np.outer(grid, ratios[candidates])), mode="economic", pivoting=True)
    for rank in range(int(np.count_nonzero(np.abs(R.diagonal()) > 30 * tolerance)), len(R)):
        chosen, mixture = candidates[pivots[:rank]], np.empty((rank, len(ratios)))
        basis = np.exp(-np.outer(grid, ratios[chosen]))
        for start in range(0, len(ratios), MOST_CANDIDATES):
            functions = np.exp(
                -np.outer(grid, ratios[(some := slice(start, start + MOST_CANDIDATES))])
            )
            mixture[:, some] = solve_triangular(R[:rank, :rank], Q[:, :rank].T @ functions)
            if np.abs(basis @ mixture[:, some] - functions).max() > tolerance:
                break
        else:
            return chosen, mixture
    return np.arange(len(ratios)), np.empty(0)


class _Pattern(NamedTuple):
    """Families whose gammas stand in the same ratios, and so share a mixture."""

    kernels: np.ndarray  # (families, kernels)
    slots: np.ndarray  # (families, basis functions)
    mixture: np.ndarray  # (basis functions, kernels)


class Basis:
    """A subset of a bank's kernels, of which all the others are linear combinations."""

    def __init__(self, bank: Bank, dtype: np.dtype) -> None:
        self.bank = bank
        families_by_ratios = defaultdict(list)
        large = (np.diff(bank.kernel_start) >= LEAST_FOR_BASIS) & is_distance(bank.metric)
        for family in np.flatnonzero(large):
            gammas = bank.parameter[bank.kernel_start[family] : bank.kernel_start[family + 1]]
            families_by_ratios[np.round(np.log(gammas / gammas[0]), 10).tobytes()].append(family)

        is_plain, in_basis = np.ones((2, len(bank)), bool)
        reduced = []
        for key, families in families_by_ratios.items():
            ratios = np.exp(np.frombuffer(key))
            chosen, mixture = _skeleton(ratios, max(float(np.finfo(dtype).eps), 1e-13))
            if mixture.size:
                kernels = bank.kernel_start[families][:, None] + np.arange(len(ratios))
                is_plain[kernels] = in_basis[kernels] = False
                in_basis[kernels[:, chosen]] = True
                reduced.append((kernels, chosen, mixture))

        members, slot_of = np.flatnonzero(in_basis), np.cumsum(in_basis) - 1
        self._patterns = [_Pattern(k, slot_of[k[:, chosen]], m) for k, chosen, m in reduced]
        self._plain, self._plain_slots = np.flatnonzero(is_plain), slot_of[is_plain]
        self.members, self.size = members, len(members)
        self.terms = self._of_kernels(members, np.arange(self.size), np.ones(self.size))

    def _of_kernels(self, kernels: np.ndarray, slot: np.ndarray, weight: np.ndarray) -> Terms:
        bank = self.bank
        return Terms.of(bank, bank.family[kernels], bank.parameter[kernels], slot, weight)

    def to_slots(self, weights: np.ndarray) -> np.ndarray:
        """The weights on the basis that give the same sum as these on the kernels."""
        result = np.empty((*weights.shape[:-1], self.size))
        result[..., self._plain_slots] = weights[..., self._plain]
        for kernels, slots, mixture in self._patterns:
            result[..., slots] = weights[..., kernels] @ mixture.T
        return result

    def to_kernels(self, values: np.ndarray) -> np.ndarray:
        """A linear functional's value at each kernel, from its values on the basis."""
        result = np.empty(len(self.bank))
        result[self._plain] = values[self._plain_slots]
        for kernels, slots, mixture in self._patterns:
            result[kernels] = values[slots] @ mixture
        return result

    def summed(self, weights: np.ndarray) -> Terms:
        """The weighted sum of the kernels, in the fewest terms."""
        on_basis, direct = self.to_slots(weights), [np.empty(0, np.int64)]
        for kernels, slots, _ in self._patterns:
            few = np.count_nonzero(weights[kernels], axis=1) < slots.shape[1]
            on_basis[slots[few]] = 0
            direct.append(kernels[few].ravel())
        terms, kernels = summed(self.terms, on_basis), np.concatenate(direct)
        if not len(kernels := kernels[weights[kernels] != 0]):
            return terms
        extra = self._of_kernels(kernels, 0 * kernels, weights[kernels])
        both = Terms(*map(np.concatenate, zip(terms, extra, strict=True)))
        return both.take(np.argsort(both.family, kind="stable"))
