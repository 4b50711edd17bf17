"""A trained model, and its predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from oocmkl.context import Context
from oocmkl.data import Schema
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.layout import Traits
from oocmkl.kernels.matrix import KernelMatrix, Workspace, spans
from oocmkl.kernels.metrics import DOT
from oocmkl.kernels.terms import summed
from oocmkl.scaling import Scaler, refuse_non_finite
from oocmkl.storage.ordering import spatial_order
from oocmkl.storage.rows import MemoryRows, Rows
from oocmkl.storage.sources import Source, batches

# Bytes of rows predicted at once. More makes tighter tiles, and so skips more.
MOST_BATCH_BYTES = 32 << 20

# Ordering rows pays from this many support vectors, on up to this many features.
ORDER_FROM_VECTORS, MOST_ORDERED_FEATURES = 1024, 512

# Support vectors that tell what the data is like.
TRAIT_BYTES = 1 << 20


@dataclass(frozen=True)
class Description:
    """All that turns the user's input into kernel values, short of the weights."""

    schema: Schema
    scaler: Scaler
    catalogue: Catalogue
    scales: np.ndarray
    combine: str
    cosine: bool
    stack_width: int | None  # with kernels="precomputed": the number of training rows

    def kernel(self, traits: Traits) -> Sum | Product:
        bank = self.catalogue.bank
        return (
            Product(bank, traits) if self.combine == "product" else Sum(bank, traits, self.scales)
        )

    def with_bank(self, **changes: Any) -> "Description":
        bank = replace(self.catalogue.bank, **changes)
        return replace(self, catalogue=replace(self.catalogue, bank=bank))


@dataclass(frozen=True)
class Outcome:
    """How training ended."""

    objective: float
    gap: float
    solves: int
    reason: str
    history: np.ndarray  # rows of (seconds, objective, gap, support vectors)
    profile: dict[str, float] = field(default_factory=dict)  # where the time went; never saved


@dataclass(frozen=True)
class Model:
    description: Description
    classes: np.ndarray | None
    weights: np.ndarray  # (1 or tasks, kernels)
    # The support vectors, scaled and in spatial order.
    vectors: Rows
    support: np.ndarray  # their row numbers in the user's X
    coefficients: np.ndarray  # (tasks, support vectors)
    intercept: np.ndarray
    outcome: Outcome
    folder: Any = field(default=None, compare=False)  # keeps a temporary store of vectors alive
    extras: dict[str, Any] = field(default_factory=dict)  # JSON that a caller saves with it

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the vectors themselves, since their store goes with this process."""
        vectors = MemoryRows(self.vectors.read(0, len(self.support)))
        state = {name: value for name, value in self.__dict__.items() if name != "_kernel"}
        return state | {"vectors": vectors, "folder": None}

    @cached_property
    def _kernel(self) -> Sum | Product:
        count = max(1, TRAIT_BYTES // max(int(self.vectors.row_bytes), 1))
        some = np.arange(0, len(self.support), len(self.support) // count + 1)
        # Unlike in training, source[x, z] may be all that a user's matrix has.
        externals = {
            family: replace(source, symmetric=False) if isinstance(source, FromMatrix) else source
            for family, source in self.description.catalogue.bank.externals.items()
        }
        return self.description.with_bank(externals=externals).kernel(
            Traits.of(self.vectors.take(some))
        )

    def decisions(self, source: Source, context: Context) -> Iterator[np.ndarray]:
        """Decision values of shape (rows, tasks), a batch at a time."""
        scaler, dtype = self.description.scaler, np.dtype(self.vectors.dtype)
        evaluators = self._evaluators()
        as_dense = 8 * source.shape[1] if source.sparse and not scaler.sparse else 0
        margin_bytes = 16 * len(self.intercept) * max(e.n_slots for e, _, _ in evaluators)
        share = min(MOST_BATCH_BYTES, context.memory // 16)
        for start, batch in batches(source, share):
            refuse_non_finite(batch, start)
            for span in spans(batch.shape[0], max(1, share // max(as_dense, margin_bytes))):
                X = scaler.transform(batch[span], dtype)
                order = np.arange(X.shape[0])
                worth_it = len(self.support) >= ORDER_FROM_VECTORS and not sparse.issparse(X)
                if worth_it and X.shape[1] <= MOST_ORDERED_FEATURES:
                    order = spatial_order(X, [X])
                space = Workspace(MemoryRows(X), self.vectors, context.workers, context.memory // 3)
                values = np.tile(self.intercept[:, None], len(order))
                for evaluator, tasks, mixture in evaluators:
                    beta = self.coefficients[tasks]
                    used = np.flatnonzero(beta.any(axis=0))
                    margins = KernelMatrix(evaluator, space).apply(order, used, beta[:, used])
                    values[tasks, order] += np.einsum("ts,str->tr", mixture, margins)
                if not np.isfinite(values).all():
                    row = start + span.start + int(np.argmin(np.isfinite(values).all(axis=0)))
                    raise ValueError(f"Row {row} of X is so large that the kernel overflows.")
                yield values.T

    def _evaluators(self) -> list[tuple[Any, slice, np.ndarray]]:
        """Evaluators, the tasks that each serves, and each task's weights on its slots."""
        kernel, n_tasks = self._kernel, len(self.intercept)
        if (self.weights == self.weights[0]).all():
            return [(kernel.evaluator(self.weights[0]), slice(None), np.ones((n_tasks, 1)))]
        if isinstance(kernel, Sum) and kernel.basis.size <= 2 * n_tasks + 8:  # One pass for all.
            mixtures = np.array([kernel.basis.to_slots(d * kernel.scales) for d in self.weights])
            used = mixtures.any(axis=0)
            terms = summed(kernel.basis.terms, used.astype(float))
            slots = kernel.basis.terms.slot[used[kernel.basis.terms.slot]]
            evaluator = kernel.layout.evaluator(terms._replace(slot=np.arange(len(slots))))
            return [(evaluator, slice(None), mixtures[:, slots])]
        return [
            (kernel.evaluator(d), slice(t, t + 1), np.ones((1, 1)))
            for t, d in enumerate(self.weights)
        ]

    @property
    def is_linear(self) -> bool:
        bank = self.description.catalogue.bank
        return bool((bank.metric == DOT).all() and (bank.parameter == 1).all())

    def linear_coefficients(self) -> np.ndarray:
        """For linear kernels: each task's weight on each encoded column, in the user's units."""
        description, width = self.description, self.vectors.shape[1]
        bank, total = description.catalogue.bank, np.zeros((len(self.intercept), width))
        for start, block in (
            batches(self.vectors, MOST_BATCH_BYTES // 8) if len(self.support) else ()
        ):
            total += self.coefficients[:, start : start + block.shape[0]] @ block
        strength = [
            bank.spread_over_features(d * description.scales * bank.gain, width)
            for d in self.weights
        ]
        return total * strength * description.scaler.factor

    def importances(self) -> np.ndarray:
        """Per input column: the weights of the kernels that read it, over all tasks."""
        schema, bank = self.description.schema, self.description.catalogue.bank
        per_family = bank.sum_over_kernels(self.weights.mean(axis=0))
        importances = np.zeros(schema.n_inputs)
        per_column = bank.spread_over_features(per_family, schema.n_features)
        np.maximum.at(importances, schema.input_of(), per_column)
        return importances
