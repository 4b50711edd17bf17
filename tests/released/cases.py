"""The calls that release 0.1.0 made to write fixtures.zip, and that the tests make again.

Checkpoints recognize their data and the code of `Cauchy` and `Squares`, so change none of them.
"""

import json
import os
import sys
import tempfile
import warnings
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock
from zipfile import ZIP_LZMA, ZipFile

import numpy as np
import pandas as pd
from click.testing import CliRunner
from scipy import sparse

from oocmkl import MKLClassifier, MKLRegressor
from oocmkl.cli import main
from oocmkl.kernels import RBF, ChiSquared, Kernel, Laplacian, Linear, Polynomial, Precomputed
from oocmkl.regularizers import ElasticNet, LogDet, Regularizer

ARCHIVE = Path(__file__).with_name("fixtures.zip")

MODELS = (
    *("binary", "multiclass", "regression", "product", "sparse", "table", "table with gaps"),
    *("views", "stack", "precomputed", "linear", "log det", "own kernel", "own regularizer"),
)

# Each job's case and its number of rows. write.py has the moments at which they were stopped.
JOBS = {
    "mid-pass": ("binary", 700),
    "shrunk": ("binary", 1200),
    "approximate": ("clustered", 2400),
    "line search": ("multiclass", 200),
    "mid-gradient": ("product", 700),
    "regression": ("regression", 100),
    "sparse": ("sparse", 100),
    "table": ("table", 100),
    "table with gaps": ("table with gaps", 100),
    "views": ("views", 100),
    "stack": ("stack", 60),
    "precomputed": ("precomputed", 100),
    "log det": ("log det", 100),
    "own kernel": ("own kernel", 100),
    "own regularizer": ("own regularizer", 100),
}

KERNEL_STORES = ("binary", "product", "sparse")

COMMANDS = {
    "train": "train small.csv --calibrate --workdir run --out calibrated.mkl",
    "train classes": "train classes.csv --calibrate --out calibrated-classes.mkl",
    "train regression": "train small.csv --task regression --out numbers.mkl",
    "evaluate": "evaluate calibrated.mkl small.csv",
    "evaluate regression": "evaluate numbers.mkl small.csv",
    "cross-validate": "cross-validate small.csv --folds 2 -C 1,10",
    "inspect": "inspect calibrated-classes.mkl",
    "plan": "plan small.csv",
    "status": "status run --export exported.mkl",
    "convert": "convert small.csv --out small.rows",
}


class Cauchy(Kernel):
    def __init__(self, width):
        super().__init__(features=[0, 1], name="cauchy")
        self.width = width

    def __call__(self, A, B):
        return 1 / (1 + ((A[:, None] - B) ** 2).sum(axis=2) / self.width)


class Squares(Regularizer):
    def value(self, d):
        return 2.5 * float(d @ d)

    def gradient(self, d):
        return 5 * d


def rows(n):
    """Features and a signal. The stream of RandomState is frozen, unlike that of default_rng."""
    random = np.random.RandomState(0)
    X = random.normal(size=(n, 3)).round(3)
    return X, (np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * random.normal(size=n)).round(3)


def table(n, gaps=False):
    X, _ = rows(n)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame["city"] = np.array(["Oslo", "Rome", "Lima", "Rome"], object)[np.arange(n) % 4]
    frame["day"] = np.datetime64("2020-01-01", "s") + np.arange(n) * np.timedelta64(3, "D")
    if gaps:
        frame.loc[::7, "b"], frame.loc[::5, "city"], frame.loc[::9, "day"] = np.nan, None, pd.NaT
    return frame


