"""C="auto": the cost of errors, chosen on held-out rows along a warm-started path."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.context import log
from oocmkl.model.outcome import SearchRecord
from oocmkl.model_selection import paths
from oocmkl.model_selection.folds import ENOUGH_ROWS, INNER_FOLDS, Split
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.scoring import Scorer, r_squared
from oocmkl.model_selection.study import Study, Unfinished
from oocmkl.training.forecast import Plan

# Multiples of the default C. Fits slow down as C grows, so the path goes beyond the first range
# only while its end is the best.
FIRST_RANGE = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
HIGHER_RANGES = ((30.0, 100.0), (300.0, 1000.0), (3000.0, 10000.0))
LOWER_RANGES = ((0.001, 0.003),)

# In the jobs of releases 0.1 and 0.2, which chose by accuracy: those within this many standard
# errors of the best count as a tie.
NEAR_TIE = 0.5
# Log losses within this of the best are a tie, since the solver's tolerance moves them as much.
LOSS_TIE = 1e-3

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
) -> tuple[float | list[float], SearchRecord | None]:
    """The best C or each target's, and the scores behind it. With no time, it is the default C."""
    settings, resumable = study.settings, study.settings.workdir is not None
    default, classes = study.trainer().default_cost(), study.classes
    if released := settings.released_job:  # Its journal has the kernels of the final fit.
        study = replace(study, auto_kernels=False)
    if not resumable and study.deadline < np.inf:
        now = time.monotonic()
        study = replace(study, deadline=now + SHARE_OF_TIME * (study.deadline - now))
    defaults, most = _default_costs(study, default), study.most_scored(1)
    by_loss = scoring is None and classes is not None and not released
    by_target = scoring is None and defaults.ndim > 0
    # By multiple and fold: the score, the one that settles ties, and then any of single targets.
    scored: dict[tuple[float, int], list[float]] = {}
    n_held = sum(len(fold.held_out(study.data, most).y) for fold in folds)
    near_ties = scoring is None and classes is not None

    def scores_of(scorer: Scorer, values: np.ndarray) -> list[float]:
        if by_loss:
            return [scorer.score_at_boundary(values)] * 2
        pairs = zip(scorer.truth.T, values.T, strict=True) if by_target else ()
        of_targets = [float(r_squared(y, column, scorer.weights)) for y, column in pairs]
        return [scorer.score(values), scorer.smooth_score(values), *of_targets]

    def walk(multiples: Sequence[float]) -> None:
        def score_fold(fold: Study, held: Labelled, number: int) -> None:
            if by_loss:
                scorer = Scorer.proper(classes, settings.class_weight, held)
            else:
                scorer = Scorer.of(scoring, classes, settings.class_weight, held)
            points = [replace(fold.settings, C=(defaults * m).tolist()) for m in multiples]
            with closing(paths.held_out_values(fold, points, held)) as path:
                for multiple, values in zip(multiples, path, strict=True):
                    scored[multiple, number] = scores_of(scorer, values)

        ends = f"{default * multiples[0]:.3g} to {default * multiples[-1]:.3g}"
        study.held_out(f"C from {ends}, fold", folds, most, score_fold)

    def best() -> np.ndarray:
        """The best multiple, or each target's."""
        multiples, table = _table(scored, len(folds))
        means = table.mean(axis=1).T
        if by_target:
            return np.array([_nearest_default(multiples, r2.round(4)) for r2 in means[2:]])
        if by_loss:
            return np.array(_nearest_default(multiples, means[0], LOSS_TIE))
        return np.array(_best(multiples, means, n_held if near_ties else np.inf))

    try:
        walk(FIRST_RANGE)
        for ranges, end in (HIGHER_RANGES, max), (LOWER_RANGES, min):
            for further in ranges:
                if (best() == end(scored)[0]).any():
                    walk(further)
    except Unfinished as stop:
        if resumable or stop.model.outcome.reason != "max_time":
            raise
        log.warning("max_time cut the search for C short. With a workdir it would go on.")
        if not any(fold == 0 for _, fold in scored):
            return defaults.tolist(), None
    multiples, table = _table(scored, len(folds))
    costs, name = (default * multiples).tolist(), scoring if isinstance(scoring, str) else None
    record = SearchRecord(C=costs, scores=table[:, :, 0].tolist(), scoring=name)
    return (defaults * best()).tolist(), record


def _default_costs(study: Study, median: float) -> np.ndarray:
    """The default C; for several targets, a C for each in proportion to its spread."""
    spreads = np.sqrt(study.survey.labels.moments.variance)
    if np.size(spreads) == 1 or study.settings.released_job:
        return np.array(median)
    spreads = np.where(spreads > 0, spreads, 1.0)
    return median * spreads / np.median(spreads)


def with_inner_fits(plan: Plan, searches: bool, calibrates: bool, choice_seconds: float) -> Plan:
    """The plan of one fit, with those of the search for C and of the calibration added.

    Choosing the kernels took `choice_seconds`, and each fold chooses again.
    """
    n_folds = min(INNER_FOLDS, -(-ENOUGH_ROWS * INNER_FOLDS // max(plan.rows, 1)))
    return plan.with_folds(
        search_fits=n_folds * len(FIRST_RANGE) * searches,
        calibration_fits=n_folds * calibrates,
        share=1 - 1 / INNER_FOLDS,
        choice_seconds=choice_seconds * (1 + n_folds * (searches + calibrates)),
    )


def _table(
    scored: dict[tuple[float, int], list[float]], n_folds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The multiples, and their scores in each of the folds that scored them all."""
    multiples = sorted(m for m, fold in scored if fold == 0)
    unknown = [np.nan] * len(scored[multiples[0], 0])
    table = np.array([[scored.get((m, k), unknown) for k in range(n_folds)] for m in multiples])
    if not (complete := np.isfinite(table).all(axis=(0, 2))).any():
        raise ValueError(
            "No fold has the rows that this scoring needs. Choose another scoring, or give C."
        )
    return np.array(multiples), table[:, complete]


def _best(multiples: np.ndarray, means: np.ndarray, n_rows: float) -> float:
    """The best multiple. Accuracy on few rows is noisy, so the smooth score settles near-ties."""
    scores, smooth = means
    top = scores.max()
    slack = NEAR_TIE * np.sqrt(abs(top * (1 - top)) / n_rows)
    return _nearest_default(multiples, np.where(scores >= top - slack, smooth.round(4), -np.inf))


def _nearest_default(multiples: np.ndarray, merit: np.ndarray, slack: float = 0.0) -> float:
    """Of the multiples whose merit is within `slack` of the best, the one nearest to 1."""
    tied = multiples[merit >= merit.max() - slack]
    return float(tied[np.abs(np.log(tied)).argmin()])
