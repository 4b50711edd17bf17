"""Training on centres as a `Trainer`: a search for the centres if one is needed, then the solve."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from oocmkl.kernels import normalization
from oocmkl.kernels.centers.base_kernel import BaseKernel
from oocmkl.kernels.centers.matrix import CenterMatrix
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.model.base import Model
from oocmkl.model.contents import classes_in
from oocmkl.model.description import Description, description_in
from oocmkl.model.kernel_model import KernelModel
from oocmkl.solvers.primal.state import PrimalState
from oocmkl.storage.archive import Archive
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers import plan, saved_state, warm_start
from oocmkl.training.centers.plan import CenterPlan
from oocmkl.training.centers.problem import CenterProblem, with_traces
from oocmkl.training.centers.run import CenterRun
from oocmkl.training.centers.screening import SumSearch, depends_on_settings
from oocmkl.training.centers.search import CenterSearch
from oocmkl.training.centers.solving import Centers
from oocmkl.training.centers.stream import draw_sample
from oocmkl.training.centers.widths import ProductSearch
from oocmkl.training.job import fingerprints
from oocmkl.training.job.codec import Arrays
from oocmkl.training.job.trainer import CHECKPOINTS, CheckpointHeader, Estimate, Start
from oocmkl.training.kernel_trainer import KernelTrainer
from oocmkl.training.prepare.label_checks import several_targets_error
from oocmkl.training.prepare.problem import FLOAT64, starting_weights
from oocmkl.training.settings import Settings

# float32 serves down to this tolerance, times the largest cost times the kernel's diagonal.
FLOAT32_TOLERANCE = 2e-6
# It also wants the targets' spread, and the costs, to be between these.
FLOAT32_SIZES = 1e-8, 1e8
# The kernels, and the centres of each, that stand for the cost of a pass in a plan.
TIMED_KERNELS, TIMED_CENTERS = 16, 256
# What a fit spends on Hessians and on choosing centres, in dense Hessians of the first size.
USUAL_HESSIANS = 2


class CenterTrainer(KernelTrainer[CenterProblem]):
    name = "centres"
    selected_by: ClassVar = {"n_centers": "auto", "loss": None}
    streams = True

    run: CenterSearch | CenterRun
    _point: Settings | None = None
    _centers: Centers | None = None
    _earlier: KernelModel | None = None  # to start the first point from
    _state: PrimalState | None = None  # of the last point, to start the next from

    @classmethod
    def serves(cls, settings: Settings, classes: np.ndarray | None) -> bool:
        return settings.on_centers and settings.nu is None

    @classmethod
    def owns(cls, arrays: Arrays) -> bool:
        return "centers.sizes" in arrays

    @cached_property
    def sizing(self) -> CenterPlan:
        labels, n_tasks = self.survey.labels, self.survey.labels.coding.n_tasks
        if labels.has_several_targets:
            raise several_targets_error("n_centers, and each loss that needs it,")
        return CenterPlan.of(
            self.survey.source,
            self.catalogue,
            labels.n_weighted,
            n_tasks,
            self.settings,
            self.context,
        )

    @property
    def survey_memory(self) -> int:
        return self.sizing.work_memory

    def digests(self) -> tuple[str, str, str, str]:
        rows = self.survey.summed_digest(self.survey_memory)
        return rows, *self.survey.labels.digests, fingerprints.of_catalogue(self.catalogue)

    def prepare(self, saved: Archive | None) -> None:
        if saved is not None and saved.header.get("whole_sample"):
            self.sizing = self.sizing.with_all_rows()
        super().prepare(saved)
        if saved is not None and saved.header["layout"] != saved_state.SEARCH:
            self._centers = saved_state.centers_in(saved.header, saved.arrays)

    def with_rows(
        self, description: Description, constant: np.ndarray, seed: int, dtype: np.dtype
    ) -> CenterProblem:
        shards, labels, sizing = self.survey.shards, self.survey.labels, self.sizing
        scaler = description.scaler
        sample = draw_sample(
            shards, labels, scaler, dtype, sizing.sample, seed, sizing.sample_memory, self.context
        )
        traits = scaler.traits(self.stats, dtype)
        return CenterProblem(
            description, sample.rows, traits, constant, seed, sample, shards, labels, sizing
        )

    def labelled_sample(
        self, problem: CenterProblem, size: int
    ) -> tuple[normalization.CalibrationRows, np.ndarray]:
        sample, labels = problem.sample, problem.labels
        weights, values = sample.weights[:size], sample.values[:size]
        if labels.classes is not None:
            weights = weights / labels.class_weights[values]
        space, rows = problem.space(self.context), np.arange(len(weights))
        weights = weights / weights.sum()
        return normalization.CalibrationRows(space, problem.traits, rows, weights), values

    def calibrated(self, problem: CenterProblem) -> CenterProblem:
        problem = super().calibrated(problem)
        is_partial = len(problem.sample) < problem.labels.n_weighted
        return (
            with_traces(problem) if self.settings.normalize == "trace" and is_partial else problem
        )

    def float32_serves(self, problem: CenterProblem) -> bool:
        settings, labels = self.settings, problem.labels
        rows = np.arange(min(len(problem.sample), normalization.SAMPLE_ROWS))
        evaluator = problem.kernel.evaluator(starting_weights(problem, settings))
        diagonal = KernelMatrix(evaluator, problem.space(self.context)).diagonal(rows)
        cost = (settings.C or 1) * labels.largest_weight
        in_range = all(FLOAT32_SIZES[0] < size < FLOAT32_SIZES[1] for size in (cost, labels.spread))
        return in_range and settings.tol >= FLOAT32_TOLERANCE * max(
            5, cost * float(diagonal.mean())
        )

    def begin(self, point: Settings, start: Start | None) -> None:
        problem, last, self._point = self.problem, self._point, point
        self._earlier = warm_start.usable(start, problem) if last is None else None
        if last is not None and any(depends_on_settings(problem, p) for p in (last, point)):
            self._centers = self._state = None
        if self._centers is not None:
            self._solve_on(self._centers, point)
        elif point.form.product:
            d = None if self._earlier is None else self._earlier.weights.mean(axis=0)
            self.run = ProductSearch(problem, point, self.context, d)
        else:
            self.run = SumSearch(problem, point, self.context)
            if self.run.finished:  # There is nothing to search for.
                self.advance()

    def _solve_on(self, centers: Centers, point: Settings) -> None:
        run, state = CenterRun(self.problem, centers, point, self.context), self._state
        if state is not None:
            run.start_from(replace(state, passes=0, rows_passed=0), max(state.stage - 1, 0))
        elif self._earlier is not None:
            with self.context.unstoppable():  # Otherwise a stop would put a constant in its place.
                warm_start.start_from(self._earlier, run)
        self.run, self._centers = run, centers

    def advance(self) -> bool:
        """The solve follows the search, and a solve that stalls goes on in float64.

        The squared hinge's sample then grows, since it may lack the few rows that hold the optimum.
        """
        run = self.run
        assert self._point is not None
        if isinstance(run, CenterSearch):
            self._solve_on(run.result(), self._point)
            self.context.workers.profile["prepare"] = self.context.elapsed
            return True
        sizing = self.sizing.with_all_rows() if run.design.loss.form.one_sided else self.sizing
        if self.problem.traits.dtype == FLOAT64 and sizing == self.sizing:
            return False
        run.release()
        with self.context.unstoppable():
            self.sizing = sizing
            self.problem = self.in_float64(self.problem)
            self.run = CenterRun(self.problem, run.centers, self._point, self.context)
        self.run.start_from(run.state, run.state.stage)
        return True

    def checkpoint_header(self) -> CheckpointHeader:
        header, arrays = super().checkpoint_header()
        header["whole_sample"] = len(self.problem.sample) == self.sizing.n_rows
        if isinstance(self.run, CenterSearch):
            return CheckpointHeader(header | {"format_version": saved_state.SEARCH_VERSION}, arrays)
        arrays |= saved_state.of_centers(self.run.centers)
        return CheckpointHeader(header | {"format_version": saved_state.VERSION}, arrays)

    def model(self, arrays: Arrays, reason: str, n_models: int) -> Model:
        """A search that was stopped gives the model of its best pilot."""
        if isinstance(run := self.run, CenterSearch):
            centers = run.centers_in(arrays)
        else:
            centers, self._state = run.centers, run.state
            run.release()
        return saved_state.model_in(self.problem.description, self.classes, centers, arrays, reason)

    @classmethod
    def saved_model(
        cls, saved: Archive, reason: str, kernels: Any, workdir: Path, memory: int
    ) -> Model:
        header, arrays = saved.header, saved.arrays
        description, classes = description_in(header, arrays, kernels), classes_in(header, arrays)
        centers = saved_state.centers_in(header, arrays)
        return saved_state.model_in(description, classes, centers, arrays, reason)

    def plan(self) -> Estimate:
        sizing, sample = self.sizing, self.sampled_problem(self.settings)
        n_rows, n_tasks, centers = sizing.n_rows, sizing.n_tasks, sizing.centers
        itemsize, row_bytes = sample.traits.dtype.itemsize, self.row_bytes(sample)
        row_seconds = self._row_seconds(sample)
        hessian = plan.HessianSize(sizing.sample, centers, row_seconds, itemsize)
        hessian_rows = replace(hessian, n_sampled=hessian.first).later(0, centers**2 / 2)[1]
        passes = plan.USUAL_PASSES + USUAL_HESSIANS * n_tasks * hessian_rows / n_rows
        pass_seconds = n_rows * row_seconds / self.context.threads
        shares, spilled = sizing.needs(itemsize, row_bytes)
        description = self.description_bytes(n_tasks)
        checkpoint = description + centers * (2 * row_bytes + 8 * plan.VECTORS_PER_TASK * n_tasks)
        kept = CHECKPOINTS * (self.settings.workdir is not None)
        return Estimate(
            memory=shares,
            disk={"matrices and sample": spilled, "checkpoints": kept * checkpoint},
            seconds=passes * pass_seconds,
            pass_seconds=pass_seconds,
            model_bytes=description + centers * self.vector_bytes(sample),
            kernels=len(sample.constant),
            tasks=n_tasks,
            dtype=sample.traits.dtype.name,
            centers=centers,
        )

    def _row_seconds(self, sample: CenterProblem) -> float:
        """What a row of a pass would take on one thread, judged by a few kernels and centres."""
        sizing, d, count = self.sizing, starting_weights(sample, self.settings), len(sample.sample)
        some = [0] if self.settings.form.product else range(0, len(d), -(-len(d) // TIMED_KERNELS))
        kernels = [BaseKernel.of(sample.kernel, k, d) for k in some]
        index = np.arange(0, count, -(-count // TIMED_CENTERS))
        index = index[: max(1, sizing.centers // len(kernels))]
        rows = MemoryRows(sample.rows.take(np.tile(index, len(kernels))))
        matrix = CenterMatrix(kernels, rows, np.full(len(kernels), len(index)), sizing.work_memory)
        return matrix.row_seconds(sizing.n_tasks) * sizing.centers / matrix.size + plan.ROW_SECONDS
