"""The default call on large public tables, beside LightGBM.

We read a Parquet file within 1 GiB. LightGBM has the table in memory, with each date's hour and
weekday added.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score

from tools.datasets import read
from tools.isolation import MIB, Meter, isolated
from tools.report import IMAGES, Options, Row

SCORES = {"accuracy": accuracy_score, "AUC": roc_auc_score, "R²": r2_score}
MOST_TEST_ROWS = 150_000

# LightGBM's large setting. It stops once so many trees gain nothing on a tenth of the rows.
LARGE = {"num_leaves": 255, "max_bin": 1023, "colsample_bytree": 0.8, "reg_lambda": 1}
MOST_TREES, PATIENCE = 1000, 20

# The tables of the picture, the shares of our time at which we stop, and LightGBM's sizes.
CURVES, SHARES = ("covertype", "beijing", "flights-300k"), (0.2, 0.5)
TREE_COUNTS = 10, 30, 100, 300


class Spec(NamedTuple):
    source: str
    score: str
    held_out: str | None = None  # a query for the test rows; otherwise a random fifth
    every: int = 1  # it takes every so many rows
    most_rows: int | None = None


TABLES = {
    "covertype": Spec("covertype", "accuracy"),
    "covertype-7": Spec("covertype-7", "accuracy"),
    "cod-rna": Spec("cod-rna", "accuracy"),
    "sepsis": Spec("sepsis", "AUC", "patient % 5 == 0"),
    "nycflights": Spec("nycflights", "R²"),
    "beijing": Spec("beijing", "R²"),
    "beijing-later": Spec("beijing", "R²", "time >= '2016-03-01'"),
    "flights-300k": Spec("flights", "AUC", most_rows=375_000),
    "flights": Spec("flights", "AUC"),
    "flights-later": Spec("flights", "AUC", "date >= '2001-06-01'", every=4),
}


def _source(folder: Path, name: str) -> pd.DataFrame:
    """A table whose last column is the target."""
    if name.startswith("covertype"):
        frame = pd.read_csv(folder / "covtype.csv.gz", header=None).add_prefix("x")
        return frame if name == "covertype-7" else frame.assign(x54=1 * (frame["x54"] == 2))
    if name == "cod-rna":
        X, y = read(folder, "cod-rna.t")
        return pd.DataFrame(X).add_prefix("x").assign(is_rna=1 * (y > 0)).drop_duplicates()
    frame = pd.read_parquet(folder / f"{name}.parquet")
    if name == "flights":
        frame["late"] = 1 * (frame.pop("delay") > 0)
    return frame


class Split(NamedTuple):
    train: Path
    test: Path
    score: str

    def scored(self, values: np.ndarray) -> float:
        return float(SCORES[self.score](pd.read_parquet(self.test).iloc[:, -1], values))


@contextmanager
def _split(folder: Path, spec: Spec) -> Iterator[Split]:
    frame = _source(folder, spec.source)[:: spec.every]
    if spec.held_out is None:
        frame = frame.sample(frac=1, random_state=0)[: spec.most_rows]
    is_test = frame.eval(spec.held_out) if spec.held_out else np.arange(len(frame)) % 5 == 4
    frame = frame.drop(columns="patient", errors="ignore")
    test = frame[is_test].sample(min(MOST_TEST_ROWS, int(is_test.sum())), random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        split = Split(Path(scratch, "train.parquet"), Path(scratch, "test.parquet"), spec.score)
        frame[~is_test].to_parquet(split.train, index=False, row_group_size=1 << 16)
        test.to_parquet(split.test, index=False)
        yield split


def _ours(meter: Meter, split: Split, max_time: float | None = None) -> Row:
    from oocmkl import MKLClassifier, MKLRegressor

    kind: Any = MKLRegressor if split.score == "R²" else MKLClassifier
    few = pd.read_parquet(split.test)[:1000]
    for warming in {"kernels": "binned"}, {"kernels": "auto", "n_centers": 50}:
        kind(**warming).fit(few.iloc[:, :-1], few.iloc[:, -1])  # This loads the compiled loops.
    with meter.phase("fit"):
        model = kind(memory="1GiB", max_time=max_time).fit(split.train)
    model.save(saved := split.train.with_name("model.mkl"))
    values = (model.decision_function if split.score == "AUC" else model.predict)(split.test)
    return {
        "oocmkl": split.scored(values),
        "method": "binned" if hasattr(model, "bin_coef_") else "centres",
        "gap": model.duality_gap_,
        "model_MiB": saved.stat().st_size / MIB,
    }


def _for_trees(split: Split) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """The training rows, their targets, and the test rows."""
    both = pd.concat(map(pd.read_parquet, split[:2]), keys=["train", "test"])
    y = both.pop(both.columns[-1])
    for name in both.select_dtypes(["datetime", "datetimetz"]):
        clock = both[name].dt
        both[f"{name}_hour"], both[f"{name}_weekday"] = (
            clock.hour + clock.minute / 60,
            clock.weekday,
        )
        both[name] = clock.as_unit("s").astype("int64")
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude=["number", "bool"]), "category"))
    return both.loc["train"], y.loc["train"], both.loc["test"]


def _trees(
    split: Split, most: int | None, counts: tuple[int, ...] = ()
) -> list[tuple[float, float]]:
    """The seconds and the score at each of these `counts` of trees, or else at the end.

    With `most` trees it has the large setting, and with None its defaults.
    """
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    X, y, test = _for_trees(split)
    model: Any = (LGBMRegressor if split.score == "R²" else LGBMClassifier)(verbose=-1)
    times = [time.perf_counter()]
    fitting: dict[str, Any] = {"callbacks": [lambda _: times.append(time.perf_counter())]}
    if most:
        model.set_params(n_estimators=most, **LARGE)
    if most and not counts:
        cut = len(y) - len(y) // 10
        X, y, fitting["eval_set"] = X[:cut], y[:cut], [(X[cut:], y[cut:])]
        fitting["callbacks"].append(early_stopping(PATIENCE, verbose=False))
    model.fit(X, y, **fitting)
    raw = split.score == "AUC"
    return [
        (times[n or -1] - times[0], split.scored(model.predict(test, raw, num_iteration=n)))
        for n in counts or [None]
    ]


def beside_lightgbm(options: Options) -> Iterator[Row]:
    """The default call on ten large tables, beside LightGBM's defaults and a large setting."""
    for name in options.chosen(TABLES):
        with _split(options.data, TABLES[name]) as split:
            outcome = isolated(_ours, split)
            row = {"table": name, "rows": len(pd.read_parquet(split.train)), "score": split.score}
            row |= outcome.value | outcome.figures
            for side, most in ("default_trees", None), ("large_trees", MOST_TREES):
                [(row[f"{side}_seconds"], row[side])] = _trees(split, most)
        yield row


def curves(options: Options) -> Iterator[Row]:
    """Held-out score against time on three tables. It draws the manual's picture."""
    from matplotlib.figure import Figure

    figure = Figure((10.5, 3.4), layout="constrained")
    for name, axes in zip(CURVES, figure.subplots(1, len(CURVES)), strict=True):
        with _split(options.data, TABLES[name]) as split:
            whole = isolated(_ours, split)
            fits = [isolated(_ours, split, share * whole.seconds["fit"]) for share in SHARES]
            ours = [(fit.seconds["fit"], fit.value["oocmkl"]) for fit in [*fits, whole]]
            sides = {"oocmkl": ours, "LightGBM": _trees(split, TREE_COUNTS[-1], TREE_COUNTS)}
        for side, points in sides.items():
            axes.plot(*zip(*points, strict=True), "o-", label=side)
            yield from ({"table": name, "side": side, "seconds": t, "score": s} for t, s in points)
        axes.set(title=name, xlabel="seconds to train", xlim=(0, None))
        axes.set(ylabel=f"held-out {split.score}")
        axes.grid(alpha=0.3)
    figure.axes[0].legend(frameon=False)
    figure.savefig(IMAGES / "score-against-time.png", dpi=110)
