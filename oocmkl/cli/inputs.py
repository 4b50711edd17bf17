"""From the options that name data to what the library takes."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from oocmkl.cli.options import Options, given
from oocmkl.cli.process import note
from oocmkl.context import holding, open_context
from oocmkl.data import DataFile, open_training
from oocmkl.data.column import read_column, read_labels, table_column
from oocmkl.data.left_out import zero_where_unlabelled
from oocmkl.data.parts import copy_of_pipe, is_pipe
from oocmkl.data.read_context import ReadContext
from oocmkl.data.remote import open_remote
from oocmkl.storage.arrays.matrices import open_matrix
from oocmkl.storage.scratch import ScratchFolder

COLUMN_OPTIONS = ("label", "weight", "id", "ignore", "categorical")
TEXT_OPTIONS = (
    *("encoding", "format", "header", "delimiter", "decimal", "missing", "zero_based"),
    *("day_first", "first_year"),
)
# The bytes of memory that are planned with when one column is read beside the data.
COLUMN_MEMORY = 64 << 20


@dataclass(frozen=True)
class Labelled:
    X: Any  # read once, for any number of fits
    y: Any  # None for one class
    weights: np.ndarray | None
    aside: dict[str, np.ndarray] = field(default_factory=dict)  # columns that are no features


def side_job(folder: Callable[[], Path]) -> ReadContext:
    """For reading one column beside the data."""
    return ReadContext(COLUMN_MEMORY, 1, folder, lambda: None, note)


def data_files(options: Options) -> Any:
    """A DataFile, or a dict of them by view."""
    options = options | {"ignore": (*options["ignore"], *options["more_labels"])}
    columns, text = given(options, *COLUMN_OPTIONS), given(options, *TEXT_OPTIONS)
    if (options["data"] is None) == (not options.get("view")):
        raise click.UsageError("Give either DATA or --view NAME=FILE.")
    if options["data"] is not None:
        if "id" in columns:
            if len(columns["id"]) > 1:
                raise click.UsageError("A table has one --id. Give --ignore for other columns.")
            columns["id"] = columns["id"][0]
        return DataFile(options["data"], **columns, **text)
    views: dict[str, DataFile] = {}
    for view in options["view"]:
        name, _, path = view.partition("=")
        if not name or not path or name in views or "/" in name:
            raise click.UsageError(f"--view takes NAME=FILE, with a new name each time: {view!r}.")
        views[name] = DataFile(path, **text)
    for flag, value in columns.items():
        repeatable = isinstance(value, tuple)
        for each in value if repeatable else [value]:
            name, _, column = each.partition("/")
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


def stack_path(options: Options) -> Path:
    if not isinstance(options["data"], Path) or given(options, "view", *COLUMN_OPTIONS):
        raise click.UsageError("A stack of kernels is one array, DATA, with no views or columns.")
    return options["data"]


def _temporary_job() -> ReadContext:
    """A long column goes to a file without a name, which needs no folder of its own."""
    return side_job(lambda: Path(tempfile.gettempdir()))


class SideFiles(NamedTuple):
    """What a label file and a weight file hold."""

    labels: np.ndarray | None
    has_label: np.ndarray | None
    weights: np.ndarray | None

    @classmethod
    def read(cls, options: Options, n_rows: int) -> "SideFiles":
        encoding, job = options["encoding"] or "utf-8", _temporary_job()
        labels = has_label = weights = None
        if options["label_file"]:
            labels, has_label = read_labels(options["label_file"], n_rows, encoding, job)
        if options["weight_file"]:
            weights = read_column(options["weight_file"], n_rows, encoding, job)
            if weights.dtype.kind not in "biuf":
                raise ValueError(f"{options['weight_file']} holds text, but weights are numbers.")
        return cls(labels, has_label, weights)

    def row_weights(self, of_table: Any = None) -> Any:
        weights = of_table if self.weights is None else self.weights
        return zero_where_unlabelled(weights, self.has_label, _temporary_job())


def labels_and_weights(
    options: Options, n_rows: int, y: Any, weights: Any, side: SideFiles | None = None
) -> tuple[Any, Any]:
    """Those that came with the data, unless files of their own take their place."""
    side = side or SideFiles.read(options, n_rows)
    if side.labels is not None:
        y = side.labels
    elif side.weights is not None and weights is not None and options["weight"] is None:
        # A table gives the weight 0 to its rows without a label.
        side = side._replace(has_label=np.asarray(weights) > 0)
    if options["more_labels"]:
        y = _with_more_labels(y, options, _temporary_job())
    if y is None and not is_one_class(options):
        raise ValueError(
            "The data holds no labels. Give --label-file FILE or, with views, --label VIEW/COLUMN."
        )
    return y, side.row_weights(weights)


def _with_more_labels(y: np.ndarray, options: Options, job: ReadContext) -> np.ndarray:
    files = data_files(options)
    each = files.values() if isinstance(files, dict) else [files]
    if options["label_file"] or any(is_pipe(file.path) for file in each):
        raise click.UsageError("Several --label take a table file, and no pipe or --label-file.")
    columns = [y, *(_column(files, name, job) for name in options["more_labels"])]
    for name, column in zip((options["label"], *options["more_labels"]), columns, strict=True):
        if column.dtype.kind not in "biuf":
            raise ValueError(f"Several labels are for regression, but {name!r} holds text.")
    return np.column_stack(columns).astype(float)


def is_one_class(options: Options) -> bool:
    return options.get("task") == "one-class" or options.get("nu") is not None


@contextmanager
def readable_twice(files: Any, job: ReadContext) -> Iterator[Any]:
    """What `data_files` gave, with a copy in place of each pipe."""
    with ExitStack() as stack:

        def kept(file: DataFile) -> DataFile:
            return stack.enter_context(copy_of_pipe(file, job)) if is_pipe(file.path) else file

        is_views = isinstance(files, dict)
        yield {name: kept(file) for name, file in files.items()} if is_views else kept(files)


@contextmanager
def open_labelled(options: Options, aside: Sequence[str] = ()) -> Iterator[Labelled]:
    """The training data. The columns `aside` are read apart, and are no features."""
    options = options | {"ignore": (*options["ignore"], *aside)}
    if options["precomputed"]:
        path = stack_path(options)
        yield Labelled(path, *labels_and_weights(options, open_matrix(path).shape[0], None, None))
        return
    files, workdir = data_files(options), options.get("workdir")
    with holding(workdir), ScratchFolder() as scratch:
        # The fit opens a context of its own. The workdir's lock and the rows outlast this one.
        with open_context(options["memory"], options["n_jobs"], workdir) as context:
            reading = ReadContext.of(context)
            if workdir is None:
                reading = replace(reading, folder=scratch)
            job = reading
            if aside:
                files = context.stack.enter_context(readable_twice(files, job))
            columns = {column: _column(files, column, job) for column in aside}
            labelled = not (options["label_file"] or is_one_class(options))
            if not aside and _is_one_fit_on_centers(options):
                files = open_remote(files, labelled, context.workdir, job)
            side = cache(partial(SideFiles.read, options))  # once the rows are counted
            data = open_training(
                files,
                labelled=labelled,
                workdir=context.workdir,
                context=reading,
                weights=lambda n_rows: side(n_rows).row_weights(),
            )
        n_rows = data.source.shape[0]
        y, weights = labels_and_weights(options, n_rows, data.labels, data.weights, side(n_rows))
        yield Labelled(replace(data, labels=None, weights=None), y, weights, columns)


def _is_one_fit_on_centers(options: Options) -> bool:
    """Only that reads its rows on a cluster's workers. A search reads them here, many times."""
    is_train = "checkpoint_every" in options
    searches = options.get("calibrate") or "auto" in (options.get("C"), *options.get("kernel", ()))
    return bool(is_train and options.get("n_centers") and not searches)


def _column(files: Any, column: str, job: ReadContext) -> np.ndarray:
    if isinstance(files, DataFile):
        return table_column(files, column, job)
    view, _, name = column.partition("/")
    return table_column(files[view], name, job)
