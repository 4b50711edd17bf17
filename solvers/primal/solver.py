"""A proximal quasi-Newton method for sum |w_k|^2 / (2 d_k) + sum of cost times loss + r(d).

A pass over the rows measures a point: its objective, its gradient and its duality gap. SPG then
solves the problem's quadratic model about the best point, and the next pass measures that solution.
The first stages do the same on growing samples of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oocmkl.solvers.primal import sums as totals
from oocmkl.solvers.primal.hessian import PROBE_ROWS, Hessian, Resources, curvatures
from oocmkl.solvers.primal.protocols import Design
from oocmkl.solvers.primal.quadratic import QuadraticModel
from oocmkl.solvers.primal.state import GroupState, PrimalState
from oocmkl.solvers.primal.whitening import Whitening
from oocmkl.solvers.protocols import Goal
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.solvers.spg.loop import SAFETY, Method, Spg
from oocmkl.solvers.spg.state import WeightState

# Steps whose changes in the gradient correct a Hessian.
MEMORY = 12

# The model is solved to this share of the gap, within these bounds; the lower is a share of `tol`.
MODEL_SHARE, TIGHTEST_MODEL, LOOSEST_MODEL = 0.05, 0.3, 0.01

# A step of SPG on the model reads no rows, but a model is not worth more than so many.
MOST_MODEL_STEPS = 200

# A sample is left for the next once a step promises less than this share of the objective.
STAGE_GAIN = 0.01

# Hessians are sampled again once this share of the curvature has moved to other rows, if the passes
# since the last ones have cost this share of them. Their first estimate may move at once.
DRIFT, HESSIAN_RENT = 0.25, 0.5

# Passes without a tenth off the gap, after which training gives up.
PATIENCE = 40


@dataclass(frozen=True)
class Goals:
    regularizer: Regularizer
    tol: float
    method: Method
    fixed: bool  # the weights stay as they start
    stages: Sequence[int]  # the rows in each
    hessian_cost: float  # of one task's, in rows of a pass


class PrimalSolver:
    """Call `step` until it is `finished`. Group g has the tasks `tasks[g]`."""

    def __init__(
        self,
        design: Design,
        whitening: Whitening,
        state: PrimalState,
        tasks: Sequence[np.ndarray],
        goals: Goals,
        resources: Resources,
    ) -> None:
        self.design, self.whitening, self.state, self.tasks = design, whitening, state, tasks
        self.goals, self.resources = goals, resources
        self._hessians: dict[int, tuple[np.ndarray, list[Hessian]]] = {}
        self._on_trial: np.ndarray | None = None

    @property
    def _last_stage(self) -> bool:
        return self.state.stage == len(self.goals.stages) - 1

    @property
    def _rows(self) -> int:
        return self.goals.stages[self.state.stage]

    @property
    def finished(self) -> bool:
        return self._last_stage and all(group.done for group in self.state.groups)

    def step(self) -> None:
        """One piece of work. If interrupted, it has changed nothing."""
        state = self.state
        live = [g for g, group in enumerate(state.groups) if not group.done]
        if not live:
            state.groups = [self._for_next_stage(group) for group in state.groups]
            state.stage += 1
        elif waiting := [g for g in live if not state.groups[g].trial_w.size]:
            some = waiting[: self.resources.workers.threads]
            for g, group in zip(some, self.resources.workers.map(self._propose, some), strict=True):
                state.groups[g] = group
        else:
            self._measure(live)

    def _for_next_stage(self, group: GroupState) -> GroupState:
        start = GroupState.starting_at(group.trial_w, group.trial_d)
        return replace(start, hessian_w=group.hessian_w, hessian_age=group.hessian_age)

    def _measure(self, live: list[int]) -> None:
        """Go on with the pass, and at its end review each trial."""
        state, tasks = self.state, np.concatenate([self.tasks[g] for g in live])
        if self._on_trial is None:
            trials = np.vstack([state.groups[g].trial_w for g in live])
            self._on_trial = self.whitening.coefficients(trials)
        sums, done = self.design.advance(self._rows, state.done, tasks, self._on_trial)
        sums = sums + state.sums if state.done else sums
        if done < 1:
            state.sums, state.done = sums, done
            return
        parts = np.split(sums, np.cumsum([len(self.tasks[g]) for g in live])[:-1])
        reviewed = {g: self._review(state.groups[g], s) for g, s in zip(live, parts, strict=True)}
        state.groups = [reviewed.get(g, group) for g, group in enumerate(state.groups)]
        state.sums, state.done, self._on_trial = np.empty(0), 0.0, None
        state.passes += 1
        state.rows_passed += self._rows
        for g in live:
            if self._last_stage and state.groups[g].done:
                self._hessians.pop(g, None)

    def _certificate(self, w: np.ndarray, d: np.ndarray, sums: np.ndarray) -> tuple[float, float]:
        """The objective, and the relative gap."""
        r, dual = self.goals.regularizer, totals.feasible(self.design.loss, sums)
        q = self.whitening.squares(self.whitening.gradients(dual.product))
        primal = float(sums[:, totals.LOSS].sum()) + self.whitening.penalty(w, d)
        if self.goals.fixed:
            return primal, max(primal - dual.value + d @ q, 0) / (primal or 1)
        weights_gap = r._duality_gap(d, q, dual.value)
        if weights_gap is None:  # Only stationarity can be had.
            weights_gap = d @ np.abs(r._slope(d, q))
        gap = max(primal - dual.value + d @ q, 0) + max(weights_gap, 0)
        return primal + r.value(d), gap / (primal + r.value(d) * r._never_negative or 1)

    def _review(self, group: GroupState, sums: np.ndarray) -> GroupState:
        """Take in the measured trial. Even a rejected one shows the curvature along its step."""
        group, w, d = replace(group), group.trial_w, group.trial_d
        objective, gap = self._certificate(w, d, sums)
        products = np.column_stack([sums[:, : self.whitening.size], sums[:, totals.BETA]])
        gradient = -self.whitening.gradients(products)
        if group.gradient.size and np.isfinite(gradient).all():
            group.steps = np.array([*group.steps[1 - MEMORY :], w - group.w])
            group.changes = np.array([*group.changes[1 - MEMORY :], gradient - group.gradient])
        converged = self._last_stage and gap <= SAFETY * self.goals.tol
        rise = objective - group.objective
        if converged or rise <= 4 * np.finfo(self.design.dtype).eps * abs(objective):
            group.w, group.d, group.gradient = w, d, gradient
            group.objective, group.gap = objective, gap
            group.loss = float(sums[:, totals.LOSS].sum())
            group.step_size = min(1.0, 2 * group.step_size)
        elif not group.gradient.size:
            raise ValueError("The loss overflows. Rescale the targets, or lower C.")
        else:  # Half of what a parabola suggests, since the corrected model is shorter too.
            promised = 2 * group.step_size * max(group.promised, 0)
            group.step_size *= float(np.clip(promised / (promised + rise), 0.1, 0.7))
        group.idle += 1
        if group.gap < 0.9 * group.best_gap or -rise > self.goals.tol * abs(objective):
            group.best_gap, group.idle = min(group.gap, group.best_gap), 0
        group.hessian_age += self._rows
        group.done = self._last_stage and (converged or group.idle > PATIENCE)
        group.trial_w = np.empty(0)
        return group

    def _drift(self, g: int, group: GroupState) -> float:
        """The largest share of a task's curvature that has moved since its Hessian was sampled."""
        if self.design.loss.form.unbounded:
            return 0.0
        count, drifts = min(PROBE_ROWS, self.design.n_sampled), []
        points = (self.whitening.coefficients(w) for w in (group.hessian_w, group.w))
        for task, *pair in zip(self.tasks[g].tolist(), *points, strict=True):
            then, now = (curvatures(self.design, task, a, count) for a in pair)
            drifts.append(np.abs(then - now).sum() / np.maximum(then, now).sum())
        return float(max(drifts))

    def _hessians_at(self, g: int, w: np.ndarray) -> list[Hessian]:
        if g not in self._hessians or self._hessians[g][0] is not w:
            self._hessians.pop(g, None)
            pairs = zip(self.tasks[g].tolist(), self.whitening.coefficients(w), strict=True)
            made = [Hessian(self.design, self.whitening, *pair, self.resources) for pair in pairs]
            self._hessians[g] = w, made
        return self._hessians[g][1]

    def _propose(self, g: int) -> GroupState:
        """Solve the model about the best point, and put a step towards its solution on trial."""
        group, goals = replace(self.state.groups[g]), self.goals
        paid = group.hessian_age + self._rows >= HESSIAN_RENT * goals.hessian_cost
        if paid and group.hessian_w is not group.w and self._drift(g, group) > DRIFT:
            group.hessian_w, group.hessian_age = group.w, 0.0
            group.steps = group.changes = np.empty(0)
        hessians = self._hessians_at(g, group.hessian_w)
        for place, hessian in enumerate(hessians):
            pairs = (
                np.array([pair[place] for pair in own]) for own in (group.steps, group.changes)
            )
            hessian.correct(self._rows, *pairs)

        model = QuadraticModel(
            hessians, self.whitening, group.w, group.d, group.loss, group.gradient
        )
        tol = max(TIGHTEST_MODEL * goals.tol, min(MODEL_SHARE * group.gap, LOOSEST_MODEL))
        tol /= 1 + group.idle
        weights = WeightState(group.d, np.ones(len(group.d), bool))
        spg = Spg(model, goals.regularizer, [weights], tol, goals.method, fixed=goals.fixed)
        model.refine(0, Goal(tol / 2, np.inf, 0))
        for _ in range(MOST_MODEL_STEPS):
            spg.step()
            if spg.finished:
                break
        penalty = 0.0 if goals.fixed else goals.regularizer.value(model.d)
        group.promised = group.objective - model.value - penalty
        group.trial_w = group.w + group.step_size * (model.w - group.w)
        group.trial_d = group.d + group.step_size * (model.d - group.d)
        group.trial_w[:, :-1] *= np.repeat(group.trial_d > 0, self.whitening.sizes)
        small = group.promised <= STAGE_GAIN * abs(group.objective) or group.idle > MEMORY
        group.done = small and not self._last_stage
        return group
