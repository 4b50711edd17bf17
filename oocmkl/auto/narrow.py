"""Narrow kernels on one column each: for a date's passing events, and for codes of categories."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from oocmkl.data import Schema

# Gammas on a date's standardized value: for a tenth of its span or so, down to a few thousandths.
TIME_GAMMAS = (16.0, 256.0, 4096.0)

# Over fewer seconds, the day of the year says little that the date does not.
LEAST_SEASONAL_SPAN = 1.8 * 365 * 86400

# The exponent of an equality kernel between the two nearest values.
APART = 9.0

# The three main kernels tell fewer values apart by themselves.
LEAST_CODES, LEAST_TEXTS = 6, 20

# A code's effect must stand this many deviations above chance, beyond a trend of this degree.
LEAST_DEVIATIONS, TREND_DEGREE = 3.0, 3

# The rows that must repeat an earlier row's code for that test, and the most kernels it adds.
LEAST_REPEATS, MOST_EQUALITIES = 20, 4

# Distinct values of a text column among which the nearest two are looked for.
MOST_COMPARED = 200


class Narrow(NamedTuple):
    """exp(-gamma |x - z|^2) on an input column's scaled features."""

    input: int
    gamma: float
    is_time: bool  # If so, it reads only the date's own value.
    positions: np.ndarray  # for each sampled row, such that the kernel is exp(-(a - b)^2)


def time_features(schema: Schema, raw: np.ndarray) -> np.ndarray:
    """A mask of the features that tell when a row is from, and so mislead about later rows."""
    parts, input_of = np.array(schema.feature_parts()), schema.input_of()
    mask = parts == "date"
    for column in np.flatnonzero(mask):
        if np.ptp(np.quantile(raw[:, column], [0.01, 0.99])) < LEAST_SEASONAL_SPAN:
            mask |= (input_of == input_of[column]) & (parts == "day_of_year")
    return mask


def of_dates(schema: Schema, X: np.ndarray) -> list[Narrow]:
    """Kernels that fade to 0 outside the range of each date."""
    input_of = schema.input_of()
    return [
        Narrow(int(input_of[column]), gamma, True, X[:, column] * np.float32(gamma**0.5))
        for column in np.flatnonzero(np.array(schema.feature_parts()) == "date")
        if np.ptp(X[:, column]) > 0
        for gamma in TIME_GAMMAS
    ]


def of_codes(schema: Schema, raw: np.ndarray, X: np.ndarray, outputs: np.ndarray) -> list[Narrow]:
    """Equality kernels for the text and whole-number columns whose many values each matter."""
    parts, input_of, scored = schema.feature_parts(), schema.input_of(), []
    for j, first, width in zip(*np.unique(input_of, True, False, True), strict=True):
        features = X[:, first : first + width]
        if parts[first] == "text" and width >= LEAST_TEXTS:
            keys, degree = (features * np.random.default_rng(0).random(width)).sum(axis=1), 0
        elif parts[first] == "number" and _is_whole(raw[:, first]):
            keys, degree, features = X[:, first], TREND_DEGREE, features[:, :1]
        else:
            continue
        _, examples, codes = np.unique(keys, return_index=True, return_inverse=True)
        # A kernel on numbers that seldom repeat would only take up noise.
        if len(examples) < LEAST_CODES or (degree and 2 * len(examples) > len(codes)):
            continue
        if (effect := _effect(codes, outputs, degree)) > LEAST_DEVIATIONS:
            values = features[examples].astype(float)
            gaps = np.diff(values[:, 0]) if degree else pdist(values[:MOST_COMPARED])
            scored.append((effect, Narrow(int(j), APART / gaps.min() ** 2, False, equality(codes))))
    scored.sort(key=lambda pair: -pair[0])
    return [kernel for _, kernel in scored[:MOST_EQUALITIES]]


def equality(codes: np.ndarray) -> np.ndarray:
    """`Narrow.positions` for a kernel that is 1 between equal codes, and otherwise nearly 0."""
    return (APART**0.5 * codes).astype(np.float32)


def _is_whole(values: np.ndarray) -> bool:
    """One other value is allowed, which is what filled the gaps."""
    others = values[values != np.round(values)]
    return bool((others == others[:1]).all())


def _effect(codes: np.ndarray, outputs: np.ndarray, degree: int) -> float:
    """The F test of a mean for each code against a polynomial in the code, in deviations."""
    repeated = np.bincount(codes)[codes] > 1  # A long tail's lone values are no evidence.
    codes, outputs = np.unique(codes[repeated], return_inverse=True)[1], outputs[repeated]
    counts = np.bincount(codes)
    between, within = len(counts) - degree - 1, len(codes) - len(counts)
    if between < 1 or within < LEAST_REPEATS:
        return 0.0
    means = np.column_stack([np.bincount(codes, output) / counts for output in outputs.T])
    root = np.sqrt(counts)[:, None]
    basis = np.linalg.qr(root * np.vander(np.linspace(-1, 1, len(counts)), degree + 1))[0]
    beyond = root * means - basis @ (basis.T @ (root * means))
    ratio = np.sum(beyond**2) / between / (np.sum((outputs - means[codes]) ** 2) / within + 1e-9)
    return float(np.log(ratio + 1e-9) / np.sqrt(2 / between + 2 / within))
