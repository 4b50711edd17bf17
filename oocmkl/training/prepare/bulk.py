"""Wild cells and long tails in the columns of X, found on a bounded sample of the rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oocmkl.data.cells import Kind
from oocmkl.data.schema import Schema
from oocmkl.model.scaling import Bulk, Statistics
from oocmkl.runtime.spans import spans
from oocmkl.storage.rows.views import take
from oocmkl.training.prepare.labels import ROWS_AT_ONCE, Labels
from oocmkl.training.prepare.shards import Shard, Shards

# The sample has about this many cells, within bounds on its rows. The budget plays no part.
SAMPLE_CELLS, SAMPLE_ROWS = 1 << 21, (128, 2048)

# Large data is sampled in runs of up to so many rows, so that few of a file's chunks are read.
LONGEST_RUN = 16

# Fewer rows have no bulk to speak of, and one of more columns hardly moves a distance.
FEWEST_ROWS, MOST_COLUMNS = 16, 50_000

# Cells that are examined at once, and the bytes that each takes meanwhile.
CELLS_AT_ONCE, CELL_BYTES = 1 << 16, 128

# A gap sets wild values apart if they are this many times as far from the median as the value
# before them, and as the usual extreme, which is in robust deviations.
GAP, USUAL_EXTREME = 3.0, 3.0

# Beside one repeated value, which may stand for "unknown", this share of the rows can be wild.
# More make a tail, whose order is worth keeping.
WILD_SHARE = 0.01

# A long tail has a standard deviation of this many robust ones, and this kurtosis. A few clusters,
# such as noisy codes, have only the first.
TAIL_DEVIATION, TAIL_KURTOSIS = 2.0, 5.0

# A column is skewed if one side of its median is this many times as long as the other.
SKEW = 4.0

# The standard deviation of a normal distribution, in median absolute deviations.
NORMAL_MAD = 1.4826


def bulk_of(
    stats: Statistics, schema: Schema, labels: Labels, shards: Shards, memory: int
) -> Bulk | None:
    """The bulk of each column. None for sparse or very wide rows, which are only standardized."""
    width = len(stats.mean)
    if stats.sparse or width > MOST_COLUMNS:
        return None
    bulk = Bulk.of_clean(stats, _dates(schema, width))
    columns = np.flatnonzero((stats.high > stats.low) & ~stats.binary)
    if labels.n_weighted < FEWEST_ROWS or not len(columns):
        return bulk
    ranks = _ranks(labels.n_weighted, int(np.clip(SAMPLE_CELLS // len(columns), *SAMPLE_ROWS)))
    at_once = max(1, min(CELLS_AT_ONCE, memory // 2 // CELL_BYTES) // len(ranks))
    flags = np.arange(schema.n_features, width)
    for group in spans(len(columns), max(1, memory // 32 // len(ranks))):
        wanted = np.concatenate([columns[group], flags])
        work = partial(_cells, ranks, wanted, labels, memory // 4)
        cells, weights = map(np.concatenate, zip(*shards.chain(work), strict=True))
        lacking = cells[:, len(wanted) - len(flags) :] > 0
        for span in spans(len(wanted) - len(flags), at_once):
            present = np.tile(weights, (span.stop - span.start, 1))
            for k in np.flatnonzero(lacking.any(axis=0)):
                read = np.isin(wanted[span], schema.optional_columns[k])
                present[np.ix_(read, lacking[:, k])] = 0
            _examine(bulk, wanted[span], np.ascontiguousarray(cells[:, span].T), present)
    return bulk


def _dates(schema: Schema, width: int) -> np.ndarray:
    """A mask of the encoded columns that hold a date's own value."""
    dates = np.zeros(width, bool)
    if any(layout.dates for layout in schema.layouts):
        inputs, first = np.unique(schema.input_of(), return_index=True)
        dates[first] = np.array([kind is Kind.DATE for kind in schema.input_kinds])[inputs]
    return dates


