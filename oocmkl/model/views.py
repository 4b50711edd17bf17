"""The parts of a model's input whose importance can be measured."""

from dataclasses import dataclass

import numpy as np

from oocmkl.data import Schema
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.specs import Precomputed, label

# Each view costs predictions, or fits.
MOST_VIEWS = 10_000


@dataclass(frozen=True)
class View:
    """A named group of columns, or of precomputed kernels."""

    name: str
    columns: np.ndarray | None  # encoded; None for precomputed kernels, which read only row numbers
    kernels: np.ndarray  # the base kernels that read it
    exclusive: bool  # whether those kernels read nothing else
    inputs: np.ndarray | None = None  # its input columns, if `columns` may leave some of them out


def kernel_views(catalogue: Catalogue) -> tuple[list[str], np.ndarray]:
    """The distinct names of the specs, and each base kernel's position among those names."""
    labels = [label(spec) for spec in catalogue.specs]
    place = {name: k for k, name in enumerate(dict.fromkeys(labels))}
    return list(place), np.repeat([place[name] for name in labels], np.diff(catalogue.start))


def views_of(schema: Schema, catalogue: Catalogue) -> list[View]:
    """The named views of X; or else the kernels' groups of columns; or else the columns."""
    groups, matrices = (schema.views, {}) if schema.views else _kernel_groups(schema, catalogue)
    if not (groups or matrices):
        if schema.n_inputs > MOST_VIEWS:
            raise ValueError(
                f"This model has no views, so each of its {schema.n_inputs:,} columns would be "
                f"one, and the limit is {MOST_VIEWS:,}. Give kernels on groups of columns."
            )
        names, inputs = schema.input_names, schema.input_of()
        groups = {
            f"x{j}" if names is None else names[j]: np.flatnonzero(inputs == j)
            for j in np.unique(inputs)
        }
    views = [_view_of_columns(schema, catalogue, name, columns) for name, columns in groups.items()]
    return views + [View(name, None, kernels, True) for name, kernels in matrices.items()]


def _kernel_groups(
    schema: Schema, catalogue: Catalogue
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """By name: the columns of kernels that read only some, and the places of precomputed ones."""
    groups, matrices = {}, {}
    names, view_of = kernel_views(catalogue)
    bank, measured = catalogue.bank, int(np.count_nonzero(~catalogue.codes))
    for view, name in enumerate(names):
        kernels = np.flatnonzero(view_of == view)
        columns = np.unique(np.concatenate([bank.columns(f) for f in set(bank.family[kernels])]))
        if isinstance(catalogue.spec_of(kernels[0]), Precomputed):
            matrices[name] = kernels
        elif len(columns) < measured or measured < schema.n_features:
            groups[name] = columns
    if len(groups) > 1 and len({columns.tobytes() for columns in groups.values()}) == 1:
        return {}, matrices  # Kinds of kernel on one choice of columns, as kernels="auto" makes.
    return groups, matrices


def _view_of_columns(schema: Schema, catalogue: Catalogue, name: str, columns: np.ndarray) -> View:
    bank, inside = catalogue.bank, np.zeros(schema.n_features)
    inside[columns] = 1
    read, outside = bank.sum_over_features(inside) > 0, bank.sum_over_features(1 - inside) > 0
    # A view's flag goes wherever its columns do.
    optional = enumerate(schema.optional_columns, len(inside))
    columns = np.array([*columns, *(flag for flag, view in optional if inside[view].all())])
    return View(name, columns, np.flatnonzero(read[bank.family]), not (read & outside).any())
