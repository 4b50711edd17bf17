"""The one way in which this project compiles a function."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

from numba import njit, uint64
from numba.core import event

from oocmkl.runtime.code_cache import CodeCache

# Compiled code from these files is inlined into other files' functions. numba's cache watches
# only a function's own file, so their digest goes into the name of every cache entry.
_SHARED_SOURCES = (
    files("oocmkl") / "runtime/lanes.py",
    files("oocmkl") / "kernels/metrics.py",
    files("oocmkl") / "kernels/binned/keys.py",
    files("oocmkl") / "kernels/compute/distances.py",
    files("oocmkl") / "kernels/compute/profiles.py",
    files("oocmkl") / "kernels/compute/tiles.py",
    files("oocmkl.solvers") / "dual/duals.py",
)
_DIGEST = zlib.crc32(b"".join(source.read_bytes() for source in _SHARED_SOURCES))

# Without the runtime a function cannot allocate, and pays for no reference counts.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


# An index of this type is not tested for being negative.
unsigned: Any = uint64


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It works in place and releases the GIL."""
    function.__qualname__ += f"_{_DIGEST:x}"
    dispatcher = njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # No cache folder is writable.
        dispatcher._cache = CodeCache(function)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only compiled functions call."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return njit(**options)(function)


def spliced(function: Callable[..., Any]) -> Callable[..., Any]:
    """`inlined` for a long function with one caller, which is then optimized once and not twice."""
    return njit(inline="always", **_OPTIONS)(function)


def awaits_first_compilation(function: Any) -> bool:
    """Whether a `compiled` function has a cache, and is neither in it nor in this process."""
    cache = getattr(function, "_cache", None)
    return isinstance(cache, CodeCache) and not function.overloads and cache.is_empty


class _FirstCompilation(event.Listener):
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._told = report, False

    def on_start(self, _: event.Event) -> None:
        if not self._told:
            self._told = True
            self._report(
                "Waiting for the compiler, which max_time cannot cut short. "
                "Later runs reuse the compiled code."
            )

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def announcing_compilation(report: Callable[[str], None]) -> Iterator[None]:
    """Say once why the block takes longer, if it needs code that is not in the cache."""
    with event.install_listener("numba:compile", _FirstCompilation(report)):
        yield
