"""Regularizers r(d) of the kernel weights. `oocmkl.regularizers` exports the public ones."""

import numbers
from dataclasses import dataclass, replace

import numpy as np

from oocmkl.solvers import norms
from oocmkl.solvers.protocols import DenseBlocks


class Regularizer:
    """The base of your own regularizer. Define `value` and `gradient`.

    Training then stops at a stationary point. If r is convex, define `conjugate` too, and a sum of
    kernels stops on the duality gap, which proves a global optimum.
    """

    # Gaps are relative to the objective, less any regularizer that could bring it near zero.
    _never_negative = False

    # Whether it grows as log d, so that the weights may end orders of magnitude apart.
    _logarithmic = False

    @property
    def _curvature(self) -> float | None:
        """A bound on how fast `gradient` changes, if one is known."""
        return None

    def value(self, d: np.ndarray) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define value(d)")

    def gradient(self, d: np.ndarray) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} must define gradient(d)")

    def project(self, d: np.ndarray, step: np.ndarray | float) -> np.ndarray:
        """The allowed weights x that minimize sum((x - d)^2 / step)."""
        return np.maximum(d, 0)

    def conjugate(self, q: np.ndarray) -> float | None:
        """The largest value of d.q - r(d) over the allowed weights, if it is known."""
        return None

    def _bound_to(
        self, gram: DenseBlocks, n_rows: int, order: np.ndarray, seed: int
    ) -> "Regularizer":
        """The regularizer for one problem, whose row i is the user's row order[i]."""
        return self

    def _for_variance(self, variance: float) -> "Regularizer":
        """The regularizer of a bound problem, for a regression whose targets have this variance."""
        return self

    def _slope(self, d: np.ndarray, q: np.ndarray) -> np.ndarray:
        """dF/dd along the allowed set, for F = W + r and q = -dW/dd."""
        return self.gradient(d) - q

    def _duality_gap(self, d: np.ndarray, q: np.ndarray, linear: float | None) -> float | None:
        """The weights' part of a convex problem's gap, if known. For `linear` see `Bounds`."""
        best = self.conjugate(q)
        return None if best is None else self.value(d) - float(d @ q) + best


def _positive(name: str, value: float) -> None:
    if not isinstance(value, numbers.Real) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


@dataclass(frozen=True)
class LpNorm(Regularizer):
    """The constraint |d|_p <= 1 or, with `lam`, the penalty (lam / 2) |d|_p^2.

    The penalty is not smooth, so `project` takes it in and `gradient` leaves it out.
    """

    p: float
    lam: float | None = None
    _never_negative = True

    @property
    def _curvature(self) -> float:
        return 0.0

    def value(self, d: np.ndarray) -> float:
        return 0.0 if self.lam is None else self.lam * norms.norm(d, self.p) ** 2 / 2

    def gradient(self, d: np.ndarray) -> np.ndarray:
        return np.zeros(len(d))

    def project(self, d: np.ndarray, step: np.ndarray | float) -> np.ndarray:
        return norms.project(d, step, self.p, self.lam)

    def conjugate(self, q: np.ndarray) -> float:
        size = norms.norm(np.maximum(q, 0), norms.conjugate(self.p))
        return size if self.lam is None else size**2 / (2 * self.lam)

    def _slope(self, d: np.ndarray, q: np.ndarray) -> np.ndarray:
        size = norms.norm(d, self.p)
        if self.p == np.inf:  # The largest weights share the norm's subgradient, by their q.
            gain = np.maximum(q, 0) * (d >= (1 if self.lam is None else size) * (1 - 1e-9))
            if self.lam is None:
                return gain - q
            shares = gain / gain.sum() if gain.any() else d == size
            return self.lam * size * shares - q
        multiplier = max(d @ q, 0) * (size >= 1 - 1e-6) if self.lam is None else self.lam * size
        return multiplier * (d / (size or 1)) ** (self.p - 1) - q


