"""C="auto": the cost of errors, chosen on held-out rows along a warm-started path."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.context import log
from oocmkl.model.base import SearchRecord
from oocmkl.model_selection import paths
from oocmkl.model_selection.folds import Split
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.scoring import Scorer
from oocmkl.model_selection.study import Study, Unfinished

# Multiples of the default C. Fits slow down as C grows, so the path goes beyond the first range
# only while its end is the best.
FIRST_RANGE = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
HIGHER_RANGES = ((30.0, 100.0), (300.0, 1000.0), (3000.0, 10000.0))
LOWER_RANGES = ((0.001, 0.003),)

# Accuracies within this many standard errors of the best count as a tie.
NEAR_TIE = 0.5

# The share of `max_time` that a search may take when it cannot resume. The rest is for the fit.
SHARE_OF_TIME = 0.5


def cv_results(search: SearchRecord) -> dict[str, Any]:
    """A search's scores, with the keys of `GridSearchCV.cv_results_`."""
    scores = np.array(search["scores"])
    means = scores.mean(axis=1)
    return {
        "param_C": np.array(search["C"]),
        "params": [{"C": cost} for cost in search["C"]],
        **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1),
        "rank_test_score": 1 + (means[:, None] < means).sum(axis=1),
    }


def choose_cost(
    study: Study, folds: Sequence[Split], scoring: Any
) -> tuple[float, SearchRecord | None]:
    """The best C, and the scores behind it. With no time for any, it is the default C."""
    settings, resumable = study.settings, study.settings.workdir is not None
    default, classes = study.trainer().default_cost(), study.classes
    study = replace(study, auto_kernels=False)  # C is chosen for the final fit's kernels.
    if not resumable and study.deadline < np.inf:
        now = time.monotonic()
        study = replace(study, deadline=now + SHARE_OF_TIME * (study.deadline - now))
    scored: dict[tuple[float, int], tuple[float, float]] = {}  # two scores, by multiple and fold
    most = study.most_scored(1)
    n_held = sum(len(fold.held_out(study.data, most).y) for fold in folds)
    near_ties = scoring is None and classes is not None

    def walk(multiples: Sequence[float]) -> None:
        def score_fold(fold: Study, held: Labelled, number: int) -> None:
            scorer = Scorer.of(scoring, classes, settings.class_weight, held)
            points = paths.grid(fold.settings, default * np.array(multiples), None)
            with closing(paths.held_out_values(fold, points, held)) as path:
                for multiple, values in zip(multiples, path, strict=True):
                    scored[multiple, number] = scorer.score(values), scorer.smooth_score(values)

        ends = f"{default * multiples[0]:.3g} to {default * multiples[-1]:.3g}"
        study.held_out(f"C from {ends}, fold", folds, most, score_fold)

    def best() -> float:
        return _best(*_table(scored, len(folds)), n_held if near_ties else np.inf)

    try:
        walk(FIRST_RANGE)
        for ranges, end in (HIGHER_RANGES, max), (LOWER_RANGES, min):
            for further in ranges:
                if best() == end(scored)[0]:
                    walk(further)
    except Unfinished as stop:
        if resumable or stop.model.outcome.reason != "max_time":
            raise
        log.warning("max_time cut the search for C short. With a workdir it would go on.")
        if not any(fold == 0 for _, fold in scored):
            return default, None
    multiples, table = _table(scored, len(folds))
    costs, name = (default * multiples).tolist(), scoring if isinstance(scoring, str) else None
    return default * best(), SearchRecord(C=costs, scores=table[:, :, 0].tolist(), scoring=name)


def _table(
    scored: dict[tuple[float, int], tuple[float, float]], n_folds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The multiples, and their two scores in each of the folds that scored them all."""
    multiples, unknown = sorted(m for m, fold in scored if fold == 0), (np.nan, np.nan)
    table = np.array([[scored.get((m, k), unknown) for k in range(n_folds)] for m in multiples])
    if not (complete := np.isfinite(table).all(axis=(0, 2))).any():
        raise ValueError(
            "No fold has the rows that this scoring needs. Choose another scoring, or give C."
        )
    return np.array(multiples), table[:, complete]


def _best(multiples: np.ndarray, table: np.ndarray, n_rows: float) -> float:
    """The best multiple. Accuracy on few rows is noisy, so the smooth score settles near-ties."""
    scores, smooth = table.mean(axis=1).T
    top = scores.max()
    slack = NEAR_TIE * np.sqrt(abs(top * (1 - top)) / n_rows)
    merit = np.where(scores >= top - slack, smooth.round(4), -np.inf)
    tied = multiples[merit == merit.max()]
    return float(tied[np.abs(np.log(tied)).argmin()])
