"""Labels and weights that come from a file."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from oocmkl.data.cells import loosely
from oocmkl.data.datafile import option
from oocmkl.data.messages import Report, listing
from oocmkl.data.read_context import ReadContext
from oocmkl.data.table import LABEL, MOST_LABELS, RawTable
from oocmkl.storage.spill import Spill

LARGEST_EXACT_INTEGER = 2**53
# Values handled at once, so that a column that is mapped from disk is never held whole.
VALUES_AT_ONCE = 2**16
# Labels that take more of the reading budget than this are mapped from a temporary file.
LABEL_SHARE = 1 / 4


def label_names(raw: RawTable) -> list[str] | None:
    """The distinct values of the label column. None unless the labels are text."""
    vocabulary = raw.table.vocabularies.get(LABEL)
    if vocabulary is not None and vocabulary.uncounted:
        raise ValueError(
            f"{raw.title}: the labels are text with over {MOST_LABELS:,} different values. Name "
            f"another column with {option('label')}."
        )
    return None if vocabulary is None else list(vocabulary.values)


def decode_labels(
    raw: RawTable, trained: Sequence[str] | None, context: ReadContext
) -> np.ndarray | None:
    """Labels, none missing, as text, integers or floats. Text is spelled as in training."""
    values, names = raw.labels, label_names(raw)
    if values is None:
        return None
    if names is None:
        return whole_if_possible(values, context)
    if trained is not None:
        names = _respell(names, trained, raw.title, context.report)
    return mapped(values, label_decoder(names, whole=False), context)


def label_decoder(names: list[str] | None, whole: bool) -> Callable[[np.ndarray], np.ndarray]:
    """A function that can be pickled, from a table's labels to text, integers or floats."""
    if names is not None:
        return partial(_spelled, np.array(names))
    return partial(np.asarray, dtype=np.int64 if whole else float)


def _spelled(names: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return names[codes.astype(np.intp)]


def are_whole(values: np.ndarray) -> bool:
    """Whether all values are integers that a float64 holds exactly."""
    return bool(((np.abs(values) < LARGEST_EXACT_INTEGER) & (values == np.floor(values))).all())


def whole_if_possible(values: np.ndarray, context: ReadContext) -> np.ndarray:
    """The values as integers if all are whole, and otherwise as they are."""
    if not all(are_whole(values[span]) for span in spans(values)):
        return values
    return mapped(values, label_decoder(None, whole=True), context)


def refuse_missing(values: np.ndarray, role: str, title: str, first_row: int = 0) -> None:
    """Raise at the first NaN. `role` says what the values are, such as "weight"."""
    for span in spans(values):
        if (missing := np.isnan(values[span])).any():
            row = first_row + span.start + missing.argmax() + 1
            raise ValueError(f"{title}, row {row}: the {role} is missing. Fill it or drop the row.")


def spans(values: np.ndarray) -> Iterator[slice]:
    """Slices that cover a column, few enough values at a time to hold in memory."""
    return (slice(i, i + VALUES_AT_ONCE) for i in range(0, len(values), VALUES_AT_ONCE))


def mapped(
    values: np.ndarray, function: Callable[[np.ndarray], np.ndarray], context: ReadContext
) -> np.ndarray:
    """Apply a function to a column in slices. The result is on disk if it is large."""
    spill = Spill(int(context.memory * LABEL_SHARE), context.folder)
    results = spill.zeros(len(values), function(values[:0]).dtype)
    for span in spans(values):
        context.check()
        results[span] = function(values[span])
    return results


def _respell(names: list[str], trained: Sequence[str], title: str, report: Report) -> list[str]:
    """Spell labels as in training, where they differ only by case or a full stop."""
    spellings: dict[str, list[str]] = {}
    for name in trained:
        spellings.setdefault(loosely(name), []).append(name)
    changes = {
        name: matches[0]
        for name in names
        if len(matches := spellings.get(loosely(name), [])) == 1 and matches[0] != name
    }
    if changes:
        report(
            f"{title}: labels that differ from training only by a full stop or by case are "
            f"matched: {listing(list(changes))} to {listing(list(changes.values()))}."
        )
    return [changes.get(name, name) for name in names]
