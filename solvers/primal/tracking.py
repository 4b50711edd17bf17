"""The squared hinge's true Hessian on the sample, kept up to date as rows cross the margin.

Where many rows lie beyond the margin, no draw of the others serves for long: a few rows hold a
whole region in place, and each step changes which. Newton's method then needs under ten passes,
where an estimate needs dozens. Few rows cross in a step, so the next Hessian is cheap.
"""

import numpy as np

from oocmkl.solvers.primal.curvature import HessianResources
from oocmkl.solvers.primal.hessian import Hessian
from oocmkl.solvers.primal.protocols import Design
from oocmkl.solvers.primal.sampling import PROBE_ROWS
from oocmkl.solvers.primal.whitening import Whitening

# The first step is a long one, so rows this far beyond the margin count in the first Hessian.
FIRST_BAND = 0.05


def _inside(design: Design, task: int, a: np.ndarray, count: int, band: float) -> np.ndarray:
    """Which of the sample's first rows are less than `band` beyond the margin."""
    margins = design.sampled_targets(task, count)[0] * design.sampled_margins(a[None], count)[0]
    # The nearest row always counts, or nothing might hold the intercept.
    return margins <= max(1 + band, margins.min())


def share_inside(design: Design, task: int, a: np.ndarray) -> float:
    """The share of the rows that are inside the margin or near it, at the coefficients `a`."""
    return float(_inside(design, task, a, min(PROBE_ROWS, design.n_sampled), FIRST_BAND).mean())


class TrackingHessian(Hessian):
    # A row is added and removed in different batches, so its features must hardly depend on the
    # batch.
    NEGLIGIBLE = 5e-4

    def __init__(
        self,
        design: Design,
        whitening: Whitening,
        task: int,
        a: np.ndarray,
        d: np.ndarray,
        resources: HessianResources,
    ) -> None:
        """The Hessian at the coefficients `a`."""
        self._design, self._task = design, task
        self._inside = _inside(design, task, a, design.n_sampled, FIRST_BAND)
        super().__init__(design, whitening, self._weighted(self._inside), d, resources)

    def _weighted(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, costs = np.flatnonzero(mask), self._design.sampled_targets(self._task, len(mask))[1]
        return rows, self._design.loss.form.scale * costs[rows] / len(mask)

    def move(self, a: np.ndarray, d: np.ndarray) -> None:
        """Become the Hessian at other coefficients. If interrupted, it is of no more use."""
        before, now = self._inside, _inside(self._design, self._task, a, len(self._inside), 0.0)
        self._sampled.add(*self._weighted(now & ~before))
        self._sampled.add(*self._weighted(before & ~now), sign=-1)
        self._inside = now
        self._changed()
        # The rounding left by subtracted rows can make the matrix indefinite.
        if not self._factored(np.repeat(d, self._design.sizes), 0.0):
            self._sampled.clear()
            self._sampled.add(*self._weighted(now))
            self._changed()

    def correct(self, n_rows: int, steps: np.ndarray, changes: np.ndarray, damping: float) -> None:
        """As `Hessian.correct`, with damping only for the rows outside the sample."""
        super().correct(n_rows, steps, changes, damping * max(0, 1 - len(self._inside) / n_rows))
