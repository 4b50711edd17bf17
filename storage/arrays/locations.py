"""Opening an array again from its file, so that a pickle holds its location and not its entries."""

import mmap
from collections.abc import Callable
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.storage.arrays.paths import open_array


def opener_of(array: Any) -> Callable[[], Any] | None:
    """A picklable function that opens a mapped NumPy array or a Zarr array in any process.

    None if the array exists only in memory.
    """
    if isinstance(array, np.ndarray):
        return _opener_of_map(array)
    if not type(array).__module__.startswith("zarr"):
        return None
    from zarr.storage import LocalStore, MemoryStore

    if isinstance(array.store, LocalStore):  # Its own pickle would read absent chunks as zeros.
        return partial(_open_zarr, (array.store.root / array.path).absolute())
    return None if isinstance(array.store, MemoryStore) else partial(copy, array)


def pickled_by_location(wrapper: Callable[..., Any], array: Any, *rest: Any) -> tuple[Any, ...]:
    """The result of `__reduce__` for `wrapper(array, *rest)`. NumPy would copy a map whole."""
    if (opener := opener_of(array)) is None:
        return wrapper, (array, *rest)
    return _wrap_opened, (wrapper, opener, *rest)


def _wrap_opened(wrapper: Callable[..., Any], opener: Callable[[], Any], *rest: Any) -> Any:
    return wrapper(opener(), *rest)


def _opener_of_map(array: np.ndarray) -> Callable[[], np.ndarray] | None:
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    is_map = isinstance(root.base, mmap.mmap)
    # In the mode "c", changes to the array never reach its file.
    if not (is_map and isinstance(root, np.memmap) and root.filename and root.mode != "c"):
        return None
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return partial(_map_view, root.filename, array.shape, array.dtype, offset, array.strides)


def _map_view(file: str, shape: tuple, dtype: np.dtype, offset: int, strides: tuple) -> np.ndarray:
    """A read-only array whose first entry is `offset` bytes into the file."""
    return np.ndarray(shape, dtype, np.memmap(file, np.uint8, mode="r"), offset, strides)


def _open_zarr(path: Path) -> Any:
    return open_array(path)[0]
