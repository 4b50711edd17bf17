"""The parts of a file or a pickle that every kind of model has (docs/internals/formats.md)."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.kernels.specs import Precomputed
from oocmkl.model.calibration import Calibration
from oocmkl.model.outcome import Outcome
from oocmkl.storage.archive import Streamed

Header = dict[str, Any]


Arrays = Mapping[str, np.ndarray]


_PLAIN_EXTRAS = ("search", "default_cost")


AUXILIARY = "auxiliary."


def describe_classes(classes: np.ndarray | None) -> tuple[Header, dict[str, np.ndarray]]:
    """The class labels in a file: an array, or a list in the header if they are Python objects."""
    if classes is None or classes.dtype.kind in "biufSUmM":
        return {"object_classes": None}, {} if classes is None else {"classes": classes}
    labels = [label.item() if isinstance(label, np.generic) else label for label in classes]
    for label in labels:
        if not isinstance(label, str | int | float):
            raise ValueError(
                f"A file can hold labels that are text, numbers or booleans, not {label!r}. "
                "Convert y, for example with y.astype(str), and fit again."
            )
    return {"object_classes": labels}, {}


def classes_in(header: Header, arrays: Arrays) -> np.ndarray | None:
    """The inverse of `describe_classes`."""
    if (labels := header["object_classes"]) is not None:
        return np.array(labels, object)
    return np.array(arrays["classes"]) if "classes" in arrays else None


def shared_fields_in(header: Header, arrays: Arrays) -> dict[str, Any]:
    """The fields of `Model` itself, from a file's contents."""
    objective, gap = np.array([header["objective"], header["gap"]], float).tolist()
    return {
        "classes": classes_in(header, arrays),
        "weights": arrays["weights"],
        "intercept": arrays["intercept"],
        "auxiliary": {
            k.removeprefix(AUXILIARY): arrays[k] for k in arrays if k.startswith(AUXILIARY)
        },
        "outcome": Outcome(objective, gap, header["solves"], header["reason"], arrays["history"]),
    } | extra_fields(header["extras"])


def extra_fields(extras: Header) -> dict[str, Any]:
    foreign = dict(extras)
    fields = {key: foreign.pop(key) for key in extras if key in _PLAIN_EXTRAS}
    if "calibration" in foreign:
        fields["calibration"] = Calibration.from_json(foreign.pop("calibration"))
    return fields | ({"foreign_extras": foreign} if foreign else {})


def in_memory(array: np.ndarray | Streamed) -> np.ndarray:
    if not isinstance(array, Streamed):
        return np.asarray(array)
    whole, filled = np.empty(array.shape, array.dtype), 0
    for block in array.blocks:
        whole[filled : filled + len(block)] = block
        filled += len(block)
    return whole


def with_absolute_paths(spec: Any) -> Any:
    """The process that loads a pickle opens its matrices again, perhaps from another folder."""

    def absolute(source: Any) -> Any:
        is_relative = isinstance(source, str | os.PathLike) and not Path(source).is_absolute()
        return Path(source).absolute() if is_relative else source

    if not isinstance(spec, Precomputed):
        return spec
    listed = isinstance(spec.source, list | tuple)
    return replace(spec, source=[*map(absolute, spec.source)] if listed else absolute(spec.source))
