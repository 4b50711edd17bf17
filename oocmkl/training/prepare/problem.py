"""From the user's data to scaled, ordered rows and calibrated kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset
from oocmkl.kernels import normalization
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.combined import Sum
from oocmkl.kernels.compute.batch import dense
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.kernels.matrix import Workspace
from oocmkl.model.scaling import FLOAT32_RANGE, Scaler, Statistics
from oocmkl.model.trained import MOST_ORDERED_FEATURES, Description
from oocmkl.runtime.cluster import active_client
from oocmkl.runtime.spans import spans
from oocmkl.solvers.norms import norm
from oocmkl.solvers.regularizers import LogDet
from oocmkl.storage.rows.gather import gather_rows
from oocmkl.storage.rows.ordering import spatial_order
from oocmkl.storage.rows.scaled import ScaledRows
from oocmkl.storage.rows.store import Rows
from oocmkl.training.prepare.catalogue import TrainingData, roles_in
from oocmkl.training.prepare.label_checks import Targets
from oocmkl.training.settings import Settings

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# float32 serves while its error in a margin, times this, is below the tolerance.
ROUNDING_SAFETY = 2.0

# The same for its error in a kernel's value that comes from rounding the features.
BLUR_SAFETY = 10.0

# Targets and costs must be within this factor of 1: the SMO squares them in the kernel's type.
FLOAT32_SIZE = 1e12

# Below this lam a sum's weights grow so far that rounding at the starting ones tells nothing.
WEAK_PENALTY = 0.01


@dataclass(frozen=True)
class Problem:
    description: Description
    rows: Rows  # row i is the order[i]-th of the user's rows of weight above zero
    order: np.ndarray
    traits: Traits
    constant: np.ndarray  # mask of the kernels that cannot tell any two rows apart
    seed: int
    # Whether LogDet follows the targets' variance. A job that began without that goes on so.
    penalty_units: bool = True


def _sample(
    rows: Rows, order: np.ndarray, traits: Traits, seed: int, given: TrainingData, context: Context
) -> normalization.Sample:
    """Drawn by the user's row numbers, so that the order, and so the budget, plays no part."""
    drawn, size = np.zeros(len(order), bool), min(len(order), normalization.SAMPLE_ROWS)
    drawn[np.random.default_rng(seed).choice(len(order), size, replace=False)] = True
    some = np.flatnonzero(drawn[order])
    some = some[np.argsort(order[some])]
    weights = given.targets.weights[user_rows(given.targets, order[some])]
    space = Workspace(rows, rows, context.workers, given.budget.workspace)
    return normalization.Sample(space, traits, some, weights / weights.sum())


def user_rows(targets: Targets, order: np.ndarray) -> np.ndarray:
    return order if targets.weights.all() else np.flatnonzero(targets.weights)[order]


def _is_mixed(targets: Targets) -> bool:
    """Whether labels change from row to row at least half as often as shuffled ones would."""
    labels = targets.values.reshape(len(targets.values), -1)[targets.weights > 0, 0]
    labels = labels > np.median(labels) if targets.classes is None else labels
    by_chance = 1 - np.sum((np.bincount(labels) / len(labels)) ** 2)
    return bool(np.count_nonzero(labels[1:] != labels[:-1]) >= by_chance * len(labels) / 2)


