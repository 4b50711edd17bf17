"""Open what the user brings, for training or for prediction."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from oocmkl.data.alignment import joined, refuse_other_ids
from oocmkl.data.arrow_dataset import is_arrow_dataset, read_arrow_dataset
from oocmkl.data.calendar_features import WithCalendar, learn_calendar
from oocmkl.data.column import id_name
from oocmkl.data.conversion import is_converted, read_file, stored
from oocmkl.data.datafile import DataFile
from oocmkl.data.encoded import Change, Encoded, SideBySide, side_by_side
from oocmkl.data.encoding import adapt, encode, learn_layout, report_near_twins
from oocmkl.data.folders import is_array_path
from oocmkl.data.labels import decode_labels, label_names, refuse_missing, spans
from oocmkl.data.left_out import weighted_table, with_stand_ins, zero_where_unlabelled
from oocmkl.data.messages import listing
from oocmkl.data.missing_views import WithFlags
from oocmkl.data.parts import copy_of_pipe, is_list_of_paths, is_pipe
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.frames import is_frame, read_frame
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import Schema
from oocmkl.data.table import RawTable, TableSummary
from oocmkl.data.views import Views, names_of_views, refuse_list_of_views
from oocmkl.migrations.reading import ReadingRules
from oocmkl.storage.arrays.sources import Source, as_source
from oocmkl.storage.checkpoint import Workdir

_UNNAMED = DataFile("X")


@dataclass(frozen=True)
class Dataset:
    """Numeric rows, with the labels and weights that came with them.

    Those of a converted file are mapped from disk, unless they are few.
    """

    source: Source
    schema: Schema
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    # None if every row has a label. One that has none has a stand-in, and the weight 0.
    has_label: np.ndarray | None = None
    # Columns that were read apart and are no features, such as groups or times for folds.
    side_columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    # Set by `with_rows`, after which `source` no longer shows where its columns came from.
    open_columns: Callable[[], Source] | None = None

    @cached_property
    def columns(self) -> Source:
        """The rows by input columns, before one-hot encoding, filling, calendars and flags.

        A missing cell is NaN, and a date is in seconds since 1970. Text is its place in
        `schema.input_categories[column]`, or -1 if it was rare or unseen in training.
        `schema.input_kinds` says which column holds what. An array is its own columns.
        """
        return self.open_columns() if self.open_columns else _input_columns(self.source)

    def with_rows(self, change: Change) -> "Dataset":
        """A copy with `change` applied to `source`, and to `columns` if those are asked for.

        Labels and weights stay as they are.
        """
        open_columns = partial(_changed_columns, self, change)
        return replace(self, source=change(self.source), open_columns=open_columns)

    def row_weights(self, weights: Any) -> Any:
        """The user's weights if there are any, or else the table's. 0 where it has no label."""
        if weights is None:
            return self.weights
        return weights if self.labels is None else zero_where_unlabelled(weights, self.has_label)


def _changed_columns(data: Dataset, change: Change) -> Source:
    return change(data.columns)


def _input_columns(source: Source) -> Source:
    """What lies under the wrappers that encode a source."""
    if isinstance(source, SideBySide | WithFlags):
        return side_by_side([_input_columns(view) for view in source.sources])
    if isinstance(source, WithCalendar):
        return _input_columns(source.encoded)
    return source.input_columns() if isinstance(source, Encoded) else source


def open_training(
    X: Any,
    *,
    labelled: bool,
    context: ReadContext,
    calendar: bool = False,
    workdir: Workdir | None = None,
    weights: Any = None,
) -> Dataset:
    """Open X and learn its schema.

    With `labelled`, labels come from the file; they are None for an array or a DataFrame. A large
    file is converted into a row store under `folder()`, where a later call finds it. A Dataset is
    not read again, so that several fits can share one reading.

    With `calendar`, a date also gives its hour, weekday and day of the year as features. If
    `workdir` holds a job that version 0.1 began, text is encoded as it was then.

    Rows of weight 0 play no part in the schema. `weights`, or a function from the number of rows to
    them, take the place of the table's own for that.
    """
    data = X if isinstance(X, Dataset) else _read_training(X, labelled, workdir, weights, context)
    return with_calendar(data, context) if calendar and data.schema.format_version == 1 else data


def with_calendar(data: Dataset, context: ReadContext) -> Dataset:
    """Training rows in which each date also gives its hour, weekday and day of the year."""
    pairs = zip(_sources(data), data.schema.layouts, strict=True)
    layouts = [learn_calendar(source, layout, context) for source, layout in pairs]
    return _with_additions(data, replace(data.schema, layouts=layouts))


def _read_training(
    X: Any, labelled: bool, workdir: Workdir | None, weights: Any, context: ReadContext
) -> Dataset:
    view_names = names_of_views(X)
    requests = training_requests(labelled, workdir, len(view_names or [X]))
    raws, id_names = _open_all(X, view_names, requests, None, context)
    holder, has_label = _holder_of_labels(raws, context) if labelled else (None, None)
    table_weights = zero_where_unlabelled(_weights(raws), has_label, context)
    weights = weights(raws[0].source.shape[0]) if callable(weights) else weights
    weights = (
        table_weights if weights is None else zero_where_unlabelled(weights, has_label, context)
    )
    summaries = [weighted_table(raw, weights, context) for raw in raws]
    data = learn_dataset(raws, summaries, requests, holder, context)
    schema = replace(data.schema, view_names=view_names, id_names=id_names)
    return replace(data, schema=schema, weights=table_weights, has_label=has_label)


def learn_dataset(
    raws: Sequence[RawTable],
    summaries: Sequence[TableSummary],
    requests: Sequence[ReadRequest],
    holder: RawTable | None,
    context: ReadContext,
) -> Dataset:
    """Learn how to encode opened tables, and return their encoded rows and decoded labels.

    For each table, `summaries` describes the rows whose weight is not 0, and `requests` come from
    `training_requests`. `holder` is the table with the labels. No row of features is read.
    """
    layouts = [
        learn_layout(raw, summary, request.rules, context.report)
        for raw, request, summary in zip(raws, requests, summaries, strict=True)
    ]
    source = side_by_side(
        [encode(*pair, context.report) for pair in zip(raws, layouts, strict=True)]
    )
    if holder is None:
        return Dataset(source, Schema(layouts))
    if text_labels := label_names(holder):
        report_near_twins(text_labels, f"{holder.title}: the label column", context.report)
    labels = decode_labels(holder, None, context)
    return Dataset(source, Schema(layouts, text_labels=text_labels), labels)


def training_requests(labelled: bool, workdir: Workdir | None, count: int) -> list[ReadRequest]:
    """A request for each of `count` inputs, with the rules of any such job in `workdir`."""
    request, saved = ReadRequest(_UNNAMED, labelled), None if workdir is None else workdir.load()
    resumed = [] if saved is None else ReadingRules.of_job(saved.header["schema"])
    if len(resumed) != count:
        return [request] * count
    return [replace(request, earlier=rules) for rules in resumed]


def _sources(data: Dataset) -> Sequence[Source]:
    """The source of each layout."""
    return data.source.sources if isinstance(data.source, SideBySide) else [data.source]


def _with_additions(data: Dataset, schema: Schema) -> Dataset:
    """A data set as it was read, with the calendar features and the flags of `schema`."""
    pairs = zip(_sources(data), schema.layouts, strict=True)
    sources = [WithCalendar(rows, layout) if layout.calendar else rows for rows, layout in pairs]
    if schema.optional_views:
        return replace(data, source=WithFlags(sources, schema), schema=schema)
    return replace(data, source=side_by_side(sources), schema=schema)


def with_optional_views(data: Dataset, views: list[list[int]], context: ReadContext) -> Dataset:
    """Training rows with a flag for each of these groups of input columns."""
    schema = replace(data.schema, optional_views=views)
    (source := WithFlags(_sources(data), schema)).learn_stand_ins(context)
    return replace(data, source=source, schema=schema)


def open_prediction(
    X: Any,
    schema: Schema,
    *,
    labelled: bool,
    context: ReadContext,
    owner: str = "the model",
) -> Dataset:
    """Open X and encode it as the training data was. Messages call the model `owner`."""
    if isinstance(X, Dataset) and X.schema.encodes_like(schema):
        return X
    plain = schema.as_read()
    if not (isinstance(X, Dataset) and X.schema.encodes_like(plain)):
        X = _read_prediction(X, schema, labelled, owner, context)
    return _with_additions(X, schema)


def _read_prediction(
    X: Any, schema: Schema, labelled: bool, owner: str, context: ReadContext
) -> Dataset:
    """Encoded by `schema.as_read()`."""
    may_lack, schema = bool(schema.optional_views), schema.as_read()
    given, wanted = names_of_views(X), schema.view_names
    if set(given or ()) != set(wanted or ()):
        raise ValueError(f"X has {_views(given)}, but {owner} is expecting {_views(wanted)}.")
    text_labels = schema.text_labels is not None
    requests = [
        ReadRequest(_UNNAMED, labelled, known, text_labels, owner) for known in schema.layouts
    ]
    raws, _ = _open_all(X, wanted, requests, schema.id_names, context)
    pairs = zip(raws, schema.layouts, strict=True)
    source = side_by_side(
        [adapt(raw, layout, owner, context.report, may_lack) for raw, layout in pairs]
    )
    if not labelled:
        return Dataset(source, schema)
    holder, has_label = _holder_of_labels(raws, context)
    labels = decode_labels(holder, schema.text_labels, context) if holder else None
    weights = zero_where_unlabelled(_weights(raws), has_label, context)
    return Dataset(source, schema, labels, weights, has_label=has_label)


def _views(names: list[str] | None) -> str:
    return "no named views" if names is None else f"the views {listing(names)}"


def _open_all(
    X: Any,
    view_names: list[str] | None,
    requests: list[ReadRequest],
    id_names: list[str | None] | None,
    context: ReadContext,
) -> tuple[list[RawTable], list[str | None] | None]:
    """Each input as its request says, and the names of the views' `id` columns if several have one.

    The requests have yet to be given their files. `id_names` are those of training.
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
        raws = _open_each(inputs, requests, True, context)
        refuse_other_ids(inputs, trained, known, context)
        if any(trained):
            return raws, id_names
        names = [id_name(f, context) if isinstance(f, DataFile) else None for f in inputs.values()]
    return raws, names if sum(name is not None for name in names) > 1 else None


