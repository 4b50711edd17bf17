"""The base kernels of a fit: the user's or the default ones, tied to the data's columns."""

from typing import Any

import numpy as np

from oocmkl.data import Schema
from oocmkl.data.cells import Kind
from oocmkl.kernels import RBF, metrics
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.validation import as_list
from oocmkl.model.description import negative_bin, skipping, stack_spec
from oocmkl.model.scaling import Roles, Statistics
from oocmkl.model.views import ALL_VIEWS
from oocmkl.training.settings import Settings

# The default product has one kernel for each column.
MOST_DEFAULT_FACTORS = 100_000


# Gammas on a date's standardized value: for a tenth of its span or so, and for a few thousandths.
TIME_GAMMAS = [16.0, 4096.0]

# The calendar's scale in those kernels. It is part of the identity of stored jobs.
CALENDAR_SCALE = 1e-6

# No scale is smaller, as a share of its kernel's largest. It is far too little to matter.
LEAST_SCALE = 1e-9


def kernel_on_value(
    schema: Schema, j: int, gamma: Any, name: str, least: float = LEAST_SCALE, features: Any = None
) -> RBF:
    """An RBF on input column j, without the calendar or the flag for missing cells that follow it.

    Those get the scale `least`. `features` is another way to name the column.
    """
    others = int(np.count_nonzero(schema.input_of() == j)) - 1
    has_parts = others and schema.input_kinds[j] is not Kind.TEXT
    scales = [1.0] + [least] * others if has_parts else None
    return RBF(gamma, features=j if features is None else features, scales=scales, name=name)


def _kernels_of_time(schema: Schema) -> list[Any]:
    """With calendar features, a date's own value gets narrow kernels, for passing events."""
    (layout,) = schema.layouts
    return [
        kernel_on_value(schema, j, TIME_GAMMAS, layout.name(j), CALENDAR_SCALE)
        for j in layout.calendar or ()
    ]


def default_kernels(schema: Schema, combine: str) -> list[Any]:
    if views := schema.views:
        # A kernel on all views would take weight from those that a row with fewer is left with.
        joint = combine == "sum" and len(views) > 1 and not schema.optional_views
        together = [RBF(name=ALL_VIEWS)] if joint else []
        return [*(RBF(features=name, name=name) for name in views), *together]
    if combine == "sum":
        return [RBF(), *_kernels_of_time(schema)]
    if schema.n_inputs > MOST_DEFAULT_FACTORS:
        raise ValueError(
            f"A default product has a kernel for each column, up to {MOST_DEFAULT_FACTORS:,}, "
            f"and X has {schema.n_inputs:,}. Give kernels on groups of columns."
        )
    names = schema.input_names or [f"x{j}" for j in range(schema.n_inputs)]
    return [RBF(features=int(j), name=names[j]) for j in np.unique(schema.input_of())]


def catalogue_for(schema: Schema, stack: object, settings: Settings) -> Catalogue:
    if stack is not None:
        specs = [stack_spec(stack)]
    elif settings.kernels is None:
        specs = default_kernels(schema, settings.combine)
        has_weights = not (isinstance(settings.init, str) or settings.on_centers)
        if has_weights and settings.combine == "sum" and not schema.views:
            specs = specs[:1]  # The weights are for the exact solver's bank, whatever the columns.
    else:
        specs = as_list(settings.kernels)
    catalogue = Catalogue.of(specs, schema.positions, schema.n_features, settings.form)
    if not isinstance(settings.init, str) and len(settings.init) != len(catalogue.bank):
        raise ValueError(
            f"init must hold {len(catalogue.bank):,} weights, one for each base kernel, "
            f"not {len(settings.init):,}."
        )
    return skipping(catalogue, schema)


def refuse_negative_bins(schema: Schema, catalogue: Catalogue, stats: Statistics) -> None:
    negative = catalogue.columns_read_by(metrics.CHI_SQUARED) & (stats.low < 0)
    if negative.any():
        column = int(negative.argmax())
        raise negative_bin(schema, column, stats.low[column])


def roles_in(catalogue: Catalogue) -> Roles:
    read_by = catalogue.columns_read_by
    anchored = read_by(*metrics.NOT_SHIFT_INVARIANT)
    return Roles(catalogue.codes, read_by(metrics.CHI_SQUARED), anchored)


def kernel_bytes(catalogue: Catalogue, width: int) -> int:
    """What the kernels hold beyond their own few numbers."""
    bank = catalogue.bank
    matrices = (s.matrix for s in bank.externals.values() if isinstance(s, FromMatrix))
    scratch = 2 * sum(matrix.scratch_bytes for matrix in matrices)
    return scratch + 40 * len(bank.features) * (len(bank.features) > width)
