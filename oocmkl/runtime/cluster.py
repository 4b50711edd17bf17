"""Working with the user's Dask cluster: finding it, keeping to its limits, and running tasks."""

from __future__ import annotations

import math
import sys
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from copy import copy
from itertools import islice
from typing import TYPE_CHECKING, Any

from oocmkl.runtime.budget import format_size

if TYPE_CHECKING:
    from distributed import Client, Future

# Tasks in flight for each worker thread: enough that none idles behind a slow one.
TASKS_PER_THREAD = 3
# The share of a worker's memory limit for our tasks. The rest is for its imports, and keeps it
# below the level at which it pauses.
WORKER_MEMORY_SHARE = 1 / 3
# Seconds of waiting for workers between two chances to stop.
PATIENCE = 0.25


def _this_worker() -> Any:
    """The Dask worker whose task this thread is running, or None."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


def active_client() -> Client | None:
    """The user's client. None inside a task, where waiting for other tasks could deadlock."""
    if (distributed := sys.modules.get("distributed")) and _this_worker() is None:
        with suppress(ValueError):
            return distributed.default_client()
    return None


def task_memory(most: int, beside: int = 0, least: int = 1) -> int:
    """The bytes, up to `most`, that the caller may use if it is a task that also holds `beside`.

    Dask counts mapped files against a worker's limit, and restarts a worker that passes it.
    """
    worker = _this_worker()
    if worker is None or not (limit := worker.memory_manager.memory_limit):
        return most
    share = WORKER_MEMORY_SHARE / worker.state.nthreads
    if beside + least > share * limit:
        raise ValueError(
            f"A Dask worker's memory_limit is {format_size(limit)}, but this work needs more than "
            f"{format_size(int((beside + least) / share))}. Raise it, or use fewer threads."
        )
    return min(most, int(share * limit) - beside)


def worker_threads(client: Client) -> int:
    """The tasks that the cluster can run at once now."""
    return sum(client.nthreads().values())


def send(client: Client, value: Any, near: Collection[str] = ()) -> Future:
    """Put a value on the cluster, on a worker of `near` if possible. It outlives any worker."""
    import cloudpickle

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(cloudpickle.loads, cloudpickle.dumps(value), **_preferring(near))


def copy_near(client: Client, future: Future, near: Collection[str]) -> Future:
    """Dask would drop a copy that it made itself, and fetch the value again at its next use."""
    return client.submit(copy, future, **_preferring(near))


def _preferring(workers: Collection[str]) -> dict[str, Any]:
    loosely = {"workers": list(workers), "allow_other_workers": True}
    return {"pure": False} | (loosely if workers else {})


def settle(client: Client, futures: Collection[Future], check: Callable[[], None]) -> None:
    """Wait for these, and forget where they were wanted.

    If all workers died at once, Dask would keep such a task waiting for the one that it preferred.
    """
    wait_for(futures, check)
    assert client.scheduler is not None
    client.sync(client.scheduler.set_restrictions, worker={future.key: [] for future in futures})


def on_each_worker(client: Client, task: Callable[[], Any], check: Callable[[], None]) -> list[Any]:
    """A task's result on each worker. If there is none yet, this waits for the first."""
    places = [[worker] for worker in client.nthreads()] or [[]]
    futures = [client.submit(task, **_preferring(place)) for place in places]
    wait_for(futures, check)
    return client.gather(futures)


def wait_for(futures: Iterable[Future], check: Callable[[], None]) -> None:
    for future in futures:
        while not (future.done() or ended([future])):
            check()


def ended(futures: Collection[Future]) -> list[Future]:
    """Those that have ended, in any way, after waiting a moment for the first."""
    from distributed import wait

    if not futures:
        time.sleep(PATIENCE)
        return []
    with suppress(TimeoutError, CancelledError):
        wait(list(futures), PATIENCE, "FIRST_COMPLETED")
    return [future for future in futures if future.done()]


class Flag:
    """A sign from the client to its running tasks, which may look at it as often as they like."""

    def __init__(self) -> None:
        self._name = f"oocmkl-{uuid.uuid4().hex}"
        self._raised, self._asked_at = False, -math.inf

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_asked_at": -math.inf}  # Another machine has another clock.

    def raise_it(self) -> None:
        from distributed import Event

        Event(self._name).set()

    def is_raised(self) -> bool:
        from distributed import Event

        if not self._raised and time.monotonic() - self._asked_at > PATIENCE:
            self._raised, self._asked_at = Event(self._name).is_set(), time.monotonic()
        return self._raised


def run_tasks(
    client: Client, task: Callable[[Any], Any], arguments: Iterable, check: Callable[[], None]
) -> Iterator[Any]:
    """Run `task` on each argument, and yield the results in that order.

    The scheduler runs the tasks of a killed worker again, so `task` must be idempotent.
    """
    arguments = iter(arguments)
    queue: deque[Future] = deque()
    try:
        while True:
            check()
            free = TASKS_PER_THREAD * max(1, worker_threads(client)) - len(queue)
            for argument in islice(arguments, max(free, 0)):
                queue.append(client.submit(task, argument, pure=False))
            if not queue:
                return
            if ended([queue[0]]):
                yield queue.popleft().result()
    finally:
        client.cancel(list(queue))
