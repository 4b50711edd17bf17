"""From the options that name data to the library's `Input`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from oocmkl.cli.options import Options, specified
from oocmkl.data import DataFile, Dataset, Schema
from oocmkl.data.input import Input, open_held_out
from oocmkl.data.parts import is_pipe
from oocmkl.model_selection.samples import Labelled
from oocmkl.storage.arrays.matrices import open_matrix

COLUMN_OPTIONS = ("label", "weight", "id", "ignore", "categorical")
TEXT_OPTIONS = (
    *("encoding", "format", "header", "delimiter", "decimal", "missing", "zero_based"),
    *("day_first", "first_year"),
)


def input_of(options: Options, is_stack: bool = False, side_columns: tuple[str, ...] = ()) -> Input:
    """The data that the options name. With `is_stack`, DATA is a stack of kernels."""
    options = options | {"ignore": (*options["ignore"], *side_columns)}
    return Input(
        _stack_path(options) if is_stack else _tables(options),
        more_labels=options["more_labels"],
        side_columns=side_columns,
        **specified(options, "label_file", "weight_file", "encoding"),
    )


def labelled_input(
    options: Options, is_stack: bool = False, side_columns: tuple[str, ...] = ()
) -> Input:
    """The data of a command that reads labels. Further labels take a second pass over the table."""
    source = input_of(options, is_stack, side_columns)
    has_pipe = any(is_pipe(table.path) for table in source.tables.values())
    if source.more_labels and (source.label_file or has_pipe):
        raise click.UsageError("Several --label take a table file, and no pipe or --label-file.")
    return source


def with_files(options: Options, files: tuple[str, ...]) -> Options:
    """The same options for other rows: in the parts of one table, or as NAME=FILE for each view."""
    if options["view"]:
        return options | {"view": files}
    return options | {"data": Path(files[0]) if len(files) == 1 else tuple(map(Path, files))}


def labelled_rows(data: Dataset) -> Labelled:
    """A data set's rows, labels and weights, as separate arguments for an estimator."""
    y: Any = data.labels  # None for one class
    return Labelled(replace(data, labels=None, weights=None), y, data.weights)


def labelled_stack(source: Input, labelled: bool = True) -> Labelled:
    """A stack of kernels, which estimators take by its path, with its labels and weights."""
    n_rows = open_matrix(source.files).shape[0]
    y, weights = source.labels_and_weights(n_rows, labelled=labelled)
    return Labelled(source.files, y, weights)


@contextmanager
def held_out_rows(options: Options, schema: Schema | None) -> Iterator[Labelled]:
    """Labelled rows, encoded as in training. With no schema they are a stack of kernels."""
    if schema is None:
        yield labelled_stack(labelled_input(options, is_stack=True))
        return
    source = labelled_input(options)
    with open_held_out(source, schema, options["memory"], options["n_jobs"]) as data:
        yield labelled_rows(data)


def _stack_path(options: Options) -> Path:
    if not isinstance(options["data"], Path) or specified(options, "view", *COLUMN_OPTIONS):
        raise click.UsageError("A stack of kernels is one array, DATA, with no views or columns.")
    return options["data"]


def _tables(options: Options) -> DataFile | dict[str, DataFile]:
    options = options | {"ignore": (*options["ignore"], *options["more_labels"])}
    columns, text = specified(options, *COLUMN_OPTIONS), specified(options, *TEXT_OPTIONS)
    if (options["data"] is None) == (not options.get("view")):
        raise click.UsageError("Give either DATA or --view NAME=FILE.")
    if options["data"] is None:
        return _views(options["view"], columns, text)
    if "id" in columns:
        if len(columns["id"]) > 1:
            raise click.UsageError("A table has one --id. Give --ignore for other columns.")
        columns["id"] = columns["id"][0]
    return DataFile(options["data"], **columns, **text)


def _views(flags: tuple[str, ...], columns: Options, text: Options) -> dict[str, DataFile]:
    """A file for each NAME=FILE, with the `columns` that are written NAME/COLUMN."""
    views: dict[str, DataFile] = {}
    for view in flags:
        name, _, path = view.partition("=")
        if not name or not path or name in views or "/" in name:
            raise click.UsageError(f"--view takes NAME=FILE, with a new name each time: {view!r}.")
        views[name] = DataFile(path, **text)
    for flag, value in columns.items():
        repeatable = isinstance(value, tuple)
        for written in value if repeatable else [value]:
            name, _, column = written.partition("/")
            if name not in views or not column:
                raise click.UsageError(
                    f"With views, write --{flag} VIEW/COLUMN, where VIEW is one of {list(views)}."
                )
            earlier = getattr(views[name], flag)
            if flag == "id" and earlier is not None:
                raise click.UsageError(f"The view {name!r} has two --id. Give it one.")
            change: Options = {flag: (*earlier, column) if repeatable and flag != "id" else column}
            views[name] = replace(views[name], **change)
    return views
