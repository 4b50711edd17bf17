"""Kernels' own parameters in `set_params`, so that a search can reach them."""

from dataclasses import fields
from typing import Any

from oocmkl.data.groups import changed
from oocmkl.data.messages import suggestion
from oocmkl.kernels.specs import Kernel, label
from oocmkl.kernels.validation import as_list

PREFIX = "kernels__"


def with_parameter(kernels: Any, key: str, value: Any) -> list[Any]:
    """A new list, for a key such as kernels__0__gamma, kernels__NAME__gamma or kernels__gamma.

    The user's own list may be shared with other estimators, so it stays as it is.
    """
    if kernels is None or isinstance(kernels, str):
        raise ValueError(f"{key} needs a list of kernels, such as [RBF()], not {kernels!r}.")
    specs, (which, _, name) = as_list(kernels), key.removeprefix(PREFIX).rpartition("__")
    positions = _chosen_positions(specs, which, key)
    if not (matching := [k for k in positions if name in _parameters(specs[k])]):
        known = sorted({each for k in positions for each in _parameters(specs[k])})
        raise ValueError(f"{key}: no such kernel has {name!r}. {suggestion(name, known)}")
    for k in matching:
        specs[k] = changed(specs[k], **{name: value})
    return specs


def _chosen_positions(specs: list[Any], which: str, key: str) -> list[int]:
    """The kernels that `which` selects: by name or position, or all of them if it is empty."""
    names = [label(spec) for spec in specs]
    if positions := [k for k, name in enumerate(names) if which in ("", name)]:
        return positions
    if which.isdecimal() and int(which) < len(specs):
        return [int(which)]
    raise ValueError(
        f"{key}: {which!r} is neither a place from 0 to {len(specs) - 1} nor a kernel's name. "
        f"{suggestion(which, names)}"
    )


def _parameters(spec: Any) -> list[str]:
    if isinstance(spec, Kernel):
        return ["features", "name", *vars(spec)]
    return [field.name for field in fields(spec)]
