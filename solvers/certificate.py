"""When a duality gap proves convergence. Every solver ends by this rule.

A solver computes its gap from rounded kernel values, and optimizes their errors along with the
problem. So before it ends, it recomputes part of its final model in float64, and adds to the gap
what the differences could hide.
"""

from enum import Enum, auto

# Measured errors are multiplied by this, since they come from a sample of the rows.
ERROR_FACTOR = 2.0

# Once rounding takes this share of the tolerance, more work in the same float type is wasted.
MOST_ROUNDING = 0.5


class Verdict(Enum):
    CONVERGED = auto()
    CONTINUE = auto()  # a smaller gap would leave room for the rounding
    STALLED = auto()


def is_proved(gap: float, tol: float) -> bool:
    """Whether a gap that includes its rounding meets the tolerance. NaN does not."""
    return bool(gap <= tol)


def verdict(gap: float, rounding: float, tol: float) -> Verdict:
    """`gap` includes the rounding, and `rounding` is what would be left of it at the optimum."""
    if is_proved(gap, tol):
        return Verdict.CONVERGED
    return Verdict.CONTINUE if rounding <= MOST_ROUNDING * tol else Verdict.STALLED
