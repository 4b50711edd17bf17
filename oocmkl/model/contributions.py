"""Each view's part of a decision value."""

from itertools import permutations
from typing import Any

import numpy as np

from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.specs import label
from oocmkl.model.opened import Opened

# A product's parts are averaged over every order of up to this many views, and otherwise over this
# many seeded orders and their reverses. Each order costs a prediction for each view.
MOST_VIEWS_IN_EVERY_ORDER, SAMPLED_ORDERS = 4, 4


def kernel_views(catalogue: Catalogue) -> tuple[list[str], np.ndarray]:
    """The distinct names among the kernels, and the place there of each base kernel."""
    labels = [label(spec) for spec in catalogue.specs]
    place = {name: k for k, name in enumerate(dict.fromkeys(labels))}
    return list(place), np.repeat([place[name] for name in labels], np.diff(catalogue.start))


def contributions(rows: Opened, names: list[str], view_of: np.ndarray) -> dict[str, np.ndarray]:
    """Arrays (rows, tasks), which add up to the decision values less the estimator's intercept."""
    model = rows.model
    parts = np.zeros((len(names), rows.data.source.shape[0], len(model.intercept)))
    used = np.unique(view_of[model.weights.any(axis=0)]).tolist()
    if model.description.combine == "product":
        _add_shapley_values(parts, rows, view_of, used)
    else:
        for view in used:
            alone = rows.only(view_of == view)
            parts[view] = alone.values()
            if model.is_linear:  # The estimator's intercept is for X as given, and not centred.
                parts[view] -= alone.model.linear_shift()
    return dict(zip(names, parts, strict=True))


def _add_shapley_values(
    parts: np.ndarray, rows: Opened, view_of: np.ndarray, used: list[int]
) -> None:
    """Factors do not add up, so each gets what it changes as it joins, averaged over orders."""
    orders: Any = list(permutations(used)) if len(used) <= MOST_VIEWS_IN_EVERY_ORDER else None
    if orders is None:
        random = np.random.default_rng(0)
        orders = [random.permutation(used) for _ in range(SAMPLED_ORDERS)]
        orders += [order[::-1] for order in orders]
    # With no factor the kernel is 1 everywhere.
    constant = rows.model.coefficient_sums()
    for order in orders:
        before = constant
        for count, view in enumerate(order, 1):
            after = rows.only(np.isin(view_of, order[:count])).values()
            parts[view] += (after - before + constant / len(used)) / len(orders)
            before = after
