"""One against one as a `Trainer`. It prepares its rows and kernels as the exact solver does."""

from typing import ClassVar

import numpy as np

from oocmkl.model.description import Description
from oocmkl.model.pairs import PairModel, class_pairs
from oocmkl.solvers.protocols import Zeros
from oocmkl.training.exact.plan import Strategy
from oocmkl.training.exact.support import TrainingRows
from oocmkl.training.exact.trainer import USUAL_PASSES, ExactTrainer
from oocmkl.training.exact.warm_start import solution_from
from oocmkl.training.job.codec import Arrays
from oocmkl.training.job.run import Run, outcome_of
from oocmkl.training.job.trainer import CheckpointHeader, Estimate, Start
from oocmkl.training.pairs import plan
from oocmkl.training.pairs.run import PairRun
from oocmkl.training.pairs.saved_state import PairTable
from oocmkl.training.settings import Settings

# The pairs grow with the square of the classes, and each takes some milliseconds at least. Pairs
# that share their weights are all in training at once, each with several arrays that may be mapped.
MOST_CLASSES, MOST_SHARING_CLASSES = 500, 100
# The seconds that a pair takes whatever its size, and its bytes in a file beside its weights.
PAIR_SECONDS, PAIR_BYTES = 0.02, 800


class PairTrainer(ExactTrainer):
    name = "pairs"
    selected_by: ClassVar = {"multi_class": "ovo"}

    @classmethod
    def serves(cls, settings: Settings, classes: np.ndarray | None) -> bool:
        if settings.multi_class != "ovo" or classes is None:
            return False
        if len(classes) > (
            most := MOST_SHARING_CLASSES if settings.shared_weights else MOST_CLASSES
        ):
            raise ValueError(
                f'multi_class="ovo"{" with shared_weights" * settings.shared_weights} takes up to '
                f'{most} classes, and there are {len(classes):,}. Use multi_class="ovr".'
            )
        return len(classes) > 2  # Two classes are one task however they are split.

    @classmethod
    def owns(cls, arrays: Arrays) -> bool:
        return "pairs.labels" in arrays

    def _new_run(self, point: Settings, start: Start | None, zeros: Zeros) -> Run:
        problem, targets = self.problem, self.targets
        store = self.store if self._uses_store(self.strategy) else None
        run = PairRun(problem, self.kernel, store, targets, self.budget, point, self.context)
        if start is not None and run.can_start_from(start[0]):
            run.start_from(solution_from(start, problem, targets, point, zeros))
        return run

    def _uses_store(self, strategy: Strategy) -> bool:
        """Each pair has its own few rows and its own cache, so only a shared store pays."""
        return strategy.stored or bool(strategy.store and self.settings.store_dir)

    def checkpoint_header(self) -> CheckpointHeader:
        header, arrays = super().checkpoint_header()
        return CheckpointHeader(
            header | {"format_version": max(header["format_version"], 2)}, arrays
        )

    @staticmethod
    def _model(
        description: Description,
        classes: np.ndarray | None,
        rows: TrainingRows,
        arrays: Arrays,
        reason: str,
    ) -> PairModel:
        table = PairTable.of(arrays)
        support = np.flatnonzero(table.coefficients.any(axis=0))
        support = support[np.argsort(table.labels[support], kind="stable")]
        return PairModel(
            description=description,
            classes=classes,
            weights=np.array(table.weights),
            intercept=np.array(table.intercept),
            outcome=outcome_of(table.objective, table.gap, int(table.solves.sum()), reason, arrays),
            starts=np.searchsorted(table.labels[support], np.arange(len(table.coefficients) + 2)),
            **rows.kept_by_model(support, table.coefficients),
        )

    def seconds(self) -> float:
        """A support vector is taken to be one against the root of the number of other classes."""
        sizes = self.survey.labels.sizes
        rows = sizes[class_pairs(len(sizes))].sum(axis=1, dtype=float)
        entries = USUAL_PASSES * (rows @ rows) / np.sqrt(len(sizes) - 1)
        return float(entries * self._entry_seconds + PAIR_SECONDS * len(rows))

    def plan(self) -> Estimate:
        sample, sizes, settings = self._sample, self.survey.labels.sizes, self.settings
        kernel, row_bytes = sample.description.kernel(sample.traits), self.row_bytes(sample)
        store = self._uses_store(self._strategy_for(sample, row_bytes, settings.store))
        strategy = plan.choose(
            kernel, sizes, row_bytes, self.budget, self.context.threads, settings, store
        )
        n_pairs = len(class_pairs(len(sizes)))
        description = self.description_bytes(len(sizes) + n_pairs) + PAIR_BYTES * n_pairs
        return self._estimate(strategy, store, n_pairs, description)
