"""Spectral projected gradient on the kernel weights, around an SVM that is never quite solved.

The SVM's primal value bounds the objective from above and its dual value from below. A trial is
accepted when the upper bound passes the non-monotone test, rejected when the lower bound fails it,
and otherwise solved further. That is precision tuning with no schedule to guess.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.dual import curvature
from oocmkl.solvers.dual.svm import Bounds
from oocmkl.solvers.regularizers import LpNorm, Regularizer
from oocmkl.solvers.spg import steps
from oocmkl.solvers.state import Stage, WeightState

# The share of the promised descent that a trial must deliver.
ARMIJO = 1e-4

# Accepted objectives among which a trial need only beat the worst.
WINDOW = 10

# A product may not rise above the best of those by more than this share: it could land in a worse
# valley and stay there.
MOST_RISE = 0.03

# Below this fraction of a step the bounds cannot tell a trial from its anchor.
LEAST_FRACTION = 1e-3

# From this p up, weights do not end near enough to zero to trouble the logarithmic step.
SMOOTH_P = 1.05

# The weights move once the SVM's gap is below theirs times a factor. The logarithmic step forgives
# almost any gradient. A product would be led to another local optimum by a rough one, and where
# one working set holds the whole problem, precision is cheap.
VERY_ROUGH, ROUGH, CAREFUL = 1000.0, 4.0, 0.5

# A sweep aims at this share of the weights' gap, and at no less than this share of the tolerance.
AIM, LEAST_AIM = 0.05, 0.3


@dataclass(frozen=True)
class Method:
    """The parts of SPG that the published comparison turns off. With none it is plain PGD."""

    spectral: bool = True
    nonmonotone: bool = True
    precision_tuning: bool = True
    accelerated: bool = False  # our own steps for sums, in place of the published one


@dataclass(frozen=True)
class Spg:
    regularizer: Regularizer
    combine: str
    tol: float
    method: Method
    most_kernels: int | None = None

    def judge_trial(self, w: WeightState, reading: Bounds) -> None:
        """Take in the SVM's standing at w.d. A trial is accepted, withdrawn or left open."""
        penalty = self.regularizer.value(w.d)
        lower = reading.dual + penalty
        w.svm_gap, w.objective = reading.gap, lower + reading.gap
        w.scale = max(w.objective - (0 if self.regularizer._never_negative else penalty), 1e-300)
        resolved = w.svm_gap < self.tol * w.scale / 100
        if w.stage == Stage.SEARCHING:
            bar = w.history.max()
            if self.combine == "product":
                bar = min(bar, w.history.min() + MOST_RISE * w.scale)
            bar -= ARMIJO * w.fraction * w.descent
            if w.objective <= bar or w.fraction < LEAST_FRACTION or (resolved and lower <= bar):
                self._accept(w)
            elif lower > bar:
                self._try(w, self._shorter(w, lower))
        elif w.stage == Stage.PROBING:
            bar = w.history[-1] - self.tol * w.scale / 2
            if w.objective <= bar:
                w.probed = False
                self._accept(w)
            elif lower > bar or resolved:
                self._try(w, 0.0)
                w.stage = Stage.SOLVING
        else:
            w.history = np.append(w.history[:-1], w.objective)

    def _accept(self, w: WeightState) -> None:
        w.history = np.append(w.history, w.objective)[-WINDOW if self.method.nonmonotone else -1 :]
        w.stage = Stage.SOLVING

    def _shorter(self, w: WeightState, value: float) -> float:
        """The minimum of a parabola through the anchor and the failed trial, within bounds."""
        promised, excess = w.fraction * w.descent, max(value - w.history[-1], 0)
        return w.fraction * float(np.clip(promised / (2 * (promised + excess)), 0.2, 0.5))

    def _try(self, w: WeightState, fraction: float) -> None:
        w.fraction, w.d = fraction, np.maximum(w.anchor + fraction * w.direction, 0)
        w.solves += 1

    @property
    def _smooth_norm(self) -> LpNorm | None:
        """The regularizer, if the logarithmic step applies."""
        r, allowed = self.regularizer, self.method.accelerated and self.combine == "sum"
        return r if allowed and isinstance(r, LpNorm) and SMOOTH_P <= r.p < np.inf else None

    def wanted_gap(self, w: WeightState) -> float:
        """The relative gap that the SVM's next sweep should aim at."""
        if not self.method.precision_tuning:
            return self.tol / 20
        known = w.weights_gap / w.scale if np.isfinite(w.weights_gap) else 1.0
        return min(max(AIM * known, LEAST_AIM * self.tol), AIM)

    def ready_to_move(self, w: WeightState, whole: bool) -> bool:
        """Whether the SVM is solved well enough for q to be worth following."""
        if not self.method.precision_tuning:
            return w.svm_gap <= self.tol / 10 * w.scale
        if whole or self.combine == "product":
            return w.svm_gap <= CAREFUL * w.weights_gap
        return w.svm_gap <= (VERY_ROUGH if self._smooth_norm else ROUGH) * w.weights_gap

    def measure(self, w: WeightState, q: np.ndarray, linear: float) -> None:
        """Set the weights' part of the gap, from q = -dW/dd."""
        gap = None if self.combine == "product" else self.regularizer._duality_gap(w.d, q, linear)
        if gap is None:
            gap = w.d @ np.abs(self.regularizer._slope(w.d, q))
        w.weights_gap = max(float(gap), 0.0)

    def move(self, w: WeightState, q: np.ndarray, hessian: Callable[[], np.ndarray | None]) -> None:
        """One iteration: choose a step, and put its end on trial."""
        r, method = self.regularizer, self.method
        if self._smooth_norm and q.max() > 0:
            step = steps.logarithmic(w, q, self._smooth_norm)
        elif method.accelerated and r._curvature is not None and (H := hessian()) is not None:
            step = curvature.newton(w, q, r, H)
        else:
            step = steps.spectral(w, q, r, self.combine == "product", method.spectral)
        w.anchor, w.anchor_gradient, w.direction = w.d, step.gradient, step.target - w.d
        w.step, w.descent, w.stage = step.length, max(step.descent, 1e-300), Stage.SEARCHING
        self._try(w, step.fraction)

    def is_final(self, w: WeightState, q: np.ndarray) -> bool:
        """At a point that meets the tolerance: accept it, or move to a new start and say no."""
        return not (self._drop_kernels(w) or self._probe_zeros(w, q))

    def _drop_kernels(self, w: WeightState) -> bool:
        """Backward elimination towards `most_kernels`: a third of the excess at a time."""
        used = int(np.count_nonzero(w.d))
        if self.most_kernels is None or used <= self.most_kernels:
            return False
        keep = self.most_kernels + 2 * (used - self.most_kernels) // 3
        w.allowed = np.zeros(len(w.d), bool)
        w.allowed[np.argsort(-w.d, kind="stable")[:keep]] = True
        w.d, w.history, w.anchor_gradient = w.d * w.allowed, w.history[:0], np.empty(0)
        w.solves, w.stage, w.best_gap = w.solves + 1, Stage.SOLVING, np.inf
        return True

    def _probe_zeros(self, w: WeightState, q: np.ndarray) -> bool:
        """Stationarity is blind to weights at zero, where W may have a kink: try raising them."""
        if w.probed or (self.combine == "sum" and self.regularizer.conjugate(q) is not None):
            return False
        slope = self.regularizer._slope(w.d, q)
        rise = 2 * steps.SCALE_FLOOR * (w.d.mean() or 1 / len(w.d))
        lift = rise * (w.allowed & (w.d < rise / 10) & (slope < 0))
        if -(slope @ lift) <= self.tol * w.scale:
            return False
        target = self.regularizer.project(w.d + lift, 1e-12 * rise) * w.allowed
        w.anchor, w.anchor_gradient, w.direction = w.d, np.empty(0), target - w.d
        w.stage, w.probed = Stage.PROBING, True
        self._try(w, 1.0)
        return True
