"""The user's Zarr and Dask arrays in a form that is safe to pickle.

A `ZipStore` opens its file again, in its first mode, when it is unpickled or read after `close`.
With mode="w" that empties the file. Dask pickles and unpickles an array merely to name it.
"""

import io
import pickle
import sys
from typing import Any

import numpy as np


def read_only(array: Any) -> Any:
    """A copy that only reads each `ZipStore` that `array` could write; without any, `array`."""
    if "zarr" not in sys.modules or _package(array) not in ("zarr", "dask"):
        return array
    import cloudpickle
    from zarr.abc.store import Store
    from zarr.storage import WrapperStore, ZipStore

    from oocmkl.storage.arrays.zip_reader import ZipReader

    shared: list[Any] = []  # what the copy refers to, and the pickle leaves out
    readers: list[ZipReader] = []

    # Only pickling finds a store wherever it lies: in a wrapper, a task or a closure.
    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            kinds = type(part).__mro__
            if ZipStore in kinds and part._zmode != "r":
                readers.append(part := ZipReader(part.path, part))
            is_plain_store = Store in kinds and WrapperStore not in kinds
            is_held = np.ndarray in kinds or _package(part) == "distributed"
            if not (is_plain_store or is_held or type(part) is ZipReader):
                return None
            shared.append(part)
            return len(shared) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return shared[number]

    try:
        Pickler(buffer := io.BytesIO()).dump(array)
    except (pickle.PicklingError, TypeError):  # Then nothing else can pickle it either.
        return array
    return Unpickler(io.BytesIO(buffer.getvalue())).load() if readers else array


def _package(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]
