"""From the user's data to a scaled sample and calibrated kernels, in two passes over the rows."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.data import Dataset
from oocmkl.kernels import metrics, normalization
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.combined import Product, Sum, diagonal_sum
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.model.scaling import Scaler, Statistics
from oocmkl.model.trained import Description
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.losses.huber import Huber
from oocmkl.solvers.losses.logistic import Logistic
from oocmkl.solvers.losses.smooth import SmoothLoss
from oocmkl.solvers.losses.squared import Squared
from oocmkl.solvers.losses.squared_hinge import SquaredHinge
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers.design import Fitting
from oocmkl.training.centers.plan import CenterPlan
from oocmkl.training.centers.stream import Sample, draw_sample
from oocmkl.training.cluster.shards import shards_of
from oocmkl.training.prepare import catalogue as inputs
from oocmkl.training.prepare import problem as exact
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.missing_views import among_present
from oocmkl.training.prepare.shards import OneShard, Shard, Shards
from oocmkl.training.prepare.statistics import WatchedShard, column_statistics
from oocmkl.training.settings import Settings

# Huber's threshold when `epsilon` is not given, in standard deviations of the targets.
DEFAULT_THRESHOLD = 0.5

# float32 serves down to this tolerance, times the largest cost times the kernel's diagonal.
FLOAT32_TOLERANCE = 2e-6

# It also wants the targets' spread, and the costs, to be between these.
FLOAT32_SIZES = 1e-8, 1e8


@dataclass(frozen=True)
class StreamedData:
    """What the user gave to `fit`, read once and found sound."""

    data: Dataset
    shards: Shards
    labels: Labels
    catalogue: Catalogue
    stats: Statistics
    plan: CenterPlan

    @classmethod
    def of(
        cls, data: Dataset, y: Any, weights: Any, stack: Any, settings: Settings, context: Context
    ) -> "StreamedData":
        whole = Shard.of(data.source, y, weights, context.check)
        catalogue = inputs.catalogue_for(data.schema, stack, settings)
        # A precomputed matrix is the caller's to read.
        precomputed = any(isinstance(e, FromMatrix) for e in catalogue.bank.externals.values())
        shards = OneShard(whole) if precomputed else shards_of(whole, context)
        labels = Labels.of(shards, settings)
        sizes = labels.n_weighted, labels.coding.n_tasks
        plan = CenterPlan.of(data.source, catalogue, *sizes, settings, context)
        stats = column_statistics(shards, labels, plan.work_memory)
        inputs.refuse_negative_bins(data.schema, catalogue, stats)
        stats = among_present(stats, data, WatchedShard(whole, labels), plan.work_memory, context)
        return cls(data, shards, labels, catalogue, stats, plan)

    def fitting(self, settings: Settings) -> Fitting:
        labels, name = self.labels, settings.loss_name
        threshold = settings.epsilon or DEFAULT_THRESHOLD * labels.spread
        losses: dict[str, SmoothLoss] = {
            "logistic": Logistic(),
            "squared_hinge": SquaredHinge(),
            "squared": Squared(),
            "huber": Huber(float(threshold)),
        }
        return Fitting(losses[name], float(settings.C or 1), labels.targets, labels.coding.n_tasks)

    def sample(self, scaler: Scaler, dtype: np.dtype, seed: int, context: Context) -> Sample:
        sizes = self.plan.sample, seed, self.plan.sample_memory
        return draw_sample(self.shards, self.labels, scaler, dtype, *sizes, context)


@dataclass(frozen=True)
class CenterProblem:
    given: StreamedData
    description: Description
    sample: Sample
    constant: np.ndarray  # mask of the kernels that cannot tell any two rows apart
    seed: int

    @cached_property
    def traits(self) -> Traits:
        return self.description.scaler.traits(self.given.stats, np.dtype(self.sample.rows.dtype))

    @cached_property
    def kernel(self) -> Sum | Product:
        return self.description.kernel(self.traits)

    def space(self, context: Context) -> Workspace:
        rows = self.sample.rows
        return Workspace(rows, rows, context.workers, self.given.plan.work_memory)

    def in_float64(self, context: Context) -> "CenterProblem":
        sample = self.given.sample(self.description.scaler, exact.FLOAT64, self.seed, context)
        return CenterProblem(self.given, self.description, sample, self.constant, self.seed)


def prepare(given: StreamedData, settings: Settings, context: Context) -> CenterProblem:
    stats, roles, seed = given.stats, inputs.roles_in(given.catalogue), settings.draw_seed()
    scaler = Scaler.learn(stats, roles, standardize=settings.scale is not None)
    normalization.refuse_overflow(given.catalogue, scaler.reach(stats))

    def problem_in(dtype: np.dtype) -> CenterProblem:
        sample = given.sample(scaler, dtype, seed, context)
        space = Workspace(sample.rows, sample.rows, context.workers, given.plan.work_memory)
        weights = sample.weights[: normalization.SAMPLE_ROWS]
        if given.labels.classes is not None:
            weights = weights / given.labels.class_weights[sample.values[: len(weights)]]
        few = np.arange(len(weights)), weights / weights.sum()
        calibrating = normalization.Sample(space, scaler.traits(stats, dtype), *few)
        description, constant = exact.calibrated(
            given.data, given.catalogue, stats, scaler, calibrating, settings
        )
        problem = CenterProblem(given, description, sample, constant, seed)
        partial_trace = settings.normalize == "trace" and len(sample) < given.labels.n_weighted
        return _with_traces(problem) if partial_trace else problem

    if scaler.fits_float32(stats, roles):
        if float32_serves(problem := problem_in(exact.FLOAT32), settings, context):
            return problem
        del problem
    return problem_in(exact.FLOAT64)


def _with_traces(problem: CenterProblem) -> CenterProblem:
    """The problem with each kernel scaled by its trace on all rows, and not on the sample."""
    given, description, kernel = problem.given, problem.description, problem.kernel
    if not isinstance(kernel, Sum):
        return problem
    traces = np.full(len(kernel.bank), float(given.labels.n_weighted))
    if (kernel.bank.metric > metrics.CHI_SQUARED).any():  # Otherwise the diagonal is 1.
        work = partial(_traces, description, problem.traits, given.labels, given.plan.work_memory)
        traces = given.shards.fold(work, operator.add)
    scales = 1 / np.where((traces > 0) & ~problem.constant, traces, 1)
    description = replace(description, scales=scales)
    return CenterProblem(given, description, problem.sample, problem.constant, problem.seed)


def _traces(
    description: Description, traits: Traits, labels: Labels, memory: int, shard: Shard
) -> np.ndarray:
    kernel, memory = description.kernel(traits), min(memory, shard.memory // 2)
    assert isinstance(kernel, Sum)
    traces = np.zeros(len(kernel.bank))
    for span, block in shard.batches(memory // 4):
        weighted = np.flatnonzero(labels.row_weights(shard, span))
        rows = MemoryRows(description.scaler.transform(block, kernel.dtype))
        space = Workspace(rows, rows, Workers(), memory)
        traces += kernel.measure(space, diagonal_sum(weighted, np.ones(len(weighted))))
    return traces


def float32_serves(problem: CenterProblem, settings: Settings, context: Context) -> bool:
    blur = normalization.blur(problem.description.catalogue.bank, problem.traits)
    labels, d = problem.given.labels, exact.starting_weights(problem, settings)
    rows = np.arange(min(len(problem.sample), normalization.SAMPLE_ROWS))
    matrix = KernelMatrix(problem.kernel.evaluator(d), problem.space(context))
    cost = (settings.C or 1) * labels.largest_weight
    least = FLOAT32_TOLERANCE * max(5, cost * float(matrix.diagonal(rows).mean()))
    in_range = all(FLOAT32_SIZES[0] < size < FLOAT32_SIZES[1] for size in (cost, labels.spread))
    return in_range and settings.tol >= max(least, exact.BLUR_SAFETY * blur)
