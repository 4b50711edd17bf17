"""A model with a task for each pair of classes, laid out as LIBSVM's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset
from oocmkl.model.contents import Arrays, Header
from oocmkl.model.description import divides
from oocmkl.model.passes import Pass
from oocmkl.model.segmented import SegmentedModel
from oocmkl.runtime.compiled import compiled


def class_pairs(n_classes: int) -> np.ndarray:
    """(0, 1), (0, 2), ..., (1, 2), ..., as rows. The first class of a pair is the positive one."""
    return np.column_stack(np.triu_indices(n_classes, 1))


@compiled
def _add_votes(values: np.ndarray, won: np.ndarray, confidence: np.ndarray) -> None:
    pair = 0
    for first in range(len(won)):
        for second in range(first + 1, len(won)):
            for i in range(values.shape[1]):
                value = values[pair, i]
                share = (1 + np.sign(value)) / 2
                won[first, i] += share
                won[second, i] += 1 - share
                confidence[first, i] += value
                confidence[second, i] -= value
            pair += 1


def votes(values: np.ndarray, n_classes: int) -> np.ndarray:
    """From values (rows, pairs) to each class's votes, plus less than a third to break ties.

    The formula is that of scikit-learn's SVC, except that a value of 0 gives half a vote each.
    """
    assert values.shape[1] == n_classes * (n_classes - 1) // 2
    won, confidence = np.zeros((2, n_classes, len(values)))
    _add_votes(np.require(values.T, float, ("C", "W")), won, confidence)
    return (won + confidence / (3 * (np.abs(confidence) + 1))).T


@dataclass(frozen=True, kw_only=True)
class PairModel(SegmentedModel):
    """A one-vs-one classifier. `weights` and `intercept` have an entry for each pair of classes.

    A support vector takes part only in the pairs of its class, so `coefficients` has a row for each
    of the other classes, in their order. Each class has one run of `starts`.
    """

    marker, first_version = "pairs.start", 2

    voting: bool = True  # whether `decisions` are by class, and not by pair

    @property
    def n_outputs(self) -> int:
        return len(self.starts) - 1 if self.voting else len(self.intercept)

    def task_labels(self) -> np.ndarray:
        assert self.classes is not None
        pairs = self.classes[class_pairs(len(self.classes))]
        return np.array([f"{first} vs {second}" for first, second in pairs], object)

    def only(self, kernels: np.ndarray) -> Self:
        """Votes do not add up over kernels, so the result has an output for each pair."""
        return replace(super().only(kernels), voting=False)

    def outputs(self, values: np.ndarray) -> np.ndarray:
        return votes(values, self.n_outputs) if self.voting else values

    @property
    def is_one_class(self) -> bool:
        return False

    def decisions(self, data: Dataset, context: Context) -> Iterator[np.ndarray]:
        return map(self.outputs, super().decisions(data, context))

    def _classes(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each class's support vectors, and the pair of each row of their coefficients."""
        k = len(self.starts) - 1
        pairs_of = np.argsort(class_pairs(k).ravel(), kind="stable").reshape(k, k - 1) // 2
        for c in np.flatnonzero(np.diff(self.starts)):
            yield slice(*self.starts[c : c + 2].tolist()), pairs_of[c]

    def _passes(self) -> list[Pass]:
        """A pass for each class if the pairs can share an evaluator, and else two for a pair."""
        if len(whole := super()._passes()) == 1:
            evaluator, mixture = whole[0].evaluator, whole[0].mixture
            return [
                Pass(evaluator, slice(None), mixture[pairs], members, pairs)
                for members, pairs in self._classes()
            ]
        return [
            whole[pair]._replace(tasks=slice(row, row + 1), vectors=members, outputs=pairs[[row]])
            for members, pairs in self._classes()
            for row, pair in enumerate(pairs)
        ]

    def coefficient_sums(self) -> np.ndarray:
        sums = np.zeros(len(self.intercept))
        for members, pairs in self._classes():
            sums[pairs] += self.coefficients[:, members].sum(axis=1)
        return sums

    def _weighted_vectors(self, vectors: slice | None = None) -> np.ndarray:
        total = np.zeros((len(self.intercept), self.vectors.shape[1]))
        for members, pairs in self._classes():
            total[pairs] += super()._weighted_vectors(members)
        return total

    @classmethod
    def is_consistent(cls, header: Header, arrays: Arrays) -> bool:
        n_classes = len(header["object_classes"] or arrays["classes"])
        return (
            divides(arrays[cls.marker], n_classes, len(arrays["support"]), least=0)
            and len(arrays["intercept"]) == n_classes * (n_classes - 1) // 2
            and super().is_consistent(header, arrays)
        )

    @classmethod
    def _coefficient_rows(cls, arrays: Arrays) -> int:
        n_classes = len(arrays[cls.marker]) - 1
        return n_classes - 1
