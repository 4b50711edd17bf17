"""Independent pieces of work side by side, for a slice of time."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from oocmkl.runtime.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")

# No new step begins after so many seconds. Longer delays a checkpoint; shorter has threads wait
# for each other more often.
SLICE_SECONDS = 1.0


class Turns:
    def __init__(self, pool: Workers, count: int) -> None:
        self._pool, self._count = pool, count
        self.workers = _SharedWorkers(pool, -(-pool.threads // count))

    def advance(self, items: Iterable[Item], step: Callable[[Item], bool]) -> None:
        """Each thread takes the next item, and steps it while `step` says that it needs more.

        So items are begun in order, and at most one for each thread is left unfinished.
        """
        waiting, end = iter(list(items)), time.monotonic() + SLICE_SECONDS

        def take_turns(_: int) -> None:
            for item in waiting:
                while step(item) and time.monotonic() < end:
                    self._pool.check()
                if time.monotonic() >= end:
                    return
                self._pool.check()

        self._pool.map(take_turns, range(self._count))


class _SharedWorkers(Workers):
    """Work is cut up for one item's share of the threads, but any idle thread may take a piece."""

    def __init__(self, pool: Workers, threads: int) -> None:
        super().__init__(threads, pool.check)
        self._pool, self.profile, self._changed = pool, pool.profile, pool._changed

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return self._pool.map(function, items)
