"""Memory and time on awkward shapes and budgets, and what the kernel store saves.

wide      300 rows by 500,000 features, dense and sparse, in --memory
sparse    10,000 rows by 1,400,000 features with 64-bit indices, default settings, in --memory
cliff     budgets around what the whole kernel matrices need
portable  a model trained with 8 GiB, loaded under a cap of 512 MiB (Linux only)
repeated  memory, threads, open files and temporary files over 200 fits in one process
store     chi-squared on 2,000 features: a fit with another C, from the store and without it
"""

import gc
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from joblib import cpu_count
from scipy.sparse import csr_array

import oocmkl
from oocmkl.kernels import ChiSquared
from oocmkl.runtime.budget import parse_size
from tools.cap import Cap, memory_cap
from tools.isolation import MIB, Meter, anonymous_memory, isolated
from tools.problems import PLAIN, PROBLEMS
from tools.report import Row, parser_for, run_parts
from tools.sides import Oocmkl, measure

Labelled = tuple[Any, np.ndarray]  # dense or sparse


def dense_rows(n_rows: int, width: int, seed: int = 0) -> Labelled:
    """Uniform noise. The label raises a tenth of the features."""
    X, y = np.random.default_rng(seed).random((n_rows, width), np.float32), np.arange(n_rows) % 2
    X[1::2, ::10] += 0.1
    return X, y


def sparse_rows(n_rows: int, width: int) -> Labelled:
    """Twenty entries a row, one in each twentieth of the columns. The first shows the label."""
    random, y, entries = np.random.default_rng(0), np.arange(n_rows) % 2, 20
    stride = width // entries
    columns = random.integers(stride, size=(n_rows, entries)) + stride * np.arange(entries)
    columns[:, 0] = 2 * random.integers(10, size=n_rows) + y
    starts = entries * np.arange(n_rows + 1)
    X = csr_array((np.ones(columns.size), columns.ravel(), starts), shape=(n_rows, width))
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X, y


def fit_and_predict(meter: Meter, generate: Any, shape: tuple[int, int], memory: int) -> Row:
    X, y = generate(100, min(shape[1], 2000))
    oocmkl.MKLClassifier(**PLAIN).fit(X, y).predict(X)
    X, y = generate(*shape)
    with meter.phase("fit"):
        model = oocmkl.MKLClassifier(memory=memory, **PLAIN).fit(X, y)
    with meter.phase("predict"):
        accuracy = float(np.mean(model.predict(X) == y))
    return {"training_accuracy": accuracy, "reported_gap": model.duality_gap_}


def _within_budget(form: str, generate: Any, shape: tuple[int, int], args: Namespace) -> Row:
    outcome = isolated(fit_and_predict, generate, shape, args.memory, limit=args.limit)
    row = {"form": form, "rows": shape[0], "features": shape[1], "budget_MiB": args.memory / MIB}
    held = outcome.value is not None and outcome.added_memory <= args.memory
    return row | outcome.figures | (outcome.value or {}) | {"held": held}


def wide(args: Namespace) -> Iterator[Row]:
    shape = 300, int(500_000 * args.scale)
    yield _within_budget("dense", dense_rows, shape, args)
    yield _within_budget("sparse", sparse_rows, shape, args)


def very_sparse(args: Namespace) -> Iterator[Row]:
    yield _within_budget("sparse", sparse_rows, (int(10_000 * args.scale), 1_400_000), args)


def cliff(args: Namespace) -> Iterator[Row]:
    problem = PROBLEMS["covtype-10k"](args.data).with_rows(int(10_000 * args.scale))
    one_matrix = 4 * len(problem.y) ** 2
    for matrices in (10, 5.5, 4.5, 1.1, 0.9, 0.25):
        budget = int(matrices * one_matrix)
        outcome = isolated(measure, Oocmkl(budget, args.threads), problem, limit=args.limit)
        row = problem.size | {"budget_in_matrices": matrices, "budget_MiB": budget / MIB}
        yield row | outcome.figures


def train_and_save(meter: Meter, shape: tuple[int, int], path: Path) -> np.ndarray:
    model = oocmkl.MKLClassifier(memory="8GiB", **PLAIN).fit(*dense_rows(*shape))
    model.save(path)
    return model.decision_function(dense_rows(200, shape[1], seed=1)[0])


