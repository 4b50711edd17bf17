"""From whatever the user hands to `predict` to a model's decision values."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oocmkl.context import open_context
from oocmkl.data import open_prediction
from oocmkl.data.alignment import prediction_stack
from oocmkl.data.read_context import ReadContext
from oocmkl.kernels.external import FromMatrix
from oocmkl.model.lazy import ChunkPredictor, map_chunks
from oocmkl.model.trained import Model
from oocmkl.runtime.budget import require_memory
from oocmkl.storage.arrays.matrices import open_matrix

Finish = Callable[[np.ndarray], np.ndarray]

# The least memory to predict in: a fixed part, and bytes for each feature and for each kernel.
LEAST_FIXED, PER_FEATURE, PER_KERNEL = 8 << 20, 100, 100


def row_numbers(count: int) -> np.ndarray:
    """What stands in for X when the user gives a stack of kernels."""
    return np.arange(float(count))[:, None]


def _least_memory(model: Model) -> int:
    return LEAST_FIXED + PER_FEATURE * model.vectors.shape[1] + PER_KERNEL * model.weights.size


def with_stack(model: Model, X: Any, owner: str) -> tuple[Model, np.ndarray]:
    description = model.description
    matrix = open_matrix(prediction_stack(X, description.schema.row_names))
    width, count = description.stack_width, len(description.scales)
    if (matrix.shape[1], matrix.count) != (width, count):
        raise ValueError(
            f"X has {matrix.shape[1]} features, but {owner} is expecting {width} features as "
            f"input: the shape must be (n_new, {width}, {count}), "
            f"not {(*matrix.shape, matrix.count)}. It needs a column for each training row. If the "
            "kernels lie along the first axis, pass list(X)."
        )
    source = FromMatrix(matrix, 0, "precomputed", cosine=False, symmetric=False)
    description = description.with_bank(externals={0: source})
    return replace(model, description=description), row_numbers(matrix.shape[0])


def decision_batches(
    model: Model, X: Any, labelled: bool, memory: Any, n_jobs: int | None, owner: str
) -> Iterator[tuple[np.ndarray, Any, Any]]:
    """Decision values (rows, tasks), with the same rows' labels and weights if `labelled`."""
    with open_context(memory, n_jobs) as context:
        require_memory(context.memory, least := _least_memory(model), "this model")
        if model.description.stack_width is not None:
            model, X = with_stack(model, X, owner)
        context.memory -= least - LEAST_FIXED
        data = open_prediction(
            X,
            model.description.schema,
            labelled=labelled,
            owner=owner,
            context=ReadContext.of(context),
        )
        done = 0
        for values in model.decisions(data.source, context):
            span, done = slice(done, done + len(values)), done + len(values)
            labels, weights = (a if a is None else a[span] for a in (data.labels, data.weights))
            yield values, labels, weights


def _outputs(
    X: Any, memory: Any, *, model: Model, finish: Finish, n_jobs: int | None, owner: str
) -> np.ndarray:
    batches = decision_batches(model, X, False, memory, n_jobs, owner)
    return np.concatenate([finish(values) for values, _, _ in batches])


def decisions(
    model: Model, X: Any, finish: Finish, memory: Any, n_jobs: int | None, owner: str
) -> Any:
    """`finish` of the decision values: an array, or for a Dask array a lazy one."""
    outputs = partial(_outputs, model=model, finish=finish, owner=owner)
    da = sys.modules.get("dask.array")
    if da is None or not isinstance(X, da.Array) or model.description.stack_width is not None:
        return outputs(X, memory, n_jobs=n_jobs)
    width = model.description.schema.n_inputs
    if X.ndim != 2 or X.shape[1] != width:
        raise ValueError(
            f"X has the shape {X.shape}, but {owner} is expecting {width} features as input."
        )
    predictor = ChunkPredictor(partial(outputs, n_jobs=1), _least_memory(model), memory, n_jobs)
    return map_chunks(X, predictor, finish(np.empty((0, model.n_outputs))))
