"""The commands for long jobs: status and convert."""

import sys
import time
from pathlib import Path

import click

from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable, partial_path, show
from oocmkl.cli.process import CAN_RESUME, note, resumable_if
from oocmkl.storage.checkpoint import read_status

# Seconds between two lines of a conversion in a log.
LINE_SECONDS = 10.0


def status(options: Options) -> None:
    report = read_status(options["workdir"])
    if report.get("state", "running") == "running" and not report["running"]:
        report["state"] = "stopped"  # It had no chance to say why.
    report.setdefault("state", "preparing")
    if (out := options["out"]) is not None:
        report["model"] = str(written := _export(out, options))
    show(report, options["as_json"])
    if out is not None and written != out:
        note(f"The job is unfinished, and {out} holds a finished model. See {written}.")
        raise click.exceptions.Exit(CAN_RESUME)


def _export(out: Path, options: Options) -> Path:
    """Save the job's model, but never an unfinished one over a finished one."""
    from oocmkl.cli.models import load_model
    from oocmkl.estimators.operations import holds_finished_model, is_finished

    check_writable(out, options)
    estimator = load_model(options, "workdir")
    if not is_finished(estimator) and holds_finished_model(out):
        check_writable(out := partial_path(out), options)
    estimator.save(out)
    return out


def convert(options: Options) -> None:
    if options["more_labels"]:
        raise ValueError("A row store holds one label. Train on the table, or with --label-file.")
    from tqdm import tqdm

    from oocmkl import data
    from oocmkl.cli.inputs import data_files
    from oocmkl.storage.rows.store import RowStore

    hidden = options["quiet"] or not sys.stderr.isatty()
    with resumable_if(True), tqdm(unit=" rows", unit_scale=True, disable=hidden) as bar:
        logged = time.monotonic()

        def progress(rows: int) -> None:
            nonlocal logged
            bar.update(rows - bar.n)
            if hidden and not options["quiet"] and time.monotonic() - logged >= LINE_SECONDS:
                note(f"{rows:,} rows")
                logged = time.monotonic()

        out = data.convert(
            data_files(options),
            options["out"],
            labelled=not options["unlabelled"],
            memory=options["memory"],
            n_jobs=options["n_jobs"],
            progress=progress,
            report=note,
        )
    rows, columns = RowStore(out).shape
    show({"store": str(out), "rows": rows, "features": columns}, options["as_json"])
