"""What a Dask worker does for a fit: a time slice of one class's `Run`.

A slice gets a state and returns the next. It writes nothing, so it can be lost or repeated.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oocmkl.context import Stop, open_context
from oocmkl.runtime.cluster import StopSignal, task_memory
from oocmkl.runtime.shared import Shared
from oocmkl.solvers.dual.duals import Dual
from oocmkl.storage.rows.store import RowStore
from oocmkl.training.exact import plan
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.exact.local import LocalRun
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.job.run import Status
from oocmkl.training.settings import Settings

# A state is on its worker as it arrived, as it is worked on, and as it leaves.
STATE_COPIES = 3


@dataclass(frozen=True)
class SliceInputs:
    """What all slices of a fit share. It is sent once."""

    problem: ExactProblem
    rows_path: Path | None  # a row store, to be read in place of the problem's rows
    settings: Settings
    budget: ExactBudget

    def problem_here(self) -> ExactProblem:
        if self.rows_path is None:
            return self.problem
        if not RowStore.is_complete(self.rows_path):
            raise FileNotFoundError(
                f"A Dask worker cannot see the rows in {self.rows_path}. "
                "Give a workdir on a file system that the workers share."
            )
        return replace(self.problem, rows=RowStore(self.rows_path))


class Snapshot(NamedTuple):
    """One class's run between two slices."""

    layout: Any
    arrays: Mapping[str, np.ndarray]


class TimeSlice(NamedTuple):
    snapshot: Snapshot
    status: Status
    finished: bool


def run_slice(
    shared: Shared[SliceInputs], start: tuple[Dual, Snapshot], seconds: float, stop: StopSignal
) -> TimeSlice:
    """Step for `seconds`, and at least once, unless `stop` is set."""
    inputs, (dual, snapshot) = shared.get(), start
    problem, settings = inputs.problem_here(), inputs.settings
    kernel, n_rows = problem.description.kernel(problem.traits), len(problem.order)
    row_bytes = int(problem.rows.row_bytes)

    def strategy_for(budget: ExactBudget) -> plan.Strategy:
        return plan.choose(kernel, plan.Sizes(n_rows, row_bytes, 1, 1), budget, settings, "never")

    budget = inputs.budget
    beside = n_rows * row_bytes + STATE_COPIES * strategy_for(budget).state_bytes
    budget = replace(budget, total=task_memory(budget.total, beside, budget.least))
    with open_context(budget.total, 1) as context:
        context.cancelled = stop.is_set
        strategy = strategy_for(budget)
        strategy = plan.for_problem(strategy, problem, kernel, 1, settings, context.workers, False)
        run = LocalRun(problem, kernel, strategy, dual, np.zeros, settings, context)
        run.resume(*snapshot)
        end = time.monotonic() + seconds
        with suppress(Stop):
            while not run.finished:
                context.check()
                run.step()
                if time.monotonic() >= end:
                    break
        return TimeSlice(Snapshot(run.layout, run.arrays()), run.status(), run.finished)
