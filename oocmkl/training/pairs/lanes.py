"""Independent pieces of work side by side, for a slice of time."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from oocmkl.runtime.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")

# Lanes begin no new step after so many seconds. Longer delays a checkpoint; shorter has them wait
# for each other more often.
SLICE_SECONDS = 1.0


class Lanes:
    def __init__(self, pool: Workers, count: int) -> None:
        self._pool, self._count = pool, count
        self.workers = _LaneWorkers(pool, -(-pool.threads // count))

    def advance(self, items: Iterable[Item], step: Callable[[Item], bool]) -> None:
        """Each lane takes the next item, and steps it while `step` says that there is more to do.

        So items are begun in order, and at most one for each lane is left unfinished.
        """
        waiting, end = iter(list(items)), time.monotonic() + SLICE_SECONDS

        def lane(_: int) -> None:
            for item in waiting:
                while step(item) and time.monotonic() < end:
                    self._pool.check()
                if time.monotonic() >= end:
                    return
                self._pool.check()

        self._pool.map(lane, range(self._count))


class _LaneWorkers(Workers):
    """Work is cut up for one lane's share of the threads, but any idle thread may take a piece."""

    def __init__(self, pool: Workers, threads: int) -> None:
        super().__init__(threads, pool.check)
        self._pool, self.profile, self._changed = pool, pool.profile, pool._changed

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return self._pool.map(function, items)
