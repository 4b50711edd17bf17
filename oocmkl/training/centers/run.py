"""The solver on centres as a `Run`, on all of the user's rows."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.migrations.jobs import counts_rounding
from oocmkl.solvers.primal.solver import PrimalSolver
from oocmkl.solvers.primal.state import GroupState, PrimalState
from oocmkl.solvers.primal.whitening import Whitening
from oocmkl.training.centers import plan, saved_state
from oocmkl.training.centers.cluster_design import ClusterDesign
from oocmkl.training.centers.design import DataFit, SampleDesign, StreamedDesign
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.rounding import pass_errors
from oocmkl.training.centers.solving import (
    Centers,
    feasible_weights,
    new_solver,
    new_whitening,
    starting_state,
    with_constant_tasks,
)
from oocmkl.training.centers.stream import ReadAhead
from oocmkl.training.cluster.shards import ClusterShards
from oocmkl.training.job.run import Run, Status
from oocmkl.training.settings import Settings

# What a pass usually divides the gap by, and the gap that the first on all rows usually finds.
USUAL_FALL, USUAL_FIRST_GAP = 3.0, 1.0


@dataclass(frozen=True)
class CenterStatus(Status):
    """A sweep is a pass, and the support vectors are the centres."""

    stage_rows: int = 0
    seconds_left: float = np.nan

    def to_json(self) -> dict[str, Any]:
        left = self.seconds_left if np.isfinite(self.seconds_left) else None
        return super().to_json() | {"stage_rows": self.stage_rows, "seconds_left": left}

    def __str__(self) -> str:
        left = f", about {self.seconds_left:.0f} s left" if np.isfinite(self.seconds_left) else ""
        return (
            f"{self.support_vectors:,} centres, pass {self.sweep + 1} at {self.swept:.0%} of "
            f"{self.stage_rows:,} rows{left}"
        )


def _design_for(
    problem: CenterProblem, centers: Centers, settings: Settings, context: Context
) -> SampleDesign:
    datafit = DataFit.of(problem.labels, settings)
    if isinstance(problem.shards, ClusterShards):
        return ClusterDesign(problem, centers, datafit, problem.shards, context)
    return StreamedDesign(
        centers.matrix(problem, context),
        datafit,
        problem.sample,
        ReadAhead(problem.shards.whole, problem.labels, context),
        problem.description.scaler,
        context.workers,
        problem.plan.work_memory,
    )


class CenterRun(Run):
    def __init__(
        self, problem: CenterProblem, centers: Centers, settings: Settings, context: Context
    ) -> None:
        with context.unstoppable():
            centers = centers.as_precise_as(problem)
        self.problem, self.centers = problem, centers
        self.settings, self.context = settings, context
        self.design = _design_for(problem, centers, settings, context)
        self.stages = plan.stages(self.design.n_rows, self.design.matrix.size)
        self.state = starting_state(problem, centers, self.design, settings)
        self._timed_rows = self._timed_seconds = 0.0

    @property
    def layout(self) -> Any:
        """Which rows each stage has. Sums and gradients of other rows are of no use."""
        sampled = [self.design.n_sampled * self.design.reads_sample(n) for n in self.stages]
        return {"stages": self.stages, "sampled": sampled, "rounding_counted": True}

    def resume(self, layout: Any, arrays: Mapping[str, np.ndarray]) -> None:
        if layout == saved_state.SEARCH:  # That has ended since, and this run is its result.
            return
        self.state = state = saved_state.state_in(arrays)
        stage, ours = state.stage, self.layout
        unproved = self.finished and not counts_rounding(layout)
        answered = with_constant_tasks(state.groups, self.problem, self.design, self.settings)
        # An earlier release tried to train the tasks that need no training.
        pairs = zip(state.groups, answered, strict=True)
        retrained = any(old is not new and not old.constant for old, new in pairs)
        if layout["stages"] != self.stages or unproved or retrained:
            self.start_from(state, min(stage, len(self.stages) - 1))
        elif layout["sampled"][stage] != ours["sampled"][stage]:
            if self._on_all_rows:  # They only come in another order.
                state.done, state.sums = 0.0, np.empty(0)
            else:
                self.start_from(state, stage)
        if self.finished:
            state.groups = [
                replace(group, done=group.gap <= self.settings.tol, idle=0)
                for group in state.groups
            ]

    def start_from(self, state: PrimalState, stage: int) -> None:
        """Go on from that state's best point, with this run's rows and settings."""
        groups = []
        for group in state.groups:
            d = feasible_weights(group.d, self.problem, self.centers, self.settings)
            w = group.w * np.append(np.repeat(d > 0, self.centers.sizes), True)
            groups.append(GroupState.starting_at(w, d))
        groups = with_constant_tasks(groups, self.problem, self.design, self.settings)
        self.state = PrimalState(groups, stage, state.passes, state.rows_passed)

    @cached_property
    def _solver(self) -> PrimalSolver:
        errors = partial(pass_errors, self.problem, self.centers, self.design)
        return new_solver(
            self.problem,
            self.centers,
            self.design,
            self.whitening,
            self.state,
            self.settings,
            self.context,
            errors,
        )

    @cached_property
    def whitening(self) -> Whitening:
        return new_whitening(self.problem, self.design, self.context)

    @property
    def _on_all_rows(self) -> bool:
        return self.state.stage == len(self.stages) - 1

    @property
    def finished(self) -> bool:
        return self._on_all_rows and all(group.done for group in self.state.groups)

    @property
    def sweeps(self) -> int:
        return self.state.passes

    @property
    def _rows_passed(self) -> float:
        return self.state.rows_passed + self.state.done * self.stages[self.state.stage]

    def step(self) -> None:
        solver, rows, began = self._solver, self._rows_passed, time.monotonic()
        solver.step()
        if self._rows_passed > rows:
            self._timed_rows += self._rows_passed - rows
            self._timed_seconds += time.monotonic() - began
        self.context.workers.profile["passes"] = self._rows_passed / self.design.n_rows

    def release(self) -> None:
        """Free the solver's matrices, and the workers' copies of the centres."""
        self.design.release()
        self.__dict__.pop("_solver", None)
        self.__dict__.pop("whitening", None)

    def halt(self) -> None:
        self.design.halt()

    def arrays(self) -> dict[str, np.ndarray]:
        a = np.vstack([group.w for group in self.state.groups])
        if a[:, :-1].any():
            with self.context.unstoppable():
                a = self.whitening.coefficients(a)
        a[:, -1] += self.problem.labels.offset
        return saved_state.of_state(self.state) | {"coefficients": a}

    def status(self) -> CenterStatus:
        state, gap = self.state, float(np.max([group.gap for group in self.state.groups]))
        gap = gap if self._on_all_rows else np.nan  # A sample's gap proves nothing.
        expected = gap if np.isfinite(gap) else USUAL_FIRST_GAP * USUAL_FALL
        passes = np.ceil(np.log(max(expected / self.settings.tol, 1)) / np.log(USUAL_FALL))
        rows_left = max(passes - state.done * self._on_all_rows, 0) * self.design.n_rows
        return CenterStatus(
            rows=self.design.n_rows,
            kernels=len(self.problem.constant),
            gap=gap,
            objective=sum(g.objective for g in state.groups) if self._on_all_rows else np.nan,
            support_vectors=len(self.centers.numbers),
            solves=state.passes,
            sweep=state.passes,
            swept=state.done,
            stage_rows=self.stages[state.stage],
            seconds_left=rows_left * self._timed_seconds / (self._timed_rows or np.nan),
        )
