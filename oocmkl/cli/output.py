"""Reports on standard output, as text or JSON, and the check on a file to be written."""

import json
import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from oocmkl.cli.options import Options, specified
from oocmkl.cli.process import printable

# The items of a list that a text report spells out.
MOST_ITEMS = 30


def show(report: dict[str, Any], as_json: bool) -> None:
    """Print a report. In text, a list of dicts becomes a table below the other entries."""
    if as_json:
        click.echo(json.dumps(_json_safe(report), indent=2, default=str))
        return
    tables = {k: v for k, v in report.items() if isinstance(v, list) and v and type(v[0]) is dict}
    facts = {k: v for k, v in report.items() if k not in tables and v is not None}
    _columns([(_title(name), _cell(value)) for name, value in facts.items()])
    for rows in tables.values():
        click.echo()
        _columns([[*map(_title, rows[0])], *([*map(_cell, row.values())] for row in rows)])


def _json_safe(value: Any) -> Any:
    """The value with None for NaN and text for infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {name: _json_safe(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_json_safe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _title(name: str) -> str:
    return name.replace("_", " ")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(printable, value[:MOST_ITEMS])) + ", ..." * (len(value) > MOST_ITEMS)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return (
            "unknown"
            if math.isnan(value)
            else format(value, ".0f" if 1e4 <= abs(value) < 1e9 else ".4g")
        )
    return printable(value)


def _encodable(text: str) -> str:
    """Text that standard output can take, whatever its encoding."""
    encoding, times = getattr(sys.stdout, "encoding", None) or "utf-8", "\N{MULTIPLICATION SIGN}"
    if not times.encode(encoding, "ignore"):
        text = text.replace(times, "x")
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _columns(rows: Sequence[Sequence[str]]) -> None:
    rows = [[*map(_encodable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def partial_path(out: Path) -> Path:
    """Where an unfinished model goes in place of `out`."""
    return out.with_name(f"{out.name}.partial")


def check_writable(out: Path, options: Options) -> None:
    """Fail now, and not after the work, if `out` cannot be replaced or is one of the inputs."""
    if out.exists() and any(path.exists() and out.samefile(path) for path in _inputs(options)):
        raise ValueError(f"{out} is an input of this command. Write to another file.")
    if out.exists() and not out.is_file():
        raise ValueError(f"{out} is not a regular file. Write to another path.")
    try:
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise OSError(f"Cannot write {out}: {error.strerror}: {out.parent}") from None


def _inputs(options: Options) -> Iterator[Path]:
    """The files that a command reads, with those in a folder of parts or matched by a pattern."""
    from oocmkl.data.folders import files_at

    names = "model", "label_file", "weight_file", "kernel_file", "validation_label_file"
    yield from specified(options, *names).values()
    data = options.get("data") or ()
    named = [str(text) for text in (*options.get("view", ()), *options.get("validation", ()))]
    tables = [*named, *(text.partition("=")[2] for text in named if "=" in text)]
    for path in [*tables, *map(str, data if isinstance(data, tuple) else [data])]:
        yield Path(path)
        with suppress(ValueError, OSError):  # Reading it will say what is wrong.
            yield from files_at(path, report=lambda remark: None)
