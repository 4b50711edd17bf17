"""Public data sets as arrays. Two classes are labelled -1 and +1."""

import gzip
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

Labelled = tuple[np.ndarray, np.ndarray]

SMALL_SETS = ("wpbc", "breast-cancer", "australian", "ionosphere", "sonar", "diabetes")

# Where Debian's package dataset-fashion-mnist installs.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

# For each CSV file: its feature columns, its label column, and which labels are positive.
_TABLES: dict[str, tuple[slice, int, Any]] = {
    "australian": (slice(-1), -1, lambda label: label == 1),
    "breast-cancer": (slice(1, -1), -1, lambda label: label == 4),
    "covtype": (slice(-1), -1, lambda label: label == 2),
    "diabetes": (slice(-1), -1, lambda label: label == 1),
    "ionosphere": (slice(-1), -1, lambda label: label == "g"),
    "letter": (slice(1, None), 0, lambda label: label < "N"),
    "poker": (slice(-1), -1, lambda label: label != 0),
    "sonar": (slice(-1), -1, lambda label: label == "R"),
    "wpbc": (slice(2, None), 1, lambda label: label == "R"),
}


@cache
def read(folder: Path, name: str) -> Labelled:
    """A data set's complete rows, unscaled."""
    if name == "fashion-mnist":
        pixels = _idx_bytes("train-images-idx3-ubyte.gz", header=16).reshape(-1, 28 * 28)
        return pixels, _idx_bytes("train-labels-idx1-ubyte.gz", header=8).astype(int)
    if name in _TABLES:
        import pandas as pd

        features, label, is_positive = _TABLES[name]
        header = 0 if name == "wpbc" else None
        frame = pd.read_csv(folder / f"{name}.csv.gz", header=header, na_values="?").dropna()
        labels = np.where(is_positive(frame.iloc[:, label]), 1, -1)
        return frame.iloc[:, features].to_numpy(float), labels
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(folder / f"{name}.svm.gz")
    return X.toarray(), y.astype(int)


def _idx_bytes(name: str, header: int) -> np.ndarray:
    content = gzip.decompress((FASHION_MNIST / name).read_bytes())
    return np.frombuffer(content, np.uint8, offset=header)


def sample(X: np.ndarray, y: np.ndarray, count: int | None) -> Labelled:
    """A seeded choice of `count` rows, or all of them in their order."""
    if count is None:
        return X, y
    chosen = np.random.RandomState(0).permutation(len(y))[:count]
    return X[chosen], y[chosen]


def z_scores(X: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and variance 1. Constant ones are dropped."""
    from sklearn.preprocessing import scale

    return np.ascontiguousarray(scale(X[:, np.ptp(X, axis=0) > 0]), np.float32)


def zero_to_one(X: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import minmax_scale

    return np.ascontiguousarray(minmax_scale(X), np.float32)
