"""Shapley values: the parts of a decision value, where those of the kernels do not serve."""

from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.base import Model
from oocmkl.model.sensitivity import mixed_values, rows_at_once
from oocmkl.model.views import are_kinds, column_names, kernel_groups
from oocmkl.runtime.spans import spans

if TYPE_CHECKING:
    from oocmkl.model.kernel_model import KernelModel

# Shapley values are averaged over every order of up to this many views, and otherwise over this
# many seeded orders and their reverses. Each order costs a prediction for each view.
MOST_VIEWS_IN_EVERY_ORDER, SAMPLED_ORDERS = 4, 4

# Columns join a typical row in seeded orders. So many rows are picked from so many support vectors.
TYPICAL_ROWS, CANDIDATE_ROWS = 8, 256

# Each column costs a prediction for each typical row, so the less important ones go together.
MOST_COLUMNS, OTHER_COLUMNS = 50, "(other columns)"

# The name of a typical row's value less the intercept, which belongs to no column.
BASELINE = "(baseline)"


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


def parts_by_column(model: "KernelModel", data: Dataset, context: Context) -> dict[str, np.ndarray]:
    """Each input column's part (rows, tasks): what its value adds to that of a typical row."""
    names, input_of = column_names(model.schema), model.schema.input_of()
    inputs = np.unique(input_of)
    ranked = inputs[np.argsort(-model.importances()[inputs], kind="stable")]
    shown, others = np.split(ranked, [MOST_COLUMNS])
    groups = {names[j]: np.flatnonzero(input_of == j) for j in np.sort(shown)}
    if len(others):
        groups[OTHER_COLUMNS] = np.flatnonzero(np.isin(input_of, others))
    whole = model.only(np.ones(model.weights.shape[1], bool))
    parts, baseline = _against_typical_rows(whole, data, context, list(groups.values()))
    return dict(zip(groups, parts, strict=True)) | {BASELINE: baseline}


def parts_by_view(
    model: "KernelModel", data: Dataset, context: Context, shared: np.ndarray
) -> dict[str, np.ndarray]:
    """The parts by the kernels' names, with those in the mask `shared` split among X's views."""
    (names, name_of), views = model.kernel_views(), model.views()
    together = model.only(shared[name_of])
    columns = [view.columns for view in views if view.columns is not None]
    split, baseline = _against_typical_rows(together, data, context, columns)
    # A view's own kernels hold a constant too, so the views share this one by their importance.
    input_of, importances = model.schema.input_of(), model.importances()
    worth = np.array(
        [importances[np.unique(input_of[c])].sum() for c in model.schema.views.values()]
    )
    shares = worth / worth.sum() if worth.any() else np.full(len(views), 1 / len(views))
    parts = {v.name: part + s * baseline for v, part, s in zip(views, split, shares, strict=True)}
    if not shared.all():
        apart = model.only(~shared[name_of]).contributions(data, context, name_of)
        for k in np.flatnonzero(~shared):
            parts[names[k]] = parts.get(names[k], 0) + apart[k]
    return parts


def _against_typical_rows(
    model: "KernelModel", data: Dataset, context: Context, groups: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The Shapley values (groups, rows, tasks) of these encoded columns, and what they leave."""
    whole = np.concatenate(list(model.decisions(data, context))) - model.reported_intercept()
    parts, random = np.zeros((len(groups), *whole.shape)), np.random.default_rng(0)
    if not model.weights.any():
        return parts, whole
    predict, at_once = model.predictor(context), rows_at_once(model, context)
    typical = _typical_rows(model, at_once)
    orders = [random.permutation(len(groups)) for _ in range(TYPICAL_ROWS // 2)]
    orders = [each for order in orders for each in (order, order[::-1])]
    for span in spans(
        len(whole),
        max(
            1,
            min(
                at_once,
                at_once * int(model.vectors.row_bytes) // max(int(data.source.row_bytes), 1),
            ),
        ),
    ):
        rows = model.scaled(data.source.read(span.start, span.stop))
        n_rows = rows.shape[0]
        for number, order in zip(typical, orders, strict=True):
            other = model.vectors.take(np.array([number]))[np.zeros(n_rows, int)]
            joined = np.concatenate([groups[k] for k in order])
            ends = np.cumsum([0, *(len(groups[k]) for k in order)])
            pairs = ((rows, joined[end:], other) for end in ends)
            values = mixed_values(predict, pairs, max(1, at_once // n_rows))
            before = next(values)
            for group, after in zip(order, values, strict=True):
                parts[group, span] += (after - before).T / len(orders)
                before = after
    return parts, whole - parts.sum(axis=0)


def _typical_rows(model: "KernelModel", most: int) -> list[int]:
    """A few support vectors, each picked to bring their mean nearest to the data's centre."""
    n_vectors = len(model.support)
    count = min(CANDIDATE_ROWS, n_vectors, most)
    sample = np.sort(np.random.default_rng(0).choice(n_vectors, count, replace=False))
    rows = model.vectors.take(sample).astype(float)
    # Support vectors are a biased sample, so the centre of all rows serves where it is known.
    centre = np.where(model.description.scaler.offset == 0, rows.mean(axis=0), 0)
    along = rows @ centre
    gram = dense(rows @ rows.T) - along - along[:, None] + centre @ centre
    picks: list[int] = []
    for _ in range(TYPICAL_ROWS):
        distances = gram.diagonal() + 2 * gram[picks].sum(axis=0)
        distances[picks] = np.inf
        picks.append(int(distances.argmin()))
    return sample[picks].tolist()


def input_parts(
    model: "KernelModel", data: Dataset, context: Context, by: str
) -> dict[str, np.ndarray] | None:
    """See `Model.input_parts`."""
    schema, catalogue = model.schema, model.description.catalogue
    if not (model.holds_training_kernels and len(model.support)):
        return None
    if by == "column":
        return parts_by_column(model, data, context)
    if any(kernel_groups(schema, catalogue)):
        shared = are_kinds(schema, catalogue)
        if not (schema.views and shared.any() and model.is_additive):
            return None
        return parts_by_view(model, data, context, shared)
    if len(schema.views) > 1:
        return parts_by_view(model, data, context, np.ones(len(model.kernel_views()[0]), bool))
    return parts_by_column(model, data, context)
