"""Held-out scores of the default call, beside scikit-learn's HistGradientBoosting.

Both run with their defaults on the same DataFrames. The score is R² or accuracy. A table with rows
to spare is split once, and a smaller one is cross-validated in three folds.

development  the tables on which the recipe was worked out
unseen       the tables that were first scored once it was fixed
"""

import logging
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold

from oocmkl import MKLClassifier, MKLRegressor
from tools.report import Row, parser_for, read_results, run_parts
from tools.tables import DEVELOPMENT, TABLES, UNSEEN, Table

MOST_HELD_OUT = 3000


def splits(n_rows: int, most_training: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows are in random order already."""
    if n_rows < 1.5 * most_training:
        return list(KFold(3).split(np.arange(n_rows)))
    held_out = np.arange(most_training, min(n_rows, most_training + MOST_HELD_OUT))
    return [(np.arange(most_training), held_out)]


def mean_score(model: Any, X: Any, y: np.ndarray, folds: list[Any]) -> float:
    scores = [model.fit(X.iloc[a], y[a]).score(X.iloc[b], y[b]) for a, b in folds]
    return round(float(np.mean(scores)), 3)


def compare(tables: dict[str, Table], args: Namespace) -> Iterator[Row]:
    earlier = read_results(args.out) if args.out and args.out.exists() else []
    known = {(row["table"], row["training_rows"]): row["trees"] for row in earlier}
    for name, table in tables.items():
        if name not in args.tables:
            continue
        X, y = table.load(args.data)
        folds = splits(len(y), args.rows)
        if (trees := known.get((name, len(folds[0][0])))) is None:
            peer = (HistGradientBoostingClassifier, HistGradientBoostingRegressor)[table.regression]
            trees = mean_score(peer(random_state=0), X, y, folds)
        kind = MKLRegressor if table.regression else MKLClassifier
        ours = mean_score(kind(n_jobs=args.threads), X, y, folds)
        yield {
            "table": name,
            "score": "R²" if table.regression else "accuracy",
            "training_rows": len(folds[0][0]),
            "columns": X.shape[1],
            "text_columns": X.select_dtypes("category").shape[1],
            "gaps": bool(X.isna().any(axis=None)),
            "oocmkl": ours,
            "trees": trees,
            "difference": round(ours - trees, 3),
        }


PARTS = {"development": partial(compare, DEVELOPMENT), "unseen": partial(compare, UNSEEN)}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--tables", nargs="+", choices=list(TABLES), default=list(TABLES), help="default: all")
    add("--rows", type=int, default=1000, help="the most rows to train on")
    add("--threads", type=int, help="default: all")
    parser.epilog = "The trees' scores that --out holds already are not measured again."
    logging.getLogger("oocmkl").setLevel(logging.ERROR)
    run_parts(parser.parse_args(), PARTS)


if __name__ == "__main__":
    main()
