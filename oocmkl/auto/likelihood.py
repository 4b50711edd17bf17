"""A rate for each column in each of a few kernels, by a Gaussian process's marginal likelihood.

The SVM's own objective rewards a kernel that memorizes rows. The likelihood charges for that, so
it can fit hundreds of rates with no rows held out. Blocks of rows count as independent, which makes
the cost linear in their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import exprel, softmax

from oocmkl.runtime.compiled import compiled
from oocmkl.runtime.workers import Workers

# Memory for each pair of rows of a block: three kernels, the covariance and its inverse.
PAIR_BYTES = 32

# More evaluations follow the sample closer, and change held-out scores little.
MOST_EVALUATIONS = 30

# Prior deviations of a column's log rate: the part that all kernels share, and each one's own.
# Larger ones silence useless columns sooner, and find more of them useful by chance.
SHARED_SPREAD, KERNEL_SPREAD = 1.5, 1.0

# Medians and log deviations of the priors on a kernel's variance and on the noise's, for outputs
# of variance 1.
VARIANCE_PRIOR, NOISE_PRIOR = (0.25, 2.0), (0.2, 3.0)

# The prior's median for the variance of a kernel of fixed width. Its deviation is as above.
NARROW_VARIANCE = 0.05

# These keep the covariance positive definite: a floor on the noise, and a share of each kernel's
# diagonal that exceeds what float32 rounds away.
LEAST_NOISE, JITTER = 1e-3, 1e-5

# The optimizer's units for the logs of a kernel's sharpness and variance, and of the noise. The
# likelihood is far steeper in these than in one column's rate.
KERNEL_STEP, NOISE_STEP = 0.5, 0.3

# No parameter of a kernel or of the noise goes further from its prior's median, in those units.
LEAST_STEPS, MOST_STEPS = -20, 12


class Component(NamedTuple):
    """exp(-sum of rate_j |x_j - z_j|^power), on the columns' values or on their ranks."""

    power: int
    ranks: bool
    sharpness: float  # the prior's median for the exponent between two typical rows
    freedom: float  # the deviation of its log; 0 fixes it


class RowBlock(NamedTuple):
    values: np.ndarray  # (columns, rows), float32
    ranks: np.ndarray
    outputs: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # a row of weight 2 has half the noise
    # For each kernel exp(-(a - b)^2) of which only the variance is learned, each row's a.
    narrow: Sequence[np.ndarray] = ()

    def columns(self, component: Component) -> np.ndarray:
        return self.ranks if component.ranks else self.values


class Learned(NamedTuple):
    rates: np.ndarray  # (components, groups of columns)
    residual: float  # the root mean square of the leave-one-out errors
    signal: float  # the variance of the components' sum
    narrow: np.ndarray  # the variance of each kernel of fixed width
    errors: Sequence[np.ndarray] = ()  # by block: the leave-one-out errors of its outputs


class _Point(NamedTuple):
    """The parameters in their own units. Each array has a row or an entry for each component."""

    shares: np.ndarray  # of the sharpness, by group
    sharpness: np.ndarray
    rates: np.ndarray
    amplitudes: np.ndarray
    narrow: np.ndarray  # by kernel of fixed width
    noise: float


class _BlockTerms(NamedTuple):
    """A block's negative log likelihood, its slopes in the parameters' logs, and its errors."""

    loss: float
    by_rate: np.ndarray
    by_amplitude: np.ndarray
    by_narrow: np.ndarray
    by_noise: float
    squared_error: float


