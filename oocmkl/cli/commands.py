"""Every command and its help. Each imports its work late, so that --help needs only click."""

from pathlib import Path
from typing import Any

import click
from click import argument, option

from oocmkl import __version__
from oocmkl.cli import data_options
from oocmkl.cli import options as shared
from oocmkl.cli.options import EXISTING, FOLDER, NEW_FILE
from oocmkl.cli.process import Program


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="oocmkl")
def main() -> None:
    """Train SVMs that learn their kernel, on data of any size.

    \b
      oocmkl train train.csv --out model.mkl
      oocmkl evaluate model.mkl test.csv
      oocmkl predict model.mkl new.csv

    Exit codes: 0 done, 1 bad input or a fault of the system, 2 bad usage, 75 stopped early and
    can resume, 130 stopped early and cannot.
    """


@main.command()
@option("--out", "-o", type=NEW_FILE, required=True, help="Written once training has finished.")
@data_options.labelled_data
@shared.one_point
@shared.problem
@shared.calibrate
@shared.grouping
@option("--warm-start", type=EXISTING, metavar="MODEL", help="Start from this earlier model.")
@shared.validation
@shared.workdir
@shared.flag("checkpoint_every")
@option("--max-time", type=click.FloatRange(0), metavar="SECONDS", help="Stop after this long.")
@shared.running
@shared.as_json
def train(**options: Any) -> None:
    """Learn a model from DATA.

    DATA is CSV, TSV, ARFF, LIBSVM or Parquet, compressed or not, in one file or in parts; a .npy or
    .zarr array; or a folder from `oocmkl convert`. Text columns, missing values and scaling need no
    preparation.

    \b
      oocmkl train sales.csv --label sold --out sales.mkl
      oocmkl train sales.csv -k auto -C auto --calibrate --out sales.mkl
      oocmkl train visits.csv --group patient --calibrate --out visits.mkl
      oocmkl train rows.svm -k rbf -k polynomial:degree=3 -p 1 -C 10 --out rows.mkl
      oocmkl train large.parquet -k binned --out large.mkl
      oocmkl train big.csv.gz --memory 1GiB --workdir run --out big.mkl
    """
    from oocmkl.cli import training

    training.train(options)


@main.command()
@argument("model", type=EXISTING)
@option(
    "--output",
    type=click.Choice(["label", "decision", "probability", "bins"]),
    default="label",
    help="Default: label. Probabilities need a model trained with --calibrate. bins is the row's "
    "place in each binned kernel's coefficients, or -1.",
)
@option("--out", "-o", type=NEW_FILE, help="Write a file, such as p.csv, p.parquet or p.npy.")
@data_options.data
@shared.kernels_again
@shared.resources
@option("--json", "as_json", is_flag=True, help="Print one JSON value on each line.")
def predict(**options: Any) -> None:
    """Print one prediction for each row of DATA.

    Where there is a number for each class, they are tab-separated, in the order of the classes
    that `oocmkl inspect` shows.
    """
    from oocmkl.cli import predicting

    predicting.predict(options)


@main.command()
@argument("model", type=EXISTING)
@data_options.labelled_data
@shared.kernels_again
@shared.resources
@shared.as_json
def evaluate(**options: Any) -> None:
    """Score MODEL on the labelled rows of DATA."""
    from oocmkl.cli import predicting

    predicting.evaluate(options)


@main.command("cross-validate")
@shared.folds
@data_options.labelled_data
@shared.many_points
@shared.problem
@shared.workdir
@shared.running
@shared.as_json
def cross_validate(**options: Any) -> None:
    """Score settings on held-out parts of DATA.

    \b
      oocmkl cross-validate sales.csv -C 1,10,100 -p 1,2
      oocmkl cross-validate visits.csv --group patient
      oocmkl cross-validate sales.csv --time day --holdout 0.2
    """
    from oocmkl.cli import validating

    validating.cross_validate(options)


@main.command()
@argument("model", type=EXISTING)
@shared.by_view
@option("--top", type=click.IntRange(1), help="Weights to show. Default: 10, or all in JSON.")
@shared.kernels_again
@shared.as_json
def inspect(**options: Any) -> None:
    """Show a model's settings, duality gap and kernel weights."""
    from oocmkl.cli import inspecting

    inspecting.inspect(options)


@main.command()
@argument("model", type=EXISTING)
@data_options.labelled_data
@shared.importance
@shared.as_json
def importance(**options: Any) -> None:
    """Measure the score that is lost without each view.

    Given the training rows, or --method drop, it holds rows out itself and fits again.
    Low and high bound a 95% interval.
    """
    from oocmkl.cli import inspecting

    inspecting.importance(options)


