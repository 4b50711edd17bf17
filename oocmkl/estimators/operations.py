"""What `fit_path` and the command line do with an estimator, beyond its public methods."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.data import Schema
from oocmkl.estimators.base import Learner
from oocmkl.estimators.explaining import Explaining
from oocmkl.estimators.paths import fit_path as fit_path
from oocmkl.model import file
from oocmkl.model.calibration import Link
from oocmkl.model.prediction import decision_batches
from oocmkl.model_selection import cross_validation
from oocmkl.model_selection.folds import Fold
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.study import open_study
from oocmkl.storage.archive import read_archive
from oocmkl.training.job.run import ENDINGS


def check_parameters(estimator: Learner) -> None:
    estimator._settings()


def start_from(estimator: Learner, earlier: Learner) -> None:
    """Have the next fit begin at another estimator's model."""
    estimator.warm_start = True
    estimator._adopt(earlier.fitted_model, earlier._parameters)


def fit_in_stages(estimator: Learner, data: Any, validation: Labelled | None) -> Iterator[None]:
    """`fit`, with a pause whenever the estimator holds a better model than before."""
    yield from estimator._stages(data.X, data.y, data.weights, validation)
    estimator._warned()


def is_finished(estimator: Learner) -> bool:
    """Whether its fit has ended, as have the search for C and the calibration that it asks for."""
    tuning = estimator._tuning()
    return not (
        estimator.stop_reason_ not in ENDINGS
        or (tuning.choose_cost and estimator.fitted_model.search is None)
        or (tuning.probability and link(estimator) is None)
    )


def holds_finished_model(path: Path) -> bool:
    try:
        header = read_archive(path, file.KIND, file.VERSION, in_place=True).header
    except (OSError, ValueError):  # It is absent, or no model.
        return False
    return header["reason"] in ENDINGS


def cross_validate(
    estimator: Learner, data: Any, folds: Sequence[Fold], costs: Any, norms: Any
) -> list[dict[str, Any]]:
    with open_study(data.X, data.y, data.weights, estimator._settings()) as study:
        return cross_validation.cross_validate(study, folds, estimator._tuning(), costs, norms)


def decision_stream(
    estimator: Learner, X: Any, labelled: bool = False
) -> Iterator[tuple[np.ndarray, Any, Any]]:
    """Batches of decision values (rows, tasks), with the file's labels and weights if asked."""
    resources = estimator.memory, estimator.n_jobs
    return decision_batches(estimator.fitted_model, X, labelled, *resources, estimator._name)


def schema(estimator: Learner) -> Schema:
    return estimator.fitted_model.description.schema


def task_labels(estimator: Learner) -> np.ndarray:
    return estimator.fitted_model.task_labels()


def row_contributions(estimator: Explaining, X: Any, rows: Sequence[int]) -> dict[str, np.ndarray]:
    """`view_contributions` as arrays (rows, tasks), for some ascending rows of X."""
    return estimator.row_contributions(X, rows)


def link(estimator: Learner) -> Link | None:
    """From a fitted estimator's decision values to its probabilities, if it has any."""
    return estimator.link
