"""An exact line search on the sample, as in the finite Newton method of Keerthi and DeCoste.

The squared hinge's Hessian knows nothing of the rows beyond the margin, so a step can carry many of
them far inside. The best point along that step lies just past the first of them, and the next
Hessian then counts those.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from oocmkl.solvers.primal.protocols import Design

# The shortest share of a step that is tried, and the relative precision of the result.
SHORTEST, PRECISION = 1e-12, 1e-8


def beyond_tangent(
    design: Design, task: int, ends: np.ndarray, n_rows: int
) -> Callable[[float], float]:
    """The squared hinge of `n_rows` rows less its tangent, at a share of the way between `ends`."""
    count = min(n_rows, design.n_sampled)
    y, costs = design.sampled_targets(task, count)
    first, last = (1 - y * design.sampled_margins(a[None], count)[0] for a in ends)
    costs, change, inside = costs * (n_rows / count), last - first, (first > 0) & (last > 0)
    quadratic = float(costs[inside] @ change[inside] ** 2)
    crossing = (first > 0) != (last > 0)
    costs, first, change = costs[crossing], first[crossing], change[crossing]

    def value(share: float) -> float:
        before, now = np.maximum(first, 0), np.maximum(first + share * change, 0)
        excess = now**2 - before * (before + 2 * share * change)
        return quadratic * share**2 + float(costs @ excess)

    return value


def best_share(objective: Callable[[float], float]) -> float:
    """The point between 0 and 1 at which a convex function is least."""
    search = minimize_scalar(
        lambda exponent: objective(np.exp(exponent)),
        bounds=(np.log(SHORTEST), 0),
        method="bounded",
        options={"xatol": PRECISION},
    )
    return 1.0 if objective(1.0) <= search.fun else float(np.exp(search.x))