def case(name, n=60):
    """An unfitted estimator, X and y."""
    X, signal = rows(n)
    y, three = 1 * (signal > 0.5), np.array(["low", "mid", "top"])[np.digitize(signal, [-0.6, 0.6])]
    widths, plain = [RBF([0.1, 0.5, 2.0])], {"C": 2.0, "scale": None, "normalize": None}
    stack = np.stack([np.outer(column, column) for column in X.T], axis=2)
    match name:
        case "binary":
            return MKLClassifier(widths, **plain), X, y
        case "clustered":
            X = (X[np.arange(n) % 3] + 0.15 * X).round(3)
            return MKLClassifier(widths, **plain), X, y
        case "multiclass":
            return MKLClassifier(p=1.5, class_weight={"low": 2}), X, three
        case "multiclass product":
            return MKLClassifier(combine="product", p=1, C=10.0, tol=1e-4), X, three
        case "regression":
            return MKLRegressor([RBF(), Laplacian(0.5, features=slice(2))], p=1), X, signal
        case "product":
            factors = [RBF(1.0, features=[j]) for j in range(3)]
            return MKLClassifier(factors, combine="product", lam=10.0, **plain), X, y
        case "sparse":
            estimator = MKLClassifier([RBF(1), ChiSquared(1)], regularizer=ElasticNet(0.5))
            return estimator, sparse.csr_array(np.maximum(X, 0)), y
        case "table" | "table with gaps":
            return MKLClassifier(), table(n, gaps=name != "table"), three
        case "views":
            return MKLClassifier(shared_weights=True), {"left": X[:, :1], "right": X[:, 1:]}, three
        case "stack":
            return MKLClassifier("precomputed"), stack, y
        case "precomputed":
            return MKLClassifier([Precomputed(stack, features=0)]), np.arange(n)[:, None], y
        case "linear":
            return MKLClassifier([Linear(features=[j]) for j in range(3)], p=np.inf), X, y > 0
        case "log det":
            kernels = [Polynomial(2), RBF(1)]
            return MKLClassifier(kernels, normalize="cosine", regularizer=LogDet(0.1)), X, y
        case "own kernel":
            return MKLClassifier([Cauchy(2.0), RBF(1)]), X, y
        case "own regularizer":
            return MKLClassifier(widths, regularizer=Squares()), X, y
    raise KeyError(name)


def with_weightless_class():
    """An estimator, X, y and row weights, of which one class of three has none."""
    estimator, X, y = case("multiclass", 100)
    return estimator, X, y, 1.0 * (y != "mid")


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def write_small_files():
    """In the current folder: CSV files of two and of three classes, and a LIBSVM file."""
    for file, name in (("small.csv", "binary"), ("classes.csv", "multiclass")):
        table(60, gaps=True).assign(target=case(name)[2]).to_csv(file, index=False)
    _, X, y = case("sparse")
    lines = [
        " ".join([str(label), *(f"{j + 1}:{value}" for j, value in enumerate(row) if value)])
        for label, row in zip(y, X.toarray(), strict=True)
    ]
    Path("small.svm").write_text("\n".join(lines) + "\n")


@contextmanager
def wide_file(flip_last_label=False):
    """A CSV file that a fit in 32 MiB converts on disk, and the estimator for it.

    A conversion is known by its file's absolute path, size and date, so all three are pinned.
    """
    _, X, y = case("binary", 400)
    y[-1] ^= flip_last_label
    np.savetxt("wide.csv", np.c_[np.tile(X, 300), y], fmt="%g", delimiter=",")
    os.utime("wide.csv", (1_600_000_000, 1_600_000_000))
    real = os.path.realpath

    def pinned(path, **keywords):
        return "wide.csv" if Path(path).name == "wide.csv" else real(path, **keywords)

    with mock.patch("os.path.realpath", pinned):
        yield MKLClassifier(memory="32MiB", n_jobs=1, workdir="converted input"), "wide.csv"


def command(*arguments, code=0):
    """What the command line prints."""
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def keys_in(value, prefix=""):
    """The path of every key in a JSON value."""
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item, prefix)}
    pairs = value.items() if isinstance(value, dict) else ()
    return {key for k, item in pairs for key in {prefix + k, *keys_in(item, f"{prefix}{k}.")}}


def stamps(folder):
    """What changes when a store in `folder` is written again, or another is made beside it."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and "lock" not in path.name]
    facts = {path: path.stat() for path in files if path.parent.name != "locks"}
    assert facts
    return {path: (stat.st_ino, stat.st_mtime_ns) for path, stat in facts.items()}


def is_kept(path):
    scratch = ("wide.csv", "run", "small.rows", "exported.mkl", "numbers.mkl")
    spare = path.name == "previous.checkpoint" or path.match("locks/*-*") or path.match("*lock")
    return path.is_file() and path.parts[0] not in scratch and not spare


def write_archive(destination, write_all):
    """Pack the files that `write_all` leaves in an empty folder, and the JSON that it returns."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("expected.json").write_text(json.dumps(write_all()))
        places = [folder, sys.prefix, str(ARCHIVE.parents[2])]
        with ZipFile(destination, "w", ZIP_LZMA) as archive:
            for path in filter(is_kept, sorted(Path().rglob("*"))):
                assert not any(place.encode() in path.read_bytes() for place in places), path
                archive.write(path)
