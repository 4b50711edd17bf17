"""The calls that release 0.2.0 made to write fixtures-0.2.zip, and that the tests make again.

Checkpoints recognize their data, so change none of it.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor
from oocmkl.kernels import RBF, Laplacian
from oocmkl.regularizers import LogDet
from tests.released import cases

ARCHIVE = Path(__file__).with_name("fixtures-0.2.zip")

JOBS = (
    *("centres", "centres product", "centres regression", "centres sparse", "pairs"),
    *("pairs shared", "one class", "ranks", "several targets", "missing views"),
    *("missing views on centres", "calendar csv", "calendar parquet", "weightless rows"),
    *("weightless rows on centres", "own kernel", "own kernel on centres", "own regularizer"),
    *("log det regression", "log det large targets"),
)

MODELS = (
    *JOBS,
    *("auto kernels", "auto cost", "probabilities", "probabilities of pairs"),
    "probabilities on centres",
)

SEARCHES = ("auto cost", "auto cost own kernel")


def dated_table(n=300):
    """Rows some hours apart, whose label follows the hour and the day of the week."""
    X, signal = cases.rows(n)
    when = pd.Timestamp("2021-03-01") + pd.to_timedelta(np.arange(n) * 29, "h")
    frame = cases.table(n, gaps=True).assign(day=when.as_unit("s"))
    busy = (when.dayofweek < 5) * np.sin(np.pi * when.hour / 24) + 0.2 * signal
    return frame.assign(a=X[:, 0], target=np.where(busy > 0.5, "busy", "calm"))


def write_small_files():
    dated_table().to_csv("dated.csv", index=False)
    dated_table().to_parquet("dated.parquet", index=False)


def case(name):
    """An unfitted estimator, and the arguments of its `fit`."""
    X, signal = cases.rows(n := 100)
    y, three = cases.case("binary", n)[2], cases.case("multiclass", n)[2]
    widths, centers = [RBF([0.1, 0.5, 2.0])], {"n_centers": 30}
    views = {"left": X[:, :1], "right": np.where(np.arange(n)[:, None] % 4, X[:, 1:], np.nan)}
    # The rows of weight 0 hold values far from the others, and a category of their own.
    table, weights = cases.table(n, gaps=True), 1.0 * (np.arange(n) % 6 != 1)
    table.loc[weights == 0, "b"], table.loc[1, "city"] = 40.0, "Bern"
    match name:
        case "centres":
            return MKLClassifier(widths, C=10.0, **centers), (X, three)
        case "centres product":
            return MKLClassifier(combine="product", C=10.0, **centers), (X, y)
        case "centres regression":
            return MKLRegressor(widths, loss="huber", p=1.5, **centers), (X, signal)
        case "centres sparse":
            estimator = MKLClassifier(widths, loss="squared_hinge", **centers)
            return estimator, (sparse.csr_array(np.maximum(X, 0)), y)
        case "pairs" | "pairs shared":
            shared = name != "pairs"
            return MKLClassifier(widths, multi_class="ovo", shared_weights=shared), (X, three)
        case "one class":
            return MKLOneClass(widths, nu=0.2), (X,)
        case "ranks":
            kernels = [RBF(scales=[2.0, 1.0, 0.1], ranks=True), Laplacian(0.5, ranks=True)]
            return MKLClassifier(kernels), (np.exp(X).round(3), y)
        case "auto kernels":
            return MKLRegressor("auto"), (np.exp(3 * X).round(3), signal)
        case "auto cost":
            return MKLClassifier(widths, C="auto"), (X, y)
        case "auto cost own kernel":
            return MKLClassifier([cases.Cauchy(2.0), RBF(1)], C="auto"), (X, y)
        case "probabilities":
            return MKLClassifier(widths, probability=True), (X, y)
        case "probabilities of pairs":
            return MKLClassifier(widths, multi_class="ovo", probability=True), (X, three)
        case "probabilities on centres":
            return MKLClassifier(widths, probability=True, **centers), (X, three)
        case "several targets":
            return MKLRegressor(widths), (X, np.c_[signal, 100 * X[:, 2]])
        case "missing views":
            return MKLClassifier(missing_views="skip"), (views, y)
        case "missing views on centres":
            return MKLClassifier(missing_views="skip", **centers), (views, y)
        case "calendar csv" | "calendar parquet":
            return MKLClassifier(C=10.0, n_centers=60), (f"dated.{name.split()[1]}",)
        case "weightless rows":
            return MKLClassifier(), (table, y, weights)
        case "weightless rows on centres":
            return MKLClassifier(**centers), (table, y, weights)
        case "own kernel":
            kernels = [cases.Cauchy(2.0), *widths]
            return MKLClassifier(kernels, p=1.1, tol=1e-4, store="always"), (X, y)
        case "own kernel on centres":
            return MKLClassifier([cases.Cauchy(2.0), RBF(1)], **centers), (X, y)
        case "own regularizer":
            return MKLClassifier(widths, regularizer=cases.Squares()), (X, y)
        case "log det regression":
            return MKLRegressor(widths, regularizer=LogDet()), (X, signal)
        case "log det large targets":
            return MKLRegressor(widths, regularizer=LogDet(500.0)), (X, 50 * signal)
        case "cluster":
            return MKLClassifier(combine="product", p=1, C=10.0, tol=1e-4), (X, three)
    raise KeyError(name)


def kernels_for_load(name):
    return case(name)[0].kernels if "own kernel" in name else None


def answers(model, X):
    """What a user asks of a fitted model, for some rows, as JSON."""
    methods = ("predict", "decision_function", "predict_proba", "score_samples")
    attributes = ("kernel_weights_", "kernel_names_", "classes_", "intercept_", "C_")
    results = {name: getattr(model, name)(X)[:25] for name in methods if hasattr(model, name)}
    results |= {name: getattr(model, name) for name in attributes if hasattr(model, name)}
    return {name: np.asarray(value).tolist() for name, value in results.items()}
