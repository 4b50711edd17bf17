"""The exact solver for one class with the default kernels, whose widths follow the rows."""

from dataclasses import replace

import numpy as np

from oocmkl.kernels import normalization
from oocmkl.kernels.combined import Sum
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.model.contents import Arrays
from oocmkl.training.exact.one_class import follows_density
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.exact.trainer import ExactTrainer
from oocmkl.training.settings import Settings

# The default gammas are doubled so many times at least, and at most. The widest kernel takes most
# of the weight, and one that spans several clusters scores the space between them highest.
FEWEST_DOUBLINGS, MOST_DOUBLINGS = 4, 10

# The widest kernel reaches the root of the number of rows, and at least this share of them. Less
# follows finer shapes, and makes the scores noisier.
LEAST_REACH = 0.02

# The rows on which that reach is measured.
REACH_ROWS = 256


class NoveltyTrainer(ExactTrainer):
    @classmethod
    def serves(cls, settings: Settings, classes: np.ndarray | None) -> bool:
        return follows_density(settings)

    @classmethod
    def owns(cls, arrays: Arrays) -> bool:
        """Its checkpoints are those of the exact solver."""
        return False

    def calibrated(self, problem: ExactProblem) -> ExactProblem:
        description, sample = problem.description, self.calibration_sample(problem)
        catalogue, bank = description.catalogue, description.catalogue.bank
        usual = Sum(normalization.with_widths(catalogue, sample), sample.traits, description.scales)
        rows = sample.rows[:: -(-len(sample.rows) // REACH_ROWS)]
        reach, factors = max(len(problem.order) ** -0.5, LEAST_REACH), np.ones(len(bank.metric))
        for family in catalogue.lacking_widths():
            widest = (np.arange(len(bank)) == bank.kernel_start[family]).astype(float)
            K = KernelMatrix(usual.evaluator(widest), sample.space).block(rows, rows)[0]
            factors[family] = 2.0 ** _doublings(K.astype(float), reach)
        narrowed = description.with_bank(parameter=bank.parameter * factors[bank.family])
        return super().calibrated(replace(problem, description=narrowed))


def _doublings(K: np.ndarray, reach: float) -> int:
    """How often gamma can double while a typical row's mean kernel value is at least `reach`."""
    np.fill_diagonal(K, 0)
    for doublings in range(FEWEST_DOUBLINGS, MOST_DOUBLINGS):
        if np.median((K**2 ** (doublings + 1)).mean(axis=1)) < reach:
            return doublings
    return MOST_DOUBLINGS
