"""The whole method as `step()` on a plain state: SVM sweeps, and between them the weights' moves."""

import numpy as np

from oocmkl.solvers.margins import SLICE_SECONDS
from oocmkl.solvers.protocols import IndefiniteKernelError
from oocmkl.solvers.spg import Spg
from oocmkl.solvers.state import Stage, State, WeightState
from oocmkl.solvers.svm import K, Reading, Svm

# Sleeping rows catch up each time the gap has fallen by this factor.
WAKE_FACTOR = K("WAKE", 10)

# Sweeps without a tenth off the gap, after which training gives up.
PATIENCE = 200

# Training stops a little inside the tolerance, which leaves room for rounding in the kernel.
SAFETY = 0.97


class Solver:
    def __init__(self, svm: Svm, spg: Spg, state: State, fixed_weights: bool) -> None:
        self.svm, self.spg, self.state, self.gram = svm, spg, state, svm.gram
        self.fixed_weights = fixed_weights
        self._tasks = [np.flatnonzero(self.gram.group_of == g) for g in range(len(state.weights))]
        for group, w in enumerate(state.weights):
            self.gram.set_weights(group, w.d)

    @property
    def finished(self) -> bool:
        return not self._live()

    def _live(self) -> list[tuple[int, WeightState]]:
        return [(group, w) for group, w in enumerate(self.state.weights) if not w.finished]

    def step(self) -> None:
        """A short piece of work. The state is whole afterwards, also if this is interrupted."""
        if self.svm.busy:
            self.svm.step()
        elif any(w.due for _, w in self._live()) and not self._unreviewed():
            self._begin_sweep()
        elif self._unreviewed():
            self._review(*self._unreviewed()[0])
        else:
            self._conclude()

    def _unreviewed(self) -> list[tuple[int, WeightState]]:
        return [(g, w) for g, w in self._live() if not w.due and w.stage != Stage.RESTING]

    def _begin_sweep(self) -> None:
        live, svm = self._live(), self.state.svm
        due = [(group, w) for group, w in live if w.due]
        gap = max(min(w.gap, 1.0) if np.isfinite(w.gap) else 0.0 for _, w in due)
        if svm.stale and gap * WAKE_FACTOR <= max(w.gap_at_waking for _, w in due):
            self.svm.margins.wake()
            return
        if not svm.stale:
            for _, w in live:
                w.gap_at_waking = w.gap if np.isfinite(w.gap) else 1.0
        wanted = {int(t): self.spg.wanted_gap(w) for group, w in due for t in self._tasks[group]}
        self.svm.begin_sweep(wanted, gap, [int(t) for group, _ in live for t in self._tasks[group]])
        for _, w in due:
            w.due = False

    def _conclude(self) -> None:
        """Every group looks converged to the awake rows: let the others confirm it."""
        if self.state.svm.stale:
            self.svm.margins.wake()
        for _, w in self._live():
            w.stage = Stage.SOLVING

    def _review(self, group: int, w: WeightState) -> None:
        """After a sweep: decide whether the group stops, moves its weights or sweeps again."""
        if w.q_cursor >= 0 and self._extend_q(group, w):
            return
        readings = [self.svm.read(task) for task in self._tasks[group]]
        reading = Reading(*map(sum, zip(*readings, strict=True)))
        before = w.__dict__.copy()
        try:
            self._decide(group, w, reading)
        except BaseException:  # A regularizer may evaluate kernels, and so be interrupted.
            w.__dict__.update(before)
            raise
        if w.d is not before["d"]:
            self.gram.set_weights(group, w.d)
            if not self.gram.keeps_each:
                self.svm.margins.recompute(self._tasks[group])

    def _decide(self, group: int, w: WeightState, reading: Reading) -> None:
        spg, svm, d, tasks = self.spg, self.state.svm, w.d, self._tasks[group]
        last_gap, enough = w.svm_gap, SAFETY * spg.tol
        if w.q_cursor < 0:
            spg.judge_trial(w, reading)
            self._watch_progress(w, tasks, last_gap)
        whole = svm.n_candidates[tasks].max() <= self.svm.limits.working_set
        out_of_patience = w.sweeps_since_best > PATIENCE
        if w.d is not d or (w.stage != Stage.SOLVING and not out_of_patience):
            w.due = True
            return
        if not (self.gram.keeps_each or self.fixed_weights or w.q_cursor >= 0):
            if spg.ready_to_move(w, whole) or w.svm_gap <= enough * w.scale or out_of_patience:
                w.q, w.q_cursor = np.zeros(len(d)), 0
            else:
                w.due = True
            return

        q = self._take_q(group, w)
        if self.fixed_weights:
            w.weights_gap = 0.0
        else:
            spg.measure(w, q, reading.linear)
        if w.gap <= enough or out_of_patience:
            if svm.stale:
                w.stage = Stage.RESTING
            elif w.gap > spg.tol:
                w.stage = Stage.STALLED
            elif self.fixed_weights or spg.is_final(w, q):
                w.stage = Stage.CONVERGED
            else:
                w.due = True
            return
        if w.weights_gap > K("WMIN", 0.3) * enough * w.scale and spg.ready_to_move(w, whole):
            spg.move(w, q)
        w.due = True

    def _watch_progress(self, w: WeightState, tasks: np.ndarray, last_gap: float) -> None:
        gap = w.gap if np.isfinite(w.gap) else w.svm_gap / w.scale
        w.sweeps_since_best += 1
        if gap < 0.9 * w.best_gap:
            w.best_gap, w.sweeps_since_best = gap, 0
        svm = self.state.svm
        if w.svm_gap == last_gap and not svm.n_candidates[tasks].max() == 0:  # Nothing moved.
            svm.caution[tasks] = np.maximum(svm.caution[tasks] / 4, 1e-9)

    def _take_q(self, group: int, w: WeightState) -> np.ndarray:
        if self.gram.keeps_each:
            q = self.gram.to_kernels(self.state.svm.energy[:, self._tasks[group]].sum(axis=1))
        else:
            q, w.q, w.q_cursor = (w.q if w.q_cursor >= 0 else 0 * w.d), w.q[:0], -1
        if self.spg.combine == "sum" and q.min() < -1e-2 * (np.abs(q).max() + w.scale):
            raise IndefiniteKernelError(
                "The kernel is not positive semi-definite.", int(q.argmin())
            )
        return q * w.allowed

    def _extend_q(self, group: int, w: WeightState) -> bool:
        """Add a strip of beta' dK beta / 2 to q, and say whether there was one left.

        By symmetry a strip of columns meets only the rows up to its end.
        """
        start = w.q_cursor
        for task in self._tasks[group]:
            support = np.flatnonzero(beta := self.state.svm.beta[task])
            if start < len(support):
                seconds = self.gram.cost * len(support) / self.svm.workers.threads
                width = max(
                    64,
                    min(int(SLICE_SECONDS / seconds), max(len(support) // 8, int(0.01 / seconds))),
                )
                rows, columns = support[: start + width], support[start : start + width]
                u = beta[rows] * np.where(np.arange(len(rows)) < start, 1.0, 0.5)
                w.q = w.q + self.gram.bilinear(task, rows, u, columns, beta[columns])
                w.q_cursor += len(columns)
                return True
            start -= len(support)
        return False
