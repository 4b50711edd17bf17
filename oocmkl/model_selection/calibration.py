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
from oocmkl.model_selection.samples import pooled
from oocmkl.model_selection.scoring import Scorer
from oocmkl.model_selection.study import Study, Unfinished, is_unfinished
from oocmkl.training.fit import fit


def calibrate(study: Study, model: Model, folds: Sequence[Split]) -> Calibration:
    """Each fold costs a fit. Rows from a validation file cost none, as `model` never saw them."""

    def held_out(lane: Study, place: int, fold: Split) -> np.ndarray:
        train, held = fold.split(lane.data)
        trained = _fitted(lane.of_fold(train, place), place) if isinstance(fold, Fold) else model
        return lane.values(trained, held)

    values = study.each("Calibration, fit", folds, held_out)
    return _scorer(study, folds).calibration(np.concatenate(values))


def calibrate_path(
    study: Study, costs: Any, norms: Any, folds: Sequence[Split]
) -> list[Calibration]:
    """For each C and, within it, each p."""

    def held_out(lane: Study, place: int, fold: Split) -> list[np.ndarray]:
        train, held = fold.split(lane.data)
        lane = lane.of_fold(train, place)
        return list(paths.held_out_values(lane, paths.grid(lane.settings, costs, norms), held))

    by_fold = study.each("Calibration, path", folds, held_out)
    scorer = _scorer(study, folds)
    return [scorer.calibration(np.concatenate(values)) for values in zip(*by_fold, strict=True)]


def _scorer(study: Study, folds: Sequence[Split]) -> Scorer:
    return Scorer.of(
        None, study.classes, None, pooled([fold.split(study.data)[1] for fold in folds])
    )


def _fitted(study: Study, place: int) -> Model:
    settings, data = study.settings, study.data
    workdir = settings.workdir and Path(settings.workdir, f"calibration-{place + 1}")
    (model,) = fit(data.X, data.y, data.weights, [study.timed(replace(settings, workdir=workdir))])
    if is_unfinished(model):
        raise Unfinished(model, settings)
    return model
