"""Kernels as a file holds them (docs/internals/formats.md).

A sequence of gammas is left out: it may be a million long, and the bank's arrays have it already.
"""

from typing import Any

import numpy as np

from oocmkl.kernels.specs import (
    BUILT_IN,
    Kernel,
    Linear,
    Polynomial,
    Precomputed,
    is_external,
    label,
    maps_columns,
)

SEQUENCE = "sequence"


def kind_of(spec: Any) -> str:
    kinds = BUILT_IN | {"Precomputed": Precomputed, "Kernel": Kernel}
    return next(name for name, kind in kinds.items() if isinstance(spec, kind))


def to_json(spec: Any) -> dict[str, Any]:
    kind, features = kind_of(spec), _plain(spec.features)
    if is_external(spec):
        return {"kind": kind, "name": label(spec), "features": features}
    entry = {"kind": kind, "name": None if spec.name is None else label(spec), "features": features}
    if not isinstance(spec, Linear):
        gamma = spec.gamma
        entry["gamma"] = None if gamma is None else SEQUENCE if np.ndim(gamma) else float(gamma)
    if isinstance(spec, Polynomial):
        entry |= {"degree": int(spec.degree), "coef0": float(spec.coef0)}
    if maps_columns(spec):
        scales = None if spec.scales is None else np.asarray(spec.scales, float).tolist()
        entry |= {"scales": scales, "ranks": bool(spec.ranks)}
    return entry


def from_json(entry: dict[str, Any], gammas: np.ndarray) -> Any:
    """A built-in kernel. `gammas` are those of its base kernels."""
    names = ("name", "gamma", "degree", "coef0", "scales", "ranks")
    keywords = {name: entry[name] for name in names if name in entry}
    if keywords.get("gamma") == SEQUENCE:
        keywords["gamma"] = gammas
    return BUILT_IN[entry["kind"]](features=features_in(entry), **keywords)


def features_in(entry: dict[str, Any]) -> Any:
    return _revived(entry["features"])


def _plain(features: Any) -> Any:
    if isinstance(features, slice):
        return {"slice": [_plain(features.start), _plain(features.stop), _plain(features.step)]}
    if isinstance(features, list | tuple):
        return [item if type(item) is int else _plain(item) for item in features]
    if features is None or isinstance(features, str):
        return features
    return np.asarray(features).tolist()


def _revived(features: Any) -> Any:
    if isinstance(features, dict):
        return slice(*features["slice"])
    return [_revived(item) for item in features] if isinstance(features, list) else features
