"""Each view's part of a decision value, where the kernels are multiplied and so do not add up."""

from itertools import permutations
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset
from oocmkl.model.base import Model

# Shapley values are averaged over every order of up to this many views, and otherwise over this
# many seeded orders and their reverses. Each order costs a prediction for each view.
MOST_VIEWS_IN_EVERY_ORDER, SAMPLED_ORDERS = 4, 4


def shapley_values(
    model: Model, data: Dataset, context: Context, view_of: np.ndarray, constant: np.ndarray
) -> np.ndarray:
    """(views, rows, tasks): the change as a view joins the product, averaged over orders.

    `constant` is each task's value when the product has no factor. The views share it equally.
    """
    parts = np.zeros((view_of.max() + 1, data.source.shape[0], len(model.intercept)))
    used = np.unique(view_of[model.weights.any(axis=0)]).tolist()
    orders = _orders(used)
    for order in orders:
        before = constant
        for count, view in enumerate(order, 1):
            so_far = model.only(np.isin(view_of, order[:count]))
            after = np.concatenate(list(so_far.decisions(data, context)))
            parts[view] += (after - before + constant / len(used)) / len(orders)
            before = after
    return parts


def _orders(views: list[int]) -> list[Any]:
    if len(views) <= MOST_VIEWS_IN_EVERY_ORDER:
        return list(permutations(views))
    random = np.random.default_rng(0)
    orders = [random.permutation(views) for _ in range(SAMPLED_ORDERS)]
    return orders + [order[::-1] for order in orders]
