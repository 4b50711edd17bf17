"""Running many tasks on a Dask cluster, a bounded number at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import TYPE_CHECKING

from oocmkl.runtime.cluster import ended, submit_near, worker_threads
from oocmkl.runtime.dask_internals import allow_any_worker
from oocmkl.runtime.shared import Shared
from oocmkl.runtime.workers import Item, Result

if TYPE_CHECKING:
    from distributed import Client, Future

# Tasks in flight for each worker thread: enough that none idles behind a slow one.
TASKS_PER_THREAD = 3
# Results that the workers add up before they return one. More would keep the caller waiting longer.
BLOCKS_PER_SUM = 16


@dataclass(frozen=True)
class ClusterExecutor:
    """Calls a function on blocks of work. The function travels to each worker once.

    A block may hold futures in lists and tuples, which the function gets as their values. A killed
    worker's blocks run again, so the function must be idempotent.
    """

    client: Client
    check: Callable[[], None]  # raises to abandon the work

    def map(self, function: Callable[[Item], Result], blocks: Iterable[Item]) -> Iterator[Result]:
        """The result of each block, in order."""
        return self._in_order(function, blocks, 1, None)

    def map_reduce(
        self,
        function: Callable[[Item], Result],
        blocks: Iterable[Item],
        add: Callable[[Result, Result], Result],
    ) -> Result:
        """The results of one or more blocks, added in order. `add` may alter its first argument."""
        return reduce(add, self.partial_sums(function, blocks, add))

    def partial_sums(
        self,
        function: Callable[[Item], Result],
        blocks: Iterable[Item],
        add: Callable[[Result, Result], Result],
    ) -> Generator[Result, None, None]:
        """The sums of groups of consecutive blocks. The number of workers does not affect them."""
        return self._in_order(function, blocks, BLOCKS_PER_SUM, add)

    def on_each_worker(self, task: Callable[[], Result]) -> list[Result]:
        """A task's result on each worker. If there is no worker yet, this waits for the first."""
        places = [[worker] for worker in self.client.nthreads()] or [[]]
        futures = [submit_near(self.client, place, task) for place in places]
        self.wait(futures)
        return self.client.gather(futures)

    def wait(self, futures: Iterable[Future]) -> None:
        for future in futures:
            while not (future.done() or ended([future])):
                self.check()

    def unpin(self, futures: Collection[Future]) -> None:
        """Wait for futures that prefer some workers, and then let any worker compute them again.

        If all workers died at once, Dask would keep such a task waiting for the one it preferred.
        """
        self.wait(futures)
        allow_any_worker(self.client, futures)

    def _in_order(
        self,
        function: Callable[[Item], Result],
        blocks: Iterable[Item],
        group_size: int,
        add: Callable[[Result, Result], Result] | None,
    ) -> Generator[Result, None, None]:
        """A result for each group of blocks. Later groups run while the caller handles one."""
        client, blocks, queue = self.client, iter(blocks), deque["Future"]()
        shared = Shared(client, function)

        def submit(group: list[Item]) -> Future:
            results = client.map(partial(_call, shared), group, key="oocmkl-block", pure=False)
            if add is None:
                return results[0]
            return client.submit(partial(_added_up, add), results, pure=False)

        try:
            while True:
                self.check()
                in_flight = TASKS_PER_THREAD * max(1, worker_threads(client))
                while (len(queue) - 1) * group_size < in_flight and (
                    group := list(islice(blocks, group_size))
                ):
                    queue.append(submit(group))
                if not queue:
                    return
                if ended([queue[0]]):
                    yield queue.popleft().result()
        finally:
            if queue and client.status == "running":
                client.cancel(list(queue))
            shared.release()


def _call(function: Shared[Callable[[Item], Result]], block: Item) -> Result:
    return function.get()(block)


def _added_up(add: Callable[[Result, Result], Result], results: list[Result]) -> Result:
    """The sum of the results. The first is copied, since Dask may need it again."""
    return reduce(add, results[1:], deepcopy(results[0]))
