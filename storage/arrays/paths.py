"""Arrays that are given by their path."""

from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.storage.faults import explained
from oocmkl.storage.watch import Watch
from oocmkl.storage.zarr_format import METADATA


def open_array(path: Path) -> tuple[Any, Watch]:
    """A read-only map of a `.npy` file, or a Zarr array; and the watch on its file."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    with explained(path):
        return _open_zarr(path) if path.is_dir() else _open_npy(path)


def _open_npy(path: Path) -> tuple[np.memmap, Watch]:
    watch = Watch(path)
    try:
        return np.lib.format.open_memmap(path, mode="r"), watch
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"{path} is not a complete .npy file of numbers or text ({error}). "
            "Save it with numpy.save, or as a Zarr array."
        ) from error


def _open_zarr(path: Path) -> tuple[Any, Watch]:
    import zarr

    try:
        array = zarr.open_array(path, mode="r")
    except (ValueError, FileNotFoundError) as error:
        raise ValueError(
            f"{path} is not a Zarr array. If it is a Zarr group, give the path of one array in it."
        ) from error
    metadata = METADATA if array.metadata.zarr_format > 2 else ".zarray"
    return array, Watch(path / metadata, standing_for=path)
