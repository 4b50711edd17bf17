"""The codes of the metrics: what a family of kernels measures between two rows.

Each is a sum of one term per feature. Test a code by name or by a predicate, and never by its
order. The predicates take one code or an array of codes.
"""

from typing import Any

import numpy as np

# Model files hold these numbers.
SQUARED = 0  # (x - z)^2
ABSOLUTE = 1  # |x - z|
CHI_SQUARED = 2  # (x - z)^2 / (x + z)
DOT = 3  # x z, then times a gain and plus an offset
COSINE = 4  # DOT, divided by the root of its values at (x, x) and (z, z)
EXTERNAL = 5  # not computed here: a matrix, a store or a user's function

DISTANCES = (SQUARED, ABSOLUTE, CHI_SQUARED)
KNOWN = (*DISTANCES, DOT, COSINE, EXTERNAL)

# Stands in for a denominator of zero, whose numerator is zero too.
TINY = 1e-30


def is_known(metric: Any) -> Any:
    return np.isin(metric, KNOWN)


def is_distance(metric: Any) -> Any:
    """Whether the metric is a built-in distance D, whose kernels are exp(-gamma D)."""
    return np.isin(metric, DISTANCES)


def is_inner_product(metric: Any) -> Any:
    """Whether the metric's kernels are powers of an inner product. Compiled loops use this too."""
    return (metric == DOT) | (metric == COSINE)


def is_l1_or_l2(metric: Any) -> Any:
    """Whether bounding boxes and the fused pass serve the metric. Compiled loops use this too."""
    return (metric == SQUARED) | (metric == ABSOLUTE)


# The metrics that may change when a column is centred.
NOT_SHIFT_INVARIANT = tuple(metric for metric in KNOWN if not is_l1_or_l2(metric))
