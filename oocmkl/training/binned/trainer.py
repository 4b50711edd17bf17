"""Binned kernels as a `Trainer`: the search if one is asked for, and then the solve."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from oocmkl.data.schema import Schema
from oocmkl.kernels.binned.index import BinIndex
from oocmkl.kernels.binned.keys import Cuts
from oocmkl.kernels.specs import Binned
from oocmkl.kernels.validation import as_list
from oocmkl.model.base import Model
from oocmkl.model.binned.coding import Coding
from oocmkl.model.binned.model import (
    SEEN_ARRAYS,
    VERSION,
    BinnedModel,
    coding_in,
    describe_coding,
    describe_index,
    index_in,
)
from oocmkl.model.binned.specs import resolved
from oocmkl.model.contents import classes_in, describe_classes
from oocmkl.storage.archive import Archive
from oocmkl.training.binned import pilot, plan
from oocmkl.training.binned.estimate import FEATURE_BYTES, estimate_of
from oocmkl.training.binned.features import (
    SAMPLE_CELLS,
    ColumnSample,
    date_columns,
    learn_coding,
    searchable_features,
)
from oocmkl.training.binned.indexing import build_index
from oocmkl.training.binned.result import model_of
from oocmkl.training.binned.rows import BATCH_BYTES, Shuffle, ShuffledRows, labels_in, weights_of
from oocmkl.training.binned.run import BinnedRun, feasible
from oocmkl.training.binned.search import BinSearch
from oocmkl.training.binned.targets import BinnedTargets
from oocmkl.training.job import fingerprints
from oocmkl.training.job.codec import Arrays
from oocmkl.training.job.trainer import CheckpointHeader, Estimate, Start, Trainer
from oocmkl.training.prepare import digests
from oocmkl.training.prepare.budget import Budget
from oocmkl.training.prepare.label_checks import several_targets_error
from oocmkl.training.prepare.problem import initial_weights
from oocmkl.training.settings import Settings

# The limits of this method. Rows are numbered, and costs and coefficients held, in 32 bits.
MOST_COLUMNS, MOST_CLASSES, MOST_ROWS, COST_RANGE = 20_000, 1000, 2**32 - 1, (1e-12, 1e12)
SPREAD_RANGE, WEIGHT_RANGE = (1e-30, 1e30), (1e-20, 1e20)
# A search that is stopped makes its model in so many passes over so many rows.
STOPPED_PASSES, STOPPED_ROWS = 2, 1 << 16
# Before a solve is handed over it has seen so many rows, so that a stop never leaves a constant.
FIRST_ROWS = 1 << 18


class BinnedTrainer(Trainer):
    name = "binned"
    selected_by: ClassVar = {"kernels": "binned"}
    streams = reads_columns = True

    run: BinSearch | BinnedRun
    # Called when the search has ended. A caller that finds another method better raises in it.
    after_search: Callable[[pilot.HeldOut], None] | None = None

    _coding: Coding | None = None
    _shuffle: Shuffle | None = None
    _saved_index: BinIndex | None = None
    _point: Settings | None = None
    _seen: dict[str, np.ndarray] | None = None

    @classmethod
    def serves(cls, settings: Settings, classes: np.ndarray | None) -> bool:
        return settings.on_bins

    @classmethod
    def owns(cls, arrays: Arrays) -> bool:
        return "binned.sums" in arrays

    @cached_property
    def _specs(self) -> list[Binned]:
        """The user's kernels. There are none if they are to be searched for."""
        settings = self.settings
        specs = [] if settings.searches_bins else as_list(settings.kernels)
        if not isinstance(settings.init, str) and len(settings.init) != len(specs):
            raise ValueError(
                f"init must hold {len(specs):,} weights, one for each base kernel, "
                f"not {len(settings.init):,}."
            )
        return specs

    def _refuse_unfit_data(self, cost: float) -> None:
        labels, (n_rows, width) = self.survey.labels, self.survey.shards.whole.X.shape
        if labels.has_several_targets:
            raise several_targets_error("a model on binned kernels")
        limits = {
            "columns": (width, MOST_COLUMNS),
            "classes": (labels.coding.n_tasks, MOST_CLASSES),
            "rows": (n_rows, MOST_ROWS),
        }
        for what, (count, most) in limits.items():
            if count > most:
                raise ValueError(
                    f"Binned kernels take up to {most:,} {what}, and there are {count:,}. "
                    'Use kernels=[RBF()] with n_centers="auto".'
                )
        size = cost * labels.largest_weight * max([1.0, *(spec.scale for spec in self._specs)])
        for what, value, (low, high) in (
            ("C times the largest row weight and scale", size, COST_RANGE),
            ("The largest row weight", labels.largest_weight, WEIGHT_RANGE),
        ):
            if not low < value < high:
                raise ValueError(
                    f"{what} is {value:.3g}. Binned kernels need it between {low:g} and {high:g}: "
                    "rescale the weights, or C."
                )
        if not SPREAD_RANGE[0] < labels.spread < SPREAD_RANGE[1]:
            raise ValueError(f"The targets' spread is {labels.spread:.3g}. Rescale y towards 1.")

    def _plan_for(self, n_features: int) -> plan.BinnedPlan:
        labels, width = self.survey.labels, self.survey.data.schema.n_inputs
        n_rows, n_tasks = labels.n_weighted, labels.coding.n_tasks
        n_kernels = len(self._specs) or plan.MOST_PICKS
        held = FEATURE_BYTES * n_features + plan.audit_bytes(
            n_kernels, n_tasks, self.context.threads
        )
        budget = Budget.of(self.context.memory, n_rows, width, 8 * width, n_kernels, n_tasks, held)
        return plan.BinnedPlan(
            budget, n_rows, n_features, n_kernels, n_tasks, self.context.threads, not self._specs
        )

    @cached_property
    def _columns(self) -> ColumnSample:
        self._refuse_unfit_data(self.settings.C or 1)
        survey, digested = self.survey, self.context.workdir is not None
        cells, dates = (
            min(SAMPLE_CELLS, self.context.memory // 128),
            date_columns(survey.data.schema),
        )
        work = partial(ColumnSample.of, survey.labels, dates, cells, BATCH_BYTES, digested)
        return survey.shards.fold(work, ColumnSample.merged)

    def digests(self) -> tuple[str, str, str, str]:
        (n_rows, width), schema = self.survey.shards.whole.X.shape, self.survey.data.schema
        rows = f"{n_rows}x{width}-{digests.as_text(self._columns.digest)}"
        kernels = "binned", resolved(self._specs, schema), [float(s.scale) for s in self._specs]
        return rows, *self.survey.labels.digests, fingerprints.digest(kernels)

    def prepare(self, saved: Archive | None) -> None:
        if saved is not None:
            self._coding = coding_in(saved.header, saved.arrays)
            self._shuffle = Shuffle(*saved.header["shuffle"])
            if saved.header["layout"] == BinnedRun.layout:
                self._saved_index = index_in(saved.arrays)

    def _code_rows(self, specs: list[Binned]) -> list[Cuts]:
        """Code and shuffle the rows, for these kernels or else for a search. Returns their cuts."""
        survey, schema, resumed = self.survey, self.survey.data.schema, self._coding is not None
        features, kernels = resolved(specs, schema)
        if self._coding is None:
            features = features or searchable_features(self._columns, schema)
            self._coding = learn_coding(features, self._columns, schema)
        self._seen = self._seen or dict(zip(SEEN_ARRAYS, self._columns.seen_rows(), strict=True))
        self._columns.blocks.clear()
        self.sizing = self._plan_for(len(self._coding.features))
        if self._shuffle is not None:
            n_bins = 0 if self._saved_index is None else int(self._saved_index.slot_starts[-1])
            self.sizing.require_room(self._shuffle, n_bins)
        shuffle = self._shuffle or self.sizing.shuffle(self.settings.draw_seed())
        self.rows = ShuffledRows.of(
            survey.shards, survey.labels, self._coding, shuffle, resumed, self.context
        )
        sample = self.rows.sample(STOPPED_ROWS)
        self.targets = BinnedTargets.of(
            survey.labels, self.settings, labels_in(sample), weights_of(sample)
        )
        return kernels

    def begin(self, point: Settings, start: Start | None) -> None:
        last, self._point = self._point, point
        if last is not None:
            if isinstance(self.run, BinnedRun):
                self.run.move_to(point)
            return
        specs, d = self._specs, None
        if start is not None and isinstance(earlier := start[0], BinnedModel):
            schema = self.survey.data.schema
            if (earlier.schema.input_names, earlier.n_inputs) == (
                schema.input_names,
                schema.n_inputs,
            ):
                specs = specs or earlier.kernel_specs  # A warm start spares the search.
                d = earlier.weights.mean(axis=0) if len(specs) == len(earlier.names) else None
        with self.context.past_deadline():
            kernels = self._code_rows(specs)
        assert self._coding is not None
        if (index := self._saved_index) is not None:
            ones = np.ones(len(index.kernels))  # The checkpoint has the true values.
            self.run = self._new_run(self.rows, index, ones, ones, self.sizing)
        elif specs:
            with self.context.past_deadline():
                self._solve(kernels, np.array([float(spec.scale) for spec in specs]), d, False)
        else:
            self.run = BinSearch(
                self.rows,
                self._coding,
                self.targets,
                self.sizing,
                self.context,
                self._stopped_arrays,
                self.survey.inputs,
            )

    def _new_run(
        self,
        rows: ShuffledRows,
        index: BinIndex,
        scales: np.ndarray,
        d: np.ndarray,
        sizing: plan.BinnedPlan,
    ) -> BinnedRun:
        assert self._point is not None
        return BinnedRun(rows, index, scales, d, self.targets, sizing, self._point, self.context)

    def _solve(
        self, kernels: list[Cuts], scales: np.ndarray, d: np.ndarray | None, searched: bool
    ) -> BinnedRun:
        """Begin the solve.

        A search's `scales` are the products with weights that are yet to be set.
        """
        assert self._point is not None
        index = build_index(self.rows, kernels, self.sizing, self.context.workers)
        if searched:
            d = feasible(np.ones(len(scales)), self._point)
            scales = scales / d
        elif d is None or not d.any():
            d = initial_weights(np.ones(len(scales), bool), self.rows.shuffle.seed, self._point)
        else:
            d = feasible(d, self._point)
        run = self._new_run(self.rows, index, scales, d, self.sizing)
        run.settling, n_windows = searched, self.rows.shuffle.n_windows
        for _ in range(min(n_windows, -(-FIRST_ROWS * n_windows // len(self.rows)))):
            run.step()
        self.run = run
        return run

    def advance(self) -> bool:
        """The solve follows the search."""
        if not isinstance(search := self.run, BinSearch):
            return False
        assert self._point is not None
        # This cannot be resumed, so a call that begins with it ignores the deadline.
        with nullcontext() if search.has_worked else self.context.past_deadline():
            kernels, scales, held_out = pilot.tuned(search, self._point)
            if self.after_search is not None and held_out is not None:
                self.after_search(held_out)
            search.release()
            self._solve(kernels, scales, None, True).held_out = search.held_out
        self.context.workers.profile["prepare"] = self.context.elapsed
        return True

    def _stopped_arrays(self, search: BinSearch) -> dict[str, np.ndarray]:
        """A rough model of a search's picks so far."""
        kernels, scales = search.kernels()
        records, seed = search.records[:STOPPED_ROWS], self.rows.shuffle.seed
        sizing = replace(self.sizing, n_rows=len(records), halved=True)
        rows = ShuffledRows.in_memory(records, sizing.window_rows, seed)
        with self.context.unstoppable():
            index = build_index(rows, kernels, sizing, self.context.workers)
            d = np.full(len(kernels), 1 / np.sqrt(len(kernels)))
            run = self._new_run(rows, index, scales.sum(axis=0) / d, d, sizing)
            run.ascend(STOPPED_PASSES)
        return run.arrays() | describe_index(index)

    def _header(self) -> CheckpointHeader:
        assert self._coding is not None
        header, arrays = describe_coding(self._coding, self.survey.data.schema)
        of_classes = describe_classes(self.survey.labels.classes)
        header |= of_classes[0] | {"format_version": VERSION, "shuffle": list(self.rows.shuffle)}
        return CheckpointHeader(
            header | {"names": self._names}, arrays | of_classes[1] | (self._seen or {})
        )

    @property
    def _names(self) -> list[str | None]:
        return [None if spec.name is None else str(spec.name) for spec in self._specs]

    def checkpoint_header(self) -> CheckpointHeader:
        header, arrays = self._header()
        of_index = describe_index(self.run.index) if isinstance(self.run, BinnedRun) else {}
        return CheckpointHeader(header, arrays | of_index)

    def model(self, arrays: Arrays, reason: str, n_models: int) -> Model:
        assert self._coding is not None
        index = self.run.index if isinstance(self.run, BinnedRun) else index_in(arrays)
        schema, classes = self.survey.data.schema, self.survey.labels.classes
        model = model_of(schema, classes, self._coding, index, self._names, arrays, reason)
        return replace(model, auxiliary=self._seen or {})

    @classmethod
    def saved_model(
        cls, saved: Archive, reason: str, kernels: Any, workdir: Path, memory: int
    ) -> Model:
        header, arrays = saved.header, saved.arrays
        schema, classes = Schema.from_json(header["schema"]), classes_in(header, arrays)
        coding, index = coding_in(header, arrays), index_in(arrays)
        model = model_of(schema, classes, coding, index, header["names"], arrays, reason)
        return replace(
            model, auxiliary={k: np.array(arrays[k]) for k in SEEN_ARRAYS if k in arrays}
        )

    def plan(self) -> Estimate:
        self._refuse_unfit_data(self.settings.C or 1)
        schema = self.survey.data.schema
        n_features = len(resolved(self._specs, schema)[0])
        sizing = self._plan_for(n_features or schema.n_inputs + 3 * len(date_columns(schema)))
        return estimate_of(sizing, self.settings.workdir is not None)
