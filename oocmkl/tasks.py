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


class Regression:
    n_tasks = 1

    def tasks(self, labels: np.ndarray) -> Iterator[np.ndarray]:
        yield labels

    def decode(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0]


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


def coding_for(classes: np.ndarray | None) -> Coding:
    return Regression() if classes is None else OneVsRest(classes)
