"""Narrow kernels on one column each: for a date's passing events, and for codes of categories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from oocmkl.auto.likelihood import RowBlock, narrow_kernel
from oocmkl.data import Schema
from oocmkl.data.calendar_features import SECONDS_IN_DAY

# Gammas on a date's standardized value: for a tenth of its span or so, down to a thousandth.
TIME_GAMMAS = (16.0, 256.0, 4096.0, 65536.0)

# A width is used if it adds this share of what the date explains. A broad kernel would otherwise
# take over from columns that follow the seasons, and leave later rows with neither.
LEAST_TIME_SHARE = 0.25

# From this gamma on, a kernel fits passing events. If this share of what the other columns predict
# passes with them, as weather does, it narrows to so many rows, and leaves those columns the event.
EVENT_GAMMA, CONFOUNDED, NEIGHBOURS, MOST_TIME_GAMMA = 4096.0, 0.25, 2, 2.0**22

# Standard errors by which the covariance of rows that are near in time is lowered.
CAUTION = 2.0

# Over fewer seconds, the day of the year says little that the date does not.
LEAST_SEASONAL_SPAN = 1.8 * 365 * SECONDS_IN_DAY

# With so many rows a day, the weekday must show an effect of this many deviations among the days.
# These are compared within runs of so many, which takes out trends and seasons.
ROWS_PER_DAY, WEEKDAY_DEVIATIONS, RUN_OF_DAYS = 3, 1.5, 28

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


def idle_weekdays(schema: Schema, raw: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """A mask of the weekdays that would only help a kernel to recognize the rows of one day."""
    parts, input_of = np.array(schema.feature_parts()), schema.input_of()
    mask = np.zeros(len(parts), bool)
    for column in np.flatnonzero(parts == "date"):
        days, codes = np.unique(raw[:, column] // SECONDS_IN_DAY, return_inverse=True)
        if RUN_OF_DAYS < len(days) <= len(codes) / ROWS_PER_DAY:
            means, runs = _means(codes, outputs), np.arange(len(days)) // RUN_OF_DAYS
            means -= _means(runs, means)[runs]
            if _effect((days % 7).astype(int), means, 0) < WEEKDAY_DEVIATIONS:
                mask |= (input_of == input_of[column]) & (parts == "weekday")
    return mask


def usual_time_gamma(n_rows: int) -> float:
    """The narrowest width within which a row still has a few others."""
    return TIME_GAMMAS[1 + (n_rows >= 1000)]


def time_gammas(
    dates: Sequence[np.ndarray],
    blocks: Sequence[RowBlock],
    errors: Sequence[np.ndarray],
    n_rows: int,
) -> tuple[list[float], float]:
    """The widths at which errors that are near in time agree, and the variance that they share.

    Each block has its standardized dates, and the errors of a model without them.
    """
    shared = np.maximum.accumulate([_shared(dates, errors, gamma) for gamma in TIME_GAMMAS])
    gammas = np.array(TIME_GAMMAS)[np.diff(shared, prepend=0) > LEAST_TIME_SHARE * shared[-1]]
    if not len(gammas):
        gammas = np.array([usual_time_gamma(n_rows)])
    predictions = [block.outputs - error for block, error in zip(blocks, errors, strict=True)]
    if _shared(dates, predictions, EVENT_GAMMA) > CONFOUNDED * np.vstack(predictions).var():
        # Evenly spread dates of variance 1 span the root of 12.
        least = min(np.pi / 12 * (n_rows / NEIGHBOURS) ** 2, MOST_TIME_GAMMA)
        gammas = np.unique(np.where(gammas < EVENT_GAMMA, gammas, np.maximum(gammas, least)))
    return gammas.tolist(), float(shared[-1])


def _shared(dates: Sequence[np.ndarray], values: Sequence[np.ndarray], gamma: float) -> float:
    """A lower bound on the covariance of centred values between rows that are near in time."""
    variance, products, total, squares = np.mean(np.vstack(values) ** 2), 0.0, 1e-9, 1e-9
    for date, value in zip(dates, values, strict=True):
        K = np.tril(narrow_kernel(date * np.float32(gamma**0.5), 1.0), -1)
        products += np.sum(value * (K @ value)) / value.shape[1]
        total, squares = total + K.sum(), squares + np.vdot(K, K)
    return float(np.clip((products - CAUTION * variance * squares**0.5) / total, 0, variance))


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
    means = _means(codes, outputs)
    root = np.sqrt(counts)[:, None]
    basis = np.linalg.qr(root * np.vander(np.linspace(-1, 1, len(counts)), degree + 1))[0]
    beyond = root * means - basis @ (basis.T @ (root * means))
    ratio = np.sum(beyond**2) / between / (np.sum((outputs - means[codes]) ** 2) / within + 1e-9)
    return float(np.log(ratio + 1e-9) / np.sqrt(2 / between + 2 / within))


def _means(codes: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(codes, each) / np.bincount(codes) for each in outputs.T])
