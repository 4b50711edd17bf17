"""Where the classes now are that the pickles of an earlier release name."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_GRIDS = ("ArrayGrid", "DaskGrid", "ZarrGrid", "MappedZarrGrid", "_map_again")

# A module of release 0.1.0, the one that took over, and each name then and now.
MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "data.schema": ("data.schema", {"Layout": "InputColumns"}),
    "model": ("model.trained", {name: name for name in ("Description", "Model", "Outcome")}),
    "scaling": ("model.scaling", {"Scaler": "Scaler"}),
    "storage.grids": ("storage.arrays.grids", {name: name for name in _GRIDS}),
    "storage.matrices": ("storage.arrays.matrices", {"Matrix": "Matrix"}),
    "storage.rows": ("storage.rows.store", {"MemoryRows": "MemoryRows"}),
}


def answer_to_old_names() -> None:
    """Let `pickle` find them. Their new modules are imported only when it asks."""
    for old in MOVED:
        try:
            module = import_module(name := f"oocmkl.{old}")
        except ModuleNotFoundError:
            module = sys.modules[name] = ModuleType(name)
        vars(module)["__getattr__"] = partial(_find, old)


def _find(old: str, name: str) -> Any:
    new, names = MOVED[old]
    if name not in names:
        raise AttributeError(f"module 'oocmkl.{old}' has no attribute {name!r}")
    return getattr(import_module(f"oocmkl.{new}"), names[name])
