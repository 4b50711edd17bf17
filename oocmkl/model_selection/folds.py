"""Ways to hold rows out: in stretches, shuffled, by group, by time, or in a file of their own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from oocmkl.context import log
from oocmkl.model_selection.row_arrays import RowArrays, pieces
from oocmkl.model_selection.samples import Labelled
from oocmkl.training.prepare.grouping import Times

# The block of the rows that every fold trains on.
NEVER_HELD = -1

# A search or a calibration fits one fold after another until it has this many held-out rows. More
# rows make its answer a little truer, and each fold costs a fit.
INNER_FOLDS, ENOUGH_ROWS = 5, 5000

# A fold holds out several stretches of each class if each then has so many rows, up to a limit. A
# regression has several in any case, since its file may be sorted by the target.
STRETCH_ROWS, MOST_STRETCHES, LEAST_REGRESSION_STRETCHES = 100, 20, 3
# A stretch may begin up to so many rows from its place, so that it parts no run of one label.
MOST_SHIFT = 1000

# The share of the rows that lie before the first inner fold by time. C must suit a fit on them all.
LEAST_PAST = 0.4


@dataclass(frozen=True)
class Fold:
    """The rows are dealt into blocks, and a fold holds out one block."""

    block_of: np.ndarray  # for each row; one array serves all the folds
    held_block: int
    forward: bool = False  # later blocks lie in the future, and are not trained on
    arrays: RowArrays = RowArrays()

    @property
    def held(self) -> np.ndarray:
        blocks = self.block_of
        return self.arrays.rows_where(len(blocks), lambda span: blocks[span] == self.held_block)

    def held_out(self, data: Labelled, most: int | None = None) -> Labelled:
        """The rows held out, or a sample of `most` of them."""
        return data.sample(self.held, most)

    def training(self, data: Labelled) -> Labelled:
        compare = np.greater_equal if self.forward else np.equal
        return data.without(lambda span: compare(self.block_of[span], self.held_block))


@dataclass(frozen=True)
class Validation:
    """Held-out rows that were never part of the data."""

    rows: Labelled

    def held_out(self, data: Labelled, most: int | None = None) -> Labelled:
        return self.rows.sample(self.rows.usable, most)

    def training(self, data: Labelled) -> Labelled:
        return data


Split = Fold | Validation


def shuffled(data: Labelled, classify: bool, count: int, seed: int) -> list[Fold]:
    """Each class is spread evenly over the folds, so that every fit sees them all."""
    rows = _shuffled_rows(data, classify, seed)
    return _in_turn(data, rows, count)


def hold_out(data: Labelled, classify: bool, share: float, seed: int) -> list[Fold]:
    """One fold, with this share of each class."""
    rows = _shuffled_rows(data, classify, seed)

    def blocks(span: slice) -> np.ndarray:
        held = np.diff(np.floor(np.arange(span.start, span.stop + 1) * share)) > 0
        return np.where(held, 0, NEVER_HELD)

    return _folds(data, rows, blocks, 1)


def in_stretches(data: Labelled, classify: bool, count: int) -> list[Fold]:
    """Folds of consecutive rows of each class, since files keep a patient's or a day's together."""
    return _dealt_stretches(data, classify, *_by_class(data, data.usable, classify), count)


def hold_out_stretches(data: Labelled, classify: bool, share: float) -> list[Fold]:
    """One fold of consecutive rows, with this share of each class."""
    rows, sizes = _by_class(data, data.usable, classify)
    starts, blocks = [], []
    for first, size in zip(np.cumsum(sizes) - sizes, sizes, strict=True):
        repeats = _stretches_each(round(size * share), classify)
        ends = np.add.outer(np.arange(repeats), [(1 - share) / 2, (1 + share) / 2]).ravel()
        starts.append(first + np.append(0, ends * size // repeats).astype(int))
        blocks.append(np.resize([NEVER_HELD, 0], len(ends) + 1))
    return _stretch_folds(data, rows, starts, blocks, 1)


def inner_folds(data: Labelled, classify: bool, seed: int, shuffle: bool = False) -> list[Fold]:
    """As many folds as a search or a calibration needs, in each of which every class is trained on.

    They follow the groups or the times of `data`. Without any they are stretches, or shuffled.
    """

    def count_for(rows: np.ndarray) -> int:  # One row has no R².
        return int(np.clip(len(rows) // (1 if classify else 2), 2, INNER_FOLDS))

    if isinstance(data.groups, Times):
        folds = _inner_by_time(data, data.groups.values, classify, count_for(data.usable))
    elif data.groups is not None:
        folds = _inner_by_group(data, data.groups, classify, count_for(data.usable), seed)
    elif shuffle:
        rows = _shuffled_rows(data, classify, seed)
        folds = _in_turn(data, rows, count_for(rows))
    else:
        rows, sizes = _by_class(data, data.usable, classify)
        folds = _dealt_stretches(data, classify, rows, sizes, count_for(rows))
    return folds[: -(-ENOUGH_ROWS // len(folds[0].held))]


def _stretches_each(n_held: int, classify: bool) -> int:
    """The number of stretches in which a fold holds out so many rows of a class."""
    least = 1 if classify else LEAST_REGRESSION_STRETCHES
    return int(np.clip(n_held // STRETCH_ROWS, least, MOST_STRETCHES))


def _dealt_stretches(
    data: Labelled, classify: bool, rows: np.ndarray, sizes: np.ndarray, count: int
) -> list[Fold]:
    """`rows` are in the file's order within each class, and `sizes` counts the classes."""
    starts, blocks, dealt = [], [], 0
    for first, size in zip(np.cumsum(sizes) - sizes, sizes, strict=True):
        number = min(size, count * _stretches_each(size // count, classify))
        places, reach = np.arange(number) * size // number, min(size // number // 4, MOST_SHIFT)
        for k in range(1, number if reach else 0):
            near = rows[first + places[k] - reach - 1 : first + places[k] + reach + 1]
            places[k] += _nearest_break(near, None if classify else data.y[near])
        starts.append(first + places)
        blocks.append((dealt + np.arange(number)) % count)
        dealt += number
    return _stretch_folds(data, rows, starts, blocks, count)


def _nearest_break(rows: np.ndarray, targets: np.ndarray | None) -> int:
    """The distance from the middle to the nearest row that follows a gap or another target."""
    breaks = np.diff(rows) > 1
    if targets is not None:
        breaks |= (targets[1:] != targets[:-1]).reshape(len(breaks), -1).any(axis=1)
    shifts = np.flatnonzero(breaks) - len(breaks) // 2
    return int(min(shifts, key=abs, default=0))


def _stretch_folds(
    data: Labelled, rows: np.ndarray, starts: list[np.ndarray], blocks: list[np.ndarray], count: int
) -> list[Fold]:
    """For each class, `starts` has the places in `rows` where its stretches begin."""
    begins, block_of = (np.concatenate([np.empty(0, int), *parts]) for parts in (starts, blocks))

    def of_span(span: slice) -> np.ndarray:
        return block_of[begins.searchsorted(np.arange(span.start, span.stop), "right") - 1]

    return _folds(data, rows, of_span, count)


def _inner_by_group(
    data: Labelled, groups: np.ndarray, classify: bool, count: int, seed: int
) -> list[Fold]:
    """Groups are dealt in turn, by their rarest class and then by size."""
    rows = data.usable
    names, sizes = _tally(groups, rows)
    classes, class_sizes = _tally(data.y, rows) if classify else (np.empty(0), np.empty(0, int))
    if not classify:  # A group may have one target, and then has no R².
        count = int(np.clip(len(names) // 2, 2, count))
    rarity = class_sizes.argsort(kind="stable").argsort()

    def members() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each row's group and the rank of its class, the rarest first. None in a regression."""
        for span in pieces(len(rows) if classify else 0):
            part = rows[span]
            yield names.searchsorted(groups[part]), rarity[classes.searchsorted(data.y[part])]

    rarest = np.full(len(names), len(classes))
    for group, rank in members():
        np.minimum.at(rarest, group, rank)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(names)), -sizes, rarest))
    blocks = np.empty(len(names), np.int16)
    blocks[order] = np.arange(len(names)) % count
    # A class that lies in one block leaves one of its groups to every fold's training.
    occurs, one_group = np.zeros((len(classes), count), bool), np.zeros(len(classes), int)
    for group, rank in members():
        occurs[rank, blocks[group]], one_group[rank] = True, group
    blocks[one_group[occurs.sum(axis=1) == 1]] = NEVER_HELD
    used = np.unique(blocks[blocks != NEVER_HELD])
    if len(names) < 2 or not len(used):
        raise ValueError(
            f"Of {len(names):,} group(s), none can be held out"
            f"{' with every class left to train on' if classify else ''}. Give finer groups, or "
            "give C and ask for no probabilities."
        )
    blocks = np.where(blocks == NEVER_HELD, NEVER_HELD, used.searchsorted(blocks))
    return _folds(
        data, rows, lambda span: blocks[names.searchsorted(groups[rows[span]])], len(used)
    )


def _inner_by_time(data: Labelled, times: np.ndarray, classify: bool, count: int) -> list[Fold]:
    """Periods that begin once every class has occurred, the latest first."""
    rows = data.usable
    ordered = _sorted_times(data, rows, times)
    ready = ordered[0]
    if classify:
        classes = _tally(data.y, rows)[0]
        firsts = np.full(len(classes), ordered[-1])
        for span in pieces(len(rows)):
            np.minimum.at(firsts, classes.searchsorted(data.y[rows[span]]), times[rows[span]])
        ready = firsts.max()
    if (earliest := int(ordered.searchsorted(ready, "right"))) == len(rows):
        raise ValueError(
            f"No row is later than the first{' of every class' if classify else ''}, so no fold "
            "has a past to train on. Give finer times, or give C and ask for no probabilities."
        )
    first = max(earliest, int(LEAST_PAST * len(rows)))
    count = int(np.clip((len(rows) - first) // 2, 1, count))
    edges = np.unique(ordered[first + np.arange(count) * (len(rows) - first) // count])
    return _periods(data, rows, times, edges)[::-1]


def by_group(
    data: Labelled, groups: np.ndarray, count: int, share: float | None, seed: int
) -> list[Fold]:
    """No group is both trained on and held out. With `share`, one fold with that of the groups."""
    rows, random = data.usable, np.random.default_rng(seed)
    names, sizes = _tally(groups, rows)
    if len(names) < (count if share is None else 2):
        raise ValueError(f"{len(names)} group(s) are too few to hold out. Ask for fewer folds.")
    ranks = random.permutation(len(names))
    if share is None:
        blocks = _balanced_blocks(sizes, ranks, count)
    else:
        n_held = np.clip(round(share * len(names)), 1, len(names) - 1)
        blocks, count = np.where(ranks < n_held, 0, NEVER_HELD), 1
    return _folds(data, rows, lambda span: blocks[names.searchsorted(groups[rows[span]])], count)


def _balanced_blocks(sizes: np.ndarray, ranks: np.ndarray, count: int) -> np.ndarray:
    """The largest group goes to the emptiest block, as in `GroupKFold`, which wants every row."""
    blocks, totals = np.empty(len(sizes), np.int16), np.zeros(count, int)
    for group in np.lexsort((ranks, sizes))[::-1]:
        blocks[group] = emptiest = totals.argmin()
        totals[emptiest] += sizes[group]
    return blocks


def by_time(data: Labelled, times: np.ndarray, count: int, share: float | None) -> list[Fold]:
    """Each fold trains on the past alone. With `share`, one fold holds out the latest rows."""
    rows = data.usable
    starts = np.arange(1, count + 1) / (count + 1) if share is None else np.array([1 - share])
    ordered = _sorted_times(data, rows, times)
    edges = ordered[np.minimum(np.round(starts * len(rows)).astype(int), len(rows) - 1)]
    if len(np.unique(edges)) < len(edges) or edges[0] == ordered[0]:
        raise ValueError(
            "Too many rows share a time for each fold to have a past and rows of its own. "
            "Ask for fewer folds, or give finer times."
        )
    return _periods(data, rows, times, edges)


def _sorted_times(data: Labelled, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    ordered = data.arrays.computed(len(rows), lambda span: times[rows[span]])
    ordered.sort()
    return ordered


def _periods(data: Labelled, rows: np.ndarray, times: np.ndarray, edges: np.ndarray) -> list[Fold]:
    """A fold for the period that begins at each edge."""

    def blocks(span: slice) -> np.ndarray:  # Rows of one time stay together.
        return np.searchsorted(edges, times[rows[span]], "right") - 1

    return _folds(data, rows, blocks, len(edges), forward=True)


def _tally(column: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in these rows of a column, and how often each occurs."""

    def parts() -> Iterator[np.ndarray]:
        return (column[rows[span]] for span in pieces(len(rows)))

    seen = [np.array(column[:0])]
    for part in parts():
        seen.append(np.unique(part))
        if sum(map(len, seen)) > 2 * len(seen[0]):  # Merging each time is slow for many values.
            seen = [np.unique(np.concatenate(seen))]
    names = np.unique(np.concatenate(seen))
    sizes = np.zeros(len(names), int)
    for part in parts():
        np.add.at(sizes, names.searchsorted(part), 1)
    return names, sizes


def _shuffled_rows(data: Labelled, classify: bool, seed: int) -> np.ndarray:
    np.random.default_rng(seed).shuffle(rows := data.usable)
    return _by_class(data, rows, classify)[0]


def _by_class(data: Labelled, rows: np.ndarray, classify: bool) -> tuple[np.ndarray, np.ndarray]:
    """Those of the rows that may be held out, class by class, and how many each such class has."""
    if not classify:
        return rows, np.array([len(rows)])
    classes, sizes = _tally(data.y, rows)
    if alone := int((sizes == 1).sum()):
        log.warning(f"{alone} row(s), each the only one of its class, are never held out.")
    sizes[sizes == 1] = 0
    # A stable counting sort, which needs only a piece of the rows in RAM.
    ordered, filled = data.arrays.zeros(sizes.sum(), rows.dtype), np.cumsum(sizes) - sizes
    for span in pieces(len(rows)):
        codes = classes.searchsorted(data.y[rows[span]])
        order = np.argsort(codes, kind="stable")
        order = order[sizes[codes[order]] > 0]
        codes = codes[order]
        places = filled[codes] + np.arange(len(codes)) - codes.searchsorted(codes)
        ordered[places] = rows[span][order]
        filled += np.bincount(codes, minlength=len(classes))
    return ordered, sizes[sizes > 0]


def _in_turn(data: Labelled, rows: np.ndarray, count: int) -> list[Fold]:
    return _folds(data, rows, lambda span: np.arange(span.start, span.stop) % count, count)


def _folds(
    data: Labelled,
    rows: np.ndarray,
    blocks: Callable[[slice], np.ndarray],
    count: int,
    forward: bool = False,
) -> list[Fold]:
    """`blocks` gives the block of each row in a span of `rows`."""
    block_of, filled = data.arrays.zeros(len(data.y), np.int16), np.zeros(count, bool)
    block_of[:] = NEVER_HELD
    for span in pieces(len(rows)):
        block_of[rows[span]] = some = blocks(span)
        filled[some[some != NEVER_HELD]] = True
    if not filled.all():
        raise ValueError(
            f"{len(rows)} sample(s) can be held out, which is too few for {count} fold(s)."
        )
    return [Fold(block_of, block, forward, data.arrays) for block in range(count)]
