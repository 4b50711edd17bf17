"""What a view is worth: the held-out score that is lost without it."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from oocmkl.context import log
from oocmkl.data import Dataset
from oocmkl.kernels.specs import label
from oocmkl.model.calibration import Link
from oocmkl.model.prediction import OpenRows
from oocmkl.model.views import View
from oocmkl.model_selection import paths
from oocmkl.model_selection.folds import inner_folds
from oocmkl.model_selection.samples import Labelled, pooled
from oocmkl.model_selection.scoring import Scorer
from oocmkl.model_selection.study import Study, open_study
from oocmkl.storage.arrays.read_only import read_only
from oocmkl.storage.arrays.sources import Block, Source, as_source
from oocmkl.storage.rows.views import take
from oocmkl.training.settings import Settings

# The interval is the middle 95% of this many bootstrap resamples of the rows.
RESAMPLES, PERCENTILES = 200, (2.5, 97.5)

# A view is permuted until this many rows were predicted, within these bounds on the repeats. More
# steadies the mean, and costs predictions.
PERMUTED_ROWS, FEWEST_REPEATS, MOST_REPEATS = 5000, 3, 20

# Rows are permuted in memory. Beyond this many, a seeded sample serves.
MOST_ROWS = 20_000


class Importance(NamedTuple):
    mean: float
    low: float
    high: float


def _rows_to_permute(rows: OpenRows, held: Labelled, random: np.random.Generator) -> Labelled:
    """The rows that have weight, or as many as the budget holds a few copies of."""
    row_bytes = rows.data.source.row_bytes + 8 * FEWEST_REPEATS * len(rows.model.intercept)
    most, usable = int(np.clip(rows.memory // (16 * row_bytes), 2, MOST_ROWS)), held.usable
    if len(usable) > most:
        log.warning(f"Importance is measured on a sample of {most:,} of the {len(usable):,} rows.")
        usable = np.sort(random.choice(usable, most, replace=False))
    return held.take(usable)


def by_permuting(
    rows: OpenRows,
    held: Labelled,
    views: list[View],
    scoring: Any,
    link: Link | None,
    settings: Settings,
) -> dict[str, Importance]:
    """Each row gets the view of another row, and the model stays as it is."""
    random = np.random.default_rng(settings.draw_seed())
    held = _rows_to_permute(rows, held, random)
    assert held.rows is not None
    n = len(held.rows)
    scorer = replace(Scorer.of(scoring, rows.model.classes, settings.class_weight, held), link=link)
    data = rows.data.with_rows(partial(_taken, held.rows))
    rows = replace(rows, data=data, memory=rows.memory // 2)
    whole, is_sum = rows.values(), rows.model.is_additive
    repeats = int(np.clip(PERMUTED_ROWS // n, FEWEST_REPEATS, MOST_REPEATS))
    orders, weights = [random.permutation(n) for _ in range(repeats)], rows.model.weights

    def permuted(view: View) -> list[np.ndarray]:
        if not weights[:, view.kernels].any():
            return [whole]
        if is_sum and view.exclusive:  # Its part of the value moves with it, at no cost.
            part = rows.only(np.isin(np.arange(weights.shape[1]), view.kernels)).values()
            return [whole - part + part[order] for order in orders]
        if view.columns is None:
            raise ValueError('A product\'s precomputed kernels cannot be permuted. Use "drop".')
        variants = (_with_view(data, view, partial(_permuted, order)) for order in orders)
        return [replace(rows, data=variant).values() for variant in variants]

    return _importances(scorer, whole, ((view.name, permuted(view)) for view in views), random)


def by_dropping(
    X: Any, y: Any, weights: Any, views: list[View], scoring: Any, settings: Settings
) -> dict[str, Importance]:
    """Cross-validation on these rows, with and without each view."""
    if len(views) < 2:
        raise ValueError("There is one view, and without it nothing is left to fit.")
    with open_study(X, y, weights, settings) as study:
        folds = inner_folds(study.data, not settings.regression, study.seed)
        # Resampling a row takes about as much again as scoring it, and its counts twice that.
        most = study.most_scored(4 * len(folds))
        held = pooled([fold.held_out(study.data, most) for fold in folds])
        scorer = Scorer.of(scoring, study.classes, settings.class_weight, held)

        def values(variant: Study, title: str) -> np.ndarray:
            return np.concatenate(variant.held_out(f"{title}, fold", folds, most, _fold_values))

        whole = values(study, "With every view")
        without = (
            (view.name, [values(_without(study, view), f"Without {view.name!r}")]) for view in views
        )
        return _importances(scorer, whole, without, np.random.default_rng(study.seed))


def _fold_values(fold: Study, held: Labelled, number: int) -> np.ndarray:
    (values,) = paths.held_out_values(fold, [fold.settings], held)
    return values


def _importances(
    scorer: Scorer,
    whole: np.ndarray,
    variants: Iterator[tuple[str, list[np.ndarray]]],
    random: np.random.Generator,
) -> dict[str, Importance]:
    """Each resample scores the same rows with and without a view, so that their luck cancels."""
    if scorer.scoring is not None and scorer.classes is not None and scorer.link is None:
        scorer = replace(scorer, link=scorer.calibration(whole))
    if not np.isfinite(score := scorer.score(whole)):
        raise ValueError("These rows do not define the score. Give more, with every class.")
    n = len(whole)
    draws = (np.bincount(random.integers(n, size=n), minlength=n) for _ in range(RESAMPLES))
    counts = np.array([each.astype(np.uint8) for each in draws])

    def resampled(values: list[np.ndarray]) -> np.ndarray:
        """The repeats take turns, a few resamples at a time."""
        turns = enumerate(np.array_split(counts, MOST_REPEATS))
        return np.concatenate([scorer.resampled(values[k % len(values)], c) for k, c in turns])

    baseline, importances = resampled([whole]), {}
    for name, values in variants:
        mean = float(np.mean([score - scorer.score(each) for each in values]))
        low, high = np.nanpercentile(baseline - resampled(values), PERCENTILES).tolist()
        importances[name] = Importance(mean, min(low, mean), max(high, mean))
    return importances


def _with_view(
    data: Dataset, view: View, change: Callable[[Source, np.ndarray], Source]
) -> Dataset:
    """The data with `change` applied to a view's encoded columns, and to its input columns."""
    assert view.columns is not None
    input_of = data.schema.input_of()
    inputs = np.unique(input_of[view.columns[view.columns < len(input_of)]])  # Flags have none.
    inputs = inputs if view.inputs is None else view.inputs
    source = change(data.source, view.columns)
    return replace(data, source=source, open_columns=lambda: change(data.columns, inputs))


