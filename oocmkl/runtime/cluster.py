"""Working with the user's Dask cluster: finding it, keeping to its limits, and waiting for it."""

from __future__ import annotations

import math
import sys
import time
import uuid
import warnings
from collections.abc import Collection
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from oocmkl.runtime.budget import format_size
from oocmkl.runtime.dask_internals import worker_limits

if TYPE_CHECKING:
    from distributed import Client, Future

# The share of a worker's memory limit for our tasks. The rest is for its imports, and keeps it
# below the level at which it pauses.
WORKER_MEMORY_SHARE = 1 / 3
# Seconds of waiting for workers between two chances to stop.
PATIENCE = 0.25


def active_client() -> Client | None:
    """The user's client. None inside a task, where waiting for other tasks could deadlock."""
    if (distributed := sys.modules.get("distributed")) and worker_limits() is None:
        with suppress(ValueError):
            return distributed.default_client()
    return None


def is_dask(value: Any) -> bool:
    return type(value).__module__.startswith("dask") and hasattr(type(value), "to_delayed")


def task_memory(most: int, beside: int = 0, least: int = 1) -> int:
    """The bytes, up to `most`, that a task may use if it already holds `beside` bytes.

    Dask counts mapped files against a worker's limit, and restarts a worker that passes it.
    """
    worker = worker_limits()
    if worker is None or not (limit := worker.memory):
        return most
    share = WORKER_MEMORY_SHARE / worker.threads
    if beside + least > share * limit:
        raise ValueError(
            f"A Dask worker's memory_limit is {format_size(limit)}, but this work needs more than "
            f"{format_size(int((beside + least) / share))}. Raise it, or use fewer threads."
        )
    return min(most, int(share * limit) - beside)


def has_room(shared: int, for_each_thread: int) -> bool:
    """Whether this task's worker may hold these bytes for all of its tasks, and those for each."""
    worker = worker_limits()
    if worker is None or not worker.memory:
        return True
    return shared + for_each_thread * worker.threads <= WORKER_MEMORY_SHARE * worker.memory


def worker_threads(client: Client) -> int:
    """The tasks that the cluster can run at once now."""
    return sum(client.nthreads().values())


def submit_near(client: Client, workers: Collection[str], *call: Any) -> Future:
    """Submit a function and its arguments, to one of these workers if any of them is alive."""
    preferred = list(workers) or None
    return client.submit(*call, pure=False, workers=preferred, allow_other_workers=bool(preferred))


def send(client: Client, value: Any, near: Collection[str] = ()) -> Future:
    """Put a value on one worker, of `near` if possible. A value for all workers is `Shared`.

    Unlike `Client.scatter`, this leaves a copy with the scheduler, which outlives the worker.
    """
    import cloudpickle

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return submit_near(client, near, cloudpickle.loads, cloudpickle.dumps(value))


def ended(futures: Collection[Future]) -> list[Future]:
    """The futures that have finished, failed or been cancelled, after a short wait for one."""
    from distributed import wait

    if not futures:
        time.sleep(PATIENCE)
        return []
    with suppress(TimeoutError, CancelledError):
        wait(list(futures), PATIENCE, "FIRST_COMPLETED")
    return [future for future in futures if future.done()]


class StopSignal:
    """A signal from the client to its running tasks, which is cheap for them to poll."""

    def __init__(self) -> None:
        self._name = f"oocmkl-{uuid.uuid4().hex}"
        self._is_set, self._asked_at = False, -math.inf

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_asked_at": -math.inf}  # Another machine has another clock.

    def set(self) -> None:
        from distributed import Event

        Event(self._name).set()

    def is_set(self) -> bool:
        from distributed import Event

        if not self._is_set and time.monotonic() - self._asked_at > PATIENCE:
            self._is_set, self._asked_at = Event(self._name).is_set(), time.monotonic()
        return self._is_set
