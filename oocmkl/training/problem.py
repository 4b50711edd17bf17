"""From the user's data to scaled, ordered rows and calibrated kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset, Schema
from oocmkl.kernels import RBF, Precomputed, calibration, metrics
from oocmkl.kernels.batch import dense
from oocmkl.kernels.catalogue import Catalogue, check_list
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.layout import Traits
from oocmkl.kernels.matrix import Workspace
from oocmkl.model import MOST_ORDERED_FEATURES, Description
from oocmkl.scaling import Roles, Scaler, Statistics, small_batches
from oocmkl.solvers.norms import norm
from oocmkl.solvers.regularizers import LogDet
from oocmkl.storage.gather import gather_rows
from oocmkl.storage.ordering import spatial_order
from oocmkl.storage.rows import Rows
from oocmkl.training.budget import Budget
from oocmkl.training.settings import Settings
from oocmkl.training.targets import Targets

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# float32 serves while its error in a margin, times this, is below the tolerance.
ROUNDING_SAFETY = 2.0

# The default product has one kernel for each column.
MOST_DEFAULT_FACTORS = 100_000


def default_kernels(schema: Schema, combine: str) -> list[Any]:
    if views := schema.views:
        together = [RBF(name="all views")] if combine == "sum" and len(views) > 1 else []
        return [*(RBF(features=name, name=name) for name in views), *together]
    if combine == "sum":
        return [RBF()]
    if schema.n_inputs > MOST_DEFAULT_FACTORS:
        raise ValueError(
            f"A default product has a kernel for each column, up to {MOST_DEFAULT_FACTORS:,}, and X "
            f"has {schema.n_inputs:,}. Give kernels on groups of columns."
        )
    names = schema.input_names or [f"x{j}" for j in range(schema.n_inputs)]
    return [RBF(features=int(j), name=names[j]) for j in np.unique(schema.input_of())]


@dataclass(frozen=True)
class Input:
    """What the user gave, read once and found sound."""

    data: Dataset
    targets: Targets
    catalogue: Catalogue
    stats: Statistics
    budget: Budget
    n_rows: int  # of weight above zero

    @classmethod
    def of(
        cls, data: Dataset, targets: Targets, stack: Any, settings: Settings, context: Context
    ) -> "Input":
        schema, source, product = data.schema, data.source, settings.combine == "product"
        if stack is not None:
            specs = [Precomputed(stack, features=0, name="precomputed")]
        elif settings.kernels is None:
            specs = default_kernels(schema, settings.combine)
        else:
            specs = check_list(settings.kernels)
        cosine = settings.normalize == "cosine" and not product
        catalogue = Catalogue.of(specs, schema.positions, schema.n_features, product, cosine)
        n_rows = int(np.count_nonzero(targets.weights))
        budget = budget_for(context.memory, n_rows, source, catalogue, targets, settings)
        stats = Statistics.of(source, targets.weights, budget.free // 2, context.check)
        negative = catalogue.columns_read_by(metrics.CHI_SQUARED) & (stats.low < 0)
        if negative.any():
            column = int(negative.argmax())
            raise ValueError(
                f"ChiSquared needs features that are not negative, but column {column} "
                f"({schema.feature_names()[column]}) goes down to {stats.low[column]:g}. "
                "Leave it out of that kernel's features."
            )
        return cls(data, targets, catalogue, stats, budget, n_rows)

    @property
    def roles(self) -> Roles:
        read_by = self.catalogue.columns_read_by
        anchored = read_by(metrics.CHI_SQUARED, metrics.DOT, metrics.COSINE, metrics.EXTERNAL)
        return Roles(self.catalogue.codes, read_by(metrics.CHI_SQUARED), anchored)

    def blocks(self, scaler: Scaler, dtype: np.dtype, context: Context) -> Iterator[Any]:
        """The scaled rows of weight above zero."""
        for start, block in small_batches(self.data.source, self.budget.free // 16):
            context.check()
            kept = self.targets.weights[start : start + block.shape[0]] > 0
            if kept.any():
                yield scaler.transform(block if kept.all() else block[kept], dtype)


def budget_for(
    memory: int,
    n_rows: int,
    source: Any,
    catalogue: Catalogue,
    targets: Targets,
    settings: Settings,
) -> Budget:
    bank, width = catalogue.bank, source.shape[1]
    extra = 40 * len(bank.features) * (len(bank.features) > width)
    extra += _matrix_scratch(catalogue)
    if isinstance(settings.regularizer, LogDet):
        extra += 40 * settings.regularizer._size(n_rows) ** 2
    n_groups = 1 if settings.shared_weights else targets.n_tasks
    row_bytes = int(source.row_bytes) if source.sparse else 4 * width
    return Budget.of(memory, n_rows, width, row_bytes, len(bank), n_groups, extra)


def _matrix_scratch(catalogue: Catalogue) -> int:
    sources = catalogue.bank.externals.values()
    return 2 * sum(s.matrix.scratch_bytes for s in sources if isinstance(s, FromMatrix))


@dataclass(frozen=True)
class Problem:
    description: Description
    rows: Rows  # row i is the order[i]-th of the user's rows of weight above zero
    order: np.ndarray
    traits: Traits
    constant: np.ndarray  # mask of the kernels that cannot tell any two rows apart
    seed: int

    def sample(self, given: Input, context: Context) -> calibration.Sample:
        """Drawn by the user's row numbers, so that the order, and so the budget, plays no part."""
        n = len(self.order)
        drawn = np.zeros(n, bool)
        drawn[
            np.random.default_rng(self.seed).choice(
                n, min(n, calibration.SAMPLE_ROWS), replace=False
            )
        ] = True
        rows = np.flatnonzero(drawn[self.order])
        rows = rows[np.argsort(self.order[rows])]
        weights = given.targets.weights[user_rows(given.targets, self.order[rows])]
        space = Workspace(self.rows, self.rows, context.workers, given.budget.workspace)
        return calibration.Sample(space, self.traits, rows, weights / weights.sum())