def _taken(rows: np.ndarray, source: Source) -> Source:
    return as_source(take(source, rows))


def _permuted(order: np.ndarray, source: Source, columns: np.ndarray) -> Source:
    block = source.read(0, len(order))
    return as_source(_with_columns(block, columns, block[order]))


def _with_columns(block: Any, columns: np.ndarray, other: Any) -> Block:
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


class _Blanked:
    """A source with some columns at 0. Training gives no weight to what is constant."""

    def __init__(self, source: Source, columns: np.ndarray) -> None:
        self._source, self._columns = source, columns
        self.shape, self.sparse, self.row_bytes = source.shape, source.sparse, 2 * source.row_bytes

    def read(self, start: int, stop: int) -> Block:
        return _with_columns(self._source.read(start, stop), self._columns, None)


def _without(study: Study, view: View) -> Study:
    inputs = study.survey.inputs
    if view.columns is not None:
        inputs = inputs.with_data(_with_view(inputs.data, view, _Blanked))
    elif study.settings.stacked:
        kept = [K for k, K in enumerate(_matrices(inputs.stack)) if k not in view.kernels]
        inputs = replace(inputs, stack=kept)
    else:
        kernels = [spec for spec in study.settings.kernels if label(spec) != view.name]
        study = study.with_settings(kernels=kernels)
    return study.with_inputs(inputs)


def _matrices(stack: Any) -> list[Any]:
    """The kernel matrices of a stack. None is read."""
    if isinstance(stack, list | tuple):
        return list(stack)
    if isinstance(stack, str | os.PathLike) and not Path(stack).is_dir():
        stack = np.load(stack, mmap_mode="r")
    if not isinstance(stack, np.ndarray) and not hasattr(stack, "dask"):
        import dask.array

        stack = dask.array.from_zarr(read_only(stack))
    return [stack[:, :, k] for k in range(stack.shape[2])]
