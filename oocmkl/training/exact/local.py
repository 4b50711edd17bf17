"""A `Run` of the exact solver, put together as the planner says, in this process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.gram import KeptGram, StreamedGram
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.dual.combined import CombinedSolver
from oocmkl.solvers.dual.duals import Dual, make_feasible
from oocmkl.solvers.dual.per_kernel import PerKernelSolver
from oocmkl.solvers.dual.solver import DualSolver
from oocmkl.solvers.dual.state import GroupSchedule, SvmState
from oocmkl.solvers.dual.svm import Svm
from oocmkl.solvers.protocols import IndefiniteKernelError, InnerSolver, Solution, Zeros
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.solvers.spg.loop import Spg
from oocmkl.solvers.spg.state import WeightState
from oocmkl.training.exact import intercepts, saved_state
from oocmkl.training.exact.plan import Strategy
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.exact.stored import LazyStore
from oocmkl.training.job.run import Run, Status
from oocmkl.training.job.saved_weights import weights_in
from oocmkl.training.prepare.problem import starting_weights
from oocmkl.training.settings import Settings


class LocalRun(Run):
    def __init__(
        self,
        problem: ExactProblem,
        kernel: Sum | Product,
        strategy: Strategy,
        dual: Dual,
        zeros: Zeros,
        settings: Settings,
        context: Context,
        workers: Workers | None = None,
        buffers: list[np.ndarray] | None = None,
        store: LazyStore | None = None,
    ) -> None:
        """Runs side by side each have a share of the `workers`, and pool the SMO's `buffers`."""
        self._workers, self._buffers = workers or context.workers, buffers
        self.problem, self.settings, self.context, self.dual = problem, settings, context, dual
        self.strategy, (n_tasks, n_rows) = strategy, dual.targets.shape
        group_of = np.zeros(n_tasks, np.int64) if settings.shared_weights else np.arange(n_tasks)
        self.space = Workspace(problem.rows, problem.rows, self._workers, strategy.workspace)
        self.gram: StreamedGram
        offer = partial(store.offer, strategy.store) if store and strategy.store else None
        cache = strategy.column_memory, offer
        if strategy.per_kernel and isinstance(kernel, Sum):
            self.gram = KeptGram(kernel, self.space, group_of, *cache)
        else:
            alike = settings.shared_weights or strategy.fixed
            self.gram = StreamedGram(kernel, self.space, group_of, *cache, alike)
        d = starting_weights(problem, settings)
        self.weights = [WeightState(d.copy(), ~problem.constant) for _ in range(group_of.max() + 1)]
        self.groups = [GroupSchedule() for _ in self.weights]
        self.state = SvmState.at_zero(self.gram.n_margins, n_tasks, n_rows, zeros)
        self.state.approximate = strategy.approximate
        self._margins_are_due = False
        if dual.total:  # Zero is not feasible.
            self._start(self.state.beta)

    @property
    def layout(self) -> Any:
        """What the margins mean. Margins that were saved under another layout cannot be used."""
        return [bool(self.strategy.per_kernel), False, self.gram.n_margins, self.gram.dtype.name]

    def resume(self, layout: Any, arrays: Mapping[str, np.ndarray]) -> None:
        """Go on from `arrays()`: exactly if the layout is ours, and else after one more pass."""
        saved = weights_in(arrays)
        if layout == self.layout:
            saved_state.restore(self.state, self.groups, arrays)
            self.state.intercept -= self.dual.offset
            self.weights, self._margins_are_due = saved, False
            for w in saved:
                w.reopen(self.settings.tol)
            return
        for w, before in zip(self.weights, saved, strict=True):
            w.allowed, w.solves = before.allowed, before.solves
        self.start_from(saved_state.solution_in(arrays))

    def start_from(self, solution: Solution) -> None:
        for w, d in zip(self.weights, solution.weights, strict=True):
            w.d = np.array(d)
        self._start(solution.coefficients)

    def _start(self, coefficients: np.ndarray) -> None:
        self.state.beta[...], self._margins_are_due = coefficients, True
        for task, beta in enumerate(self.state.beta):
            make_feasible(self.dual, task, beta)

    @cached_property
    def inner(self) -> DualSolver:
        limits, seed = self.strategy.limits, self.problem.seed
        svm = Svm(self.gram, self.dual, self.state, self._workers, limits, seed, self._buffers)
        kind = PerKernelSolver if self.strategy.per_kernel else CombinedSolver
        inner = kind(svm, self.groups, [w.d for w in self.weights], self.settings.combine == "sum")
        if self._margins_are_due:
            svm.margins.recompute(np.arange(len(self.state.beta)))
        return inner

    @cached_property
    def _spg(self) -> Spg:
        order = self.problem.order
        penalty = self.settings.penalty._bound_to(self.gram, len(order), order, self.problem.seed)
        spg = self.spg_over(self.inner, penalty)
        for group, state in enumerate(self.groups):
            if state.due:
                spg.refine(group)
        return spg

    def spg_over(self, inner: InnerSolver, penalty: Regularizer) -> Spg:
        settings, strategy = self.settings, self.strategy
        squares = self.dual.unit**2 if self.problem.penalty_units else np.ones(len(self.dual.unit))
        variances = [squares.mean()] if settings.shared_weights else squares.tolist()
        options = (settings.max_kernels, strategy.fixed, strategy.newton_from, variances)
        return Spg(inner, penalty, self.weights, float(settings.tol), settings.spg_method, *options)

    @property
    def finished(self) -> bool:
        return all(w.finished for w in self.weights)

    @property
    def sweeps(self) -> int:
        return self.state.sweeps

    def step(self) -> None:
        with self.naming_indefinite_kernel():
            self._spg.step()

    @contextmanager
    def naming_indefinite_kernel(self) -> Iterator[None]:
        """Name the kernel that the solver finds indefinite."""
        try:
            yield
        except IndefiniteKernelError as error:
            raise ValueError(self._indefinite_message(error)) from None

    def halt(self) -> None:
        """Nothing runs between two steps, so there is nothing to wind up."""

    def arrays(self, seconds: float = intercepts.SECONDS) -> dict[str, np.ndarray]:
        """`seconds` may go into the intercepts, if the margins lag behind."""
        with self.context.unstoppable():
            estimates = self.state.intercept if self.finished else self._intercepts_so_far(seconds)
        state = replace(self.state, intercept=self.state.intercept + self.dual.offset)
        return saved_state.of_state(state, self.weights, self.groups, estimates + self.dual.offset)

    def _intercepts_so_far(self, seconds: float) -> np.ndarray:
        svm, state = self.inner.svm, self.state
        # The solver's intercepts are put back, so that a checkpoint changes no result.
        before = state.intercept.copy()
        if not state.rows_to_update.is_all:  # Otherwise the margins are being started afresh.
            for task in range(len(before)):
                svm.read(task)
        estimates, state.intercept[...] = state.intercept.copy(), before
        if not svm.margins.behind:
            return estimates
        # Not the gram's kernel, which could set about filling a store or a cache.
        kernel = self.problem.description.kernel(self.problem.traits)
        groups = [self.weights[group] for group in self.gram.group_of]
        live = [task for task, w in enumerate(groups) if not w.finished]
        for task in live:
            matrix = KernelMatrix(kernel.evaluator(groups[task].d), self.space)
            share = seconds / len(live)
            sampled = intercepts.from_sample(matrix, self.dual, task, state.beta[task], share)
            estimates[task] = estimates[task] if sampled is None else sampled
        return estimates

    def status(self) -> Status:
        svm, weights = self.state, self.weights
        return Status(
            rows=len(self.problem.order),
            kernels=len(self.problem.constant),
            gap=float(np.max([w.proved_gap for w in weights])),
            objective=float(sum(w.objective for w in weights)),
            support_vectors=int(np.count_nonzero(svm.beta.any(axis=0))),
            solves=sum(w.solves for w in weights),
            sweep=svm.sweeps,
            swept=min(1.0, float(svm.swept.sum() / max(svm.n_candidates.sum(), 1))),
            working_sets=svm.rounds,
        )

    def _indefinite_message(self, error: IndefiniteKernelError) -> str:
        catalogue = self.problem.description.catalogue
        bank = catalogue.bank
        suspects = error.args[1:] or [bank.kernel_start[family] for family in bank.externals]
        if not suspects:
            return 'Rounding has made the kernel indefinite. Scale the features (scale="auto").'
        names = catalogue.names()
        return (
            f"Kernel {' or '.join(repr(names[k]) for k in suspects)} is indefinite or not "
            "symmetric: the solver met a negative direction. Clip its negative eigenvalues or add "
            "to its diagonal."
        )
