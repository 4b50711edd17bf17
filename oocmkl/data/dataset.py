"""Open what the user brings, for training or for prediction."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from oocmkl.data.additions import WithAdditions
from oocmkl.data.calendar_features import learn_calendar
from oocmkl.data.datafile import DataFile
from oocmkl.data.encoded import Change, Encoded, SideBySide, side_by_side
from oocmkl.data.encoding import (
    adapt,
    encode,
    gap_remarks,
    layout_remarks,
    learn_layout,
    no_features,
    report_near_twins,
)
from oocmkl.data.labels import decode_labels, label_names
from oocmkl.data.left_out import weighted_table, zero_where_unlabelled
from oocmkl.data.messages import Deferred, listing
from oocmkl.data.missing_views import WithFlags
from oocmkl.data.opening import open_inputs, table_with_labels, weights_in
from oocmkl.data.preparation import Unprepared, prepared
from oocmkl.data.read_context import ReadContext
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import Schema
from oocmkl.data.table import MOST_VALUES, RawTable, TableSummary
from oocmkl.data.views import names_of_views
from oocmkl.migrations.reading import ReadingRules
from oocmkl.storage.arrays.sources import Source
from oocmkl.storage.checkpoint import Workdir

_UNNAMED = DataFile("X")


@dataclass(frozen=True)
class Dataset:
    """Encoded rows and their schema, with the labels and weights that came with them.

    The labels and weights of a converted file are mapped from disk, unless they are few.
    """

    source: Source
    schema: Schema
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    # None if every row has a label. A row without one has a placeholder label, and the weight 0.
    has_label: np.ndarray | None = None
    # Columns that were read apart and are no features, such as groups or times for folds.
    side_columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    # Set by `with_rows`, after which `source` no longer shows where its columns came from.
    open_columns: Callable[[], Source] | None = None
    # What the reader has to say only to a user of `source`, and only to a user of `columns`.
    about_encoding: Deferred = field(default_factory=Deferred)
    about_columns: Deferred = field(default_factory=Deferred)
    # The training table of each view, until `with_prepared_columns` has used them.
    unprepared: Sequence[Unprepared] = ()

    def report_encoding(self) -> None:
        """Call this before using `source`. It says once how the rows are encoded.

        It raises if they cannot be, as when every column is left out.
        """
        self.about_encoding.deliver()

    @cached_property
    def columns(self) -> Source:
        """The rows by input columns, before one-hot encoding, filling, calendars and flags.

        A missing cell is NaN, and a date is in seconds since 1970. Text is its `value_hash`, a
        whole number below 2**32, even if it is rare or was unseen in training.
        `schema.input_kinds` says which column holds what. An array is its own columns. A block
        may be a view of the stored rows, and must not be written to.
        """
        self.about_columns.deliver()
        return self.open_columns() if self.open_columns else _input_columns(self.source)

    def with_rows(self, change: Change) -> "Dataset":
        """A copy with `change` applied to `source`, and to `columns` if those are asked for.

        Labels and weights stay as they are.
        """
        open_columns = partial(_changed_columns, self, change)
        return replace(self, source=change(self.source), open_columns=open_columns, unprepared=())

    def row_weights(self, weights: Any) -> Any:
        """The user's weights if there are any, or else the table's. A row with no label gets 0."""
        if weights is None:
            return self.weights
        return weights if self.labels is None else zero_where_unlabelled(weights, self.has_label)


def _changed_columns(data: Dataset, change: Change) -> Source:
    return change(data.columns)


def _input_columns(source: Source) -> Source:
    """The input columns under the wrappers that encode a source."""
    if isinstance(source, SideBySide | WithFlags):
        return side_by_side([_input_columns(view) for view in source.sources])
    if isinstance(source, WithAdditions):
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
    file is converted into a row store under `context.folder()`, where a later call finds it. A
    Dataset is not read again, so that several fits can share one reading.

    With `calendar`, a date also gives its hour, weekday and day of the year as features. If
    `workdir` holds a stopped job, X is read by the rules that the job began with.

    Rows of weight 0 play no part in the schema. `weights`, or a function from the number of rows to
    them, take the place of the table's own for that.
    """
    data = X if isinstance(X, Dataset) else _read_training(X, labelled, workdir, weights, context)
    return with_calendar(data, context) if calendar and data.schema.format_version == 1 else data


