"""Whether labels that are numbers are measurements or the codes of classes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from oocmkl.cli.process import note
from oocmkl.data import Dataset
from oocmkl.model_selection.samples import Labelled

# Whole numbers may be classes if there are up to FEW of them, or up to MANY with ROWS_EACH rows.
FEW_CLASSES, MANY_CLASSES, ROWS_EACH = 20, 100, 3
# Up to so many whole numbers are always classes.
DIGITS = 10

# The labels of a larger file are judged by a sample, since all of them may not fit in memory.
MOST_LABELS_EXAMINED = 1_000_000
# The features are read in runs from all over the file, up to so many rows or cells.
RUNS, MOST_ROWS, MOST_CELLS = 64, 4096, 1 << 20

# A feature's means differ between the values if their variance is so many times that of chance.
LEAST_SIGNAL = 3.0
# Neighbouring values differ by about as much as any two if they are codes, and far less otherwise.
SMOOTH, ROUGH = 0.25, 0.6


class Sample(NamedTuple):
    features: np.ndarray | sparse.csr_array
    y: np.ndarray


def is_regression(data: Labelled, released_job: bool = False) -> bool:
    """The task that the labels call for, of which the user is told. Raises if they leave doubt."""
    verdict = is_continuous(data.y)
    if not (verdict or released_job) and data.y.dtype.kind in "iu":
        values, counts = np.unique(y := _examined(data.y), return_counts=True)
        if len(values) > DIGITS and not len(values) == len(y) > MANY_CLASSES:
            verdict = are_measurements(values, counts, _sample(data))
            if not verdict:
                note(f"The labels are {len(values):,} classes. --task regression overrides that.")
    if verdict:
        note(
            "The labels are continuous, so this is regression. "
            "--task classification overrides that."
        )
    return verdict


def is_continuous(y: np.ndarray) -> bool:
    """Whether labels are plainly measurements, and neither classes nor identifiers."""
    if y.dtype.kind not in "iu":
        return y.dtype.kind == "f"
    values = np.unique(y := _examined(y))
    if len(values) <= np.clip(len(y) // ROWS_EACH, FEW_CLASSES, MANY_CLASSES):
        return False
    numbered = int(values[-1]) - int(values[0]) + 1 == len(values)
    return not numbered and not len(values) == len(y) > MANY_CLASSES


def are_measurements(values: np.ndarray, counts: np.ndarray, sample: Sample | None) -> bool:
    """Whether the order of these whole numbers means something, as it does for ages and counts.

    It does if rows with neighbouring values are alike. Where the features do not tell, it does if
    neighbouring values are about equally frequent, and others are not.
    """
    is_numbered, is_designed = values[0] in (0, 1), np.ptp(counts) <= 1 < counts.min()
    if is_numbered and is_designed:
        return False
    roughness = np.nan if sample is None else _roughness_of_features(sample)
    if roughness < SMOOTH or roughness > ROUGH:
        return bool(roughness < SMOOTH)
    roots = 2 * np.sqrt(counts)  # By chance, each has a variance of 1.
    spread, steps = roots.var(ddof=1), np.mean(np.diff(roots) ** 2) / 2
    if spread > 1 + 3 * np.sqrt(2 / len(counts)):
        return bool(steps - 1 < SMOOTH * (spread - 1) + 2 * np.sqrt(3 / len(counts)))
    if is_designed or (is_numbered and values[-1] - values[0] + 1 == len(values)):
        return False
    raise ValueError(
        f"The labels are {len(values):,} whole numbers from {values[0]} to {values[-1]}, which may "
        "be measurements or classes. Give --task regression or --task classification."
    )


def _roughness_of_features(sample: Sample) -> float:
    """How the features' means differ between neighbouring values, against between any two.

    It is NaN if they differ by no more than chance would have it.
    """
    X, (_, places, counts) = sample.features, np.unique(sample.y, False, True, True)
    n_rows, n_values = len(places), len(counts)
    if not DIGITS < n_values < n_rows or n_values * X.shape[1] > 4 * MOST_CELLS:
        return np.nan
    averaging = sparse.csr_array((1 / counts[places], (places, np.arange(n_rows))))
    means, squares = (sparse.csr_array(averaging @ each).toarray() for each in (X, X * X))
    between = counts @ (means - counts @ means / n_rows) ** 2 / (n_values - 1)
    chance = counts @ (squares - means**2).clip(0) / (n_rows - n_values)
    chance = np.maximum(chance, 1e-9 * counts @ squares / n_rows)
    steps = (np.diff(means, axis=0) ** 2 / (1 / counts[1:] + 1 / counts[:-1])[:, None]).mean(axis=0)
    # A column that few rows have, such as a rare category, stands out by chance.
    is_common = np.asarray((X != 0).sum(axis=0)).ravel() >= n_values
    if not (telling := is_common & (between > LEAST_SIGNAL * chance)).any():
        return np.nan
    return float(np.median((steps - chance)[telling] / (between - chance)[telling]))


def _examined(y: np.ndarray) -> np.ndarray:
    is_local = isinstance(y, np.ndarray)  # Otherwise a stride would read all of a cluster's table.
    return y[:: 1 + len(y) // MOST_LABELS_EXAMINED] if is_local else y[:MOST_LABELS_EXAMINED]


def _sample(data: Labelled) -> Sample | None:
    """Some rows with their labels. None for a stack of kernels."""
    if not isinstance(data.X, Dataset):
        return None
    source = data.X.source
    n_rows = min(MOST_ROWS, max(RUNS, 8 * MOST_CELLS // max(int(source.row_bytes), 1)))
    n_runs = RUNS if isinstance(data.y, np.ndarray) else 1
    length = n_rows // n_runs
    starts = range(0, len(data.y), max(length, -(-len(data.y) // n_runs)))
    runs = [slice(start, min(start + length, len(data.y))) for start in starts]
    blocks = [source.read(run.start, run.stop) for run in runs]
    y = np.concatenate([data.y[run] for run in runs])
    if source.sparse:
        X = sparse.csr_array(sparse.vstack(blocks), dtype=float)
    else:
        X = np.concatenate(blocks, dtype=float)
        X -= X[0]  # A date's seconds would swamp their variance.
    if data.weights is None:
        return Sample(X, y)
    kept = np.flatnonzero(np.concatenate([data.weights[run] for run in runs]))
    return Sample(X[kept], y[kept])
