"""The whole problem with the loss replaced by its quadratic model, as an inner solver for SPG.

Solving it moves the kernel weights and the coefficients together, and reads no rows.
"""

from collections.abc import Sequence

import numpy as np

from oocmkl.solvers.primal.hessian import Hessian
from oocmkl.solvers.primal.whitening import Whitening
from oocmkl.solvers.protocols import Bounds, Goal, InnerSolver

# Iterations of conjugate gradients in one refinement.
MOST_ITERATIONS = 30

# The Hessian in the weights takes a solve for each kernel.
MOST_NEWTON_KERNELS = 200


class _Task:
    """One task's coefficients `w`, and `descent`, which is minus the model's gradient there.

    The intercept is always at its best, so the last entry of `descent` is zero.
    """

    def __init__(self, hessian: Hessian, w: np.ndarray, gradient: np.ndarray) -> None:
        self.hessian, self.start, self.gradient = hessian, w, gradient
        row, self.w = hessian.intercept_row, w.copy()
        self.w[-1] -= gradient[-1] / row[-1]
        self.descent = gradient[-1] / row[-1] * row - gradient

    @property
    def change_in_loss(self) -> float:
        return float((self.gradient - self.descent) @ (self.w - self.start) / 2)

    def _with_intercept(self, step: np.ndarray) -> np.ndarray:
        row = self.hessian.intercept_row
        step[..., -1] = -(step[..., :-1] @ row[:-1]) / row[-1]
        return step

    def shrink(self, share: np.ndarray) -> None:
        """Keep this share of each coefficient."""
        target = self.w[:-1] * share
        step = self._with_intercept(np.append(target, 0) - self.w)
        self.descent -= self.hessian.times(step)
        self.w = np.append(target, self.w[-1] + step[-1])

    def _residual(self, d: np.ndarray) -> np.ndarray:
        return np.append((self.descent[:-1] - self.w[:-1] / np.where(d > 0, d, 1)) * (d > 0), 0)

    def gap(self, d: np.ndarray) -> float:
        return float(d @ self._residual(d)[:-1] ** 2 / 2)

    def solve(self, d: np.ndarray, gap: float) -> None:
        """Preconditioned conjugate gradients, in the form that lets the preconditioner change."""
        inverse, last = np.append(1 / np.where(d > 0, d, np.inf), 0), None
        for iteration in range(MOST_ITERATIONS):
            residual = self._residual(d)
            step = self._with_intercept(self.hessian.precondition(residual, d, min(iteration, 1)))
            if last is not None:
                step -= (step @ last[1]) / (last[0] @ last[1]) * last[0]
            turn = self.hessian.times(step)
            last = step, turn + inverse * step
            if not (curvature := last[0] @ last[1]) > 0:
                return
            length = residual @ step / curvature
            self.w += length * step
            self.descent -= length * turn
            if self.gap(d) <= gap:
                return

    def curvature_in_weights(self, d: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """This task's part of the Hessian of W, or a little more. Row k of `masks` is kernel k's.

        For one kernel's part g of `descent`, it is the least (g - x)' H (g - x) + x' x / d over x.
        """
        hessian, descents = self.hessian, self._with_intercept(masks * self.descent)
        inverse = np.append(1 / np.where(d > 0, d, np.inf), 0)
        # Of x and g - x, the smaller is solved for, so that an inexact solve does no harm.
        weak = ~(masks[:, :-1] & ~hessian.is_penalized(d)).any(axis=1)
        sides = descents * inverse
        if weak.any():
            sides[weak] = hessian.times(descents[weak]) * np.append(d > 0, 0)
        solved = hessian.precondition(sides, d, len(sides) // 2)
        x = np.where(weak[:, None], solved, descents - solved)
        rest = self._with_intercept(descents - x)
        total = rest @ hessian.times(rest).T + (x * inverse) @ x.T
        return (total + total.T) / 2


class QuadraticModel(InnerSolver):
    """The model for one group of tasks, about coefficients `w` with this loss and gradient."""

    convex = True

    def __init__(
        self,
        hessians: Sequence[Hessian],
        whitening: Whitening,
        w: np.ndarray,
        d: np.ndarray,
        loss: float,
        gradient: np.ndarray,
    ) -> None:
        self.whitening, self.d, self.loss = whitening, d, loss
        self._tasks = [_Task(*parts) for parts in zip(hessians, w, gradient, strict=True)]
        self._target: float | None = None

    @property
    def w(self) -> np.ndarray:
        return np.array([task.w for task in self._tasks])

    def _per_center(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.whitening.sizes)

    @property
    def value(self) -> float:
        changes = sum(task.change_in_loss for task in self._tasks)
        return self.loss + changes + self.whitening.penalty(self.w, self.d)

    def ready(self, group: int) -> bool:
        return self._target is None

    def refine(self, group: int, goal: Goal) -> None:
        self._target = goal.target

    def step(self) -> None:
        assert self._target is not None
        d = self._per_center(self.d)
        gap = self._target * max(abs(self.value), self.loss / 100) / len(self._tasks)
        self.whitening.workers.map(lambda task: task.solve(d, gap), self._tasks)
        self._target = None

    def set_weights(self, group: int, d: np.ndarray) -> None:
        # Under a far smaller weight the old coefficients are a worse start than none.
        share = np.where(d < self.d / 4, d / np.where(self.d > 0, self.d, 1), 1)
        if (share < 1).any():
            for task in self._tasks:
                task.shrink(self._per_center(share))
        self.d = d

    def gradient(self, group: int) -> np.ndarray:
        return self.whitening.squares(np.array([task.descent for task in self._tasks]))

    def hessian(self, group: int) -> np.ndarray | None:
        if len(self.d) > MOST_NEWTON_KERNELS:
            return None
        kernels, d = np.arange(len(self.d)), self._per_center(self.d)
        masks = kernels[:, None] == np.append(self._per_center(kernels), -1)
        return np.sum([task.curvature_in_weights(d, masks) for task in self._tasks], axis=0)

    def bounds(self, group: int) -> Bounds:
        gap = sum(task.gap(self._per_center(self.d)) for task in self._tasks)
        lower = self.value - gap
        return Bounds(lower, gap, abs(lower + self.d @ self.gradient(group)))
