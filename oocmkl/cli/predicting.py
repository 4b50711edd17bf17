"""The commands that use a model: predict and evaluate."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import islice
from typing import Any

import numpy as np

from oocmkl.cli.inputs import input_of, labelled_input
from oocmkl.cli.models import json_labels, load_model, takes_stack
from oocmkl.cli.options import Options
from oocmkl.cli.output import check_writable, show
from oocmkl.cli.prediction_files import check_name, write_predictions
from oocmkl.cli.records import Prediction
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.scoring import scores, to_score
from oocmkl.tasks import predicted_places

# Numbers turned into text at once. Python's strings take far more memory than the array.
PRINTED_AT_ONCE = 16384


def predict(options: Options) -> None:
    if out := options["out"]:
        check_name(out, options["as_json"], bool(options["id"]))
        check_writable(out, options)
    estimator = load_model(options)
    of_bins = options["output"] == "bins"
    if of_bins and not hasattr(estimator, "bin_coef_"):
        raise ValueError("--output bins needs a model on binned kernels. Train with -k binned.")
    classes = None if of_bins else json_labels(getattr(estimator, "classes_", None))
    predictions = _predictor(estimator, options["output"], classes)
    source, schema = input_of(options, takes_stack(estimator)), estimator.fitted_model.schema
    opened = source.with_identifiers(schema) if options["id"] else nullcontext((source.files, None))
    with opened as (X, ids):
        outputs = (
            estimator.bin_batches(X) if of_bins else (b[0] for b in estimator.decision_batches(X))
        )
        batches = (
            (predictions(part), None if ids is None else list(islice(ids, len(part))))
            for values in outputs
            for part in np.array_split(values, min(len(values), -(-values.size // PRINTED_AT_ONCE)))
        )
        write_predictions(batches, out, options["as_json"], options["output"], classes)


def _predictor(
    estimator: Any, output: str, classes: list[Any] | None
) -> Callable[[np.ndarray], list[Prediction]]:
    """A function from a batch of decision values to what is printed for each row."""
    if output == "label" and classes is not None:
        places = predicted_places if estimator.link is None else estimator.link.places
        return lambda values: [classes[place] for place in places(values)]
    if output != "probability":
        return np.ndarray.tolist
    if (to_probabilities := estimator.link) is None:
        raise ValueError("This model has no probabilities. Train a classifier with --calibrate.")
    return lambda values: to_probabilities.probabilities(values).tolist()


def evaluate(options: Options) -> None:
    estimator = load_model(options)
    source = labelled_input(options, takes_stack(estimator))
    outputs, y, weights = _outputs(estimator, source.files, labelled=source.label_file is None)
    y, weights = source.labels_and_weights(len(outputs), y, weights)
    show(_scores(estimator, y, outputs, weights), options["as_json"])


def validation_scores(estimator: Any, held: Labelled) -> dict[str, float]:
    """What `evaluate` would report for these rows, under the names of `train`'s report."""
    report = _scores(estimator, held.y, _outputs(estimator, held.X)[0], held.weights)
    return {f"validation_{name}": value for name, value in report.items()}


def _outputs(estimator: Any, X: Any, labelled: bool = False) -> list[Any]:
    """The outputs to score; and the labels and weights of X if `labelled`, or else two Nones."""
    classes, batches = getattr(estimator, "classes_", None), estimator.decision_batches(X, labelled)
    kept = ((to_score(classes, values, estimator.link), *rest) for values, *rest in batches)
    columns = zip(*kept, strict=True)
    return [None if parts[0] is None else np.concatenate(parts) for parts in columns]


def _scores(estimator: Any, y: Any, outputs: np.ndarray, weights: Any) -> dict[str, float]:
    n_rows = len(outputs) if weights is None else int(np.count_nonzero(weights))
    classes = getattr(estimator, "classes_", None)
    return {"rows": n_rows} | scores(classes, y, outputs, weights, estimator.link)
