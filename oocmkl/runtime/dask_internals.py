"""Every use of what Dask and `distributed` do not document. A new release may break these."""

from __future__ import annotations

import sys
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from distributed import Client, Future, Scheduler


class WorkerLimits(NamedTuple):
    memory: int | None  # in bytes; None or 0 if there is no limit
    threads: int


def worker_limits() -> WorkerLimits | None:
    """The limits of the Dask worker whose task this thread is running. None outside a task."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            worker = distributed.get_worker()
            return WorkerLimits(worker.memory_manager.memory_limit, worker.state.nthreads)
    return None


def allow_any_worker(client: Client, futures: Collection[Future]) -> None:
    """Make the scheduler forget which workers these tasks were submitted to."""
    assert client.scheduler is not None
    client.sync(client.scheduler.set_restrictions, worker={future.key: [] for future in futures})


def is_connected(scheduler: Scheduler, client_id: str) -> bool:
    return client_id in scheduler.clients


def empty_chunk(collection: Any) -> Any:
    """An array, frame or series without rows, of the type of a Dask collection's chunks."""
    return collection._meta
