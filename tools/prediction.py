"""The time of a prediction."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor
from oocmkl.kernels import RBF
from oocmkl.storage.rows.store import MemoryRows
from tools.report import Options, Row

ROWS, COLUMNS, CALLS = 3000, 20, 200
ROWS_IN_A_CLASS = 20


def _tables() -> tuple[dict[str, Any], np.ndarray]:
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, COLUMNS))
    frame = pd.DataFrame(X).add_prefix("x")
    mixed = frame.iloc[:, :-4].assign(
        few=pd.Categorical(random.choice(list("abcde"), ROWS)),
        many=pd.Categorical([f"v{k}" for k in random.integers(30, size=ROWS)]),
        count=random.integers(9, size=ROWS),
        time=pd.to_datetime(1.6e9 + random.integers(10**8, size=ROWS), unit="s"),
    )
    mixed.loc[::7, "x3"] = np.nan
    target = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(0, 0.5, ROWS)
    return {"array": X, "frame": frame, "mixed frame": mixed}, target


def _median_seconds(calls: list[tuple[Any, Any]]) -> np.ndarray:
    seconds = np.empty((CALLS, len(calls)))
    for turn, k in np.ndindex(seconds.shape):
        start = time.perf_counter()
        calls[k][0].predict(calls[k][1])
        seconds[turn, k] = time.perf_counter() - start
    return np.median(seconds, axis=0)


def one_row(options: Options) -> Iterator[Row]:
    """One row by each kind of model, beside LightGBM's estimator with its defaults.

    The two are called in turn, and their medians are compared.
    """
    from lightgbm import LGBMClassifier, LGBMRegressor

    tables, target = _tables()
    two, five = target > 0, np.digitize(target, [-1, -0.3, 0.3, 1])
    everywhere = {"default": (MKLClassifier(), two), "binned": (MKLClassifier("binned"), two)}
    on_arrays: dict[str, tuple[Any, np.ndarray]] = {
        "regression": (MKLRegressor(), target),
        "five classes": (MKLClassifier(), five),
        "five classes in pairs": (MKLClassifier(multi_class="ovo"), five),
        "product": (MKLClassifier(combine="product"), two),
        "centres": (MKLClassifier(n_centers=500), two),
        "one class": (MKLOneClass(), two),
    }
    for form, X in tables.items():
        for_trees = X.astype({"time": "int64"}) if form == "mixed frame" else X
        for name, (model, y) in (everywhere | (on_arrays if form == "array" else {})).items():
            trees = (LGBMRegressor if y is target else LGBMClassifier)(verbose=-1)
            calls = [(model.fit(X, y), X[5:6]), (trees.fit(for_trees, y), for_trees[5:6])]
            ours, theirs = 1e6 * _median_seconds(calls)
            row: Row = {"input": form, "model": name}
            yield row | {"microseconds": ours, "LightGBM": theirs, "ratio": ours / theirs}


def _model_of_pairs(n_classes: int, gammas: list[float]) -> Any:
    random, n = np.random.default_rng(0), n_classes * ROWS_IN_A_CLASS
    X, n_pairs = random.normal(size=(n, COLUMNS)), n_classes * (n_classes - 1) // 2
    estimator: Any = MKLClassifier([RBF(gammas)], multi_class="ovo", scale=None, normalize=None)
    estimator.fit(X[:30], np.arange(30) % 3)
    weights = random.random((n_pairs, len(gammas)))
    estimator._model = replace(
        estimator._model,
        classes=np.arange(n_classes),
        weights=weights / np.linalg.norm(weights, axis=1, keepdims=True),
        intercept=random.normal(size=n_pairs),
        vectors=MemoryRows(X.astype(np.float32)),
        support=np.arange(n),
        coefficients=random.normal(size=(n_classes - 1, n)),
        starts=np.arange(n_classes + 1) * ROWS_IN_A_CLASS,
    )
    return estimator


def pairs(options: Options) -> Iterator[Row]:
    """1,000 rows by models of 100 and 300 classes in pairs.

    The time does not depend on the coefficients' values, so they are drawn and not trained.
    """
    X = np.random.default_rng(1).normal(size=(1000, COLUMNS))
    for gammas in [0.05], [0.01, 0.05, 0.2]:
        for n_classes in 100, 300:
            model, seconds = _model_of_pairs(n_classes, gammas), []
            for _ in range(4):
                start = time.perf_counter()
                model.predict(X)
                seconds.append(time.perf_counter() - start)
            row = {"kernels": len(gammas), "classes": n_classes}
            yield row | {"coefficients": model.dual_coef_.size, "seconds": min(seconds)}
