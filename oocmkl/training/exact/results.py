"""From a solution, or from a checkpoint, to a model; and from a model back to a solution."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oocmkl.context import open_context
from oocmkl.model.file import classes_in, description_in
from oocmkl.model.trained import Description, Model, Outcome
from oocmkl.solvers.protocols import Solution, Zeros
from oocmkl.storage.checkpoint import load_checkpoint, store_folder
from oocmkl.storage.rows.store import Rows, RowStore
from oocmkl.storage.scratch import ScratchFolder
from oocmkl.training.centers import saved_state as on_centers
from oocmkl.training.exact.saved_state import solution_in, weights_in
from oocmkl.training.exact.support import support_coefficients, support_vectors
from oocmkl.training.job.run import ENDINGS
from oocmkl.training.pairs import results as of_pairs
from oocmkl.training.pairs.saved_state import is_of_pairs
from oocmkl.training.prepare.problem import rows_name


def outcome_in(arrays: Mapping[str, np.ndarray], reason: str) -> Outcome:
    weights, objective, gap = weights_in(arrays, copy=False), np.nan, np.nan
    if reason in ENDINGS:
        objective, gap = (
            float(np.sum([w.objective for w in weights])),
            float(np.max([w.proved_gap for w in weights])),
        )
    solves = sum(w.solves for w in weights)
    return Outcome(objective, gap, solves, reason, np.array(arrays["history"]))


def make_model(
    description: Description,
    classes: np.ndarray | None,
    rows: Rows,
    user_rows: np.ndarray,
    arrays: Mapping[str, np.ndarray],
    reason: str,
    memory: int,
) -> Model:
    """Support vectors, and likewise their coefficients, go to disk if `memory` is too small."""
    if is_of_pairs(arrays):
        return of_pairs.model_in(description, classes, rows, user_rows, arrays, reason, memory)
    solution, outcome = solution_in(arrays), outcome_in(arrays, reason)
    beta, folder = solution.coefficients, ScratchFolder()
    support = np.flatnonzero(beta.any(axis=0))
    return Model(
        description=description,
        classes=classes,
        weights=solution.weights,
        vectors=support_vectors(rows, support, memory, folder),
        support=user_rows[support],
        coefficients=support_coefficients(beta, support, memory, folder),
        intercept=solution.intercepts,
        outcome=outcome,
        folder=folder,
    )


def solution_of(model: Model, user_rows: np.ndarray, zeros: Zeros) -> Solution:
    """The model's coefficients on these rows. Support vectors that are not among them are lost."""
    _, here, there = np.intersect1d(user_rows, model.support, True, return_indices=True)
    coefficients = zeros((len(model.coefficients), len(user_rows)), float)
    for task, own in enumerate(model.coefficients):
        coefficients[task, here] = own[there]
    return Solution(coefficients, model.intercept, model.weights)


def model_from_workdir(
    workdir: Any, kernels: Any, memory: Any = None
) -> tuple[Model, dict[str, Any]]:
    """The model of a job's last checkpoint, and its parameters. The job may be running."""
    if (saved := load_checkpoint(workdir)) is None:
        raise ValueError(f"The job in {workdir} has written no checkpoint yet.")
    header, arrays = saved.header, saved.arrays
    description, classes = description_in(header, arrays, kernels), classes_in(header, arrays)
    reason = header["state"] if header["state"] in ENDINGS else "checkpoint"
    if "centers.sizes" in arrays:
        centers = on_centers.centers_in(header, arrays)
        return on_centers.model_in(description, classes, centers, arrays, reason), header[
            "parameters"
        ]
    rows = RowStore(store_folder(workdir, rows_name(header["dtype"])))
    with open_context(memory, 1) as context:
        found = (arrays["user_rows"], arrays, reason)
        model = make_model(description, classes, rows, *found, context.memory // 4)
    return model, header["parameters"]
