"""What the driver knows of a training method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from oocmkl.context import Context
from oocmkl.model.base import Model
from oocmkl.storage.archive import Archive
from oocmkl.training.job.fingerprints import digest
from oocmkl.training.job.identity import identity_of
from oocmkl.training.job.run import Run
from oocmkl.training.prepare.survey import Survey
from oocmkl.training.settings import Settings

# An earlier model to start from, and the settings that made it.
Start = tuple[Model, Settings]
# Two checkpoints are kept while a third is written.
CHECKPOINTS = 3


@dataclass(frozen=True)
class Estimate:
    """What a fit needs. Sizes are upper bounds, in bytes, and times are rough."""

    memory: dict[str, int]  # by purpose; together they fit in the budget
    disk: dict[str, int]
    seconds: float
    pass_seconds: float
    model_bytes: int
    kernels: int
    tasks: int
    dtype: str
    rows_on_disk: bool = False
    centers: int = 0


class CheckpointHeader(NamedTuple):
    """The part of a checkpoint that the steps of a run do not change."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


class Trainer(ABC):
    """One method at work on one problem.

    The driver calls `prepare` once. For each point of a path it calls `begin`, steps `run` until
    that has finished and `advance` offers no other, and then calls `model`.
    """

    name: ClassVar[str]
    # The parameters that select this method, for a plan that compares it with the others.
    selected_by: ClassVar[dict[str, Any]]
    # Whether it only ever reads the rows in order. They may then stay on a cluster's workers.
    streams: ClassVar[bool] = False
    # Whether its shards hold the input columns as they are, in place of the encoded features.
    reads_columns: ClassVar[bool] = False

    run: Run

    def __init__(self, survey: Survey, settings: Settings, context: Context) -> None:
        self.survey, self.settings, self.context = survey, settings, context

    @classmethod
    @abstractmethod
    def serves(cls, settings: Settings, classes: np.ndarray | None) -> bool:
        """Whether these settings ask for this method. It raises if they do, but cannot work."""

    @classmethod
    @abstractmethod
    def owns(cls, arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether this method wrote a checkpoint with these arrays."""

    @classmethod
    @abstractmethod
    def saved_model(
        cls, saved: Archive, reason: str, kernels: Any, workdir: Path, memory: int
    ) -> Model:
        """The model of a checkpoint, without the user's data. `kernels` is as for `load`."""

    @abstractmethod
    def plan(self) -> Estimate:
        """The planner's figures for this fit, with the cost of the kernels taken from a sample."""

    def seconds(self) -> float:
        """The plan's time alone, for a comparison of methods."""
        return self.plan().seconds

    def default_cost(self) -> float:
        """The C around which a search looks."""
        return 1.0

    @abstractmethod
    def digests(self) -> tuple[str, str, str, str]:
        """Those of X, of the labels, of the row weights and of the kernels."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that must be the same for a job to be the same."""
        inputs = self.survey.inputs
        splits = {"the groups": inputs.groups, "the times": inputs.times}
        digests = {name: digest(column) for name, column in splits.items() if column is not None}
        return identity_of(self.digests(), self.settings) | digests

    @abstractmethod
    def prepare(self, saved: Archive | None) -> None:
        """Do the work that precedes any run: anew, or as the job's checkpoint says."""

    @abstractmethod
    def begin(self, point: Settings, start: Start | None) -> None:
        """Make `run`. If there is a checkpoint, the driver then resumes the run from it."""

    def advance(self) -> bool:
        """Put another run in the place of one that has finished without a proof, if any follows."""
        return False

    def watch(self) -> None:
        """Called between two steps, to warn of what the run's pace shows."""
        return

    @abstractmethod
    def checkpoint_header(self) -> CheckpointHeader:
        """That of the present run."""

    @abstractmethod
    def model(self, arrays: Mapping[str, np.ndarray], reason: str, n_models: int) -> Model:
        """The model of the run's last arrays. `n_models` share the memory that models may take."""
