"""A proximal quasi-Newton method for sum |w_k|^2 / (2 d_k) + sum of cost times loss + r(d).

A pass over the rows measures a point: its objective, its gradient and its duality gap. SPG then
solves the problem's quadratic model about the best point, and the next pass measures that solution.
The first stages do the same on growing samples of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oocmkl.solvers.certificate import Verdict, verdict
from oocmkl.solvers.primal import line_search, rounding, sampling
from oocmkl.solvers.primal import sums as totals
from oocmkl.solvers.primal.curvature import HessianResources
from oocmkl.solvers.primal.hessian import Hessian
from oocmkl.solvers.primal.protocols import Design, Sizing
from oocmkl.solvers.primal.quadratic import QuadraticModel
from oocmkl.solvers.primal.state import TRACKED, GroupState, HessianInputs, PrimalState
from oocmkl.solvers.primal.tracking import TrackingHessian, share_inside
from oocmkl.solvers.primal.whitening import Whitening
from oocmkl.solvers.protocols import Goal
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.solvers.spg.loop import Method, Spg
from oocmkl.solvers.spg.state import WeightState

# Steps whose changes in the gradient correct a Hessian.
MEMORY = 12

# The model is solved to this share of the tolerance from the first pass on all rows, since a late
# move of the weights would undo what the passes have gained. On a sample, this tolerance is enough.
MODEL_SHARE, SAMPLE_TOL = 0.3, 0.005

# A step of SPG on the model reads no rows, but a model is not worth more than so many.
MOST_MODEL_STEPS = 200

# A stage ends once a step promises less than this share of the objective, or after so many steps.
STAGE_GAIN, STAGE_STEPS = 0.01, 5

# New Hessians must cost less than the passes since the last ones plus this many passes.
PASSES_AHEAD = 3

# New Hessians are made if this share of the curvature has moved, if they can have so many times the
# rows, or if those passes have cost so many times as much.
DRIFT, MORE_ROWS, OVERDUE = 0.25, 2.5, 3

# With at most this share of the rows inside the margin, tracking them spares about so many passes.
MOST_INSIDE, PASSES_SPARED = 0.9, 30

# The share of the curvature that must move before a tracked Hessian of only some rows follows it.
SLIGHT_DRIFT = 0.005

# The damping is multiplied by LESS after a step that achieves over GOOD of its predicted fall, and
# by MORE after one that achieves under POOR.
GOOD, POOR, LESS, MORE = 0.9, 0.2, 0.4, 3

# A step that follows two without progress is shortened by this factor.
SHORTER = 0.7

# Random vectors that estimate the rows' leverages.
PROBES = 5

# Passes without a tenth off the gap, after which training gives up.
PATIENCE = 40


@dataclass(frozen=True)
class Goals:
    """What the solver minimizes, to which tolerance, and by which stages."""

    regularizer: Regularizer
    tol: float
    method: Method
    fixed: bool  # the weights stay as they start
    stages: Sequence[int]  # the rows in each
    hessian_size: Sizing
    errors: rounding.MeasureErrors | None = None  # None for a fit whose gap is not reported


class PrimalSolver:
    """Call `step` until it is `finished`. Group g has the tasks `tasks[g]`."""

    def __init__(
        self,
        design: Design,
        whitening: Whitening,
        state: PrimalState,
        tasks: Sequence[np.ndarray],
        goals: Goals,
        resources: HessianResources,
    ) -> None:
        self.design, self.whitening, self.state, self.tasks = design, whitening, state, tasks
        self.goals, self.resources = goals, resources
        self._hessians: dict[int, tuple[HessianInputs, list[Hessian]]] = {}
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
        if group.constant:
            return group
        start = GroupState.starting_at(group.trial_w, group.trial_d)
        return replace(
            start,
            damping=group.damping,
            hessian_inputs=group.hessian_inputs,
            hessian_age=group.hessian_age,
        )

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
        reviewed = {g: self._review(g, s) for g, s in zip(live, parts, strict=True)}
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

    def _hidden_gap(self, g: int, w: np.ndarray, d: np.ndarray) -> float:
        if self.goals.errors is None:
            return 0.0
        a = self.whitening.coefficients(w)
        return rounding.hidden_gap(self.goals.errors(self.tasks[g], a), self.whitening, w, a, d)

    def _review(self, g: int, sums: np.ndarray) -> GroupState:
        """Accept or reject the measured trial. Either way, keep the curvature along its step."""
        group, tol, hidden = replace(self.state.groups[g]), self.goals.tol, 0.0
        w, d = group.trial_w, group.trial_d
        with np.errstate(over="ignore", invalid="ignore"):  # Refused below.
            objective, gap = self._certificate(w, d, sums)
        if self._last_stage and gap <= tol:
            hidden = self._hidden_gap(g, w, d) / (abs(objective) or 1)
            gap = rounding.with_rounding(gap, hidden)
        products = np.column_stack([sums[:, : self.whitening.size], sums[:, totals.BETA]])
        gradient = -self.whitening.gradients(products)
        if group.gradient.size and np.isfinite(gradient).all():
            group.steps = np.array([*group.steps[1 - MEMORY :], w - group.w])
            group.changes = np.array([*group.changes[1 - MEMORY :], gradient - group.gradient])
        outcome = verdict(gap, hidden, tol) if self._last_stage else Verdict.CONTINUE
        converged = outcome == Verdict.CONVERGED
        rise = objective - group.objective
        promised = group.promised * group.step_size * (2 - group.step_size)
        if converged or (
            np.isfinite(objective + gap)
            and rise <= 4 * float(np.finfo(self.design.dtype).eps) * abs(group.objective)
        ):
            group.w, group.d, group.gradient = w, d, gradient
            group.objective, group.gap = objective, gap
            group.loss = float(sums[:, totals.LOSS].sum())
            group.step_size = min(1.0, 2 * group.step_size)
        elif not group.gradient.size:
            raise ValueError("The loss overflows. Lower C or the row weights, or rescale y.")
        elif group.idle:  # Damping leaves the steps that were taken as long as they are.
            group.step_size *= SHORTER
        group.overshot |= rise > tol * abs(group.objective)
        if group.promised < np.inf:
            kept = -rise / max(promised, 1e-300)
            group.damping *= LESS if kept > GOOD else MORE if kept < POOR else 1
        group.idle += 1
        if group.gap < 0.9 * group.best_gap or -rise > tol * abs(objective):
            group.best_gap, group.idle = min(group.gap, group.best_gap), 0
        group.hessian_age += self._rows
        group.done = self._last_stage and (outcome != Verdict.CONTINUE or group.idle > PATIENCE)
        group.trial_w = np.empty(0)
        return group

    def _hessians_of(self, g: int, inputs: HessianInputs) -> list[Hessian]:
        """A group's Hessians, which are made or updated if their inputs have changed."""
        before, made = self._hessians.pop(g, (None, []))
        if before is not inputs:
            points = [self.whitening.coefficients(of_task) for of_task in inputs.points]
            if before is not None and before.rows == inputs.rows == TRACKED:
                for hessian, of_task in zip(made, points, strict=True):
                    assert isinstance(hessian, TrackingHessian)
                    hessian.move(of_task[0], inputs.d)
            else:
                made.clear()  # The old ones go before the new ones come.
                for task, of_task in zip(self.tasks[g].tolist(), points, strict=True):
                    made.append(self._new_hessian(task, of_task, inputs))
        self._hessians[g] = inputs, made
        return made

    def _new_hessian(self, task: int, points: np.ndarray, inputs: HessianInputs) -> Hessian:
        design, whitening = self.design, self.whitening
        if inputs.rows == TRACKED:
            return TrackingHessian(design, whitening, task, points[0], inputs.d, self.resources)
        drawn = sampling.draw(design, task, points, inputs.rows or self.goals.hessian_size.first)
        return Hessian(design, whitening, drawn, inputs.d, self.resources)

    def _tracking_pays(self, g: int, group: GroupState, products: float) -> bool:
        """Whether a `TrackingHessian` costs less than the passes done and those it should spare."""
        if not self.design.loss.form.one_sided or self._rows < self.design.n_sampled:
            return False
        tasks = zip(self.tasks[g].tolist(), self.whitening.coefficients(group.w), strict=True)
        inside = float(np.mean([share_inside(self.design, *task) for task in tasks]))
        cost = self.goals.hessian_size.cost(int(inside * self.design.n_sampled), products)
        spared = PASSES_SPARED * (inside <= MOST_INSIDE)
        return cost <= self.state.rows_passed + spared * self._rows

    def _new_inputs(self, g: int, group: GroupState) -> HessianInputs | None:
        """The inputs for better Hessians, or None if those would not repay their cost."""
        inputs, sizing, rows_since_hessian = (
            group.hessian_inputs,
            self.goals.hessian_size,
            group.hessian_age,
        )
        if np.array_equal(inputs.points[:, 0], group.w):
            return None
        if inputs.rows == TRACKED:
            # Where the sample lacks rows, what the steps showed is worth more than a few crossings.
            worthwhile = self._rows == self.design.n_sampled or self._drifted(
                g, group, SLIGHT_DRIFT
            )
            return HessianInputs(group.w[:, None], group.d, TRACKED) if worthwhile else None
        hessians = self._hessians_of(g, inputs)
        products = max(hessian.products_per_row for hessian in hessians)
        if self._tracking_pays(g, group, products):
            return HessianInputs(group.w[:, None], group.d, TRACKED)
        rows, cost = sizing.later(self._rows, products)
        rows_now, constant = inputs.rows or sizing.first, self.design.loss.form.unbounded
        if rows_since_hessian + PASSES_AHEAD * self._rows < cost:
            return None
        overdue = rows_since_hessian >= OVERDUE * cost and not (
            constant and rows_now == self.design.n_sampled
        )
        larger = rows >= MORE_ROWS * rows_now
        if not (overdue or larger or (not constant and self._drifted(g, group, DRIFT))):
            return None
        d, random = np.repeat(group.d, self.whitening.sizes), np.random.default_rng(rows)
        noise = random.standard_normal((PROBES * (rows < self.design.n_sampled), len(d) + 1))
        pairs = zip(group.w, hessians, strict=True)
        return HessianInputs(
            np.array([[w, *hessian.probes(d, noise)] for w, hessian in pairs]), group.d, rows
        )

    def _drifted(self, g: int, group: GroupState, share: float) -> bool:
        """Whether this share of some task's curvature has moved since its Hessian was made."""
        before, now = map(self.whitening.coefficients, (group.hessian_inputs.points[:, 0], group.w))
        tasks = zip(self.tasks[g].tolist(), before, now, strict=True)
        return any(sampling.drift(self.design, *task) > share for task in tasks)

    def _propose(self, g: int) -> GroupState:
        """Solve the model about the best point, and put a step towards its solution on trial."""
        group, goals = replace(self.state.groups[g]), self.goals
        if (inputs := self._new_inputs(g, group)) is not None:
            group.hessian_inputs, group.hessian_age, group.step_size = inputs, 0.0, 1.0
            group.steps = group.changes = np.empty(0)
        hessians = self._hessians_of(g, group.hessian_inputs)
        for place, hessian in enumerate(hessians):
            steps = np.array([step[place] for step in group.steps])
            changes = np.array([change[place] for change in group.changes])
            hessian.correct(self._rows, steps, changes, group.damping)

        model = QuadraticModel(
            hessians, self.whitening, group.w, group.d, group.loss, group.gradient
        )
        tol = MODEL_SHARE * goals.tol / (1 + group.idle) if self._last_stage else SAMPLE_TOL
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
        if group.overshot and self.design.loss.form.one_sided:
            self._shorten(g, group)
        group.trial_w[:, :-1] *= np.repeat(group.trial_d > 0, self.whitening.sizes)
        small = (
            group.promised <= STAGE_GAIN * abs(group.objective) or len(group.steps) >= STAGE_STEPS
        )
        group.done = small and not self._last_stage
        return group

    def _shorten(self, g: int, group: GroupState) -> None:
        """Move the trial to the point on the way to it that the sample shows to be best."""
        step, move = group.trial_w - group.w, group.trial_d - group.d
        ends = np.stack([self.whitening.coefficients(w) for w in (group.w, group.trial_w)], axis=1)
        tasks = zip(self.tasks[g].tolist(), ends, strict=True)
        losses = [line_search.beyond_tangent(self.design, *task, self._rows) for task in tasks]
        slope = float(np.sum(group.gradient * step))

        def objective(share: float) -> float:
            w, d = group.w + share * step, group.d + share * move
            penalty = 0.0 if self.goals.fixed else self.goals.regularizer.value(d)
            loss = share * slope + sum(loss(share) for loss in losses)
            return loss + self.whitening.penalty(w, d) + penalty

        if (share := line_search.best_share(objective)) < 1:
            group.trial_w, group.trial_d = group.w + share * step, group.d + share * move
            fall = objective(0.0) - objective(share)
            group.promised = fall / (group.step_size * (2 - group.step_size))
