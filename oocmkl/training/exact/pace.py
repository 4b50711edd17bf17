"""How long an exact fit takes: timed beforehand for a plan, and watched while it runs."""

import time
from copy import copy

import numpy as np

from oocmkl.context import Context, log
from oocmkl.kernels.compute.few_rows import cost_among
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.training.job.run import Run, Status
from oocmkl.training.prepare.problem import Problem, starting_weights
from oocmkl.training.settings import Settings

# An exact fit that is heading past so many seconds says so. Its pace is judged this often.
LONG_FIT, PACE_SECONDS = 600.0, 5.0


# The sweeps that usually follow one cost this much of it.
LATER_SWEEPS = 1.5
# Estimated seconds of kernel work that a plan times.
TIMED_SECONDS = 0.2


class LongFitWatch:
    """Projects the pace of the sweep in hand, and warns once."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._next = self._began + PACE_SECONDS
        self._mark: tuple[float, Status] | None = None

    def look(self, run: Run) -> None:
        if (now := time.monotonic()) < self._next:
            return
        self._next, status, seconds = now + PACE_SECONDS, run.status(), now - self._began
        if self._mark is None or self._mark[1].sweep != status.sweep:
            self._mark = now, status
        elif (swept := status.swept - self._mark[1].swept) > 0:
            seconds += (now - self._mark[0]) / swept * (1 - status.swept + LATER_SWEEPS)
        if seconds > LONG_FIT:
            self._next = np.inf
            log.warning(
                f"At this pace the exact solver needs {seconds / 60:,.0f} minutes or more for "
                f'{status.rows:,} rows. With n_centers="auto" (--centers auto) the time grows '
                "only in proportion to the rows."
            )


def time_one_entry(sample: Problem, n_rows: int, settings: Settings, context: Context) -> float:
    """The seconds that one kernel value takes in a fit on `n_rows`, as timed on the sample."""
    kernel = sample.description.kernel(sample.traits)
    evaluator = kernel.evaluator(starting_weights(sample, settings))
    # Among few rows distances are kept. A copy keeps the sample from counting as all of them.
    side = sample.rows if cost_among(evaluator, n_rows) < evaluator.cost else copy(sample.rows)
    space = Workspace(sample.rows, side, context.workers, context.memory // 8)
    matrix = KernelMatrix(evaluator, space)
    # Out of their spatial order, the rows let no tile be skipped.
    rows = np.random.default_rng(0).permutation(sample.rows.shape[0])
    columns = rows[: max(8, int(TIMED_SECONDS / (matrix.cost * len(rows))))]
    matrix.apply(rows[:1], rows[:1], np.ones((1, 1)))  # Loads the compiled code.
    started = time.perf_counter()
    matrix.apply(rows, columns, np.ones((1, len(columns))))
    return (time.perf_counter() - started) / (len(rows) * len(columns))