@dataclass
class Posterior:
    """The negative log posterior of a flat vector, in which 0 is the prior's median.

    The vector holds each group's shared relevance, each component's own, then the components'
    sharpness and variance, the variances of the kernels of fixed width, and last the noise.
    """

    components: Sequence[Component]
    blocks: Sequence[RowBlock]
    groups: np.ndarray  # for each column; the columns of a group share their rates
    workers: Workers

    def __post_init__(self) -> None:
        self.n_groups, count = int(self.groups.max()) + 1, len(self.components)
        self.n_relevances = self.n_groups * (1 + count)
        self.units = np.array([self._typical_distances(each) for each in self.components])
        self.freedom = np.array([each.freedom for each in self.components])
        steps = [KERNEL_STEP, KERNEL_STEP / VARIANCE_PRIOR[1], NOISE_STEP / NOISE_PRIOR[1]]
        n_narrow = len(self.blocks[0].narrow)
        self.precision = (
            np.repeat([1, *steps], [self.n_relevances, count, count + n_narrow, 1]) ** 2
        )
        self.best_loss, self.best = np.inf, Learned(self.units, 1.0, 1.0, np.zeros(n_narrow))

    def _typical_distances(self, component: Component) -> np.ndarray:
        """By group. A rare indicator counts as an average column, or it would drown the others."""
        columns = np.hstack([block.columns(component) for block in self.blocks])
        apart = np.abs(columns - np.roll(columns, 1, axis=1)) ** component.power
        by_group = np.bincount(self.groups, apart.mean(axis=1))
        return np.maximum(by_group, by_group.mean() or 1.0)

    def point(self, vector: np.ndarray) -> _Point:
        relevance = vector[: self.n_relevances].reshape(-1, self.n_groups)
        log_sharpness, log_variance, log_narrow = np.split(
            KERNEL_STEP * vector[self.n_relevances : -1], len(self.components) * np.array([1, 2])
        )
        shares = softmax(SHARED_SPREAD * relevance[0] + KERNEL_SPREAD * relevance[1:], axis=1)
        medians = np.array([each.sharpness for each in self.components])
        sharpness = medians * np.exp(self.freedom * log_sharpness)
        # A broad kernel is mostly a constant, which is no part of its variance.
        amplitudes = VARIANCE_PRIOR[0] * np.exp(log_variance) / -np.expm1(-sharpness)
        noise = NOISE_PRIOR[0] * np.exp(NOISE_STEP * vector[-1])
        rates = shares * sharpness[:, None] / self.units
        narrow = NARROW_VARIANCE * np.exp(log_narrow)
        return _Point(shares, sharpness, rates, amplitudes, narrow, noise)

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and its gradient."""
        point = self.point(vector)
        by_block, errors = zip(
            *self.workers.map(partial(self._terms, point), self.blocks), strict=True
        )
        total = _BlockTerms._make(sum(terms) for terms in zip(*by_block, strict=True))
        by_all_rates = total.by_rate.sum(axis=1)
        by_relevance = total.by_rate - point.shares * by_all_rates[:, None]
        through_amplitude = total.by_amplitude / exprel(point.sharpness)
        gradient = [
            SHARED_SPREAD * by_relevance.sum(axis=0),
            KERNEL_SPREAD * by_relevance.ravel(),
            KERNEL_STEP * self.freedom * (by_all_rates - through_amplitude),
            KERNEL_STEP * total.by_amplitude,
            KERNEL_STEP * total.by_narrow,
            [NOISE_STEP * total.by_noise],
        ]
        loss = total.loss + self.precision @ vector**2 / 2
        if loss < self.best_loss:
            weight = sum(block.weights.sum() for block in self.blocks)
            residual = float(np.sqrt(total.squared_error / weight))
            signal = float(point.amplitudes @ -np.expm1(-point.sharpness))
            self.best_loss, self.best = (
                loss,
                Learned(point.rates, residual, signal, point.narrow, errors),
            )
        return loss, np.concatenate(gradient) + self.precision * vector

    def _terms(self, point: _Point, block: RowBlock) -> tuple[_BlockTerms, np.ndarray]:
        """The terms, and the leave-one-out errors.

        Only the lower triangles of the matrices count.
        """
        n, n_outputs = block.outputs.shape
        kernels = np.zeros((len(self.components), n, n), np.float32)
        covariance = np.ones((n, n))  # the prior on an intercept
        for c, (component, K) in enumerate(zip(self.components, kernels, strict=True)):
            rates = point.rates[c, self.groups].astype(np.float32)
            _subtract_distances(block.columns(component), rates, component.power == 2, K)
            np.exp(np.maximum(K, -30, out=K), out=K)  # Subnormal numbers would be slow.
            K *= np.float32(point.amplitudes[c])
            covariance += K
        for column, variance in zip(block.narrow, point.narrow, strict=True):
            covariance += narrow_kernel(column, variance)
        noise, jitter = point.noise / block.weights, point.amplitudes.sum() + point.narrow.sum()
        covariance.flat[:: n + 1] += noise + LEAST_NOISE + JITTER * jitter

        factor, failed = lapack.dpotrf(covariance.T, overwrite_a=True)
        assert not failed, "the noise and the jitter outweigh the rounding"
        alpha = lapack.dpotrs(factor, block.outputs)[0]
        # The outputs count as one observation, since those of classes say nearly the same thing.
        loss = np.sum(alpha * block.outputs) / (2 * n_outputs) + np.log(factor.diagonal()).sum()
        inverse = lapack.dpotri(factor, overwrite_c=True)[0].T
        errors = alpha / inverse.diagonal()[:, None]
        # Twice the loss's derivative in the covariance.
        slope, alpha = inverse.astype(np.float32), alpha.astype(np.float32)
        del covariance, factor, inverse
        slope -= np.tril(np.dot(alpha / n_outputs, alpha.T))
        diagonal = slope.diagonal().astype(float) / 2
        np.fill_diagonal(slope, 0)

        by_rate, by_amplitude = np.empty_like(point.rates), np.empty_like(point.amplitudes)
        for c, (component, K) in enumerate(zip(self.components, kernels, strict=True)):
            K *= slope
            sums = np.zeros_like(columns := block.columns(component))
            _add_weighted_distances(columns, K, component.power == 2, sums)
            by_rate[c] = -point.rates[c] * np.bincount(self.groups, sums.sum(axis=1, dtype=float))
            by_amplitude[c] = K.sum(dtype=float)
        by_amplitude += (1 + JITTER) * diagonal.sum() * point.amplitudes
        by_narrow = (1 + JITTER) * diagonal.sum() * point.narrow
        for k, column in enumerate(block.narrow):
            by_narrow[k] += np.vdot(narrow_kernel(column, point.narrow[k]), slope)
        squared_error = np.mean(errors**2, axis=1) @ block.weights
        terms = loss, by_rate, by_amplitude, by_narrow, diagonal @ noise, squared_error
        return _BlockTerms(*terms), errors


def narrow_kernel(column: np.ndarray, variance: float) -> np.ndarray:
    """The kernel's values below the diagonal. The other entries hold the variance."""
    K = np.zeros((len(column), len(column)), np.float32)
    _subtract_distances(column[None], np.ones(1, np.float32), True, K)
    np.exp(np.maximum(K, -30, out=K), out=K)
    K *= np.float32(variance)
    return K


