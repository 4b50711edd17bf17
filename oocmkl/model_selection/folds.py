"""Ways to hold rows out: shuffled, by group, by time, or in a file of their own."""

from dataclasses import dataclass

import numpy as np

from oocmkl.model_selection.samples import Labelled
from oocmkl.runtime.context import log

# The block of the rows that every fold trains on.
NEVER_HELD = -1

# A search or a calibration fits one fold after another until it has this many held-out rows. More
# rows make its answer a little truer, and each fold costs a fit.
INNER_FOLDS, ENOUGH_ROWS = 5, 5000


@dataclass(frozen=True)
class Fold:
    block_of: np.ndarray  # for each row; one array serves all the folds
    held_block: int
    forward: bool = False  # later blocks lie in the future, and are not trained on

    @property
    def held(self) -> np.ndarray:
        return np.flatnonzero(self.block_of == self.held_block)

    def split(self, data: Labelled) -> tuple[Labelled, Labelled]:
        """The rows to train on, and those held out."""
        compare = np.greater_equal if self.forward else np.equal
        return data.without(compare(self.block_of, self.held_block)), data.take(self.held)


@dataclass(frozen=True)
class Validation:
    """Held-out rows that were never part of the data."""

    rows: Labelled

    def split(self, data: Labelled) -> tuple[Labelled, Labelled]:
        return data, self.rows


Split = Fold | Validation


def shuffled(data: Labelled, classify: bool, count: int, seed: int) -> list[Fold]:
    """Each class is spread evenly over the folds, so that every fit sees them all."""
    rows = _shuffled_rows(data, classify, seed)
    return _folds(data, rows, np.arange(len(rows)) % count, count)


def hold_out(data: Labelled, classify: bool, share: float, seed: int) -> list[Fold]:
    """One fold, with this share of each class."""
    rows = _shuffled_rows(data, classify, seed)
    held = np.diff(np.floor(np.arange(len(rows) + 1) * share)) > 0
    return _folds(data, rows, np.where(held, 0, NEVER_HELD), 1)


def inner_folds(data: Labelled, classify: bool, seed: int) -> list[Fold]:
    """As many folds as a search or a calibration needs."""
    rows = _shuffled_rows(data, classify, seed)
    count = int(np.clip(len(rows) // (1 if classify else 2), 2, INNER_FOLDS))  # One row has no R².
    folds = _folds(data, rows, np.arange(len(rows)) % count, count)
    return folds[: -(-ENOUGH_ROWS // len(folds[0].held))]


def by_group(
    data: Labelled, groups: np.ndarray, count: int, share: float | None, seed: int
) -> list[Fold]:
    """No group is both trained on and held out. With `share`, one fold with that of the groups."""
    from sklearn.model_selection import GroupKFold

    rows, random = data.usable, np.random.default_rng(seed)
    names, codes = np.unique(groups[rows], return_inverse=True)
    if len(names) < (count if share is None else 2):
        raise ValueError(f"{len(names)} group(s) are too few to hold out. Ask for fewer folds.")
    codes = random.permutation(len(names))[codes]
    if share is not None:
        n_held = np.clip(round(share * len(names)), 1, len(names) - 1)
        return _folds(data, rows, np.where(codes < n_held, 0, NEVER_HELD), 1)
    blocks = np.empty(len(rows), int)
    for block, (_, held) in enumerate(GroupKFold(count).split(rows, groups=codes)):
        blocks[held] = block
    return _folds(data, rows, blocks, count)


def by_time(data: Labelled, times: np.ndarray, count: int, share: float | None) -> list[Fold]:
    """Each fold trains on the past alone. With `share`, one fold holds out the latest rows."""
    rows = data.usable
    starts = np.arange(1, count + 1) / (count + 1) if share is None else np.array([1 - share])
    ordered = np.sort(times[rows])
    edges = ordered[np.minimum(np.round(starts * len(rows)).astype(int), len(rows) - 1)]
    if len(np.unique(edges)) < len(edges) or edges[0] == ordered[0]:
        raise ValueError(
            "Too many rows share a time for each fold to have a past and rows of its own. "
            "Ask for fewer folds, or give finer times."
        )
    blocks = np.searchsorted(edges, times[rows], "right") - 1  # Rows of one time stay together.
    return _folds(data, rows, blocks, len(edges), forward=True)


def _shuffled_rows(data: Labelled, classify: bool, seed: int) -> np.ndarray:
    """The rows that may be held out, class by class."""
    rows = np.random.default_rng(seed).permutation(data.usable)
    if not classify:
        return rows
    _, codes, sizes = np.unique(data.y[rows], return_inverse=True, return_counts=True)
    if alone := int((sizes == 1).sum()):
        log.warning(f"{alone} row(s), each the only one of its class, are never held out.")
    order = np.argsort(codes, kind="stable")
    return rows[order][sizes[codes[order]] > 1]


def _folds(
    data: Labelled, rows: np.ndarray, blocks: np.ndarray, count: int, forward: bool = False
) -> list[Fold]:
    if not np.isin(np.arange(count), blocks).all():
        raise ValueError(
            f"{len(rows)} sample(s) can be held out, which is too few for {count} fold(s)."
        )
    block_of = np.full(len(data.y), NEVER_HELD, np.int16)
    block_of[rows] = blocks
    return [Fold(block_of, block, forward) for block in range(count)]
