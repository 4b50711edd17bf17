"""The pairs that learn one vector of kernel weights, while they are in training."""

from collections.abc import Sequence

from oocmkl.solvers.dual.solver import DualSolver
from oocmkl.solvers.dual.summed import SummedSolver
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.training.exact.local import LocalRun
from oocmkl.training.pairs.turns import Turns


class PairGroup:
    """One SPG over the SVMs of several pairs. Each pair's run supplies its solver and state."""

    def __init__(self, runs: Sequence[LocalRun], penalty: Regularizer, turns: Turns) -> None:
        self.runs, (self.weights,) = runs, runs[0].weights
        for run in runs:
            run.weights = runs[0].weights
        parts = [_solver_of(run) for run in runs]
        inner = SummedSolver(parts, lambda behind: turns.advance(behind, _step))
        self._spg = runs[0].spg_over(inner, penalty)
        if inner.due:
            self._spg.refine(0)

    def step(self) -> None:
        with self.runs[0].naming_indefinite_kernel():
            self._spg.step()


def _solver_of(run: LocalRun) -> DualSolver:
    run.context.check()
    return run.inner


def _step(solver: DualSolver) -> bool:
    solver.step()
    return not solver.ready(0)