def _open_each(
    inputs: dict[str, Any], requests: list[ReadRequest], are_views: bool, context: ReadContext
) -> list[RawTable]:
    raws = []
    for (title, data), request in zip(inputs.items(), requests, strict=True):
        request = replace(request, is_view=are_views)
        unlabelled = replace(request, file=DataFile(title), labelled=False)
        if file := _as_file(data):
            raws.append(_open_path(replace(request, file=file), context, 1 / len(inputs)))
        elif is_arrow_dataset(data):
            raws.append(read_arrow_dataset(data, unlabelled, context, 1 / len(inputs)))
        elif is_frame(data):
            raws.append(read_frame(data, unlabelled, context))
        else:
            raws.append(_array(as_source(data), title))
    lengths = {title: raw.source.shape[0] for title, raw in zip(inputs, raws, strict=True)}
    if len(set(lengths.values())) > 1:
        counts = "; ".join(f"{title} has {length:,}" for title, length in lengths.items())
        raise ValueError(
            f"The views must have the same rows. {counts}. To join DataFrames on their index, pass "
            "oocmkl.Views(views)."
        )
    return raws


def _as_file(data: Any) -> DataFile | None:
    """The DataFile that a path, or a list of paths, stands for."""
    if isinstance(data, DataFile):
        return data
    if isinstance(data, str | os.PathLike) or is_list_of_paths(data):
        return DataFile(data)
    return None


def _open_path(request: ReadRequest, context: ReadContext, share: float) -> RawTable:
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


def _holder_of_labels(
    raws: list[RawTable], context: ReadContext
) -> tuple[RawTable | None, np.ndarray | None]:
    """The first input with labels, with stand-ins for those missing, and which rows have one.

    Other inputs that have labels must agree, or their rows differ.
    """
    holders = [raw for raw in raws if raw.labels is not None]
    if not holders:
        return None, None
    first = holders[0]
    assert first.labels is not None
    for other in holders[1:]:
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
    """Those of these rows, as text or numbers, and which of them are not missing."""
    assert raw.labels is not None
    values, names = raw.labels[span], label_names(raw)
    labels = np.array(names)[np.nan_to_num(values).astype(np.intp)] if names else values
    return labels, ~np.isnan(values)


def _weights(raws: list[RawTable]) -> np.ndarray | None:
    for raw in raws:
        if raw.weights is not None:
            refuse_missing(raw.weights, "weight", raw.title)
            return raw.weights
    return None
