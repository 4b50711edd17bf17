"""The checks of labels, targets and row weights. Each takes some rows, so that all can stream."""

from typing import Any

import numpy as np

MOST_CLASSES = MOST_TARGETS = 5000

# What a model of one class predicts: an outlier, or one of the class.
ONE_CLASS_LABELS = (-1, 1)

# Dual coefficients follow the targets' size, and the objective follows its square.
LARGEST_TARGET, LEAST_SPREAD = 1e20, 1e-100


# With more classes than this, and fewer than two rows for each, the column is not a label.
SUSPICIOUS_CLASSES = 100


def has_columns(y: Any) -> bool:
    """Whether y holds several targets."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def checked_targets(y: np.ndarray, first_row: int) -> np.ndarray:
    """Numbers to regress on, in one column or several."""
    if y.ndim == 1:
        refuse_missing(y := as_numbers(y), first_row)
        refuse_large(y, first_row)
        return y
    if y.shape[1] > MOST_TARGETS:
        raise ValueError(f"y has {y.shape[1]:,} columns, and the limit is {MOST_TARGETS:,}.")
    for number, column in enumerate(y.T):
        try:
            checked_targets(column, first_row)
        except ValueError as error:
            raise ValueError(f"Column {number} of y: {error}") from None
    return as_numbers(y)


def refuse_tiny_spread(spreads: np.ndarray) -> None:
    """`spreads` has the range of each column of targets."""
    if (tiny := (spreads > 0) & (spreads < LEAST_SPREAD)).any():
        where = f"Column {tiny.argmax()} of y: " * (len(spreads) > 1)
        raise ValueError(
            f"{where}The targets span {spreads[tiny][0]:.3g}, and the least is {LEAST_SPREAD:g}. "
            "Rescale y."
        )


def checked_shape(y: Any, n_rows: int, several: bool) -> Any:
    """y with one dimension, unless it may have `several` columns and does."""
    if y.ndim != 1 and not (several and has_columns(y)):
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


def row_weights(sample_weight: Any, n_rows: int, first_row: int = 0) -> np.ndarray:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, float)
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
            f"limit is {LARGEST_TARGET:g}. Rescale y, or remove the row if that means 'missing'."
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


def class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """`totals` is the row weight in each class. A class may have none."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    labels = classes.tolist()
    # A fold may lack a class that is named. If another goes unnamed too, it is a misspelling.
    unknown = [key for key in class_weight if key not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    by_class = np.array([class_weight.get(label, 1.0) for label in labels], float)
    if np.count_nonzero(by_class) < 2:
        raise ValueError(f"At least two classes need a class_weight above 0: {class_weight}.")
    return by_class


def several_targets_error(cause: str) -> ValueError:
    return ValueError(
        f"y has several columns, but {cause} takes one target. Leave it out, or fit each "
        "column by itself, as scikit-learn's MultiOutputRegressor does."
    )
