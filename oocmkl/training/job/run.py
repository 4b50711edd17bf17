"""What the supervisor knows of a solver at work, wherever that runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from oocmkl.model.outcome import Outcome


@dataclass(frozen=True)
class Status:
    """How far a run has come. The gap and the objective are not finite until they are measured."""

    rows: int
    kernels: int
    gap: float = np.nan
    objective: float = np.nan
    support_vectors: int = 0
    solves: int = 0
    sweep: int = 0
    swept: float = 0.0  # the share of this sweep that is done
    working_sets: int = 0

    def to_json(self) -> dict[str, Any]:
        """These keys are a format (docs/internals/formats.md)."""
        return {
            "rows": self.rows,
            "kernels": self.kernels,
            "gap": self.gap if np.isfinite(self.gap) else None,
            "objective": self.objective if np.isfinite(self.objective) else None,
            "support_vectors": self.support_vectors,
            "svm_solves": self.solves,
            "sweep": self.sweep,
            "swept": self.swept,
            "working_sets": self.working_sets,
        }

    def __str__(self) -> str:
        """What a progress line says after the time and the gap."""
        return (
            f"{self.support_vectors:,} support vectors, {self.solves} SVM solves, "
            f"sweep {self.sweep} at {self.swept:.0%}"
        )


class Run(Protocol):
    """Call `resume` first, if at all, and then `step` until it is `finished`."""

    @property
    def layout(self) -> Any:
        """What the run's arrays mean, as JSON."""

    @property
    def finished(self) -> bool: ...

    @property
    def sweeps(self) -> int:
        """The count of sweeps or passes. The history gets an entry whenever it changes."""

    def resume(self, layout: Any, arrays: Mapping[str, np.ndarray]) -> None: ...

    def step(self) -> None:
        """A short piece of work. The state is whole afterwards, also if this is interrupted."""

    def halt(self) -> None:
        """Wind up any work that goes on between two steps."""

    def arrays(self) -> dict[str, np.ndarray]:
        """The state, for a checkpoint. It is enough to make a model."""

    def status(self) -> Status: ...


def outcome_of(
    objectives: ArrayLike,
    gaps: ArrayLike,
    solves: int,
    reason: str,
    arrays: Mapping[str, np.ndarray],
) -> Outcome:
    """How a fit ended, from each group's objective and gap, and from the run's last arrays."""
    objective = np.sum(np.asarray(objectives))
    return Outcome.of(reason, objective, np.max(gaps), solves, arrays["history"])
