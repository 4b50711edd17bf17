"""The Hessian of W(d) for a sum, and the projected Newton step that it gives.

With the free support vectors F held on the margin, H_kl = m_k' K_FF^-1 m_l, where m_k = K_k beta
is a margin that is kept anyway. Neighbouring widths make H nearly singular, and at p = 1 a gradient
step then needs scores of solves where this needs under ten.
"""

import numpy as np

from oocmkl.solvers.dual.duals import free_among
from oocmkl.solvers.dual.svm import Svm
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.solvers.spg.steps import Step, promised
from oocmkl.solvers.state import WeightState

# With fewer rows a solve costs less than a Hessian; with more kernels the model is too dear.
LEAST_ROWS, MOST_KERNELS = 1500, 256

# K_FF^-1 is approximated by a few runs of neighbours, each conditioned on the same scattered rows.
# Runs and scattered rows are each this share of a working set.
RUNS, RUN_SHARE = 4, 0.09

# Added to the kernel, relative to its diagonal: to every entry for the intercept, and to the
# diagonal for repeated rows.
INTERCEPT, NUGGET = 10.0, 1e-4

# The secant corrects the approximate H by a factor within these bounds.
CORRECTION = (0.3, 2.0)

# W grows like 1 / d_k near zero, which no parabola foresees. While the weights' gap is above the
# first of these, only the second of a step is tried.
FAR_GAP, FAR_FRACTION = 0.05, 0.8

# Accelerated projected gradient steps on the quadratic model. Each takes some microseconds.
MODEL_STEPS = 1500


def hessian(svm: Svm, tasks: np.ndarray, d: np.ndarray) -> np.ndarray | None:
    """An estimate of H, or None where it cannot be had cheaply."""
    gram = svm.gram
    if not gram.keeps_each or len(d) > MOST_KERNELS or len(svm.state.awake) < LEAST_ROWS:
        return None
    try:
        among_margins = np.sum([_among_margins(svm, task, d) for task in tasks], axis=0)
    except np.linalg.LinAlgError:
        return None
    half = np.array([gram.to_kernels(row) for row in among_margins])
    return np.array([gram.to_kernels(row) for row in half.T])


def _among_margins(svm: Svm, task: int, d: np.ndarray) -> np.ndarray:
    from scipy.linalg import cholesky, solve_triangular

    state, rows = svm.state, svm.margins.awake_rows
    free, length = (
        free_among(svm.dual, state.beta[task], rows),
        int(RUN_SHARE * svm.limits.working_set) + 1,
    )
    if not len(free):
        return np.zeros((svm.gram.n_margins,) * 2)
    random = np.random.default_rng([svm.seed, state.sweeps])
    scattered = np.sort(random.choice(free, min(len(free), max(length, 128)), replace=False))
    others = np.setdiff1d(free, scattered, assume_unique=True)
    runs = np.array_split(others, len(others) // length + 1)

    def whitened(run: np.ndarray) -> np.ndarray:
        both = np.concatenate([scattered, run])
        kernel = np.array(svm.gram.block(d, both), float)
        size = kernel.diagonal().mean() or 1.0
        kernel += INTERCEPT * size
        kernel[np.diag_indices_from(kernel)] += NUGGET * size
        factor = cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        return solve_triangular(factor, state.margins[:, task, both].T, lower=True)

    parts = [whitened(run) for run in runs[:: -(-len(runs) // RUNS)]]
    common, local = parts[0][: len(scattered)], np.vstack([p[len(scattered) :] for p in parts])
    return common.T @ common + local.T @ local * (len(others) / max(len(local), 1))


def newton(w: WeightState, q: np.ndarray, r: Regularizer, H: np.ndarray) -> Step:
    if len(w.anchor_gradient):
        moved = w.d - w.anchor
        secant = moved @ (r.gradient(w.d) - q - w.anchor_gradient)
        H = H * np.clip(secant / max(moved @ H @ moved, 1e-300), *CORRECTION)
    length = (w.d.sum() or 1.0) / (np.abs(q).max() or 1.0)
    H = H + np.eye(len(q)) * (NUGGET / length)
    target = _model_minimum(w, q, r, H) * w.allowed
    fraction = FAR_FRACTION if w.weights_gap > FAR_GAP * w.scale else 1.0
    return Step(target, r.gradient(w.d) - q, length, promised(w, q, r, target), fraction)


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
