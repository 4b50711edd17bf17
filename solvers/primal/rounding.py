"""How much of the gap a pass's rounding may hide.

A rounded coefficient or centre moves the margins of all rows near it in the same direction. Over
many rows and a high C that adds up to a gradient, which the solver cancels as if it were real.
"""

import numpy as np

from oocmkl.solvers.primal.protocols import Design
from oocmkl.solvers.primal.sampling import curvatures
from oocmkl.solvers.primal.whitening import Whitening

# Random errors that are tried, and their size in a centre's term, in units of the type's epsilon.
TRIALS, ROUNDINGS = 8, 1.0

# The true gradient is the measured one plus the error's. This is twice their likely cosine.
ALIGNMENT = 0.6


def gap_of_rounding(
    design: Design, whitening: Whitening, task: int, a: np.ndarray, d: np.ndarray, count: int
) -> float:
    """The gap that such errors make by themselves, judged on the sample's first rows."""
    count = min(count, design.n_sampled)
    values = np.empty((whitening.size, count), design.dtype)
    design.sampled_block(np.arange(count), values)
    h = curvatures(design, task, a[:-1].astype(design.dtype) @ values + a[-1])
    errors = np.random.default_rng(0).standard_normal((TRIALS, whitening.size)) * a[:-1]
    margins = errors.astype(design.dtype) @ values
    # The dual point adds up to zero, which takes out what the intercept could.
    beta = (margins - np.average(margins, axis=1, weights=h)[:, None]) * h / h.max()
    size = ROUNDINGS * float(np.finfo(design.dtype).eps) * h.max() * design.n_rows / count
    products = beta.astype(design.dtype) @ values.T
    return float(d @ whitening.squares(whitening.gradients(products))) * size**2 / TRIALS


def with_rounding(gap: float, of_rounding: float) -> float:
    return gap + of_rounding + ALIGNMENT * float(np.sqrt(gap * of_rounding))
