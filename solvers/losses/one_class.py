"""max(0, -f) + nu b: the one-class SVM of Schoelkopf et al., at the scale that LIBSVM gives it."""

from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.dual.duals import Dual

# Its sign makes a row's box [0, cost], and its size leaves the dual without a linear term.
TARGET = 1e-100


@dataclass(frozen=True)
class OneClass:
    nu: float

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """Without nu b, which is no function of a row."""
        return np.maximum(-f, 0)

    def dual(self, targets: np.ndarray, costs: np.ndarray) -> Dual:
        targets.fill(TARGET)
        return Dual.plain(targets, costs)._replace(total=self.nu * float(costs.sum()))
