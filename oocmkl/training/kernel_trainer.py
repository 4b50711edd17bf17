"""The preparation that is common to the methods which evaluate kernels between scaled rows."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels import normalization
from oocmkl.kernels.combined import Sum
from oocmkl.model.description import Description, describe, description_in
from oocmkl.model.scaling import Scaler, Statistics
from oocmkl.model.views import ALL_VIEWS
from oocmkl.solvers.regularizers import LogDet
from oocmkl.storage.archive import Archive
from oocmkl.training.job.trainer import CheckpointHeader, Trainer
from oocmkl.training.prepare import evidence
from oocmkl.training.prepare.catalogue import catalogue_for, refuse_negative_bins, roles_in
from oocmkl.training.prepare.problem import BLUR_SAFETY, FLOAT32, FLOAT64, Problem, calibrated
from oocmkl.training.prepare.survey import Survey
from oocmkl.training.settings import Settings

P = TypeVar("P", bound=Problem)

# What a file holds beside rows and their state, in bytes: for each kernel of each task, for each
# feature, and in all.
PER_KERNEL, PER_FEATURE, HEADER = 80, 40, 64 << 10


class KernelTrainer(Trainer, Generic[P]):
    """A method supplies its rows, and says whether float32 is precise enough for it."""

    problem: P

    def __init__(self, survey: Survey, settings: Settings, context: Context) -> None:
        super().__init__(survey, settings, context)
        survey.data.report_encoding()
        self.catalogue = catalogue_for(survey.data.schema, survey.inputs.stack, settings)

    @property
    @abstractmethod
    def survey_memory(self) -> int:
        """The bytes that the pass for the column statistics may take."""

    @abstractmethod
    def with_rows(
        self, description: Description, constant: np.ndarray, seed: int, dtype: np.dtype
    ) -> P:
        """The problem, with the method's rows scaled to this float type."""

    @abstractmethod
    def labelled_sample(
        self, problem: P, size: int
    ) -> tuple[normalization.CalibrationRows, np.ndarray]:
        """Up to `size` random rows of positive weight, and their targets or places of classes."""

    @abstractmethod
    def float32_serves(self, problem: P) -> bool:
        """Whether the solver's own rounding would leave room for the tolerance."""

    @property
    def classes(self) -> np.ndarray | None:
        return self.survey.labels.classes

    @cached_property
    def stats(self) -> Statistics:
        stats = self.survey.statistics(self.survey_memory, robust=self.settings.prepares_columns)
        refuse_negative_bins(self.survey.data.schema, self.catalogue, stats)
        return stats

    def prepare(self, saved: Archive | None) -> None:
        self.problem = (
            self._weighed(self._new_problem()) if saved is None else self._saved_problem(saved)
        )

    def calibration_sample(self, problem: P) -> normalization.CalibrationRows:
        """The rows from which the kernels' widths and scales are set."""
        return self.labelled_sample(problem, normalization.SAMPLE_ROWS)[0]

    def _weighed(self, problem: P) -> P:
        """The problem with the scales, and without the kernels, that the labels call for."""
        settings, description, constant = self.settings, problem.description, problem.constant
        if not settings.weighs_evidence or settings.form.product or settings.nu is not None:
            return problem
        if (views := evidence.views_of(description.catalogue.bank, constant)) is None:
            return problem
        kernel = Sum(description.catalogue.bank, problem.traits, description.scales)
        sample, labels = self.labelled_sample(problem, evidence.OFFERED_ROWS)
        labels = labels.astype(float if self.classes is None else int)
        last, n_rows = description.catalogue.specs[-1], self.survey.labels.n_weighted
        joint = (views == views[-1]) & (getattr(last, "name", None) == ALL_VIEWS)
        factors = evidence.evidence_factors(
            kernel, constant, views, joint, sample, labels, n_rows, problem.seed
        )
        scales = description.scales * np.where(factors > 0, factors, 1)
        description = replace(description, scales=scales)
        return replace(problem, description=description, constant=constant | (factors == 0))

    def _new_problem(self) -> P:
        settings, roles, seed = self.settings, roles_in(self.catalogue), self.settings.draw_seed()
        scaler = Scaler.learn(
            self.stats, roles, settings.scale is not None, novelty=settings.nu is not None
        )
        normalization.refuse_overflow(self.catalogue, scaler.reach(self.stats))
        description = Description(
            schema=self.survey.data.schema,
            scaler=scaler,
            catalogue=self.catalogue,
            scales=np.ones(len(self.catalogue.bank)),
            combine=settings.combine,
            cosine=settings.form.cosine,
            stack_width=self.survey.source.shape[0] if settings.stacked else None,
        )
        none = np.zeros(len(description.scales), bool)
        if not isinstance(settings.regularizer, LogDet) and scaler.fits_float32(self.stats, roles):
            problem = self.calibrated(self.with_rows(description, none, seed, FLOAT32))
            if self._is_precise(problem):
                return problem
            del problem  # Its rows make way for the wider ones.
        return self.calibrated(self.with_rows(description, none, seed, FLOAT64))

    def calibrated(self, problem: P) -> P:
        sample = self.calibration_sample(problem)
        description, constant = calibrated(problem.description, self.stats, sample, self.settings)
        return replace(problem, description=description, constant=constant)

    def _is_precise(self, problem: P) -> bool:
        blur = normalization.blur(problem.description.catalogue.bank, problem.traits)
        return BLUR_SAFETY * blur <= self.settings.tol and self.float32_serves(problem)

    def _saved_problem(self, saved: Archive) -> P:
        header, catalogue = saved.header, self.catalogue
        description = description_in(header, saved.arrays, catalogue.specs)
        description = description.with_bank(externals=catalogue.bank.externals)
        constant, dtype = np.array(saved.arrays["constant"]), np.dtype(header["dtype"])
        problem = self.with_rows(description, constant, header["seed"], dtype)
        tighter = self.settings.tol < header["parameters"]["tol"]
        if dtype != FLOAT64 and tighter and not self._is_precise(problem):
            return self.in_float64(problem)
        return problem

    def in_float64(self, problem: P) -> P:
        return self.with_rows(problem.description, problem.constant, problem.seed, FLOAT64)

    def checkpoint_header(self) -> CheckpointHeader:
        problem = self.problem
        header, arrays = describe(problem.description, self.classes)
        header |= {"dtype": problem.traits.dtype.name, "seed": problem.seed}
        return CheckpointHeader(header, arrays | {"constant": problem.constant})

    def sampled_problem(self, settings: Settings) -> P:
        """The problem on the survey's sample, from which a plan learns the kernels' cost."""
        return type(self)(self.survey.sample, settings, self.context)._new_problem()

    def description_bytes(self, n_tasks: int) -> int:
        """The size of a model file or a checkpoint, without its rows and their state."""
        n_kernels, width = len(self.catalogue.bank), self.survey.source.shape[1]
        return HEADER + PER_KERNEL * n_kernels * n_tasks + PER_FEATURE * width

    def row_bytes(self, sample: P) -> int:
        """The size of a scaled row. A sparse sample's rows may be emptier than the rest."""
        source = self.survey.source
        return max(int(sample.rows.row_bytes), int(source.row_bytes) * source.sparse)

    def vector_bytes(self, sample: P) -> int:
        """The size of a support vector or a centre in a file, where sparse indices have 64 bits."""
        stored = self.row_bytes(sample) * (2 + self.survey.source.sparse) // 2
        return stored + 8 * (self.survey.labels.coding.n_tasks + 1)
