"""The bounded sample of rows and columns from which kernels="auto" learns."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from oocmkl.auto import narrow
from oocmkl.auto.likelihood import PAIR_BYTES, RowBlock
from oocmkl.data import Schema
from oocmkl.kernels.column_maps import ColumnMap, quantiles_of
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.scaling import Roles, Scaler, Statistics
from oocmkl.runtime.spans import spans
from oocmkl.storage.rows.views import take
from oocmkl.training.exact.targets import Targets
from oocmkl.training.prepare.budget import row_bytes_of
from oocmkl.training.prepare.survey import Inputs
from oocmkl.training.prepare.wild_targets import winsorized

# A block costs the cube of its rows, and a larger one sees finer structure. More blocks steady
# the rates.
BLOCK_ROWS, MOST_BLOCKS = 1000, 4

# The rows of a block where the choice must take about as long as a small fit.
# Beyond so many columns, these cost more than the factorization, and the blocks shrink.
QUICK_BLOCK_ROWS, QUICK_COLUMNS = 500, 50

# Encoded columns that get a rate. Each adds to the cost of every kernel value.
MOST_COLUMNS = 256

# The commonest classes, which each make one output.
MOST_OUTPUTS = 32

# Targets are cut off at this many deviations, or the kernels would be shaped around a few outliers.
FARTHEST_TARGET = 4.0


# The share of the rows at each end that does not count towards the range of a date.
WILD_SHARE = 0.01

# Bounds on a row's weight, as a multiple of the mean, which keep its noise within float32.
WEIGHT_RANGE = (1e-6, 1e3)

# Row numbers that are drawn from at once.
DRAWN_AT_ONCE = 1 << 16


class Recipe(NamedTuple):
    """How much is sampled, and what is looked for."""

    n_blocks: int
    quick: bool  # smaller blocks
    refined: bool  # narrow kernels, groups and wild targets, of which the plain problem has none


@dataclass(frozen=True)
class LearningSample:
    blocks: list[RowBlock]
    columns: np.ndarray  # the encoded columns that it holds
    groups: np.ndarray  # for each column; the categories of a text column make one group
    factors: np.ndarray  # for each of all encoded columns, what standardized it
    unit: float  # of the outputs
    whole: bool  # whether every column that varies on it is there
    dates: dict[int, list[np.ndarray]]  # by input column and block; the blocks do not hold them
    equalities: list[narrow.Equality]  # The blocks have these, and then one for the rows' groups.
    group_size: float  # the rows in a typical row's group; 1 if the blocks have no kernel for that


def draw_sample(
    inputs: Inputs, targets: Targets, stats: Statistics, seed: int, memory: int, recipe: Recipe
) -> LearningSample | None:
    """The sample, or None if the targets or all of the columns are constant.

    It leaves half of `memory` for the matrices of a block.
    """
    data = inputs.data
    block_rows = min(
        QUICK_BLOCK_ROWS if recipe.quick else BLOCK_ROWS, isqrt(memory // 2 // PAIR_BYTES)
    )
    most_rows = min(recipe.n_blocks * block_rows, memory // 4 // row_bytes_of(data.source))
    rows = _choose_rows(targets, most_rows, np.random.default_rng(seed))
    none = np.zeros(data.source.shape[1], bool)
    scaler = Scaler.learn(stats, Roles(none, none, none), standardize=True)
    X = scaler.transform(raw := take(data.source, rows), np.dtype(np.float32))
    outputs, unit = _outputs(targets, rows, recipe.refined)
    varies = np.ravel(dense(X.max(axis=0) - X.min(axis=0))) > 0
    if not (unit > 0 and varies.any()):
        return None

    kernels, dates = [], []
    if recipe.refined and not stats.sparse:
        if (is_date := varies & (np.array(data.schema.feature_parts()) == "date")).any():
            ranges = np.ptp(np.quantile(raw, [WILD_SHARE, 1 - WILD_SHARE], axis=0), axis=0)
            if (timeless := varies & ~narrow.time_features(data.schema, ranges)).any():
                useful = timeless & ~narrow.idle_weekdays(data.schema, raw, outputs)
                varies = useful if useful.any() else timeless
                dates = list(zip(data.schema.input_of()[is_date], X[:, is_date].T, strict=True))
        if data.schema.n_inputs <= MOST_COLUMNS:
            kernels = narrow.of_codes(data.schema, raw, X, outputs)
    del raw
    positions, group_size = [kernel.positions for kernel in kernels], 1.0
    if recipe.refined and inputs.groups is not None:
        # What the rows of a group share is then no reason to choose kernels that recognize them.
        _, codes, sizes = np.unique(inputs.groups[rows], return_inverse=True, return_counts=True)
        group_size = 1 + (sizes[codes].mean() - 1) * np.count_nonzero(targets.weights) / len(rows)
        positions += [narrow.equality(codes)] * int(group_size > 1)

    kept = _screened(X, outputs, data.schema.input_of(), varies)
    columns = np.flatnonzero(kept)
    values = dense(X[:, columns])
    del X
    weights = targets.weights[rows]
    weights = np.clip(weights / weights.mean(), *WEIGHT_RANGE)
    quantiles = quantiles_of(values, weights, values.min(axis=0), values.max(axis=0))
    ranks = ColumnMap(np.ones(len(quantiles)), quantiles)(values)
    if recipe.quick:
        block_rows = min(
            block_rows, 2 * block_rows * QUICK_COLUMNS // (QUICK_COLUMNS + len(columns))
        )
    places = np.array_split(np.arange(len(rows)), -(-len(rows) // block_rows))
    blocks = [
        RowBlock(
            values[some].T.copy(),
            ranks[some].T.copy(),
            outputs[some],
            weights[some],
            [column[some] for column in positions],
        )
        for some in places
    ]
    groups = _groups(data.schema, columns)
    by_block = {int(j): [column[some] for some in places] for j, column in dates}
    whole = bool((kept == varies).all())
    return LearningSample(
        blocks, columns, groups, scaler.factor, unit, whole, by_block, kernels, group_size
    )


def _groups(schema: Schema, columns: np.ndarray) -> np.ndarray:
    return np.unique(schema.feature_groups()[columns], return_inverse=True)[1]


def _choose_rows(targets: Targets, count: int, random: np.random.Generator) -> np.ndarray:
    """Row numbers in random order. Rare classes get more than their share, so none is missed."""

    def usable() -> Iterator[np.ndarray]:
        for span in spans(len(targets.weights), DRAWN_AT_ONCE):
            yield span.start + np.flatnonzero(targets.weights[span])

    if targets.classes is not None:
        n_classes = len(targets.classes)
        sizes = sum(np.bincount(targets.values[some], minlength=n_classes) for some in usable())
    rows, keys = np.empty(0, np.int64), np.empty(0)
    for some in usable():
        draws = random.exponential(size=len(some))
        if targets.classes is not None:
            draws *= np.sqrt(sizes)[targets.values[some]]
        rows, keys = np.append(rows, some), np.append(keys, draws)
        least = np.argsort(keys)[:count]
        rows, keys = rows[least], keys[least]
    return random.permutation(rows)


def _outputs(targets: Targets, rows: np.ndarray, robust: bool) -> tuple[np.ndarray, float]:
    """Centred columns of mean variance 1, and the deviation that they were divided by.

    Classes are regressed on as indicators, which ranks kernels much as a classifier would.
    """
    values = targets.values[rows]
    if targets.classes is None:
        if robust:
            values = winsorized(values)
        outputs = values.reshape(len(rows), -1) - values[0]
        outputs -= outputs.mean(axis=0)
        reach = FARTHEST_TARGET * outputs.std(axis=0)
        outputs = outputs.clip(-reach, reach)
    else:
        commonest = np.argsort(-np.bincount(values), kind="stable")[:MOST_OUTPUTS]
        outputs = 1.0 * (values[:, None] == commonest)
    outputs -= outputs.mean(axis=0)
    unit = float(outputs.std())
    return outputs / (unit or 1.0), unit


def _screened(X: Any, outputs: np.ndarray, input_of: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """Of too many columns, those whose values or squares correlate best with the outputs."""
    widths = np.bincount(input_of) * (np.bincount(input_of, varies) > 0)
    if widths.sum() <= MOST_COLUMNS:
        return varies
    score = np.zeros(X.shape[1])
    for power in (1, 2):
        Z = X if power == 1 else X * X
        total, square = (np.ravel(part.sum(axis=0, dtype=float)) for part in (Z, Z * Z))
        spread = square - total**2 / X.shape[0]
        covariation = sum((output.astype(Z.dtype) @ Z) ** 2 for output in outputs.T)
        np.maximum(score, covariation / np.where(spread > 1e-4 * square, spread, np.inf), out=score)
    best = np.zeros(len(widths))
    np.maximum.at(best, input_of, score)
    order = np.argsort(-best, kind="stable")
    return varies & np.isin(input_of, order[np.cumsum(widths[order]) <= MOST_COLUMNS])
