"""Open what the user brings, for training or for prediction."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.data.calendar_features import WithCalendar, learn_calendar
from oocmkl.data.conversion import is_converted, read_file, stored
from oocmkl.data.datafile import DataFile
from oocmkl.data.encoded import SideBySide
from oocmkl.data.encoding import adapt, encode, first_text_places, learn, report_near_twins
from oocmkl.data.job import Job
from oocmkl.data.labels import decode_labels, label_names, refuse_missing
from oocmkl.data.missing_views import WithFlags
from oocmkl.data.parts import is_array_path, is_list_of_paths
from oocmkl.data.readers.frames import is_frame, read_frame
from oocmkl.data.schema import InputColumns, Schema, listing
from oocmkl.data.selection import Request
from oocmkl.data.table import Raw, Table
from oocmkl.data.views import Views, names_of_views, refuse_list_of_views, warn_if_indexes_differ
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
    # In training, for text labels: their places in `schema.text_labels`, as float64.
    label_codes: np.ndarray | None = None


def open_training(
    X: Any,
    *,
    labelled: bool,
    memory: int,
    threads: int,
    folder: Callable[[], Path],
    check: Callable[[], None],
    report: Callable[[str], None],
    calendar: bool = False,
    workdir: Workdir | None = None,
) -> Dataset:
    """Open X and learn its schema.

    With `labelled`, labels come from the file; they are None for an array or a DataFrame. A large
    file is converted into a row store under `folder()`, where a later call finds it. A Dataset is
    not read again, so that several fits can share one reading.

    With `calendar`, a date also gives its hour, weekday and day of the year as features. If
    `workdir` holds a job that version 0.1 began, text is encoded as it was then.
    """
    job = Job(memory, threads, folder, check, report)
    data = X if isinstance(X, Dataset) else _read_training(X, labelled, workdir, job)
    if not calendar or data.schema.format_version > 1:
        return data
    pairs = zip(_sources(data), data.schema.layouts, strict=True)
    layouts = [learn_calendar(source, layout, job) for source, layout in pairs]
    return _with_additions(data, replace(data.schema, layouts=layouts))


def _read_training(X: Any, labelled: bool, workdir: Workdir | None, job: Job) -> Dataset:
    view_names = names_of_views(X)
    earlier = _layouts_of_job(workdir, len(view_names or [X]))
    requests = [Request(_UNNAMED, labelled, text_places=first_text_places(e)) for e in earlier]
    raws = _open_all(X, view_names, requests, job)
    layouts = [learn(raw, job.report, before) for raw, before in zip(raws, earlier, strict=True)]
    source = _join([encode(*pair, job.report) for pair in zip(raws, layouts, strict=True)])
    holder = _holder_of_labels(raws, job) if labelled else None
    text_labels = label_names(holder) if holder else None
    if holder and text_labels:
        report_near_twins(text_labels, f"{holder.title}: the label column", job.report)
    return Dataset(
        source,
        Schema(layouts, view_names, text_labels),
        decode_labels(holder, None, job) if holder else None,
        _weights(raws),
        holder.labels if holder and text_labels else None,
    )


def _layouts_of_job(workdir: Workdir | None, count: int) -> Sequence[InputColumns | None]:
    """What the job in a workdir learned of each of `count` inputs, if it has that many."""
    saved = None if workdir is None else workdir.load()
    layouts = [] if saved is None else Schema.from_json(saved.header["schema"]).layouts
    return layouts if len(layouts) == count else [None] * count


def _sources(data: Dataset) -> Sequence[Source]:
    """The source of each layout."""
    return data.source.sources if isinstance(data.source, SideBySide) else [data.source]


def _with_additions(data: Dataset, schema: Schema) -> Dataset:
    """A data set as it was read, with the calendar features and the flags of `schema`."""
    pairs = zip(_sources(data), schema.layouts, strict=True)
    sources = [WithCalendar(rows, layout) if layout.calendar else rows for rows, layout in pairs]
    if schema.optional_views:
        return replace(data, source=WithFlags(sources, schema), schema=schema)
    return replace(data, source=_join(sources), schema=schema)


def with_optional_views(data: Dataset, views: list[list[int]], job: Job) -> Dataset:
    """Training rows with a flag for each of these groups of input columns."""
    schema = replace(data.schema, optional_views=views)
    (source := WithFlags(_sources(data), schema)).learn_stand_ins(job)
    return replace(data, source=source, schema=schema)


def open_prediction(
    X: Any,
    schema: Schema,
    *,
    labelled: bool,
    memory: int,
    threads: int,
    folder: Callable[[], Path],
    check: Callable[[], None],
    report: Callable[[str], None],
    owner: str = "the model",
) -> Dataset:
    """Open X and encode it as the training data was. Messages call the model `owner`."""
    if isinstance(X, Dataset) and X.schema == schema:
        return X
    plain = schema.as_read()
    if not (isinstance(X, Dataset) and X.schema == plain):
        X = _read_prediction(
            X, schema, labelled, owner, Job(memory, threads, folder, check, report)
        )
    return _with_additions(X, schema)


def _read_prediction(X: Any, schema: Schema, labelled: bool, owner: str, job: Job) -> Dataset:
    """Encoded by `schema.as_read()`."""
    may_lack, schema = bool(schema.optional_views), schema.as_read()
    given, wanted = names_of_views(X), schema.view_names
    if set(given or ()) != set(wanted or ()):
        raise ValueError(f"X has {_views(given)}, but {owner} is expecting {_views(wanted)}.")
    text_labels = schema.text_labels is not None
    requests = [Request(_UNNAMED, labelled, known, text_labels, owner) for known in schema.layouts]
    raws = _open_all(X, wanted, requests, job)
    pairs = zip(raws, schema.layouts, strict=True)
    source = _join([adapt(raw, layout, owner, job.report, may_lack) for raw, layout in pairs])
    if not labelled:
        return Dataset(source, schema)
    holder = _holder_of_labels(raws, job)
    labels = decode_labels(holder, schema.text_labels, job) if holder else None
    return Dataset(source, schema, labels, _weights(raws))


def _views(names: list[str] | None) -> str:
    return "no named views" if names is None else f"the views {listing(names)}"


def _open_all(X: Any, view_names: list[str] | None, requests: list[Request], job: Job) -> list[Raw]:
    """Each input, as its request says. The requests have yet to be given their files."""
    if view_names is None:
        refuse_list_of_views(X)
    inputs = {"X": X} if view_names is None else {f"View {name!r}": X[name] for name in view_names}
    raws = []
    for (title, data), request in zip(inputs.items(), requests, strict=True):
        request = replace(request, is_view=view_names is not None)
        if file := _as_file(data):
            raws.append(_open_path(replace(request, file=file), job, 1 / len(inputs)))
        elif is_frame(data):
            raws.append(
                read_frame(data, replace(request, file=DataFile(title), labelled=False), job)
            )
        else:
            raws.append(_array(as_source(data), title))
    lengths = {title: raw.source.shape[0] for title, raw in zip(inputs, raws, strict=True)}
    if len(set(lengths.values())) > 1:
        counts = "; ".join(f"{title} has {length:,}" for title, length in lengths.items())
        raise ValueError(
            f"The views must have the same rows. {counts}. To join DataFrames on their index, pass "
            "oocmkl.Views(views)."
        )
    if view_names is not None and not isinstance(X, Views):
        warn_if_indexes_differ(X)
    return raws


def _as_file(data: Any) -> DataFile | None:
    """The DataFile that a path, or a list of paths, stands for."""
    if isinstance(data, DataFile):
        return data
    if isinstance(data, str | os.PathLike) or is_list_of_paths(data):
        return DataFile(data)
    return None


def _open_path(request: Request, job: Job, share: float) -> Raw:
    file = request.file
    if not is_array_path(file.path):
        return read_file(request, job, share)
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


def _array(source: Source, title: str) -> Raw:
    return Raw(title, source, Table(source.shape[1]))


def _join(sources: list[Source]) -> Source:
    return sources[0] if len(sources) == 1 else SideBySide(sources)


def _holder_of_labels(raws: list[Raw], job: Job) -> Raw | None:
    """The first input with labels. Others that have them must agree, or their rows differ."""
    holders = [raw for raw in raws if raw.labels is not None]
    for other in holders[1:]:
        one, two = (decode_labels(raw, None, job) for raw in (holders[0], other))
        if np.any(one != two):
            raise ValueError(
                f"{holders[0].title} and {other.title} have different labels in row "
                f"{np.argmax(one != two) + 1}. Views must have the same rows in the same order."
            )
    return holders[0] if holders else None


def _weights(raws: list[Raw]) -> np.ndarray | None:
    for raw in raws:
        if raw.weights is not None:
            refuse_missing(raw.weights, "weight", raw.title)
            return raw.weights
    return None
