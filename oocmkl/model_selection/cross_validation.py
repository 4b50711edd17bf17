"""Scores of several settings on held-out folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oocmkl.context import log
from oocmkl.model_selection import paths
from oocmkl.model_selection.folds import Fold
from oocmkl.model_selection.samples import Labelled, pooled
from oocmkl.model_selection.scoring import scores, to_score
from oocmkl.model_selection.study import Study
from oocmkl.model_selection.tuning import Tuning, with_cost


def cross_validate(
    study: Study, folds: Sequence[Fold], tuning: Tuning, costs: Any, norms: Any
) -> list[dict[str, Any]]:
    """For each C and, within it, each p: the mean of each score, and the first one's spread.

    Whatever is left to training, kernels or C, is chosen again inside each fold.
    """
    points, classes = paths.grid(study.settings, costs, norms), study.classes
    most = study.most_scored(len(folds))
    held = [fold.held_out(study.data, most) for fold in folds]
    if any(part.drawn_from is not None for part in held):
        log.warning(f"Each fold is scored on up to {most:,} of its rows. More memory takes more.")

    def fold_outputs(fold: Study, rows: Labelled, number: int) -> list[np.ndarray]:
        fold, _ = with_cost(fold, tuning.folds(fold), tuning)
        path = paths.held_out_values(fold, paths.grid(fold.settings, costs, norms), rows)
        return [to_score(classes, values) for values in path]

    by_fold = study.held_out("Fold", folds, most, fold_outputs)
    is_chosen = tuning.choose_cost or (study.auto_kernels and study.settings.open_cost)
    return [
        {"C": "auto" if is_chosen or point.C is None else point.C, "p": point.p}
        | _summary(classes, held, outputs)
        for point, outputs in zip(points, zip(*by_fold, strict=True), strict=True)
    ]


def _summary(
    classes: np.ndarray | None, held: Sequence[Labelled], outputs: Sequence[np.ndarray]
) -> dict[str, float]:
    by_fold = [
        scores(classes, part.y, output, part.weights)
        for part, output in zip(held, outputs, strict=True)
    ]
    means = {name: float(np.mean([fold[name] for fold in by_fold])) for name in by_fold[0]}
    first, everything = next(iter(means)), pooled(held)
    # A fold that lacks a class has no AUC or balanced accuracy, and one row has no R².
    if classes is None:
        too_small = min(len(part.y) for part in held) < 2
    else:
        too_small = min(len(np.unique(part.y)) for part in held) < len(np.unique(everything.y))
    if too_small:
        together = scores(classes, everything.y, np.concatenate(outputs), everything.weights)
        means |= {name: value for name, value in together.items() if name != "accuracy"}
    spread = np.std([fold[first] for fold in by_fold], ddof=1) if len(by_fold) > 1 else np.nan
    return means | {f"{first}_std": float(spread)}
