"""All that the solvers know of kernels."""

from typing import Protocol

import numpy as np


class Panel(Protocol):
    """Fixed rows of the combined kernel K_d."""

    def diagonal(self) -> np.ndarray:
        """Their own values, in an array of shape (1, rows)."""

    def fill(self, columns: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
        """Write column j to `out[0, targets[j]]`."""


class Gram(Protocol):
    """The kernel K_d on the training rows, for each of several tasks.

    Its products come as `n_margins` arrays that do not add up to K_d beta until they are mixed.
    If `keeps_each`, they do not depend on d.
    """

    n_margins: int
    keeps_each: bool
    dtype: np.dtype
    cost: float  # rough seconds for one entry on one thread
    group_of: np.ndarray  # per task: the group whose weights it uses

    def set_weights(self, group: int, d: np.ndarray) -> None: ...

    def warm(self, pilot: np.ndarray | None) -> None:
        """Do, on all threads, any work that the tasks' panels would otherwise each repeat.

        If `pilot` is given, it is the rows of every panel until the next call or `apply`.
        """

    def panel(self, task: int, rows: np.ndarray) -> Panel: ...

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, rough: bool = False
    ) -> np.ndarray:
        """Margins (n_margins, tasks, rows) of coefficients (tasks, columns).

        If `rough`, they may be approximations.
        """

    def mixture(self, task: int) -> np.ndarray:
        """The factors that turn margins into K_d beta."""

    def to_kernels(self, values: np.ndarray) -> np.ndarray:
        """If `keeps_each`: a linear functional of each dK/dd_k, from that of each margin."""

    def bilinear(
        self, task: int, rows: np.ndarray, u: np.ndarray, columns: np.ndarray, v: np.ndarray
    ) -> np.ndarray:
        """u' dK/dd_k v for each k."""

    def block(self, d: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """K_d among a few rows."""

    def contract(self, d: np.ndarray, rows: np.ndarray, W: np.ndarray) -> np.ndarray:
        """For each k, the sum of W times dK/dd_k among those rows."""


class IndefiniteKernelError(ValueError):
    """The solver met a direction in which the kernel is negative."""
