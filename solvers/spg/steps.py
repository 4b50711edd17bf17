"""Where the weights should go next, from q = -dW/dd. The line search decides how far they get."""

from typing import NamedTuple

import numpy as np

from oocmkl.solvers.norms import conjugate, norm
from oocmkl.solvers.regularizers import LpNorm, Regularizer
from oocmkl.solvers.state import WeightState

# A product's steps are scaled by d plus this share of its mean, which lets zeros rise again.
SCALE_FLOOR = 0.05

# How much a step length may grow in one iteration: where the problem is convex, and where not.
CONVEX_GROWTH, OTHER_GROWTH = 100.0, 4.0

# The elasticity assumed before there is a secant, and the most that it may fall in an iteration.
FIRST_ELASTICITY, ELASTICITY_FALL = 0.7, 4.0


class Step(NamedTuple):
    target: np.ndarray
    gradient: np.ndarray  # for the next secant
    length: float  # the scalar that the secant estimated
    descent: float  # the fall in the objective that the whole step promises
    fraction: float = 1.0  # of it, to try first


def spectral(w: WeightState, q: np.ndarray, r: Regularizer, product: bool, adapt: bool) -> Step:
    """The published step: Barzilai and Borwein's length, and one projection."""
    gradient = (r.gradient(w.d) - q) * w.allowed
    metric = w.d + SCALE_FLOOR * (w.d.mean() or 1) if product else 1.0
    length = w.step
    if not len(w.anchor_gradient):
        steepest = max(np.abs(gradient).max(), np.abs(q).max()) or 1.0
        length = (0.5 if product else w.d.max() or 1.0) / steepest
    elif adapt:
        moved, turned = w.d - w.anchor, gradient - w.anchor_gradient
        curvature = moved @ turned
        longest = w.step * (OTHER_GROWTH if product or curvature <= 0 else CONVEX_GROWTH)
        length = (moved / metric) @ moved / curvature if curvature > 0 else longest
        length = np.clip(length, w.step / 1000, longest)
    lengths = length * metric
    target = r.project((w.d - lengths * gradient) * w.allowed, lengths) * w.allowed
    descent = ((target - w.d) / lengths) @ (target - w.d)
    # A product with all weights at zero is constant, and its gradient is no guide back.
    fraction = 0.5 if product and not target.any() else 1.0
    return Step(target, gradient, float(length), float(descent), fraction)


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, 1e-30 * values.max() + 1e-300))


def logarithmic(w: WeightState, q: np.ndarray, r: LpNorm) -> Step:
    """The spectral step in log d, for a sum under a smooth norm, where no weight ends at zero.

    At the optimum q_k is proportional to d_k^(p-1). The secant says how q_k falls as d_k rises,
    as d_k^-elasticity, and the step solves that model. At 2 it is the update of Kloft et al.
    """
    log_d, log_q, elasticity = _log(w.d), _log(q), FIRST_ELASTICITY
    if len(w.anchor_gradient):
        share = np.minimum(w.d, w.anchor) ** r.p + 1e-300
        share /= share.sum()
        moved, turned = log_d - _log(w.anchor), log_q - _log(-w.anchor_gradient)
        moved -= share @ moved
        secant = -(share @ (moved * turned)) / (share @ moved**2 + 1e-300)
        elasticity = float(np.clip(secant, min(w.step / ELASTICITY_FALL, 2), 2))
    # A weight that starts at zero must be able to rise.
    log_d = np.maximum(log_d, log_d.max() - 30)
    log_d += (log_q - (r.p - 1) * log_d) / (r.p - 1 + elasticity)
    target, size = np.exp(np.minimum(log_d - log_d[w.allowed].max(), 0)) * w.allowed, 1.0
    if r.lam is not None:  # At the optimum lam |d| is |q|, in the conjugate norm.
        best = norm(np.maximum(q, 0), conjugate(r.p)) / r.lam
        size = np.sqrt(best * (norm(w.d, r.p) or best))
    target *= size / norm(target, r.p)
    return Step(target, -q, elasticity, promised(w, q, r, target))


def promised(w: WeightState, q: np.ndarray, r: Regularizer, target: np.ndarray) -> float:
    return float(q @ (target - w.d) + r.value(w.d) - r.value(target))
