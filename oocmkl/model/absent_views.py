"""A model of the views that a row has, made when a row turns up without the others.

The learned kernel cannot serve: it may give no weight to a view that an absent one made redundant.
Nor can the support vectors, which are the rows that are hardest to tell apart. So a model keeps a
sample of its training rows, and a Gaussian process is fitted to the views that remain.
"""

from dataclasses import dataclass

import numpy as np

from oocmkl.data import Schema
from oocmkl.kernels.amplitudes import Block, Fit, Process
from oocmkl.model.calibration import Calibration
from oocmkl.runtime.spans import spans
from oocmkl.runtime.workers import Workers

# The gammas of each view's RBF kernels, as multiples of 1 / (mean distance).
WIDTHS = np.array([0.0625, 0.25, 1.0, 4.0])

# Up to this many views have kernels of their own, beside those on all of them.
MOST_SEPARATE_VIEWS = 8

# The rows and the steps that fix the kernels' weights. More of either are slower, and gain little.
EVIDENCE_ROWS, EVIDENCE_STEPS = 300, 30

# A kernel with a smaller share of the targets' variance is not worth computing.
LEAST_VARIANCE = 1e-4

# Rows whose kernel values are held at once.
ROWS_AT_ONCE = 64


def lacked_views(columns: np.ndarray, schema: Schema) -> np.ndarray:
    """A mask (rows, views) from a block of `Dataset.columns`: all of the view's cells are NaN."""
    inputs, missing = schema.input_of(), np.isnan(columns)
    of_views = (missing[:, np.unique(inputs[view])].all(axis=1) for view in schema.views.values())
    return np.column_stack(list(of_views))


def _squared_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", A, A)[:, None] + np.einsum("ij,ij->i", B, B)
    return np.maximum(squares - 2 * A @ B.T, 0)


@dataclass(frozen=True)
class _Kernels:
    """RBF kernels of several widths on each group of columns."""

    groups: list[np.ndarray]
    gammas: np.ndarray  # (groups, widths)
    weights: np.ndarray  # likewise

    def between(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        K = np.zeros((len(A), len(B)))
        for columns, gammas, weights in zip(self.groups, self.gammas, self.weights, strict=True):
            if not weights.any():
                continue
            right = B[:, columns].astype(float)
            for span in spans(len(A), ROWS_AT_ONCE):
                D = _squared_distances(A[span][:, columns].astype(float), right)
                for gamma, weight in zip(gammas[weights > 0], weights[weights > 0], strict=True):
                    K[span] += weight * np.exp(-gamma * D)
        return K


def _by_evidence(
    X: np.ndarray, Y: np.ndarray, groups: list[np.ndarray], memory: int
) -> tuple[_Kernels, float]:
    """The kernels and the noise that maximize the marginal likelihood."""
    most = min(EVIDENCE_ROWS, int(np.sqrt(memory / (8 * (len(groups) * len(WIDTHS) + 4)))))
    some = np.random.default_rng(0).permutation(len(X))[: max(most, 16)]
    Y, n = Y[some], len(some)
    gammas = np.empty((len(groups), len(WIDTHS)))
    stack: np.ndarray = np.empty((*gammas.shape, n, n), np.float32)
    for g, columns in enumerate(groups):
        rows = X[np.ix_(some, columns)].astype(float)
        D = _squared_distances(rows, rows)
        gammas[g] = WIDTHS / (D.mean() or 1.0)
        stack[g] = np.exp(-gammas[g, :, None, None] * D)
    stack = stack.reshape(-1, n, n)
    variances = np.maximum(1 - stack.mean(axis=(1, 2)), 1e-3)
    process = Process([Block(stack, Y / np.sqrt(Y.shape[1]))], Y.shape[1], Workers())
    fit = process.fitted(Fit(0.5 / len(stack) / variances, 0.5), EVIDENCE_STEPS)
    weights = np.where(fit.amplitudes * variances < LEAST_VARIANCE, 0, fit.amplitudes)
    return _Kernels(groups, gammas, weights.reshape(gammas.shape)), float(fit.noise)


@dataclass(frozen=True)
class Substitute:
    """A Gaussian process on some views, for a regression's targets or a classifier's log odds."""

    rows: np.ndarray
    kernels: _Kernels
    coefficients: np.ndarray  # (rows, outputs)
    slopes: np.ndarray  # (hints, outputs)
    intercept: np.ndarray

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        hints: np.ndarray,
        views: list[np.ndarray],
        n_classes: int,
        memory: int,
    ) -> "Substitute":
        """`y` holds places among the classes, or targets (rows, outputs) if `n_classes` is 0.

        `hints` are further features, possibly none, which enter linearly.
        """
        codes = y.astype(np.intp) if n_classes else None
        Y = y if codes is None else np.eye(n_classes)[codes][:, int(n_classes == 2) :]
        mean = np.average(Y, axis=0, weights=weights)
        spread = Y.std(axis=0) if codes is None else np.sqrt(Y.var(axis=0).mean(keepdims=True))
        Y = (Y - mean) / (spread := np.where(spread > 0, spread, 1))
        centre, size = hints.mean(axis=0), np.maximum(hints.std(axis=0), 1e-12)
        H = (hints - centre) / size
        unexplained = Y - H @ np.linalg.lstsq(H, Y)[0] if H.size else Y
        groups = [np.concatenate(views), *(views if 1 < len(views) <= MOST_SEPARATE_VIEWS else ())]
        kernels, noise = _by_evidence(X, unexplained, groups, memory)
        K = kernels.between(X, X)
        K += H @ H.T + 1
        K[np.diag_indices_from(K)] += noise * weights.mean() / weights
        K = np.linalg.inv(K)
        a = K @ Y
        if codes is not None:
            leave_one_out = Y - a / K.diagonal()[:, None]
            calibration = Calibration.fit(leave_one_out, codes, weights)
            spread, mean = np.array(calibration.slope), np.array(calibration.offsets)
        a *= spread
        slopes = H.T @ a / size[:, None]
        return cls(X, kernels, a, slopes, mean + a.sum(axis=0) - centre @ slopes)

    def values(self, X: np.ndarray, hints: np.ndarray) -> np.ndarray:
        """(rows, outputs) for scaled rows."""
        parts = (
            self.kernels.between(X[span], self.rows) @ self.coefficients
            for span in spans(len(X), 4 * ROWS_AT_ONCE)
        )
        return np.concatenate(list(parts)) + hints @ self.slopes + self.intercept
