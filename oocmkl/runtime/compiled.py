"""The one way in which this project compiles a function."""

import zlib
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from numba import njit

# Compiled code from these files is inlined into other files' functions. numba's cache watches
# only a function's own file, so their digest goes into the name of every cache entry.
_SHARED_SOURCES = (
    files("oocmkl") / "runtime/lanes.py",
    files("oocmkl") / "kernels/metrics.py",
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


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It works in place and releases the GIL."""
    function.__qualname__ += f"_{_DIGEST:x}"
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No cache folder is writable.
        return njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only compiled functions call."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return njit(**options)(function)
