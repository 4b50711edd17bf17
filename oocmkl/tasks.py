"""How labels become binary or regression tasks, and the tasks' decision values a prediction."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Coding(Protocol):
    @property
    def n_tasks(self) -> int: ...

    def tasks(self, labels: np.ndarray) -> Iterator[np.ndarray]:
        """Each task's targets, from numbers to regress on or from places among the classes."""

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Predictions, from decision values of shape (rows, tasks)."""


@dataclass(frozen=True)
class Regression:
    """A task for each column of the targets."""

    n_tasks: int = 1

    def tasks(self, labels: np.ndarray) -> Iterator[np.ndarray]:
        yield from labels.reshape(len(labels), self.n_tasks).T

    def decode(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if self.n_tasks == 1 else values


@dataclass(frozen=True)
class OneVsRest:
    """Two classes are one task, in which the second is positive."""

    classes: np.ndarray

    @property
    def n_tasks(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    def tasks(self, labels: np.ndarray) -> Iterator[np.ndarray]:
        for positive in range(len(self.classes))[-self.n_tasks :]:
            yield np.where(labels == positive, 1.0, -1.0)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return self.classes[values.argmax(axis=1) if self.n_tasks > 1 else 1 * (values[:, 0] > 0)]


def coding_for(classes: np.ndarray | None, n_columns: int = 1) -> Coding:
    return Regression(n_columns) if classes is None else OneVsRest(classes)


def predicted_places(values: np.ndarray) -> np.ndarray:
    """For each row of a classifier's decision values, its prediction's place among the classes."""
    return OneVsRest(np.arange(max(values.shape[1], 2))).decode(values)
