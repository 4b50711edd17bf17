"""What all pairs have reached, as the arrays of a checkpoint (docs/internals/formats.md)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oocmkl.solvers.protocols import Zeros
from oocmkl.training.job.codec import Arrays, Codec

TABLE = Codec.plain(
    "labels", "coefficients", "intercept", "weights", "objective", "gap", "solves", "ended"
)
VALUES, SHAPES = "live.", "shape."


@dataclass
class PairTable:
    """Every pair's solution so far. A group is one pair, or all pairs if they learn one d."""

    labels: np.ndarray  # (rows,): places among the classes
    coefficients: np.ndarray  # (classes - 1, rows): against each other class, in their order
    intercept: np.ndarray  # (pairs,)
    weights: np.ndarray  # (groups, kernels)
    objective: np.ndarray  # (groups,), as are the rest
    gap: np.ndarray
    solves: np.ndarray
    ended: np.ndarray

    @classmethod
    def of(cls, arrays: Arrays) -> "PairTable":
        return cls(**TABLE.unpack(arrays, "pairs.", copy=False))

    def arrays(self) -> dict[str, np.ndarray]:
        return TABLE.pack(self, "pairs.")

    def restore(self, arrays: Arrays) -> None:
        TABLE.restore(self, arrays, "pairs.")

    def places(self, pair: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where a pair's coefficients on its rows are."""
        first, second = pair
        return np.where(self.labels[rows] == first, second - 1, first), rows


def joined(states: Sequence[Arrays], zeros: Zeros) -> dict[str, np.ndarray]:
    """The states of the pairs in training, end to end: a file of many small arrays is slow."""
    arrays = {}
    for name in states[0] if states else ():
        parts = [state[name] for state in states]
        dtype = np.result_type(*{part.dtype for part in parts})
        values = zeros((sum(part.size for part in parts),), dtype)
        arrays[VALUES + name] = np.concatenate(parts, axis=None, out=values)
        arrays[SHAPES + name] = np.array([part.shape for part in parts], np.int64)
    return arrays


def live_in(arrays: Arrays, zeros: Zeros) -> dict[str, np.ndarray]:
    """Copies of what `joined` made."""
    copies = {}
    for name in (key for key in arrays if key.startswith((VALUES, SHAPES))):
        copies[name] = zeros(arrays[name].shape, arrays[name].dtype)
        copies[name][...] = arrays[name]
    return copies


def parted(arrays: Arrays, count: int) -> list[dict[str, np.ndarray]]:
    """The reverse of `joined`."""
    states: list[dict[str, np.ndarray]] = [{} for _ in range(count)]
    for name in (key.removeprefix(VALUES) for key in arrays if key.startswith(VALUES)):
        shapes = arrays[SHAPES + name]
        parts = np.split(arrays[VALUES + name], np.cumsum(shapes.prod(axis=1))[:-1])
        for state, part, shape in zip(states, parts, shapes, strict=True):
            state[name] = part.reshape(shape)
    return states
