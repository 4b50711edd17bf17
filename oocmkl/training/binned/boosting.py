"""The sample on which a search scores its candidates, and the margins that its picks have made."""

import threading
from collections.abc import Sequence

import numpy as np

from oocmkl.kernels.binned import gains
from oocmkl.kernels.binned.keys import as_array, by_feature
from oocmkl.runtime.lanes import padded
from oocmkl.runtime.spans import spans
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.binned.ascent import task_width
from oocmkl.solvers.losses.smooth import Logistic, SmoothLoss
from oocmkl.training.binned.proposals import Candidate
from oocmkl.training.binned.rows import TRAILER, labels_in, weights_of
from oocmkl.training.binned.targets import BinnedTargets

# The scales at which a candidate is scored, for targets of unit spread and rows of mean weight 1.
SCALES = 4.0 ** np.arange(-7, 1)
# The share of a pick's values that goes into the margins.
STEP = 0.35
# The largest value of a bin under the logistic loss, beyond which its quadratic model misleads.
LOGISTIC_REACH = 3.0


class Booster:
    """The fitted rows come first, then the held-out ones. Rows of no cost pad each part."""

    def __init__(
        self,
        records: np.ndarray,
        parts: Sequence[np.ndarray],
        targets: BinnedTargets,
        most_bits: int,
    ) -> None:
        n_fitted, n_held = (padded(len(part)) for part in parts)
        self._held, order = slice(n_fitted, n_fitted + n_held), np.zeros(n_fitted + n_held, np.intp)
        is_real = np.zeros(len(order), bool)
        for part, start in zip(parts, (0, n_fitted), strict=True):
            order[start : start + len(part)], is_real[start : start + len(part)] = part, True
        codes = by_feature(records, np.arange(records.shape[1] - TRAILER), order)
        mean_weight = float(weights_of(records).mean(dtype=float))
        weights = weights_of(records)[order] * is_real / np.float32(mean_weight)
        self.y, counted = _searched_targets(labels_in(records)[order], targets)
        self._costs, self._width = weights[:, None] * counted, (0,) * len(counted)
        self.loss: SmoothLoss = targets.loss if targets.signs is None else Logistic()
        self.margins = np.zeros_like(self.y)
        if targets.signs is not None:
            share = np.clip(weights @ (self.y > 0) / weights.sum(), 1e-6, 1 - 1e-6)
            self.margins += np.log(share / (1 - share))
        reach = LOGISTIC_REACH if self.loss.form.logistic else np.inf
        slopes, curvatures = np.empty((2, self.y.size), np.float32)
        self._rows = gains.Derivatives(codes, n_fitted, slopes, curvatures, reach)
        self._most_bits, self._local = most_bits, threading.local()
        self._differentiate(slice(0, len(order)))

    @property
    def _scratch(self) -> gains.Scratch:
        if not hasattr(self._local, "scratch"):
            self._local.scratch = gains.Scratch.of(self._most_bits, len(self._width))
        return self._local.scratch

    def _differentiate(self, rows: slice) -> None:
        flat, form = (
            slice(rows.start * len(self._width), rows.stop * len(self._width)),
            self.loss.form,
        )
        arrays = self.y, self._costs, self.margins, self._rows.slopes, self._rows.curvatures
        limit = min(form.limit, 1e30)
        gains.differentiate(form.logistic, limit, *(array.ravel()[flat] for array in arrays))

    def scored(self, candidate: Candidate) -> Candidate:
        """The candidate with its count of bins, its best scale and its held-out gain there."""
        cuts, bits, work = as_array(candidate.cuts), candidate.bits(self._most_bits), self._scratch
        used, each = gains.scatter(self._rows, cuts, bits, work, self._width), np.zeros(len(SCALES))
        held = self._held
        gains.add_gains(
            self._rows, cuts, bits, held.start, held.stop, SCALES, work, self._width, each
        )
        return Candidate(
            candidate.cuts, float(used), float(SCALES[each.argmax()]), float(each.max())
        )

    def add(self, pick: Candidate, workers: Workers) -> None:
        """Take a step along a kernel that was picked."""
        cuts, bits, work = as_array(pick.cuts), pick.bits(self._most_bits), self._scratch
        gains.scatter(self._rows, cuts, bits, work, self._width)

        def update(rows: slice) -> None:
            mine = self._scratch._replace(table=work.table)
            gains.add_values(
                self._rows,
                cuts,
                bits,
                rows.start,
                rows.stop,
                pick.scale,
                STEP,
                mine,
                self._width,
                self.margins,
            )
            self._differentiate(rows)

        with workers.uninterrupted():
            workers.map(update, spans(len(self.y), padded(-(-len(self.y) // workers.threads))))

    @property
    def held_weight(self) -> float:
        return float(self._costs[self._held, 0].sum(dtype=float)) or 1.0

    def held_out(self) -> tuple[float, float]:
        """The held-out loss, and the variance of the slopes for each unit of their curvature."""
        rows, first = self._held, self._held.start * len(self._width)
        losses = self._costs[rows] * self.loss.value(self.y[rows], self.margins[rows])
        slopes, curvatures = self._rows.slopes[first:], self._rows.curvatures[first:]
        return float(losses.sum()), float(slopes @ slopes / max(curvatures.sum(), 1e-30))

    def score(self) -> str:
        """The held-out score, as progress shows it."""
        rows = self._held
        y, f, costs = self.y[rows], self.margins[rows], self._costs[rows]
        if not costs.any():
            return ""
        if not self.loss.form.logistic:
            spread = np.vdot(costs, (y - np.vdot(costs, y) / costs.sum()) ** 2)
            return f"R² {1 - np.vdot(costs, (y - f) ** 2) / (spread or 1):.4f}"
        counted = costs.any(axis=0)
        y, f = y[:, counted], f[:, counted]
        right = (
            (y * f)[:, 0] > 0
            if y.shape[1] == 1
            else np.einsum("ij,ij->i", y, f == f.max(1)[:, None]) > 0
        )
        return f"accuracy {np.average(right, weights=costs[:, 0]):.4f}"


def _searched_targets(labels: np.ndarray, targets: BinnedTargets) -> tuple[np.ndarray, np.ndarray]:
    """Targets (rows, width), and 1 for each task that counts.

    More classes than one table holds are searched as so many random splits into two.
    """
    width = task_width(targets.n_tasks)
    counted = (np.arange(width) < targets.n_tasks).astype(np.float32)
    if targets.n_tasks <= width:
        return targets.by_table(labels)[0], counted
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (targets.n_tasks, width))
    return signs[labels.astype(np.intp)], counted
