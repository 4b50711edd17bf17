"""A model that predicts from kernel values between new rows and its support vectors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset, Schema
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.metrics import CHI_SQUARED, DOT
from oocmkl.model import description as descriptions
from oocmkl.model.base import FIXED_MEMORY, Model
from oocmkl.model.contents import Arrays, Header
from oocmkl.model.contributions import input_parts, shapley_values
from oocmkl.model.description import Description, negative_bin, row_numbers
from oocmkl.model.learned_kernel import learned_kernel
from oocmkl.model.passes import Pass, Passes
from oocmkl.model.scaling import first_where, refuse_non_finite
from oocmkl.model.seen_rows import SeenRows, row_digests
from oocmkl.model.sensitivity import column_importances, shares_of_views
from oocmkl.model.views import (
    View,
    columns_by_name,
    kernel_views,
    views_of,
)
from oocmkl.runtime.spans import spans
from oocmkl.storage.arrays.sources import Source, batches, small_batches
from oocmkl.storage.rows.store import MemoryRows, Rows

# Bytes of rows predicted at once. More makes tighter tiles, and so skips more.
MOST_BATCH_BYTES, LEAST_BATCH_ROWS = 32 << 20, 256


# One pass that keeps each kernel's margins beats a pass for each task, up to this many kernels.
SLOTS_PER_PASS, FREE_SLOTS = 2, 8

# Bytes of support vectors whose statistics choose how the kernels are evaluated.
TRAIT_BYTES = 1 << 20

# Bytes that prediction needs for each feature, and for each kernel weight.
PER_FEATURE, PER_KERNEL = 100, 100

_VIEW_NEVER_MISSING = (
    "Some rows lack a view that the model never learned to do without, so it may predict them "
    "poorly. Set that view to NaN in a third or half of the training rows."
)


@dataclass(frozen=True, kw_only=True)
class KernelModel(Model):
    """f = K_d(x, support vectors) . coefficients + intercept, for the learned kernel K_d."""

    marker = "support"
    first_version: ClassVar[int] = 1  # of the model file, the first that had this kind

    description: Description
    vectors: Rows  # the support vectors, scaled and in spatial order
    support: np.ndarray  # their row numbers in the user's X
    coefficients: np.ndarray  # (tasks, support vectors)
    folder: Any = field(default=None, compare=False)  # keeps a temporary store of vectors alive

    @property
    def schema(self) -> Schema:
        return self.description.schema

    @property
    def kernel_specs(self) -> list[Any]:
        return list(self.description.catalogue.specs)

    def kernel_names(self) -> list[str]:
        return self.description.catalogue.names()

    def kernel_views(self) -> tuple[list[str], np.ndarray]:
        return kernel_views(self.description.catalogue)

    def views(self, by: str = "view") -> list[View]:
        if self.stack_width is None:
            return views_of(self.schema, self.description.catalogue, by)
        if by == "column":
            raise ValueError('A stack of kernels has no columns. Use by="kernel".')
        return super().parts("kernel")

    def parts(self, by: str) -> list[View]:
        parts = super().parts(by)
        if by != "kernel" or self.is_additive or self.stack_width is not None:
            return parts
        # A factor has no term of its own to move, so the columns that it reads stand for it.
        pairs = zip(parts, columns_by_name(self.description.catalogue), strict=True)
        return [replace(part, columns=columns) for part, columns in pairs]

    def view_shares(self) -> tuple[list[str], np.ndarray | None]:
        return shares_of_views(self)

    def input_parts(self, data: Dataset, context: Context, by: str) -> dict[str, np.ndarray] | None:
        return input_parts(self, data, context, by)

    @property
    def holds_training_kernels(self) -> bool:
        """A stack is not kept after training, and a matrix given to `load` may be of new rows."""
        sources = self.description.catalogue.bank.externals.values()
        shapes = [source.matrix.shape for source in sources if isinstance(source, FromMatrix)]
        return self.stack_width is None and all(rows == columns for rows, columns in shapes)

    def seen_rows(self) -> SeenRows | None:
        if not (self.holds_training_kernels and len(self.support)):
            return None
        blocks = small_batches(self.vectors, TRAIT_BYTES)
        digests = np.concatenate([row_digests(block) for _, block in blocks])
        numbers, first = np.unique(self.support, return_index=True)
        return SeenRows(numbers, digests[first])

    def row_digests(self, block: Any) -> np.ndarray:
        return row_digests(self.scaled(block))

    def scaled(self, block: Any) -> Any:
        """Encoded rows, in the form of the support vectors."""
        return self.description.scaler.transform(block, np.dtype(self.vectors.dtype))

    def predictor(self, context: Context) -> Callable[[Any], np.ndarray]:
        """A function from scaled rows to each task's decision values (tasks, rows)."""
        return partial(self._all_passes.values, context=context)

    @cached_property
    def _all_passes(self) -> Passes:
        symmetric = not self.description.catalogue.bank.externals
        return Passes(self._passes(), self.vectors, self.coefficients, self.intercept, symmetric)

    @cached_property
    def _histogram_columns(self) -> np.ndarray:
        return np.flatnonzero(self.description.catalogue.columns_read_by(CHI_SQUARED))

    def weighted_vectors(self) -> np.ndarray:
        """For each task, the sum of coefficient times support vector."""
        return self._weighted_vectors()

    @property
    def stack_width(self) -> int | None:
        return self.description.stack_width

    def with_stack(self, X: Any, owner: str) -> tuple[Self, Any]:
        if self.stack_width is None:
            return self, X
        description, n_rows = self.description.with_stack(X, owner)
        return replace(self, description=description), row_numbers(n_rows)

    def without_stack(self) -> Self:
        if self.stack_width is None or not self.description.catalogue.bank.externals:
            return self
        return replace(self, description=self.description.without_stack())

    @property
    def least_memory(self) -> int:
        return FIXED_MEMORY + PER_FEATURE * self.vectors.shape[1] + PER_KERNEL * self.weights.size

    @cached_property
    def kernel(self) -> Sum | Product:
        """The combined kernel, for any weights."""
        count = max(1, TRAIT_BYTES // max(int(self.vectors.row_bytes), 1))
        sample = np.arange(0, len(self.support), len(self.support) // count + 1)
        # Unlike in training, source[x, z] may be all that a user's matrix has.
        externals = {
            family: replace(source, symmetric=False) if isinstance(source, FromMatrix) else source
            for family, source in self.description.catalogue.bank.externals.items()
        }
        with np.errstate(over="ignore", invalid="ignore"):  # Traits only choose among methods.
            traits = Traits.of(self.vectors.take(sample))
            return self.description.with_bank(externals=externals).kernel(traits)

    def coefficient_sums(self) -> np.ndarray:
        """For each task, the sum of its coefficients."""
        return self.coefficients.sum(axis=1)

    @property
    def is_one_class(self) -> bool:
        """Whether the coefficients are those of a one-class SVM, of which none is negative."""
        return bool(self.coefficients.min(initial=0) == 0 and self.coefficients.any())

    def reported_intercept(self) -> np.ndarray:
        """A linear model's intercept is for X as given, so that it goes with `coef_`."""
        return self.intercept + self.linear_shift() if self.is_linear else np.array(self.intercept)

    def decisions(self, data: Dataset, context: Context) -> Iterator[np.ndarray]:
        data.report_encoding()
        source = data.source
        scaler, dtype = self.description.scaler, np.dtype(self.vectors.dtype)
        passes, bins = self._all_passes, self._histogram_columns
        as_dense = 8 * source.shape[1] if source.sparse and not scaler.sparse else 0
        margin_bytes = 16 * len(self.intercept) * (1 if passes.by_products else passes.most_slots)
        share = min(MOST_BATCH_BYTES, context.memory // 16)
        # Each batch reads all support vectors, which few long rows would not repay.
        row_bytes = 0 if source.sparse else 8 * source.shape[1]
        share = max(share, min(LEAST_BATCH_ROWS * row_bytes, context.memory // 4))
        for start, batch in batches(source, share):
            refuse_non_finite(batch, start)
            if len(bins):
                self._refuse_negative(batch, bins)
            for span in spans(batch.shape[0], max(1, share // max(as_dense, margin_bytes))):
                values = passes.values(scaler.transform(batch[span], dtype), context)
                if not (finite := np.isfinite(values).all(axis=0)).all():
                    row = start + span.start + int(finite.argmin())
                    raise ValueError(f"Row {row} of X is so large that the kernel overflows.")
                yield values.T

    def advice_on(self, data: Dataset, context: Context) -> str | None:
        codes = np.array(self.description.scaler.zero_codes, np.int64)
        if not len(flags := codes[codes >= self.schema.n_features]):
            return None  # Each view that rows may lack was lacked in training.
        blocks = batches(data.source, min(MOST_BATCH_BYTES, context.memory // 16))
        return _VIEW_NEVER_MISSING if any(block[:, flags].sum() for _, block in blocks) else None

    def _refuse_negative(self, batch: Any, columns: np.ndarray) -> None:
        if entry := first_where(batch[:, columns], lambda values: values < 0):
            raise negative_bin(self.schema, columns[entry[1]], entry[2])

    def _passes(self) -> list[Pass]:
        """The cheapest passes over the support vectors that together serve every task."""
        kernel, n_tasks, every = self.kernel, len(self.intercept), slice(0, len(self.support))
        if (self.weights == self.weights[0]).all():
            return [
                Pass(kernel.evaluator(self.weights[0]), slice(None), np.ones((n_tasks, 1)), every)
            ]
        if isinstance(kernel, Sum) and kernel.basis.size <= SLOTS_PER_PASS * n_tasks + FREE_SLOTS:
            mixtures = kernel.basis.to_slots(self.weights * kernel.scales)
            used = mixtures[:, kernel.basis.terms.slot].any(axis=0)
            terms = kernel.basis.terms.take(np.flatnonzero(used))
            evaluator = kernel.plan.evaluator(terms._replace(slot=np.arange(len(terms.slot))))
            return [Pass(evaluator, slice(None), mixtures[:, terms.slot], every)]
        return [
            Pass(kernel.evaluator(d), slice(task, task + 1), np.ones((1, 1)), every)
            for task, d in enumerate(self.weights)
        ]

    @property
    def is_linear(self) -> bool:
        """Whether every base kernel is an inner product of degree 1, so that `coef_` exists."""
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
        """For linear kernels: the amount to add to each task's intercept, for unscaled X."""
        offset = self.description.scaler.offset
        return self._linear_constant() - self.linear_coefficients() @ offset

    def _linear_constant(self) -> np.ndarray:
        """What the coef0 of polynomials of degree 1 add to each task's values."""
        return self._kernel_constants().sum(axis=1) * self.coefficient_sums()

    def _kernel_constants(self) -> np.ndarray:
        """Each base kernel's coef0, times its weight and its normalizing factor."""
        bank = self.description.catalogue.bank
        return self.weights * self.description.scales * bank.offset[bank.family]

    def _weighted_vectors(self, vectors: slice | None = None) -> np.ndarray:
        """For each row of the coefficients, the sum of coefficient times support vector."""
        positions, width = range(len(self.support))[vectors or slice(None)], self.vectors.shape[1]
        total = np.zeros((len(self.coefficients), width))
        for span in spans(len(positions), max(1, MOST_BATCH_BYTES // (64 * width))):
            start, stop = positions[span].start, positions[span].stop
            total += self.coefficients[:, start:stop] @ self.vectors.read(start, stop)
        return total

    def importances(self) -> np.ndarray:
        return self._importances.copy()

    @cached_property
    def _importances(self) -> np.ndarray:
        return column_importances(self)

    @property
    def is_additive(self) -> bool:
        return self.description.combine == "sum"

    def contributions(self, data: Dataset, context: Context, group_of: np.ndarray) -> np.ndarray:
        if self.is_additive:
            return super().contributions(data, context, group_of)
        return shapley_values(self, data, context, group_of, constant=self.coefficient_sums())

    def kernel_matrix(
        self, rows: Source, columns: Source, weights: np.ndarray, context: Context
    ) -> np.ndarray:
        return learned_kernel(self, rows, columns, weights, context)

    def _attributes(self) -> dict[str, Callable[[], Any]]:
        attributes: dict[str, Callable[[], Any]] = {
            "support_": lambda: np.unique(self.support),
            "dual_coef_": lambda: self.coefficients[:, np.argsort(self.support)],
        }
        return attributes | ({"coef_": self.linear_coefficients} if self.is_linear else {})

    def format_version(self, parameters: Header) -> int:
        n_tasks = len(self.intercept)
        needed = descriptions.format_version(self.description, self.classes, n_tasks, parameters)
        return max(self.first_version, needed)

    def _contents(self) -> tuple[Header, dict[str, Any]]:
        header, arrays = descriptions.describe(self.description, None)
        arrays |= {"support": self.support, "coefficients": self.coefficients}
        return header, arrays | descriptions.vector_arrays(self.vectors)

    @classmethod
    def _fields_in(cls, header: Header, arrays: Arrays, specs: list[Any]) -> dict[str, Any]:
        return {
            "description": descriptions.description_with(specs, header, arrays),
            "vectors": MemoryRows(descriptions.vectors_in(header, arrays)),
            "support": arrays["support"],
            "coefficients": arrays["coefficients"],
        }

    @classmethod
    def specs_in(cls, header: Header, arrays: Arrays, user_kernels: Any) -> list[Any]:
        return descriptions.specs_in(header, arrays, user_kernels)

    @classmethod
    def is_consistent(cls, header: Header, arrays: Arrays) -> bool:
        n_vectors, width = descriptions.vectors_in(header, arrays).shape
        n_tasks, n_kernels = len(arrays["intercept"]), len(arrays["kernel.parameter"])
        return (
            descriptions.is_consistent(header, arrays, width)
            and arrays["weights"].shape in ((1, n_kernels), (n_tasks, n_kernels))
            and arrays["support"].shape == (n_vectors,)
            and arrays["coefficients"].shape == (cls._coefficient_rows(arrays), n_vectors)
        )

    @classmethod
    def _coefficient_rows(cls, arrays: Arrays) -> int:
        """The number of rows that a file's coefficients must have."""
        return len(arrays["intercept"])
