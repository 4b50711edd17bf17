"""The exact solver as a `Trainer`."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from oocmkl.context import Stop
from oocmkl.kernels import normalization
from oocmkl.kernels.combined import Sum
from oocmkl.kernels.matrix import Workspace
from oocmkl.migrations.jobs import classes_kept, scales_penalty
from oocmkl.model.base import Model
from oocmkl.model.contents import classes_in
from oocmkl.model.description import Description, description_in, format_version
from oocmkl.model.kernel_model import KernelModel
from oocmkl.runtime.cluster import active_client
from oocmkl.solvers.dual.margins import LEAST_MIRRORED
from oocmkl.solvers.protocols import Zeros
from oocmkl.storage.archive import Archive
from oocmkl.storage.blocks.grid import store_bytes
from oocmkl.storage.checkpoint import store_folder
from oocmkl.storage.protocols import Rows
from oocmkl.storage.rows.store import RowStore
from oocmkl.storage.spill import Spill
from oocmkl.training.exact import plan, saved_state, stored
from oocmkl.training.exact.budget import ExactBudget, budget_for
from oocmkl.training.exact.cluster import ClusterRun
from oocmkl.training.exact.compile_ahead import compiling_ahead
from oocmkl.training.exact.local import LocalRun
from oocmkl.training.exact.local_start import local_start
from oocmkl.training.exact.one_class import OneClassStart
from oocmkl.training.exact.pace import LongFitWatch, time_one_entry
from oocmkl.training.exact.plan import Needs
from oocmkl.training.exact.rows import ExactProblem, RowMaker, keep_rows, kept_rows, rows_name
from oocmkl.training.exact.support import TrainingRows
from oocmkl.training.exact.targets import Targets
from oocmkl.training.exact.warm_start import solution_from
from oocmkl.training.job import fingerprints
from oocmkl.training.job.codec import Arrays
from oocmkl.training.job.run import Run, outcome_of
from oocmkl.training.job.saved_weights import weights_in
from oocmkl.training.job.trainer import CHECKPOINTS, CheckpointHeader, Estimate, Start
from oocmkl.training.kernel_trainer import KernelTrainer
from oocmkl.training.prepare.evidence_rows import independent_rows
from oocmkl.training.prepare.problem import FLOAT64, starting_weights
from oocmkl.training.settings import Settings

# float32 serves while its error in a margin, times this, is below the tolerance.
ROUNDING_SAFETY = 2.0
# Targets and costs must be within this factor of 1: the SMO squares them in the kernel's type.
FLOAT32_SIZE = 1e12
# Below this lam a sum's weights grow so far that rounding at the starting ones tells nothing.
WEAK_PENALTY = 0.01
# Passes of every row against every row that a fit takes on noisy data.
USUAL_PASSES = 3
# A checkpoint has two row numbers for each row.
CHECKPOINT_PER_ROW = 16


class ExactTrainer(KernelTrainer[ExactProblem]):
    name = "exact"
    selected_by: ClassVar[dict[str, Any]] = {}

    _order: np.ndarray | None = None
    _saved_dtype: str | None = None  # until the first run begins: that of the checkpoint's rows
    _penalty_units = True

    @classmethod
    def serves(cls, settings: Settings, classes: np.ndarray | None) -> bool:
        return True

    @classmethod
    def owns(cls, arrays: Arrays) -> bool:
        return "svm.beta" in arrays

    @cached_property
    def budget(self) -> ExactBudget:
        return budget_for(self.survey, self.catalogue, self.settings, self.context.memory)

    @property
    def survey_memory(self) -> int:
        return self.budget.preparation

    @cached_property
    def targets(self) -> Targets:
        targets, workdir = Targets.of(self.survey), self.context.workdir
        weighted = self.survey.labels.sizes > 0
        if targets.classes is None or weighted.all() or workdir is None:
            return targets
        saved = workdir.load()
        if saved is None or (before := classes_in(saved.header, saved.arrays)) is None:
            return targets
        return targets.among(classes_kept(before, targets.classes, weighted))

    @property
    def classes(self) -> np.ndarray | None:
        return self.targets.classes

    def default_cost(self) -> float:
        return self.targets.cost(self.settings)

    def digests(self) -> tuple[str, str, str, str]:
        rows, targets = self.survey.ordered_digest(self.survey_memory), self.targets
        classes = [] if targets.classes is None else [str(label) for label in targets.classes]
        labels = fingerprints.digest(targets.values, classes)
        kernels = fingerprints.of_catalogue(self.catalogue)
        return rows, labels, fingerprints.digest(targets.weights), kernels

    def prepare(self, saved: Archive | None) -> None:
        context, self._watch = self.context, LongFitWatch()
        if not self.settings.stacked:
            context.stack.enter_context(compiling_ahead(context.threads, context.memory))
        if saved is not None:
            self._order, self._saved_dtype = np.array(saved.arrays["order"]), saved.header["dtype"]
            self._penalty_units = scales_penalty(saved.header)
        super().prepare(saved)
        self._serve_kernel()

    def with_rows(
        self, description: Description, constant: np.ndarray, seed: int, dtype: np.dtype
    ) -> ExactProblem:
        scaler, context = description.scaler, self.context
        maker = RowMaker(self.survey.source, self.targets, scaler, self.budget, context)
        if self._order is None:
            self._order = maker.order(self.stats, seed)
        rows: Rows | None = kept_rows(dtype, context) if dtype.name == self._saved_dtype else None
        rows = maker.gather(self._order, self.stats, dtype) if rows is None else rows
        traits = scaler.traits(self.stats, dtype)
        return ExactProblem(
            description, rows, traits, constant, seed, self._order, self._penalty_units
        )

    def labelled_sample(
        self, problem: ExactProblem, size: int
    ) -> tuple[normalization.CalibrationRows, np.ndarray]:
        """It is drawn by the user's row numbers, so that the order and the budget play no part."""
        order, rows = problem.order, problem.rows
        drawn, size = np.zeros(len(order), bool), min(len(order), size)
        drawn[np.random.default_rng(problem.seed).choice(len(order), size, replace=False)] = True
        some = np.flatnonzero(drawn[order])
        some = some[np.argsort(order[some])]
        user_rows = self.targets.user_rows(order[some])
        if self.settings.weighs_evidence and (groups := self.survey.inputs.groups) is not None:
            kept = independent_rows(groups[user_rows], self.targets.values[user_rows])
            some, user_rows = some[kept], user_rows[kept]
        weights = self.targets.weights[user_rows]
        space = Workspace(rows, rows, self.context.workers, self.budget.workspace)
        sample = normalization.CalibrationRows(space, problem.traits, some, weights / weights.sum())
        return sample, self.targets.values[user_rows]

    def float32_serves(self, problem: ExactProblem) -> bool:
        settings, targets = self.settings, self.targets
        largest = targets.costs(settings) * targets.class_weights.max() * targets.weights.max()
        if not all(1 / FLOAT32_SIZE < size < FLOAT32_SIZE for size in (*largest, *targets.units)):
            return False
        if settings.combine == "sum" and (settings.lam or 1) < WEAK_PENALTY:
            return False
        allowed = settings.tol / (ROUNDING_SAFETY * np.max(largest / targets.units, initial=1.0))
        kernel, d = problem.description.kernel(problem.traits), starting_weights(problem, settings)
        sample = self.calibration_sample(problem)
        return normalization.rounding(kernel, sample, d, len(problem.order), allowed) <= allowed

    def _strategy_for(
        self, problem: ExactProblem, row_bytes: int, store: str, already_stored: bool = False
    ) -> plan.Strategy:
        labels, kernel = self.survey.labels, problem.description.kernel(problem.traits)
        n_tasks = labels.coding.n_tasks if self._order is None else self.targets.n_tasks
        sizes = plan.Sizes(labels.n_weighted, row_bytes, n_tasks, self.context.threads)
        return plan.choose(kernel, sizes, self.budget, self.settings, store, already_stored)

    def _serve_kernel(self) -> None:
        """Plan the fit, and open its kernel store if it is sure to have one."""
        problem, settings, context = self.problem, self.settings, self.context
        if context.workdir is not None:
            keep_rows(problem.rows, context)
        row_bytes = int(problem.rows.row_bytes)
        is_stored = stored.is_stored(problem, settings, context)
        self.kernel = problem.description.kernel(problem.traits)
        self.store = stored.LazyStore(problem, self.budget.store, settings, context)
        self.strategy = self._strategy_for(problem, row_bytes, settings.store, is_stored)
        if self.strategy.stored and self.store.open() is None:
            self.strategy = self._strategy_for(problem, row_bytes, "never")

    def begin(self, point: Settings, start: Start | None) -> None:
        zeros = Spill(self.budget.state, lambda: self.context.folder("spill")).zeros
        self.run, self._point, self._saved_dtype = self._new_run(point, start, zeros), point, None

    def _new_run(self, point: Settings, start: Start | None, zeros: Zeros) -> Run:
        problem, context, targets = self.problem, self.context, self.targets
        dual, client = targets.dual(targets.user_rows(problem.order), point, zeros), active_client()
        if point.nu is not None:
            with context.unstoppable():
                one_class = OneClassStart(problem, point, self.strategy.workspace, context)
                dual = one_class.with_unit(dual)
        strategy = plan.for_problem(
            self.strategy,
            problem,
            self.kernel,
            targets.n_tasks,
            point,
            context.workers,
            bool(client),
        )
        run: LocalRun | ClusterRun
        if client is not None and strategy.cluster:
            run = ClusterRun(client, problem, self.budget, dual, zeros, point)
        else:
            run = LocalRun(
                problem, self.kernel, strategy, dual, zeros, point, context, store=self.store
            )
        shape = (1 if point.shared_weights else targets.n_tasks, len(problem.constant))
        if start is not None and _is_alike(start[0], targets.n_tasks, shape):
            run.start_from(solution_from(start, problem, targets, point, zeros))
        elif point.nu is not None and self._saved_dtype is None:
            with suppress(Stop):  # The run meets it again, and has a feasible start of its own.
                run.start_from(one_class.solution(dual, zeros))
        elif strategy.local_start and self._saved_dtype is None and isinstance(self.kernel, Sum):
            with suppress(Stop):  # The run meets it again.
                run.start_from(local_start(problem, self.kernel, strategy, dual, point, context))
        return run

    def advance(self) -> bool:
        """A fit that stalls in float32 goes on in float64."""
        if self.problem.traits.dtype == FLOAT64:
            return False
        with self.context.unstoppable():
            model = self.model(self.run.arrays() | {"history": np.empty((0, 4))}, "stalled", 1)
            self.problem = self.in_float64(self.problem)
            self._serve_kernel()
        self.begin(self._point, (model, self._point))
        return True

    def watch(self) -> None:
        self._watch.look(self.run)

    def checkpoint_header(self) -> CheckpointHeader:
        (header, arrays), problem = super().checkpoint_header(), self.problem
        version = format_version(
            problem.description, self.classes, self.targets.n_tasks, self.settings.to_json()
        )
        if len(problem.order) >= LEAST_MIRRORED:  # Earlier readers know no such pass.
            version = 3
        header |= {"format_version": version, "penalty_units": problem.penalty_units}
        arrays |= {"order": problem.order, "user_rows": self.targets.user_rows(problem.order)}
        return CheckpointHeader(header, arrays)

    def model(self, arrays: Arrays, reason: str, n_models: int) -> Model:
        del self.run  # Its caches make way for the model.
        problem, memory = self.problem, self.budget.model // n_models
        rows = TrainingRows(problem.rows, self.targets.user_rows(problem.order), memory)
        return self._model(problem.description, self.classes, rows, arrays, reason)

    @classmethod
    def saved_model(
        cls, saved: Archive, reason: str, kernels: Any, workdir: Path, memory: int
    ) -> Model:
        header, arrays = saved.header, saved.arrays
        description, classes = description_in(header, arrays, kernels), classes_in(header, arrays)
        store = RowStore(store_folder(workdir, rows_name(header["dtype"])))
        rows = TrainingRows(store, arrays["user_rows"], memory)
        return cls._model(description, classes, rows, arrays, reason)

    @staticmethod
    def _model(
        description: Description,
        classes: np.ndarray | None,
        rows: TrainingRows,
        arrays: Arrays,
        reason: str,
    ) -> Model:
        solution, groups = saved_state.solution_in(arrays), weights_in(arrays, False)
        support = np.flatnonzero(solution.coefficients.any(axis=0))
        return KernelModel(
            description=description,
            classes=classes,
            weights=solution.weights,
            intercept=solution.intercepts,
            outcome=outcome_of(
                [w.objective for w in groups],
                [w.proved_gap for w in groups],
                sum(w.solves for w in groups),
                reason,
                arrays,
            ),
            **rows.kept_by_model(support, solution.coefficients),
        )

    @cached_property
    def _sample(self) -> ExactProblem:
        # Rounding grows with the root of the rows, so the sample is held to a tighter tolerance.
        share = np.sqrt(self.survey.sample.labels.n_weighted / self.survey.labels.n_weighted)
        return self.sampled_problem(replace(self.settings, tol=self.settings.tol * float(share)))

    @cached_property
    def _entry_seconds(self) -> float:
        n_rows = self.survey.labels.n_weighted
        return time_one_entry(self._sample, n_rows, self.settings, self.context)

    def seconds(self) -> float:
        labels = self.survey.labels
        entries = labels.n_weighted**2 * labels.coding.n_tasks**0.5
        return USUAL_PASSES * entries * self._entry_seconds

    def plan(self) -> Estimate:
        strategy = self._strategy_for(
            self._sample, self.row_bytes(self._sample), self.settings.store
        )
        n_tasks = self.survey.labels.coding.n_tasks
        return self._estimate(
            strategy, bool(strategy.store), n_tasks, self.description_bytes(n_tasks)
        )

    def _estimate(self, needs: Needs, store: bool, n_tasks: int, description: int) -> Estimate:
        sample, n_rows, budget = self._sample, self.survey.labels.n_weighted, self.budget
        rows, n_kernels = n_rows * self.row_bytes(sample), len(sample.constant)
        kept = CHECKPOINTS * (self.settings.workdir is not None)
        disk = {
            "rows": rows
            * (2 if rows > budget.rows else bool(kept)),  # Sorting takes a second copy.
            "state": needs.state_bytes * (needs.state_bytes > budget.state),
            "checkpoints": kept * (description + needs.state_bytes + CHECKPOINT_PER_ROW * n_rows),
            "kernel store": (store_bytes(n_rows, n_kernels, sample.traits.dtype) + rows) * store,
        }
        return Estimate(
            memory=needs.shares,
            disk=disk,
            seconds=self.seconds(),
            pass_seconds=self._entry_seconds * n_rows**2,
            model_bytes=description + n_rows * self.vector_bytes(sample),
            kernels=n_kernels,
            tasks=n_tasks,
            dtype=sample.traits.dtype.name,
            rows_on_disk=rows > budget.rows,
        )


def _is_alike(model: Model, n_tasks: int, weights_shape: tuple[int, int]) -> bool:
    """Whether an earlier model has a coefficient for each row and task, as this fit will."""
    exact = type(model) is KernelModel
    return exact and len(model.intercept) == n_tasks and model.weights.shape == weights_shape
