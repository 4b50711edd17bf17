"""Named training problems: rows, base kernels and the objective's parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tools.datasets import SMALL_SETS, Labelled, read, sample, z_scores, zero_to_one

# More held-out rows sharpen an accuracy, and lengthen the slowest peer's prediction.
MOST_TEST_ROWS = 5000

# C and gamma for one RBF kernel on features between 0 and 1 (ijcnn1 comes scaled).
ONE_RBF = {
    "a9a": (1, 0.05),
    "w8a": (5, 0.05),
    "ijcnn1": (32, 2),
    "cod-rna": (32, 8),
    "fashion-mnist": (10, 0.01),
}


class Group(NamedTuple):
    """Kernels on the same columns: an RBF for each gamma, then (x.z + 1)^degree for each degree."""

    gammas: tuple[float, ...]
    degrees: tuple[int, ...] = ()
    columns: list[int] | None = None

    def of(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(X if self.columns is None else X[:, self.columns], float)


# The settings of the paper's problem, in which no label chooses or scales a kernel.
PLAIN: dict[str, Any] = {"scale": "standard", "normalize": "variance"}


@dataclass(frozen=True)
class Problem:
    X: np.ndarray
    y: np.ndarray
    groups: list[Group]
    C: float
    p: float = 1.33
    tol: float = 1e-3
    lam: float | None = None
    combine: str = "sum"
    normalize: str | None = None
    test: Labelled | None = None

    @property
    def n_kernels(self) -> int:
        return sum(len(group.gammas) + len(group.degrees) for group in self.groups)

    @property
    def size(self) -> dict[str, int]:
        return {"rows": len(self.y), "kernels": self.n_kernels}

    def with_rows(self, count: int | None) -> "Problem":
        X, y = sample(self.X, self.y, count)
        return replace(self, X=X, y=y)

    def miniature(self) -> "Problem":
        """A few rows of each class, and the first kernels: enough to load and compile the code."""
        rows = np.concatenate([np.flatnonzero(self.y == c)[:50] for c in np.unique(self.y)])
        return replace(self, X=self.X[rows], y=self.y[rows], groups=self.groups[:64])

    def estimator(self, kind: Any = None, **settings: Any) -> Any:
        """An MKLClassifier, or the subclass `kind`, set to solve exactly this problem."""
        from oocmkl import MKLClassifier
        from oocmkl.kernels import RBF, Polynomial

        kernels: list[Any] = []
        for gammas, degrees, columns in self.groups:
            kernels.append(RBF(list(gammas), features=columns))
            kernels.extend(Polynomial(degree, features=columns) for degree in degrees)
        own = {key: getattr(self, key) for key in ("C", "p", "tol", "lam", "combine", "normalize")}
        return (kind or MKLClassifier)(kernels, scale=None).set_params(**own | settings)


def _split(problem: Problem) -> Problem:
    """Hold out a fifth of the rows."""
    X, y, held = problem.X, problem.y, np.s_[4::5]
    test = sample(X[held], y[held], MOST_TEST_ROWS)
    return replace(problem, X=np.delete(X, held, axis=0), y=np.delete(y, held), test=test)


def _gammas_around_typical(X: np.ndarray, count: int) -> tuple[float, ...]:
    mean_squared_distance = 2 * X.astype(float).var(axis=0).sum()
    return tuple((np.logspace(-4, 4, count, base=2) / mean_squared_distance).tolist())


def _covtype(folder: Path, rows: int | None = None, one_kernel: bool = False) -> Problem:
    X, y = read(folder, "covtype")
    gammas, C = ((32.0,), 32) if one_kernel else ((0.5, 2, 8, 32, 128), 10)
    problem = Problem(zero_to_one(X), y, [Group(gammas)], C)
    return problem if rows is None else _split(problem.with_rows(rows * 5 // 4))


def _one_rbf(folder: Path, name: str, rows: int | None = None) -> Problem:
    (X, y), (C, gamma) = read(folder, name), ONE_RBF[name]
    X = X.astype(np.float32) if name == "ijcnn1" else zero_to_one(X)
    return _split(Problem(X, y, [Group((gamma,))], C)).with_rows(rows)


def _two_garments(folder: Path, classes: tuple[int, int]) -> Problem:
    (X, y), (C, gamma) = read(folder, "fashion-mnist"), ONE_RBF["fashion-mnist"]
    X, y = zero_to_one(X)[np.isin(y, classes)], y[np.isin(y, classes)]
    return _split(Problem(X, np.where(y == classes[0], 1, -1), [Group((gamma,))], C))


def clouds(n_rows: int, width: int, distance: float) -> Labelled:
    """Two clouds, each this far from the middle, in 20 dimensions turned into many noisy ones."""
    random = np.random.default_rng(0)
    y, Z = random.choice([-1, 1], n_rows), random.standard_normal((n_rows, 20), np.float32)
    Z[:, 0] += distance * y
    X = Z @ random.standard_normal((20, width), np.float32) / np.float32(np.sqrt(20))
    return X + np.float32(0.3) * random.standard_normal(X.shape, np.float32), y


def _wide(folder: Path, rows: int, width: int, distance: float = 2.5, ones: float = 0) -> Problem:
    """With `ones`, that share of the cells become 1 and the others 0."""
    X, y = clouds(rows * 5 // 4, width, distance)
    X = (np.quantile(X[:1000], 1 - ones) < X).astype(np.float32) if ones else X
    return _split(Problem(X, y, [Group((0.5 / X.var(axis=0).sum(),))], C=1))


def _small(folder: Path, name: str, p: float) -> Problem:
    """SimpleMKL's bank: thirteen kernels on all features, and thirteen on each."""
    X, y = read(folder, name)
    X = z_scores(X)
    gammas = tuple(0.5 / width**2 for width in (0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20))
    everything = Group(gammas, (1, 2, 3))
    groups = [everything] + [everything._replace(columns=[j]) for j in range(X.shape[1])]
    return _split(Problem(X, y, groups, 100, p, tol=1e-2, normalize="trace"))


