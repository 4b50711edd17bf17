"""What a view is worth: the held-out score that is lost without it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oocmkl.context import log
from oocmkl.data import Dataset
from oocmkl.kernels.specs import label
from oocmkl.model.base import Model
from oocmkl.model.calibration import Link
from oocmkl.model.prediction import OpenRows, open_rows
from oocmkl.model.seen_rows import PLACES_CHECKED
from oocmkl.model.views import View, with_columns
from oocmkl.model_selection import paths
from oocmkl.model_selection.samples import Labelled, pooled
from oocmkl.model_selection.scoring import Scorer
from oocmkl.model_selection.study import Study, Unfinished, is_unfinished
from oocmkl.runtime.spans import spans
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

# So many rows are compared with those that the model knows, in batches of so many bytes.
MOST_DIGESTED, DIGESTED_BYTES = 100_000, 1 << 20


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


def are_training_rows(rows: OpenRows, held: Labelled) -> bool:
    """Whether the model was trained on these rows, or on a good part of them."""
    model, source = rows.model, rows.model.kernel_input(rows.data)
    if rows.stack_width is not None:  # Only the training stack is square and symmetric.
        if source.shape[0] != rows.stack_width:
            return False
        some = _taken(
            np.arange(0, rows.stack_width, rows.stack_width // PLACES_CHECKED + 1), source
        )
        K = model.kernel_matrix(some, some, model.weights.mean(axis=0), rows.context)
        return bool(np.abs(K - K.T).max() <= 1e-3 * np.ptp(K))
    if (seen := model.seen_rows()) is None:
        return False

    def digests(numbers: np.ndarray) -> np.ndarray:
        parts = spans(len(numbers), max(1, DIGESTED_BYTES // int(source.row_bytes or 1)))
        return np.concatenate([model.row_digests(take(source, numbers[part])) for part in parts])

    some_seen, usable = seen.spaced(PLACES_CHECKED), held.usable
    if (
        seen.numbers[-1] < source.shape[0]
        and np.isin(some_seen.numbers, usable).all()
        and (digests(some_seen.numbers) == some_seen.digests).all()
    ):
        return True
    return seen.are_among(digests(np.array(usable[:: len(usable) // MOST_DIGESTED + 1])))


def _permuter(
    rows: OpenRows, chosen: np.ndarray, repeats: int, random: np.random.Generator
) -> tuple[np.ndarray, Callable[[View | None], list[np.ndarray]]]:
    """The chosen rows' decision values, and a function that gives them with a view permuted."""
    data = rows.data.with_rows(partial(_taken, chosen))
    rows = replace(rows, data=data, memory=rows.memory // 2)
    model, weights = rows.model, rows.model.weights
    terms = rows.only(np.ones(weights.shape[1], bool)).values() + model.intercept
    whole = model.outputs(terms)
    orders = [random.permutation(len(chosen)) for _ in range(repeats)]

    def permuted(view: View | None) -> list[np.ndarray]:
        if view is None or not weights[:, view.kernels].any():
            return [whole] * repeats
        if rows.model.is_additive and view.exclusive:  # Its part of the value moves with it.
            part = rows.only(np.isin(np.arange(weights.shape[1]), view.kernels)).values()
            return [model.outputs(terms - part + part[order]) for order in orders]
        if view.columns is None:
            raise ValueError('A product\'s precomputed kernels cannot be permuted. Use "drop".')
        variants = (_with_view(data, view, partial(_permuted, order)) for order in orders)
        return [replace(rows, data=variant).values() for variant in variants]

    return whole, permuted


def _repeats(n_rows: int) -> int:
    return int(np.clip(PERMUTED_ROWS // n_rows, FEWEST_REPEATS, MOST_REPEATS))


def _scorer(scoring: Any, classes: Any, settings: Settings, held: Labelled) -> Scorer:
    if scoring is None and settings.nu is None:
        return Scorer.proper(classes, settings.class_weight, held)
    return Scorer.of(scoring, classes, settings.class_weight, held)


def by_permuting(
    rows: OpenRows,
    held: Labelled,
    views: list[View],
    scoring: Any,
    link: Link | None,
    settings: Settings,
    groups: np.ndarray | None,
) -> dict[str, Importance]:
    """Each row gets the view of another row, and the model stays as it is."""
    random = np.random.default_rng(settings.draw_seed())
    held = _rows_to_permute(rows, held, random)
    assert held.rows is not None
    scorer = _scorer(scoring, rows.model.classes, settings, held)
    if scoring is not None or settings.class_weight is None:  # The link is for unweighted classes.
        scorer = replace(scorer, link=link)
    whole, permuted = _permuter(rows, held.rows, _repeats(len(held.rows)), random)
    variants = ((view.name, permuted(view)) for view in views)
    return _importances(scorer, whole, variants, random, _of_rows(groups, [held]))


def by_permuting_in_folds(
    study: Study, views: list[View], by: str, scoring: Any, groups: np.ndarray | None
) -> dict[str, Importance]:
    """`by_permuting` for the training rows: each fold's own model meets the rows that it lacked."""
    folds, random = study.inner_folds(), np.random.default_rng(study.seed)
    inputs, memory = study.survey.inputs, study.memory // (2 * len(folds))
    most = int(np.clip(memory // (16 * inputs.data.source.row_bytes), 2, MOST_ROWS // len(folds)))
    most = min(most, study.most_scored(4 * len(folds)))
    held = [fold.held_out(study.data, most) for fold in folds]
    scorer = _scorer(scoring, study.classes, study.settings, pooled(held))
    X, repeats = inputs.data if inputs.stack is None else inputs.stack, _repeats(len(scorer.y))
    wholes, permuters = [], []
    with ExitStack() as stack:
        for model, part in zip(study.held_out("Fold", folds, most, _fold_model), held, strict=True):
            assert part.rows is not None
            opened = open_rows(model, X, study.memory // 2, study.threads)
            whole, permuted = _permuter(stack.enter_context(opened), part.rows, repeats, random)
            # A fold that chooses its own kernels may lack some of the names.
            named = {view.name: view for view in model.parts(by)}
            wholes.append(whole)
            permuters.append((permuted, named))

        def pooled_values(name: str) -> list[np.ndarray]:
            by_fold = [permuted(named.get(name)) for permuted, named in permuters]
            return [np.concatenate(repeat) for repeat in zip(*by_fold, strict=True)]

        variants = ((view.name, pooled_values(view.name)) for view in views)
        return _importances(
            scorer, np.concatenate(wholes), variants, random, _of_rows(groups, held)
        )


def _fold_model(fold: Study, held: Labelled, number: int) -> Model:
    (model,) = paths.models(fold, [fold.settings])
    if is_unfinished(model):
        raise Unfinished(model, fold.settings)
    return model


def _of_rows(groups: np.ndarray | None, parts: list[Labelled]) -> np.ndarray | None:
    return None if groups is None else np.concatenate([groups[part.rows] for part in parts])


def by_dropping(
    study: Study, views: list[View], scoring: Any, groups: np.ndarray | None
) -> dict[str, Importance]:
    """Cross-validation on these rows, with and without each view."""
    if len(views) < 2:
        raise ValueError("There is one view, and without it nothing is left to fit.")
    folds = study.inner_folds()
    # Resampling a row takes about as much again as scoring it, and its counts twice that.
    most = study.most_scored(4 * len(folds))
    held = [fold.held_out(study.data, most) for fold in folds]
    scorer = _scorer(scoring, study.classes, study.settings, pooled(held))

    def values(variant: Study, title: str) -> np.ndarray:
        return np.concatenate(variant.held_out(f"{title}, fold", folds, most, _fold_values))

    whole, random = values(study, "With every view"), np.random.default_rng(study.seed)
    without = (
        (view.name, [values(_without(study, view), f"Without {view.name!r}")]) for view in views
    )
    return _importances(scorer, whole, without, random, _of_rows(groups, held))


def _fold_values(fold: Study, held: Labelled, number: int) -> np.ndarray:
    (values,) = paths.held_out_values(fold, [fold.settings], held)
    return values


def _importances(
    scorer: Scorer,
    whole: np.ndarray,
    variants: Iterator[tuple[str, list[np.ndarray]]],
    random: np.random.Generator,
    groups: np.ndarray | None,
) -> dict[str, Importance]:
    """Each resample scores the same rows with and without a view, so that their luck cancels.

    The rows of a group are drawn together.
    """
    if scorer.scoring is not None and scorer.classes is not None and scorer.link is None:
        scorer = replace(scorer, link=scorer.calibration(whole))
    if not np.isfinite(score := scorer.score(whole)):
        raise ValueError("These rows do not define the score. Give more, with every class.")
    unit_of = np.arange(len(whole)) if groups is None else np.unique(groups, return_inverse=True)[1]
    n = unit_of.max() + 1
    draws = (np.bincount(random.integers(n, size=n), minlength=n) for _ in range(RESAMPLES))
    counts = np.array([each.astype(np.uint8)[unit_of] for each in draws])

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
    return as_source(with_columns(block, columns, block[order]))


class _Blanked:
    """A source with some columns at 0. Training gives no weight to what is constant."""

    def __init__(self, source: Source, columns: np.ndarray) -> None:
        self._source, self._columns = source, columns
        self.shape, self.sparse, self.row_bytes = source.shape, source.sparse, 2 * source.row_bytes

    def read(self, start: int, stop: int) -> Block:
        return with_columns(self._source.read(start, stop), self._columns, None)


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
