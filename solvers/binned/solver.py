"""The inner problem on binned kernels, as SPG sees it.

A pass of coordinate ascent visits the rows in a random order, a window at a time, and estimates the
gap from the decision values that it meets on its way. A last pass changes nothing, and measures the
gap of the final model in float64.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from oocmkl.runtime.spans import spans
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.binned.ascent import ascend, audit, padded_kernels, task_width
from oocmkl.solvers.certificate import ERROR_FACTOR
from oocmkl.solvers.losses.smooth import SmoothLoss
from oocmkl.solvers.protocols import Bounds, Goal, InnerSolver, Zeros

# The bins of each kernel whose sums are added up again in float64. Their order is that of a hash.
AUDITED_BINS, FEWEST_AUDITED_BINS = 256, 8
# Windows that each thread audits in one step.
AUDITED_AT_ONCE = 2
# The gap falls during a pass, so its mean overstates its last value. The estimate is lowered by the
# root of its fall since the pass before, up to this factor.
MOST_OPTIMISM = 2.0
# The usual second derivative of the logistic loss.
LOGISTIC_CURVATURE = 0.15
# Entries of a table that are squared at once.
SQUARED_AT_ONCE = 1 << 16
# What a group is waiting for.
NOTHING, ASCENT, AUDIT = range(3)
# The sums over rows that a pass collects for each task.
GAP, DUAL = range(2)


def audited_bins(n_tasks: int) -> int:
    return max(FEWEST_AUDITED_BINS, AUDITED_BINS // n_tasks)


class Window(NamedTuple):
    """Some rows, in the order in which they are visited."""

    rows: np.ndarray  # their places in `BinnedState.slopes`
    slots: np.ndarray  # (kernels, rows)
    y: np.ndarray  # (tables, rows, width)
    costs: np.ndarray

    @property
    def partial(self) -> np.ndarray:
        """The kernels in which more than a few of the first rows have no bin."""
        first = self.slots[:, : min(len(self.costs), 64)]
        return np.flatnonzero((first == 0).mean(axis=1) > 0.1)


class Windows(Protocol):
    """All rows, as windows that are each a uniform sample."""

    count: int
    slot_starts: np.ndarray  # of each kernel

    def prepare(
        self, turn: int, number: int, shuffled: bool
    ) -> tuple[Window, list[Callable[[], None]]]:
        """A window of the pass `turn`, and the pieces of work that fill in its slots."""


@dataclass
class BinnedState:
    """Tasks are divided among tables, `task_width` to each. Those beyond the last task stay 0."""

    slopes: np.ndarray  # (tables, rows, width): beta divided by the row's cost
    sums: np.ndarray  # (tables, slots, width): beta, summed by bin
    waiting: np.ndarray  # for each group: NOTHING, ASCENT or AUDIT
    audited: np.ndarray  # for each group: whether its measurements are exact
    running: np.ndarray  # (2, tasks): GAP and DUAL of the pass in hand
    measured: np.ndarray  # the same, of each task's last whole pass
    earlier_gap: np.ndarray  # for each task, of the pass before that
    drift: np.ndarray  # for each task: the gap that rounding in `sums` may hide
    audit_sums: np.ndarray = field(default_factory=lambda: np.empty(0))
    passes: int = 0
    done: int = 0  # windows of the pass in hand

    @classmethod
    def at_zero(
        cls, n_rows: int, n_slots: int, n_tasks: int, n_groups: int, zeros: Zeros
    ) -> "BinnedState":
        width = task_width(n_tasks)
        n_tables = -(-n_tasks // width)
        return cls(
            slopes=zeros((n_tables, n_rows, width), np.float32),
            sums=np.zeros((n_tables, n_slots, width), np.float32),
            waiting=np.full(n_groups, ASCENT),
            audited=np.zeros(n_groups, bool),
            running=np.zeros((2, n_tables * width)),
            measured=np.zeros((2, n_tables * width)),
            earlier_gap=np.zeros(n_tables * width),
            drift=np.zeros(n_tables * width),
        )


class BinnedProblem(NamedTuple):
    loss: SmoothLoss
    scales: np.ndarray  # (kernels,)
    intercepts: np.ndarray  # (tasks,)
    group_of: np.ndarray  # for each task
    unit: float  # what the targets were divided by
    mean_cost: float  # of a row


class BinnedSolver(InnerSolver):
    convex = True

    def __init__(
        self,
        problem: BinnedProblem,
        windows: Windows,
        state: BinnedState,
        d: Sequence[np.ndarray],
        workers: Workers,
    ) -> None:
        self.problem, self.windows, self.state, self.workers = problem, windows, state, workers
        self._d, (n_tables, _, width) = list(d), state.sums.shape
        self._shape, self._width = (n_tables, width), (0,) * width
        self._intercepts = self._by_table(problem.intercepts)
        self._ahead: tuple[tuple[int, int], Window] | None = None
        self._squares: np.ndarray | None = None

    def _by_table(self, values: np.ndarray) -> np.ndarray:
        """From (..., tasks) to float32 (tables, ..., width)."""
        padded = np.zeros((*values.shape[:-1], np.prod(self._shape)), np.float32)
        padded[..., : values.shape[-1]] = values
        return np.moveaxis(padded.reshape(*values.shape[:-1], *self._shape), -2, 0).copy()

    def factors(self) -> np.ndarray:
        """d times the scales, as (tables, kernels, width). A coefficient is that times a sum."""
        scales = self.problem.scales
        factors = np.zeros((padded_kernels(len(scales)), len(self.problem.group_of)))
        factors[: len(scales)] = (np.array(self._d) * scales)[self.problem.group_of].T
        return self._by_table(factors)

    def ready(self, group: int) -> bool:
        """A group that a tighter tolerance reopens must not join a pass that has begun."""
        return self.state.waiting[group] == NOTHING and not self.state.done

    def set_weights(self, group: int, d: np.ndarray) -> None:
        self._d[group] = d

    def refine(self, group: int, goal: Goal) -> None:
        self.state.waiting[group], self.state.audited[group] = ASCENT, False

    def certify(self, group: int) -> bool:
        if not self.state.audited[group]:
            self.state.waiting[group] = AUDIT
        return bool(self.state.audited[group])

    def cheap_precision(self, group: int) -> bool:
        return False

    def _tasks_of(self, group: int) -> np.ndarray:
        return np.flatnonzero(self.problem.group_of == group)

    def halved_squares(self) -> np.ndarray:
        """For each kernel and task, half the squared norm of its sums."""
        if self._squares is None:
            starts = self.windows.slot_starts

            def of_kernel(k: int) -> np.ndarray:
                sums = self.state.sums[:, starts[k] : starts[k + 1]]
                parts = (sums[:, span] for span in spans(sums.shape[1], SQUARED_AT_ONCE))
                squares = (np.einsum("tbw,tbw->tw", part, part, dtype=float) for part in parts)
                return np.ravel(sum(squares, np.zeros(self._shape))) / 2

            self._squares = np.array(self.workers.map(of_kernel, range(len(starts) - 1)))
        return self._squares

    def gradient(self, group: int) -> np.ndarray:
        squares = self.halved_squares()[:, self._tasks_of(group)].sum(axis=1)
        return self.problem.unit**2 * self.problem.scales * squares

    def metric(self, group: int) -> np.ndarray:
        """A bin's sum falls as 1 / (1 + d s n c), where n is its rows and c a row's compliance.

        So W curves in d as 1 / (d + 1 / (s n c)): far more sharply for coarse bins than for fine.
        """
        problem, d = self.problem, self._d[group]
        curvature = problem.mean_cost * (LOGISTIC_CURVATURE if problem.loss.form.logistic else 1)
        compliance = curvature / (1 + curvature * (d @ problem.scales))
        rows_in_bin = self.state.slopes.shape[1] / np.maximum(np.diff(self.windows.slot_starts), 1)
        metric = d + np.minimum(1 / (problem.scales * rows_in_bin * compliance), d.max() or np.inf)
        return np.asarray(metric / metric.max())

    def bounds(self, group: int) -> Bounds:
        state, tasks, unit = self.state, self._tasks_of(group), self.problem.unit
        gap, linear = unit**2 * state.measured[:, tasks].sum(axis=1)
        if not state.audited[group] and gap > 0:
            fall = unit**2 * state.earlier_gap[tasks].sum() / gap
            gap /= min(np.sqrt(max(fall, 1)), MOST_OPTIMISM)
        lower = linear - float(self._d[group] @ self.gradient(group))
        return Bounds(lower, max(gap, 0.0), linear)

    def rounding(self, group: int) -> float:
        return self.problem.unit**2 * float(self.state.drift[self._tasks_of(group)].sum())

    def step(self) -> None:
        state = self.state
        kind = ASCENT if (state.waiting == ASCENT).any() else AUDIT
        groups = state.waiting == kind
        tasks = np.flatnonzero(groups[self.problem.group_of])
        if state.done < self.windows.count:
            self._ascend(tasks) if kind == ASCENT else self._audit()
            return
        if kind == AUDIT:
            state.drift[tasks], state.audit_sums = self._drift()[tasks], np.empty(0)
        state.earlier_gap[tasks] = state.measured[GAP, tasks]
        state.measured[:, tasks], state.running[...] = state.running[:, tasks], 0
        state.waiting[groups], state.audited[groups] = NOTHING, kind == AUDIT
        state.passes, state.done = state.passes + 1, 0

    def _totals(
        self, table: int, y: np.ndarray, costs: np.ndarray, slopes: np.ndarray, f: np.ndarray
    ) -> np.ndarray:
        """GAP and DUAL of some rows, for the tasks of one table."""
        loss = self.problem.loss
        dual = loss.dual_value(y, slopes)
        gap = loss.value(y, f) + slopes * f - dual
        return np.array([costs @ gap, costs @ (dual - slopes * self._intercepts[table])], float)

    def _ascend(self, tasks: np.ndarray) -> None:
        """One window. Meanwhile the other threads find the slots of the next."""
        state, (n_tables, width), factors = self.state, self._shape, self.factors()
        here = state.passes, state.done
        if self._ahead is None or self._ahead[0] != here:
            window, pieces = self.windows.prepare(*here, True)
            self.workers.map(lambda piece: piece(), pieces)
        else:
            window = self._ahead[1]
        active = np.isin(np.arange(n_tables * width), tasks).reshape(n_tables, width)
        following = (here[0], here[1] + 1) if here[1] + 1 < self.windows.count else (here[0] + 1, 0)
        self._ahead = self._squares = None

        def ascend_table(table: int) -> None:
            y, before = window.y[table], state.slopes[table].take(window.rows, axis=0)
            slopes, f = before.copy(), np.empty_like(before)
            ascend(
                window.slots,
                window.partial,
                state.sums[table],
                factors[table],
                self._intercepts[table],
                active[table],
                self.problem.loss.form,
                y,
                window.costs,
                slopes,
                f,
                np.empty(width, np.float32),
                self._width,
            )
            state.slopes[table][window.rows] = slopes
            totals = self._totals(table, y, window.costs, before, f)
            loss, intercepts = self.problem.loss, self._intercepts[table]
            totals[DUAL] = window.costs @ (loss.dual_value(y, slopes) - slopes * intercepts)
            state.running[:, table * width : (table + 1) * width] += totals

        def prepare_next() -> None:
            window, pieces = self.windows.prepare(*following, True)
            self.workers.map(lambda piece: piece(), pieces)
            self._ahead = following, window

        tables = np.flatnonzero(active.any(axis=1)).tolist()
        work: list[Callable[[], None]] = [partial(ascend_table, table) for table in tables]
        work.append(prepare_next)
        with self.workers.uninterrupted():  # The tables must all take the window, or none.
            self.workers.map(lambda item: item(), work)
        state.done += 1

    def _audit(self) -> None:
        state, (n_tables, width), factors = self.state, self._shape, self.factors()
        starts, self._ahead = self.windows.slot_starts, None
        shape = n_tables, len(starts) - 1, audited_bins(n_tables * width), width

        def of_window(number: int) -> tuple[np.ndarray, np.ndarray]:
            window, pieces = self.windows.prepare(0, number, False)
            for piece in pieces:
                piece()
            costs, sums, totals = window.costs.astype(float), np.zeros(shape), []
            for table in range(n_tables):
                slopes = state.slopes[table].take(window.rows, axis=0).astype(float)
                f = np.tile(self._intercepts[table].astype(float), (len(costs), 1))
                beta = costs[:, None] * slopes
                audit(
                    window.slots,
                    state.sums[table],
                    factors[table],
                    starts,
                    beta,
                    f,
                    sums[table],
                    self._width,
                )
                totals.append(self._totals(table, window.y[table].astype(float), costs, slopes, f))
            return np.hstack(totals), sums

        stop = min(state.done + AUDITED_AT_ONCE * self.workers.threads, self.windows.count)
        totals, sums = self.workers.map_reduce(
            of_window, range(state.done, stop), lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        state.audit_sums = sums + state.audit_sums if state.done else sums
        state.running, state.done = state.running + totals, stop

    def _drift(self) -> np.ndarray:
        """What the difference between the tables and the true sums of beta adds to each gap.

        With the true sums g + e, the gap is the rows' part plus d s |e|^2 / 2 over the kernels. The
        weights' part of the gap was found from g, so it may be off by d s |g.e| too.
        """
        starts, factors = self.windows.slot_starts, self.factors()
        drift = np.zeros(self._shape)
        for k, size in enumerate(np.diff(starts).tolist()):
            count = min(size, self.state.audit_sums.shape[2])
            sums = self.state.sums[:, starts[k] : starts[k] + count]
            errors = self.state.audit_sums[:, k, :count] - sums
            times = size / max(count, 1)
            along = np.abs((errors * sums).sum(axis=1)) * np.sqrt(times)
            drift += factors[:, k] * (times * (errors**2).sum(axis=1) / 2 + along)
        return ERROR_FACTOR * drift.ravel()
