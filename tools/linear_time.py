"""The solver on centres beside its peers: held-out AUC against time on US flights.

The peers are scikit-learn's Nystroem, LightGBM and our exact solver. Each runs at several sizes, in
a process of its own. They come with the extra `oocmkl[peers]`.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.flights import flights
from tools.isolation import Meter, isolated
from tools.plots import draw_scores
from tools.problems import Problem
from tools.report import Row, parser_for, read_results, run_parts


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


PARTS = {"peers": peers}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--flights", type=int, default=300_000, help="training rows")
    add("--limit", type=float, default=1200, help="stop a fit after this many seconds")
    add("--plot", type=Path, help="draw peers, with those already in --out, to this PNG")
    args = parser.parse_args()
    rows = run_parts(args, PARTS)
    if args.plot:
        draw_scores(read_results(args.out) if args.out else rows, args.plot)


if __name__ == "__main__":
    main()
