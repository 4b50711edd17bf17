"""Between the user's `Binned` kernels and the features and cuts that the loops read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oocmkl.data.calendar_features import PARTS
from oocmkl.data.cells import Kind
from oocmkl.data.schema import Schema
from oocmkl.kernels.binned.keys import RANKS, Cut, Cuts
from oocmkl.kernels.specs import Binned, label
from oocmkl.model.binned.coding import Feature

TIMES = " \N{MULTIPLICATION SIGN} "
# A kernel's name lists up to so many features.
NAMED_FEATURES = 12


def resolved(specs: Sequence[Binned], schema: Schema) -> tuple[list[Feature], list[Cuts]]:
    """The features that the kernels read, and each kernel's cuts of those."""
    places: dict[Feature, int] = {}
    kernels = []
    for spec in specs:
        entries = _entries(spec.features, schema)
        bins, shifts = (_for_each(spec, name, entries) for name in ("bins", "shift"))
        cuts = []
        for (column, part), count, shift in zip(sum(entries, []), bins, shifts, strict=True):  # noqa: RUF017
            ranked = count is not None and schema.input_kinds[column] is not Kind.TEXT
            place = places.setdefault(Feature((column,), ranked or bool(part), part), len(places))
            cuts.append(Cut(place, int(count or RANKS - 1), int(shift * RANKS)))
        kernels.append(tuple(cuts))
    return list(places), kernels


def _entries(features: Any, schema: Schema) -> list[list[tuple[int, str | None]]]:
    """For each entry of `features`: its columns, each with any part of the calendar."""
    features = slice(None) if features is None else features
    entries: list[list[tuple[int, str | None]]] = []
    for entry in features if isinstance(features, list | tuple | np.ndarray) else [features]:
        name, _, part = entry.rpartition(":") if isinstance(entry, str) else ("", "", "")
        is_part = part in PARTS and not schema.column_names.named(entry)
        columns = schema.column_names.positions(name if is_part else entry).tolist()
        if is_part and any(schema.input_kinds[column] is not Kind.DATE for column in columns):
            raise ValueError(f"features names {entry!r}, but {name!r} holds no dates.")
        entries.append([(column, part if is_part else None) for column in columns])
    if not any(entries):
        raise ValueError(f"features={features!r} picks no column.")
    return entries


def _for_each(spec: Binned, name: str, entries: list[list[Any]]) -> list[Any]:
    """A setting for each column, from one for all, for each entry or for each column."""
    values, sizes = getattr(spec, name), [len(entry) for entry in entries]
    if np.ndim(values) == 0:
        return [values] * sum(sizes)
    if len(values) not in (len(sizes), sum(sizes)):
        raise ValueError(
            f"Kernel {label(spec)!r} reads {sum(sizes)} column(s), but {name} has {len(values)} "
            "entries. Give one number, or one for each column."
        )
    values = np.array(values, object)
    return list(values if len(values) == sum(sizes) else np.repeat(values, sizes))


def name_of(cuts: Cuts, features: Sequence[Feature], schema: Schema) -> str:
    """Such as "time:hour x station". Columns that make one category are named by their ends."""
    names, parts = schema.input_names, []
    for feature in (features[cut.feature] for cut in cuts[:NAMED_FEATURES]):
        ends = dict.fromkeys([feature.columns[0], feature.columns[-1]])
        part = "..".join(names[column] if names else f"x{column}" for column in ends)
        parts.append(part if feature.part is None else f"{part}:{feature.part}")
    more = len(cuts) - NAMED_FEATURES
    return TIMES.join(parts + [f"{more} more"] * (more > 0))


def spec_of(
    cuts: Cuts, scale: float, name: str, features: Sequence[Feature], schema: Schema
) -> Binned:
    """The kernel as a user would write it."""
    names, entries = schema.input_names, []
    unique = names is not None and len(set(names)) == len(names)
    for cut in cuts:
        feature = features[cut.feature]
        for column in feature.columns:
            entry = names[column] if names and unique else column
            entry = entry if feature.part is None else f"{entry}:{feature.part}"
            entries.append(
                (entry, cut.bins, cut.shift / RANKS) if feature.ranked else (entry, None, 0)
            )
    columns, bins, shifts = map(list, zip(*entries, strict=True))
    return Binned(columns, bins, float(scale), name, shift=shifts)
