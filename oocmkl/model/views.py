"""The parts of a model's input whose importance can be measured."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from oocmkl.data import Schema
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.specs import Precomputed, label

# Each view costs predictions, or fits.
MOST_VIEWS = 10_000

# What `view_importance` and `view_contributions` can report by.
PARTS = ("view", "kernel", "column")

# The name of the plain bank's kernel on the columns of every view.
ALL_VIEWS = "all views"


@dataclass(frozen=True)
class View:
    """A named group of columns, or of kernels."""

    name: str
    columns: np.ndarray | None  # encoded; None if it is its kernels, whatever they read
    kernels: np.ndarray  # the base kernels that read it
    exclusive: bool  # whether those kernels read nothing else
    inputs: np.ndarray | None = None  # its input columns, if `columns` may leave some of them out


def kernel_views(catalogue: Catalogue) -> tuple[list[str], np.ndarray]:
    """The distinct names of the specs, and each base kernel's position among those names."""
    labels = [label(spec) for spec in catalogue.specs]
    place = {name: k for k, name in enumerate(dict.fromkeys(labels))}
    return list(place), np.repeat([place[name] for name in labels], np.diff(catalogue.start))


def check_part(by: Any) -> None:
    if not (isinstance(by, str) and by in PARTS):
        raise ValueError(f'by must be "view", "kernel" or "column", not {by!r}.')


def column_names(schema: Schema) -> list[str]:
    """A distinct name for each input column."""
    views = [f"{view}/" for view in schema.view_names or ()] or [""] * len(schema.layouts)
    pairs = zip(views, schema.layouts, strict=True)
    names = [view + layout.name(j) for view, layout in pairs for j in range(layout.count)]
    counts = Counter(names)
    return [name + f" #{j}" * (counts[name] > 1) for j, name in enumerate(names)]


def views_of(schema: Schema, catalogue: Catalogue, by: str = "view") -> list[View]:
    """The named views of X; or else the kernels' groups of columns; or else the columns."""
    groups, matrices = schema.views, dict[str, np.ndarray]()
    if by == "column":
        groups = {}
    elif not groups:
        groups, matrices = kernel_groups(schema, catalogue)
    if not (groups or matrices):
        if schema.n_inputs > MOST_VIEWS:
            raise ValueError(
                f"Each of the {schema.n_inputs:,} columns would be measured, and the limit is "
                f"{MOST_VIEWS:,}. Give kernels on groups of columns, or see feature_importances_."
            )
        names, inputs = column_names(schema), schema.input_of()
        groups = {names[j]: np.flatnonzero(inputs == j) for j in np.unique(inputs)}
    views = [_view_of_columns(schema, catalogue, name, columns) for name, columns in groups.items()]
    return views + [View(name, None, kernels, True) for name, kernels in matrices.items()]


def columns_by_name(catalogue: Catalogue) -> list[np.ndarray]:
    """For each name in `kernel_views`, the encoded columns that its kernels read."""
    (names, view_of), bank = kernel_views(catalogue), catalogue.bank
    pools: list[list[np.ndarray]] = [[] for _ in names]
    for family, first in enumerate(bank.kernel_start[:-1]):
        pools[view_of[first]].append(bank.columns(family))
    return [np.unique(np.concatenate(pool)) for pool in pools]


def are_kinds(schema: Schema, catalogue: Catalogue) -> np.ndarray:
    """For each name in `kernel_views`: whether it stands for a kind of kernel, and for no view.

    Such are the kernel on all views, and kernels with scales on columns that another name reads
    too, as the chosen kernels and those of time are.
    """
    (names, view_of), bank = kernel_views(catalogue), catalogue.bank
    kinds = np.array([bool(schema.views) and name == ALL_VIEWS for name in names])
    columns = columns_by_name(catalogue) if bank.maps else []
    for k in np.unique(view_of[bank.kernel_start[list(bank.maps)]]):
        others = (other for place, other in enumerate(columns) if place != k)
        kinds[k] |= any(np.isin(columns[k], other).all() for other in others)
    return kinds & ~np.isin(names, list(schema.views))


def kernel_groups(
    schema: Schema, catalogue: Catalogue
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """By name: the columns of kernels that read only some, and the places of precomputed ones."""
    groups, matrices = {}, {}
    (names, view_of), kinds = kernel_views(catalogue), are_kinds(schema, catalogue)
    measured = int(np.count_nonzero(~catalogue.codes))
    for view, (name, columns) in enumerate(zip(names, columns_by_name(catalogue), strict=True)):
        kernels = np.flatnonzero(view_of == view)
        if isinstance(catalogue.spec_of(kernels[0]), Precomputed):
            matrices[name] = kernels
        elif not kinds[view] and (len(columns) < measured or measured < schema.n_features):
            groups[name] = columns
    if len(groups) > 1 and len({columns.tobytes() for columns in groups.values()}) == 1:
        return {}, matrices  # Kinds of kernel on one choice of columns.
    return groups, matrices


def _view_of_columns(schema: Schema, catalogue: Catalogue, name: str, columns: np.ndarray) -> View:
    bank, inside = catalogue.bank, np.zeros(schema.n_features)
    inside[columns] = 1
    read, outside = bank.sum_over_features(inside) > 0, bank.sum_over_features(1 - inside) > 0
    # A view's flag goes wherever its columns do.
    optional = enumerate(schema.optional_columns, len(inside))
    columns = np.array([*columns, *(flag for flag, view in optional if inside[view].all())])
    return View(name, columns, np.flatnonzero(read[bank.family]), not (read & outside).any())


def with_columns(block: Any, columns: np.ndarray, other: Any) -> Any:
    """`block`, but for these columns, which come from `other`, or are 0 if that is None."""
    chosen = np.isin(np.arange(block.shape[1]), columns)
    if not sparse.issparse(block):
        return np.where(chosen, 0 if other is None else other, block)
    kept = block @ sparse.diags_array(1.0 * ~chosen)
    mixed = sparse.csr_array(
        kept if other is None else kept + other @ sparse.diags_array(1.0 * chosen)
    )
    mixed.sum_duplicates()  # which sorts the indices
    return mixed
