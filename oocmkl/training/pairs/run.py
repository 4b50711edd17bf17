"""A `Run` of all pairs. Only those in training have a solver; the others are lines of a table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.gram import StreamedGram
from oocmkl.kernels.matrix import Workspace
from oocmkl.migrations.jobs import counts_rounding
from oocmkl.model.base import Model
from oocmkl.model.pairs import PairModel, class_pairs
from oocmkl.solvers.protocols import Solution
from oocmkl.storage.rows.views import Subset
from oocmkl.storage.spill import Spill
from oocmkl.training.exact import intercepts, plan
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.exact.local import LocalRun
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.exact.stored import LazyStore
from oocmkl.training.exact.targets import Targets
from oocmkl.training.job.run import Run, Status
from oocmkl.training.pairs import saved_state
from oocmkl.training.pairs.group import PairGroup
from oocmkl.training.pairs.plan import choose
from oocmkl.training.pairs.saved_state import PairTable
from oocmkl.training.pairs.turns import Turns
from oocmkl.training.prepare.problem import starting_weights
from oocmkl.training.settings import Settings


@dataclass(frozen=True)
class PairStatus(Status):
    pairs: int = 0
    pairs_done: int = 0

    def __str__(self) -> str:
        return (
            f"{self.support_vectors:,} support vectors, {self.solves} SVM solves, "
            f"{self.pairs_done:,} of {self.pairs:,} pairs done"
        )


class PairRun(Run):
    def __init__(
        self,
        problem: ExactProblem,
        kernel: Sum | Product,
        store: LazyStore | None,
        targets: Targets,
        budget: ExactBudget,
        settings: Settings,
        context: Context,
    ) -> None:
        assert targets.classes is not None
        self.problem, self.kernel, self.settings, self.context = problem, kernel, settings, context
        self._targets, self._user_rows = targets, targets.user_rows(problem.order)
        labels, k = targets.values[self._user_rows], len(targets.classes)
        sizes, row_bytes = np.bincount(labels, minlength=k), int(problem.rows.row_bytes)
        self.strategy = choose(
            kernel, sizes, row_bytes, budget, context.threads, settings, bool(store)
        )
        self._store = store
        self._pairs, self._turns = class_pairs(k), Turns(context.workers, self.strategy.at_once)
        self._members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
        self._zeros = Spill(budget.state, lambda: context.folder("spill")).zeros
        self._buffers: list[np.ndarray] = []
        self._live: dict[int, PairGroup] = {}
        # A checkpoint's layout and live arrays, until the joint group is set up from them.
        self._waiting: tuple[Any, dict[str, np.ndarray]] | None = None
        self._sweeps_done = self._rounds_done = 0

        # A class without rows loses to any that has some, and that takes no training.
        present = sizes[self._pairs] > 0
        self._trainable = present.all(axis=1)
        ended = np.array([not self._trainable.any()]) if self.strategy.joint else ~self._trainable
        d = starting_weights(problem, settings)
        self.table = PairTable(
            labels=labels,
            coefficients=self._zeros((k - 1, len(labels)), float),
            intercept=present @ np.array([1.0, -1.0]),
            weights=np.tile(d, (len(ended), 1)),
            objective=np.where(ended, 0, np.nan),
            gap=np.where(ended, 0, np.nan),
            solves=np.zeros(len(ended), np.int64),
            ended=ended,
        )
        space = Workspace(problem.rows, problem.rows, context.workers, self.strategy.each.workspace)
        gram = StreamedGram(kernel, space, np.zeros(1, np.int64))
        self._penalty = settings.penalty._bound_to(gram, len(labels), problem.order, problem.seed)

    @property
    def layout(self) -> Any:
        if self._waiting is not None:
            return self._waiting[0]
        live = sorted(self._live)
        margins = self._live[live[0]].runs[0].layout if live else None
        return {"groups": live, "margins": margins, "rounding_counted": True}

    def resume(self, layout: Any, arrays: Mapping[str, np.ndarray]) -> None:
        table, groups = self.table, layout["groups"]
        table.restore(arrays)
        # A pair that needed no training has a gap of 0, whatever the checkpoint's age.
        table.ended &= table.gap <= self.settings.tol * counts_rounding(layout)
        if self.strategy.joint and groups:  # It has many pairs, so a step sets it up, and can stop.
            self._waiting = layout, saved_state.live_in(arrays, self._zeros)
            return
        states = iter(saved_state.parted(arrays, sum(len(self._pairs_of(g)) for g in groups)))
        for group in groups:
            runs = [self._new_run(pair) for pair in self._pairs_of(group)]
            for run in runs:
                run.resume(layout["margins"], next(states))
            # Pairs for which a smaller machine has no room go back to the table.
            if len(self._live) < self.strategy.at_once:
                with self.context.unstoppable():
                    self._live[group] = PairGroup(runs, self._penalty, self._turns)

    def can_start_from(self, model: Model) -> bool:
        shapes = model.weights.shape, model.intercept.shape
        alike = shapes == (self.table.weights.shape, self.table.intercept.shape)
        return alike and isinstance(model, PairModel)

    def start_from(self, solution: Solution) -> None:
        """Begin at a solution whose coefficients are laid out as the table's."""
        self.table.coefficients[...] = solution.coefficients
        self.table.weights[...] = solution.weights

    @property
    def finished(self) -> bool:
        return bool(self.table.ended.all())

    @property
    def sweeps(self) -> int:
        return self._sweeps_done + sum(group.runs[0].sweeps for group in self._live.values())

    def step(self) -> None:
        if self.strategy.joint:  # Its own pairs take turns.
            self._step(0)
            return
        # Neighbours in a ring first, so that a job that is stopped has treated all classes alike.
        distance, k = np.diff(self._pairs).ravel(), len(self._members)
        order = np.argsort(np.minimum(distance, k - distance), kind="stable")
        waiting = [g for g in order[~self.table.ended[order]].tolist() if g not in self._live]
        self._turns.advance([*self._live, *waiting], self._step)

    def _step(self, group: int) -> bool:
        """Step one group, and say whether it needs more steps."""
        if (live := self._live.get(group)) is None:
            live = self._live[group] = self._begin(group)
            self._waiting = None
        live.step()
        if live.weights.finished:
            self._record(group, [run.state.intercept for run in live.runs])
            self._sweeps_done += live.runs[0].sweeps
            self._rounds_done += sum(run.state.rounds for run in live.runs)
            self.table.ended[group] = True
            del self._live[group]
        return not live.weights.finished

    def _pairs_of(self, group: int) -> list[int]:
        return np.flatnonzero(self._trainable).tolist() if self.strategy.joint else [group]

    def _rows_of(self, pair: int) -> np.ndarray:
        return np.sort(np.concatenate([self._members[c] for c in self._pairs[pair]]))

    def _places(self, pair: int) -> tuple[np.ndarray, np.ndarray]:
        return self.table.places(self._pairs[pair], self._rows_of(pair))

    def _begin(self, group: int) -> PairGroup:
        table, runs, pairs = self.table, [], self._pairs_of(group)
        layout, arrays = self._waiting or (None, {})
        for pair, state in zip(pairs, saved_state.parted(arrays, len(pairs)), strict=True):
            self.context.check()
            runs.append(run := self._new_run(pair))
            if layout is not None:
                run.resume(layout["margins"], state)
                continue
            beta = table.coefficients[self._places(pair)]
            run.start_from(Solution(beta[None], table.intercept[[pair]], table.weights[[group]]))
            run.weights[0].solves = max(int(table.solves[group]), 1)
        return PairGroup(runs, self._penalty, self._turns)

    def _new_run(self, pair: int) -> LocalRun:
        whole, targets, rows = self.problem, self._targets, self._rows_of(pair)
        assert targets.classes is not None
        problem = replace(whole, rows=Subset(whole.rows, rows), order=whole.order[rows])
        two = self._pairs[pair, ::-1]  # The second of two classes is the positive one.
        of_pair = replace(
            targets,
            values=1 * (self.table.labels[rows] == two[1]),
            classes=targets.classes[two],
            weights=targets.weights[self._user_rows[rows]],
            class_weights=targets.class_weights[two],
        )
        settings, workers = self.settings, self._turns.workers
        dual = of_pair.dual(np.arange(len(rows)), settings, self._zeros)
        strategy = plan.for_problem(
            self.strategy.each, problem, self.kernel, 1, settings, workers, False
        )
        return LocalRun(
            problem,
            self.kernel,
            strategy,
            dual,
            self._zeros,
            settings,
            self.context,
            workers,
            self._buffers,
            self._store,
        )

    def _record(self, group: int, biases: list[np.ndarray]) -> None:
        """Copy a live group's solution, with the intercepts `biases`, to the table."""
        table, live, w = self.table, self._live[group], self._live[group].weights
        for pair, run, intercept in zip(self._pairs_of(group), live.runs, biases, strict=True):
            table.coefficients[self._places(pair)] = run.state.beta[0]
            table.intercept[pair] = intercept[0]
        table.weights[group], table.solves[group] = w.d, w.solves
        table.objective[group], table.gap[group] = w.objective, w.proved_gap

    def halt(self) -> None:
        """Nothing runs between two steps."""

    def arrays(self) -> dict[str, np.ndarray]:
        if self._waiting is not None:
            return self.table.arrays() | self._waiting[1]
        states, count = [], sum(len(group.runs) for group in self._live.values())
        for group, live in sorted(self._live.items()):
            states += (of_group := [run.arrays(intercepts.SECONDS / count) for run in live.runs])
            self._record(group, [state["intercept"] for state in of_group])
        return self.table.arrays() | saved_state.joined(states, self._zeros)

    def status(self) -> Status:
        table, rounds = self.table, self._rounds_done
        for group, live in self._live.items():
            self._record(group, [table.intercept[[pair]] for pair in self._pairs_of(group)])
            rounds += sum(run.state.rounds for run in live.runs)
        return PairStatus(
            rows=len(table.labels),
            kernels=table.weights.shape[1],
            gap=float(table.gap.max()),
            objective=float(table.objective.sum()),
            support_vectors=int(np.count_nonzero(table.coefficients.any(axis=0))),
            solves=int(table.solves.sum()),
            sweep=self.sweeps,
            working_sets=rounds,
            pairs=len(self._pairs),
            pairs_done=round(len(self._pairs) * table.ended.mean()),
        )
