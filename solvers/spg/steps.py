"""Where the weights should go next, from q = -dW/dd. The line search decides how far they get."""

from typing import NamedTuple

import numpy as np

from oocmkl.solvers.norms import conjugate, norm
from oocmkl.solvers.regularizers import LpNorm, Regularizer
from oocmkl.solvers.spg.state import WeightState

# Without convexity, steps are scaled by d plus this share of its mean, which lets zeros rise again.
SCALE_FLOOR = 0.05

# How much a step length may grow in one iteration: where the problem is convex, and where not.
CONVEX_GROWTH, OTHER_GROWTH = 100.0, 4.0

# The elasticity assumed before there is a secant, and the most that it may fall in an iteration.
FIRST_ELASTICITY, ELASTICITY_FALL = 0.7, 4.0

# Added to the Hessian's diagonal, relative to a gradient step's curvature.
DAMPING = 1e-4

# The secant corrects the approximate H by a factor within these bounds.
CORRECTION = (0.3, 2.0)

# W grows like 1 / d_k near zero, which no parabola foresees. While the weights' gap is above the
# first of these, only the second of a step is tried.
FAR_GAP, FAR_SIZE = 0.05, 0.8

# Accelerated projected gradient steps on the quadratic model. Each takes some microseconds.
MODEL_STEPS = 1500


class Step(NamedTuple):
    target: np.ndarray
    gradient: np.ndarray  # for the next secant
    length: float  # the scalar that the secant estimated
    descent: float  # the fall in the objective that the whole step promises
    size: float = 1.0  # of it, to try first


def spectral(
    w: WeightState,
    q: np.ndarray,
    r: Regularizer,
    convex: bool,
    adapt: bool,
    metric: np.ndarray | float = 1.0,
) -> Step:
    """The published step: Barzilai and Borwein's length, and one projection.

    Each weight of a convex problem moves in proportion to its `metric`.
    """
    gradient = (r.gradient(w.d) - q) * w.allowed
    metric = metric if convex else w.d + SCALE_FLOOR * (w.d.mean() or 1)
    length = w.spectral_length
    if not len(w.previous_gradient):
        steepest = max(np.abs(gradient).max(), np.abs(q).max()) or 1.0
        length = ((w.d.max() or 1.0) if convex else 0.5) / steepest
    elif adapt:
        moved, gradient_change = w.d - w.previous, gradient - w.previous_gradient
        curvature = moved @ gradient_change
        longest = w.spectral_length * (CONVEX_GROWTH if convex and curvature > 0 else OTHER_GROWTH)
        length = (moved / metric) @ moved / curvature if curvature > 0 else longest
        length = np.clip(length, w.spectral_length / 1000, longest)
    lengths = length * metric
    target = r.project((w.d - lengths * gradient) * w.allowed, lengths) * w.allowed
    descent = ((target - w.d) / lengths) @ (target - w.d)
    # A product with all weights at zero is constant, and its gradient is no guide back.
    size = 1.0 if convex or target.any() else 0.5
    return Step(target, gradient, float(length), float(descent), size)


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, 1e-30 * values.max() + 1e-300))


def logarithmic(w: WeightState, q: np.ndarray, r: LpNorm) -> Step:
    """The spectral step in log d, for a sum under a smooth norm, where no weight ends at zero.

    At the optimum q_k is proportional to d_k^(p-1). The secant says how q_k falls as d_k rises,
    as d_k^-elasticity, and the step solves that model. At 2 it is the update of Kloft et al.
    """
    log_d, log_q, elasticity = _log(w.d), _log(q), FIRST_ELASTICITY
    if len(w.previous_gradient):
        share = np.minimum(w.d, w.previous)
        share = (share / max(share.max(), 1)) ** r.p + 1e-300  # A large p must not overflow.
        share /= share.sum()
        moved, q_change = log_d - _log(w.previous), log_q - _log(-w.previous_gradient)
        moved -= share @ moved
        secant = -(share @ (moved * q_change)) / (share @ moved**2 + 1e-300)
        elasticity = float(np.clip(secant, min(w.spectral_length / ELASTICITY_FALL, 2), 2))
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
    """The fall in the objective at `target`, if W were linear."""
    return float(q @ (target - w.d) + r.value(w.d) - r.value(target))


def newton(w: WeightState, q: np.ndarray, r: Regularizer, H: np.ndarray) -> Step:
    """The minimum of a quadratic model, whose Hessian H is corrected by the secant."""
    if len(w.previous_gradient):
        moved = w.d - w.previous
        secant = moved @ (r.gradient(w.d) - q - w.previous_gradient)
        H = H * np.clip(secant / max(moved @ H @ moved, 1e-300), *CORRECTION)
    length = (w.d.sum() or 1.0) / (np.abs(q).max() or 1.0)
    H = H + np.eye(len(q)) * (DAMPING / length)
    target = _model_minimum(w, q, r, H) * w.allowed
    size = FAR_SIZE if w.weights_gap > FAR_GAP * w.scale else 1.0
    return Step(target, r.gradient(w.d) - q, length, promised(w, q, r, target), size)


def _model_minimum(w: WeightState, q: np.ndarray, r: Regularizer, H: np.ndarray) -> np.ndarray:
    """The weights x that minimize r(x) - q.(x - d) + (x - d)'H(x - d) / 2."""
    scale = 1 / np.sqrt(H.diagonal())
    steepest = np.linalg.eigvalsh(H * np.outer(scale, scale))[-1]
    lengths = 1 / (steepest * H.diagonal() + (r._curvature or 0))
    x, ahead, momentum = w.d, w.d, 0
    for _ in range(MODEL_STEPS):
        gradient = H @ (ahead - w.d) - q + r.gradient(ahead)
        new = r.project((ahead - lengths * gradient) * w.allowed, lengths)
        moved = new - x
        if np.abs(moved).max() <= 1e-7 * new.max():
            break
        momentum = 0 if ((ahead - new) / lengths) @ moved > 0 else momentum + 1
        x, ahead = new, new + moved * (momentum / (momentum + 3))
    return x
