"""A sum over blocks of work, on threads (`Workers`) or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Protocol

from oocmkl.runtime.cluster import run_tasks
from oocmkl.runtime.workers import Item, Result

if TYPE_CHECKING:
    from distributed import Client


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
        return reduce(add, run_tasks(self.client, function, blocks, self.check))
