"""The commands that use a model: predict and evaluate."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any

import numpy as np

from oocmkl.cli.inputs import data_files, labels_and_weights, readable_twice, side_job, stack_path
from oocmkl.cli.models import class_labels, load_model
from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable, show
from oocmkl.cli.prediction_files import check_name, write_predictions
from oocmkl.cli.records import Prediction
from oocmkl.data.column import identifiers
from oocmkl.estimators.operations import decision_stream, link
from oocmkl.model_selection.scores import condensed, places, scores, to_score
from oocmkl.storage.scratch import ScratchFolder

# Numbers turned into text at once. Python's strings take far more memory than the array.
PRINTED_AT_ONCE = 16384


def _data(estimator: Any, options: Options) -> Any:
    return stack_path(options) if estimator.kernels == "precomputed" else data_files(options)


def predict(options: Options) -> None:
    if out := options["out"]:
        check_name(out, options["as_json"], bool(options["id"]))
        check_writable(out, options)
    estimator = load_model(options)
    classes = class_labels(estimator) if hasattr(estimator, "classes_") else None
    predictions = _predictor(estimator, options["output"], classes)
    with ExitStack() as stack:
        X, ids = _data(estimator, options), None
        if options["id"]:
            X, ids = _with_identifiers(X, estimator, stack)
        batches = (
            (predictions(part), None if ids is None else list(islice(ids, len(part))))
            for values, _, _ in decision_stream(estimator, X)
            for part in np.array_split(values, min(len(values), -(-values.size // PRINTED_AT_ONCE)))
        )
        write_predictions(batches, out, options["as_json"], options["output"], classes)


def _with_identifiers(X: Any, estimator: Any, stack: ExitStack) -> tuple[Any, Iterator[str]]:
    """The data, and the cells of its `id` column, which are read beside the predictions."""
    job = side_job(stack.enter_context(ScratchFolder()))
    X = stack.enter_context(readable_twice(X, job))
    schema = estimator._fitted.description.schema
    layouts = dict(zip(schema.view_names or [None], schema.layouts, strict=True))
    files = X if isinstance(X, dict) else {None: X}
    view = next(name for name, file in files.items() if file.id is not None)
    return X, stack.enter_context(closing(identifiers(files[view], layouts.get(view), job)))


def _predictor(
    estimator: Any, output: str, classes: list[Any] | None
) -> Callable[[np.ndarray], list[Prediction]]:
    """A function from a batch of decision values to what is printed for each row."""
    if output == "label" and classes is not None:
        return lambda values: [classes[place] for place in places(condensed(values))]
    if output != "probability":
        return np.ndarray.tolist
    if (to_probabilities := link(estimator)) is None:
        raise ValueError("This model has no probabilities. Train a classifier with --calibrate.")
    return lambda values: to_probabilities.probabilities(values).tolist()


def evaluate(options: Options) -> None:
    estimator = load_model(options)
    batches = decision_stream(
        estimator, _data(estimator, options), labelled=not options["label_file"]
    )
    classes = getattr(estimator, "classes_", None)
    columns = zip(*((to_score(classes, values), *rest) for values, *rest in batches), strict=True)
    outputs, y, weights = (None if c[0] is None else np.concatenate(c) for c in columns)
    assert outputs is not None
    labels, weights = labels_and_weights(options, len(outputs), y, weights)
    found = scores(classes, labels, outputs, weights)
    n_rows = len(outputs) if weights is None else int(np.count_nonzero(weights))
    show({"rows": n_rows, **found}, options["as_json"])
