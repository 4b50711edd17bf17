"""Named training problems: rows, base kernels and the objective's parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tools.datasets import Labelled, read, sample, z_scores, zero_to_one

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
    centers: dict[str, Any] = field(default_factory=dict)  # `n_centers` and `loss`, if any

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
        fixed = {
            key: getattr(self, key) for key in ("C", "p", "tol", "lam", "combine", "normalize")
        }
        return (kind or MKLClassifier)(kernels, scale=None).set_params(
            **fixed | self.centers | settings
        )


def _split(problem: Problem) -> Problem:
    """Hold out a fifth of the rows."""
    X, y, held = problem.X, problem.y, np.s_[4::5]
    test = sample(X[held], y[held], MOST_TEST_ROWS)
    return replace(problem, X=np.delete(X, held, axis=0), y=np.delete(y, held), test=test)


def _gammas_around_typical(X: np.ndarray, count: int) -> tuple[float, ...]:
    mean_squared_distance = 2 * X.astype(float).var(axis=0).sum()
    return tuple((np.logspace(-4, 4, count, base=2) / mean_squared_distance).tolist())


def covtype(folder: Path, rows: int | None = None, one_kernel: bool = False) -> Problem:
    """With a number of training `rows`, others are held out."""
    X, y = read(folder, "covtype")
    gammas, C = ((32.0,), 32) if one_kernel else ((0.5, 2, 8, 32, 128), 10)
    problem = Problem(zero_to_one(X), y, [Group(gammas)], C)
    return problem if rows is None else _split(problem.with_rows(rows * 5 // 4))


def _covtype_on_centers(folder: Path) -> Problem:
    return replace(_split(covtype(folder)), centers={"n_centers": 8000, "loss": "squared_hinge"})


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


def small_bank(folder: Path, name: str, p: float) -> Problem:
    """SimpleMKL's bank: thirteen kernels on all features, and thirteen on each."""
    X, y = read(folder, name)
    X = z_scores(X)
    gammas = tuple(0.5 / width**2 for width in (0.5, 1, 2, 5, 7, 10, 12, 15, 17, 20))
    everything = Group(gammas, (1, 2, 3))
    groups = [everything] + [everything._replace(columns=[j]) for j in range(X.shape[1])]
    return _split(Problem(X, y, groups, 100, p, tol=1e-2, normalize="trace"))


def _sonar(folder: Path, n_kernels: int) -> Problem:
    """RBF kernels of many widths on random subsets of Sonar's features."""
    X, y = read(folder, "sonar")
    X, random, groups = z_scores(X), np.random.RandomState(0), []
    n_widths = 100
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
    """A factor for each feature."""
    X, y = read(folder, name)
    X = z_scores(X)
    groups = [Group((1.0,), columns=[j]) for j in range(X.shape[1])]
    return Problem(X, y, groups, 1, p, 1e-2, lam=1000 if name == "poker" else 1, combine="product")


def _flights(folder: Path, rows: int) -> Problem:
    """Whether a US flight arrived late: a noisy problem, with kernels on times and places."""
    import pandas as pd

    table = pd.read_parquet(folder / "flights.parquet").sample(rows * 5 // 4, random_state=0)
    positions, clock = pd.read_csv(folder / "airports.csv.gz", index_col="iata"), table["date"].dt
    columns = [clock.dayofyear, clock.dayofweek, clock.hour + clock.minute / 60, table["distance"]]
    columns += [positions.loc[table["origin"]], positions.loc[table["destination"]]]
    X, y = z_scores(np.column_stack(columns)), np.where(table["delay"] > 0, 1, -1)
    day, weekday, hour, origin, destination = [0], [1], [2], [4, 5], [6, 7]
    groups = [
        Group((8,), columns=hour),
        Group((1000,), columns=day),
        Group((2,), columns=weekday + hour),
        Group((4,), columns=origin + destination),
        Group((8,), columns=day + origin),
        Group((8,), columns=day + destination),
        Group((2,), columns=hour + origin + destination),
        Group((0.25,)),
    ]
    return _split(Problem(X, y, groups, C=1, p=2, centers={"n_centers": 4000}))


Maker = Callable[[Path], Problem]

WIDE: dict[str, Maker] = {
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

SINGLE: dict[str, Maker] = {
    "covtype-svm-50k": partial(covtype, rows=50_000, one_kernel=True),
    **{name: partial(_one_rbf, name=name) for name in ("a9a", "w8a", "ijcnn1", "cod-rna")},
    **WIDE,
    "fashion-mnist-15k": partial(_one_rbf, name="fashion-mnist", rows=15_000),
}
PRODUCTS: dict[str, Maker] = {
    "letter-product": partial(_product, name="letter", p=1),
    "poker-product": partial(_product, name="poker", p=1.33),
    "cod-rna-product": partial(_product, name="cod-rna", p=1.33),
}
NAMED: dict[str, Maker] = {
    "covtype": covtype,
    "covtype-50k": partial(covtype, rows=50_000),
    "covtype-svm": lambda folder: _split(covtype(folder, one_kernel=True)),
    "sonar-100k": partial(_sonar, n_kernels=100_000),
    "sonar-1m": partial(_sonar, n_kernels=1_000_000),
    "a9a-50": partial(_fifty_widths, name="a9a", p=1),
    "cod-rna-50": partial(_fifty_widths, name="cod-rna", p=1.33),
    **PRODUCTS,
    "covtype-centres": _covtype_on_centers,
    "flights-300k": partial(_flights, rows=300_000),
    "flights": partial(_flights, rows=2_400_000),
}
