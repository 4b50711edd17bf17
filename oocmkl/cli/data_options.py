"""The options that say where the data is and how to read it."""

import re
from pathlib import Path
from typing import Any

import click
from click import option

from oocmkl.cli.options import EXISTING, together


class _DataPath(click.Path):
    """A file or a folder that exists, a glob pattern, or "-" for standard input."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        is_pattern = re.search(r"[*?[]", str(value))
        return Path(value) if is_pattern else super().convert(value, param, ctx)


DATA_PATH = _DataPath(exists=True, allow_dash=True, path_type=Path)


def _data(required: bool) -> Any:
    """The argument DATA, whose value is None, one path or several."""

    def unpacked(_: click.Context, __: click.Parameter, paths: tuple[Path, ...]) -> Any:
        return paths if len(paths) > 1 else next(iter(paths), None)

    return click.argument("data", type=DATA_PATH, nargs=-1, required=required, callback=unpacked)


def _first_label(context: click.Context, _: click.Parameter, labels: tuple[str, ...]) -> str | None:
    """A table is read with one label. Further targets are read apart, as `more_labels`."""
    context.params["more_labels"] = labels[1:]
    return next(iter(labels), None)


reading = together(
    option(
        "--label",
        metavar="COLUMN",
        multiple=True,
        callback=_first_label,
        help="Name or position (0 is first). Default: the last. Repeat it for several targets.",
    ),
    option("--weight", metavar="COLUMN", help="The column of row weights."),
    option(
        "--id",
        metavar="COLUMN",
        multiple=True,
        help="Not a feature; predict copies it to its output. If it repeats, it is the --group. "
        "With views, one for each.",
    ),
    option("--ignore", metavar="COLUMN", multiple=True, help="Leave a column out. Repeatable."),
    option("--categorical", metavar="COLUMN", multiple=True, help="Read it as text. Repeatable."),
    option("--encoding", metavar="NAME", help="Of text that is not UTF-8, such as cp1252."),
    option(
        "--format",
        type=click.Choice(["csv", "libsvm", "parquet", "arff"]),
        help="Default: by content.",
    ),
    option("--header/--no-header", default=None, help="Whether the columns have a row of names."),
    option("--delimiter", metavar="CHARACTER", help="What lies between cells."),
    option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    option(
        "--missing", metavar="TEXT", multiple=True, help="How 'missing' is spelled. Repeatable."
    ),
    option("--zero-based/--one-based", default=None, help="Where LIBSVM indices start."),
    option(
        "--day-first/--month-first", default=None, help="The order in dates such as 04/05/2024."
    ),
    option(
        "--first-year", type=int, metavar="YEAR", help="The earliest that two digits stand for."
    ),
)

data = together(
    _data(required=False),
    option(
        "--view",
        metavar="NAME=FILE",
        multiple=True,
        help="In place of DATA: one of several files with the same rows. Repeatable. "
        "Columns are then written NAME/COLUMN.",
    ),
    reading,
)

labelled_data = together(
    data,
    option("--label-file", type=EXISTING, help="Labels as .npy, .zarr or one on each line."),
    option("--weight-file", type=EXISTING, help="Row weights, in the same forms."),
)

to_convert = together(_data(required=True), reading)
