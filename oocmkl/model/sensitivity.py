"""How much a kernel model's decision values depend on each input column."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from oocmkl.context import Context, open_context
from oocmkl.kernels.metrics import is_distance
from oocmkl.model.views import are_kinds, columns_by_name, with_columns

if TYPE_CHECKING:
    from oocmkl.model.kernel_model import KernelModel

# The terms (rows by support vectors by features) that a measurement aims at: a second or so.
TERMS = 2e9

# The rows on which a column is exchanged, and the columns that are measured whatever it costs.
FEWEST_PROBES, MOST_PROBES, FEWEST_MEASURED = 32, 256, 32

# Bytes of mixed rows that are predicted at once.
MIXED_BYTES = 8 << 20


def mixed_values(
    predict: Callable[[Any], np.ndarray], pairs: Iterable[tuple[Any, np.ndarray, Any]], count: int
) -> Iterator[np.ndarray]:
    """The values (tasks, rows) of each `with_columns(*pair)`, predicted `count` at a time."""
    pairs = iter(pairs)
    while blocks := [with_columns(*pair).astype(pair[0].dtype) for pair in islice(pairs, count)]:
        stacked = sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
        yield from np.split(predict(stacked), len(blocks), axis=1)


def rows_at_once(model: "KernelModel", context: Context) -> int:
    """How many scaled rows to hold and predict together."""
    row_bytes = 2 * int(model.vectors.row_bytes) + 64 * len(model.intercept)
    return max(1, min(MIXED_BYTES, context.memory // 16) // row_bytes)


def sensitivities(model: "KernelModel", context: Context) -> np.ndarray:
    """For each input column, its share of the mean squared change that exchanging it makes.

    These are Sobol's total indices on a sample of support vectors. Of very many columns the most
    promising are measured, and the function's linear part stands in for the others.
    """
    schema, n_vectors, random = model.schema, len(model.support), np.random.default_rng(0)
    input_of, at_once = schema.input_of(), rows_at_once(model, context)
    affordable = int(TERMS / (2 * n_vectors * max(model.vectors.row_bytes / 4, 16)))
    n_probes = int(np.clip(affordable // schema.n_inputs, FEWEST_PROBES, MOST_PROBES))
    n_probes = max(2, min(n_probes, at_once))
    # Both sides of a difference take the column from another row. A support vector as it is sits
    # on the peak of its own narrow kernels, which any change would leave.
    base, *donors = (
        model.vectors.take(np.resize(random.permutation(n_vectors), n_probes)) for _ in range(3)
    )
    read, slopes = _linear_part(model, donors[0] - donors[1])
    candidates = np.flatnonzero(read)
    ranked = candidates[np.argsort(-slopes[candidates], kind="stable")]
    measured, others = np.split(ranked, [max(FEWEST_MEASURED, affordable // n_probes)])
    pairs = ((base, np.flatnonzero(input_of == j), donor) for j in measured for donor in donors)
    values = mixed_values(model.predictor(context), pairs, max(1, at_once // n_probes))
    changes = np.zeros(schema.n_inputs)
    for column in measured:
        changes[column] = np.mean((next(values) - next(values)) ** 2)
    if len(others) and slopes[others[0]] > 0:
        weaker = measured[len(measured) // 2 :]
        changes[others] = slopes[others] * np.median(changes[weaker] / slopes[weaker])
    return changes / (changes.sum() or 1.0)


def _linear_part(model: "KernelModel", differences: Any) -> tuple[np.ndarray, np.ndarray]:
    """By input column: whether a kernel with weight reads it, and a guess at its squared effect.

    The guess is right, up to a factor, for kernels so wide that they are nearly linear.
    """
    description, schema = model.description, model.schema
    bank, width = description.catalogue.bank, schema.n_features
    rates = np.where(is_distance(bank.metric)[bank.family], bank.parameter, bank.gain[bank.family])
    per_family = bank.sum_over_kernels(model.weights.mean(axis=0) * description.scales * rates)
    strength = bank.spread_over_features(per_family, width)
    squares = np.asarray((differences * differences).mean(axis=0), float).ravel()[:width]
    directions = (model.weighted_vectors()[:, :width] ** 2).mean(axis=0)
    by_input = [
        np.bincount(schema.input_of(), values, schema.n_inputs)
        for values in (strength, strength**2 * directions * squares)
    ]
    return by_input[0] > 0, by_input[1]


def shares_of_views(model: "KernelModel") -> tuple[list[str], np.ndarray | None]:
    """See `Model.view_shares`. A kernel on several views goes to them by their importance."""
    schema, catalogue, names = model.schema, model.description.catalogue, model.kernel_views()[0]
    if not (schema.views and (kinds := are_kinds(schema, catalogue)).any()):
        return names, None
    kept = [name for name, is_kind in zip(names, kinds, strict=True) if not is_kind]
    reported = list(dict.fromkeys([*schema.views, *kept]))
    shares = 1.0 * (np.array(names)[:, None] == np.array(reported))
    columns, input_of = columns_by_name(catalogue), schema.input_of()
    importances = model.importances()
    for k in np.flatnonzero(kinds):
        read = [np.intersect1d(view, columns[k]) for view in schema.views.values()]
        worth = np.array([importances[np.unique(input_of[c])].sum() for c in read])
        worth = worth if worth.any() else np.array([len(c) for c in read])
        shares[k, : len(read)] = worth / worth.sum()
    return reported, shares


def column_importances(model: "KernelModel") -> np.ndarray:
    """Where each kernel reads one input column, its weight says how much that counts."""
    schema, bank = model.description.schema, model.description.catalogue.bank
    input_of, firsts = schema.input_of(), bank.features[bank.start]
    by_column = all(
        (input_of[bank.columns(family)] == input_of[firsts[family]]).all()
        for family in np.flatnonzero(bank.stop - bank.start > 1).tolist()
    )
    if not by_column and model.holds_training_kernels and len(model.support) > 1:
        with open_context(None, 1) as context:
            return sensitivities(model, context)
    per_family = bank.sum_over_kernels(model.weights.mean(axis=0))
    importances = np.zeros(schema.n_inputs)
    np.maximum.at(importances, input_of, bank.spread_over_features(per_family, len(input_of)))
    return importances
