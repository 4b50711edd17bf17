"""The whole method as `step()` on a plain state: SVM sweeps, with the weights' moves between."""

from functools import partial

import numpy as np

from oocmkl.solvers.dual import curvature, gradient
from oocmkl.solvers.dual.svm import Bounds, Svm
from oocmkl.solvers.protocols import IndefiniteKernelError
from oocmkl.solvers.spg.loop import LEAST_AIM, Spg
from oocmkl.solvers.state import Stage, State, WeightState

# Sleeping rows catch up each time the gap has fallen by this factor.
WAKE_FACTOR = 10

# They also do when new weights change beta'K beta by this share, or after so many idle sweeps.
# The objective leaves them out, and would otherwise lead the weights astray.
WAKE_CHANGE, WAKE_SWEEPS = 0.3, 10

# Sweeps without a tenth off the gap, after which training gives up.
PATIENCE = 200

# Training stops a little inside the tolerance, which leaves room for rounding in the kernel.
SAFETY = 0.97

# With several working sets a move of the weights costs sweeps, so their gap may take this share.
SETTLED = 0.6

# Rough margins serve to the end while their errors take at most this share of the tolerance.
# Otherwise exact ones take over, once the gap is within so many times those errors.
MOST_NOISE, NOISE_FACTOR = 0.6, 3


class Solver:
    """Each group of tasks has its own weights and line search. All share the kernel passes."""

    def __init__(self, svm: Svm, spg: Spg, state: State, fixed_weights: bool) -> None:
        self.svm, self.spg, self.state, self.gram = svm, spg, state, svm.gram
        self.fixed_weights = fixed_weights
        self._tasks = [np.flatnonzero(self.gram.group_of == g) for g in range(len(state.weights))]
        for group, w in enumerate(state.weights):
            self.gram.set_weights(group, w.d)

    def _live(self) -> list[tuple[int, WeightState]]:
        return [(group, w) for group, w in enumerate(self.state.weights) if not w.finished]

    def step(self) -> None:
        """A short piece of work. The state is whole afterwards, also if this is interrupted."""
        waiting = [(group, w) for group, w in self._live() if w.stage != Stage.RESTING]
        if self.svm.busy:
            self.svm.step()
        elif unreviewed := [(group, w) for group, w in waiting if not w.due]:
            self._review(*unreviewed[0])
        elif waiting:
            self._begin_sweep(waiting)
        else:  # Every group looks converged to the awake rows: let the others confirm it.
            if self.state.svm.stale:
                self.svm.margins.wake()
            elif self.state.svm.rough:
                self.svm.margins.make_exact()
            for _, w in self._live():
                w.stage = Stage.SOLVING

    def _begin_sweep(self, due: list[tuple[int, WeightState]]) -> None:
        live, stale = self._live(), self.state.svm.stale
        gap = max(min(w.gap, 1.0) if np.isfinite(w.gap) else 0.0 for _, w in due)
        idle = any(w.sweeps_since_best % WAKE_SWEEPS == WAKE_SWEEPS - 1 for _, w in due)
        if stale and (idle or gap * WAKE_FACTOR <= max(w.gap_at_waking for _, w in due)):
            self.svm.margins.wake()
            return
        if not stale:
            for _, w in live:
                w.gap_at_waking = w.gap if np.isfinite(w.gap) else 1.0
        wanted = {int(t): self.spg.wanted_gap(w) for group, w in due for t in self._tasks[group]}
        self.svm.begin_sweep(wanted, gap, [int(t) for group, _ in live for t in self._tasks[group]])
        for _, w in due:
            w.due = False

    def _review(self, group: int, w: WeightState) -> None:
        tasks = self._tasks[group]
        if w.q_cursor >= 0 and gradient.extend(self.svm, tasks, w):
            return
        reading = Bounds(*map(sum, zip(*map(self.svm.read, tasks.tolist()), strict=True)))
        before = vars(w).copy()
        try:
            self._decide(w, tasks, reading)
        except BaseException:  # A decision may evaluate kernels, and so be interrupted.
            vars(w).update(before)
            raise
        if w.d is not before["d"]:
            self.gram.set_weights(group, w.d)
            if not self.gram.keeps_each:
                self.svm.margins.recompute(tasks)
            elif self.state.svm.stale:
                energy = sum(map(self.svm.energy, tasks.tolist()))
                if abs(energy - reading.energy) > WAKE_CHANGE * reading.energy:
                    self.svm.margins.wake()

    def _decide(self, w: WeightState, tasks: np.ndarray, reading: Bounds) -> None:
        """After a sweep: stop, move the weights, or sweep again."""
        spg, d = self.spg, w.d
        if w.q_cursor < 0:
            spg.judge_trial(w, reading)
            self._watch_progress(w)
        giving_up, whole = w.sweeps_since_best > PATIENCE, self.svm.is_whole(tasks)
        if w.d is not d or (w.stage != Stage.SOLVING and not giving_up):
            w.due = True
            return
        enough = self._enough(tasks, w, reading)
        if not (self.gram.keeps_each or self.fixed_weights or w.q_cursor >= 0):
            # Here q takes a pass of its own, so it waits until it can be used.
            if not (spg.ready_to_move(w, whole) or w.svm_gap <= enough * w.scale or giving_up):
                w.due = True
            elif self.state.svm.stale:  # An objective without the sleepers is one no step can beat.
                self.svm.margins.wake()
            else:
                gradient.begin(w)
            return

        if self.fixed_weights:
            q, w.weights_gap = d, 0.0
        else:
            spg.measure(w, q := self._take_q(w, tasks), reading.linear)
        if w.gap > enough and not giving_up:
            settled = (LEAST_AIM if whole else SETTLED) * SAFETY * spg.tol
            if w.weights_gap > settled * w.scale and spg.ready_to_move(w, whole):
                spg.move(w, q, partial(curvature.hessian, self.svm, tasks, d))
            w.due = True
        elif self.state.svm.stale or self.state.svm.rough:
            w.stage = Stage.RESTING
        elif w.gap > spg.tol:
            w.stage = Stage.STALLED
        elif self.fixed_weights or spg.is_final(w, q):
            w.stage = Stage.CONVERGED
        else:
            w.due = True

    def _enough(self, tasks: np.ndarray, w: WeightState, reading: Bounds) -> float:
        """The relative gap at which the margins in hand have done their work."""
        tol = self.spg.tol
        if not self.state.svm.rough:
            return SAFETY * tol
        # An error in a free support vector's margin adds its size, times half its cost on average.
        noise = self.svm.margins.error(tasks) * reading.free_cost / 2 / w.scale
        return SAFETY * tol - noise if noise <= MOST_NOISE * tol else tol + NOISE_FACTOR * noise

    def _watch_progress(self, w: WeightState) -> None:
        gap = w.gap if np.isfinite(w.gap) else w.svm_gap / w.scale
        w.sweeps_since_best += 1
        if gap < 0.9 * w.best_gap:
            w.best_gap, w.sweeps_since_best = gap, 0

    def _take_q(self, w: WeightState, tasks: np.ndarray) -> np.ndarray:
        q = gradient.take(self.svm, tasks, w)
        if self.spg.combine == "sum" and q.min() < -(np.abs(q).max() + w.scale) / 100:
            raise IndefiniteKernelError("A kernel is not positive semi-definite.", int(q.argmin()))
        return q * w.allowed
