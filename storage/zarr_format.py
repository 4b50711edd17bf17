"""The Zarr v3 metadata of our stores, written directly because importing zarr is slow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

METADATA = "zarr.json"
RAW_CODEC = {"name": "bytes", "configuration": {"endian": "little"}}
CHECKED_CODECS = [RAW_CODEC, {"name": "crc32c"}]


def stored_dtype(dtype: Any) -> np.dtype:
    """`dtype` in the byte order of the stores."""
    stored = np.dtype(dtype).newbyteorder("<")
    if stored.kind not in "biuf" or stored.itemsize > 8:
        raise ValueError(f"A store holds real numbers of up to 64 bits, not {stored}.")
    return stored


def array_metadata(
    shape: Sequence[int],
    chunks: Sequence[int],
    dtype: np.dtype,
    codecs: list[Any],
    attributes: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Describe an array whose chunk (i, j) is the file `c/i/j`."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        # Zarr reads a missing chunk as this, and NaN is harder to overlook than 0.
        "fill_value": "NaN" if dtype.kind == "f" else dtype.type(0),
        "codecs": codecs,
        "attributes": attributes or {},
    }


def group_metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    """Describe a group."""
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}
