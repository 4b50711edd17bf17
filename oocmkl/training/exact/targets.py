"""The labels and weights of all rows in memory, and the dual problem that they make."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oocmkl.runtime.spans import spans
from oocmkl.solvers.dual.duals import Dual
from oocmkl.solvers.losses.box import BoxLoss, EpsilonInsensitive, Hinge, OneClass
from oocmkl.solvers.protocols import Zeros
from oocmkl.tasks import Coding, coding_for
from oocmkl.training.prepare.labels import ROWS_AT_ONCE
from oocmkl.training.prepare.survey import Survey
from oocmkl.training.settings import Settings

# A regressor's C, in standard deviations of the targets, that float64 cannot resolve.
MOST_COST = 1e16


# A regressor's C and epsilon when none is given, in standard deviations of the targets.
DEFAULT_COST, DEFAULT_EPSILON = 1.0, 0.1


@dataclass(frozen=True)
class Targets:
    values: np.ndarray  # places in `classes`, or numbers to regress on, in one column or several
    classes: np.ndarray | None
    weights: np.ndarray  # by row; 0 leaves the row out
    class_weights: np.ndarray

    @classmethod
    def of(cls, survey: Survey, zeros: Zeros = np.zeros) -> "Targets":
        labels, whole = survey.labels, survey.shards.whole
        values = zeros(whole.y.shape, float if labels.classes is None else np.int32)
        weights = zeros((len(whole),), float)
        for span in spans(len(whole), ROWS_AT_ONCE):
            values[span], weights[span] = labels.values(whole, span)
        return cls(values, labels.classes, weights, labels.class_weights)

    def user_rows(self, order: np.ndarray) -> np.ndarray:
        """Row numbers in the user's X, from places among the rows of positive weight."""
        return order if self.weights.all() else np.flatnonzero(self.weights)[order]

    def among(self, kept: np.ndarray) -> "Targets":
        """With only the classes in this mask. The others' weightless rows join a neighbour."""
        assert self.classes is not None
        places = np.minimum(np.cumsum(kept) - kept, kept.sum() - 1).astype(np.int32)
        classes, by_class = self.classes[kept], self.class_weights[kept]
        return replace(self, values=places[self.values], classes=classes, class_weights=by_class)

    @property
    def coding(self) -> Coding:
        return coding_for(self.classes, *self.values.shape[1:])

    @property
    def n_tasks(self) -> int:
        return self.coding.n_tasks

    @cached_property
    def units(self) -> np.ndarray:
        """The scale of each task's targets."""
        if self.classes is not None:
            return np.ones(self.n_tasks)
        return np.array([_deviation(y, self.weights) for y in self.coding.tasks(self.values)])

    def costs(self, settings: Settings) -> np.ndarray:
        """Each task's C."""
        if settings.C is None:
            return DEFAULT_COST * self.units
        if isinstance(settings.C, list) and len(settings.C) != self.n_tasks:
            raise ValueError(
                f"C must be one number, or one for each target. It is for {len(settings.C)} "
                f"targets, and y has {self.n_tasks} column(s)."
            )
        return np.full(self.n_tasks, settings.C, float)

    def cost(self, settings: Settings) -> float:
        """One C for all tasks. A default that differs among them gives its median."""
        return float(np.median(self.costs(settings)))

    def loss(self, settings: Settings) -> BoxLoss:
        if self.classes is not None:
            return Hinge() if settings.nu is None else OneClass(float(settings.nu))
        units, costs = self.units, self.costs(settings)
        epsilon = DEFAULT_EPSILON * units if settings.epsilon is None else float(settings.epsilon)
        ratio = np.max(costs / units * (np.ptp(self.values, axis=0) > 2 * epsilon))
        if ratio > MOST_COST:
            raise ValueError(
                f"C is {ratio:.3g} times the spread of the targets, so rounding alone would keep "
                "the gap open. Leave C at None, which follows that spread, or rescale y."
            )
        return EpsilonInsensitive(epsilon, units, costs / self.cost(settings))

    def dual(self, rows: np.ndarray, settings: Settings, zeros: Zeros) -> Dual:
        """The problem on the user's rows `rows`."""
        values, costs = self.values[rows], zeros((len(rows),), float)
        np.multiply(self.weights[rows], self.cost(settings), out=costs)
        if self.classes is not None:
            costs *= self.class_weights[values]
        targets = zeros((self.n_tasks, len(rows)), float)
        for task, y in enumerate(self.coding.tasks(values)):
            targets[task] = y
        return self.loss(settings).dual(targets, costs)


def _deviation(y: np.ndarray, weights: np.ndarray) -> float:
    mean = np.average(y, weights=weights)
    return float(np.sqrt(np.average((y - mean) ** 2, weights=weights))) or 1.0
