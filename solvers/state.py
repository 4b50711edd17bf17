"""Everything that the solvers remember. A checkpoint is this, written out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

import numpy as np

Zeros = Callable[[tuple[int, ...], Any], np.ndarray]


class Audience(IntEnum):
    """The rows whose margins a pending change must reach."""

    NONE = 0
    AWAKE = 1
    ASLEEP = 2
    ALL = 3


class Stage(IntEnum):
    """Where one group's weights stand."""

    SOLVING = 0  # accepted, and the SVM is being solved further
    SEARCHING = 1  # on trial in the line search
    PROBING = 2  # on trial, to see whether weights at zero should rise
    RESTING = 3  # converged as far as the awake rows, or rough margins, can tell
    CONVERGED = 4
    STALLED = 5


def _empty(*shape: int, dtype: Any = float) -> Any:
    return field(default_factory=lambda: np.empty(shape, dtype))


@dataclass
class SvmState:
    beta: np.ndarray  # (tasks, rows)
    margins: np.ndarray  # (n_margins, tasks, rows); they lack `pending`
    energy: np.ndarray  # (n_margins, tasks): beta'K beta / 2 for each margin's kernel
    intercept: np.ndarray  # (tasks,)

    # Rows clear of the margin sleep. Their margins are those of `settled`, not of `beta`.
    awake: np.ndarray  # (rows,)
    settled: np.ndarray  # (tasks, rows)

    # A sweep takes each task's candidates, one working set at a time.
    candidate: np.ndarray  # (tasks, rows)
    n_candidates: np.ndarray  # (tasks,)
    swept: np.ndarray  # (tasks,): how many of them have had their turn
    tolerance: np.ndarray  # (tasks,): the SMO's
    caution: np.ndarray  # (tasks,): a factor on that, which falls when sweeps achieve too little
    gap_at_start: np.ndarray  # (tasks,): the SVM's gap when the sweep began

    # A change in beta on its way into the margins: the first `cursor` rows have it.
    pending_columns: np.ndarray = _empty(0, dtype=np.int64)
    pending: np.ndarray = _empty(0, 0)
    audience: int = Audience.NONE
    cursor: int = 0

    stale: bool = False  # whether sleeping rows have missed anything
    rough: bool = False  # whether the margins come from approximate passes, and so prove nothing
    sweeps: int = 0
    rounds: int = 0

    @classmethod
    def at_zero(cls, n_margins: int, n_tasks: int, n_rows: int, zeros: Zeros) -> "SvmState":
        return cls(
            beta=zeros((n_tasks, n_rows), float),
            awake=np.ones(n_rows, bool),
            candidate=zeros((n_tasks, n_rows), bool),
            settled=zeros((n_tasks, n_rows), float),
            margins=zeros((n_margins, n_tasks, n_rows), float),
            energy=np.zeros((n_margins, n_tasks)),
            intercept=np.zeros(n_tasks),
            n_candidates=np.zeros(n_tasks, np.int64),
            swept=np.zeros(n_tasks, np.int64),
            tolerance=np.zeros(n_tasks),
            caution=np.ones(n_tasks),
            gap_at_start=np.full(n_tasks, np.nan),
        )


@dataclass
class WeightState:
    """One vector of kernel weights, shared by a group of tasks."""

    d: np.ndarray
    allowed: np.ndarray  # the other weights are held at zero

    # The line search tries d = anchor + fraction * direction.
    anchor: np.ndarray = _empty(0)
    anchor_gradient: np.ndarray = _empty(0)
    direction: np.ndarray = _empty(0)
    history: np.ndarray = _empty(0)  # upper bounds on the objective at accepted points
    step: float = 0.0
    fraction: float = 1.0
    descent: float = 0.0  # what the whole direction promises
    probed: bool = False

    # q = -dW/dd where it takes a pass of its own: it has the first `q_cursor` support vectors.
    q: np.ndarray = _empty(0)
    q_cursor: int = -1

    stage: int = Stage.SOLVING
    due: bool = True  # to begin a sweep
    solves: int = 1
    objective: float = np.nan
    scale: float = np.nan  # what gaps are divided by
    svm_gap: float = np.inf
    weights_gap: float = np.inf
    gap_at_waking: float = 1.0
    best_gap: float = np.inf
    sweeps_since_best: int = 0

    @property
    def gap(self) -> float:
        return (self.svm_gap + self.weights_gap) / self.scale

    @property
    def finished(self) -> bool:
        return self.stage >= Stage.CONVERGED


@dataclass
class State:
    svm: SvmState
    weights: list[WeightState]

    def _named(self) -> dict[str, Any]:
        return {"svm": self.svm} | {f"weights{g}": w for g, w in enumerate(self.weights)}

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{name}.{f.name}": np.asarray(getattr(part, f.name))
            for name, part in self._named().items()
            for f in fields(part)
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take over `arrays`, in place where the shapes allow, since those may be on disk."""
        for name, part in self._named().items():
            for f in fields(part):
                own, saved = getattr(part, f.name), arrays[f"{name}.{f.name}"]
                if saved.ndim == 0:
                    setattr(part, f.name, saved.item())
                elif own.shape == saved.shape:
                    own[...] = saved
                else:
                    setattr(part, f.name, np.array(saved))
