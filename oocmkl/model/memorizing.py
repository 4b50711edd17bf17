"""Kernels that earn their weight by telling each training row from all the others.

Such a kernel is nearly the identity. It fits any labels, so the objective rewards it, and it says
little about a new row. The sign is that most of its squared entries, centred and among the support
vectors, lie on the diagonal: it has more effective dimensions than there are support vectors.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from oocmkl.context import open_context
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.matrix import KernelMatrix, Workspace

if TYPE_CHECKING:
    from oocmkl.model.kernel_model import KernelModel

# A kernel memorizes if more than this share of its squared entries is on the diagonal.
MOST_ON_DIAGONAL = 0.5

# Only kernels with this share of the weight are examined, which bounds the work.
LEAST_SHARE = 0.01

# PROBES support vectors are compared with a sample of an eighth of them all, within the two bounds.
# A larger sample steadies the answer for a kernel that sees only a few neighbours.
PROBES, FEWEST_OTHERS, MOST_OTHERS = 64, 512, 8192

# Fewer support vectors than this have a large diagonal under any kernel.
FEWEST_VECTORS = 10


def memorizing(
    model: "KernelModel", group_of: np.ndarray, memory: Any, n_jobs: int | None
) -> np.ndarray:
    """For each group of base kernels: whether their weighted combination memorizes."""
    d, distinct = model.weights.mean(axis=0), np.unique(model.support, return_index=True)[1]
    totals = np.bincount(group_of, d)
    marks = np.zeros(len(totals), bool)
    if len(distinct) < FEWEST_VECTORS or not _holds_training_kernels(model):
        return marks
    n = model.n_fitted_rows
    count = min(len(distinct), int(np.clip(n // 8, FEWEST_OTHERS, MOST_OTHERS)))
    random, kernel = np.random.default_rng(0), model.kernel
    others = np.sort(random.choice(distinct, count, replace=False))
    probes = np.sort(random.choice(count, min(PROBES, count), replace=False))
    with open_context(memory, n_jobs) as context:
        space = Workspace(model.vectors, model.vectors, context.workers, context.memory // 3)
        for group in np.flatnonzero(totals > LEAST_SHARE * totals.sum()):
            matrix = KernelMatrix(kernel.evaluator(d * (group_of == group)), space)
            block = matrix.block(others, others[probes])[0].astype(float)
            marks[group] = _share_on_diagonal(block, probes, n) > MOST_ON_DIAGONAL
    return marks


def _holds_training_kernels(model: "KernelModel") -> bool:
    """A stack is not kept after training, and a matrix given to `load` may be of new rows only."""
    sources = model.description.catalogue.bank.externals.values()
    shapes = [source.matrix.shape for source in sources if isinstance(source, FromMatrix)]
    has_matrices = model.stack_width is None or bool(shapes)
    return has_matrices and all(rows == columns for rows, columns in shapes)


def _share_on_diagonal(block: np.ndarray, probes: np.ndarray, n: int) -> float:
    """Estimate the diagonal's share of the squared entries of a centred n by n kernel matrix.

    `block` is a sample of that matrix, whose row i has its diagonal entry in the column probes[i].
    """
    on_diagonal = np.arange(len(probes)), probes
    diagonal, rounding = block[on_diagonal], np.finfo(np.float32).eps * np.abs(block).max()
    block[on_diagonal] = np.nan
    row_means, column_means = np.nanmean(block, axis=1), np.nanmean(block, axis=0)
    mean = row_means.mean()
    on = np.mean((diagonal - 2 * row_means + mean) ** 2)
    off = np.nanmean((block - row_means[:, None] - column_means + mean) ** 2)
    return float(on / (on + (n - 1) * off)) if on > (10 * rounding) ** 2 else 0.0
