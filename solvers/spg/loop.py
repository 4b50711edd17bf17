"""SPG-GMKL (Jain, Vishwanathan and Varma, KDD 2012): minimize W(d) + r(d) over d >= 0.

`Spg._advance` is the algorithm. W is never known exactly, but only between the inner solver's
bounds, so precision is tuned by those and needs no schedule. The loop is a step function and not a
generator, so that its state can be saved between any two steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.certificate import MOST_ROUNDING, Verdict, verdict
from oocmkl.solvers.protocols import Bounds, Goal, InnerSolver
from oocmkl.solvers.regularizers import LpNorm, Regularizer
from oocmkl.solvers.spg import line_search, selection, steps
from oocmkl.solvers.spg.state import Stage, WeightState

# From this p up, weights do not end near enough to zero to trouble the logarithmic step.
SMOOTH_P = 1.05

# The weights move once the inner gap is below theirs times a factor. The logarithmic step forgives
# almost any gradient, but an inexact one leads a problem that is not convex to another optimum.
VERY_INEXACT, INEXACT, CAREFUL = 1000.0, 4.0, 0.5

# The inner solver aims at this share of the weights' gap, and at least this share of the tolerance.
AIM, LEAST_AIM = 0.05, 0.3

# Before a gradient that is far dearer than a solve, the inner gap is within so many tolerances.
FULLY = 3.0

# Training aims a little inside the tolerance, which is usually room enough for the rounding.
SAFETY = 0.97

# Where precision is expensive so is a move of the weights, and their gap may take this share.
SETTLED = 0.6

# A move raises the inner gap to about this times the root of the weights' gap. Below the inner gap
# that costs nothing, and the weights then go on until their gap is this share of the tolerance.
UPSET, FREE_SETTLED = 5.0, 0.25

# Approximate bounds serve to the end while their noise takes at most this share of the tolerance.
# Otherwise they are certified once the gap is within so many times that noise.
MOST_NOISE, NOISE_FACTOR = 0.6, 3


@dataclass(frozen=True)
class Method:
    """The parts of SPG that the published comparison turns off. With none it is plain PGD."""

    spectral: bool = True
    nonmonotone: bool = True
    precision_tuning: bool = True
    accelerated: bool = False  # our own steps for convex problems, in place of the published one


class Spg:
    """Call `step` until it is `finished`. The result is in `weights`, which has one state a group.

    The inner solver must begin at those weights. If `fixed`, they are known to be the best.
    It is asked for a Hessian only after `newton_from` solves. In regression, `variances` has that
    of each group's targets.
    """

    def __init__(
        self,
        inner: InnerSolver,
        regularizer: Regularizer,
        weights: Sequence[WeightState],
        tol: float,
        method: Method,
        max_kernels: int | None = None,
        fixed: bool = False,
        newton_from: float = 0,
        variances: Sequence[float] | None = None,
    ) -> None:
        self.inner, self.weights, self.tol = inner, weights, tol
        self.regularizers = [regularizer._for_variance(v) for v in variances or [1] * len(weights)]
        self.method, self.max_kernels, self.fixed = method, max_kernels, fixed
        self.newton_from = newton_from
        window = line_search.WINDOW if method.nonmonotone else 1
        self._search = line_search.LineSearch(tol, inner.convex, window)
        self._inner_d = [w.d for w in weights]

    @property
    def finished(self) -> bool:
        return all(w.finished for w in self.weights)

    def step(self) -> None:
        """A short piece of work. The state is whole afterwards, also if this is interrupted."""
        for group, w in enumerate(self.weights):
            if not w.finished and self.inner.ready(group):
                before = vars(w).copy()
                try:
                    return self._advance(group, w)
                except BaseException:  # A decision may evaluate kernels, and so be interrupted.
                    vars(w).update(before)
                    raise
        self.inner.step()

    def _advance(self, group: int, w: WeightState) -> None:
        """One decision for a group whose inner solver has done what it was asked."""
        inner, bounds, r = self.inner, self.inner.bounds(group), self.regularizers[group]

        # The non-monotone line search. A new trial, or one that the bounds leave open, needs work.
        if not (bounds.repeated or self._accepts(w, r, bounds)):
            return self.refine(group)

        # Precision tuning: a gradient that costs a pass waits until it can be used.
        enough = self._enough(group, w)
        if inner.costly_gradient and not (bounds.repeated or self._can_use_q(group, w, enough)):
            return self.refine(group)
        if (q := w.d if self.fixed else inner.gradient(group)) is None:
            return
        q = q * w.allowed
        w.weights_gap = self._weights_gap(w, r, q, bounds)

        # The spectral step and its one projection, if the inner gap is small enough to trust q.
        if w.gap > enough and not w.giving_up:
            if self._unsettled(group, w) and self._precise(group, w):
                line_search.begin(w, self._projected_step(group, w, q))
            return self.refine(group)

        # The stopping test, on bounds that hold for the whole problem.
        if not inner.certify(group):
            w.stage = Stage.SOLVING
        elif w.gap <= self.tol and not self.fixed and self._reselect(w, r, q, bounds):
            self.refine(group)
        else:
            self._conclude(group, w)

    def _conclude(self, group: int, w: WeightState) -> None:
        """End the group's training, unless its gap must make room for the rounding."""
        w.rounding = self.inner.rounding(group) / w.scale
        outcome = verdict(w.gap + w.rounding, w.rounding, self.tol)
        if outcome == Verdict.CONTINUE and np.isfinite(w.gap) and not w.giving_up:
            self.refine(group)
        else:
            w.stage = Stage.CONVERGED if outcome == Verdict.CONVERGED else Stage.STALLED

    def refine(self, group: int) -> None:
        """Ask the inner solver for a better solution at the group's present weights."""
        w, target = self.weights[group], self.tol / 20
        if w.d is not self._inner_d[group]:
            self.inner.set_weights(group, w.d)
            self._inner_d[group] = w.d
        if self._solves_fully(group):
            target = LEAST_AIM * self._room(w)
        elif self.method.precision_tuning:
            known = w.weights_gap / w.scale if np.isfinite(w.weights_gap) else 1.0
            target = min(max(AIM * known, LEAST_AIM * self._room(w)), AIM)
        self.inner.refine(group, Goal(target, w.gap, w.idle))

    def _accepts(self, w: WeightState, r: Regularizer, bounds: Bounds) -> bool:
        """Take in new bounds, and say whether the line search keeps the weights they are for."""
        d, penalty = w.d, r.value(w.d)
        lower = bounds.lower + penalty
        w.inner_gap, w.objective = bounds.gap, lower + bounds.gap
        w.scale = max(abs(w.objective - penalty * (not r._never_negative)), 1e-300)
        self._search.judge(w, lower)
        w.watch_progress()
        return w.d is d and (w.stage == Stage.SOLVING or w.giving_up)

    def _projected_step(self, group: int, w: WeightState, q: np.ndarray) -> steps.Step:
        r, method = self.regularizers[group], self.method
        if self._smooth_norm and q.max() > 0:
            return steps.logarithmic(w, q, self._smooth_norm)
        newton = method.accelerated and r._curvature is not None and w.solves >= self.newton_from
        if newton and (hessian := self.inner.hessian(group)) is not None:
            return steps.newton(w, q, r, hessian)
        metric = self.inner.metric(group) if method.accelerated else 1.0
        return steps.spectral(w, q, r, self.inner.convex, method.spectral, metric)

    @property
    def _smooth_norm(self) -> LpNorm | None:
        """The regularizer, if the logarithmic step applies."""
        r, allowed = self.regularizers[0], self.method.accelerated and self.inner.convex
        return r if allowed and isinstance(r, LpNorm) and SMOOTH_P <= r.p < np.inf else None

    def _precise(self, group: int, w: WeightState) -> bool:
        """Whether the inner problem is solved well enough for q to be worth following."""
        if not self.method.precision_tuning:
            return w.inner_gap <= self.tol / 10 * w.scale
        if self.inner.cheap_precision(group) or not self.inner.convex:
            return w.inner_gap <= CAREFUL * w.weights_gap
        return w.inner_gap <= (VERY_INEXACT if self._smooth_norm else INEXACT) * w.weights_gap

    def _solves_fully(self, group: int) -> bool:
        """Whether a gradient costs so much more than precision that none may be wasted."""
        inner, method = self.inner, self.method
        dear = inner.costly_gradient and inner.convex and not self.fixed
        return (
            dear and method.accelerated and method.precision_tuning and inner.cheap_precision(group)
        )

    def _can_use_q(self, group: int, w: WeightState, enough: float) -> bool:
        """Whether a gradient could now move the weights, or end the training."""
        ending = self.fixed or w.giving_up or w.inner_gap <= enough * w.scale
        if self._solves_fully(group) and w.inner_gap > FULLY * self.tol * w.scale:
            return ending
        return ending or self._precise(group, w)

    def _unsettled(self, group: int, w: WeightState) -> bool:
        share = LEAST_AIM if self.inner.cheap_precision(group) else SETTLED
        if self._smooth_norm and UPSET**2 * w.weights_gap * w.scale < w.inner_gap**2:
            share = FREE_SETTLED
        return w.weights_gap > share * SAFETY * self._room(w) * w.scale

    def _room(self, w: WeightState) -> float:
        """The tolerance, less the share that rounding takes."""
        return self.tol - min(w.rounding, MOST_ROUNDING * self.tol)

    def _enough(self, group: int, w: WeightState) -> float:
        """The relative gap at which the present bounds should be certified."""
        tol, noise = self._room(w), self.inner.noise(group) / w.scale
        return SAFETY * tol - noise if noise <= MOST_NOISE * tol else tol + NOISE_FACTOR * noise

    def _duality_gap(
        self, w: WeightState, r: Regularizer, q: np.ndarray, bounds: Bounds
    ) -> float | None:
        """The weights' part of the duality gap, or None unless W and the regularizer are convex."""
        return r._duality_gap(w.d, q, bounds.linear) if self.inner.convex else None

    def _weights_gap(self, w: WeightState, r: Regularizer, q: np.ndarray, bounds: Bounds) -> float:
        gap = 0.0 if self.fixed else self._duality_gap(w, r, q, bounds)
        if gap is None:  # Only stationarity can be had.
            gap = w.d @ np.abs(r._slope(w.d, q))
        return max(float(gap), 0.0)

    def _reselect(self, w: WeightState, r: Regularizer, q: np.ndarray, bounds: Bounds) -> bool:
        if selection.drop_kernels(w, self.max_kernels):
            return True
        proved = self._duality_gap(w, r, q, bounds) is not None
        return not proved and selection.probe_zeros(w, q, r, self.tol)
