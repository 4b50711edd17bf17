"""Narrow kernels on one column each: for a date's passing events, and for codes of categories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from oocmkl.auto.likelihood import narrow_kernel
from oocmkl.data import Schema

# Gammas on a date's standardized value: for a tenth of its span or so, down to a thousandth.
TIME_GAMMAS = (16.0, 256.0, 4096.0, 65536.0)

# A width is used if it adds this share of what the date explains. A broad kernel would otherwise
# take over from columns that follow the seasons, and leave later rows with neither.
LEAST_TIME_SHARE = 0.25

# Standard errors by which the covariance of rows that are near in time is lowered.
CAUTION = 2.0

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


class Equality(NamedTuple):
    """exp(-gamma |x - z|^2) on an input column's scaled features, so narrow that it is 0 or 1."""

    input: int
    gamma: float
    positions: np.ndarray  # for each sampled row, such that the kernel is exp(-(a - b)^2)


def time_features(schema: Schema, spans: np.ndarray) -> np.ndarray:
    """A mask of the features that tell when a row is from, and so mislead about later rows.

    `spans` has the range of each encoded column, before scaling.
    """
    parts, input_of = np.array(schema.feature_parts()), schema.input_of()
    short = input_of[(parts == "date") & (spans < LEAST_SEASONAL_SPAN)]
    return np.asarray((parts == "date") | ((parts == "day_of_year") & np.isin(input_of, short)))


def usual_time_gamma(n_rows: int) -> float:
    """The narrowest width within which a row still has a few others."""
    return TIME_GAMMAS[1 + (n_rows >= 1000)]


def time_gammas(
    dates: Sequence[np.ndarray], errors: Sequence[np.ndarray]
) -> tuple[list[float], float]:
    """The widths at which errors that are near in time agree, and the variance that they share.

    Each block of rows gives its standardized dates, and the errors of a model without them.
    """
    variance, shared = np.mean(np.vstack(errors) ** 2), []
    for gamma in TIME_GAMMAS:
        products, total, squares = 0.0, 1e-9, 1e-9
        for values, error in zip(dates, errors, strict=True):
            K = np.tril(narrow_kernel(values * np.float32(gamma**0.5), 1.0), -1)
            products += np.sum(error * (K @ error)) / error.shape[1]
            total, squares = total + K.sum(), squares + np.vdot(K, K)
        shared.append((products - CAUTION * variance * squares**0.5) / total)
    rising = np.maximum.accumulate(np.clip(shared, 0, variance))
    used = np.diff(rising, prepend=0) > LEAST_TIME_SHARE * rising[-1]
    gammas = np.array(TIME_GAMMAS)[used].tolist()
    return gammas or [usual_time_gamma(sum(map(len, dates)))], float(rising[-1])


def of_codes(schema: Schema, raw: np.ndarray, X: np.ndarray, outputs: np.ndarray) -> list[Equality]:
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
            scored.append((effect, Equality(int(j), APART / gaps.min() ** 2, equality(codes))))
    scored.sort(key=lambda pair: -pair[0])
    return [kernel for _, kernel in scored[:MOST_EQUALITIES]]


def equality(codes: np.ndarray) -> np.ndarray:
    """`Equality.positions` for a kernel that is 1 between equal codes, and otherwise nearly 0."""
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
