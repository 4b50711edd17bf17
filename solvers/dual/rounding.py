"""How much of the SVM's gap the rounding of its margins may hide."""

import numpy as np

from oocmkl.solvers.certificate import ERROR_FACTOR
from oocmkl.solvers.dual import gap
from oocmkl.solvers.dual.svm import Svm

# The margins of one support vector in so many are recomputed, within these bounds.
SAMPLED_SHARE, FEWEST_ROWS, MOST_ROWS = 1 / 24, 16, 128

# Half of the sample has the largest costs or kernel values, out of so many times its rows.
LOOKED_AT = 16


def _sample(svm: Svm, task: int, support: np.ndarray) -> tuple[np.ndarray, float]:
    """Support vectors from all over, with those whose errors weigh most; and their mean K_ii."""
    count = int(np.clip(SAMPLED_SHARE * len(support), FEWEST_ROWS, MOST_ROWS)) // 2
    rows = support[:: -(-len(support) // (LOOKED_AT * count))]
    diagonal = np.abs(svm.gram.panel(task, rows).diagonal()[0], dtype=float)
    heaviest = rows[np.argsort(-svm.dual.costs[rows] * np.sqrt(diagonal), kind="stable")[:count]]
    return np.union1d(heaviest, rows[:: -(-len(rows) // count)]), float(diagonal.mean())


def margin_error(svm: Svm, task: int) -> float:
    """The root mean square of the errors in the solver's margins, against float64."""
    beta, targets = svm.state.beta[task], svm.dual.targets[task]
    if not len(support := np.flatnonzero(beta)):
        return 0.0
    rows, diagonal = _sample(svm, task, support)
    precise = svm.gram.float64_margins(task, rows, support, beta[support])
    errors = targets[rows] - precise - svm.margins.residuals(task, targets, rows)
    # float64 has its own rounding, which no comparison with itself shows.
    least = np.finfo(float).eps * (diagonal * np.linalg.norm(beta) + np.abs(precise).max())
    return float(np.hypot(np.sqrt(np.mean(errors**2)), least))


def hidden_gap(svm: Svm, task: int) -> float:
    """What the task's gap may gain from true margins. All of the solver's must be up to date."""
    error, dual, beta = ERROR_FACTOR * margin_error(svm, task), svm.dual, svm.state.beta[task]
    rows, intercept = svm.margins.active_rows, svm.state.intercept[task]
    residual = svm.margins.residuals(task, dual.targets[task], rows)
    # Each row's term is convex in its margin, so an error of either sign raises it on average.
    below, at, above = (
        gap.at_intercept(dual, task, rows, beta, residual, intercept + shift)
        for shift in (-error, 0.0, error)
    )
    # The terms' slopes, and the quadratic's, add up errors of random sign.
    scatter = error * float(np.linalg.norm(beta) + gap.slope_norm(dual, task, beta))
    return max((below + above) / 2 - at, 0.0) + scatter