def load_capped(meter: Meter, cap: Cap, width: int, path: Path) -> np.ndarray:
    cap.enter()
    X, y = dense_rows(100, 400)
    oocmkl.MKLClassifier(**PLAIN).fit(X, y).predict(X)
    X, _ = dense_rows(200, width, seed=1)
    with meter.phase("load_and_predict"):
        return oocmkl.load(path).decision_function(X)


def portable(args: Namespace) -> Iterator[Row]:
    shape = int(5000 * args.scale), 8000
    with tempfile.TemporaryDirectory() as folder, memory_cap(512 * MIB) as cap:
        path = Path(folder, "model.mkl")
        expected = isolated(train_and_save, shape, path).value
        outcome = isolated(load_capped, cap, shape[1], path, preloaded=False)
        row: Row = {"model_MiB": path.stat().st_size / MIB, "cap_MiB": cap.size / MIB}
    row |= {"enforced_by": cap.kind} | outcome.figures
    if outcome.value is not None:
        row["largest_difference"] = float(np.abs(outcome.value - expected).max())
    yield row


def fit_repeatedly(meter: Meter, count: int, folder: str) -> list[Row]:
    """Every other fit uses the kernel store, and so a temporary folder."""
    tempfile.tempdir, process, rows = folder, psutil.Process(), []
    for fit in range(1, count + 1):
        X, y = dense_rows(300, 20, seed=fit)
        oocmkl.MKLClassifier(store="always" if fit % 2 else "auto", **PLAIN).fit(X, y).predict(X)
        if fit % max(count // 5, 1) == 0:
            gc.collect()
            rows.append(
                {
                    "fits": fit,
                    "anonymous_MiB": anonymous_memory(process) / MIB,
                    "threads": process.num_threads(),
                    "open_files": len(process.open_files()),
                    "temporary_files": len(list(Path(folder).rglob("*"))),
                }
            )
    return rows


def repeated(args: Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        outcome = isolated(fit_repeatedly, int(200 * args.scale), folder)
    yield from outcome.value or [outcome.figures]


def histograms(n_rows: int, width: int) -> Labelled:
    X, y = dense_rows(n_rows, width)
    return X / X.sum(axis=1, keepdims=True), y


def refit(meter: Meter, n_rows: int, store_dir: str) -> Row:
    def fit(X: np.ndarray, y: np.ndarray, **settings: Any) -> float:
        model = oocmkl.MKLClassifier([ChiSquared([1, 2, 4])], scale=None, **settings)
        return model.fit(X, y).objective_

    fit(*histograms(100, 2000), store="always")
    X, y = histograms(n_rows, 2000)
    with meter.phase("first_fit"):
        fit(X, y, C=1, store="always", store_dir=store_dir)
    with meter.phase("from_store"):
        stored = fit(X, y, C=10, store_dir=store_dir)
    with meter.phase("recomputed"):
        recomputed = fit(X, y, C=10, store="never")
    return {"objectives_differ_by": abs(stored / recomputed - 1)}


def store(args: Namespace) -> Iterator[Row]:
    n_rows = int(5000 * args.scale)
    with tempfile.TemporaryDirectory() as store_dir:
        outcome = isolated(refit, n_rows, store_dir)
    row = {"rows": n_rows} | outcome.figures
    if outcome.value is not None:
        row |= outcome.value
        row["speed-up"] = outcome.seconds["recomputed"] / outcome.seconds["from_store"]
    yield row


PARTS = {
    "wide": wide,
    "sparse": very_sparse,
    "cliff": cliff,
    "portable": portable,
    "repeated": repeated,
    "store": store,
}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--scale", type=float, default=1, help="a factor on each part's size")
    add("--memory", type=parse_size, default="256MiB", help="default: %(default)s")
    add("--limit", type=float, default=120, help="seconds of a fit in wide, sparse and cliff")
    add("--threads", type=int, default=cpu_count(), help="for cliff")
    run_parts(parser.parse_args(), PARTS)


if __name__ == "__main__":
    main()
