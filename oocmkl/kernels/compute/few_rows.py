"""The distances among a few long dense rows, which are computed once and kept.

Their matrix is smaller than a few of the rows. With it, choosing widths, normalizing and training
never read a feature again.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oocmkl.kernels.compute.batch import LONG_ROW, Batch
from oocmkl.kernels.compute.evaluator import Evaluator, ExponentialPart
from oocmkl.kernels.compute.wide import KEPT_SUMS, WidePart
from oocmkl.runtime.workers import Workers
from oocmkl.storage.rows.store import Rows
from oocmkl.storage.rows.views import whole_of

# A family's matrix is kept if it is no larger than this many rows of that family's features.
MOST_ROWS_WORTH = 8

# Estimated seconds to read an entry back and finish it.
KEPT_COST = 1e-8


def _parts(evaluator: Evaluator, n_rows: int) -> Iterator[tuple[WidePart, str]]:
    for part in evaluator.parts:
        if isinstance(part, ExponentialPart):
            yield from _parts(part.exponent, n_rows)
        elif (
            isinstance(part, WidePart)
            and part.key
            and n_rows**2 <= MOST_ROWS_WORTH * LONG_ROW * (len(part.slabs) - 1)
        ):
            yield part, part.key


def cost_among(evaluator: Evaluator, n_rows: int) -> float:
    """Estimated seconds for an entry of the kernel matrix of this many rows."""
    return evaluator.cost - sum(part.cost - KEPT_COST for part, _ in _parts(evaluator, n_rows))


def keep_sums(evaluator: Evaluator, rows: Rows, workers: Workers, memory: int) -> None:
    """Compute and keep the evaluator's sums over features among `rows`, where that pays."""
    rows = whole_of(rows)
    n = rows.shape[0]
    at_once = memory // max(1, n * (2 * LONG_ROW + 4 * n) * rows.dtype.itemsize)
    for part, key in _parts(evaluator, n) if at_once else ():
        if key in (kept := KEPT_SUMS.setdefault(rows, {})):
            continue
        total, of_slab = np.zeros((n, n)), partial(part.sum_over, Batch(rows, np.arange(n)))
        for start in range(0, len(part.slabs), at_once):
            for term in workers.map(of_slab, part.slabs[start : start + at_once]):
                total += term
        kept[key] = total.astype(rows.dtype)
