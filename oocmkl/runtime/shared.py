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
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from oocmkl.runtime.dask_internals import is_connected

if TYPE_CHECKING:
    from distributed import Client

Value = TypeVar("Value")

# A pickle goes to the scheduler in pieces, since msgpack limits one call's arguments to 4 GiB.
MESSAGE_BYTES = 64 << 20

# In the scheduler's process: by name, each pickle and the client that it belongs to.
_pickles: WeakKeyDictionary[Any, dict[str, tuple[bytearray, str]]] = WeakKeyDictionary()

# In a worker's process: by name, the values that its tasks have asked for.
_values: dict[str, Any] = {}
_fetching = threading.RLock()


class BuiltOnWorker:
    """Unpickles as `function(**arguments)`, for a value that is better built there than sent."""

    def __init__(self, function: Callable[..., Any], **arguments: Any) -> None:
        self._build = partial(function, **arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._build, ()


class Shared(Generic[Value]):
    """A handle to a value, which pickles as a short name.

    The scheduler keeps the value until `release` is called or the client disconnects.
    """

    def __init__(self, client: Client, value: Value | BuiltOnWorker) -> None:
        import cloudpickle

        self._client, self._name = client, uuid.uuid4().hex
        pickled = cloudpickle.dumps(value)
        for start in range(0, len(pickled), MESSAGE_BYTES):
            piece = pickled[start : start + MESSAGE_BYTES]
            client.run_on_scheduler(_append, self._name, piece, client.id)

    def __getstate__(self) -> dict[str, Any]:
        return {"_name": self._name}

    def get(self) -> Value:
        """The value, in a task. A worker's first call fetches it from the scheduler."""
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
        """Drop the value. Workers drop their copies at their next fetch, or now if `everywhere`."""
        with suppress(OSError, RuntimeError):  # The cluster may be gone.
            self._client.run_on_scheduler(_discard, self._name)
            if everywhere:
                self._client.run(_forget, self._name, on_error="ignore")


def _pickles_of(scheduler: Any) -> dict[str, tuple[bytearray, str]]:
    """A scheduler's entry in `_pickles`, after dropping the values of clients that were killed."""
    _pickles[scheduler] = {
        name: (pickled, client)
        for name, (pickled, client) in _pickles.get(scheduler, {}).items()
        if is_connected(scheduler, client)
    }
    return _pickles[scheduler]


def _append(name: str, piece: bytes, client: str, dask_scheduler: Any = None) -> None:
    pickled, _ = _pickles_of(dask_scheduler).setdefault(name, (bytearray(), client))
    pickled.extend(piece)


def _look_up(name: str, dask_scheduler: Any = None) -> tuple[bytearray | None, list[str]]:
    pickles = _pickles_of(dask_scheduler)
    return pickles[name][0] if name in pickles else None, list(pickles)


def _discard(name: str, dask_scheduler: Any = None) -> None:
    _pickles_of(dask_scheduler).pop(name, None)


def _forget(name: str) -> None:
    _values.pop(name, None)  # Without the lock, whose holder may be waiting for this event loop.
