"""The solvers' interfaces: what SPG knows of the inner problem, and the SVM of the kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

# Makes an array of zeros from a shape and a type, in memory or on disk.
Zeros = Callable[[tuple[int, ...], Any], np.ndarray]


class Solution(NamedTuple):
    """All that a model, or a warm start, takes from the dual solver."""

    coefficients: np.ndarray  # (tasks, rows in training order)
    intercepts: np.ndarray  # (tasks,)
    weights: np.ndarray  # (groups, kernels)


class Bounds(NamedTuple):
    """W(d) lies between `lower` and `lower + gap`."""

    lower: float
    gap: float
    # The dual's term without the kernel, if scaling the coefficients by any s in [0, 1] is feasible
    # and leaves at least s times that term. A regularizer may then bound the gap more tightly.
    linear: float | None = None
    repeated: bool = False  # these bounds were returned before; only the gradient is new


class Goal(NamedTuple):
    """What SPG asks of a refinement. The last two are hints, for scheduling."""

    target: float  # the inner gap to aim at, relative to W
    gap: float  # the relative gap of the whole problem; not finite until it is measured
    idle: int  # measurements since `gap` last fell


class InnerSolver(Protocol):
    """Solves the problem at fixed weights, whose value is W(d), for each group of tasks.

    Only `step` takes long: the other methods schedule work. A subclass inherits the optional parts.
    """

    convex: bool  # W is convex in d
    costly_gradient: bool = False  # SPG then asks for it only when it can use it

    def ready(self, group: int) -> bool:
        """Whether the work that was scheduled for this group is done."""

    def step(self) -> None:
        """A short piece of that work. If interrupted, it has changed nothing."""

    def set_weights(self, group: int, d: np.ndarray) -> None:
        """Move to other weights. A `refine` follows."""

    def refine(self, group: int, goal: Goal) -> None:
        """Schedule some progress towards the goal. SPG asks again if it needs more."""

    def bounds(self, group: int) -> Bounds:
        """The bounds on W(d). It is cheap, and called first each time that the group is ready."""

    def gradient(self, group: int) -> np.ndarray | None:
        """q = -dW/dd, or None if work towards it has been scheduled."""

    def certify(self, group: int) -> bool:
        """Whether the bounds are exact and cover all rows. If not, schedule work towards that."""
        return True

    def rounding(self, group: int) -> float:
        """How much of the gap rounding may hide, measured once the bounds are certified."""
        return 0.0

    def noise(self, group: int) -> float:
        """How far approximations may have moved the bounds."""
        return 0.0

    def cheap_precision(self, group: int) -> bool:
        """Whether a smaller gap costs little. If not, SPG follows less exact gradients."""
        return True

    def hessian(self, group: int) -> np.ndarray | None:
        """An estimate of the Hessian of a convex W, if one is cheap."""
        return None

    def metric(self, group: int) -> np.ndarray | float:
        """Without a Hessian: a guess at the inverse of its diagonal, scaled to be at most 1."""
        return 1.0


class Panel(Protocol):
    """Fixed rows of the combined kernel K_d."""

    wants_bulk: bool  # a column costs much less among hundreds than among dozens

    def diagonal(self) -> np.ndarray:
        """K_d(x, x) for each row, in an array of shape (1, rows)."""

    def fill(self, columns: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
        """Write column j to `out[0, targets[j]]`."""


class DenseBlocks(Protocol):
    """The kernel among a few rows, at any weights."""

    def block(self, d: np.ndarray, rows: np.ndarray) -> np.ndarray: ...

    def contract(self, d: np.ndarray, rows: np.ndarray, W: np.ndarray) -> np.ndarray:
        """For each k, the sum of W times dK/dd_k among those rows."""


class Gram(Protocol):
    """The kernel K_d on the training rows, for each of several tasks: its columns and margins.

    The margins come as `n_margins` arrays that do not add up to K_d beta until they are mixed.
    """

    n_margins: int
    dtype: np.dtype
    cost: float  # estimated seconds for one entry on one thread
    group_of: np.ndarray  # per task: the group whose weights it uses

    def set_weights(self, group: int, d: np.ndarray) -> None: ...

    def warm(self, pilot: np.ndarray | None, support: float) -> None:
        """Do, on all threads, any work that the tasks' panels would otherwise each repeat.

        If `pilot` is given, it is the rows of every panel until the next call or `apply`. `support`
        is the number of rows that are expected to become support vectors, or 0 if unknown.
        """

    def panel(self, task: int, rows: np.ndarray) -> Panel: ...

    def apply(
        self, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray, approximate: bool = False
    ) -> np.ndarray:
        """Margins (n_margins, tasks, rows) of coefficients (tasks, columns).

        If `approximate`, they may be approximations.
        """

    @property
    def mirrors(self) -> bool:
        """Whether there is one task, and `apply_both` takes little more than one `apply`."""

    def apply_both(
        self, rows: np.ndarray, u: np.ndarray, columns: np.ndarray, v: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one task: the exact margins of `v` on the rows, and those of `u` on the columns."""

    def float64_margins(
        self, task: int, rows: np.ndarray, columns: np.ndarray, beta: np.ndarray
    ) -> np.ndarray:
        """K_d(rows, columns) beta, computed afresh in float64."""

    def mixture(self, task: int) -> np.ndarray:
        """The factors that turn margins into K_d beta."""


class PerKernelGram(Gram, DenseBlocks, Protocol):
    """A `Gram` with margins for each kernel, which do not depend on d."""

    def to_kernels(self, values: np.ndarray) -> np.ndarray:
        """A linear functional of each dK/dd_k, from that of each margin."""


class CombinedGram(Gram, Protocol):
    """A `Gram` whose one margin is K_d beta."""

    def bilinear(
        self, task: int, rows: np.ndarray, u: np.ndarray, columns: np.ndarray, v: np.ndarray
    ) -> np.ndarray:
        """u' dK/dd_k v for each k."""


class IndefiniteKernelError(ValueError):
    """The solver met a direction in which the kernel is negative."""
