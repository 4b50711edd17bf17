"""From whatever the user hands to `predict` to a model's decision values."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from oocmkl.context import Context, log, open_context
from oocmkl.data import Dataset, open_prediction
from oocmkl.data.read_context import ReadContext
from oocmkl.model.base import FIXED_MEMORY, Model
from oocmkl.model.description import row_numbers
from oocmkl.model.lazy import ChunkPredictor, map_chunks
from oocmkl.model.learned_kernel import symmetrized
from oocmkl.model.passes import FEW_ROWS
from oocmkl.model.unusual_rows import corrections, decision_values, without_corrections
from oocmkl.runtime.budget import require_memory
from oocmkl.storage.arrays.sources import Source, as_source

# From a batch of decision values to what the caller wants of them, such as labels.
Finish = Callable[[np.ndarray], np.ndarray]

_PARTICULARS = re.compile(r"['\"].*|[\d,]+")


@dataclass(frozen=True)
class OpenRows:
    """A model with rows that were read once, and can be predicted on again and again."""

    model: Model
    data: Dataset
    context: Context
    memory: int  # for the model and its work. A caller that holds much else may lower it.
    stack_width: int | None  # as the model had it, before the stack became one of its kernels

    @property
    def threads(self) -> int:
        return self.context.threads

    def with_rows(self, change: Callable[[Source], Source]) -> "OpenRows":
        """With other rows that are made from these, such as a subset."""
        return replace(self, data=self.data.with_rows(change))

    def only(self, kernels: np.ndarray) -> "OpenRows":
        """With no intercept, and no weight outside this mask of base kernels."""
        return replace(self, model=without_corrections(self.model.only(kernels)))

    def batches(self) -> Iterator[tuple[np.ndarray, Any, Any]]:
        """Batches of decision values (rows, outputs), with those rows' labels and weights."""
        data, done = self.data, 0
        for values in decision_values(self.model, data, self._working_context()):
            span, done = slice(done, done + len(values)), done + len(values)
            labels, weights = (a if a is None else a[span] for a in (data.labels, data.weights))
            yield values, labels, weights

    def values(self) -> np.ndarray:
        """All the decision values, as (rows, outputs)."""
        return np.concatenate(list(decision_values(self.model, self.data, self._working_context())))

    def contributions(self) -> dict[str, np.ndarray]:
        """Each view's part (rows, tasks) of the decision values. In a stack a view is a kernel."""
        names, view_of = self.model.kernel_groups("kernel" if self.stack_width else "view")
        parts = self.model.contributions(self.data, self._working_context(), view_of)
        return dict(zip(names, parts, strict=True))

    def corrections(self) -> dict[str, np.ndarray]:
        """The part that no kernel has, if rows lack a view or have an unseen category."""
        return corrections(self.model, self.data, self._working_context())

    def kernel_matrix(self, weights: np.ndarray, other: "OpenRows | None" = None) -> np.ndarray:
        """The learned kernel between these rows and `other`, or these rows themselves.

        For a stack, the other side is always the training rows.
        """
        between = partial(self.model.kernel_matrix, weights=weights, context=self.context)
        rows = self.model.kernel_input(self.data)
        if self.stack_width is not None:
            return between(rows, as_source(row_numbers(self.stack_width)))
        if other is None:
            return symmetrized(between(rows, rows))
        return between(rows, self.model.kernel_input(other.data))

    def _working_context(self) -> Context:
        return _beside(self.model, self.context, self.memory)


def _beside(model: Model, context: Context, memory: int) -> Context:
    """The context, with the part of `memory` that the model's own size leaves free."""
    require_memory(memory, model.least_memory, "this model")
    context = copy(context)
    context.memory = memory - (model.least_memory - FIXED_MEMORY)
    return context


def _has_few_rows(X: Any) -> bool:
    """Whether this looks like one of a stream of small calls, as from a service."""
    X = next(iter(X.values()), None) if isinstance(X, Mapping) else X
    if isinstance(X, list) and X and not isinstance(X[0], str | PathLike):
        return len(X) <= FEW_ROWS
    n_rows = (getattr(X, "shape", None) or [None])[0] if not hasattr(X, "dask") else None
    return isinstance(n_rows, int) and n_rows <= FEW_ROWS


def _remark_once(made: set[str], remark: str) -> None:
    """Make a remark unless one was made that differs only in the names and counts that it gives."""
    if (kind := _PARTICULARS.sub("", remark)) not in made:
        made.add(kind)
        log.warning(remark)


@contextmanager
def open_rows(
    model: Model,
    X: Any,
    memory: Any,
    n_jobs: int | None,
    owner: str = "the model",
    labelled: bool = False,
) -> Iterator[OpenRows]:
    """Read X as the model's training rows were read. Messages call the model `owner`.

    With `labelled`, a file's labels and weights are read too.
    """
    brief = _has_few_rows(X)
    with open_context(memory, n_jobs, brief=brief) as context:
        reading = ReadContext.of(_beside(model, context, context.memory))
        if brief:
            reading = replace(reading, report=partial(_remark_once, model.remarks_made))
        stack_width = model.stack_width
        model, X = model.with_stack(X, owner)
        data = open_prediction(X, model.schema, labelled=labelled, owner=owner, context=reading)
        yield OpenRows(model, data, context, context.memory, stack_width)


def decision_batches(
    model: Model, X: Any, labelled: bool, memory: Any, n_jobs: int | None, owner: str
) -> Iterator[tuple[np.ndarray, Any, Any]]:
    """Open X, and yield its `OpenRows.batches`."""
    with open_rows(model, X, memory, n_jobs, owner, labelled) as rows:
        if advice := rows.model.advice_on(rows.data, rows.context):
            rows.data.about_encoding.report(advice)
        yield from rows.batches()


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
    if da is None or not isinstance(X, da.Array) or model.stack_width is not None:
        return outputs(X, memory, n_jobs=n_jobs)
    width = model.schema.n_inputs
    if X.ndim != 2 or X.shape[1] != width:
        raise ValueError(
            f"X has the shape {X.shape}, but {owner} is expecting {width} features as input."
        )
    predictor = ChunkPredictor(partial(outputs, n_jobs=1), model.least_memory, memory, n_jobs)
    return map_chunks(X, predictor, finish(np.empty((0, model.n_outputs))))
