"""Labels and row weights, checked, and the dual problem that they make."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.solvers.dual.duals import Dual
from oocmkl.solvers.losses.epsilon import EpsilonInsensitive
from oocmkl.solvers.losses.hinge import Hinge
from oocmkl.solvers.losses.one_class import OneClass
from oocmkl.solvers.losses.protocols import BoxLoss
from oocmkl.solvers.protocols import Zeros
from oocmkl.tasks import Coding, coding_for
from oocmkl.training.settings import Settings

MOST_CLASSES = MOST_TARGETS = 5000

# What a model of one class predicts: an outlier, or one of the class.
ONE_CLASS_LABELS = (-1, 1)

# Dual coefficients follow the targets' size, and the objective follows its square.
LARGEST_TARGET, LEAST_SPREAD = 1e20, 1e-100

# A regressor's C, in standard deviations of the targets, that float64 cannot resolve.
MOST_COST = 1e16

# With more classes than this, and fewer than two rows for each, the column is not a label.
SUSPICIOUS_CLASSES = 100

# A regressor's C and epsilon when none is given, in standard deviations of the targets.
DEFAULT_COST, DEFAULT_EPSILON = 1.0, 0.1


@dataclass(frozen=True)
class Targets:
    values: np.ndarray  # places in `classes`, or numbers to regress on, in one column or several
    classes: np.ndarray | None
    weights: np.ndarray  # by row; 0 leaves the row out
    class_weights: np.ndarray

    @classmethod
    def of(cls, y: Any, weights: Any, n_rows: int, settings: Settings) -> "Targets":
        refuse_weightless((weights := row_weights(weights, n_rows)).max())
        if settings.nu is not None:
            inside = np.broadcast_to(np.int32(1), n_rows)
            return cls(inside, np.array(ONE_CLASS_LABELS), weights, np.ones(2))
        y = np.asarray(y.compute() if hasattr(y, "compute") else y)
        if settings.regression:
            return cls(_checked_numbers(y, n_rows), None, weights, np.ones(1))
        refuse_missing(y := one_column(y, n_rows))
        classes = checked_classes(y, n_rows)
        codes = np.searchsorted(classes, y).astype(np.int32)
        totals = np.bincount(codes, weights, len(classes))
        by_class = class_weights(settings.class_weight, classes, totals)
        if not by_class.all():
            weights = weights * (by_class[codes] > 0)
        return cls(codes, classes, weights, by_class)

    @property
    def weighted_classes(self) -> np.ndarray:
        """A mask of the classes that have a row of weight above zero."""
        return np.bincount(self.values, self.weights, len(self.class_weights)) > 0

    def among(self, kept: np.ndarray) -> "Targets":
        """With only the classes in this mask. The others' weightless rows join a neighbour."""
        assert self.classes is not None
        places = np.minimum(np.cumsum(kept) - kept, kept.sum() - 1).astype(np.int32)
        classes, by_class = self.classes[kept], self.class_weights[kept]
        return replace(self, values=places[self.values], classes=classes, class_weights=by_class)

    @property
    def coding(self) -> Coding:
        return coding_for(self.classes, *self.values.shape[1:])

    @property
    def n_tasks(self) -> int:
        return self.coding.n_tasks

    @cached_property
    def units(self) -> np.ndarray:
        """The scale of each task's targets."""
        if self.classes is not None:
            return np.ones(self.n_tasks)
        return np.array([_deviation(y, self.weights) for y in self.coding.tasks(self.values)])

    def costs(self, settings: Settings) -> np.ndarray:
        """Each task's C."""
        given = settings.C
        return DEFAULT_COST * self.units if given is None else np.full(self.n_tasks, float(given))

    def cost(self, settings: Settings) -> float:
        """One C for all tasks. A default that differs among them gives its median."""
        return float(np.median(self.costs(settings)))

    def loss(self, settings: Settings) -> BoxLoss:
        if self.classes is not None:
            return Hinge() if settings.nu is None else OneClass(float(settings.nu))
        units, costs = self.units, self.costs(settings)
        epsilon = DEFAULT_EPSILON * units if settings.epsilon is None else float(settings.epsilon)
        ratio = np.max(costs / units * (np.ptp(self.values, axis=0) > 2 * epsilon))
        if ratio > MOST_COST:
            raise ValueError(
                f"C is {ratio:.3g} times the spread of the targets, so rounding alone would keep "
                "the gap open. Leave C at None, which follows that spread, or rescale y."
            )
        return EpsilonInsensitive(epsilon, units, costs / self.cost(settings))

    def dual(self, rows: np.ndarray, settings: Settings, zeros: Zeros) -> Dual:
        """The problem on the user's rows `rows`."""
        values, costs = self.values[rows], zeros((len(rows),), float)
        np.multiply(self.weights[rows], self.cost(settings), out=costs)
        if self.classes is not None:
            costs *= self.class_weights[values]
        targets = zeros((self.n_tasks, len(rows)), float)
        for task, own in enumerate(self.coding.tasks(values)):
            targets[task] = own
        return self.loss(settings).dual(targets, costs)


