"""Kernels and regularizers from flags such as `rbf:gamma=1,4:name=wide`, or from a TOML file."""

import inspect
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from oocmkl.cli.options import Options, numbers, specified
from oocmkl.data.groups import GMT_SUFFIXES
from oocmkl.data.messages import suggestion
from oocmkl.kernels.specs import COMMAND_NAMES, Binned
from oocmkl.regularizers import L1, ElasticNet, LogDet

KERNELS = COMMAND_NAMES | {"binned": Binned}
REGULARIZERS = {"l1": L1, "elastic-net": ElasticNet, "logdet": LogDet}

# How a flag's text becomes each setting. All others are floats.
_READERS: dict[str, Any] = {
    "name": str,
    "source": str,
    "features": lambda text: [int(f) if re.fullmatch(r"-?\d+", f) else f for f in text.split(",")],
    "gamma": numbers,
    "scales": numbers,
    "ranks": lambda text: bool(["false", "true"].index(text.lower())),
    "bins": lambda text: _one_or_each(text, lambda n: n if n == "none" else int(n)),
    "shift": lambda text: _one_or_each(text, float),
    "degree": int,
    "rows": int,
}


def kernels(options: Options) -> list[Any] | str | None:
    """The kernels of --kernel-file, and then those of --kernel."""
    for search in (flag for flag in options["kernel"] if flag in ("auto", "binned")):
        if options["kernel_file"] or len(options["kernel"]) > 1:
            raise click.UsageError(f"--kernel {search} chooses all the kernels. Name no more.")
        return search
    entries = _file_entries(options["kernel_file"]) if options["kernel_file"] else []
    entries += [_flag_entry(flag) for flag in options["kernel"]]
    for entry in entries:
        if "features" in entry:
            entry["features"] = _with_ranges(entry["features"])
        if isinstance(entry.get("bins"), list | str):  # TOML has no None.
            entry["bins"] = _with_none(entry["bins"])
    return [_build(KERNELS, entry) for entry in entries] or None


def regularizer(options: Options) -> Any:
    return _build(REGULARIZERS, specified(options, "lam") | _flag_entry(options["regularizer"]))


def _flag_entry(flag: str) -> dict[str, Any]:
    kind, *settings = re.split(r":(?=\w+=)", flag)  # A path or a name may hold a colon.
    entry: dict[str, Any] = {"type": kind}
    for setting in settings:
        name, _, text = setting.partition("=")
        try:
            entry[name] = _READERS.get(name, float)(text)
        except ValueError:
            raise ValueError(f"In {flag!r}, {text!r} is no value for {name!r}.") from None
    return entry


def _one_or_each(text: str, read: Callable[[str], Any]) -> Any:
    values = [read(part) for part in text.split(",")]
    return values[0] if len(values) == 1 else values


def _with_none(bins: Any) -> Any:
    if isinstance(bins, list):
        return [_with_none(count) for count in bins]
    return None if bins == "none" else bins


def _file_entries(path: Path) -> list[dict[str, Any]]:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    entries = content.pop("kernel", None)
    if content or not isinstance(entries, list) or {type(entry) for entry in entries} != {dict}:
        raise ValueError(f'{path} must hold only [[kernel]] tables, with a type such as "rbf".')
    for entry in entries:
        if isinstance(sets := entry.get("features"), str) and sets.lower().endswith(GMT_SUFFIXES):
            entry["features"] = str(path.parent / sets)
        if "source" in entry:
            entry["source"] = str(path.parent / str(entry["source"]))
    return entries


def _with_ranges(features: Any) -> Any:
    """Turn "3..5" into the columns 3, 4 and 5."""
    if isinstance(features, dict):
        return {name: _flattened(_with_ranges(members)) for name, members in features.items()}
    if isinstance(features, list):
        picked = [_with_ranges(feature) for feature in features]
        return picked[0] if len(picked) == 1 else picked
    if isinstance(features, str) and (ends := re.fullmatch(r"(\d{1,7})\.\.(\d{1,7})", features)):
        return list(range(int(ends[1]), int(ends[2]) + 1))
    return features


def _flattened(members: Any) -> list[Any]:
    if not isinstance(members, list):
        return [members]
    return [column for member in members for column in _flattened(member)]


def _build(kinds: dict[str, Any], entry: dict[str, Any]) -> Any:
    kind = str(entry.pop("type", "")).lower()
    if kind not in kinds:
        raise ValueError(
            f"Unknown type {kind!r}. {suggestion(kind, list(kinds))} "
            "Settings follow it, as in TYPE:NAME=VALUE."
        )
    known = inspect.signature(kinds[kind]).parameters
    if unknown := [name for name in entry if name not in known]:
        raise ValueError(f"{kind} has no setting {unknown[0]!r}. It takes {', '.join(known)}.")
    if lacking := [n for n, p in known.items() if p.default is p.empty and n not in entry]:
        raise ValueError(f"{kind} needs the setting {lacking[0]!r}.")
    return kinds[kind](**entry)
