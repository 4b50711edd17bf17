"""Changing which kernels are in use, once the weights have met the tolerance.

Each function says whether it has moved the weights to a new start.
"""

import numpy as np

from oocmkl.solvers.regularizers import Regularizer
from oocmkl.solvers.spg.line_search import try_step
from oocmkl.solvers.spg.state import Stage, WeightState
from oocmkl.solvers.spg.steps import SCALE_FLOOR


def drop_kernels(w: WeightState, max_kernels: int | None) -> bool:
    """Backward elimination towards `max_kernels`: a third of the excess at a time."""
    used = int(np.count_nonzero(w.d))
    if max_kernels is None or used <= max_kernels:
        return False
    keep = max_kernels + 2 * (used - max_kernels) // 3
    w.allowed = np.zeros(len(w.d), bool)
    w.allowed[np.argsort(-w.d, kind="stable")[:keep]] = True
    w.d, w.history, w.previous_gradient = w.d * w.allowed, w.history[:0], np.empty(0)
    w.solves, w.stage, w.best_gap = w.solves + 1, Stage.SOLVING, np.inf
    return True


def probe_zeros(w: WeightState, q: np.ndarray, r: Regularizer, tol: float) -> bool:
    """Stationarity is blind to weights at zero, where W may have a kink: try raising them."""
    if w.probed:
        return False
    slope = r._slope(w.d, q)
    rise = 2 * SCALE_FLOOR * (w.d.mean() or 1 / len(w.d))
    lift = rise * (w.allowed & (w.d < rise / 10) & (slope < 0))
    if -(slope @ lift) <= tol * w.scale:
        return False
    target = r.project(w.d + lift, 1e-12 * rise) * w.allowed
    w.previous, w.previous_gradient, w.direction = w.d, np.empty(0), target - w.d
    w.stage, w.probed = Stage.PROBING, True
    try_step(w, 1.0)
    return True
