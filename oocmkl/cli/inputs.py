"""From the options that name data to what the library takes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from oocmkl.cli.options import Options, given
from oocmkl.cli.process import note
from oocmkl.data import DataFile, open_training
from oocmkl.data.column import read_column
from oocmkl.data.job import Job
from oocmkl.runtime.context import open_context
from oocmkl.storage.arrays.matrices import open_matrix

COLUMN_OPTIONS = ("label", "weight", "ignore", "categorical")
TEXT_OPTIONS = ("encoding", "format", "header", "delimiter", "decimal", "missing", "zero_based")
# The bytes of memory for reading a file of labels or weights.
COLUMN_MEMORY = 16 << 20


@dataclass(frozen=True)
class Labelled:
    X: Any  # read once, for any number of fits
    y: np.ndarray
    weights: np.ndarray | None


def data_files(options: Options) -> Any:
    """A DataFile, or a dict of them by view."""
    columns, text = given(options, *COLUMN_OPTIONS), given(options, *TEXT_OPTIONS)
    if (options["data"] is None) == (not options.get("view")):
        raise click.UsageError("Give either DATA or --view NAME=FILE.")
    if options["data"] is not None:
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
            change: Options = {
                flag: (*getattr(views[name], flag), column) if repeatable else column
            }
            views[name] = replace(views[name], **change)
    return views


def stack_path(options: Options) -> Path:
    if options["data"] is None or given(options, "view", *COLUMN_OPTIONS):
        raise click.UsageError("A stack of kernels is one array, DATA, with no views or columns.")
    return options["data"]


def labels_and_weights(options: Options, n_rows: int, y: Any, weights: Any) -> tuple[Any, Any]:
    """Those that came with the data, unless files of their own take their place."""
    encoding = options["encoding"] or "utf-8"
    # A long column goes to a file without a name, which needs no folder of its own.
    job = Job(COLUMN_MEMORY, 1, lambda: Path(tempfile.gettempdir()), lambda: None, note)
    if options["label_file"]:
        y = read_column(options["label_file"], n_rows, encoding, job)
    if options["weight_file"]:
        weights = read_column(options["weight_file"], n_rows, encoding, job)
        if weights.dtype.kind not in "biuf":
            raise ValueError(f"{options['weight_file']} holds text, but weights are numbers.")
    if y is None:
        raise ValueError(
            "The data holds no labels. Give --label-file FILE or, with views, --label VIEW/COLUMN."
        )
    return y, weights


@contextmanager
def open_labelled(options: Options) -> Iterator[Labelled]:
    if options["precomputed"]:
        path = stack_path(options)
        yield Labelled(path, *labels_and_weights(options, open_matrix(path).shape[0], None, None))
        return
    files, workdir = data_files(options), options.get("workdir")
    with tempfile.TemporaryDirectory(prefix="oocmkl-", ignore_cleanup_errors=True) as scratch:
        # The context ends here, since the fit takes the workdir's lock; the rows must outlast it.
        with open_context(options["memory"], options["n_jobs"], workdir) as context:
            reading = context.reading()
            if workdir is None:
                reading["folder"] = lambda: Path(scratch)
            data = open_training(
                files, labelled=not options["label_file"], workdir=context.workdir, **reading
            )
        y, weights = labels_and_weights(options, data.source.shape[0], data.labels, data.weights)
        yield Labelled(replace(data, labels=None, weights=None), y, weights)
