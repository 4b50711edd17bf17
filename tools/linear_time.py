"""The solver on centres: beside its peers, as the rows grow, and beyond the memory.

  peers   held-out AUC against time on US flights, with scikit-learn's Nystroem, LightGBM and our
          exact solver. Each runs at several sizes, in a process of its own
  growth  generated noisy rows, and ten times as many
  beyond  a file of such rows eight times the size of an enforced cap on the whole process. The job
          is killed once and resumed. Linux only; the file goes to TMPDIR, which must be on a disk

The gaps are the reported ones. The peers come with the extra `oocmkl[peers]`.
"""

import json
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.lib.format import open_memmap

from oocmkl.runtime.budget import parse_size
from tools.cap import Cap, drop_pages, memory_cap
from tools.flights import flights
from tools.isolation import MIB, Meter, isolated
from tools.plots import draw_scores
from tools.problems import Group, Problem
from tools.report import Row, parser_for, read_results, run_parts

FEATURES, BATCH_ROWS, TEST_ROWS = 10, 1 << 20, 100_000
VIEWS = [Group((1.0,), columns=columns) for columns in ([0], [1, 2], [3, 4, 5])] + [Group((0.05,))]


def _auc(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    has_values = hasattr(model, "decision_function")
    return roc_auc_score(
        y, model.decision_function(X) if has_values else model.predict_proba(X)[:, 1]
    )


def _nystroem(problem: Problem, components: int) -> Any:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    features = Nystroem(gamma=problem.groups[-1].gammas[0], n_components=components, random_state=0)
    return make_pipeline(features, LogisticRegression(max_iter=300))


def _trees(problem: Problem, **settings: Any) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(verbose=-1, **settings)


# A side, its size, the rows that it trains on (None for all), and how it is made.
CONTENDERS: list[tuple[str, str, int | None, Callable[[Problem], Any]]] = [
    *(
        ("oocmkl on centres", f"{m:,} centres", None, partial(Problem.estimator, n_centers=m))
        for m in (64, 256, 1000, 4000)
    ),
    *(("oocmkl exact", f"{n:,} rows", n, Problem.estimator) for n in (10_000, 30_000)),
    *(
        ("Nystroem", f"{m:,} components", None, partial(_nystroem, components=m))
        for m in (300, 1000)
    ),
    ("LightGBM", "its defaults", None, _trees),
    (
        "LightGBM",
        "400 trees of 255 leaves",
        None,
        partial(_trees, n_estimators=400, num_leaves=255),
    ),
]


def _contend(meter: Meter, make: Callable[[Problem], Any], problem: Problem) -> Row:
    few = problem.with_rows(1500)
    make(few).fit(few.X, few.y)
    with meter.phase("fit"):
        model = make(problem).fit(problem.X, problem.y)
    assert problem.test is not None
    return {"AUC": _auc(model, *problem.test)}


def peers(args: Namespace) -> Iterator[Row]:
    whole = flights(args.data, args.flights)
    for side, size, rows, make in CONTENDERS:
        outcome = isolated(_contend, make, whole.with_rows(rows), limit=args.limit)
        yield {"side": side, "size": size} | outcome.figures | (outcome.value or {})


def noisy_rows(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, labels and their true log-odds. The best classifier gets a third of them wrong."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((count, FEATURES), np.float32)
    odds = np.sin(2 * X[:, 0]) + np.tanh(X[:, 1] * X[:, 2]) + np.cos(X[:, 3:6].sum(axis=1))
    odds = 0.7 * odds + 0.2 * X[:, 6]
    return X, (random.logistic(size=count) < odds).astype(np.int8), odds


def _write(folder: Path, n_rows: int) -> None:
    X = open_memmap(folder / "X.npy", "w+", np.float32, (n_rows, FEATURES))
    y = open_memmap(folder / "y.npy", "w+", np.int8, (n_rows,))
    for start in range(0, n_rows, BATCH_ROWS):
        span = slice(start, start + BATCH_ROWS)
        X[span], y[span], _ = noisy_rows(len(y[span]), start + 1)


def _from_files(meter: Meter, folder: Path, cap: Cap | None, settings: dict[str, Any]) -> Row:
    from sklearn.metrics import roc_auc_score

    if cap is not None:
        cap.enter()
    X, y, odds = noisy_rows(TEST_ROWS, 0)
    few = Problem(X[:1000], y[:1000], VIEWS, C=1, p=2)
    few.estimator(n_centers=100).fit(few.X, few.y)
    with meter.phase("fit"):
        model = few.estimator(**settings).fit(folder / "X.npy", np.load(folder / "y.npy", "r"))
    return {
        "passes": model._profile["passes"],
        "read_MiB": psutil.Process().io_counters().read_bytes / MIB,
        "gap": model.duality_gap_,
        "AUC": _auc(model, X, y),
        "best_possible_AUC": roc_auc_score(y, odds),
        "ended": model.stop_reason_,
    }


def growth(args: Namespace) -> Iterator[Row]:
    settings = {"n_centers": args.centers, "memory": "256MiB"}
    for n_rows in args.rows // 100, args.rows // 10:
        with tempfile.TemporaryDirectory() as folder:
            _write(Path(folder), n_rows)
            outcome = isolated(_from_files, Path(folder), None, settings, limit=args.limit)
        yield {"rows": n_rows} | outcome.figures | (outcome.value or {})


def _machine_read_bytes() -> int:
    counters = psutil.disk_io_counters()
    return 0 if counters is None else counters.read_bytes


def beyond(args: Namespace) -> Iterator[Row]:
    """A killed process cannot say what it read, so these are the bytes that the disks gave."""
    with tempfile.TemporaryDirectory() as name:
        _write(folder := Path(name), args.rows)
        size = sum(path.stat().st_size for path in folder.iterdir())
        for path in folder.iterdir():
            drop_pages(path)
        settings = {"n_centers": args.centers, "workdir": folder / "job", "checkpoint_every": 5}
        for call, limit in ("killed", args.kill_after), ("resumed", args.limit):
            before = _machine_read_bytes()
            with memory_cap(args.cap or size // 8) as cap:
                outcome = isolated(_from_files, folder, cap, settings, limit=limit, preloaded=False)
            row = {
                "call": call,
                "rows": args.rows,
                "files_MiB": size / MIB,
                "cap_MiB": cap.size / MIB,
            }
            row |= {"enforced_by": cap.kind} | outcome.figures | (outcome.value or {})
            status = json.loads((folder / "job/oocmkl-job/status.json").read_bytes())["status"]
            row |= {
                "reached": "{sweep} passes and {swept:.0%} of {stage_rows:,} rows".format(**status)
            }
            yield row | {"read_MiB": (_machine_read_bytes() - before) / MIB}


PARTS = {"peers": peers, "growth": growth, "beyond": beyond}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--flights", type=int, default=300_000, help="training rows for peers")
    add("--rows", type=int, default=10**8, help="for beyond; growth has a hundredth and a tenth")
    add("--centers", type=int, default=500, help="for growth and beyond")
    add("--cap", type=parse_size, help="default: an eighth of the files")
    add("--kill-after", type=float, default=90, help="seconds; the job must have a checkpoint")
    add("--limit", type=float, default=1200, help="stop a fit after this many seconds")
    add("--plot", type=Path, help="draw peers, with those already in --out, to this PNG")
    args = parser.parse_args()
    rows = run_parts(args, PARTS)
    if args.plot:
        draw_scores(read_results(args.out) if args.out else rows, args.plot)


if __name__ == "__main__":
    main()
