"""Kernels that earn their weight by telling each training row from all the others.

Such a kernel is nearly the identity. It fits any labels, so the objective rewards it, and it says
little about a new row. The sign is that most of its squared entries, centred and among the support
vectors, lie on the diagonal: it has more effective dimensions than there are support vectors.
"""

from typing import Any

import numpy as np

from oocmkl.context import open_context
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.model.centers import CenterModel
from oocmkl.model.trained import Model

# A kernel memorizes if more than this share of its squared entries is on the diagonal.
MOST_ON_DIAGONAL = 0.5

# Only kernels with this share of the weight are examined, which bounds the work.
LEAST_SHARE = 0.01

# Some support vectors are set against a sample of all: an eighth of them, within these bounds. More
# steadies the answer for a kernel that sees only a few neighbours.
PROBES, FEWEST_OTHERS, MOST_OTHERS = 64, 512, 8192

# Fewer support vectors than this have a large diagonal under any kernel.
FEWEST_VECTORS = 10


def memorizing(model: Model, group_of: np.ndarray, memory: Any, n_jobs: int | None) -> np.ndarray:
    """For each group of base kernels: whether their weighted combination memorizes."""
    d, distinct = model.weights.mean(axis=0), np.unique(model.support, return_index=True)[1]
    totals = np.bincount(group_of, d)
    marks = np.zeros(len(totals), bool)
    if len(distinct) < FEWEST_VECTORS or not _holds_training_kernels(model):
        return marks
    # Centres are a sample of the rows, all of which pull on the model; they span the row numbers.
    n = int(model.support.max()) + 1 if isinstance(model, CenterModel) else len(distinct)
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


def _holds_training_kernels(model: Model) -> bool:
    """A stack is not kept after training, and a matrix given to `load` may be of new rows only."""
    description = model.description
    sources = description.catalogue.bank.externals.values()
    shapes = [source.matrix.shape for source in sources if isinstance(source, FromMatrix)]
    kept = description.stack_width is None or bool(shapes)
    return kept and all(rows == columns for rows, columns in shapes)


def _share_on_diagonal(block: np.ndarray, probes: np.ndarray, n: int) -> float:
    """Of the whole matrix of side n. Row i of `block` meets itself in the column probes[i]."""
    own = np.arange(len(probes)), probes
    diagonal, rounding = block[own], np.finfo(np.float32).eps * np.abs(block).max()
    block[own] = np.nan
    row_means, column_means = np.nanmean(block, axis=1), np.nanmean(block, axis=0)
    mean = row_means.mean()
    on = np.mean((diagonal - 2 * row_means + mean) ** 2)
    off = np.nanmean((block - row_means[:, None] - column_means + mean) ** 2)
    return float(on / (on + (n - 1) * off)) if on > (10 * rounding) ** 2 else 0.0
