"""One solver run: set up by the planner, stepped until it ends, with checkpoints on the way."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from oocmkl.context import Context, Stop, checkpoint_requested
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.gram import KeptGram, StreamedGram
from oocmkl.kernels.matrix import Workspace
from oocmkl.solvers.duals import Dual
from oocmkl.solvers.protocols import IndefiniteKernelError
from oocmkl.solvers.solver import Solver
from oocmkl.solvers.spg import Spg
from oocmkl.solvers.state import Stage, State, SvmState, WeightState, Zeros
from oocmkl.solvers.svm import Svm
from oocmkl.training.plan import Strategy
from oocmkl.training.problem import Problem, starting_weights
from oocmkl.training.progress import Progress
from oocmkl.training.settings import Settings

# Seconds between two updates of the status file.
STATUS_SECONDS = 2.0

# The history keeps every other entry once it is this long.
MOST_HISTORY = 2000


class Run:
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
        self.limits, (n_tasks, n_rows) = strategy.limits, dual.targets.shape
        self.fixed = settings.constrained and len(kernel.bank) == 1
        shared = settings.shared_weights or self.fixed
        group_of = np.zeros(n_tasks, np.int64) if settings.shared_weights else np.arange(n_tasks)
        space = Workspace(problem.rows, problem.rows, context.workers, strategy.workspace)
        self.gram: StreamedGram
        if strategy.keep_each and isinstance(kernel, Sum):
            self.gram = KeptGram(kernel, space, group_of)
        else:
            self.gram = StreamedGram(kernel, space, group_of, strategy.column_memory, shared)
        d = starting_weights(problem, settings)
        weights = [WeightState(d.copy(), ~problem.constant) for _ in range(group_of.max() + 1)]
        self.state = State(SvmState.at_zero(self.gram.n_margins, n_tasks, n_rows, zeros), weights)
        self.history: list[tuple[float, ...]] = []
        self.earlier_seconds = 0.0
        self._margins_are_due = False

    @property
    def layout(self) -> list[Any]:
        """What the margins mean. Those of another layout are of no use."""
        return [self.gram.keeps_each, self.gram.n_margins, self.gram.dtype.name]

    def resume(self, header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.history, self.earlier_seconds = arrays["history"].tolist(), header["seconds"]
        if header["layout"] != self.layout:
            for g, w in enumerate(self.state.weights):
                w.allowed, w.solves = (
                    np.array(arrays[f"weights{g}.allowed"]),
                    int(arrays[f"weights{g}.solves"]),
                )
            self.start_from(
                arrays["svm.beta"],
                [arrays[f"weights{g}.d"] for g in range(len(self.state.weights))],
            )
            return
        self.state.restore(arrays)
        for w in self.state.weights:
            if w.finished and w.gap > self.settings.tol:
                w.stage, w.best_gap = Stage.SOLVING, np.inf

    def start_from(self, beta: np.ndarray, weights: Any) -> None:
        self.state.svm.beta[...] = beta
        for w, d in zip(self.state.weights, weights, strict=True):
            w.d = np.array(d)
        self._margins_are_due = True

    def solve(self, static: tuple[dict, dict] | None) -> str:
        """Step until done, and return why not if stopped. `static` begins each checkpoint."""
        problem, settings, context = self.problem, self.settings, self.context
        svm = Svm(self.gram, self.dual, self.state.svm, context.workers, self.limits, problem.seed)
        penalty = settings.penalty._bound_to(
            self.gram, len(problem.order), problem.order, problem.seed
        )
        spg = Spg(
            penalty, settings.combine, float(settings.tol), settings.method, settings.max_kernels
        )
        solver, reason = Solver(svm, spg, self.state, self.fixed), ""
        if self._margins_are_due:
            svm.margins.recompute(np.arange(len(self.state.svm.beta)))
        saved_at, reported_at, sweeps = -np.inf, -np.inf, 0
        with Progress(settings.verbose, settings.tol) as progress:
            try:
                while not solver.finished:
                    now = time.monotonic()
                    if static and (
                        now - saved_at >= settings.checkpoint_every or checkpoint_requested.is_set()
                    ):
                        checkpoint_requested.clear()
                        self._save(static, "running")
                        saved_at = time.monotonic()
                    elif context.workdir and now - reported_at >= STATUS_SECONDS:
                        context.workdir.write_status(self.status("running"))
                        reported_at = now
                    if progress.due:
                        progress.update(self.status("running"))
                    context.check()
                    solver.step()
                    if sweeps != self.state.svm.sweeps:
                        sweeps = self.state.svm.sweeps
                        self._note()
            except Stop as stop:
                reason = stop.args[0]
                svm.estimate_intercepts()
            except IndefiniteKernelError as error:
                raise ValueError(self._blame(error)) from None
            self._note()
            stalled = any(w.stage == Stage.STALLED for w in self.state.weights)
            state = reason or ("stalled" if stalled else "converged")
            progress.update(self.status(state))
        if static:
            self._save(static, state)
        return reason

    def _blame(self, error: IndefiniteKernelError) -> str:
        catalogue = self.problem.description.catalogue
        suspects = error.args[1:] or [
            catalogue.bank.kernel_start[f] for f in catalogue.bank.externals
        ]
        if not suspects:
            return 'Rounding has made the kernel indefinite. Scale the features (scale="auto").'
        names = catalogue.names()
        return (
            f"Kernel {' or '.join(repr(names[k]) for k in suspects)} is indefinite or not symmetric: "
            "the solver met a negative direction. Clip its negative eigenvalues or add to its diagonal."
        )

    def status(self, state: str) -> dict[str, Any]:
        svm, weights = self.state.svm, self.state.weights
        gap, objective = max(w.gap for w in weights), sum(w.objective for w in weights)
        return {
            "state": state,
            "seconds": self.earlier_seconds + self.context.elapsed,
            "gap": float(gap) if np.isfinite(gap) else None,
            "objective": float(objective) if np.isfinite(objective) else None,
            "tol": float(self.settings.tol),
            "rows": len(svm.awake),
            "kernels": self.gram.n_kernels,
            "support_vectors": int(np.count_nonzero(svm.beta.any(axis=0))),
            "svm_solves": sum(w.solves for w in weights),
            "sweep": svm.sweeps,
            "swept": float(svm.swept.sum() / max(svm.n_candidates.sum(), 1)),
            "working_sets": svm.rounds,
        }

    def _note(self) -> None:
        status = self.status("running")
        if status["gap"] is not None:
            self.history.append(
                tuple(status[k] for k in ("seconds", "objective", "gap", "support_vectors"))
            )
        if len(self.history) > MOST_HISTORY:
            del self.history[1:-1:2]

    def history_array(self) -> np.ndarray:
        return np.array(self.history, float).reshape(-1, 4)

    def _save(self, static: tuple[dict, dict], state: str) -> None:
        assert self.context.workdir is not None
        status = self.status(state)
        header = static[0] | {"layout": self.layout, "seconds": status["seconds"]}
        self.context.workdir.save(
            header, static[1] | self.state.arrays() | {"history": self.history_array()}
        )
        self.context.workdir.write_status(status)
