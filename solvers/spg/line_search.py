"""The non-monotone line search, on an objective that is known only between two bounds.

A trial is accepted when its upper bound passes the test, and rejected when its lower bound fails.
In between it stays open, and the inner problem is solved further.
"""

from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.spg.state import Stage, WeightState
from oocmkl.solvers.spg.steps import Step

# The share of the promised descent that a trial must deliver.
ARMIJO = 1e-4

# Accepted objectives among which a trial need only beat the worst.
WINDOW = 10

# Without convexity a trial may not rise above the best of those by more than this share: it could
# land in a worse valley and stay there.
MOST_RISE = 0.03

# Below this step size the bounds cannot tell a trial from the previous point.
LEAST_STEP_SIZE = 1e-3


def begin(w: WeightState, step: Step) -> None:
    if not len(w.previous):  # The best gap so far may have been the inner one alone.
        w.best_gap = np.inf
    w.previous, w.previous_gradient, w.direction = w.d, step.gradient, step.target - w.d
    w.spectral_length, w.descent = step.length, max(step.descent, 1e-300)
    w.stage = Stage.SEARCHING
    try_step(w, step.size)


def try_step(w: WeightState, size: float) -> None:
    w.step_size, w.d = size, np.maximum(w.previous + size * w.direction, 0)
    w.solves += 1


@dataclass(frozen=True)
class LineSearch:
    tol: float
    convex: bool
    window: int

    def judge(self, w: WeightState, lower: float) -> None:
        """With the objective between `lower` and `w.objective`: accept, backtrack or wait."""
        resolved = w.inner_gap < self.tol * w.scale / 100
        if w.stage == Stage.SEARCHING:
            bar = w.history.max()
            if not self.convex:
                bar = min(bar, w.history.min() + MOST_RISE * w.scale)
            bar -= ARMIJO * w.step_size * w.descent
            if w.objective <= bar or w.step_size < LEAST_STEP_SIZE or (resolved and lower <= bar):
                self._accept(w)
            elif lower > bar:
                try_step(w, _shorter(w, lower))
        elif w.stage == Stage.PROBING:  # A probe must gain half the tolerance, or is taken back.
            bar = w.history[-1] - self.tol * w.scale / 2
            if w.objective <= bar:
                w.probed = False
                self._accept(w)
            elif lower > bar or resolved:
                try_step(w, 0.0)
                w.stage = Stage.SOLVING
        else:
            w.history = np.append(w.history[:-1], w.objective)

    def _accept(self, w: WeightState) -> None:
        w.history, w.stage = np.append(w.history, w.objective)[-self.window :], Stage.SOLVING


def _shorter(w: WeightState, value: float) -> float:
    """The minimum of a parabola through the previous point and the failed trial, within bounds."""
    promised, excess = w.step_size * w.descent, max(value - w.history[-1], 0)
    return w.step_size * float(np.clip(promised / (2 * (promised + excess)), 0.2, 0.5))