def sonar_bank(folder: Path, n_kernels: int) -> Problem:
    """RBF kernels of many widths on random subsets of Sonar's features."""
    X, y = read(folder, "sonar")
    X, random, groups = z_scores(X), np.random.RandomState(0), []
    n_widths = 100 if n_kernels >= 100_000 else 10
    for _ in range(n_kernels // n_widths):
        shuffled = random.permutation(X.shape[1]).tolist()
        columns = sorted(shuffled[: random.randint(1, len(shuffled) + 1)])
        groups.append(Group(_gammas_around_typical(X[:, columns], n_widths), columns=columns))
    return Problem(X, y, groups, C=1)


def _fifty_widths(folder: Path, name: str, p: float) -> Problem:
    X, y = read(folder, name)
    X = zero_to_one(X)
    return Problem(X, y, [Group(_gammas_around_typical(X, 50))], 1 if name == "a9a" else 10, p)


def _product(folder: Path, name: str, p: float) -> Problem:
    """A factor for each feature, or for each run of binary features, at the paper's sizes."""
    X, y = read(folder, name)
    rows, run = {"a9a": (22_696, 3), "w8a": (24_692, 7)}.get(name, (None, 1))
    X, y = sample(X, y, rows)
    X = z_scores(X) if run == 1 else zero_to_one(X)
    runs = np.split(np.arange(X.shape[1]), range(run, X.shape[1], run))
    groups = [Group((1.0,), columns=columns.tolist()) for columns in runs]
    return Problem(X, y, groups, 1, p, 1e-2, lam=1000 if name == "poker" else 1, combine="product")


SMALL = {f"{name}-l{p}": partial(_small, name=name, p=p) for name in SMALL_SETS for p in (1, 1.1)}
WIDE: dict[str, Callable[[Path], Problem]] = {
    "wide-5k-200": partial(_wide, rows=5000, width=200),
    "wide-10k-500": partial(_wide, rows=10_000, width=500),
    "wide-15k-1000": partial(_wide, rows=15_000, width=1000),
    "noisy-10k-200": partial(_wide, rows=10_000, width=200, distance=0.8),
    "noisy-10k-1000": partial(_wide, rows=10_000, width=1000, distance=0.8),
    "binary-20k-300": partial(_wide, rows=20_000, width=300, distance=1.2, ones=0.05),
    "binary-10k-1000": partial(_wide, rows=10_000, width=1000, distance=1.2, ones=0.3),
    "top-or-trouser": partial(_two_garments, classes=(0, 1)),
    "sneaker-or-boot": partial(_two_garments, classes=(7, 9)),
    "top-or-shirt": partial(_two_garments, classes=(0, 6)),
}
PROBLEMS: dict[str, Callable[[Path], Problem]] = {
    "covtype": _covtype,
    "covtype-10k": partial(_covtype, rows=10_000),
    "covtype-50k": partial(_covtype, rows=50_000),
    "covtype-svm": partial(_covtype, one_kernel=True),
    "covtype-svm-50k": partial(_covtype, rows=50_000, one_kernel=True),
    "sonar-1k": partial(sonar_bank, n_kernels=1000),
    "sonar-100k": partial(sonar_bank, n_kernels=100_000),
    "sonar-1m": partial(sonar_bank, n_kernels=1_000_000),
    "fashion-mnist-svm-15k": partial(_one_rbf, name="fashion-mnist", rows=15_000),
    **{f"{name}-svm": partial(_one_rbf, name=name) for name in ONE_RBF},
    **WIDE,
    **SMALL,
    **{
        f"{name}-50-l{p}": partial(_fifty_widths, name=name, p=p)
        for name in ("a9a", "cod-rna", "w8a", "ijcnn1")
        for p in (1, 1.33)
    },
    **{
        f"{name}-product-l{p}": partial(_product, name=name, p=p)
        for name in ("letter", "poker", "cod-rna", "a9a", "w8a")
        for p in (1, 1.33)
    },
}
