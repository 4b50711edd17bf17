"""The options that say where the data is and how to read it."""

import click
from click import option

from oocmkl.cli.options import EXISTING, together

reading = together(
    option("--label", metavar="COLUMN", help="Name or position (0 is first). Default: the last."),
    option("--weight", metavar="COLUMN", help="The column of row weights."),
    option("--ignore", metavar="COLUMN", multiple=True, help="Leave a column out. Repeatable."),
    option("--categorical", metavar="COLUMN", multiple=True, help="Read it as text. Repeatable."),
    option("--encoding", metavar="NAME", help="Of text that is not UTF-8, such as cp1252."),
    option(
        "--format", type=click.Choice(["csv", "libsvm", "parquet"]), help="Default: by content."
    ),
    option("--header/--no-header", default=None, help="Whether the columns have a row of names."),
    option("--delimiter", metavar="CHARACTER", help="What lies between cells."),
    option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    option(
        "--missing", metavar="TEXT", multiple=True, help="How 'missing' is spelled. Repeatable."
    ),
    option("--zero-based/--one-based", default=None, help="Where LIBSVM indices start."),
)

data = together(
    click.argument("data", type=EXISTING, required=False),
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

to_convert = together(click.argument("data", type=EXISTING), reading)
