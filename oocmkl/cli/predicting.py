"""The commands that use a model: predict and evaluate."""

import json
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import click
import numpy as np

from oocmkl.cli.inputs import data_files, labels_and_weights, stack_path
from oocmkl.cli.models import class_labels, load_model
from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable, show
from oocmkl.cli.process import printable
from oocmkl.cli.scores import condensed, places, scores
from oocmkl.model.calibration import Calibration
from oocmkl.storage.files import replacing

# Numbers turned into text at once. Python's strings take far more memory than the array.
PRINTED_AT_ONCE = 16384


def _data(estimator: Any, options: Options) -> Any:
    return stack_path(options) if estimator.kernels == "precomputed" else data_files(options)


def predict(options: Options) -> None:
    if options["out"]:
        check_writable(options["out"], options)
    estimator = load_model(options)
    lines = _formatter(estimator, options["output"], options["as_json"])
    with ExitStack() as stack:
        file = options["out"] and stack.enter_context(replacing(options["out"], durable=True))
        for values, _, _ in estimator._stream(_data(estimator, options)):
            for part in np.array_split(values, -(-values.size // PRINTED_AT_ONCE)):
                text = "".join(f"{line}\n" for line in lines(part))
                click.echo(text.encode(), file, nl=False)


def _formatter(estimator: Any, output: str, as_json: bool) -> Callable[[np.ndarray], Iterable[str]]:
    """A function from a batch of decision values to its lines."""
    classes = class_labels(estimator) if hasattr(estimator, "classes_") else None
    if output == "label" and classes is not None:
        names = [json.dumps(label) if as_json else printable(label) for label in classes]
        return lambda values: (names[place] for place in places(condensed(values)))
    if output == "probability" and "calibration" not in estimator._extras:
        raise ValueError("This model has no probabilities. Train a classifier with --calibrate.")

    def lines(values: np.ndarray) -> Iterable[str]:
        if output == "probability":
            values = Calibration(**estimator._extras["calibration"]).probabilities(values)
        if as_json and classes is not None and values.shape[1] > 1:
            return (json.dumps(dict(zip(classes, row, strict=True))) for row in values.tolist())
        return ("\t".join(f"{value:.10g}" for value in row) for row in values.tolist())

    return lines


def evaluate(options: Options) -> None:
    estimator = load_model(options)
    batches = estimator._stream(_data(estimator, options), labelled=not options["label_file"])
    columns = zip(*((condensed(values), *rest) for values, *rest in batches), strict=True)
    outputs, y, weights = (None if c[0] is None else np.concatenate(c) for c in columns)
    assert outputs is not None
    labels, weights = labels_and_weights(options, len(outputs), y, weights)
    show({"rows": len(outputs), **scores(estimator, labels, outputs, weights)}, options["as_json"])
