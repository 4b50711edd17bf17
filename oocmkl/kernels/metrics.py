"""What a family of kernels measures between two rows, as a sum of one term per feature."""

from typing import Any

from oocmkl.runtime.compiled import inlined
from oocmkl.runtime.lanes import absolute, maximum

# Model files hold these numbers.
SQUARED = 0  # (x - z)^2
ABSOLUTE = 1  # |x - z|
CHI_SQUARED = 2  # (x - z)^2 / (x + z)
DOT = 3  # x z, then times a gain and plus an offset
COSINE = 4  # the same, divided by the root of its values at (x, x) and (z, z)
EXTERNAL = 5  # not computed here: a matrix, a store or a user's function

# Stands in for a denominator of zero, whose numerator is zero too.
TINY = 1e-30


@inlined
def separation(metric: int, x: Any, z: Any) -> Any:
    """One feature's term of a distance, for a vector `x`."""
    difference = x - z
    if metric == SQUARED:
        return difference * difference
    if metric == ABSOLUTE:
        return absolute(difference)
    return difference * difference / maximum(x + z, TINY)
