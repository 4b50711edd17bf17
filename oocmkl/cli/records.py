"""Predictions as lines: plain text, JSON, or CSV that a spreadsheet opens safely."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from oocmkl.cli.process import printable

# One row's prediction: a label, a number, or a number for each class.
Prediction = Any
# From predictions, and their rows' identifiers if those are wanted, to text.
Writer = Callable[[Iterable[Prediction], Iterable[str] | None], str]

DELIMITERS = {".csv": ",", ".tsv": "\t"}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_STARTS_FORMULA = re.compile(r"[\t\r]|\s*[-+=@\uff0b\uff0d\uff1d\uff20].", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def writer_for(suffix: str, as_json: bool, classes: Sequence[Any] | None) -> Writer:
    """JSON if it is asked for; otherwise the ending of the file's name decides."""
    if as_json or suffix in JSON_SUFFIXES:
        return lambda predictions, ids: _json(predictions, ids, classes)
    if delimiter := DELIMITERS.get(suffix):
        return lambda predictions, ids: _csv(_rows(predictions, ids, spreadsheet_safe), delimiter)
    return lambda predictions, ids: "".join(
        "\t".join(row) + "\n" for row in _rows(predictions, ids, printable)
    )


def spreadsheet_safe(value: str) -> str:
    """Text that a spreadsheet would run as a formula, behind the apostrophe that prevents it."""
    return f"'{value}" if _STARTS_FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _rows(
    predictions: Iterable[Prediction], ids: Iterable[str] | None, escape: Callable[[str], str]
) -> Iterable[list[str]]:
    rows = (
        [f"{value:.10g}" for value in prediction]
        if isinstance(prediction, list)
        else [escape(str(prediction))]
        for prediction in predictions
    )
    return rows if ids is None else ([escape(i), *row] for i, row in zip(ids, rows, strict=True))


def _csv(rows: Iterable[list[str]], delimiter: str) -> str:
    lines: list[str] = []
    # With its own line end, the module quotes a cell that holds either kind of line break.
    csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter).writerows(rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _json(
    predictions: Iterable[Prediction], ids: Iterable[str] | None, classes: Sequence[Any] | None
) -> str:
    def value(prediction: Prediction) -> str:
        if not isinstance(prediction, list):
            return json.dumps(prediction)
        if len(prediction) == 1:
            return f"{prediction[0]:.10g}"
        return json.dumps(
            prediction if classes is None else dict(zip(classes, prediction, strict=True))
        )

    lines: Iterable[str] = map(value, predictions)
    if ids is not None:
        pairs = zip(ids, lines, strict=True)
        lines = (f'{{"id": {json.dumps(i)}, "prediction": {line}}}' for i, line in pairs)
    return "".join(f"{line}\n" for line in lines)