def _ranks(n_rows: int, count: int) -> np.ndarray:
    """Ascending places among the rows: a run from each of equal stretches, at a seeded offset."""
    if n_rows <= count:
        return np.arange(n_rows)
    length = int(np.clip(n_rows // (LONGEST_RUN * count), 1, max(1, count // SAMPLE_ROWS[0])))
    edges = np.linspace(0, n_rows, count // length + 1).astype(np.int64)
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - length + 1)
    return (starts[:, None] + np.arange(length)).ravel()


def _cells(
    ranks: np.ndarray, columns: np.ndarray, labels: Labels, memory: int, shard: Shard
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """These columns of the rows with these places among all with a weight, and their weights."""
    seen = labels.weighted_before[shard.first]
    at_once = max(1, min(memory, shard.memory // 8) // (4 * max(int(shard.X.row_bytes), 1)))
    for span in spans(len(shard), ROWS_AT_ONCE):
        weights = labels.row_weights(shard, span)
        usable = np.flatnonzero(weights)
        rows = usable[ranks[slice(*ranks.searchsorted([seen, seen + len(usable)]))] - seen]
        seen += len(usable)
        for part in spans(len(rows), at_once):
            shard.check()
            block = take(shard.X, span.start + rows[part])
            yield np.asarray(block[:, columns], float), weights[rows[part]]


def _examine(bulk: Bulk, columns: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
    """Fill in these columns of `bulk`. `values` and `weights` have a row for each."""
    least, greatest = bulk.low[columns, None], bulk.high[columns, None]
    # With the bounds of all rows, a wild cell is noticed even if the sample missed it.
    ordered = np.hstack([least, np.sort(values), greatest])
    is_new = np.diff(ordered, prepend=-np.inf) > 0
    # Each value counts once, so that a code for "unknown" is wild however many rows have it.
    centre = _median(ordered, is_new)
    spread = _spread(ordered, centre, is_new)
    high = _last_tame(ordered, centre, spread)
    low = -_last_tame(-ordered[:, ::-1], -centre, spread)
    tame = (values >= low) & (values <= high)
    counted = tame & (weights > 0)

    centre = _median(values, counted)
    spread = _spread(values, centre, counted)
    held = np.clip(values, low, high)
    mean, variance = _moments(held, weights * tame)
    deviation = np.sqrt(variance)
    standard = (held - mean) / np.where(deviation > 0, deviation, 1)
    kurtosis = _moments(np.square(np.square(standard)), weights * tame)[0]
    bent = (deviation > TAIL_DEVIATION * spread) & (kurtosis > TAIL_KURTOSIS)
    bent &= ~bulk.dates[columns, None]
    wild = (low > least) | (high < greatest)
    # Without a spread in the sample, the rare values are all that the column has to say.
    changed = ((wild | bent) & (deviation > 0))[:, 0]
    bulk.low[columns[changed]], bulk.high[columns[changed]] = low[changed, 0], high[changed, 0]
    bulk.wild_share[columns] = changed * np.mean(~tame, axis=1)

    side = np.sign(values - held)
    if (rows := wild[:, 0] & changed).any():
        mean, variance = _with_wild(held[rows], side[rows], weights[rows])
        # As with any indicator, a rare one must not drown the other columns.
        indicator = ((held == 0) | (held == 1))[rows].all(axis=1)
        bulk.mean[columns[rows]] = mean
        bulk.variance[columns[rows]] = np.where(indicator, 1, variance)
    if (rows := bent[:, 0] & changed).any():
        origin, knee = _knee(held[rows], centre[rows], spread[rows])
        bends = np.arcsinh((held[rows] - origin) / knee)
        moments = _with_wild(bends, side[rows], weights[rows])
        bulk.bends[:, columns[rows]] = origin[:, 0], knee[:, 0], *moments


def _median(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The lower median of each row's counted entries, or its first entry if it has none."""
    count = counted.sum(axis=1, keepdims=True)
    ordered = np.sort(np.where(counted, values, np.inf))
    middle = np.take_along_axis(ordered, np.maximum(count - 1, 0) // 2, axis=1)
    return np.where(count > 0, middle, values[:, :1])


def _spread(values: np.ndarray, centre: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The robust deviation of the entries that are not at the centre, where most may be."""
    distances = np.abs(values - centre)
    return NORMAL_MAD * _median(distances, counted & (distances > 0))


def _last_tame(ordered: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """For each ascending row, the value before the first gap that only wild values follow."""
    count, distances = ordered.shape[1], ordered - centre
    places = np.arange(count)
    is_gap = distances[:, 1:] > GAP * np.maximum(distances[:, :-1], USUAL_EXTREME * spread)
    if not is_gap.any():
        return ordered[:, -1:]
    run_starts = np.maximum.accumulate(places * (np.diff(ordered, prepend=-np.inf) > 0), axis=1)
    longest_run = np.maximum.accumulate((places - run_starts + 1)[:, ::-1], axis=1)[:, ::-1]
    is_gap &= (count - places - longest_run)[:, 1:] <= max(2, WILD_SHARE * count)
    last = np.where(is_gap.any(axis=1), is_gap.argmax(axis=1), count - 1)
    return np.take_along_axis(ordered, last[:, None], axis=1)


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean and variance, which is exactly 0 for a constant."""
    total = weights.sum(axis=1, keepdims=True)
    shares = weights / np.where(total > 0, total, 1)
    origin = np.take_along_axis(values, weights.argmax(axis=1)[:, None], axis=1)
    shift = np.sum(shares * (values - origin), axis=1, keepdims=True)
    return origin + shift, np.sum(shares * (values - origin - shift) ** 2, axis=1, keepdims=True)


def _with_wild(
    held: np.ndarray, side: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The moments with each wild cell one deviation beyond its `side` of the bulk."""
    deviation = np.sqrt(_moments(held, weights * (side == 0))[1])
    mean, variance = _moments(held + side * deviation, weights)
    return mean[:, 0], variance[:, 0]


def _knee(
    values: np.ndarray, centre: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the width of the stretch that asinh leaves nearly linear.

    In a skewed column it is the crowded end, so that the rest is read much as its logarithm.
    """
    levels = np.array([0.05, 0.25, 0.75, 0.95])
    bottom, lower, upper, top = np.sort(values).T[(levels * values.shape[1]).astype(int), :, None]
    rises = (top - centre > SKEW * (centre - bottom)) & (lower > bottom)
    falls = (centre - bottom > SKEW * (top - centre)) & (top > upper)
    origin = np.select([rises, falls], [bottom, top], centre)
    knee = np.select([rises, falls], [lower - bottom, top - upper], spread)
    return origin, np.maximum(knee, spread / 100)  # The crowded end may differ only by rounding.