def _deviation(y: np.ndarray, weights: np.ndarray) -> float:
    mean = np.average(y, weights=weights)
    return float(np.sqrt(np.average((y - mean) ** 2, weights=weights))) or 1.0


def has_columns(y: Any) -> bool:
    """Whether y holds several targets."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def _checked_numbers(y: np.ndarray, n_rows: int) -> np.ndarray:
    if not has_columns(y):
        return _checked_target(y, n_rows)
    if y.shape[1] > MOST_TARGETS:
        raise ValueError(f"y has {y.shape[1]:,} columns, and the limit is {MOST_TARGETS:,}.")
    for column, own in enumerate(y.T):
        try:
            _checked_target(own, n_rows)
        except ValueError as error:
            raise ValueError(f"Column {column} of y: {error}") from None
    return as_numbers(y)


def _checked_target(y: np.ndarray, n_rows: int) -> np.ndarray:
    refuse_missing(y := as_numbers(one_column(y, n_rows)))
    refuse_large(y)
    if 0 < (spread := np.ptp(y)) < LEAST_SPREAD:
        raise ValueError(
            f"The targets span {spread:.3g}, and the least is {LEAST_SPREAD:g}. Rescale y."
        )
    return y


def one_column(y: Any, n_rows: int) -> Any:
    if y.ndim != 1:
        from sklearn.utils import column_or_1d

        y = column_or_1d(y, warn=True)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: the targets must be real.")
    if y.shape[0] != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {y.shape[0]}."
        )
    return y


def as_numbers(y: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(y, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Regression needs numbers as targets: {error}.") from None


def refuse_weightless(weight: float) -> None:
    if not weight:
        raise ValueError("Every row weight is zero. At least one must be a non-zero number.")


def row_weights(given: Any, n_rows: int, first_row: int = 0) -> np.ndarray:
    weights = np.asarray(1.0 if given is None else given, float)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight has the shape {weights.shape}; it must be {(n_rows,)}.")
    weights = np.broadcast_to(weights, n_rows)
    if not (good := (weights >= 0) & (weights < np.inf)).all():
        row = int(good.argmin())
        raise ValueError(
            "Row weights must be finite and not negative; "
            f"row {first_row + row} has {weights[row]}."
        )
    return weights


def _is_missing(label: Any) -> bool:
    """None, or a value that does not equal itself: NaN, NaT, and the NA of pandas."""
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def refuse_missing(y: np.ndarray, first_row: int = 0) -> None:
    if y.dtype.kind in "fmM":
        missing = ~np.isfinite(y)
    elif y.dtype.kind == "O":
        missing = np.fromiter(map(_is_missing, y), bool, len(y))
    else:
        return
    if missing.any():
        row = int(missing.argmax())
        what = "infinity" if y.dtype.kind == "f" and np.isinf(y[row]) else "NaN"
        raise ValueError(
            f"Input y contains {what} at row {first_row + row}. "
            "Remove that row, or give it a label."
        )


def refuse_large(y: np.ndarray, first_row: int = 0) -> None:
    if (size := np.abs(y)).max() > LARGEST_TARGET:
        raise ValueError(
            f"The target in row {first_row + size.argmax()} is {y[size.argmax()]:.3g}, and the "
            f"limit is {LARGEST_TARGET:g}. Rescale y, or remove the row if that marks a gap."
        )


def distinct_labels(y: np.ndarray, n_rows: int) -> np.ndarray:
    """The distinct labels among `y`, which stands for `n_rows` rows."""
    try:
        classes = np.unique(y)
    except TypeError:
        raise ValueError(
            "The labels mix text and numbers. Make them all one or the other."
        ) from None
    cure = (
        "For numbers use regression (MKLRegressor, or --task regression); "
        "or choose another label column."
    )
    if len(classes) > MOST_CLASSES or len(classes) > max(SUSPICIOUS_CLASSES, n_rows // 2):
        raise ValueError(
            f"Unknown label type: {len(classes):,} classes in {n_rows:,} rows are too many. {cure}"
        )
    if any(isinstance(label, float) and label % 1 for label in classes.tolist()):
        raise ValueError(f"Unknown label type: continuous, with {len(classes):,} classes. {cure}")
    return classes


def checked_classes(y: np.ndarray, n_rows: int) -> np.ndarray:
    if len(classes := distinct_labels(y, n_rows)) < 2:
        raise ValueError(
            f"The labels hold only one class, {classes.tolist()[0]!r}. Training needs two or more."
        )
    return classes


def class_weights(given: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """`totals` is the row weight in each class. A class may have none."""
    if given is None:
        return np.ones(len(classes))
    if given == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    labels = classes.tolist()
    # A fold may lack a class that is named. If another goes unnamed too, it is a misspelling.
    unknown = [key for key in given if key not in labels]
    if unknown and any(label not in given for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    by_class = np.array([given.get(label, 1.0) for label in labels], float)
    if np.count_nonzero(by_class) < 2:
        raise ValueError(f"At least two classes need a class_weight above 0: {given}.")
    return by_class