def learn_rates(posterior: Posterior) -> Learned:
    """The posterior's mode, or the best point on the way there."""
    size, free = len(posterior.precision), posterior.n_relevances
    minimize(
        posterior,
        np.zeros(size),
        jac=True,
        method="L-BFGS-B",
        bounds=[(None, None)] * free + [(LEAST_STEPS, MOST_STEPS)] * (size - free),
        options={"maxfun": MOST_EVALUATIONS, "ftol": 1e-4},
    )
    return posterior.best


@compiled
def _subtract_distances(
    columns: np.ndarray, rates: np.ndarray, squared: bool, out: np.ndarray
) -> None:
    for i in range(columns.shape[1]):
        line = out[i]
        for j in range(len(columns)):
            column, value, rate = columns[j], columns[j, i], rates[j]
            for k in range(i):
                apart = abs(column[k] - value)
                line[k] -= rate * (apart * apart if squared else apart)


@compiled
def _add_weighted_distances(
    columns: np.ndarray, weights: np.ndarray, squared: bool, sums: np.ndarray
) -> None:
    """The last sum, over the rows of `sums`, is left to the caller, so that the loop vectorizes."""
    for i in range(columns.shape[1]):
        line = weights[i]
        for j in range(len(columns)):
            column, value, total = columns[j], columns[j, i], sums[j]
            for k in range(i):
                apart = abs(column[k] - value)
                total[k] += line[k] * (apart * apart if squared else apart)
