"""Joining the working sets that one task solves in one round.

Sets that are solved at once each find their change with the others at rest. At a step t along the
sum of those, the dual rises by at least t S - t² (S / 2 + C), where S is the summed slopes and C
the kernel between the sets' changes. That holds because a set's own curvature is at most its slope:
the SMO would otherwise have stopped short.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oocmkl.solvers.protocols import Gram

# The whole step is taken if the best t is at least this. A shorter step would lift every row off
# its bound, and costs more sweeps than solving the sets again in turn.
NEARLY_WHOLE = 0.9


class Move(NamedTuple):
    """What solving one working set would do."""

    rows: np.ndarray
    before: np.ndarray
    after: np.ndarray
    residual: np.ndarray  # before

    @property
    def change(self) -> np.ndarray:
        return np.asarray(self.after - self.before)

    def slope(self, epsilon: float) -> float:
        shrinkage = epsilon * (np.abs(self.after).sum() - np.abs(self.before).sum())
        return float(self.change @ self.residual - shrinkage)


def effect_on(gram: Gram, rows: np.ndarray, moves: Sequence[Move], approximate: bool) -> np.ndarray:
    """What these moves add to the rows' K_d beta. `gram` has one task."""
    columns = np.concatenate([move.rows[move.change != 0] for move in moves])
    change = np.concatenate([move.change[move.change != 0] for move in moves])
    order = np.argsort(columns)
    margins = gram.apply(rows, columns[order], change[None, order], approximate)
    return np.asarray(gram.mixture(0) @ margins[:, 0])


def are_compatible(gram: Gram, moves: Sequence[Move], epsilon: float, approximate: bool) -> bool:
    """Whether the line search keeps all of the moves, which were found at once."""
    cross = 0.0
    for k, move in enumerate(moves[1:], 1):
        moved = move.change != 0
        cross += effect_on(gram, move.rows[moved], moves[:k], approximate) @ move.change[moved]
    slope = max(sum(move.slope(epsilon) for move in moves), 0.0)
    return bool(slope >= NEARLY_WHOLE * (slope + 2 * cross))
