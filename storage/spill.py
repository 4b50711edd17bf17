"""Working arrays that go to disk when their share of the memory budget is used up."""

import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from oocmkl.runtime.budget import format_size
from oocmkl.storage import files
from oocmkl.storage.faults import explain


class Spill:
    """Hands out arrays: in RAM while those alive fit in `memory`, then mapped from `folder()`."""

    def __init__(self, memory: int, folder: Callable[[], Path]) -> None:
        self._memory = memory
        self._folder = folder
        self._lock, self._in_ram = threading.Lock(), 0
        # The sizes of arrays that have died. A finalizer may run anywhere, so it takes no lock.
        self._freed: list[int] = []

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike) -> np.ndarray:
        """Like `np.zeros`. A mapped array's file has no name, so even a kill leaves nothing."""
        lengths = np.atleast_1d(shape).tolist()
        size = math.prod(lengths) * np.dtype(dtype).itemsize
        with self._lock:
            while self._freed:
                self._in_ram -= self._freed.pop()
            if size == 0 or size + self._in_ram <= self._memory:
                array = np.zeros(lengths, dtype)
                self._in_ram += size
                weakref.finalize(array, self._freed.append, size)
                return array
        folder = self._folder()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            try:
                files.reserve(file, size)
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"Cannot put {format_size(size)} of working data in {folder}: "
                    f"{explain(error).strerror}. It would not go to disk with more memory.",
                ) from error
            return files.map_array(file, lengths, dtype, writable=True)
