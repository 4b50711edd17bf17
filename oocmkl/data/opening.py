"""Open each array, DataFrame, file or view in X as a `RawTable`, with nothing encoded yet."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.data.alignment import joined, refuse_other_ids
from oocmkl.data.arrow_dataset import is_arrow_dataset, read_arrow_dataset
from oocmkl.data.column import id_name
from oocmkl.data.conversion import is_converted, read_file, stored
from oocmkl.data.datafile import DataFile
from oocmkl.data.folders import is_array_path
from oocmkl.data.labels import label_names, refuse_missing, spans
from oocmkl.data.left_out import with_stand_ins
from oocmkl.data.parts import copy_of_pipe, is_list_of_paths, is_pipe
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.frames import is_frame, read_frame
from oocmkl.data.request import ReadRequest
from oocmkl.data.table import RawTable, TableSummary
from oocmkl.data.views import Views, refuse_list_of_views
from oocmkl.storage.arrays.sources import Source, as_source


def open_inputs(
    X: Any,
    view_names: list[str] | None,
    requests: list[ReadRequest],
    id_names: list[str | None] | None,
    context: ReadContext,
) -> tuple[list[RawTable], list[str | None] | None]:
    """Open X or its views. Also return the names of their `id` columns, if several have one.

    Each request gets its file here. `id_names` are the names that training found.
    """
    if view_names is None:
        refuse_list_of_views(X)
        return _open_each({"X": X}, requests, False, context), None
    views = X if isinstance(X, Views) else joined(X)[0]
    inputs = {f"View {name!r}": _as_file(views[name]) or views[name] for name in view_names}
    trained = [request.expected for request in requests]
    with ExitStack() as stack:
        for title, file in inputs.items():  # Its names are read apart from its features.
            if isinstance(file, DataFile) and file.id is not None and is_pipe(file.path):
                inputs[title] = stack.enter_context(copy_of_pipe(file, context))
        known = [
            None if isinstance(data, DataFile) and any(map(is_pipe, data.paths)) else name
            for data, name in zip(inputs.values(), id_names or [None] * len(inputs), strict=True)
        ]
        tables = _open_each(inputs, requests, True, context)
        refuse_other_ids(inputs, trained, known, context)
        if any(trained):
            return tables, id_names
        names = [id_name(f, context) if isinstance(f, DataFile) else None for f in inputs.values()]
    return tables, names if sum(name is not None for name in names) > 1 else None


def _open_each(
    inputs: dict[str, Any], requests: list[ReadRequest], are_views: bool, context: ReadContext
) -> list[RawTable]:
    """Open inputs, which are keyed by their titles, and check that their lengths agree."""
    tables = []
    for (title, data), request in zip(inputs.items(), requests, strict=True):
        request = replace(request, is_view=are_views)
        unlabelled = replace(request, file=DataFile(title), labelled=False)
        if file := _as_file(data):
            tables.append(_open_path(replace(request, file=file), context, 1 / len(inputs)))
        elif is_arrow_dataset(data):
            tables.append(read_arrow_dataset(data, unlabelled, context, 1 / len(inputs)))
        elif is_frame(data):
            tables.append(read_frame(data, unlabelled, context))
        else:
            tables.append(_array(as_source(data), title))
    lengths = {title: raw.source.shape[0] for title, raw in zip(inputs, tables, strict=True)}
    if len(set(lengths.values())) > 1:
        counts = "; ".join(f"{title} has {length:,}" for title, length in lengths.items())
        raise ValueError(
            f"The views must have the same rows. {counts}. To join DataFrames on their index, pass "
            "oocmkl.Views(views)."
        )
    return tables


def _as_file(data: Any) -> DataFile | None:
    """The DataFile that a path or a list of paths stands for. None for anything else."""
    if isinstance(data, DataFile):
        return data
    if isinstance(data, str | os.PathLike) or is_list_of_paths(data):
        return DataFile(data)
    return None


def _open_path(request: ReadRequest, context: ReadContext, share: float) -> RawTable:
    """Open a table, an array file or a converted store. `share` is as for `read_file`."""
    file = request.file
    if not is_array_path(file.path):
        return read_file(request, context, share)
    source = as_source(file.path)
    raw = stored(source, file) if is_converted(source) else _array(source, file.title)
    origin = raw.table.origin
    label = None if str(file.label) in (str(origin.label), origin.label_name) else file.label
    if label is not None or file.names_columns:
        raise ValueError(
            f"{file.path} is an array or a converted store, so label, weight, id, ignore and "
            "categorical do not apply. Give them when converting a table."
        )
    return raw


def _array(source: Source, title: str) -> RawTable:
    return RawTable(title, source, TableSummary(source.shape[1]))


def table_with_labels(
    tables: list[RawTable], context: ReadContext
) -> tuple[RawTable | None, np.ndarray | None]:
    """The first table that has labels, and a mask of its labelled rows (None if all are).

    Missing labels get a placeholder. Other views that have labels must agree with them.
    """
    labelled_tables = [raw for raw in tables if raw.labels is not None]
    if not labelled_tables:
        return None, None
    first = labelled_tables[0]
    assert first.labels is not None
    for other in labelled_tables[1:]:
        for span in spans(first.labels):
            (one, in_one), (two, in_two) = (_some_labels(raw, span) for raw in (first, other))
            if (differs := (one != two) & in_one & in_two).any():
                raise ValueError(
                    f"{first.title} and {other.title} have different labels in row "
                    f"{span.start + differs.argmax() + 1}. Views must have the same rows in the "
                    "same order."
                )
    labels, has_label = with_stand_ins(first.labels, first.title, context)
    return replace(first, labels=labels), has_label


def _some_labels(raw: RawTable, span: slice) -> tuple[np.ndarray, np.ndarray]:
    """The labels of these rows as text or numbers, and a mask of those that are not missing."""
    assert raw.labels is not None
    values, names = raw.labels[span], label_names(raw)
    labels = np.array(names)[np.nan_to_num(values).astype(np.intp)] if names else values
    return labels, ~np.isnan(values)


def weights_in(tables: list[RawTable]) -> np.ndarray | None:
    """The row weights of the first table that has any."""
    for raw in tables:
        if raw.weights is not None:
            refuse_missing(raw.weights, "weight", raw.title)
            return raw.weights
    return None
