"""The tasks of a fit on binned kernels: their targets, their loss and their fixed intercepts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oocmkl.solvers.binned.ascent import task_width
from oocmkl.solvers.losses.smooth import CERTAIN_MARGIN, SmoothLoss, best_constant
from oocmkl.training.prepare.labels import Labels, smooth_loss
from oocmkl.training.settings import Settings


@dataclass(frozen=True)
class BinnedTargets:
    """A regression's targets are centred on their best constant, and divided by `unit`."""

    loss: SmoothLoss
    signs: np.ndarray | None  # (classes, tasks): each class's target in each task
    intercepts: np.ndarray  # for the solver
    centre: float  # of the records' labels
    unit: float
    offset: float  # what the model's intercepts have beyond the solver's
    trivial: np.ndarray  # mask of the tasks whose rows all lie on one side
    mean_weight: float  # of a row, roughly

    @classmethod
    def of(
        cls, labels: Labels, settings: Settings, values: np.ndarray, weights: np.ndarray
    ) -> "BinnedTargets":
        """`values` and `weights` are those of a sample, from which Huber's constant is found."""
        loss, unit = smooth_loss(labels, settings, labels.spread), labels.spread
        mean_weight = float(weights.mean(dtype=float))
        if labels.classes is None:
            centre = 0.0
            if not loss.form.unbounded:
                y = values / unit
                centre = unit * best_constant(loss, y, weights.astype(float), np.abs(y).max() + 1)
            return cls(
                loss,
                None,
                np.zeros(1),
                centre,
                unit,
                labels.offset + centre,
                np.zeros(1, bool),
                mean_weight,
            )
        signs = np.array(list(labels.coding.tasks(np.arange(len(labels.classes))))).T
        shares = labels.totals * labels.class_weights / (labels.totals @ labels.class_weights)
        inside, outside = shares @ (signs > 0), shares @ (signs < 0)
        intercepts = inside - outside
        if loss.form.logistic:
            with np.errstate(divide="ignore"):
                intercepts = np.clip(np.log(inside / outside), -CERTAIN_MARGIN, CERTAIN_MARGIN)
        intercepts = intercepts.astype(np.float32).astype(float)  # as the loops will have them
        return cls(loss, signs, intercepts, 0.0, 1.0, 0.0, inside * outside == 0, mean_weight)

    @property
    def n_tasks(self) -> int:
        return len(self.intercepts)

    @cached_property
    def _signs_by_table(self) -> np.ndarray:
        assert self.signs is not None
        width = task_width(self.n_tasks)
        padded = np.pad(self.signs, ((0, 0), (0, -self.n_tasks % width)), constant_values=1)
        return np.ascontiguousarray(
            padded.reshape(len(padded), -1, width).swapaxes(0, 1), np.float32
        )

    def by_table(self, values: np.ndarray) -> np.ndarray:
        """The targets (tables, rows, width) of records with these labels."""
        if self.signs is None:
            return ((values - self.centre) / self.unit).astype(np.float32)[None, :, None]
        return self._signs_by_table.take(values.astype(np.intp), axis=1)
