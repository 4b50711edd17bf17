"""q = -dW/dd = beta' dK/dd beta / 2, by a pass in strips, where margins are not kept by kernel."""

import numpy as np

from oocmkl.solvers.dual.margins import SLICE_SECONDS
from oocmkl.solvers.dual.state import GroupState
from oocmkl.solvers.dual.svm import Svm

# More strips come nearer to halving the work, until they are so narrow, or so quickly done, that
# their overhead shows.
STRIPS, LEAST_WIDTH, LEAST_SECONDS = 8, 64, 0.02


def extend(svm: Svm, tasks: np.ndarray, group: GroupState) -> bool:
    """Add a strip of columns to q, and say whether there was one left.

    By symmetry a strip meets only the rows up to its own end.
    """
    start = group.q_cursor
    for task in tasks:
        support = np.flatnonzero(beta := svm.state.beta[task])
        if start < len(support):
            seconds = svm.gram.cost * len(support) / svm.workers.threads
            width = max(len(support) // STRIPS, int(LEAST_SECONDS / seconds))
            width = max(LEAST_WIDTH, min(width, int(SLICE_SECONDS / seconds)))
            rows, columns = support[: start + width], support[start : start + width]
            u = beta[rows] * np.where(np.arange(len(rows)) < start, 1.0, 0.5)
            group.q = group.q + svm.gram.bilinear(task, rows, u, columns, beta[columns])
            group.q_cursor += len(columns)
            return True
        start -= len(support)
    return False
