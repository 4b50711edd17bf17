"""Whether one task's working sets, which were solved at once, can all be kept.

Each set's change was found with the others at rest. At a step t along their sum, the dual rises by
at least t S - t² (S / 2 + C), where S is the summed slopes and C the kernel between the sets'
changes. That holds because a set's own curvature is at most its slope: the SMO would otherwise have
stopped short.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oocmkl.solvers.protocols import Gram

# The whole step is taken if the best t is at least this. A shorter step would lift every row off
# its bound, and costs more sweeps than solving the sets again in turn.
NEARLY_WHOLE = 0.8


class Move(NamedTuple):
    """What solving one working set would do."""

    rows: np.ndarray
    before: np.ndarray
    after: np.ndarray
    residual: np.ndarray  # before

    def slope(self, epsilon: float) -> float:
        shrinkage = epsilon * (np.abs(self.after).sum() - np.abs(self.before).sum())
        return float((self.after - self.before) @ self.residual - shrinkage)


def are_compatible(gram: Gram, moves: Sequence[Move], epsilon: float, approximate: bool) -> bool:
    """The line search. `gram` has one task."""
    changed = [
        (m.rows[m.after != m.before], (m.after - m.before)[m.after != m.before]) for m in moves
    ]
    cross = 0.0
    for k, (columns, change) in enumerate(changed[1:], 1):
        rows, earlier = map(np.concatenate, zip(*changed[:k], strict=True))
        margins = gram.apply(rows, columns, change[None], approximate)[:, 0]
        cross += float(gram.mixture(0) @ margins @ earlier)
    slope = max(sum(move.slope(epsilon) for move in moves), 0.0)
    return slope >= NEARLY_WHOLE * (slope + 2 * cross)
