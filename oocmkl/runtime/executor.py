"""A sum over blocks of work, on threads (`Workers`) or on a Dask cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from oocmkl.runtime.cluster import TASKS_PER_THREAD, ended, worker_threads
from oocmkl.runtime.workers import Item, Result

if TYPE_CHECKING:
    from distributed import Client, Future

# Results that the workers add up before one comes home. More would keep the caller waiting longer.
BLOCKS_PER_SUM = 16


class Executor(Protocol):
    def map_reduce(
        self,
        function: Callable[[Item], Result],
        blocks: Iterable[Item],
        add: Callable[[Result, Result], Result],
    ) -> Result:
        """The results of one or more blocks, added in the blocks' order.

        So the rounding does not depend on who finishes first. `add` may alter its first argument.
        """


@dataclass(frozen=True)
class ClusterExecutor:
    client: Client
    check: Callable[[], None]  # raises to abandon the work

    def map_reduce(
        self,
        function: Callable[[Item], Result],
        blocks: Iterable[Item],
        add: Callable[[Result, Result], Result],
    ) -> Result:
        return reduce(add, self.partial_sums(function, blocks, add))

    def partial_sums(
        self,
        function: Callable[[Item], Result],
        blocks: Iterable[Item],
        add: Callable[[Result, Result], Result],
    ) -> Generator[Result, None, None]:
        """The sums of runs of blocks, in order, which do not depend on the number of workers.

        Later blocks go on while the caller is busy with a sum. A block may hold futures in lists
        and tuples, which `function` gets as their values. A killed worker's blocks run again.
        """
        client, blocks = self.client, iter(blocks)
        queue: deque[Future] = deque()
        try:
            while True:
                self.check()
                busy = TASKS_PER_THREAD * max(1, worker_threads(client))
                while (len(queue) - 1) * BLOCKS_PER_SUM < busy and (
                    run := list(islice(blocks, BLOCKS_PER_SUM))
                ):
                    parts = client.map(function, run, key="oocmkl-block", pure=False)
                    queue.append(client.submit(partial(_added_up, add), parts, pure=False))
                    del parts  # so that the workers free them once they are added
                if not queue:
                    return
                if ended([queue[0]]):
                    yield queue.popleft().result()
        finally:
            if queue and client.status == "running":
                client.cancel(list(queue))


def _added_up(add: Callable[[Result, Result], Result], parts: list[Result]) -> Result:
    """The first part is copied, since Dask may need it again."""
    return reduce(add, parts[1:], deepcopy(parts[0]))
