"""How training ended, and what a search for C found."""

from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

import numpy as np

# The reasons for which training is over, and is not merely paused.
ENDINGS = ("converged", "stalled")


@dataclass(frozen=True)
class Outcome:
    """How training ended."""

    objective: float
    gap: float
    solves: int
    reason: str
    history: np.ndarray  # rows of (seconds, objective, gap, support vectors)
    profile: dict[str, float] = field(default_factory=dict)  # where the time went; never saved

    @classmethod
    def of(cls, reason: str, objective: float, gap: float, solves: int, history: Any) -> Self:
        """A solver's outcome. A paused solver has proved no objective or gap, so both are NaN."""
        if reason not in ENDINGS:
            objective = gap = np.nan
        return cls(float(objective), float(gap), int(solves), reason, np.array(history))


class SearchRecord(TypedDict):
    """The search behind C="auto", under its keys in a file."""

    C: list[float]
    scores: list[list[float]]  # for each C, the score on each fold
    scoring: Any
