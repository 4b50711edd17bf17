"""What one class needs that labels would otherwise give: a scale for the margins, and a start."""

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.spans import spans
from oocmkl.solvers.dual.duals import Dual
from oocmkl.solvers.protocols import Solution, Zeros
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.prepare.problem import starting_weights
from oocmkl.training.settings import Settings

# Rows against which each row's density is measured. More give a better start, and cost a pass more.
PROBES = 256

# Rows whose density is measured at once.
ROWS_AT_ONCE = 1 << 16

# Rows count as centred if their mean has less than this share of their squared length.
CENTRED = 0.01

# The least nu that is solved for with the default kernels. With less, a few rows carry the model,
# and an outlier among them lifts itself inside.
LEAST_SOLVED_NU = 0.5


def follows_density(settings: Settings) -> bool:
    """Whether this is one class with narrow default kernels, where nu only places the border."""
    return settings.nu is not None and settings.kernels is None and settings.prepares_columns


class OneClassStart:
    def __init__(
        self, problem: ExactProblem, settings: Settings, memory: int, context: Context
    ) -> None:
        self._d, n = starting_weights(problem, settings), len(problem.order)
        self._least_nu = LEAST_SOLVED_NU if follows_density(settings) else 0.0
        space = Workspace(problem.rows, problem.rows, context.workers, memory)
        evaluator = problem.description.kernel(problem.traits).evaluator(self._d)
        self._matrix, self._probes = (
            KernelMatrix(evaluator, space),
            np.arange(0, n, n // PROBES + 1),
        )
        self._refuse_centred_linear(problem)

    def _refuse_centred_linear(self, problem: ExactProblem) -> None:
        """A linear kernel on centred rows has the optimum 0, where no relative gap can close."""
        bank, traits = problem.description.catalogue.bank, problem.traits
        linear = (bank.is_power & (bank.offset == 0)).all() and (bank.parameter == 1).all()
        mean, square = (bank.sum_over_features(a).sum() for a in (traits.mean**2, traits.square))
        if linear and mean < CENTRED * square and self._density(self._probes).min() <= 0:
            raise ValueError(
                "A linear kernel parts one class from the origin, and these rows surround it. Use "
                "RBF, or pass scale=None and columns that are not centred."
            )

    def _density(self, rows: np.ndarray) -> np.ndarray:
        """Each row's mean kernel value with the probes."""
        evenly = np.full((1, len(self._probes)), 1 / len(self._probes))
        return self._matrix.apply(rows, self._probes, evenly)[0, 0]

    def with_unit(self, dual: Dual) -> Dual:
        """The dual with a scale for its tolerances: how much the rows' margins differ."""
        dual = dual._replace(total=max(dual.total, self._least_nu * float(dual.costs.sum())))
        spread = dual.total * float(self._density(self._probes).std())
        diagonal = float(self._matrix.diagonal(self._probes).mean()) * min(
            dual.total, dual.costs.max()
        )
        return dual._replace(unit=np.array([max(spread, diagonal) or 1.0]))

    def solution(self, dual: Dual, zeros: Zeros) -> Solution:
        """A start with the rows of least density at their bound, as the outliers will be."""
        n = len(dual.costs)
        order = np.argsort(
            np.concatenate(
                [self._density(np.arange(s.start, s.stop)) for s in spans(n, ROWS_AT_ONCE)]
            )
        )
        beta, costs = zeros((1, n), float), dual.costs[order]
        beta[0, order] = np.clip(dual.total - (np.cumsum(costs) - costs), 0, costs)
        return Solution(beta, np.zeros(1), self._d[None])
