"""Groups of columns as people hold them: dicts, GMT files, MultiIndexes, sets and masks.

They are spelled out before training, so that a model holds only plain lists of columns.
"""

import copy
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.context import log
from oocmkl.data import Schema
from oocmkl.data.cells import category
from oocmkl.data.messages import listing
from oocmkl.data.parts import FilePart
from oocmkl.data.readers.text import open_text
from oocmkl.kernels.specs import Kernel
from oocmkl.kernels.validation import as_list

GMT_SUFFIXES = (".gmt", ".gmt.gz")


def has_groups(kernels: Any, X: Any) -> bool:
    """Whether any kernel's `features` needs `spelled_out`."""
    if kernels is None or isinstance(kernels, str):
        return False
    levels = _is_multi_index(getattr(X, "columns", None))
    return any(
        _holds_groups(spec.features)
        or isinstance(spec.features, Set)
        or _is_mask(spec.features)
        or (levels and spec.features is not None)
        for spec in as_list(kernels)
    )


def spelled_out(kernels: Any, X: Any, schema: Schema) -> list[Any]:
    """The kernels with plain lists as their `features`, and one kernel for each named group."""
    resolver, specs = _GroupResolver(schema, getattr(X, "columns", None)), []
    for spec in as_list(kernels):
        features = spec.features
        if _holds_groups(features):
            prefix = "" if spec.name is None else f"{spec.name} "
            for name, members in resolver.of_groups(_groups_in(features)).items():
                specs.append(changed(spec, features=members, name=prefix + name))
        elif isinstance(features, Set):
            (members,) = resolver.of_groups({"the set": features}).values()
            specs.append(changed(spec, features=members))
        elif _is_mask(features):
            specs.append(changed(spec, features=resolver.of_mask(features)))
        elif (under := resolver.under_labels(features)) is not None:
            name = features if spec.name is None and isinstance(features, str) else spec.name
            specs.append(changed(spec, features=under, name=name))
        else:
            specs.append(spec)
    return specs


def changed(spec: Any, **changes: Any) -> Any:
    """A copy of a kernel, built in or the user's, with these attributes changed."""
    if not isinstance(spec, Kernel):
        return replace(spec, **changes)
    spec = copy.copy(spec)
    for name, value in changes.items():
        setattr(spec, name, value)
    return spec


def _is_multi_index(value: Any) -> bool:
    return hasattr(value, "levels") and hasattr(value, "get_level_values")


def _holds_groups(features: Any) -> bool:
    """Whether `features` is several named groups: a dict, a GMT file or a MultiIndex."""
    if isinstance(features, str):
        return features.lower().endswith(GMT_SUFFIXES)
    return isinstance(features, Mapping | os.PathLike) or _is_multi_index(features)


def _is_mask(features: Any) -> bool:
    if isinstance(features, list | tuple):
        return bool(features) and all(isinstance(each, bool | np.bool_) for each in features)
    return getattr(getattr(features, "dtype", None), "kind", "") == "b" and np.ndim(features) == 1


def _groups_in(features: Any) -> Mapping[Any, Any]:
    if isinstance(features, Mapping):
        return features
    if not _is_multi_index(features):
        return read_gmt(Path(features))
    groups = defaultdict(list)
    for label in features:
        groups[label[0]].append(label)
    return groups


def read_gmt(path: Path) -> dict[str, list[str]]:
    """Read gene sets: each line has a name, a description and the members, with tabs between."""
    groups: dict[str, list[str]] = {}
    with open_text(FilePart(path, location=path), "Save it as UTF-8.") as text:
        lines = list(text)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if "\t" not in line:
            raise ValueError(
                f"{path}, line {number}: a GMT line holds a name, a description and the members, "
                "with tabs between."
            )
        name, _, *members = (cell.strip().strip('"') for cell in line.split("\t"))
        if name in groups:
            raise ValueError(f"{path}, line {number}: a second set is named {name!r}. Rename one.")
        groups[name] = [member for member in members if member]
    return groups