def with_calendar(data: Dataset, context: ReadContext) -> Dataset:
    """Training rows in which each date also gives its hour, weekday and day of the year."""
    pairs = zip(_sources(data), data.schema.layouts, strict=True)
    context = replace(context, report=data.about_encoding.report)
    layouts = [learn_calendar(source, layout, context) for source, layout in pairs]
    return _with_additions(data, replace(data.schema, layouts=layouts))


def with_prepared_columns(
    data: Dataset,
    context: ReadContext,
    fixed: Collection[int] = (),
    named: Collection[int] = (),
    most_unseen: float = 1.0,
) -> Dataset:
    """Training rows with calendars, flags of gaps and hashes of text, and without row numbers.

    `fixed` and `named` are input columns; they and `most_unseen` are as for `prepared`. Rows
    that have been prepared or changed since they were read come back as they are.
    """
    if not data.unprepared or data.schema.optional_views:
        return data
    layouts, first = [], 0
    withdrawn: list[str] = []
    remarks: list[str] = []
    context = replace(context, report=remarks.append)
    for table, source, before in zip(
        data.unprepared, _sources(data), data.schema.layouts, strict=True
    ):
        fixed_here, named_here = ({c - first for c in columns} for columns in (fixed, named))
        layout = learn_calendar(source, before, context, fixed_here)
        layout = prepared(table, layout, fixed_here, named_here, most_unseen, context)
        if layout.is_prepared and (missing := table.raw.table.missing) is not None:
            title = table.raw.title
            withdrawn.append(no_features(title))
            for each, messages in (before, withdrawn), (layout, remarks):
                messages += layout_remarks(title, each, table.weighted)
                messages += gap_remarks(title, each, missing)
        layouts.append(layout)
        first += layout.count
    data = replace(data, about_encoding=data.about_encoding.revised(withdrawn, remarks))
    return _with_additions(replace(data, unprepared=()), replace(data.schema, layouts=layouts))


def _read_training(
    X: Any, labelled: bool, workdir: Workdir | None, weights: Any, context: ReadContext
) -> Dataset:
    view_names = names_of_views(X)
    requests = training_requests(labelled, workdir, len(view_names or [X]))
    tables, id_names = open_inputs(X, view_names, requests, None, context)
    label_table, has_label = table_with_labels(tables, context) if labelled else (None, None)
    table_weights = zero_where_unlabelled(weights_in(tables), has_label, context)
    weights = weights(tables[0].source.shape[0]) if callable(weights) else weights
    weights = (
        table_weights if weights is None else zero_where_unlabelled(weights, has_label, context)
    )
    summaries = [weighted_table(raw, weights, context) for raw in tables]
    data = learn_dataset(tables, summaries, requests, label_table, context)
    schema = replace(data.schema, view_names=view_names, id_names=id_names)
    return replace(data, schema=schema, weights=table_weights, has_label=has_label)


def learn_dataset(
    tables: Sequence[RawTable],
    summaries: Sequence[TableSummary],
    requests: Sequence[ReadRequest],
    label_table: RawTable | None,
    context: ReadContext,
) -> Dataset:
    """Learn how to encode opened tables, and return their encoded rows and decoded labels.

    For each table, `summaries` describes the rows whose weight is not 0, and `requests` come from
    `training_requests`. `label_table` is the table with the labels. No row of features is read.
    """
    deferred = Deferred(context.report)
    layouts = [
        learn_layout(raw, summary, request.rules, deferred)
        for raw, request, summary in zip(tables, requests, summaries, strict=True)
    ]
    sources = [
        encode(*pair, context.report, deferred) for pair in zip(tables, layouts, strict=True)
    ]
    data = _unlabelled(tables, sources, Schema(layouts), deferred, context)
    bare = [RawTable(raw.title, raw.source, raw.table) for raw in tables]
    data = replace(data, unprepared=list(map(Unprepared, bare, summaries)))
    if label_table is None:
        return data
    if text_labels := label_names(label_table):
        report_near_twins(text_labels, f"{label_table.title}: the label column", context.report)
    labels = decode_labels(label_table, None, context)
    return replace(data, schema=Schema(layouts, text_labels=text_labels), labels=labels)


