"""Which kernels of a sum get centres. A large bank is screened on the sample, in greedy rounds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oocmkl.context import Context
from oocmkl.solvers.spg.loop import SMOOTH_P
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.search import CenterSearch
from oocmkl.training.centers.solving import Centers, Pilot
from oocmkl.training.prepare.problem import starting_weights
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
    plan = problem.plan
    return plan.centers >= plan.n_rows * int(np.sum(~problem.constant))


def _is_large(problem: CenterProblem) -> bool:
    most = min(MOST_UNSCREENED, max(1, problem.plan.centers // FEWEST_CENTERS))
    return int(np.sum(~problem.constant)) > most and not _has_all_rows(problem)


def _shares(pilot: Pilot) -> np.ndarray:
    """For each kernel of the bank, its largest share in a task of the pilot."""
    shares = np.zeros(len(pilot.problem.constant))
    each = [g.d / (g.d.max() or 1) * (not g.constant) for g in pilot.state.groups]
    shares[pilot.centers.kernels] = np.max(each, axis=0)
    return shares


def _scores(problem: CenterProblem, residuals: np.ndarray, context: Context) -> np.ndarray:
    """How well each kernel carries one half's residuals over to the other half.

    That estimates -dW/dd without the diagonal, which would reward a kernel for memorizing rows.
    """
    one, other = np.array_split(np.arange(residuals.shape[1]), 2)
    space, d = problem.space(context), np.ones(len(problem.constant))
    halves = ((r[one] - r[one].mean(), r[other] - r[other].mean()) for r in residuals)
    return np.sum([problem.kernel.bilinear(space, d, one, u, other, v) for u, v in halves], axis=0)


class SumSearch(CenterSearch):
    """Chooses a sum's kernels. Rounds of screening add to `kept`, and later pilots thin it."""

    def __init__(self, problem: CenterProblem, settings: Settings, context: Context) -> None:
        super().__init__(problem, settings, context)
        self.untried, self.rounds = ~problem.constant, ROUNDS * _is_large(problem)
        self.kept = np.empty(0, np.int64) if self.rounds else np.flatnonzero(self.untried)
        self.thinning = _is_sparse(settings) and not _has_all_rows(problem)

    @property
    def finished(self) -> bool:
        most = 1 if self.thinning else self.settings.max_kernels or len(self.kept)
        return not self.rounds and len(self.kept) <= most

    def decide(self) -> None:
        if self.pilot is None and (count := len(self.kept)):
            problem = self.problem
            most = min(problem.plan.centers, max(PILOT_CENTERS, PILOT_PER_KERNEL * count))
            centers = Centers.chosen(problem, self.kept, np.ones(count), most, self.context)
            self.pilot = self.new_pilot(centers, PILOT_TOL)
            return
        if self.pilot is None or self.rounds:
            self._screen(self.pilot)
        else:
            self._thin(_shares(self.pilot))
        self.pilot = None

    def _screen(self, pilot: Pilot | None) -> None:
        problem, kept = self.problem, self.kept
        plan, family, sample = problem.plan, problem.kernel.bank.family, problem.sample
        most = int(np.clip(plan.centers // CENTERS_PER_KERNEL, FEWEST_KEPT, MOST_KEPT))
        most = min(most, max(1, plan.centers // FEWEST_CENTERS))
        side = np.sqrt(ROUND_ENTRIES / (len(family) * plan.n_tasks))
        count = min(len(sample), 2 * int(np.clip(side, FEWEST_ROWS, MOST_ROWS)))
        if pilot is None:
            targets = problem.labels.targets(np.arange(plan.n_tasks), sample.values[:count])
            weights = sample.weights[:count]
            residuals = weights * (targets - (targets @ weights / weights.sum())[:, None])
        else:
            shares, residuals = _shares(pilot), pilot.residuals(count)
            kept = np.flatnonzero(shares > NEGLIGIBLE) if shares.any() else kept
        scores = np.where(self.untried, _scores(problem, residuals, self.context), -np.inf)
        # The widths of one family are nearly alike, so a round takes only the best of them.
        order = np.argsort(-scores, kind="stable")
        order = order[np.sort(np.unique(family[order], return_index=True)[1])]
        if (best := scores[order[0]]) <= 0 and len(kept):
            self.kept, self.rounds = kept, 0
            return
        room = -((len(kept) - most) // self.rounds)
        added = order[scores[order] >= min(best, LEAST_SCORE * best)][:room]
        self.untried[added], self.kept = False, np.union1d(kept, added)
        self.rounds = 0 if len(self.kept) >= most else self.rounds - 1

    def _thin(self, shares: np.ndarray) -> None:
        kept, most = self.kept, self.settings.max_kernels or len(self.kept)
        used = np.count_nonzero(shares > NEGLIGIBLE) or len(kept)
        # Backward elimination towards `max_kernels`: a third of the excess at a time.
        keep = used if used <= most else most + 2 * (used - most) // 3
        self.kept = np.sort(kept[np.argsort(-shares[kept], kind="stable")[:keep]])
        self.thinning = False

    def choose(self) -> Centers:
        problem, init = self.problem, self.settings.init
        priorities, most = np.ones(len(problem.constant)), problem.plan.centers
        if not isinstance(init, str):
            priorities = np.maximum(starting_weights(problem, self.settings), 1e-3 * np.max(init))
        return Centers.chosen(problem, self.kept, priorities[self.kept], most, self.context)

    def new_pilot(self, centers: Centers, tol: float) -> Pilot:
        loose = replace(self.settings, tol=tol, init="uniform")
        return Pilot(self.problem, centers, PILOT_ROWS, loose, self.context)

    def progress(self) -> dict[str, np.ndarray]:
        return {
            "search.kept": self.kept,
            "search.untried": self.untried,
            "search.rounds": np.asarray(self.rounds),
            "search.thinning": np.asarray(self.thinning),
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.kept, self.untried = (
            np.array(arrays["search.kept"]),
            np.array(arrays["search.untried"]),
        )
        self.rounds, self.thinning = int(arrays["search.rounds"]), bool(arrays["search.thinning"])
