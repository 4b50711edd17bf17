"""What the dual solver remembers. It is plain numbers and arrays."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from oocmkl.solvers.protocols import Zeros

# Bytes that stay in RAM whatever the budget. For each row: index arrays and their temporaries.
# For each row of each further task: its change in the coefficients, on its way into the margins.
PER_ROW, PER_TASK_ROW = 64, 32


def held_bytes(n_tasks: int, n_rows: int) -> int:
    """The memory that the dual solver needs even when its state is on disk."""
    return (PER_ROW + PER_TASK_ROW * (n_tasks - 1)) * n_rows


def state_bytes(n_margins: int, n_tasks: int, n_rows: int) -> int:
    """The size of an `SvmState` and its `Dual`, which may be on disk."""
    return (8 * n_margins + 25) * n_tasks * n_rows + 8 * n_rows


class RowsToUpdate(Enum):
    """The rows whose margins a pending change must reach."""

    NONE = auto()
    ACTIVE = auto()
    SHRUNK = auto()
    ALL = auto()
    # All, with each pair of pending columns met once. So those past the cursor have part of it.
    ALL_MIRRORED = auto()

    @property
    def is_all(self) -> bool:
        return self in (RowsToUpdate.ALL, RowsToUpdate.ALL_MIRRORED)


def _empty(*shape: int, dtype: Any = float) -> Any:
    return field(default_factory=lambda: np.empty(shape, dtype))


@dataclass
class SvmState:
    """The state of the SVM for all tasks, from which training can resume exactly."""

    beta: np.ndarray  # (tasks, rows)
    margins: np.ndarray  # (n_margins, tasks, rows); they lack `pending`
    quadratic: np.ndarray  # (n_margins, tasks): beta'K beta / 2 for each margin's kernel
    intercept: np.ndarray  # (tasks,)

    # Rows clear of the margin are shrunk. Their margins are those of `settled`, not of `beta`.
    active: np.ndarray  # (rows,)
    settled: np.ndarray  # (tasks, rows)

    # A sweep takes each task's candidates, one working set at a time.
    candidate: np.ndarray  # (tasks, rows)
    n_candidates: np.ndarray  # (tasks,)
    swept: np.ndarray  # (tasks,): how many of them have had their turn
    tolerance: np.ndarray  # (tasks,): the SMO's stopping tolerance
    tolerance_factor: np.ndarray  # (tasks,): it falls when sweeps achieve too little
    gap_at_start: np.ndarray  # (tasks,): the SVM's gap when the sweep began

    # A change in beta on its way into the margins: the first `cursor` rows have it.
    pending_columns: np.ndarray = _empty(0, dtype=np.int64)
    pending: np.ndarray = _empty(0, 0)
    rows_to_update: RowsToUpdate = RowsToUpdate.NONE
    cursor: int = 0

    stale: bool = False  # whether shrunk rows have missed anything
    approximate: bool = False  # whether the margins are approximations, and so prove nothing
    coupled: bool = False  # whether working sets that were solved at once got in each other's way
    sweeps: int = 0
    rounds: int = 0

    @classmethod
    def at_zero(cls, n_margins: int, n_tasks: int, n_rows: int, zeros: Zeros) -> "SvmState":
        return cls(
            beta=zeros((n_tasks, n_rows), float),
            active=np.ones(n_rows, bool),
            candidate=zeros((n_tasks, n_rows), bool),
            settled=zeros((n_tasks, n_rows), float),
            margins=zeros((n_margins, n_tasks, n_rows), float),
            quadratic=np.zeros((n_margins, n_tasks)),
            intercept=np.zeros(n_tasks),
            n_candidates=np.zeros(n_tasks, np.int64),
            swept=np.zeros(n_tasks, np.int64),
            tolerance=np.zeros(n_tasks),
            tolerance_factor=np.ones(n_tasks),
            gap_at_start=np.full(n_tasks, np.nan),
        )


@dataclass
class GroupSchedule:
    """The work that is scheduled for the tasks that share one vector of weights."""

    due: bool = True  # to begin a sweep
    certifying: bool = False  # waiting for exact margins on all rows
    gap_at_unshrinking: float = 1.0

    # q = -dW/dd where it takes a pass of its own: it has the first `q_cursor` support vectors.
    q: np.ndarray = _empty(0)
    q_cursor: int = -1

    def forget_gradient(self) -> None:
        self.q, self.q_cursor = np.empty(0), -1
