"""A model with a task for each pair of classes, laid out as LIBSVM's."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from oocmkl.context import Context
from oocmkl.model.trained import Model, Pass
from oocmkl.storage.arrays.sources import Source


def class_pairs(n_classes: int) -> np.ndarray:
    """(0, 1), (0, 2), ..., (1, 2), ..., as rows. The first class of a pair is the positive one."""
    return np.column_stack(np.triu_indices(n_classes, 1))


def votes(values: np.ndarray, n_classes: int) -> np.ndarray:
    """From values (rows, pairs) to each class's votes, plus less than a third to break ties.

    That is the formula of scikit-learn's SVC, but that a value of 0 gives each class half a vote.
    """
    won, confidence = np.zeros((2, n_classes, len(values)))
    for (first, second), own in zip(class_pairs(n_classes), values.T, strict=True):
        share = (1 + np.sign(own)) / 2
        won[first] += share
        won[second] += 1 - share
        confidence[first] += own
        confidence[second] -= own
    return (won + confidence / (3 * (np.abs(confidence) + 1))).T


@dataclass(frozen=True)
class PairModel(Model):
    """`weights` and `intercept` have an entry for each pair.

    A support vector takes part only in the pairs of its class, so `coefficients` has a row for each
    of the other classes, in their order.
    """

    # Class c has the support vectors starts[c]:starts[c + 1].
    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    voting: bool = True  # whether `decisions` are by class, and not by pair

    @property
    def n_outputs(self) -> int:
        return len(self.starts) - 1 if self.voting else len(self.intercept)

    def task_labels(self) -> np.ndarray:
        assert self.classes is not None
        pairs = self.classes[class_pairs(len(self.classes))]
        return np.array([f"{first} vs {second}" for first, second in pairs], object)

    def by_task(self) -> "PairModel":
        return replace(self, voting=False)

    def decisions(self, source: Source, context: Context) -> Iterator[np.ndarray]:
        for values in super().decisions(source, context):
            yield votes(values, self.n_outputs) if self.voting else values

    def _classes(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each class's support vectors, and the pair of each row of their coefficients."""
        pairs = class_pairs(len(self.starts) - 1)
        for c in np.flatnonzero(np.diff(self.starts)):
            yield slice(*self.starts[c : c + 2].tolist()), np.flatnonzero((pairs == c).any(axis=1))

    def _passes(self) -> list[Pass]:
        """One for each class if the pairs can share an evaluator, and else two for each pair."""
        if len(whole := super()._passes()) == 1:
            evaluator, mixture = whole[0].evaluator, whole[0].mixture
            return [
                Pass(evaluator, slice(None), mixture[pairs], own, pairs)
                for own, pairs in self._classes()
            ]
        return [
            whole[pair]._replace(tasks=slice(row, row + 1), vectors=own, outputs=pairs[[row]])
            for own, pairs in self._classes()
            for row, pair in enumerate(pairs)
        ]

    def coefficient_sums(self) -> np.ndarray:
        sums = np.zeros(len(self.intercept))
        for own, pairs in self._classes():
            sums[pairs] += self.coefficients[:, own].sum(axis=1)
        return sums

    def _weighted_vectors(self, vectors: slice | None = None) -> np.ndarray:
        total = np.zeros((len(self.intercept), self.vectors.shape[1]))
        for own, pairs in self._classes():
            total[pairs] += super()._weighted_vectors(own)
        return total
