"""Everything that the solver on centres remembers. Hessians are made again from it."""

from dataclasses import dataclass, field

import numpy as np

# In place of a count of rows: all of the sample that lie inside the margin.
TRACKED = -1


def _nothing() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True)
class HessianInputs:
    """What a group's Hessians are made from."""

    # For each task: the whitened coefficients at which they are taken, and then any probes.
    points: np.ndarray
    d: np.ndarray
    rows: int  # 0 for as few as will do, or TRACKED


@dataclass
class GroupState:
    """The tasks that share one vector of weights. Arrays are replaced and never altered.

    Whitened coefficients have a row for each task, with its intercept last.
    """

    w: np.ndarray  # the best point so far
    d: np.ndarray
    trial_w: np.ndarray  # what the next pass measures; empty until it is proposed
    trial_d: np.ndarray
    hessian_inputs: HessianInputs

    # Measured at the best point, on this stage's rows.
    objective: float = np.inf
    loss: float = np.inf
    gap: float = np.inf  # relative
    gradient: np.ndarray = field(default_factory=_nothing)  # of the loss

    # The last steps, and the changes that they made in the gradient: (steps, tasks, coefficients).
    steps: np.ndarray = field(default_factory=_nothing)
    changes: np.ndarray = field(default_factory=_nothing)

    damping: float = 0.3  # Levenberg and Marquardt's, in rows of the Hessian's sample
    step_size: float = 1.0
    promised: float = np.inf  # the fall in the objective that the model expects of its whole step
    hessian_age: float = 0.0  # rows passed since the Hessians were made
    best_gap: float = np.inf
    idle: int = 0  # passes since `best_gap` was reached
    done: bool = False  # whether it has finished this stage
    overshot: bool = False  # whether a trial of this stage has raised the objective
    constant: bool = False  # none of its tasks has rows on both sides, so it needs no training

    @classmethod
    def starting_at(cls, w: np.ndarray, d: np.ndarray) -> "GroupState":
        return cls(w, d, w, d, HessianInputs(w[:, None], d, 0))


@dataclass
class PrimalState:
    groups: list[GroupState]
    stage: int = 0  # its place among the growing samples, of which the last is all rows
    passes: int = 0
    rows_passed: float = 0.0
    # The pass that is under way: the share of it that is behind, and the sums of that.
    done: float = 0.0
    sums: np.ndarray = field(default_factory=_nothing)
