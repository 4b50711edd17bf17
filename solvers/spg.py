"""Spectral projected gradient on the kernel weights, around an SVM that is never quite solved.

The SVM's primal value bounds the objective from above and its dual value from below. A trial is
accepted when the upper bound passes the non-monotone test, rejected when the lower bound fails it,
and otherwise solved further. That is precision tuning with no schedule to guess.
"""

from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.norms import conjugate, norm
from oocmkl.solvers.regularizers import LpNorm, Regularizer
from oocmkl.solvers.state import Stage, WeightState
from oocmkl.solvers.svm import K, Reading

# The share of the promised descent that a trial must deliver.
ARMIJO = 1e-4

# Accepted objectives among which a trial need only beat the worst.
WINDOW = int(K("WINDOW", 10))

# Below this fraction of a step the bounds cannot tell a trial from its anchor.
LEAST_FRACTION = 1e-3

# The weights move once the SVM's gap is below theirs times this. A sum forgives a rough gradient;
# a product would be led to another local optimum.
ROUGHNESS = {"sum": K("RS", 1000), "product": K("RP", 0.5)}

# A product's steps are scaled by d + this share of its mean, which lets zeros rise again.
SCALE_FLOOR = 0.05


@dataclass(frozen=True)
class Method:
    """The parts of SPG that the published comparison turns off. With none it is plain PGD."""

    spectral: bool = True
    nonmonotone: bool = True
    precision_tuning: bool = True
    logarithmic: bool = False  # not published: see `_logarithmic_target`


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, 1e-30 * values.max() + 1e-300))


def _logarithmic_target(w: WeightState, q: np.ndarray, r: LpNorm) -> np.ndarray:
    """The spectral step in log d, for a smooth norm, where no weight is zero at the optimum.

    There q_k is proportional to d_k^(p-1). The secant says how q_k falls as d_k rises, as
    d_k^-a, and the step solves that model. At a = 2 it is the update of Kloft et al.
    """
    log_d, log_q, elasticity = _log(w.d), _log(q), K("A0", 0.7)
    if len(w.anchor_gradient):
        share = np.minimum(w.d, w.anchor) ** r.p + 1e-300
        share /= share.sum()
        moved, turned = log_d - _log(w.anchor), log_q - _log(-w.anchor_gradient)
        moved -= share @ moved
        secant = -(share @ (moved * turned)) / (share @ moved**2 + 1e-300)
        elasticity = float(np.clip(secant, w.step / K("AF", 4), 2))
    w.step = elasticity
    # A weight that starts at zero could never rise.
    log_d = np.maximum(log_d, log_d.max() - 30)
    log_d += (log_q - (r.p - 1) * log_d) / (r.p - 1 + elasticity)
    target = np.exp(log_d - log_d[w.allowed].max()) * w.allowed
    size = 1.0
    if r.lam is not None:  # lam |d| = |q|, in the conjugate norm, at the optimum.
        best = norm(np.maximum(q, 0), conjugate(r.p)) / r.lam
        size = np.sqrt(best * (norm(w.d, r.p) or best))
    return target * (size / norm(target, r.p))