def _unlabelled(
    tables: Sequence[RawTable],
    sources: Sequence[Source],
    schema: Schema,
    about_encoding: Deferred,
    context: ReadContext,
) -> Dataset:
    """The dataset of these tables, whose encoded rows are `sources`."""
    about_columns = Deferred(context.report)
    for raw in tables:
        if raw.table.lacks_hashes:
            about_columns.report(
                f"{raw.title} was converted by an earlier release, so a text column's values "
                f"after its first {MOST_VALUES:,} count as one. Convert the file again to keep "
                "them apart."
            )
    return Dataset(
        side_by_side(sources), schema, about_encoding=about_encoding, about_columns=about_columns
    )


def training_requests(labelled: bool, workdir: Workdir | None, count: int) -> list[ReadRequest]:
    """A request for each of `count` inputs, with the rules of any such job in `workdir`."""
    request, saved = ReadRequest(_UNNAMED, labelled), None if workdir is None else workdir.load()
    resumed = [] if saved is None else ReadingRules.of_job(saved.header["schema"])
    if len(resumed) != count:
        return [request] * count
    return [replace(request, earlier=rules) for rules in resumed]


def _sources(data: Dataset) -> Sequence[Source]:
    """The encoded source of each view."""
    return data.source.sources if isinstance(data.source, SideBySide) else [data.source]


def _with_additions(data: Dataset, schema: Schema) -> Dataset:
    """A dataset as it was read, plus the additions and missing-view flags of `schema`."""
    sources = []
    for rows, layout in zip(_sources(data), schema.layouts, strict=True):
        rows = rows.encoded if isinstance(rows, WithAdditions) else rows
        sources.append(WithAdditions(rows, layout) if layout.has_additions else rows)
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
    if not (isinstance(X, Dataset) and _can_become(X, schema)):
        X = _read_prediction(X, schema, labelled, owner, context)
    return _with_additions(X, schema)


def _can_become(data: Dataset, schema: Schema) -> bool:
    """Whether the rows were read as `schema` says, and can still be given its additions."""
    if data.open_columns is None and not data.schema.optional_views:
        return data.schema.as_read().encodes_like(schema.as_read())
    return data.schema.encodes_like(schema.as_read())


def _read_prediction(
    X: Any, schema: Schema, labelled: bool, owner: str, context: ReadContext
) -> Dataset:
    """Open X and encode it by `schema.as_read()`, which has no additions or flags."""
    may_lack_views, layouts, schema = bool(schema.optional_views), schema.layouts, schema.as_read()
    view_names, trained_names = names_of_views(X), schema.view_names
    if set(view_names or ()) != set(trained_names or ()):
        raise ValueError(
            f"X has {_describe_views(view_names)}, but {owner} is expecting "
            f"{_describe_views(trained_names)}."
        )
    text_labels = schema.text_labels is not None
    requests = [
        ReadRequest(_UNNAMED, labelled, known, text_labels, owner) for known in schema.layouts
    ]
    tables, _ = open_inputs(X, trained_names, requests, schema.id_names, context)
    pairs = zip(tables, layouts, strict=True)
    deferred = Deferred(context.report)
    sources = [adapt(*pair, owner, context.report, deferred, may_lack_views) for pair in pairs]
    data = _unlabelled(tables, sources, schema, deferred, context)
    if not labelled:
        return data
    label_table, has_label = table_with_labels(tables, context)
    labels = decode_labels(label_table, schema.text_labels, context) if label_table else None
    weights = zero_where_unlabelled(weights_in(tables), has_label, context)
    return replace(data, labels=labels, weights=weights, has_label=has_label)


def _describe_views(names: list[str] | None) -> str:
    return "no named views" if names is None else f"the views {listing(names)}"
