"""The versioned, checksummed description of a row store, finished or not."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oocmkl.storage import files
from oocmkl.storage.rows.flat import ArrayInfo, DamagedStore, damaged
from oocmkl.storage.zarr_format import group_metadata

FORMAT = "oocmkl-rows"
VERSION = 1

JOURNAL = "unfinished.json"
DENSE_ARRAY = "X"
CSR_ARRAYS = ("data", "indices", "indptr")
COLUMNS = "columns"


class NotARowStore(DamagedStore, ValueError):
    """A wrong path if the user gave it, and damage if the folder is ours."""


@dataclass(frozen=True)
class Manifest:
    """`attributes` holds the writer's progress until the store is finished."""

    n_rows: int
    n_features: int
    sparse: bool
    arrays: dict[str, ArrayInfo] = field(default_factory=dict)
    attributes: dict[str, Any] | None = None

    @property
    def columns(self) -> list[str]:
        prefix = f"{COLUMNS}/"
        return [name.removeprefix(prefix) for name in self.arrays if name.startswith(prefix)]

    def write(self, path: Path) -> None:
        """Save as the metadata of a Zarr group, atomically and durably."""
        # Through JSON first, so that the checksum is that of what a reader will see.
        content = json.loads(files.to_json(self._to_json()))
        attributes = {
            "format": FORMAT,
            "version": VERSION,
            "checksum": _checksum(content),
            "store": content,
        }
        files.write_json(path, group_metadata(attributes), durable=True)

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        """Load and verify what `write` saved."""
        try:
            attributes = dict(json.loads(path.read_bytes())["attributes"])
        except (ValueError, KeyError, TypeError):
            raise damaged(path, "is not Zarr metadata") from None
        if attributes.get("format") != FORMAT:
            raise NotARowStore(
                f"{path.parent} is not an oocmkl row store. "
                "If it is a Zarr group, give the path of one array inside it."
            )
        version, content = attributes.get("version"), attributes.get("store")
        if isinstance(version, int) and version > VERSION:
            raise ValueError(
                f"{path.parent} is a row store of version {version}, and this oocmkl reads up to "
                f"version {VERSION}. Upgrade oocmkl."
            )
        if not isinstance(content, dict) or attributes.get("checksum") != _checksum(content):
            raise damaged(path, "is altered")
        return cls._from_json(content)

    def _to_json(self) -> dict[str, Any]:
        """These keys are the format (docs/internals/formats.md), whatever the fields are called."""
        return {
            "n_rows": self.n_rows,
            "n_features": self.n_features,
            "sparse": self.sparse,
            "arrays": {
                name: {"dtype": info.dtype, "shape": info.shape, "checksums": info.checksums}
                for name, info in self.arrays.items()
            },
            "attributes": self.attributes,
        }

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> "Manifest":
        arrays = {
            name: ArrayInfo(entry["dtype"], entry["shape"], entry["checksums"])
            for name, entry in content["arrays"].items()
        }
        shape = content["n_rows"], content["n_features"]
        return cls(*shape, content["sparse"], arrays, content["attributes"])


def _checksum(content: dict[str, Any]) -> int:
    return files.crc32c(json.dumps(content, sort_keys=True).encode())
