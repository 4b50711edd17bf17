"""A trained model, and its predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from oocmkl.context import Context, log
from oocmkl.data import Schema
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.kernels.metrics import CHI_SQUARED, DOT
from oocmkl.kernels.specs import Precomputed
from oocmkl.model.scaling import Scaler, first_where, refuse_non_finite
from oocmkl.runtime.spans import spans
from oocmkl.storage.arrays.sources import Source, batches
from oocmkl.storage.rows.ordering import spatial_order
from oocmkl.storage.rows.store import MemoryRows, Rows

# Bytes of rows predicted at once. More makes tighter tiles, and so skips more.
MOST_BATCH_BYTES, LEAST_BATCH_ROWS = 32 << 20, 256

# Ordering rows pays from this many support vectors, on up to this many features.
ORDER_FROM_VECTORS, MOST_ORDERED_FEATURES = 1024, 512

# One pass that keeps each kernel's margins beats a pass for each task, up to this many kernels.
SLOTS_PER_PASS, FREE_SLOTS = 2, 8

# Support vectors that tell what the data is like.
TRAIT_BYTES = 1 << 20

_UNPREPARED = (
    "Some rows lack a view that the model never learned to do without, so it may predict them "
    "poorly. Set that view to NaN in a third or half of the training rows."
)


def negative_bin(schema: Schema, column: int, value: float) -> ValueError:
    return ValueError(
        f"ChiSquared needs features that are not negative, but column {column} "
        f"({schema.feature_names()[column]}) holds {value:g}. "
        "Repair it, or leave it out of that kernel's features."
    )


def stack_spec(stack: Any = None) -> Precomputed:
    """What kernels="precomputed" stands for. X is then one column of row numbers."""
    return Precomputed(stack, features=0, name="precomputed")


def skipping(catalogue: Catalogue, schema: Schema) -> Catalogue:
    """With each family tied to the flags of the optional views that it reads any column of."""
    if not schema.optional_views:
        return catalogue
    bank, width = catalogue.bank, schema.n_features
    flags: dict[int, tuple[int, ...]] = {}
    for flag, columns in enumerate(schema.optional_columns, width):
        reads = bank.sum_over_features(np.bincount(columns, minlength=width))
        for family in np.flatnonzero(reads).tolist():
            flags[family] = (*flags.get(family, ()), flag)
    codes = np.append(catalogue.codes[:width], np.ones(len(schema.optional_views), bool))
    return replace(catalogue, bank=replace(bank, flags=flags), codes=codes)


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

    @property
    def format_version(self) -> int:
        """The oldest version of a model file or a checkpoint that can hold it."""
        return 2 if self.catalogue.bank.maps else self.schema.format_version

    def with_bank(self, **changes: Any) -> "Description":
        bank = replace(self.catalogue.bank, **changes)
        return replace(self, catalogue=replace(self.catalogue, bank=bank))

    def without_stack(self) -> "Description":
        """Each prediction brings its own stack, so a model need not keep that of training."""
        if self.stack_width is None:
            return self
        catalogue = replace(self.catalogue, specs=[stack_spec()])
        return replace(self, catalogue=catalogue).with_bank(externals={})


@dataclass(frozen=True)
class Outcome:
    """How training ended."""

    objective: float
    gap: float
    solves: int
    reason: str
    history: np.ndarray  # rows of (seconds, objective, gap, support vectors)
    profile: dict[str, float] = field(default_factory=dict)  # where the time went; never saved


class Pass(NamedTuple):
    """One pass over the support vectors, which serves some of the tasks."""

    evaluator: Evaluator
    tasks: slice
    mixture: np.ndarray  # (tasks, slots): each task's weights on the evaluator's slots
    vectors: slice = slice(0, None)
    outputs: np.ndarray | None = None  # their places among the values, if not those of `tasks`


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
        state = {name: value for name, value in self.__dict__.items() if name != "kernel"}
        return state | {"vectors": vectors, "folder": None}

    @cached_property
    def kernel(self) -> Sum | Product:
        count = max(1, TRAIT_BYTES // max(int(self.vectors.row_bytes), 1))
        some = np.arange(0, len(self.support), len(self.support) // count + 1)
        # Unlike in training, source[x, z] may be all that a user's matrix has.
        externals = {
            family: replace(source, symmetric=False) if isinstance(source, FromMatrix) else source
            for family, source in self.description.catalogue.bank.externals.items()
        }
        with np.errstate(over="ignore", invalid="ignore"):  # Traits only choose among methods.
            traits = Traits.of(self.vectors.take(some))
            return self.description.with_bank(externals=externals).kernel(traits)

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    def task_labels(self) -> np.ndarray:
        """What each task's positive values favour, in a model that has classes."""
        assert self.classes is not None
        return self.classes[-len(self.intercept) :]

    def by_task(self) -> "Model":
        """The same model, with an output for each task."""
        return self

    def coefficient_sums(self) -> np.ndarray:
        return self.coefficients.sum(axis=1)

    def decisions(self, source: Source, context: Context) -> Iterator[np.ndarray]:
        """Decision values of shape (rows, outputs), a batch at a time."""
        scaler, dtype = self.description.scaler, np.dtype(self.vectors.dtype)
        passes, bins = self._passes(), self.description.catalogue.columns_read_by(CHI_SQUARED)
        as_dense = 8 * source.shape[1] if source.sparse and not scaler.sparse else 0
        margin_bytes = 16 * len(self.intercept) * max([1, *(p.evaluator.n_slots for p in passes)])
        share = min(MOST_BATCH_BYTES, context.memory // 16)
        # Each batch reads all support vectors, which few long rows would not repay.
        row_bytes = 0 if source.sparse else 8 * source.shape[1]
        share = max(share, min(LEAST_BATCH_ROWS * row_bytes, context.memory // 4))
        unprepared = self._views_never_lacked()
        for start, batch in batches(source, share):
            refuse_non_finite(batch, start)
            if len(unprepared) and batch[:, unprepared].sum():
                log.warning(_UNPREPARED)
                unprepared = unprepared[:0]
            if bins.any():
                self._refuse_negative(batch, np.flatnonzero(bins))
            for span in spans(batch.shape[0], max(1, share // max(as_dense, margin_bytes))):
                values = self._values(scaler.transform(batch[span], dtype), passes, context)
                if not (finite := np.isfinite(values).all(axis=0)).all():
                    row = start + span.start + int(finite.argmin())
                    raise ValueError(f"Row {row} of X is so large that the kernel overflows.")
                yield values.T

    def _views_never_lacked(self) -> np.ndarray:
        """The flags of the optional views that every training row had."""
        columns = np.array(self.description.scaler.zero_codes, np.int64)
        return columns[columns >= self.description.schema.n_features]

    def _refuse_negative(self, batch: Any, columns: np.ndarray) -> None:
        if found := first_where(batch[:, columns], lambda values: values < 0):
            raise negative_bin(self.description.schema, columns[found[1]], found[2])

    def _values(self, X: Any, passes: list[Pass], context: Context) -> np.ndarray:
        """Decision values (tasks, rows) of scaled rows."""
        order: np.ndarray = np.arange(X.shape[0])
        worth_ordering = len(self.support) >= ORDER_FROM_VECTORS and not sparse.issparse(X)
        if worth_ordering and X.shape[1] <= MOST_ORDERED_FEATURES:
            order = spatial_order(X, [X])
        space = Workspace(MemoryRows(X), self.vectors, context.workers, context.memory // 3)
        values = np.tile(self.intercept[:, None], len(order))
        for evaluator, tasks, mixture, vectors, outputs in passes:
            beta = self.coefficients[tasks, vectors]
            used = np.flatnonzero(beta.any(axis=0))
            margins = KernelMatrix(evaluator, space).apply(
                order, vectors.start + used, beta[:, used]
            )
            values[tasks if outputs is None else outputs[:, None], order] += np.einsum(
                "ts,str->tr", mixture, margins
            )
        return values

    def _passes(self) -> list[Pass]:
        kernel, n_tasks = self.kernel, len(self.intercept)
        if (self.weights == self.weights[0]).all():
            return [Pass(kernel.evaluator(self.weights[0]), slice(None), np.ones((n_tasks, 1)))]
        if isinstance(kernel, Sum) and kernel.basis.size <= SLOTS_PER_PASS * n_tasks + FREE_SLOTS:
            mixtures = np.array([kernel.basis.to_slots(d * kernel.scales) for d in self.weights])
            used = mixtures[:, kernel.basis.terms.slot].any(axis=0)
            terms = kernel.basis.terms.take(np.flatnonzero(used))
            evaluator = kernel.layout.evaluator(terms._replace(slot=np.arange(len(terms.slot))))
            return [Pass(evaluator, slice(None), mixtures[:, terms.slot])]
        return [
            Pass(kernel.evaluator(d), slice(task, task + 1), np.ones((1, 1)))
            for task, d in enumerate(self.weights)
        ]

    @property
    def is_linear(self) -> bool:
        bank = self.description.catalogue.bank
        return bool((bank.metric == DOT).all() and (bank.parameter == 1).all() and not bank.flags)

    def linear_coefficients(self) -> np.ndarray:
        """For linear kernels: each task's weight on each encoded column, in the user's units."""
        description, width = self.description, self.vectors.shape[1]
        bank, total = description.catalogue.bank, self._weighted_vectors()
        strength = [
            bank.spread_over_features(d * description.scales * bank.gain, width)
            for d in self.weights
        ]
        return total * strength * description.scaler.factor

    def linear_shift(self) -> np.ndarray:
        """For linear kernels: what each task's intercept gains when X is taken as it was given."""
        offset = self.description.scaler.offset
        return self._linear_constant() - self.linear_coefficients() @ offset

    def _linear_constant(self) -> np.ndarray:
        """What the coef0 of polynomials of degree 1 add to each task's values."""
        return self._kernel_constants().sum(axis=1) * self.coefficient_sums()

    def _kernel_constants(self) -> np.ndarray:
        bank = self.description.catalogue.bank
        return self.weights * self.description.scales * bank.offset[bank.family]

    def _weighted_vectors(self, vectors: slice | None = None) -> np.ndarray:
        """For each row of the coefficients, the sum of those vectors times them."""
        own, width = range(len(self.support))[vectors or slice(None)], self.vectors.shape[1]
        total = np.zeros((len(self.coefficients), width))
        for span in spans(len(own), max(1, MOST_BATCH_BYTES // (64 * width))):
            start, stop = own[span].start, own[span].stop
            total += self.coefficients[:, start:stop] @ self.vectors.read(start, stop)
        return total

    def importances(self) -> np.ndarray:
        """Per input column: the weights of the kernels that read it, over all tasks."""
        schema, bank = self.description.schema, self.description.catalogue.bank
        per_family = bank.sum_over_kernels(self.weights.mean(axis=0))
        importances = np.zeros(schema.n_inputs)
        per_column = bank.spread_over_features(per_family, schema.n_features)
        np.maximum.at(importances, schema.input_of(), per_column)
        return importances
