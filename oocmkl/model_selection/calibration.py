"""Probabilities for a trained classifier, from the decision values of held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.model.base import Model
from oocmkl.model.calibration import Calibration
from oocmkl.model_selection import paths
from oocmkl.model_selection.folds import Fold, Split
from oocmkl.model_selection.samples import Labelled, pooled
from oocmkl.model_selection.scoring import Scorer
from oocmkl.model_selection.study import Study, Unfinished, is_unfinished

# Training rows on which a fold's model is compared with the final one.
COMPARED_ROWS = 1000


def calibrate(study: Study, model: Model, folds: Sequence[Split]) -> Calibration:
    """The calibration of `model`. Each fold costs a fit, and a validation file costs none."""

    def fold_values(fold: Study, held: Labelled, number: int) -> list[np.ndarray]:
        if not isinstance(folds[number], Fold):
            return [fold.values(model, held)]
        fold = fold.with_settings(C=study.settings.C)  # A choice of kernels may bring another.
        trained, compared = _fitted(fold, number), _compared_rows(fold.data)
        of_fold, of_final = fold.values(trained, compared), fold.values(model, compared)
        return [_aligned(fold.values(trained, held), of_fold, of_final)]

    return _calibrations(study, "Calibration, fit", folds, fold_values)[0]


def calibrate_path(
    study: Study, models: Sequence[Model], costs: Any, norms: Any, folds: Sequence[Split]
) -> list[Calibration]:
    """The calibration of each model of a path: for each C and, within it, each p."""

    def fold_values(fold: Study, held: Labelled, number: int) -> list[np.ndarray]:
        fold, compared = fold.with_settings(C=study.settings.C), _compared_rows(fold.data)
        assert held.rows is not None and compared.rows is not None
        rows = np.union1d(held.rows, compared.rows)
        is_held, points = np.isin(rows, held.rows), paths.grid(fold.settings, costs, norms)
        path = list(paths.held_out_values(fold, points, fold.data.take(rows)))
        return [
            _aligned(values[is_held], values[~is_held], fold.values(model, compared))
            for model, values in zip(models, path, strict=True)
        ]

    return _calibrations(study, "Calibration, path", folds, fold_values)


def _compared_rows(train: Labelled) -> Labelled:
    return train.sample(train.usable, COMPARED_ROWS)


def _aligned(values: np.ndarray, of_fold: np.ndarray, of_final: np.ndarray) -> np.ndarray:
    """A fold's held-out values at the final model's level and spread, on rows that both saw.

    On weak data a fold's intercept leans away from the class that it held out more of, by more
    than its values vary. Pooled as they are, the folds would then show a negative slope.
    """
    levels = [each.mean(axis=0, dtype=float) for each in (of_fold, of_final)]
    before, after = (of_fold - levels[0]).std(), (of_final - levels[1]).std()
    return levels[1] + (values - levels[0]) * (after / before if before else 1.0)


def _calibrations(
    study: Study,
    title: str,
    folds: Sequence[Split],
    fold_values: Callable[[Study, Labelled, int], list[np.ndarray]],
) -> list[Calibration]:
    """A calibration for each model whose held-out values `fold_values` gives."""
    most = study.most_scored(len(folds))
    by_fold = study.held_out(title, folds, most, fold_values)
    held = pooled([fold.held_out(study.data, most) for fold in folds])
    scorer = Scorer.of(None, study.classes, None, held)
    rule = None if study.settings.released_job else study.survey.labels.class_weights.tolist()
    return [
        replace(scorer.calibration(np.concatenate(values)), class_weights=rule)
        for values in zip(*by_fold, strict=True)
    ]


def _fitted(study: Study, number: int) -> Model:
    settings = study.settings
    workdir = settings.workdir and Path(settings.workdir, f"calibration-{number + 1}")
    (model,) = study.fit([replace(settings, workdir=workdir)])
    if is_unfinished(model):
        raise Unfinished(model, settings)
    return model