class _GroupResolver:
    """Turns the members of groups, masks and MultiIndex labels into columns of X."""

    def __init__(self, schema: Schema, index: Any) -> None:
        self._count, self._names = schema.n_inputs, schema.input_names
        self._column_names = schema.column_names
        # For a MultiIndex: the columns by first level or by whole label, and by last level.
        self._levels: dict[Any, list[int]] = defaultdict(list)
        self._last_levels: dict[Any, list[int]] = defaultdict(list)
        for column, label in enumerate(index if _is_multi_index(index) else ()):
            self._levels[label[0]].append(column)
            self._levels[label].append(column)
            self._last_levels[label[-1]].append(column)

    def of_groups(self, groups: Mapping[Any, Any]) -> dict[str, list[Any]]:
        """The columns of each group. Members that X lacks are skipped, and so are empty groups."""
        absent: dict[Any, None] = {}  # in the order met
        resolved, empty = {}, []
        for name, members in groups.items():
            columns: set[int] = set()
            for member in self._members(members):
                if not (places := self._find(member)):
                    absent[member] = None
                columns.update(places)
            if columns:
                resolved[str(name)] = self._spelled(sorted(columns))
            else:
                empty.append(name)
        if not resolved:
            names = f"has {listing(self._names)}" if self._names else "has no column names"
            raise ValueError(
                f"No member of any group is a column of X. The groups list {listing([*absent])}, "
                f"and X {names}."
            )
        if absent:
            log.warning(
                f"{len(absent):,} member(s) of the groups are not in X, and are skipped: "
                f"{listing([*absent])}."
            )
        if empty:
            log.warning(f"{len(empty):,} group(s) have no column in X: {listing(empty)}.")
        return resolved

    def of_mask(self, mask: Any) -> list[Any]:
        """The columns that a boolean mask picks. A Series with names is matched on them."""
        if hasattr(mask, "iloc") and self._names and mask.index.dtype.kind not in "iu":  # by name
            (members,) = self.of_groups({"the mask": mask.index[mask.to_numpy(bool)]}).values()
            return members
        if len(mask) != self._count or not np.any(mask):
            raise ValueError(
                f"A mask needs an entry for each of X's {self._count:,} columns, and one that is "
                f"True. This has {len(mask):,}, of which {np.count_nonzero(mask):,} are."
            )
        return self._spelled(np.flatnonzero(mask).tolist())

    def under_labels(self, features: Any) -> list[int] | None:
        """The columns under labels of X's MultiIndex, or None if `features` is anything else."""
        labels = features if isinstance(features, list) else [features]
        if not all(isinstance(label, str | tuple) and label in self._levels for label in labels):
            return None
        return [column for label in labels for column in self._levels[label]]

    def _members(self, members: Any) -> Iterable[Any]:
        if isinstance(members, slice):
            return range(*members.indices(self._count))
        if _is_mask(members):
            return self.of_mask(members)
        if isinstance(members, Set):
            return sorted(members, key=str)  # for messages that are the same in every run
        return members if np.iterable(members) and not isinstance(members, str) else [members]

    def _find(self, member: Any) -> list[int]:
        if isinstance(member, Integral):
            if not -self._count <= int(member) < self._count:
                raise ValueError(
                    f"A group lists column {member}, but X has {self._count:,}, numbered from 0. "
                    "If that is a name, give it as text."
                )
            return [int(member) % self._count]
        if not isinstance(member, str | tuple):  # such as the NaN that pads a table of sets
            return []
        if member in self._levels or isinstance(member, tuple):
            return self._levels.get(member) or self._last_levels.get(member, [])
        name = category(member)
        return self._column_names.named(name) + self._last_levels.get(name, [])

    def _spelled(self, columns: list[int]) -> list[Any]:
        """Columns by name if X has names, which stay right when a refit rearranges the columns."""
        return columns if self._names is None else [self._names[column] for column in columns]
