"""What SPG remembers of one vector of kernel weights. It is plain numbers and arrays."""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from oocmkl.solvers.certificate import is_proved

# Refinements without a tenth off the gap, after which training gives up.
PATIENCE = 200


class Stage(Enum):
    SOLVING = auto()  # the weights are accepted, and the inner problem is being solved further
    SEARCHING = auto()  # they are on trial in the line search
    PROBING = auto()  # they are on trial, to see whether weights at zero should rise
    CONVERGED = auto()
    STALLED = auto()


def _nothing() -> np.ndarray:
    return np.empty(0)


@dataclass
class WeightState:
    """SPG's state for one group. Arrays are never altered, so a shallow copy can undo a step."""

    d: np.ndarray
    allowed: np.ndarray  # the other weights are held at zero

    # The line search tries d = previous + step_size * direction.
    previous: np.ndarray = field(default_factory=_nothing)
    previous_gradient: np.ndarray = field(default_factory=_nothing)
    direction: np.ndarray = field(default_factory=_nothing)
    history: np.ndarray = field(default_factory=_nothing)  # accepted objectives, from above
    spectral_length: float = 0.0
    step_size: float = 1.0
    descent: float = 0.0  # what the whole direction promises
    probed: bool = False

    stage: Stage = Stage.SOLVING
    solves: int = 1
    objective: float = np.nan  # an upper bound
    scale: float = np.nan  # what gaps are divided by
    inner_gap: float = np.inf
    weights_gap: float = np.inf
    rounding: float = 0.0  # the relative gap that rounding may hide; NaN if unknown
    best_gap: float = np.inf
    idle: int = 0  # measurements since `best_gap` was reached

    @property
    def gap(self) -> float:
        return (self.inner_gap + self.weights_gap) / self.scale

    @property
    def proved_gap(self) -> float:
        """The gap that a model reports."""
        return self.gap + float(np.nan_to_num(self.rounding))

    @property
    def finished(self) -> bool:
        return self.stage in (Stage.CONVERGED, Stage.STALLED)

    @property
    def giving_up(self) -> bool:
        return self.idle > PATIENCE

    def watch_progress(self) -> None:
        gap = self.gap if np.isfinite(self.gap) else self.inner_gap / self.scale
        self.idle += 1
        if gap < 0.9 * self.best_gap:
            self.best_gap, self.idle = gap, 0

    def reopen(self, tol: float) -> None:
        """Go on from a finished state, if it does not meet this tolerance."""
        if self.finished and not is_proved(self.gap + self.rounding, tol):
            self.stage, self.best_gap = Stage.SOLVING, np.inf
        self.rounding = float(np.nan_to_num(self.rounding))
