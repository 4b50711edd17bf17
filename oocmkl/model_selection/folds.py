"""Ways to hold rows out: shuffled, by group, by time, or in a file of their own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from oocmkl.context import log
from oocmkl.model_selection.row_arrays import RowArrays, pieces
from oocmkl.model_selection.samples import Labelled

# The block of the rows that every fold trains on.
NEVER_HELD = -1

# A search or a calibration fits one fold after another until it has this many held-out rows. More
# rows make its answer a little truer, and each fold costs a fit.
INNER_FOLDS, ENOUGH_ROWS = 5, 5000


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


def inner_folds(data: Labelled, classify: bool, seed: int) -> list[Fold]:
    """As many folds as a search or a calibration needs."""
    rows = _shuffled_rows(data, classify, seed)
    count = int(np.clip(len(rows) // (1 if classify else 2), 2, INNER_FOLDS))  # One row has no R².
    folds = _in_turn(data, rows, count)
    return folds[: -(-ENOUGH_ROWS // len(folds[0].held))]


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
    ordered = data.arrays.computed(len(rows), lambda span: times[rows[span]])
    ordered.sort()
    edges = ordered[np.minimum(np.round(starts * len(rows)).astype(int), len(rows) - 1)]
    if len(np.unique(edges)) < len(edges) or edges[0] == ordered[0]:
        raise ValueError(
            "Too many rows share a time for each fold to have a past and rows of its own. "
            "Ask for fewer folds, or give finer times."
        )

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
    """The rows that may be held out, class by class."""
    np.random.default_rng(seed).shuffle(rows := data.usable)
    if not classify:
        return rows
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
    return ordered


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