@dataclass(frozen=True)
class Spg:
    regularizer: Regularizer
    combine: str
    tol: float
    method: Method = Method()
    most_kernels: int | None = None

    def judge_trial(self, w: WeightState, reading: Reading) -> None:
        """Take in the SVM's standing at w.d. A trial is accepted, withdrawn or left open."""
        penalty = self.regularizer.value(w.d)
        lower = reading.dual + penalty
        w.svm_gap, w.objective = reading.gap, lower + reading.gap
        w.scale = max(w.objective - (0 if self.regularizer._never_negative else penalty), 1e-300)
        resolved = w.svm_gap < 0.01 * self.tol * w.scale
        if w.stage == Stage.SEARCHING:
            bar = w.history.max() - ARMIJO * w.fraction * w.descent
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
        promised = w.fraction * w.descent
        excess = max(value - w.history[-1], 0)
        return w.fraction * float(np.clip(promised / (2 * (promised + excess)), 0.2, 0.5))

    def _try(self, w: WeightState, fraction: float) -> None:
        w.fraction, w.d = fraction, np.maximum(w.anchor + fraction * w.direction, 0)
        w.solves += 1

    def wanted_gap(self, w: WeightState) -> float:
        """The relative gap that the SVM's next sweep should aim at."""
        if not self.method.precision_tuning:
            return self.tol / 20
        if not np.isfinite(w.weights_gap):
            return 0.05
        wanted = max(K("WG", 0.05) * w.weights_gap / w.scale, self.tol * K("WT", 0.3))
        return min(wanted, 0.05)

    def ready_to_move(self, w: WeightState, whole: bool) -> bool:
        """Whether the SVM is solved well enough for q to be worth following.

        `whole` says that one working set holds all that matters, so that precision is cheap.
        """
        if not self.method.precision_tuning:
            return w.svm_gap <= self.tol / 10 * w.scale
        roughness = min(ROUGHNESS[self.combine], K("RW", 0.5) if whole else np.inf)
        return w.svm_gap <= roughness * w.weights_gap

    def measure(self, w: WeightState, q: np.ndarray, linear: float) -> None:
        """Set the weights' part of the gap, from q = -dW/dd."""
        gap = None if self.combine == "product" else self.regularizer._duality_gap(w.d, q, linear)
        if gap is None:
            gap = w.d @ np.abs(self.regularizer._slope(w.d, q))
        w.weights_gap = max(float(gap), 0.0)

    def move(self, w: WeightState, q: np.ndarray) -> None:
        """One iteration: a spectral step along the gradient, and one projection."""
        r = self.regularizer
        smooth_norm = isinstance(r, LpNorm) and K("LP", 1.05) <= r.p < np.inf
        if self.method.logarithmic and self.combine == "sum" and smooth_norm and q.max() > 0:
            assert isinstance(r, LpNorm)
            target = _logarithmic_target(w, q, r)
            w.anchor, w.anchor_gradient, w.direction = w.d, -q, target - w.d
            w.descent = max(q @ w.direction + r.value(w.d) - r.value(target), 1e-300)
            w.stage = Stage.SEARCHING
            self._try(w, 1.0)
            return
        gradient = (self.regularizer.gradient(w.d) - q) * w.allowed
        metric = w.d + SCALE_FLOOR * (w.d.mean() or 1) if self.combine == "product" else 1.0
        w.step = self._step_length(w, gradient, q, metric)
        steps = w.step * metric
        target = self.regularizer.project((w.d - steps * gradient) * w.allowed, steps) * w.allowed
        w.anchor, w.anchor_gradient, w.direction = w.d, gradient, target - w.d
        w.descent = float((w.direction / steps) @ w.direction) + 1e-300
        w.stage = Stage.SEARCHING
        self._try(w, 1.0 if target.any() or self.combine == "sum" else 0.5)

    def _step_length(
        self, w: WeightState, gradient: np.ndarray, q: np.ndarray, metric: np.ndarray | float
    ) -> float:
        if not len(w.anchor_gradient):
            steepest = max(np.abs(gradient).max(), np.abs(q).max()) or 1.0
            return float(
                (0.5 if self.combine == "product" else K("S0", 1) * w.d.max() or 1) / steepest
            )
        if not self.method.spectral:
            return w.step
        moved, turned = w.d - w.anchor, gradient - w.anchor_gradient
        length, curvature = (moved / metric) @ moved, moved @ turned
        step = length / curvature if curvature > 0 else np.inf
        return float(
            np.clip(
                step,
                w.step * 1e-3,
                w.step
                * (K("GP", 4) if self.combine == "product" or curvature <= 0 else K("GS", 100)),
            )
        )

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
        w.d, w.history, w.anchor_gradient = w.d * w.allowed, w.history[:0], w.d[:0]
        w.solves, w.stage, w.best_gap = w.solves + 1, Stage.SOLVING, np.inf
        return True

    def _probe_zeros(self, w: WeightState, q: np.ndarray) -> bool:
        """Stationarity is blind to weights at zero, and W may have a kink there: try raising them."""
        if w.probed or (self.combine == "sum" and self.regularizer.conjugate(q) is not None):
            return False
        slope, rise = (
            self.regularizer._slope(w.d, q),
            2 * SCALE_FLOOR * (w.d.mean() or 1 / len(w.d)),
        )
        lift = rise * (w.allowed & (w.d < rise / 10) & (slope < 0))
        if -(slope @ lift) <= self.tol * w.scale:
            return False
        target = self.regularizer.project(w.d + lift, 1e-12 * rise) * w.allowed
        w.anchor, w.anchor_gradient, w.direction = w.d, w.d[:0], target - w.d
        w.stage, w.probed = Stage.PROBING, True
        self._try(w, 1.0)
        return True
