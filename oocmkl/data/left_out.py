"""Rows that training leaves out: those of weight 0, and those without a label."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np

from oocmkl.data.labels import LABEL_SHARE, mapped, spans
from oocmkl.data.read_context import ReadContext
from oocmkl.data.table import LABEL, RawTable, TableSummary
from oocmkl.storage.arrays.sources import batches
from oocmkl.storage.spill import Spill

# Bytes of rows summarized at once.
BATCH_BYTES = 1 << 20


def with_stand_ins(
    labels: np.ndarray, title: str, context: ReadContext
) -> tuple[np.ndarray, np.ndarray | None]:
    """Labels with a real label as a placeholder for each NaN, and a mask of the labelled rows.

    The mask is None if all rows are labelled. The others are to get the weight 0, so that every row
    keeps its number.
    """
    count = sum(int(np.isnan(labels[span]).sum()) for span in spans(labels))
    if not count:
        return labels, None
    report_unlabelled(count, len(labels), title, context)
    parts = (labels[span] for span in spans(labels))
    stand_in = next(real[0] for part in parts if len(real := part[~np.isnan(part)]))
    filled = mapped(labels, lambda part: np.where(np.isnan(part), stand_in, part), context)
    return filled, mapped(labels, lambda part: ~np.isnan(part), context)


def report_unlabelled(count: int, n_rows: int, title: str, context: ReadContext) -> None:
    if count == n_rows:
        raise ValueError(f"{title}: the label is missing in every row. Name another column.")
    if count:
        context.report(f"{title}: {count:,} of {n_rows:,} rows have no label, and are left out.")


def zero_where_unlabelled(weights: Any, has_label: Any, context: ReadContext | None = None) -> Any:
    """Row weights, with 0 where there is no label. With a `context`, many go to disk."""
    if has_label is None:
        return weights
    n_rows, weights = len(has_label), np.asarray(1.0 if weights is None else weights)
    if weights.shape not in ((), (n_rows,)):
        return weights  # Its shape is refused later.
    zeros = (
        np.zeros
        if context is None
        else Spill(int(context.memory * LABEL_SHARE), context.folder).zeros
    )
    weights, result = np.broadcast_to(weights, n_rows), zeros(n_rows, float)
    for span in spans(result):
        result[span] = np.where(has_label[span], weights[span], 0)
    return result


def leaves_rows_out(weights: np.ndarray, n_rows: int) -> bool:
    """Whether some of the weights are 0, though not all. Faulty ones are refused later."""
    if weights.shape != (n_rows,) or weights.dtype.kind not in "biuf":
        return False
    return 0 < sum(int(np.count_nonzero(weights[span])) for span in spans(weights)) < n_rows


def weighted_table(raw: RawTable, weights: Any, context: ReadContext) -> TableSummary:
    """The summary of the rows whose weight is not 0. It takes a pass, if any weight is."""
    if raw.table.sums is None or weights is None:
        return raw.table
    if not leaves_rows_out(weights := np.asarray(weights), raw.table.n_rows):
        return raw.table

    def kept() -> Iterable[np.ndarray]:
        for start, block in batches(raw.source, min(BATCH_BYTES, context.memory // 4)):
            context.check()
            yield block[weights[start : start + len(block)] != 0]

    return recounted(raw.table, kept())


def recounted(table: TableSummary, blocks: Iterable[np.ndarray]) -> TableSummary:
    """A copy of the summary that counts only these rows, whose text has the table's codes."""
    table = deepcopy(table)
    texts = {
        column: vocabulary for column, vocabulary in table.vocabularies.items() if column != LABEL
    }
    table.n_rows, table.sums = 0, np.zeros(table.count)
    table.missing = np.zeros(table.count, np.int64)
    for vocabulary in texts.values():
        vocabulary.uncounted, vocabulary.counts = 0, [0] * len(vocabulary.values)
    for block in blocks:
        table.add_numbers(block)
        for column, vocabulary in texts.items():
            vocabulary.count(block[:, column])
    return table
