"""The default call on small tables: its scores beside HistGradientBoosting, and its time."""

import logging
from collections.abc import Iterator
from functools import partial
from timeit import repeat
from typing import Any

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold

from oocmkl import MKLClassifier, MKLRegressor
from tools.report import Options, Row
from tools.tables import TABLES

MOST_TRAINING, MOST_HELD_OUT = 1000, 3000


def splits(n_rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """One split if there are rows to spare, and else three folds. The rows come shuffled."""
    if n_rows < 1.5 * MOST_TRAINING:
        return list(KFold(3).split(np.arange(n_rows)))
    held_out = np.arange(MOST_TRAINING, min(n_rows, MOST_TRAINING + MOST_HELD_OUT))
    return [(np.arange(MOST_TRAINING), held_out)]


def mean_score(model: Any, X: Any, y: np.ndarray, folds: list[Any]) -> float:
    scores = [model.fit(X.iloc[a], y[a]).score(X.iloc[b], y[b]) for a, b in folds]
    return round(float(np.mean(scores)), 3)


def beside_trees(options: Options) -> Iterator[Row]:
    """Held-out scores on twelve small tables, beside scikit-learn's boosted trees."""
    logging.getLogger("oocmkl").setLevel(logging.ERROR)
    for name in options.chosen(TABLES):
        table = TABLES[name]
        X, y = table.load(options.data)
        folds = splits(len(y))
        peer = (HistGradientBoostingClassifier, HistGradientBoostingRegressor)[table.regression]
        trees = mean_score(peer(random_state=0), X, y, folds)
        ours = mean_score((MKLRegressor if table.regression else MKLClassifier)(), X, y, folds)
        yield {
            "table": name,
            "score": "R²" if table.regression else "accuracy",
            "training_rows": len(folds[0][0]),
            "columns": X.shape[1],
            "oocmkl": ours,
            "trees": trees,
            "difference": round(ours - trees, 3),
        }


def seconds(options: Options) -> Iterator[Row]:
    """The default call's time on 2,000 generated rows: the less of two fits."""
    for width in 20, 50, 200:
        X, y = make_friedman1(2000, width, noise=1.0, random_state=0)
        fits = {
            "regression": partial(MKLRegressor().fit, X, y),
            "two_classes": partial(MKLClassifier().fit, X, y > np.median(y)),
        }
        yield {"columns": width} | {
            task: min(repeat(fit, number=1, repeat=2)) for task, fit in fits.items()
        }