@dataclass(frozen=True)
class ElasticNet(Regularizer):
    """lam (l1_ratio |d|_1 + (1 - l1_ratio) |d|_2^2 / 2)."""

    lam: float = 1.0
    l1_ratio: float = 0.5
    _never_negative = True

    def __post_init__(self) -> None:
        _positive("lam", self.lam)
        if not isinstance(self.l1_ratio, numbers.Real) or not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"l1_ratio must be from 0 to 1, not {self.l1_ratio!r}.")

    @property
    def _curvature(self) -> float:
        return self.lam * (1 - self.l1_ratio)

    def value(self, d: np.ndarray) -> float:
        return float(self.lam * (self.l1_ratio * d.sum() + (1 - self.l1_ratio) * (d @ d) / 2))

    def gradient(self, d: np.ndarray) -> np.ndarray:
        return self.lam * (self.l1_ratio + (1 - self.l1_ratio) * d)

    def conjugate(self, q: np.ndarray) -> float:
        excess = np.maximum(q - self.lam * self.l1_ratio, 0)
        if self.l1_ratio == 1:
            return np.inf if excess.any() else 0.0
        return float(excess @ excess / (2 * self.lam * (1 - self.l1_ratio)))

    def _duality_gap(self, d: np.ndarray, q: np.ndarray, linear: float | None) -> float | None:
        best, slope = self.conjugate(q), self.lam * self.l1_ratio
        # Scaling beta down until q is below the l1 slope may be feasible too: all that l1 has.
        if linear is not None and q.max() > slope:
            best = min(best, float((1 - np.sqrt(slope / q.max())) * linear))
        return self.value(d) - float(d @ q) + best if best < np.inf else None


@dataclass(frozen=True, init=False, repr=False)
class L1(ElasticNet):
    """lam |d|_1."""

    def __init__(self, lam: float = 1.0) -> None:
        super().__init__(lam, 1.0)

    def __repr__(self) -> str:
        return f"L1(lam={self.lam!r})"


# The log-determinant factors a dense matrix of this side at every step.
MOST_LOGDET_ROWS = 20_000


@dataclass(frozen=True)
class LogDet(Regularizer):
    """lam log det(K_d + epsilon I), on all rows or on a seeded sample of `rows` of them.

    In regression it is multiplied by the targets' variance.
    """

    lam: float = 0.1
    epsilon: float = 1.0
    rows: int | None = None

    def __post_init__(self) -> None:
        _positive("lam", self.lam)
        _positive("epsilon", self.epsilon)
        whole = isinstance(self.rows, numbers.Integral)
        if self.rows is not None and not (whole and 1 <= self.rows <= MOST_LOGDET_ROWS):
            raise ValueError(f"rows must be from 1 to {MOST_LOGDET_ROWS}, not {self.rows!r}.")

    def _size(self, n_rows: int) -> int:
        size = min(self.rows or n_rows, n_rows)
        if size > MOST_LOGDET_ROWS:
            raise ValueError(
                f"The log-determinant takes at most {MOST_LOGDET_ROWS} rows, not {size}. "
                "Give it a sample, as in LogDet(rows=2000)."
            )
        return size

    def _bound_to(
        self, gram: DenseBlocks, n_rows: int, order: np.ndarray, seed: int
    ) -> Regularizer:
        # Drawn by the user's row numbers, so that the order, and so the budget, plays no part.
        drawn = np.random.default_rng(seed).choice(n_rows, self._size(n_rows), replace=False)
        return _BoundLogDet(self, gram, np.sort(np.argsort(order)[drawn]))


@dataclass(frozen=True)
class _BoundLogDet(Regularizer):
    settings: LogDet
    gram: DenseBlocks
    rows: np.ndarray
    variance: float = 1.0
    _logarithmic = True

    def _for_variance(self, variance: float) -> Regularizer:
        # With C and epsilon in the targets' units, W goes with their square at any weights.
        return replace(self, variance=variance)

    @property
    def _lam(self) -> float:
        return self.settings.lam * self.variance

    def _factor(self, d: np.ndarray) -> np.ndarray:
        from scipy.linalg import cholesky

        K = np.array(self.gram.block(d, self.rows), float)
        K[np.diag_indices_from(K)] += self.settings.epsilon
        try:
            return cholesky(K.T, lower=True, overwrite_a=True)
        except np.linalg.LinAlgError:
            raise ValueError("K + epsilon I is singular; give LogDet a larger epsilon.") from None

    def value(self, d: np.ndarray) -> float:
        return float(2 * self._lam * np.log(self._factor(d).diagonal()).sum())

    def gradient(self, d: np.ndarray) -> np.ndarray:
        from scipy.linalg import cho_solve

        inverse = cho_solve((self._factor(d), True), np.eye(len(self.rows)).T, overwrite_b=True)
        return self._lam * self.gram.contract(d, self.rows, inverse.T)
