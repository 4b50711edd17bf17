"""The solvers, put together as the planner says, in this process."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.gram import KeptGram, StreamedGram
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.context import Context
from oocmkl.solvers.dual.duals import Dual
from oocmkl.solvers.dual.solver import DualSolver
from oocmkl.solvers.dual.state import Audience, GroupState, SvmState
from oocmkl.solvers.dual.svm import Svm
from oocmkl.solvers.protocols import IndefiniteKernelError, Zeros
from oocmkl.solvers.spg.loop import Spg
from oocmkl.solvers.spg.state import WeightState
from oocmkl.training import intercepts, saved_state
from oocmkl.training.plan import Strategy, starts_rough
from oocmkl.training.problem import Problem, starting_weights
from oocmkl.training.settings import Settings


class Status(NamedTuple):
    """How far a run has come. The gap and the objective are not finite until they are measured."""

    gap: float
    objective: float
    support_vectors: int
    svm_solves: int
    sweep: int
    swept: float  # the share of this sweep that is done
    working_sets: int


class Run:
    """Call `resume` or `start_from` first, if at all, and then `step` until it is `finished`."""

    def __init__(
        self,
        problem: Problem,
        kernel: Sum | Product,
        strategy: Strategy,
        dual: Dual,
        zeros: Zeros,
        settings: Settings,
        context: Context,
    ) -> None:
        self.problem, self.settings, self.context, self.dual = problem, settings, context, dual
        self.strategy, (n_tasks, n_rows) = strategy, dual.targets.shape
        self.fixed = settings.constrained and len(kernel.bank) == 1
        shared = settings.shared_weights or self.fixed
        group_of = np.zeros(n_tasks, np.int64) if settings.shared_weights else np.arange(n_tasks)
        self.space = Workspace(problem.rows, problem.rows, context.workers, strategy.workspace)
        self.gram: StreamedGram
        if strategy.keep_each and isinstance(kernel, Sum):
            self.gram = KeptGram(kernel, self.space, group_of)
        else:
            self.gram = StreamedGram(kernel, self.space, group_of, strategy.column_memory, shared)
        d = starting_weights(problem, settings)
        self.weights = [WeightState(d.copy(), ~problem.constant) for _ in range(group_of.max() + 1)]
        self.groups = [GroupState() for _ in self.weights]
        self.state = SvmState.at_zero(self.gram.n_margins, n_tasks, n_rows, zeros)
        self.state.approximate = starts_rough(self.gram, d, n_rows)
        self._margins_are_due = False

    @property
    def layout(self) -> Any:
        """What the margins mean, as JSON. Those of another layout are of no use."""
        gram = self.gram
        from_store = gram.per_kernel and self.strategy.store  # by kernel, and not by basis function
        return [gram.per_kernel, from_store, gram.n_margins, gram.dtype.name]

    def resume(self, layout: Any, arrays: Mapping[str, np.ndarray]) -> None:
        """Go on from `arrays()`: exactly if the layout is ours, and else after one more pass."""
        saved = saved_state.weights_in(arrays)
        if layout == self.layout:
            saved_state.restore(self.state, self.groups, arrays)
            self.weights = saved
            for w in saved:
                w.reopen(self.settings.tol)
            return
        for w, before in zip(self.weights, saved, strict=True):
            w.allowed, w.solves = before.allowed, before.solves
        self.start_from(arrays["svm.beta"], [w.d for w in saved])

    def start_from(self, beta: np.ndarray, weights: Sequence[np.ndarray]) -> None:
        self.state.beta[...] = beta
        for w, d in zip(self.weights, weights, strict=True):
            w.d = np.array(d)
        self._margins_are_due = True

    @cached_property
    def _svm(self) -> Svm:
        workers, limits = self.context.workers, self.strategy.limits
        return Svm(self.gram, self.dual, self.state, workers, limits, self.problem.seed)

    @cached_property
    def _spg(self) -> Spg:
        problem, settings, weights = self.problem, self.settings, self.weights
        inner = DualSolver(
            self._svm, self.groups, [w.d for w in weights], settings.combine == "sum"
        )
        penalty = settings.penalty._bound_to(
            self.gram, len(problem.order), problem.order, problem.seed
        )
        spg = Spg(
            inner,
            penalty,
            weights,
            float(settings.tol),
            settings.spg_method,
            settings.max_kernels,
            self.fixed,
        )
        for group, own in enumerate(self.groups):
            if own.due:
                spg.refine(group)
        if self._margins_are_due:
            self._svm.margins.recompute(np.arange(len(self.state.beta)))
        return spg

    @property
    def finished(self) -> bool:
        return all(w.finished for w in self.weights)

    @property
    def sweeps(self) -> int:
        return self.state.sweeps

    def step(self) -> None:
        try:
            self._spg.step()
        except IndefiniteKernelError as error:
            raise ValueError(self._blame(error)) from None

    def halt(self) -> None:
        """Nothing runs between two steps, so there is nothing to wind up."""

    def arrays(self) -> dict[str, np.ndarray]:
        """The state, and under "intercept" the intercepts for a model made from it."""
        with self.context.unstoppable():
            intercept = self.state.intercept if self.finished else self._intercepts_so_far()
        return (
            saved_state.of_svm(self.state)
            | saved_state.of_groups(self.weights, self.groups)
            | {"intercept": intercept}
        )

    def _intercepts_so_far(self) -> np.ndarray:
        _ = self._spg  # It sets the gram's weights.
        svm, state = self._svm, self.state
        # The solver's own are put back, so that the moment of a checkpoint changes no result.
        own = state.intercept.copy()
        if state.audience != Audience.ALL:  # Otherwise the margins are being started afresh.
            for task in range(len(own)):
                svm.read(task)
        found, state.intercept[...] = state.intercept.copy(), own
        if not svm.margins.behind:
            return found
        # Not the gram's kernel, which could set about filling a store or a cache.
        kernel = self.problem.description.kernel(self.problem.traits)
        groups = [self.weights[group] for group in self.gram.group_of]
        live = [task for task, w in enumerate(groups) if not w.finished]
        for task in live:
            matrix = KernelMatrix(kernel.evaluator(groups[task].d), self.space)
            seconds = intercepts.SECONDS / len(live)
            sampled = intercepts.from_sample(matrix, self.dual, task, state.beta[task], seconds)
            found[task] = found[task] if sampled is None else sampled
        return found

    def standing(self) -> Status:
        svm, weights = self.state, self.weights
        return Status(
            gap=float(np.max([w.gap for w in weights])),
            objective=float(sum(w.objective for w in weights)),
            support_vectors=int(np.count_nonzero(svm.beta.any(axis=0))),
            svm_solves=sum(w.solves for w in weights),
            sweep=svm.sweeps,
            swept=min(1.0, float(svm.swept.sum() / max(svm.n_candidates.sum(), 1))),
            working_sets=svm.rounds,
        )

    def _blame(self, error: IndefiniteKernelError) -> str:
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
