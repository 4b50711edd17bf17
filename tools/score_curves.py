"""Held-out score against time on tables of your choice, beside LightGBM.

A table is two Parquet files whose last column is the target. Our fit reads the file, and runs to
its end and with `max_time` at shares of that time. LightGBM gets the table in memory, and its one
run of trees with 255 leaves is scored at several counts.
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score

from tools.isolation import Meter, isolated
from tools.plots import draw_curves
from tools.report import Row, parser_for, read_results, run_parts

SCORES = {"accuracy": accuracy_score, "AUC": roc_auc_score, "R2": r2_score}
TREE_COUNTS = 10, 30, 100, 300


class Split(NamedTuple):
    name: str
    score: str
    train: str
    test: str


def _read(path: str) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.read_parquet(path)
    return frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()


def _fit(meter: Meter, split: Split, memory: str, max_time: float | None) -> Row:
    from oocmkl import MKLClassifier, MKLRegressor

    kind, (X, y) = MKLRegressor if split.score == "R2" else MKLClassifier, _read(split.test)
    few = slice(None, None, len(y) // 1000 + 1)
    kind("binned").fit(X[few], y[few])  # This loads the compiled loops.
    with meter.phase("fit"):
        model = kind(memory=memory, max_time=max_time, random_state=0).fit(split.train)
    predict: Any = getattr(model, "decision_function" if split.score == "AUC" else "predict")
    return {"value": SCORES[split.score](y, predict(X)), "ended": model.stop_reason_}


def _ours(split: Split, args: Namespace) -> Iterator[Row]:
    whole = isolated(_fit, split, args.memory, None)
    yield {"max_time": None} | whole.figures | (whole.value or {})
    for share in args.shares:
        outcome = isolated(_fit, split, args.memory, limit := share * whole.seconds["fit"])
        yield {"max_time": limit} | outcome.figures | (outcome.value or {})


def _trees(split: Split, args: Namespace) -> Iterator[Row]:
    from lightgbm import LGBMClassifier, LGBMRegressor

    (X, y), (Z, truth) = _read(split.train), _read(split.test)
    for frame in X, Z:
        for name in frame.select_dtypes(["datetime", "datetimetz"]):
            frame[name] = frame[name].dt.as_unit("s").astype("int64")
    for name in X.select_dtypes(exclude=["number", "bool"]):
        X[name] = X[name].astype("category")
        Z[name] = pd.Categorical(Z[name].astype(object)).set_categories(X[name].cat.categories)
    kind, times = LGBMRegressor if split.score == "R2" else LGBMClassifier, [time.monotonic()]
    model: Any = kind(n_estimators=args.trees, num_leaves=255, verbose=-1)
    model.fit(X, y, callbacks=[lambda _: times.append(time.monotonic())])
    for count in [*(count for count in TREE_COUNTS if count < args.trees), args.trees]:
        predict = model.predict_proba if split.score == "AUC" else model.predict
        predicted = predict(Z, num_iteration=count)
        value = SCORES[split.score](truth, predicted[:, 1] if predicted.ndim > 1 else predicted)
        yield {"trees": count, "fit_seconds": times[count] - times[0], "value": value}


def curves(args: Namespace) -> Iterator[Row]:
    earlier = read_results(args.out) if args.out and args.out.exists() else []
    known = {(row.get("table"), row.get("side")) for row in earlier}
    for split in map(Split._make, args.table):
        if split.score not in SCORES:
            raise SystemExit(f"The score must be one of {', '.join(SCORES)}, not {split.score}.")
        for side, measure in ("oocmkl", _ours), ("LightGBM", _trees):
            if (split.name, side) not in known:
                names = {"table": split.name, "side": side, "score": split.score}
                yield from [names | row for row in measure(split, args)]  # all of them, or none


def main() -> None:
    parser = parser_for(__doc__, parts := {"curves": curves})
    add = parser.add_argument
    fields = "NAME", "|".join(SCORES), "TRAIN", "TEST"
    add("--table", nargs=4, action="append", default=[], metavar=fields, help="may be repeated")
    add("--shares", type=float, nargs="*", default=[0.15, 0.35, 0.6], help="for max_time")
    add("--trees", type=int, default=1000)
    add("--memory", default="1GiB")
    add("--plot", type=Path, help="draw these results, with those already in --out, to this PNG")
    parser.epilog = "A table's side that --out holds already is not measured again."
    args = parser.parse_args()
    rows = run_parts(args, parts)
    if args.plot:
        draw_curves(read_results(args.out) if args.out else rows, args.plot)


if __name__ == "__main__":
    main()
