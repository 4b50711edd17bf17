"""A model with rows that were read once, so that it can be asked about them again and again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.context import open_context
from oocmkl.data import Dataset, open_prediction
from oocmkl.data.read_context import ReadContext
from oocmkl.model.prediction import decision_batches, with_stack
from oocmkl.model.trained import Model
from oocmkl.storage.arrays.sources import Source, as_source


@dataclass(frozen=True)
class Opened:
    model: Model
    data: Dataset
    memory: int
    threads: int

    def with_rows(self, source: Source) -> "Opened":
        return replace(self, data=replace(self.data, source=source))

    def only(self, kernels: np.ndarray) -> "Opened":
        """With no intercept, and no weight outside this mask of base kernels."""
        weights, intercept = self.model.weights * kernels, np.zeros_like(self.model.intercept)
        return replace(
            self, model=replace(self.model.by_task(), weights=weights, intercept=intercept)
        )

    def values(self) -> np.ndarray:
        """Decision values (rows, tasks)."""
        batches = decision_batches(self.model, self.data, False, self.memory, self.threads, "")
        return np.concatenate([batch[0] for batch in batches])


@contextmanager
def open_rows(
    model: Model,
    X: Any,
    memory: Any,
    n_jobs: int | None,
    owner: str = "the model",
    labelled: bool = False,
) -> Iterator[Opened]:
    """A stack of kernels goes into the model, and its row numbers then stand for X."""
    with open_context(memory, n_jobs) as context:
        schema = model.description.schema
        if model.description.stack_width is None:
            data = open_prediction(
                X, schema, labelled=labelled, owner=owner, context=ReadContext.of(context)
            )
        else:
            model, numbers = with_stack(model, X, owner)
            model = replace(model, description=replace(model.description, stack_width=None))
            data = Dataset(as_source(numbers), schema)
        yield Opened(model, data, context.memory, context.threads)
