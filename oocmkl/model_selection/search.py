"""C="auto": the cost of errors, chosen on held-out rows along a warm-started path."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.context import log
from oocmkl.model_selection import paths
from oocmkl.model_selection.folds import Split
from oocmkl.model_selection.scoring import Scorer
from oocmkl.model_selection.study import Study, Unfinished

# Multiples of the default C. Fits slow down as C grows, so the path goes beyond the first stretch
# only while its end is the best.
FIRST_STRETCH = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
HIGHER_STRETCHES = ((30.0, 100.0), (300.0, 1000.0), (3000.0, 10000.0))
LOWER_STRETCHES = ((0.001, 0.003),)

# Accuracies within this many standard errors of the best count as a tie.
NEAR_TIE = 0.5

# The share of `max_time` that a search may take when it cannot resume. The rest is for the fit.
SHARE_OF_TIME = 0.5


@dataclass(frozen=True)
class Search:
    costs: list[float]  # ascending
    scores: list[list[float]]  # for each cost, by fold
    scoring: str | None  # None also for a scorer with no name

    def to_json(self) -> dict[str, Any]:
        return {"C": self.costs, "scores": self.scores, "scoring": self.scoring}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Search":
        return cls(saved["C"], saved["scores"], saved["scoring"])

    def results(self) -> dict[str, Any]:
        """With the keys of `GridSearchCV.cv_results_`."""
        scores = np.array(self.scores)
        means = scores.mean(axis=1)
        return {
            "param_C": np.array(self.costs),
            "params": [{"C": cost} for cost in self.costs],
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": 1 + (means[:, None] < means).sum(axis=1),
        }


def choose_cost(study: Study, folds: Sequence[Split], scoring: Any) -> tuple[float, Search | None]:
    """The best C, and the scores behind it. With no time for any, it is the default C."""
    settings, resumable = study.settings, study.settings.workdir is not None
    default, classes = study.trainer().default_cost(), study.classes
    if not resumable and study.deadline < np.inf:
        now = time.monotonic()
        study = replace(study, deadline=now + SHARE_OF_TIME * (study.deadline - now))
    found: dict[tuple[float, int], tuple[float, float]] = {}  # two scores, by multiple and fold
    most = study.most_scored(1)
    n_held = sum(len(fold.held_out(study.data, most).y) for fold in folds)
    near_ties = scoring is None and classes is not None

    def walk(stretch: Sequence[float]) -> None:
        def score_fold(lane: Study, place: int, fold: Split) -> None:
            train, held = fold.split(lane.data, most)
            scorer = Scorer.of(scoring, classes, settings.class_weight, held)
            points = paths.grid(lane.settings, default * np.array(stretch), None)
            with closing(paths.held_out_values(replace(lane, data=train), points, held)) as path:
                for multiple, values in zip(stretch, path, strict=True):
                    found[multiple, place] = scorer.score(values), scorer.smooth_score(values)

        ends = f"{default * stretch[0]:.3g} to {default * stretch[-1]:.3g}"
        study.each(f"C from {ends}, fold", folds, score_fold)

    def best() -> float:
        return _best(*_table(found, len(folds)), n_held if near_ties else np.inf)

    try:
        walk(FIRST_STRETCH)
        for stretches, end in (HIGHER_STRETCHES, max), (LOWER_STRETCHES, min):
            for stretch in stretches:
                if best() == end(found)[0]:
                    walk(stretch)
    except Unfinished as stop:
        if resumable or stop.model.outcome.reason != "max_time":
            raise
        log.warning("max_time cut the search for C short. With a workdir it would go on.")
        if not any(place == 0 for _, place in found):
            return default, None
    multiples, table = _table(found, len(folds))
    costs, name = (default * multiples).tolist(), scoring if isinstance(scoring, str) else None
    return default * best(), Search(costs, table[:, :, 0].tolist(), name)


def _table(
    found: dict[tuple[float, int], tuple[float, float]], n_folds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The multiples, and their two scores in each of the folds that scored them all."""
    multiples, unknown = sorted(m for m, place in found if place == 0), (np.nan, np.nan)
    table = np.array([[found.get((m, k), unknown) for k in range(n_folds)] for m in multiples])
    if not (complete := np.isfinite(table).all(axis=(0, 2))).any():
        raise ValueError(
            "No fold has the rows that this scoring needs. Choose another scoring, or give C."
        )
    return np.array(multiples), table[:, complete]


def _best(multiples: np.ndarray, table: np.ndarray, n_rows: float) -> float:
    """An accuracy on few rows would choose by chance, so the smooth score settles near-ties."""
    scores, smooth = table.mean(axis=1).T
    top = scores.max()
    slack = NEAR_TIE * np.sqrt(abs(top * (1 - top)) / n_rows)
    merit = np.where(scores >= top - slack, smooth.round(4), -np.inf)
    tied = multiples[merit == merit.max()]
    return float(tied[np.abs(np.log(tied)).argmin()])
