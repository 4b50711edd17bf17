"""Which kernels of a sum get centres. A large bank is screened on the sample, in greedy rounds."""

from dataclasses import replace

import numpy as np

from oocmkl.runtime.context import Context
from oocmkl.solvers.spg.loop import SMOOTH_P
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.solving import Centers, Pilot
from oocmkl.training.problem import starting_weights
from oocmkl.training.settings import Settings

# A bank is screened if it has more kernels than this, or fewer centres than this for each.
MOST_UNSCREENED, FEWEST_CENTERS = 32, 8

# Screening keeps a kernel for each so many centres, within these bounds, and takes so many rounds.
CENTERS_PER_KERNEL, FEWEST_KEPT, MOST_KEPT, ROUNDS = 48, 8, 96, 8

# Kernel values that one round may compute, and the bounds on the rows on each side of them.
ROUND_ENTRIES, FEWEST_ROWS, MOST_ROWS = 1e9, 128, 4096

# A round passes over kernels with less than this share of its best score.
LEAST_SCORE = 0.1

# A pilot fit's rows and tolerance, and its centres: for each kernel, and the fewest.
PILOT_ROWS, PILOT_TOL, PILOT_PER_KERNEL, PILOT_CENTERS = 1 << 14, 0.01, 16, 512

# A weight below this share of the largest counts as zero.
NEGLIGIBLE = 1e-6


def _is_sparse(settings: Settings) -> bool:
    return settings.regularizer is not None or settings.p < SMOOTH_P


def depends_on_settings(problem: CenterProblem, settings: Settings) -> bool:
    """Whether C and p play a part in the choice of centres."""
    chooses = _is_sparse(settings) or settings.max_kernels is not None or _is_large(problem)
    return chooses or settings.form.product


def _has_all_rows(problem: CenterProblem) -> bool:
    plan = problem.given.plan
    return plan.centers >= plan.n_rows * int(np.sum(~problem.constant))


def _is_large(problem: CenterProblem) -> bool:
    most = min(MOST_UNSCREENED, max(1, problem.given.plan.centers // FEWEST_CENTERS))
    return int(np.sum(~problem.constant)) > most and not _has_all_rows(problem)


def _pilot(
    problem: CenterProblem, kernels: np.ndarray, settings: Settings, context: Context
) -> tuple[Pilot, np.ndarray]:
    """A quick fit with these kernels, and for each kernel of the bank its largest share in it."""
    most = min(problem.given.plan.centers, max(PILOT_CENTERS, PILOT_PER_KERNEL * len(kernels)))
    centers = Centers.chosen(problem, kernels, np.ones(len(kernels)), most, context)
    loose = replace(settings, tol=PILOT_TOL, init="uniform")
    (pilot := Pilot(problem, centers, PILOT_ROWS, loose, context)).solve()
    shares = np.zeros(len(problem.constant))
    shares[centers.kernels] = np.max([g.d / (g.d.max() or 1) for g in pilot.state.groups], axis=0)
    return pilot, shares


def _scores(problem: CenterProblem, residuals: np.ndarray, context: Context) -> np.ndarray:
    """How well each kernel carries one half's residuals over to the other half.

    That estimates -dW/dd without the diagonal, which would reward a kernel for memorizing rows.
    """
    one, other = np.array_split(np.arange(residuals.shape[1]), 2)
    space, d = problem.space(context), np.ones(len(problem.constant))
    halves = ((r[one] - r[one].mean(), r[other] - r[other].mean()) for r in residuals)
    return np.sum([problem.kernel.bilinear(space, d, one, u, other, v) for u, v in halves], axis=0)


def _screen(problem: CenterProblem, settings: Settings, context: Context) -> np.ndarray:
    plan, family, sample = problem.given.plan, problem.kernel.bank.family, problem.sample
    most = int(np.clip(plan.centers // CENTERS_PER_KERNEL, FEWEST_KEPT, MOST_KEPT))
    most, untried = min(most, max(1, plan.centers // FEWEST_CENTERS)), ~problem.constant
    side = np.sqrt(ROUND_ENTRIES / (len(family) * plan.n_tasks))
    count = min(len(sample), 2 * int(np.clip(side, FEWEST_ROWS, MOST_ROWS)))
    targets = problem.given.labels.targets(np.arange(plan.n_tasks), sample.values[:count])
    weights, kept = sample.weights[:count], np.empty(0, np.int64)
    residuals = weights * (targets - (targets @ weights / weights.sum())[:, None])
    for left in range(ROUNDS, 0, -1):
        scores = np.where(untried, _scores(problem, residuals, context), -np.inf)
        # The widths of one family are nearly alike, so a round takes only the best of them.
        order = np.argsort(-scores, kind="stable")
        order = order[np.sort(np.unique(family[order], return_index=True)[1])]
        if (best := scores[order[0]]) <= 0 and len(kept):
            break
        added = order[scores[order] >= min(best, LEAST_SCORE * best)][
            : -((len(kept) - most) // left)
        ]
        untried[added], kept = False, np.union1d(kept, added)
        if left == 1 or len(kept) >= most:
            break
        pilot, shares = _pilot(problem, kept, settings, context)
        kept = np.flatnonzero(shares > NEGLIGIBLE) if shares.any() else kept
        residuals = pilot.residuals(count)
    return kept


def centers_of_sum(problem: CenterProblem, settings: Settings, context: Context) -> Centers:
    kernels = np.flatnonzero(~problem.constant)
    if _is_large(problem):
        kernels = _screen(problem, settings, context)
    priorities, most = np.ones(len(problem.constant)), settings.max_kernels or len(kernels)
    if not isinstance(settings.init, str):
        priorities = np.maximum(starting_weights(problem, settings), 1e-3 * np.max(settings.init))
    thinning = _is_sparse(settings) and not _has_all_rows(problem)
    while len(kernels) > most or (thinning and len(kernels) > 1):
        shares, thinning = _pilot(problem, kernels, settings, context)[1], False
        used = np.count_nonzero(shares > NEGLIGIBLE) or len(kernels)
        # Backward elimination towards `max_kernels`: a third of the excess at a time.
        keep = used if used <= most else most + 2 * (used - most) // 3
        kernels = np.sort(kernels[np.argsort(-shares[kernels], kind="stable")[:keep]])
    most = problem.given.plan.centers
    return Centers.chosen(problem, kernels, priorities[kernels], most, context)
