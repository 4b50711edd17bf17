"""The amplitudes of a sum of fixed kernels, by a Gaussian process's marginal likelihood."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from oocmkl.runtime.workers import Workers

# For outputs of variance 1. It keeps the covariance positive definite in spite of rounding.
LEAST_NOISE = 3e-3

# An amplitude below this is set to 0, and one step changes none by more than this factor.
LEAST_AMPLITUDE, LONGEST_STEP = 1e-7, 10.0

# Steps end with one that gains fewer nats than this.
LEAST_GAIN = 0.02

POWER_STEPS = 5


class Block(NamedTuple):
    """Rows that count as independent of those in other blocks."""

    kernels: np.ndarray  # (kernels, rows, rows), float32
    outputs: np.ndarray  # (rows, outputs), whose variances sum to 1


class Fit(NamedTuple):
    amplitudes: np.ndarray
    noise: float
    nats: float = -np.inf  # the log likelihood, up to a constant
    coefficients: tuple[np.ndarray, ...] = ()  # by block: the inverse covariance times the outputs


@dataclass(frozen=True)
class Process:
    """Outputs with the covariance: a constant + the sum of amplitude_k K_k + noise I."""

    blocks: list[Block]
    repeats: float  # the number of independent outputs that the outputs are worth
    workers: Workers

    def fitted(self, start: Fit, steps: int) -> Fit:
        """The best of up to `steps` points on MacKay's iteration. Amplitudes of 0 stay 0."""
        active = start.amplitudes > 0
        if 0 < active.sum() <= len(active) // 4:  # A copy of the few spares reading the rest.
            few = replace(self, blocks=[Block(K[active], outputs) for K, outputs in self.blocks])
            fit = few.fitted(Fit(start.amplitudes[active], start.noise), steps)
            amplitudes = np.zeros(len(active))
            amplitudes[active] = fit.amplitudes
            return fit._replace(amplitudes=amplitudes)
        best = point = Fit(start.amplitudes, start.noise)
        for _ in range(steps):
            self.workers.check()
            here, point = self._step(point)
            gain, best = here.nats - best.nats, max(best, here, key=lambda fit: fit.nats)
            if abs(gain) < LEAST_GAIN:
                break
        return best

    def without(self, fit: Fit, dropped: np.ndarray) -> Fit:
        """A start in which the noise stands in for the kernels in the mask `dropped`."""
        diagonals = np.einsum("kii->ki", self.blocks[0].kernels).mean(axis=1)
        return Fit(fit.amplitudes * ~dropped, fit.noise + (fit.amplitudes * dropped) @ diagonals)

    def merged(self, chosen: np.ndarray) -> "Process":
        """The process whose one kernel is the sum of those in the mask `chosen`."""
        row = chosen.astype(np.float32)[None]
        blocks = [Block(np.tensordot(row, K, 1), outputs) for K, outputs in self.blocks]
        return replace(self, blocks=blocks)

    def off_diagonals(self) -> tuple[np.ndarray, np.ndarray]:
        """For each kernel without its diagonal: its entries' variance, and its effective rank."""
        squares, tops = np.zeros((2, len(self.blocks[0].kernels)))
        for kernels, outputs in self.blocks:
            start = np.random.default_rng(0).normal(size=(n := len(outputs))).astype(np.float32)
            for k, K in enumerate(kernels):
                off = K + K.trace() / (n * (n - 1))
                np.fill_diagonal(off, 0)
                off[np.abs(off) < 1e-9] = 0  # Their squares would be subnormal, and slow.
                vector = start
                for _ in range(POWER_STEPS):
                    vector = off @ (vector / (np.linalg.norm(vector) or 1))
                squares[k] += np.vdot(off, off)
                tops[k] += vector @ vector
        return squares / self.n_pairs, np.maximum(squares / np.maximum(tops, 1e-30), 1)

    @property
    def n_pairs(self) -> int:
        return sum(len(outputs) * (len(outputs) - 1) for _, outputs in self.blocks)

    def _step(self, point: Fit) -> tuple[Fit, Fit]:
        """The point with its likelihood, and the next one."""
        amplitudes, loss, coefficients = point.amplitudes.astype(np.float32), 0.0, []
        explained, expected = np.zeros((2, len(amplitudes) + 1))
        for kernels, outputs in self.blocks:
            n, flat = len(outputs), kernels.reshape(len(kernels), -1)
            covariance = (amplitudes @ flat).reshape(n, n).astype(float) + 1
            covariance.flat[:: n + 1] += point.noise
            factor, failed = lapack.dpotrf(covariance.T, overwrite_a=True)
            if failed:
                raise np.linalg.LinAlgError("A kernel is indefinite.")
            coefficients.append(alpha := lapack.dpotrs(factor, outputs)[0])
            loss += np.sum(alpha * outputs) / 2 + np.log(factor.diagonal()).sum()
            triangle = lapack.dpotri(factor, overwrite_c=True)[0].T.astype(np.float32)
            triangle.flat[:: n + 1] /= 2  # Twice its sum with a symmetric matrix is the trace.
            outer = np.dot(single := alpha.astype(np.float32), single.T)
            explained += np.append(flat @ outer.ravel(), outer.trace())
            expected += 2 * np.append(flat @ triangle.ravel(), triangle.trace())
        ratio = np.clip(explained / np.maximum(expected, 1e-30), 1 / LONGEST_STEP, LONGEST_STEP)
        following = point.amplitudes * ratio[:-1]
        following[following < LEAST_AMPLITUDE] = 0
        here = Fit(point.amplitudes, point.noise, -self.repeats * loss, tuple(coefficients))
        return here, Fit(following, max(point.noise * ratio[-1], LEAST_NOISE))
