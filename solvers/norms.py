"""The lp-norm on non-negative vectors, and the projections that it needs.

Each minimizes sum((x - v)^2 / 2h) over x >= 0, subject to |x|_p <= 1 when `lam` is None, and
otherwise with the penalty (lam / 2) |x|_p^2.
"""

import math

import numpy as np

from oocmkl.runtime.compiled import compiled

NEWTON_STEPS = 100


def norm(v: np.ndarray, p: float) -> float:
    top = float(v.max(initial=0))
    if top == 0 or p == np.inf:
        return top
    return float(v.sum() if p == 1 else top * ((v / top) ** p).sum() ** (1 / p))


def conjugate(p: float) -> float:
    return np.inf if p == 1 else 1 / (1 - 1 / p)


def project(v: np.ndarray, h: np.ndarray | float, p: float, lam: float | None) -> np.ndarray:
    x = np.maximum(v, 0)
    size = norm(x, p)
    if size == 0 or (lam is None and size <= 1):
        return x
    if p == np.inf and lam is None:
        return np.minimum(x, 1)
    positive = x > 0
    v, h = x[positive], np.broadcast_to(h, x.shape)[positive]
    if p == 1:
        x[positive] = _lower(v, h, lam)
    elif p == np.inf:
        x[positive] = _level(v, h, lam or 0)
    else:
        x[positive] = _shrink(v, h, p, lam, size)
    return x if lam is not None else x / norm(x, p)


def _lower(v: np.ndarray, h: np.ndarray, lam: float | None) -> np.ndarray:
    """p = 1: subtract mu h, and drop the entries that would go negative until none does."""
    kept, steps = v, h
    while True:
        total, reach = kept.sum(), steps.sum()
        mu = (total - 1) / reach if lam is None else total / (1 / lam + reach)
        if (above := kept > mu * steps).all() or not above.any():
            return np.maximum(v - mu * h, 0)
        kept, steps = kept[above], steps[above]


def _level(v: np.ndarray, h: np.ndarray, lam: float) -> np.ndarray:
    """p = infinity: cut the largest entries down to one level."""
    kept, steps = v, h
    while True:
        level = (kept / steps).sum() / (lam + (1 / steps).sum())
        if (above := kept > level).all() or not above.any():
            return np.minimum(v, level)
        kept, steps = kept[above], steps[above]


@compiled
def _solve_entries(
    log_v: np.ndarray, log_h: np.ndarray, p: float, log_mu: float, log_x: np.ndarray
) -> tuple[float, float]:
    """Solve x + mu h x^(p-1) = v, starting at `log_x`. Return log |x|_p and its slope in log mu.

    In logarithms each equation is convex and nearly two straight lines, whatever p is.
    """
    top, total, slope = -np.inf, 0.0, 0.0
    for k in range(len(log_v)):
        offset = log_mu + log_h[k]
        ceiling = min(log_v[k], (log_v[k] - offset) / (p - 1))
        s, share = min(log_x[k], ceiling), 0.0
        for _ in range(NEWTON_STEPS):
            other = offset + (p - 1) * s
            ratio = math.exp(-abs(other - s))
            share = (1 if other > s else ratio) / (1 + ratio)
            excess = max(s, other) + math.log(1 + ratio) - log_v[k]
            move = excess / (1 + (p - 2) * share)
            s = min(s - move, ceiling)
            if abs(move) * p < 1e-5:  # Newton's next error is about the square of this.
                break
        log_x[k] = s
        if s > top:
            rescale = math.exp(p * (top - s))
            top, total, slope = s, total * rescale, slope * rescale
        power = math.exp(p * (s - top))
        total += power
        slope -= power * share / (1 + (p - 2) * share)
    return top + math.log(total) / p, slope / total


def _shrink(v: np.ndarray, h: np.ndarray, p: float, lam: float | None, size: float) -> np.ndarray:
    """1 < p < infinity: Newton's method on the multiplier, kept inside a bracket."""
    if lam is None:
        log_mu = math.log(norm(v / h, conjugate(p)) * (1 - 1 / size))
    else:
        log_mu = math.log(lam) + (2 - p) * math.log(size / (1 + lam * h.mean()))
    log_v, log_h = np.log(v), np.log(h)
    log_x, low, high = log_v.copy(), -np.inf, np.inf
    for _ in range(NEWTON_STEPS):
        error, slope = _solve_entries(log_v, log_h, float(p), log_mu, log_x)
        if lam is not None:  # The multiplier of the penalty is lam |x|^(2-p).
            error, slope = math.log(lam) + (2 - p) * error - log_mu, (2 - p) * slope - 1
        low, high = (log_mu, high) if error > 0 else (low, log_mu)
        if abs(error) < 1e-9 or high - low < 1e-13:
            break
        log_mu += np.clip(-error / min(slope, -1e-300), -3 * p, 3 * p)
        if not low < log_mu < high:
            log_mu = (low + high) / 2
    return np.exp(log_x)
