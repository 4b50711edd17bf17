"""Values that all tasks need, and that travel to each worker of a Dask cluster once.

A future would not do. Dask drops its copies whenever no task waits for them, and it sends a task to
the workers that hold its inputs, which would leave the others idle.
"""

from __future__ import annotations

import pickle
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from distributed import Client

Value = TypeVar("Value")

# In the scheduler's process: by name, each pickle and the client that it belongs to.
_pickles: WeakKeyDictionary[Any, dict[str, tuple[bytes, str]]] = WeakKeyDictionary()

# In a worker's process: by name, the values that its tasks have asked for.
_values: dict[str, Any] = {}
_fetching = threading.RLock()


class Recipe:
    """Unpickles as `function(*arguments)`, for what is better made on the worker than sent."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._arguments


class Shared(Generic[Value]):
    """It pickles as a name. The scheduler keeps the value until `release`, or its client's end."""

    def __init__(self, client: Client, value: Value | Recipe) -> None:
        import cloudpickle

        self._client, self._name = client, uuid.uuid4().hex
        client.run_on_scheduler(_keep, self._name, cloudpickle.dumps(value), client.id)

    def __getstate__(self) -> dict[str, Any]:
        return {"_name": self._name}

    def get(self) -> Value:
        """Call this in a task."""
        from distributed import get_client

        with _fetching:
            if self._name not in _values:
                pickled, in_use = get_client().run_on_scheduler(_look_up, self._name)
                for name in set(_values).difference(in_use):
                    _forget(name)
                if pickled is None:
                    raise InterruptedError("The fit that this task belongs to has ended.")
                _values[self._name] = pickle.loads(pickled)
            return _values[self._name]

    def release(self, everywhere: bool = False) -> None:
        """A worker drops its copy when it next fetches a value, or now if `everywhere`."""
        with suppress(OSError, RuntimeError):  # The cluster may be gone.
            self._client.run_on_scheduler(_discard, self._name)
            if everywhere:
                self._client.run(_forget, self._name, on_error="ignore")


def _kept_by(scheduler: Any) -> dict[str, tuple[bytes, str]]:
    """Without those of clients that were killed."""
    kept = _pickles.get(scheduler, {})
    _pickles[scheduler] = {name: own for name, own in kept.items() if own[1] in scheduler.clients}
    return _pickles[scheduler]


def _keep(name: str, pickled: bytes, client: str, dask_scheduler: Any = None) -> None:
    _kept_by(dask_scheduler)[name] = pickled, client


def _look_up(name: str, dask_scheduler: Any = None) -> tuple[bytes | None, list[str]]:
    kept = _kept_by(dask_scheduler)
    return kept[name][0] if name in kept else None, list(kept)


def _discard(name: str, dask_scheduler: Any = None) -> None:
    _kept_by(dask_scheduler).pop(name, None)


def _forget(name: str) -> None:
    _values.pop(name, None)  # Without the lock, whose holder may be waiting for this event loop.
