"""Several exact solvers, each on its own rows, as one inner problem: W(d) is the sum of theirs."""

from collections.abc import Callable, Sequence

import numpy as np

from oocmkl.solvers.dual.solver import DualSolver
from oocmkl.solvers.protocols import Bounds, Goal, InnerSolver


class SummedSolver(InnerSolver):
    """Each part has one group. `advance` takes steps of some of the parts that are not ready."""

    def __init__(
        self, parts: Sequence[DualSolver], advance: Callable[[list[DualSolver]], None]
    ) -> None:
        self.parts, self._advance = parts, advance
        self.convex, self.costly_gradient = parts[0].convex, parts[0].costly_gradient

    @property
    def due(self) -> list[DualSolver]:
        """The parts that wait to begin a sweep."""
        return [part for part in self.parts if part.groups[0].due]

    def ready(self, group: int) -> bool:
        return all(part.ready(0) for part in self.parts)

    def step(self) -> None:
        if len(behind := [part for part in self.parts if not part.ready(0)]) == 1:
            behind[0].step()
        else:
            self._advance(behind)

    def set_weights(self, group: int, d: np.ndarray) -> None:
        for part in self.parts:
            part.set_weights(0, d)

    def refine(self, group: int, goal: Goal) -> None:
        # Parts are due already only after a resumption, when the others have had their turn.
        for part in self.due or self.parts:
            part.refine(0, goal)

    def bounds(self, group: int) -> Bounds:
        lower, gap, linear, repeated = zip(*(part.bounds(0) for part in self.parts), strict=True)
        return Bounds(sum(lower), sum(gap), None if None in linear else sum(linear), all(repeated))

    def gradient(self, group: int) -> np.ndarray | None:
        return _total([part.gradient(0) for part in self.parts])

    def hessian(self, group: int) -> np.ndarray | None:
        return _total([part.hessian(0) for part in self.parts])

    def certify(self, group: int) -> bool:
        certified = [part.certify(0) for part in self.parts]  # Each must schedule its own work.
        return all(certified)

    def rounding(self, group: int) -> float:
        return sum(part.rounding(0) for part in self.parts)

    def noise(self, group: int) -> float:
        return sum(part.noise(0) for part in self.parts)

    def cheap_precision(self, group: int) -> bool:
        return all(part.cheap_precision(0) for part in self.parts)


def _total(terms: list[np.ndarray | None]) -> np.ndarray | None:
    known = [term for term in terms if term is not None]
    return sum(known[1:], known[0]) if len(known) == len(terms) else None
