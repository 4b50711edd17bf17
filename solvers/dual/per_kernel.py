"""The dual solver for a sum whose margins are kept for each kernel: q costs no kernel work."""

import numpy as np

from oocmkl.solvers.dual import hessian
from oocmkl.solvers.dual.solver import DualSolver
from oocmkl.solvers.protocols import PerKernelGram

# Shrunk rows catch up when new weights change beta'K beta by this share. The objective leaves them
# out, and would otherwise lead the weights astray.
UNSHRINK_CHANGE = 0.3


class PerKernelSolver(DualSolver):
    gram: PerKernelGram

    def set_weights(self, group: int, d: np.ndarray) -> None:
        tasks = self._tasks[group].tolist()
        before = sum(map(self.svm.quadratic, tasks))
        super().set_weights(group, d)
        change = abs(sum(map(self.svm.quadratic, tasks)) - before)
        if self.svm.state.stale and change > UNSHRINK_CHANGE * before:
            self.svm.margins.unshrink()

    def gradient(self, group: int) -> np.ndarray:
        quadratic = self.svm.state.quadratic[:, self._tasks[group]].sum(axis=1)
        return self._checked(group, self.gram.to_kernels(quadratic))

    def hessian(self, group: int) -> np.ndarray | None:
        return hessian.estimate(self.svm, self.gram, self._tasks[group], self._weights[group])