def _order(given: TrainingData, scaler: Scaler, seed: int, context: Context) -> np.ndarray:
    n, width = given.n_rows, given.data.source.shape[1]
    if width > MOST_ORDERED_FEATURES:  # No tree helps here, but rows sorted by class would hurt.
        return (
            np.arange(n) if _is_mixed(given.targets) else np.random.default_rng(seed).permutation(n)
        )
    stride = -(-n * (4 * width + 24) // (given.budget.free // 2))
    sample, seen = np.empty((-(-n // stride), width), FLOAT32), 0
    step = max(1, given.budget.free // (64 * width))
    # The order is worked out in float32, so rows outside its range are first brought into it.
    reach = scaler.reach(given.stats).max()
    if reach > 0 and not FLOAT32_RANGE[0] < reach < FLOAT32_RANGE[1]:
        scaler = replace(scaler, factor=scaler.factor / reach)

    def blocks() -> Iterator[np.ndarray]:
        for block in given.blocks(scaler, FLOAT32, context):
            yield from (dense(block[span]) for span in spans(block.shape[0], step))

    for block in blocks():
        chosen, filled = block[-seen % stride :: stride], -(-seen // stride)
        sample[filled : filled + len(chosen)] = chosen
        seen += len(block)
    return spatial_order(sample, [sample] if stride == 1 else blocks())


def rows_name(dtype: np.dtype | str) -> str:
    """The name of the folder that holds the prepared rows."""
    return f"rows-{np.dtype(dtype).name}"


def gather(
    given: TrainingData, scaler: Scaler, order: np.ndarray, dtype: np.dtype, context: Context
) -> Rows:
    source, width = given.data.source, given.data.source.shape[1]
    row_bytes = int(source.row_bytes) if source.sparse else width * dtype.itemsize
    # A workdir and a cluster need rows of their own. Otherwise a copy on disk would gain nothing.
    if len(order) * row_bytes > given.budget.rows and not (context.workdir or active_client()):
        numbers = user_rows(given.targets, order)
        if ScaledRows.can_read(source, numbers):
            return ScaledRows(source, numbers, scaler.offset, scaler.factor, dtype)
    return gather_rows(
        given.blocks(scaler, dtype, context),
        order,
        width,
        dtype,
        source.sparse,
        row_bytes,
        given.budget.rows,
        lambda: context.folder(rows_name(dtype)),
        context.check,
    )


def prepare(given: TrainingData, settings: Settings, context: Context) -> Problem:
    stats, roles, seed = given.stats, roles_in(given.catalogue), settings.draw_seed()
    scaler = Scaler.learn(stats, roles, standardize=settings.scale is not None)
    normalization.refuse_overflow(given.catalogue, scaler.reach(stats))
    order = _order(given, scaler, seed, context)

    def problem_in(dtype: np.dtype) -> Problem:
        rows = gather(given, scaler, order, dtype, context)
        traits = scaler.traits(stats, dtype)
        sample = _sample(rows, order, traits, seed, given, context)
        found = calibrated(given.data, given.catalogue, stats, scaler, sample, settings)
        return Problem(found[0], rows, order, traits, found[1], seed)

    if not isinstance(settings.regularizer, LogDet) and scaler.fits_float32(stats, roles):
        problem = problem_in(FLOAT32)
        if float32_serves(problem, given, settings, context):
            return problem
        del problem  # Its rows make way for the wider ones.
    return problem_in(FLOAT64)


def calibrated(
    data: Dataset,
    catalogue: Catalogue,
    stats: Statistics,
    scaler: Scaler,
    sample: normalization.Sample,
    settings: Settings,
) -> tuple[Description, np.ndarray]:
    """The kernels checked, with their widths and scales set; and a mask of the constant ones."""
    bank, varies = catalogue.bank, stats.high > stats.low
    constant = (bank.sum_over_features(varies.astype(float)) == 0)[bank.family]
    constant |= normalization.check_externals(catalogue, sample, settings.form.product)
    constant &= not constant.all()  # Some kernel must carry the weight.
    bank = normalization.with_widths(normalization.with_quantiles(catalogue, sample), sample)
    description = Description(
        schema=data.schema,
        scaler=scaler,
        catalogue=catalogue,
        scales=np.ones(len(bank)),
        combine=settings.combine,
        cosine=settings.form.cosine,
        stack_width=data.source.shape[0] if settings.stacked else None,
    ).with_bank(parameter=bank.parameter, maps=bank.maps)
    if settings.normalize in ("variance", "trace") and not settings.form.product:
        kernel = Sum(description.catalogue.bank, sample.traits, description.scales)
        scales = normalization.scales(kernel, sample, settings.normalize, constant)
        description = replace(description, scales=scales)
    return description, constant


def float32_serves(
    problem: Problem, given: TrainingData, settings: Settings, context: Context
) -> bool:
    description, targets = problem.description, given.targets
    if BLUR_SAFETY * normalization.blur(description.catalogue.bank, problem.traits) > settings.tol:
        return False
    largest = targets.costs(settings) * targets.class_weights.max() * targets.weights.max()
    if not all(1 / FLOAT32_SIZE < size < FLOAT32_SIZE for size in (*largest, *targets.units)):
        return False
    if settings.combine == "sum" and (settings.lam or 1) < WEAK_PENALTY:
        return False
    allowed = settings.tol / (ROUNDING_SAFETY * np.max(largest / targets.units, initial=1.0))
    kernel = description.kernel(problem.traits)
    sample = _sample(problem.rows, problem.order, problem.traits, problem.seed, given, context)
    d = starting_weights(problem, settings)
    return normalization.rounding(kernel, sample, d, given.n_rows, allowed) <= allowed


class _Seeded(Protocol):
    @property
    def constant(self) -> np.ndarray: ...

    @property
    def seed(self) -> int: ...


def starting_weights(problem: _Seeded, settings: Settings) -> np.ndarray:
    allowed = ~problem.constant
    if isinstance(settings.init, str):
        random = np.random.default_rng(problem.seed)
        d = allowed * (1.0 if settings.init == "uniform" else random.uniform(size=len(allowed)))
        d = d / (norm(d, settings.p) if settings.constrained else d.sum())
    elif settings.constrained and len(allowed) == 1:  # The solver takes this weight as fixed.
        d = np.ones(1)
    else:
        d = np.asarray(settings.init, float) * allowed
    return settings.penalty.project(d, 1e-30) * allowed
