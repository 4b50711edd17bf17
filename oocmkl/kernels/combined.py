"""Sums and products: the kernel K_d that weights make of a bank, and its derivatives in d."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.kernels.bank import Bank
from oocmkl.kernels.compute.evaluation_plan import TILE_FEATURES, EvaluationPlan, Traits
from oocmkl.kernels.compute.evaluator import Evaluator, ExponentialPart
from oocmkl.kernels.compute.terms import Basis, Terms, each_exponent, summed
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.kernels.metrics import EXTERNAL, SQUARED
from oocmkl.kernels.moments import weighted_squares
from oocmkl.runtime.spans import spans

# Terms evaluated at once for a derivative: their margins on a tile stay in the cache.
TERMS_AT_ONCE = 512

# The side of the blocks in which a product's derivative is taken.
BLOCK_SIDE = 512

# Takes a matrix to one number for each of its slots.
Functional = Callable[[KernelMatrix], Any]


class Separately:
    """Linear functionals of each slot of some terms, however many there are."""

    def __init__(self, plan: EvaluationPlan, terms: Terms) -> None:
        self.size = terms.n_slots
        self.pieces = [(slots, plan.evaluator(t)) for slots, t in terms.pieces(TERMS_AT_ONCE)]

    def measure(self, space: Workspace, functional: Functional) -> np.ndarray:
        """The functional's value for each slot."""
        result = np.empty(self.size)
        # With many pieces each gets one thread; with few, each spreads over all of them.
        inner = alone(space) if len(self.pieces) >= 2 * space.workers.threads else space

        def one(piece: tuple[np.ndarray, Evaluator]) -> None:
            result[piece[0]] = functional(KernelMatrix(piece[1], inner))

        (space.workers.alone() if inner is space else space.workers).map(one, self.pieces)
        return result


def alone(space: Workspace) -> Workspace:
    """The share of a workspace that one thread may use by itself."""
    return replace(
        space, workers=space.workers.alone(), memory=space.memory // space.workers.threads
    )


