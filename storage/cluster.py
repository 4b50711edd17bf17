"""Hand bounded batches of tasks to the workers of a Dask cluster, when the user has one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from oocmkl.storage.budget import format_size

if TYPE_CHECKING:
    from distributed import Client

# Tasks in flight for each worker thread: enough that none idles, few enough to stop soon.
TASKS_PER_THREAD = 2
# The share of a worker's memory limit for our tasks. The rest is for its imports, and keeps it
# below the level at which it pauses.
WORKER_MEMORY_SHARE = 1 / 3
# Seconds of waiting for workers between two chances to stop.
PATIENCE = 0.25


def active_client() -> Client | None:
    """The user's client. None inside a task, where waiting for other tasks could deadlock."""
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client, get_worker

    with suppress(ValueError):
        get_worker()
        return None
    with suppress(ValueError):
        return default_client()
    return None


def task_memory(most: int, mapped: int) -> int:
    """The bytes, up to `most`, that the calling task may use beside `mapped` bytes of files.

    Dask counts mapped files against a worker's limit, and restarts a worker that passes it.
    """
    from distributed import get_worker

    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    if not limit:
        return most
    share = WORKER_MEMORY_SHARE / worker.state.nthreads
    if mapped >= share * limit:
        raise ValueError(
            f"A Dask worker's memory_limit is {format_size(limit)}, but this kernel store needs "
            f"more than {format_size(int(mapped / share))}. Raise it, or use fewer threads."
        )
    return min(most, int(share * limit) - mapped)


def run_tasks(
    client: Client, task: Callable[[Any], None], arguments: Iterable, check: Callable[[], None]
) -> Iterator[None]:
    """Run `task` on each argument, and yield once for each that ends.

    The scheduler runs the tasks of a killed worker again, so `task` must be idempotent.
    """
    from distributed import wait

    arguments = iter(arguments)
    running: set = set()
    try:
        while True:
            check()
            room = TASKS_PER_THREAD * max(1, sum(client.nthreads().values())) - len(running)
            for argument in islice(arguments, max(room, 0)):
                running.add(client.submit(task, argument, pure=False))
            if not running:
                return
            with suppress(TimeoutError):
                wait(running, PATIENCE, "FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                future.result()
                running.remove(future)
                yield
    finally:
        client.cancel(list(running))
