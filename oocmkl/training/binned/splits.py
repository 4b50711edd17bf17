"""Which rows of the sample a search holds out.

Files keep a patient's rows together, or a day's. So rows are held out in stretches, which keeps
such groups apart without being told of them. A search on those alone would miss what helps for new
rows of known groups, so in a file that has an order, one more search holds out random rows.
Where the groups are known, every search holds out whole groups. Known times give the rows' order.

A kernel on a date's value says nothing of later dates. So the second fold holds out periods of
time, and its trial does without the value: it finds the kernels that must then do the work.
"""

import numpy as np

from oocmkl.kernels.binned.keys import RANKS
from oocmkl.training.binned.rows import NUMBER, TRAILER, labels_in

# A fifth of so many stretches is held out.
STRETCHES, FOLDS = 100, 5
# The fold that holds out periods, if there is a date.
PERIOD_FOLD = 1
# If a class's held-out share is outside these bounds, stretches are taken within each class.
SHARE_BOUNDS = 0.08, 0.4
# A file has an order if neighbouring rows agree in a column by this much more than any two do.
LEAST_AGREEMENT, COMPARED_ROWS = 0.05, 20_000


class Splitter:
    def __init__(
        self,
        records: np.ndarray,
        classified: bool,
        date: int | None = None,
        groups: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> None:
        """The records are in random order. `date` is the feature that holds a date's value.

        `groups` and `times` are those of all rows of X.
        """
        numbers, labels = records[:, NUMBER], labels_in(records)
        self._n_rows, in_file = len(records), np.argsort(numbers)
        if (order := times if groups is None else groups) is not None:
            in_file = in_file[np.argsort(order[numbers[in_file]], kind="stable")]
        alike = np.zeros(len(records), np.intp)
        classes = labels.astype(np.intp) if classified else alike
        self._fold_of, self._in_periods = _stretches(in_file, alike), None
        if date is not None:
            by_time = _stretches(np.argsort(records[:, date], kind="stable"), alike)
            self._in_periods = by_time == PERIOD_FOLD
        if classified and not _is_balanced(self._fold_of, classes):
            self._fold_of = _stretches(in_file, classes)
        if groups is not None and (whole := _whole_groups(groups[numbers], classes)) is not None:
            self._fold_of = whole
            self._in_periods = None if date is None else whole == PERIOD_FOLD
        self.is_ordered = order is None and _has_order(records, labels, in_file)

    @property
    def least_trials(self) -> int:
        return 1 if self._in_periods is None else PERIOD_FOLD + 1

    def parts(self, fold: int | None) -> list[np.ndarray]:
        """The fitted rows and the held-out ones: a fold of stretches, or with None random rows."""
        held = np.arange(self._n_rows) % FOLDS == 1 if fold is None else self._fold_of == fold
        if fold == PERIOD_FOLD and self._in_periods is not None:
            held = self._in_periods
        return [np.flatnonzero(~held), np.flatnonzero(held)]


def _stretches(in_file: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's fold, from its place in the file among the rows of its class."""
    order, sizes = in_file[np.argsort(classes[in_file], kind="stable")], np.bincount(classes)
    places = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    sizes = np.repeat(sizes, sizes)
    fold_of = np.empty(len(order), np.int8)
    fold_of[order] = (places * np.minimum(sizes, STRETCHES) // sizes + FOLDS // 2) % FOLDS
    return fold_of


def _whole_groups(groups: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """Each row's fold, by its group. None if a fold would be empty, or hold a whole class."""
    _, first, places, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    fold_of_group = np.empty(len(sizes), np.int8)
    fold_of_group[np.lexsort((first, -sizes, classes[first]))] = np.arange(len(sizes)) % FOLDS
    fold_of = fold_of_group[places]
    occurs = np.zeros((classes.max() + 1, FOLDS), bool)
    occurs[classes, fold_of] = True
    is_confined = (occurs.sum(axis=1) == 1) & (np.bincount(classes) > 1)
    return None if len(sizes) < FOLDS or is_confined.any() else fold_of


def _is_balanced(fold_of: np.ndarray, classes: np.ndarray) -> bool:
    sizes = np.bincount(classes)
    counts = np.bincount(classes * FOLDS + fold_of, minlength=len(sizes) * FOLDS).reshape(-1, FOLDS)
    shares = counts[sizes > 0] / sizes[sizes > 0, None]
    return bool(((SHARE_BOUNDS[0] < shares) & (shares < SHARE_BOUNDS[1])).all())


def _has_order(records: np.ndarray, labels: np.ndarray, in_file: np.ndarray) -> bool:
    places = np.arange(0, len(records) - 1, len(records) // COMPARED_ROWS + 1)

    def agreement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        one, other = (records[rows, :-TRAILER].astype(np.int64) for rows in (first, second))
        near = np.abs(one - other) <= (one < RANKS) * (RANKS // 16)
        return np.append(near.mean(axis=0), (labels[first] == labels[second]).mean())

    if len(places) < STRETCHES:
        return False
    excess = agreement(in_file[places], in_file[places + 1]) - agreement(places, places + 1)
    return bool(excess.max() > LEAST_AGREEMENT + 3 / np.sqrt(len(places)))