def user_rows(targets: Targets, order: np.ndarray) -> np.ndarray:
    return order if targets.weights.all() else np.flatnonzero(targets.weights)[order]


def _order(given: Input, scaler: Scaler, seed: int, context: Context) -> np.ndarray:
    n, width = given.n_rows, given.data.source.shape[1]
    if width > MOST_ORDERED_FEATURES:  # No tree helps here, but rows sorted by class would hurt.
        return np.random.default_rng(seed).permutation(n)
    stride = -(-n * (4 * width + 24) // (given.budget.free // 2))
    sample, seen = np.empty((-(-n // stride), width), FLOAT32), 0

    def blocks() -> Iterator[np.ndarray]:
        for block in given.blocks(scaler, FLOAT32, context):
            step = max(1, given.budget.free // (64 * width))
            yield from (
                dense(block[start : start + step]) for start in range(0, block.shape[0], step)
            )

    for block in blocks():
        chosen = block[-seen % stride :: stride]
        sample[(at := -(-seen // stride)) : at + len(chosen)] = chosen
        seen += len(block)
    return spatial_order(sample, [sample] if stride == 1 else blocks())


def gather(
    given: Input, scaler: Scaler, order: np.ndarray, dtype: np.dtype, context: Context
) -> Rows:
    source, width = given.data.source, given.data.source.shape[1]
    row_bytes = int(source.row_bytes) if source.sparse else width * dtype.itemsize
    return gather_rows(
        given.blocks(scaler, dtype, context),
        order,
        width,
        dtype,
        source.sparse,
        row_bytes,
        given.budget.rows,
        lambda: context.folder(f"rows-{dtype.name}"),
        context.check,
    )


def prepare(given: Input, settings: Settings, context: Context) -> Problem:
    stats, roles, seed = given.stats, given.roles, settings.draw_seed()
    scaler = Scaler.learn(stats, roles, standardize=settings.scale is not None)
    calibration.refuse_overflow(given.catalogue, scaler.reach(stats))
    order = _order(given, scaler, seed, context)
    precise = isinstance(settings.regularizer, LogDet) or not scaler.fits_float32(stats, roles)
    if not precise:
        problem = _calibrated(given, scaler, order, FLOAT32, seed, settings, context)
        if float32_serves(problem, given, settings, context):
            return problem
        del problem
    return _calibrated(given, scaler, order, FLOAT64, seed, settings, context)


def _calibrated(
    given: Input,
    scaler: Scaler,
    order: np.ndarray,
    dtype: np.dtype,
    seed: int,
    settings: Settings,
    context: Context,
) -> Problem:
    catalogue, stats, product = given.catalogue, given.stats, settings.combine == "product"
    bank, traits = catalogue.bank, scaler.traits(stats, dtype)
    cosine = settings.normalize == "cosine" and not product
    stack_width = given.data.source.shape[0] if settings.stacked else None
    description = Description(
        given.data.schema,
        scaler,
        catalogue,
        np.ones(len(bank)),
        settings.combine,
        cosine,
        stack_width,
    )
    constant = (bank.sum_over_features((stats.high > stats.low).astype(float)) == 0)[bank.family]
    rows = gather(given, scaler, order, dtype, context)
    sample = Problem(description, rows, order, traits, constant, seed).sample(given, context)
    constant |= calibration.check_externals(catalogue, sample, product)
    constant &= not constant.all()
    description = description.with_bank(
        parameter=calibration.with_widths(catalogue, sample).parameter
    )
    if isinstance(kernel := description.kernel(traits), Sum):
        description = replace(
            description, scales=calibration.scales(kernel, sample, settings.normalize, constant)
        )
    return Problem(description, rows, order, traits, constant, seed)


def float32_serves(problem: Problem, given: Input, settings: Settings, context: Context) -> bool:
    targets, sample = given.targets, problem.sample(given, context)
    cost = (
        targets.cost(settings) * targets.class_weights.max() * targets.weights.max() / targets.unit
    )
    allowed = settings.tol / (ROUNDING_SAFETY * max(cost, 1.0))
    kernel: Sum | Product = problem.description.kernel(problem.traits)
    d = starting_weights(problem, settings)
    return calibration.rounding(kernel, sample, d, given.n_rows, allowed) <= allowed


def starting_weights(problem: Problem, settings: Settings) -> np.ndarray:
    allowed = ~problem.constant
    if isinstance(settings.init, str):
        random = np.random.default_rng(problem.seed)
        d = allowed * (1.0 if settings.init == "uniform" else random.uniform(size=len(allowed)))
        d = d / (norm(d, settings.p) if settings.constrained else d.sum())
    else:
        d = np.array(settings.init, float)
        if d.shape != allowed.shape or not (np.isfinite(d).all() and d.min() >= 0 and d.any()):
            raise ValueError(
                f"init must hold {len(allowed)} weights, one for each base kernel, none negative "
                f"and not all zero. It has the shape {d.shape}."
            )
        if settings.constrained and len(d) == 1:
            d[0] = 1
    return settings.penalty.project(d * allowed, 1e-30) * allowed
