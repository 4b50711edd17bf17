"""Labels and weights that come from a file."""

from collections.abc import Sequence

import numpy as np

from oocmkl.data.cells import loosely
from oocmkl.data.datafile import option
from oocmkl.data.schema import listing
from oocmkl.data.selection import Report
from oocmkl.data.table import LABEL, MOST_LABELS, Raw

LARGEST_EXACT_INTEGER = 2**53


def label_names(raw: Raw) -> list[str] | None:
    """The values of a column of text labels."""
    words = raw.table.vocabularies.get(LABEL)
    if words is not None and words.uncounted:
        raise ValueError(
            f"{raw.title}: the labels are text with over {MOST_LABELS:,} different values. Name "
            f"another column with {option('label')}."
        )
    return None if words is None else list(words.counts)


def decode_labels(raw: Raw, trained: Sequence[str] | None, report: Report) -> np.ndarray | None:
    """Labels as text, integers or floats. Text takes the spelling that it had in training."""
    values, names = raw.labels, label_names(raw)
    if values is None:
        return None
    refuse_gaps(values, "label", raw)
    if names is not None:
        if trained is not None:
            names = _respell(names, trained, raw.title, report)
        return np.array(names)[values.astype(np.intp)]
    return whole_if_possible(values)


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    whole = np.abs(values).max() < LARGEST_EXACT_INTEGER and (values == np.floor(values)).all()
    return values.astype(np.int64) if whole else values


def refuse_gaps(values: np.ndarray, role: str, raw: Raw) -> None:
    if np.isnan(values).any():
        row = np.isnan(values).argmax() + 1
        raise ValueError(f"{raw.title}, row {row}: the {role} is missing. Fill it or drop the row.")


def _respell(names: list[str], trained: Sequence[str], title: str, report: Report) -> list[str]:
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