@main.command()
@argument("model", type=EXISTING)
@option("--row", type=click.IntRange(0), multiple=True, default=[0], help="From 0. Repeatable.")
@shared.contributions_by
@data_options.data
@shared.kernels_again
@shared.resources
@shared.as_json
def contributions(**options: Any) -> None:
    """Show each view's part of a row's decision value."""
    from oocmkl.cli import inspecting

    inspecting.contributions(options)


@main.command("kernel-matrix")
@argument("model", type=EXISTING)
@option("--out", "-o", type=NEW_FILE, required=True, help="The .npy file to write.")
@option(
    "--against",
    metavar="FILE",
    multiple=True,
    help="The rows of the other side. With views, NAME=FILE for each. Default: DATA.",
)
@shared.task
@data_options.data
@shared.kernels_again
@shared.resources
def kernel_matrix(**options: Any) -> None:
    """Write the learned kernel between the rows of DATA."""
    from oocmkl.cli import inspecting

    inspecting.kernel_matrix(options)


@main.command()
@data_options.labelled_data
@shared.one_point
@shared.problem
@shared.calibrate
@shared.grouping
@shared.workdir
@shared.as_json
def plan(**options: Any) -> None:
    """Show the memory, disk and time that training needs."""
    from oocmkl.cli import training

    training.plan(options)


@main.command()
@argument("workdir", type=EXISTING)
@option("--export", "out", type=NEW_FILE, help="Write the last checkpoint as a model file.")
@shared.kernels_again
@shared.as_json
def status(**options: Any) -> None:
    """Show a running or stopped job, or export its model."""
    from oocmkl.cli import jobs

    jobs.status(options)


@main.command()
@option("--out", "-o", type=FOLDER, required=True, help="The folder to write, such as rows.zarr.")
@option("--unlabelled", is_flag=True, help="The file has no labels.")
@data_options.to_convert
@shared.resources
@shared.quiet
@shared.as_json
def convert(**options: Any) -> None:
    """Parse a file once, into a row store for many jobs.

    After an interruption, the same command goes on from where it was.
    """
    from oocmkl.cli import jobs

    jobs.convert(options)


@main.command()
@shared.as_json
def demo(as_json: bool) -> None:
    """Train and score a model on bundled real data."""
    from oocmkl.cli import training

    training.demo(as_json)


@main.group()
def plot() -> None:
    """Draw weights, importance, contributions, convergence or a path."""


picture = option("--out", "-o", type=NEW_FILE, required=True, help="A .png, .svg or .pdf file.")


@plot.command()
@argument("model", type=EXISTING)
@picture
@shared.by_view
@shared.kernels_again
def weights(out: Path, **options: Any) -> None:
    """Each kernel's share of the weight."""
    from oocmkl.cli import pictures

    pictures.weights(out, options)


@plot.command("importance")
@argument("model", type=EXISTING)
@picture
@data_options.labelled_data
@shared.importance
def plot_importance(out: Path, **options: Any) -> None:
    """The score that is lost without each view."""
    from oocmkl.cli import pictures

    pictures.importance(out, options)


@plot.command("contributions")
@argument("model", type=EXISTING)
@picture
@option("--row", type=click.IntRange(0), default=0, help="From 0, the default.")
@shared.contributions_by
@shared.task
@data_options.data
@shared.kernels_again
@shared.resources
def plot_contributions(out: Path, **options: Any) -> None:
    """Each view's part of one row's decision value."""
    from oocmkl.cli import pictures

    pictures.contributions(out, options)


@plot.command()
@argument("model", type=EXISTING)
@picture
@shared.kernels_again
def convergence(out: Path, **options: Any) -> None:
    """The duality gap and the support vectors against time."""
    from oocmkl.cli import pictures

    pictures.convergence(out, options)


@plot.command()
@picture
@shared.by_view
@data_options.labelled_data
@option("-C", "--C", "C", type=float, help="The cost of errors.")
@option(
    "-p",
    "--p",
    "norms",
    type=shared.numbers,
    metavar="LIST",
    default="1,1.1,1.33,1.5,2,4",
    show_default=True,
)
@shared.problem
@shared.workdir
@shared.running
def path(out: Path, **options: Any) -> None:
    """Train on DATA for each p, and draw how the weights move."""
    from oocmkl.cli import pictures

    pictures.path(out, options)
