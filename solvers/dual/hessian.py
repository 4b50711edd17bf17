"""The Hessian of W(d) for a sum, for the projected Newton step.

With the free support vectors F held on the margin, H_kl = m_k' K_FF^-1 m_l, where m_k = K_k beta
is a margin that is kept anyway. Neighbouring widths make H nearly singular, and at p = 1 a gradient
step then needs scores of solves where this needs under ten.
"""

import numpy as np

from oocmkl.solvers.dual.duals import free_among
from oocmkl.solvers.dual.svm import Svm
from oocmkl.solvers.protocols import PerKernelGram

# K_FF^-1 is approximated by a few runs of neighbours, each conditioned on the same scattered rows.
# Runs and scattered rows are each this share of a working set.
RUNS, RUN_SHARE = 4, 0.09

# Added to the kernel, relative to its diagonal: to every entry for the intercept, and to the
# diagonal for repeated rows.
INTERCEPT, NUGGET = 10.0, 1e-4


def estimate(svm: Svm, gram: PerKernelGram, tasks: np.ndarray, d: np.ndarray) -> np.ndarray | None:
    """An estimate of H, or None if the kernel among the free support vectors is singular."""
    try:
        among_margins = np.sum([_among_margins(svm, gram, task, d) for task in tasks], axis=0)
    except np.linalg.LinAlgError:
        return None
    half = np.array([gram.to_kernels(row) for row in among_margins])
    return np.array([gram.to_kernels(row) for row in half.T])


def _among_margins(svm: Svm, gram: PerKernelGram, task: int, d: np.ndarray) -> np.ndarray:
    from scipy.linalg import cholesky, solve_triangular

    state, rows = svm.state, svm.margins.active_rows
    free = free_among(svm.dual, task, state.beta[task], rows)
    length = int(RUN_SHARE * svm.limits.working_set) + 1
    if not len(free):
        return np.zeros((gram.n_margins,) * 2)
    random = np.random.default_rng([svm.seed, state.sweeps])
    scattered = np.sort(random.choice(free, min(len(free), max(length, 128)), replace=False))
    others = np.setdiff1d(free, scattered, assume_unique=True)
    runs = np.array_split(others, len(others) // length + 1)

    def whitened(run: np.ndarray) -> np.ndarray:
        both = np.concatenate([scattered, run])
        kernel = np.array(gram.block(d, both), float)
        size = kernel.diagonal().mean() or 1.0
        kernel += INTERCEPT * size
        kernel[np.diag_indices_from(kernel)] += NUGGET * size
        factor = cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        return solve_triangular(factor, state.margins[:, task, both].T, lower=True)

    parts = [whitened(run) for run in runs[:: -(-len(runs) // RUNS)]]
    common, local = parts[0][: len(scattered)], np.vstack([p[len(scattered) :] for p in parts])
    return common.T @ common + local.T @ local * (len(others) / max(len(local), 1))
