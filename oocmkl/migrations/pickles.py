"""Models in the pickles of releases 0.1 and 0.2, which held the library's internal objects.

Those objects are taken as plain records, and their attributes are written out as the contents of a
model file, from which today's model is made. Every name here is as those releases had it, so
nothing changes when a class is renamed or moved. Later pickles hold a file's contents already.
"""

import os
import sys
from abc import ABC
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

# From a format version, a header, arrays and kernel specs to a model.
Restore = Callable[[int, dict[str, Any], dict[str, Any], list[Any]], Any]

_GRIDS = "ArrayGrid DaskGrid ZarrGrid MappedZarrGrid _map_again"

# By module, the internal names in those pickles. Those that end in "Model" are models.
_INTERNAL = {
    "data.schema": "Layout InputColumns Origin Schema",
    "kernels.bank": "Bank",
    "kernels.catalogue": "Catalogue",
    "kernels.column_maps": "ColumnMap",
    "kernels.external": "FromFunction FromMatrix",
    "model": "Description Model Outcome",
    "model.centers": "CenterModel",
    "model.pairs": "PairModel",
    "model.scaling": "Scaler",
    "model.trained": "Description Model Outcome",
    "scaling": "Scaler",
    "storage.arrays.grids": _GRIDS,
    "storage.arrays.matrices": "Matrix",
    "storage.grids": _GRIDS,
    "storage.matrices": "Matrix",
    "storage.rows": "MemoryRows",
    "storage.rows.store": "MemoryRows",
    "storage.watch": "Watch",
}

# By module, the public classes in those pickles, and the module that documents them.
_PUBLIC = {
    "data.datafile": ("DataFile", "oocmkl"),
    "kernels.specs": (
        "RBF ChiSquared Kernel Laplacian Linear Polynomial Precomputed",
        "oocmkl.kernels",
    ),
    "solvers.regularizers": ("L1 ElasticNet LogDet", "oocmkl.regularizers"),
}


class _Record:
    """Stands in for an internal class or function, and keeps whatever the pickle gives it."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


def answer_to_old_names(restore: Restore) -> None:
    """Let `pickle` find every old name that no module has any more."""

    class OldModel(ABC):  # noqa: B024
        """It has the base of the real models, since only then may its objects change class."""

        def __setstate__(self, state: dict[str, Any]) -> None:
            become_model(self, state, restore)

    def find(module: str, name: str) -> Any:
        if name in _INTERNAL.get(module, "").split():
            return OldModel if name.endswith("Model") else _Record
        if module in _PUBLIC and name in _PUBLIC[module][0].split():
            return getattr(import_module(_PUBLIC[module][1]), name)
        raise AttributeError(f"module 'oocmkl.{module}' has no attribute {name!r}")

    for old in _INTERNAL | _PUBLIC:
        try:
            module = import_module(name := f"oocmkl.{old}")
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):  # A dependency is missing.
                raise
            module = sys.modules[name] = ModuleType(name)
        vars(module)["__getattr__"] = partial(find, old)


def become_model(blank: Any, state: dict[str, Any], restore: Restore) -> None:
    """Turn the object that `pickle` made for an old model into today's model.

    The estimator's state already refers to that object, so it has to change in place.
    """
    description = vars(state["description"])
    model = restore(2, _header(state), _arrays(state), _specs(vars(description["catalogue"])))
    object.__setattr__(blank, "__class__", type(model))
    vars(blank).update(vars(model))


def _header(model: dict[str, Any]) -> dict[str, Any]:
    description, outcome = vars(model["description"]), vars(model["outcome"])
    schema = vars(description["schema"])
    return {
        "schema": schema | {"layouts": [_layout(vars(layout)) for layout in schema["layouts"]]},
        "sparse": vars(description["scaler"])["sparse"],
        "object_classes": None,
        "extras": model["extras"],
        **{key: description[key] for key in ("combine", "cosine", "stack_width")},
        **{key: outcome[key] for key in ("objective", "gap", "solves", "reason")},
    }


def _layout(layout: dict[str, Any]) -> dict[str, Any]:
    return layout | {
        "origin": vars(layout["origin"]),
        "categories": list(layout["categories"].items()),
        "calendar": list((layout.get("calendar") or {}).items()),
    }


def _arrays(model: dict[str, Any]) -> dict[str, Any]:
    description = vars(model["description"])
    catalogue, scaler = vars(description["catalogue"]), vars(description["scaler"])
    bank, vectors = vars(catalogue["bank"]), vars(model["vectors"])["_block"]
    of_families = ("metric", "start", "stop", "gain", "offset", "kernel_start")
    arrays = {
        **{
            key: model[key]
            for key in ("classes", "weights", "intercept", "support", "coefficients")
        },
        **{f"family.{key}": bank[key] for key in of_families},
        "family.columns": bank["features"],
        "kernel.parameter": bank["parameter"],
        "kernel.scale": description["scales"],
        "kernels.start": catalogue["start"],
        "column.is_code": catalogue["codes"],
        "column.offset": scaler["offset"],
        "column.factor": scaler["factor"],
        "history": vars(model["outcome"])["history"],
        "pairs.start" if "voting" in model else "centers.start": model.get("starts"),
    }
    for family, column_map in bank.get("maps", {}).items():
        arrays |= {
            f"family.{family}.{key}": vars(column_map)[key] for key in ("scales", "quantiles")
        }
    if isinstance(vectors, np.ndarray):
        arrays["vectors"] = vectors
    else:
        arrays |= {f"vectors.{key}": getattr(vectors, key) for key in ("data", "indices", "indptr")}
    return {name: array for name, array in arrays.items() if array is not None}


def _specs(catalogue: dict[str, Any]) -> list[Any]:
    """The kernel specs, with a matrix's relative path replaced by the one that training opened."""
    bank, specs = vars(catalogue["bank"]), list(catalogue["specs"])
    for family, external in bank["externals"].items():
        if (matrix := vars(external).get("matrix")) is None:
            continue
        position = np.searchsorted(catalogue["start"], bank["kernel_start"][family])
        spec, (grids,) = specs[position], matrix.__reduce__()[1]
        if isinstance(spec.source, list | tuple) and len(spec.source) == len(grids):
            source = list(map(_as_opened, spec.source, grids))
        else:
            source = _as_opened(spec.source, grids[0])
        specs[position] = type(spec)(source, features=spec.features, name=spec.name)
    return specs


def _as_opened(source: Any, grid: Any) -> Any:
    """For a relative path: the array that was opened, or the absolute path of its .npy file."""
    if not isinstance(source, str | os.PathLike) or Path(source).is_absolute():
        return source
    return vars(grid)["array"] if "array" in vars(grid) else grid.__reduce__()[1][0]