def _strip_height(matrix: KernelMatrix, width: int) -> int:
    return max(1, matrix.space.share // (16 * matrix.evaluator.n_slots * max(width, 1)))


def bilinear_form(
    rows: np.ndarray, u: np.ndarray, columns: np.ndarray, v: np.ndarray
) -> Functional:
    """The functional u' K(rows, columns) v."""

    def functional(matrix: KernelMatrix) -> Any:
        strips = spans(len(rows), _strip_height(matrix, 1))
        return sum(matrix.form(rows[s], u[s], columns, v) for s in strips)

    return functional


def diagonal_sum(rows: np.ndarray, weights: np.ndarray) -> Functional:
    """The functional that sums the weights times K(x, x) over the rows."""

    def functional(matrix: KernelMatrix) -> Any:
        strips = spans(len(rows), _strip_height(matrix, 1))
        return sum(matrix.diagonal(rows[s]) @ weights[s] for s in strips)

    return functional


def _contraction(rows: np.ndarray, columns: np.ndarray, W: np.ndarray) -> Functional:
    def functional(matrix: KernelMatrix) -> Any:
        strips = spans(len(columns), _strip_height(matrix, len(rows)))
        return sum(np.tensordot(matrix.block(rows, columns[s]), W[s], 2) for s in strips)

    return functional


class Sum:
    """K_d = sum of d_k scale_k K_k."""

    def __init__(self, bank: Bank, traits: Traits, scales: np.ndarray) -> None:
        self.bank, self.scales, self.dtype = bank, scales, traits.dtype
        self.plan, self.basis = EvaluationPlan(bank, traits), Basis(bank, traits.dtype)

    @cached_property
    def in_float64(self) -> "Sum":
        if self.dtype == np.float64:
            return self
        return Sum(self.bank, self.plan.traits.in_float64(), self.scales)

    @cached_property
    def _separately(self) -> Separately:
        return Separately(self.plan, self.basis.terms)

    def evaluator(self, d: np.ndarray) -> Evaluator:
        return self.plan.evaluator(self.basis.summed(d * self.scales))

    def basis_evaluator(self) -> Evaluator:
        """An evaluator with a slot for each function of the basis."""
        return self.plan.evaluator(self.basis.terms)

    def measure(self, space: Workspace, functional: Functional) -> np.ndarray:
        """A linear functional of each base kernel, before its scale."""
        return self.basis.to_kernels(self._separately.measure(space, functional))

    def contract(
        self, space: Workspace, d: np.ndarray, rows: np.ndarray, columns: np.ndarray, W: np.ndarray
    ) -> np.ndarray:
        """For each k, the sum of W times dK/dd_k; W has the shape (columns, rows)."""
        return self.scales * self.measure(space, _contraction(rows, columns, W))

    def bilinear(
        self,
        space: Workspace,
        d: np.ndarray,
        rows: np.ndarray,
        u: np.ndarray,
        columns: np.ndarray,
        v: np.ndarray,
    ) -> np.ndarray:
        """For each k, u' dK/dd_k v."""
        return self.scales * self.measure(space, bilinear_form(rows, u, columns, v))


class Product:
    """K_d = exp(-sum of d_k D_k)."""

    def __init__(self, bank: Bank, traits: Traits) -> None:
        self.bank, self.traits, self.dtype = bank, traits, traits.dtype
        # With one metric the product is one kernel of that metric, on scaled columns.
        self.metric = int(bank.metric[0]) if (bank.metric == bank.metric[0]).all() else EXTERNAL

    @cached_property
    def in_float64(self) -> "Product":
        return Product(self.bank, self.traits.in_float64())

    @cached_property
    def _exponents(self) -> tuple[EvaluationPlan, Terms]:
        return EvaluationPlan(self.bank, self.traits), each_exponent(self.bank)

    @cached_property
    def _separately(self) -> Separately:
        return Separately(*self._exponents)

    def column_scales(self, d: np.ndarray) -> np.ndarray:
        """The factor on each column that makes a product of one metric a kernel with gamma 1."""
        per_family = self.bank.sum_over_kernels(d * self.bank.parameter)
        rates = self.bank.spread_over_features(per_family, len(self.traits.mean))
        return np.sqrt(rates) if self.metric == SQUARED else rates

    def evaluator(self, d: np.ndarray) -> Evaluator:
        if self.metric == EXTERNAL or not d.any():
            plan, terms = self._exponents
            exponent = plan.evaluator(summed(terms, d))
            return Evaluator(
                [ExponentialPart(exponent, self.traits.dtype)], 1, exponent.copies_rows
            )
        scales = self.column_scales(d)
        one = Bank.single(self.metric, np.flatnonzero(scales), np.ones(1))
        plan = EvaluationPlan(one, self.traits, scales)
        return plan.evaluator(Basis(one, self.traits.dtype).terms)

    def contract(
        self, space: Workspace, d: np.ndarray, rows: np.ndarray, columns: np.ndarray, W: np.ndarray
    ) -> np.ndarray:
        """For each k, the sum of W times dK/dd_k; W has the shape (columns, rows)."""
        K = KernelMatrix(self.evaluator(d), space).block(rows, columns)[0]
        return -self._separately.measure(space, _contraction(rows, columns, W * K))

    def bilinear(
        self,
        space: Workspace,
        d: np.ndarray,
        rows: np.ndarray,
        u: np.ndarray,
        columns: np.ndarray,
        v: np.ndarray,
    ) -> np.ndarray:
        """For each k, u' dK/dd_k v."""
        one_thread, width = alone(space), len(self.traits.mean)
        matrix = KernelMatrix(self.evaluator(d), one_thread)
        if self.metric == SQUARED and (width <= TILE_FEATURES or not self.traits.sparse):
            by_feature = weighted_squares(matrix, space, self.traits.mean, rows, u, columns, v)
            return -self.bank.parameter * self.bank.sum_over_features(by_feature)[self.bank.family]

        def strip(r: slice) -> np.ndarray:
            total, panel = np.zeros(len(self.bank)), matrix.panel(rows[r])
            for c in spans(len(columns), BLOCK_SIDE):
                W = panel.block(columns[c])[0] * np.outer(v[c], u[r])
                total += self._separately.measure(one_thread, _contraction(rows[r], columns[c], W))
            return total

        return -space.workers.map_reduce(strip, spans(len(rows), BLOCK_SIDE), operator.add)
