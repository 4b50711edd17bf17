"""From whatever the user hands to `predict` to a model's decision values."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oocmkl.context import open_context
from oocmkl.data import open_prediction
from oocmkl.kernels.external import FromMatrix
from oocmkl.model import Model
from oocmkl.storage.budget import format_size
from oocmkl.storage.matrices import open_matrix

Finish = Callable[[np.ndarray], np.ndarray]

# The least memory to predict in: a fixed part, and bytes for each feature and for each kernel.
LEAST_FIXED, PER_FEATURE, PER_KERNEL = 8 << 20, 100, 100


def row_numbers(count: int) -> np.ndarray:
    """What stands in for X when the user gives a stack of kernels."""
    return np.arange(float(count))[:, None]


def _with_stack(model: Model, X: Any, owner: str) -> tuple[Model, np.ndarray]:
    description, matrix = model.description, open_matrix(X)
    wanted = (description.stack_width, len(description.scales))
    if (matrix.shape[1], matrix.count) != wanted:
        raise ValueError(
            f"X has {matrix.shape[1]} features, but {owner} is expecting {wanted[0]} features as input: "
            f"the shape must be (n_new, {wanted[0]}, {wanted[1]}), not {(*matrix.shape, matrix.count)}."
        )
    source = FromMatrix(matrix, 0, "precomputed", cosine=False, symmetric=False)
    return replace(model, description=description.with_bank(externals={0: source})), row_numbers(
        matrix.shape[0]
    )


def decision_batches(
    model: Model, X: Any, labelled: bool, memory: Any, n_jobs: int | None, owner: str
) -> Iterator[tuple[np.ndarray, Any, Any]]:
    """Decision values (rows, tasks), with the same rows' labels and weights if `labelled`."""
    with open_context(memory, n_jobs) as context:
        least = LEAST_FIXED + PER_FEATURE * model.vectors.shape[1] + PER_KERNEL * model.weights.size
        if context.memory < least:
            raise ValueError(
                f"A memory budget of {format_size(context.memory)} is too small for this model. "
                f'The least that would do is memory="{-(-least // (1 << 20))}MiB".'
            )
        if model.description.stack_width is not None:
            model, X = _with_stack(model, X, owner)
        data = open_prediction(
            X, model.description.schema, labelled=labelled, owner=owner, **context.reading()
        )
        context.memory -= least - LEAST_FIXED
        done = 0
        for values in model.decisions(data.source, context):
            span, done = slice(done, done + len(values)), done + len(values)
            yield (
                values,
                *(None if part is None else part[span] for part in (data.labels, data.weights)),
            )


def _now(
    X: Any, model: Model, finish: Finish, memory: Any, n_jobs: int | None, owner: str
) -> np.ndarray:
    return np.concatenate(
        [finish(v) for v, _, _ in decision_batches(model, X, False, memory, n_jobs, owner)]
    )


def _one_chunk(X: Any, model: Model, **keywords: Any) -> np.ndarray:
    return (
        _now(X, model, **keywords)
        if X.shape[0]
        else keywords["finish"](np.empty((0, len(model.intercept))))
    )


def decisions(
    model: Model, X: Any, finish: Finish, memory: Any, n_jobs: int | None, owner: str
) -> Any:
    """`finish` of the decision values: an array, or for a Dask array a lazy one."""
    da = sys.modules.get("dask.array")
    if da is None or not isinstance(X, da.Array) or model.description.stack_width is not None:
        return _now(X, model, finish, memory, n_jobs, owner)
    import dask

    width = model.description.schema.n_inputs
    if X.ndim != 2 or X.shape[1] != width:
        raise ValueError(
            f"X has the shape {X.shape}, but {owner} is expecting {width} features as input."
        )
    empty = finish(np.empty((0, len(model.intercept))))
    task = partial(_one_chunk, finish=finish, memory=chunk_memory(memory), n_jobs=1, owner=owner)
    held = dask.delayed(model, traverse=False, pure=False)
    axes = {"new_axes": {"t": empty.shape[1]}} if empty.ndim == 2 else {}
    return da.blockwise(
        task,
        "it"[: empty.ndim],
        X.rechunk({1: -1}),
        "ij",
        held,
        None,
        concatenate=True,
        meta=empty,
        **axes,
    )


def chunk_memory(memory: Any) -> Any:
    return memory
