"""Starting weights for a large sum of kernels, from the same problem on a few neighbourhoods.

The best weights depend on how dense the rows are, so a random sample would favour wide kernels.
Runs of neighbouring rows are as dense as the whole. The problem is convex, so only the time
changes.
"""

from dataclasses import replace

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.combined import Sum
from oocmkl.solvers.dual.duals import Dual
from oocmkl.solvers.protocols import Solution
from oocmkl.storage.rows.views import Subset
from oocmkl.training.exact.local import LocalRun
from oocmkl.training.exact.plan import Strategy
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.settings import Settings

# Neighbourhoods, which together fill one working set; and the gap to which they are solved.
NEIGHBOURHOODS, TOLERANCE = 8, 2e-3

# A start is not worth more steps than this.
MOST_STEPS = 400


def local_start(
    problem: ExactProblem,
    kernel: Sum,
    strategy: Strategy,
    dual: Dual,
    settings: Settings,
    context: Context,
) -> Solution:
    """The neighbourhoods' weights, with coefficients of zero."""
    n, length = len(problem.order), strategy.limits.working_set // NEIGHBOURHOODS
    starts = (np.arange(NEIGHBOURHOODS) + 0.5) / NEIGHBOURHOODS * (n - length)
    rows = (starts.astype(np.int64)[:, None] + np.arange(length)).ravel()
    run = LocalRun(
        replace(problem, rows=Subset(problem.rows, rows), order=problem.order[rows]),
        kernel,
        replace(strategy, approximate=False, shares=strategy.shares | {"columns": 0}),
        dual._replace(targets=dual.targets.take(rows, axis=1), costs=dual.costs[rows]),
        np.zeros,
        replace(settings, tol=max(settings.tol, TOLERANCE)),
        context,
    )
    for _ in range(MOST_STEPS):
        if run.finished:
            break
        run.step()
    beta = np.broadcast_to(0.0, dual.targets.shape)
    return Solution(beta, np.zeros(len(beta)), np.array([w.d for w in run.weights]))
