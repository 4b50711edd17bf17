"""How well the models predict, in percent.

defaults   the default bank on raw features, against an RBF SVC with scaling and a grid search
           inside each fold, by repeated five-fold cross-validation
selection  a product of per-feature kernels with p=1, against their sum: on generated data whose
           label depends on 5 features among 100, and on real data with noise features added
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.model_selection import (
    GridSearchCV,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from oocmkl import MKLClassifier
from oocmkl.kernels import RBF
from tools.datasets import SMALL_SETS, read, sample, z_scores
from tools.problems import PLAIN
from tools.report import Row, parser_for, run_parts

# Each set's X and y, and how many of the first columns carry the label.
Selection = tuple[np.ndarray, np.ndarray, int]

SELECTION_SETS = ("generated", "letter", "cod-rna", "ionosphere")


def defaults(args: Namespace) -> Iterator[Row]:
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=args.repeats, random_state=0)
    means = []
    for name in args.sets:
        X, y = read(args.data, name)
        grid = {"C": np.logspace(-1, 3, 5), "gamma": np.logspace(-6, 2, 5, base=2) / X.shape[1]}
        inner = StratifiedKFold(shuffle=True, random_state=0)  # Sonar's rows come in an order.
        peer = make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid, cv=inner))
        ours, theirs = (
            100 * cross_val_score(model, X, y, cv=folds, n_jobs=-1, error_score="raise").mean()
            for model in (MKLClassifier(**PLAIN), peer)
        )
        means.append((ours, theirs))
        yield _scores(name, ours, theirs)
    yield _scores("mean", *np.mean(means, axis=0))


def _scores(name: str, ours: float, theirs: float) -> Row:
    return {"set": name, "oocmkl": ours, "searched_SVC": theirs, "difference": ours - theirs}


def generated(n_rows: int) -> Selection:
    X = np.random.default_rng(0).standard_normal((n_rows, 100))
    a, b, c, d, e = X[:, :5].T
    score = a * b + 1.5 * np.sin(c + d) + 0.7 * e**2
    return X, score > np.median(score), 5


def with_noise(folder: Path, name: str, n_rows: int) -> Selection:
    """Shuffled copies of the real columns are added until there are a hundred."""
    X, y = sample(*read(folder, name), n_rows)
    X, random = z_scores(X), np.random.default_rng(0)
    noise = random.permuted(X[:, np.arange(100 - X.shape[1]) % X.shape[1]], axis=0)
    return np.hstack([X, noise]), y, X.shape[1]


def selection(args: Namespace) -> Iterator[Row]:
    for name in args.selection_sets:
        is_generated = name == "generated"
        X, y, n_real = (
            generated(args.rows) if is_generated else with_noise(args.data, name, args.rows)
        )
        X, X_test, y, y_test = train_test_split(X, y, test_size=1 / 3, stratify=y, random_state=0)
        kernels = [RBF(0.5, features=[j]) for j in range(X.shape[1])]
        for combine in ("product", "sum"):
            model = MKLClassifier(
                kernels, combine=combine, p=1, C=args.C, tol=0.01, scale=None, normalize="variance"
            )
            start = time.perf_counter()
            weights = model.set_params(max_time=args.max_time).fit(X, y).kernel_weights_
            seconds = time.perf_counter() - start
            yield {
                "set": name,
                "rows": len(y),
                "real_features": n_real,
                "combine": combine,
                "accuracy": 100 * model.score(X_test, y_test),
                "real_kept": int(np.count_nonzero(weights[:n_real])),
                "noise_kept": int(np.count_nonzero(weights[n_real:])),
                "real_ranked_above_all_noise": int(np.sum(weights > weights[n_real:].max())),
                "percent_of_weight_on_real": 100 * weights[:n_real].sum() / weights.sum(),
                "seconds": seconds,
                "ended": model.stop_reason_,
            }


PARTS = {"defaults": defaults, "selection": selection}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--sets", nargs="+", choices=SMALL_SETS, default=SMALL_SETS, help="for defaults")
    add("--repeats", type=int, default=3, help="of the cross-validation")
    add("--selection-sets", nargs="+", choices=SELECTION_SETS, default=SELECTION_SETS)
    add("--rows", type=int, default=3000, help="for selection, the held-out third included")
    add("--C", type=float, default=1, help="for selection")
    add("--max-time", type=float, default=30, help="seconds of a fit, for selection")
    run_parts(parser.parse_args(), PARTS)


if __name__ == "__main__":
    main()
