"""Probabilities for a trained classifier, from the decision values of held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.model.calibration import Calibration
from oocmkl.model.trained import Model
from oocmkl.model_selection import paths
from oocmkl.model_selection.folds import Fold, Split
from oocmkl.model_selection.samples import Labelled, pooled
from oocmkl.model_selection.scoring import Scorer
from oocmkl.model_selection.study import Study, Unfinished, is_unfinished

# Training rows on which a fold's model is compared with the final one.
COMPARED_ROWS = 1000


def calibrate(study: Study, model: Model, folds: Sequence[Split]) -> Calibration:
    """Each fold costs a fit. Rows from a validation file cost none, as `model` never saw them."""
    most = study.most_scored(len(folds))

    def of_fold(lane: Study, place: int, fold: Split) -> np.ndarray:
        train, held = fold.split(lane.data, most)
        if not isinstance(fold, Fold):
            return lane.values(model, held)
        trained, compared = _fitted(lane.of_fold(train, place), place), _compared_rows(train)
        theirs, final = lane.values(trained, compared), lane.values(model, compared)
        return _aligned(lane.values(trained, held), theirs, final)

    values = study.each("Calibration, fit", folds, of_fold)
    return _scorer(study, folds, most).calibration(np.concatenate(values))


def calibrate_path(
    study: Study, models: Sequence[Model], costs: Any, norms: Any, folds: Sequence[Split]
) -> list[Calibration]:
    """For the model of each C and, within it, each p."""
    most = study.most_scored(len(folds))

    def of_fold(lane: Study, place: int, fold: Split) -> list[np.ndarray]:
        train, held = fold.split(lane.data, most)
        compared, lane = _compared_rows(train), lane.of_fold(train, place)
        assert held.rows is not None and compared.rows is not None
        rows = np.union1d(held.rows, compared.rows)
        is_held, points = np.isin(rows, held.rows), paths.grid(lane.settings, costs, norms)
        path = list(paths.held_out_values(lane, points, train.take(rows)))
        return [
            _aligned(values[is_held], values[~is_held], lane.values(model, compared))
            for model, values in zip(models, path, strict=True)
        ]

    by_fold = study.each("Calibration, path", folds, of_fold)
    scorer = _scorer(study, folds, most)
    return [scorer.calibration(np.concatenate(values)) for values in zip(*by_fold, strict=True)]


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


def _scorer(study: Study, folds: Sequence[Split], most: int) -> Scorer:
    held = pooled([fold.held_out(study.data, most) for fold in folds])
    return Scorer.of(None, study.classes, None, held)


def _fitted(study: Study, place: int) -> Model:
    settings = study.settings
    workdir = settings.workdir and Path(settings.workdir, f"calibration-{place + 1}")
    (model,) = study.fit([replace(settings, workdir=workdir)])
    if is_unfinished(model):
        raise Unfinished(model, settings)
    return model
