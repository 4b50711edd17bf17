"""The border of a one-class model, placed so that the share nu of new rows lies outside it.

A training row's own term lifts its score, most of all with few rows in many columns. So the border
is a quantile of leave-one-out scores. Only support vectors have one below the solver's border, and
theirs are estimated by their span (Vapnik and Chapelle, 2000), without solving again.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.model.kernel_model import KernelModel
from oocmkl.runtime.spans import spans
from oocmkl.storage.rows.store import MemoryRows

# The support vectors that are scored, and the free ones that may stand in for one that is left out.
MOST_PROBES, MOST_FREE = 4096, 384

# Rows whose kernel values are held at once.
ROWS_AT_ONCE = 128

# As shares of the solver's border: how far below it a free support vector may lie, and how far the
# new border keeps from the scores, so that rounding does not flag a value that many rows share.
ON_BORDER, CLEARANCE = 0.02, 1e-3

# Added to the free support vectors' diagonal, as a share of it, since duplicates make it singular.
RIDGE = 1e-5


def with_held_out_threshold(
    model: KernelModel,
    nu: float,
    n_rows: int,
    total_weight: float,
    groups: np.ndarray | None,
    context: Context,
) -> KernelModel:
    """The model with another intercept. Its outcome remains that of the solved problem.

    With `groups`, a number for each training row, a row is left out with all of its group.
    """
    beta, border = model.coefficients[0], -float(model.intercept[0])
    if not (len(beta) and border > 0 and model.weights.any()):
        return model
    probes = np.sort(np.random.default_rng(0).permutation(len(beta))[:MOST_PROBES])
    scores, is_free = _leave_one_out(model, probes, n_rows, groups, context)
    # A coefficient at its bound is its row's weight.
    weights = np.where(is_free, np.maximum(beta[probes], total_weight / n_rows), beta[probes])
    order = np.argsort(scores)
    below = np.cumsum(weights[order]) * len(beta) / len(probes)
    # A new row falls below the k-th of n scores with the probability k / (n + 1).
    quantile = np.interp(nu * total_weight * (1 + 1 / n_rows), below, scores[order])
    # It stays above 0, the score of a row that is far from all others.
    moved = np.clip(quantile * (1 - CLEARANCE), 1e-9 * border, border)
    return replace(model, intercept=np.array([-moved]))


def _leave_one_out(
    model: KernelModel, probes: np.ndarray, n_rows: int, groups: np.ndarray | None, context: Context
) -> tuple[np.ndarray, np.ndarray]:
    """These support vectors' scores had each been left out, and a mask of the free ones."""
    vectors, beta, memory = model.vectors, model.coefficients, context.memory // 8
    evaluator, every = model.kernel.evaluator(model.weights[0]), np.arange(beta.shape[1])
    among = KernelMatrix(evaluator, Workspace(vectors, vectors, context.workers, memory))
    fitted = among.apply(probes, every, beta)[0, 0]
    is_free = fitted > -model.intercept[0] * (1 - ON_BORDER)
    is_free &= beta[0, probes] < beta.max() * (1 - 1e-6)
    places = np.flatnonzero(is_free)
    places = places[:: max(1, -(-len(places) // MOST_FREE))]
    free, diagonal = probes[places], among.diagonal(probes)[0].astype(float)

    # The part of a row's own term that the free support vectors would make up for.
    regained = np.zeros(len(probes))
    if len(free) and groups is None:
        K = among.block(free, free)[0].astype(float)
        inverse = np.linalg.inv(K + RIDGE * (diagonal.max() or 1.0) * np.eye(len(free)))
        for span in spans(len(probes), ROWS_AT_ONCE):
            k = among.block(probes[span], free)[0].astype(float)
            regained[span] = (k * (inverse @ k)).sum(axis=0)
        regained[places] = diagonal[places] - 1 / inverse.diagonal()

    others, group_of = np.empty(len(probes)), every if groups is None else groups[model.support]
    for span in spans(len(probes), int(np.clip(memory // (64 * vectors.row_bytes + 1), 1, 512))):
        rows = MemoryRows(_as_if_new(vectors.take(probes[span]), model, n_rows))
        matrix = KernelMatrix(evaluator, Workspace(rows, vectors, context.workers, memory))
        index = np.arange(rows.shape[0])
        others[span], left_out = matrix.apply(index, every, beta)[0, 0], group_of[probes[span]]
        related = np.flatnonzero(np.isin(group_of, left_out))
        for some in (related[part] for part in spans(len(related), ROWS_AT_ONCE)):
            K = matrix.block(index, some)[0] * (group_of[some, None] == left_out)
            others[span] -= beta[0, some] @ K
    return others + beta[0, probes] * np.clip(regained, 0, diagonal), is_free


def _as_if_new(rows: Any, model: KernelModel, n_rows: int) -> Any:
    """Scaled rows, as far from the others as if they had had no part in the columns' deviations.

    That is little in one column, but adds up over thousands.
    """
    scaler = model.description.scaler
    if scaler.sparse or n_rows < 3:
        return rows
    square = rows.astype(float) ** 2
    variance = np.maximum(1 - (square - 1) / (n_rows - 1), 0.5)
    stretched = np.sqrt(np.maximum(square + (square + 1) * (1 / variance - 1), 0))
    return np.where(scaler.factor != 1, np.sign(rows) * stretched, rows).astype(rows.dtype)
