"""The commands for long jobs: status and convert."""

from pathlib import Path

import click

from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable, partial_path, show
from oocmkl.cli.process import CAN_RESUME, note, resumable_if
from oocmkl.storage.checkpoint import read_status

CONVERSION_BAR = "{n_fmt}{unit} [{elapsed}, {rate_fmt}]"


def status(options: Options) -> None:
    report = read_status(options["workdir"])
    if report.get("state", "running") == "running" and not report["running"]:
        report["state"] = "stopped"  # It had no chance to say why.
    report.setdefault("state", "preparing")
    if (out := options["out"]) is not None:
        report["model"] = str(written := _export(out, options))
    if "searching" in report and not options["as_json"]:
        report = _in_terms_of_bins(report)
    show(report, options["as_json"])
    if out is not None and written != out:
        note(f"The job is unfinished, and {out} holds a finished model. See {written}.")
        raise click.exceptions.Exit(CAN_RESUME)


def _in_terms_of_bins(report: dict) -> dict:
    """The status of a job on binned kernels, without the counts that mean nothing for it."""
    of_solve = ["support_vectors", "svm_solves", "sweep", "swept"]
    hidden = ["working_sets", *(of_solve if report["searching"] else [])]
    names = {"support_vectors": "bins", "sweep": "passes"}
    return {names.get(key, key): value for key, value in report.items() if key not in hidden}


def _export(out: Path, options: Options) -> Path:
    """Save the job's model, but never an unfinished one over a finished one."""
    from oocmkl.cli.models import load_model

    check_writable(out, options)
    estimator = load_model(options, "workdir")
    if not estimator.is_finished and _holds_finished_model(out):
        check_writable(out := partial_path(out), options)
    estimator.save(out)
    return out


def _holds_finished_model(path: Path) -> bool:
    from oocmkl.model import file
    from oocmkl.model.outcome import ENDINGS
    from oocmkl.storage.archive import read_archive

    try:
        header = read_archive(path, file.KIND, file.VERSION, in_place=True).header
    except (OSError, ValueError):  # The file is absent, or is no model.
        return False
    return header["reason"] in ENDINGS


def convert(options: Options) -> None:
    if options["more_labels"]:
        raise ValueError("A row store holds one label. Train on the table, or with --label-file.")
    from oocmkl import data
    from oocmkl.cli.inputs import input_of
    from oocmkl.runtime.display import Display
    from oocmkl.storage.rows.store import RowStore

    display = Display(
        not options["quiet"],
        first_and_last=False,
        bar_format=CONVERSION_BAR,
        unit=" rows",
        unit_scale=True,
    )
    with resumable_if(True), display:
        out = data.convert(
            input_of(options).tables[""],
            options["out"],
            labelled=not options["unlabelled"],
            memory=options["memory"],
            n_jobs=options["n_jobs"],
            progress=lambda rows: display.update(f"{rows:,} rows", rows),
            report=note,
        )
    rows, columns = RowStore(out).shape
    show({"store": str(out), "rows": rows, "features": columns}, options["as_json"])
