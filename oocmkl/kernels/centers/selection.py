"""Which rows become centres, and of which kernel.

Each kernel runs a randomly pivoted Cholesky factorization on some candidate rows: a row is drawn
in proportion to the variance that the centres so far leave unexplained in it. The next batch of
centres goes to the kernels whose last batch explained most, so a smooth kernel soon gets no more.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from oocmkl.kernels.centers.base_kernel import BaseKernel
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.lanes import LANES
from oocmkl.runtime.spans import spans
from oocmkl.solvers.primal.whitening import RIDGE
from oocmkl.solvers.protocols import Zeros

# A batch adds up to this share to a kernel's centres, and at most so many.
GROWTH, LARGEST_BATCH = 0.5, 256

# Kernels that gain at least this share of the best one's gain grow in the same round.
NEARLY_BEST = 0.6

# Candidates that one thread updates at a time.
STRIP = 2048


class _Factorization:
    """One kernel's randomly pivoted Cholesky factorization, which grows a batch at a time."""

    def __init__(
        self, kernel: BaseKernel, space: Workspace, count: int, seed: list[int], zeros: Zeros
    ) -> None:
        self.zeros = zeros
        self.kernel, self.space, self.random = kernel, space, np.random.default_rng(seed)
        diagonal = KernelMatrix(kernel.evaluator, space).diagonal(np.arange(count))[0]
        self.unit = float(diagonal.mean()) or 1.0
        self.unexplained = diagonal.astype(float) / self.unit
        self.factor: list[np.ndarray] = []  # each batch's columns, as (centres, candidates)
        self.centers: list[int] = []
        self.gain = np.inf  # the mean variance that a centre of the last batch explained

    @property
    def batch(self) -> int:
        """The size of the next batch. It fills up a vector, which costs the pass nothing more."""
        fitting = self.space.share // (len(self.unexplained) * self.space.dtype.itemsize)
        batch = int(np.clip(min(GROWTH * len(self.centers), fitting), LANES, LARGEST_BATCH))
        return batch // LANES * LANES - len(self.centers) % LANES

    def grow(self, most: int) -> None:
        # The ridge would drown a centre that adds less than it does.
        chance = np.where(self.unexplained > RIDGE, self.unexplained, 0)
        if not (count := min(most, int(np.count_nonzero(chance)))):
            self.gain = -1.0
            return
        drawn = self.random.choice(len(chance), count, replace=False, p=chance / chance.sum())
        rows, known = self.space.rows, [part[:, drawn].T.copy() for part in self.factor]
        packed, values = self.kernel.pack(rows, drawn), np.empty((count, len(chance)), rows.dtype)

        def subtract(span: slice) -> None:
            self.kernel.fill(packed, rows, np.arange(span.start, span.stop), values[:, span])
            values[:, span] /= self.unit
            for left, part in zip(known, self.factor, strict=True):
                values[:, span] -= left @ part[:, span]

        self.space.workers.map(subtract, spans(len(chance), STRIP))
        corner, pivots, rank, _ = dpstrf(values[:, drawn].astype(float), RIDGE, lower=1)
        kept = pivots[:rank] - 1
        self.unexplained[drawn] = 0
        if not rank:
            return
        inverse = dtrtri(np.tril(corner[:rank, :rank]), lower=1)[0]
        columns = self.zeros((rank, len(chance)), rows.dtype)
        np.matmul(inverse.astype(rows.dtype), values[kept], out=columns)
        columns[np.abs(columns) < 1e-12] = 0  # Their products would be subnormal, and slow.
        explained = np.einsum("ij,ij->j", columns, columns)
        self.unexplained -= explained
        self.factor.append(columns)
        self.centers += drawn[kept].tolist()
        # A centre explains itself, which says nothing of the rows that are not candidates.
        others = np.delete(explained, self.centers)
        self.gain = self.unit * float(others.mean()) / rank if len(others) else 0.0


def choose_centers(
    kernels: Sequence[BaseKernel],
    priorities: np.ndarray,
    space: Workspace,
    candidates: int,
    most: int,
    seed: int,
    zeros: Zeros,
) -> list[np.ndarray]:
    """For each kernel, its centres among the first `candidates` rows: `most` or fewer in all."""
    workers = space.workers
    states = [_Factorization(k, space, candidates, [seed, i], zeros) for i, k in enumerate(kernels)]
    first = int(np.clip(most // (2 * len(states)), 1, LANES))
    workers.map(lambda state: state.grow(first), states[:most])
    while (left := most - sum(len(state.centers) for state in states)) > 0:
        gains = priorities * np.array([state.gain for state in states])
        if (best := gains.max()) < 0:
            break
        batches = []
        for k in np.argsort(-gains, kind="stable"):
            if gains[k] >= NEARLY_BEST * best and left > 0:
                batch = min(left, states[k].batch)
                batches.append((states[k], batch))
                left -= batch
        workers.map(lambda pair: pair[0].grow(pair[1]), batches)
    return [np.array(state.centers, np.int64) for state in states]
