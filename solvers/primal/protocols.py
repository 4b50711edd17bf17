"""All that the solver on centres knows of rows and kernels."""

from typing import Protocol

import numpy as np

from oocmkl.solvers.losses.smooth import SmoothLoss


class Design(Protocol):
    """The matrix of kernel values between the rows and the centres, which is never held.

    Coefficients have a row for each task: an entry for each centre, and then the intercept.
    The sample is a uniform one of the rows, in random order, so that any start of it is one too.
    """

    @property
    def loss(self) -> SmoothLoss: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def sizes(self) -> np.ndarray:
        """The number of centres of each kernel. Each has at least one."""

    @property
    def n_rows(self) -> int: ...

    @property
    def n_sampled(self) -> int: ...

    def row_seconds(self, n_tasks: int) -> float:
        """Roughly what a row costs one thread in a pass."""

    def between_centers(self, kernel: int, rows: slice) -> np.ndarray:
        """One kernel's values between its centres `rows` and all its centres up to their end."""

    def sampled_targets(self, task: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The targets and costs of the sample's first rows."""

    def sampled_margins(self, coefficients: np.ndarray, count: int) -> np.ndarray:
        """The decision values of the sample's first rows, for each row of coefficients."""

    def spatial_order_of(self, rows: np.ndarray) -> np.ndarray:
        """An order of these rows of the sample in which neighbours follow one another."""

    def sampled_block(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Write the kernel values of these rows of the sample to `out` (centres, rows)."""

    def advance(
        self, n_rows: int, done: float, tasks: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Go on with a pass over about `n_rows` of the rows, of which the share `done` is behind.

        Returns the `sums` of the next few rows, and the share that is done after it.
        """


class Sizing(Protocol):
    """How many rows go into a Hessian."""

    @property
    def first(self) -> int:
        """The rows in the first Hessian."""

    def cost(self, rows: int, products: float) -> float:
        """The cost of a Hessian on `rows` rows that take `products` each, in rows of a pass."""

    def later(self, n_rows: int, products: float) -> tuple[int, float]:
        """The rows in a later Hessian, and its cost in rows of a pass."""
