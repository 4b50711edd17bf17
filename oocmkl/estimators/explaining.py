"""The methods that say what a fitted model has learned."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from oocmkl.context import log
from oocmkl.data.schema import listing
from oocmkl.estimators.base import Learner, flat
from oocmkl.model.calibration import link_of
from oocmkl.model.contributions import contributions, kernel_views
from oocmkl.model.learned_kernel import kernel_matrix, symmetrized
from oocmkl.model.memorizing import memorizing
from oocmkl.model.opened import Opened, open_rows
from oocmkl.model.prediction import row_numbers
from oocmkl.model.trained import Model
from oocmkl.model_selection import importance
from oocmkl.model_selection.samples import PickedRows, held_out_rows
from oocmkl.model_selection.scoring import check_scoring
from oocmkl.model_selection.views import views_of
from oocmkl.storage.arrays.sources import as_source
from oocmkl.training.settings import Settings

GROUPINGS = ("kernel", "view")


def _groups(model: Model, by: str) -> tuple[list[str], np.ndarray]:
    """The names of a table's rows, and the row of each base kernel."""
    if by not in GROUPINGS:
        raise ValueError(f'by must be "kernel" or "view", not {by!r}.')
    catalogue = model.description.catalogue
    if by == "view":
        return kernel_views(catalogue)
    return catalogue.names(), np.arange(len(catalogue.bank))


class Explaining(Learner):
    def _adopt(self, model: Model, parameters: dict[str, Any]) -> Self:
        description = model.description
        stacked = description.stack_width is not None and description.catalogue.bank.externals
        if stacked and model.outcome.reason == "converged":  # The stack is not kept: look now.
            marks = {by: self._memorizing(model, by) for by in GROUPINGS}
            places = {by: np.flatnonzero(each).tolist() for by, each in marks.items()}
            model = replace(model, extras=model.extras | {"memorizing": places})
        return super()._adopt(model, parameters)

    def _memorizing(self, model: Model, by: str) -> np.ndarray:
        names, group_of = _groups(model, by)
        if "memorizing" in model.extras:
            return np.isin(np.arange(len(names)), model.extras["memorizing"][by])
        return memorizing(model, group_of, self.memory, self.n_jobs)

    def weight_table(self, by: str = "kernel", *, explain: bool = False) -> dict[str, np.ndarray]:
        """The columns name, weight, share and, with several tasks, class or target.

        A weight says how much training leaned on a kernel, which it may do to memorize rows. For
        what a view is worth on new rows, see `view_importance`.

        Parameters
        ----------
        by : {"kernel", "view"}, default="kernel"
            "view" adds up the kernels that have the same `name`.
        explain : bool, default=False
            Add the columns `weight_sum`, of which each share is a part, and `memorizing`. Without
            them, what memorizes is named on the logger `oocmkl`.
        """
        names, group_of = _groups(self._fitted, by)
        by_task = np.atleast_2d(self.kernel_weights_)
        weights = np.array([np.bincount(group_of, d) for d in by_task])
        totals = weights.sum(axis=1, keepdims=True)
        shares = weights / np.where(totals > 0, totals, 1)
        table = {}
        if len(weights) > 1 and self._regression:
            table["target"] = np.repeat(np.arange(len(weights)), len(names))
        elif len(weights) > 1:
            table["class"] = np.repeat(self._model.task_labels(), len(names))
        table |= {"name": np.array(names * len(weights), object)}
        table |= {"weight": weights.ravel(), "share": shares.ravel()}
        marks = self._memorizing(self._model, by)
        if explain:
            sums = np.repeat(totals, len(names))
            return table | {"weight_sum": sums, "memorizing": np.tile(marks, len(weights))}
        if marks.any():
            log.warning(
                f"The weights add up to {totals.mean():.3g}, and {shares.mean(axis=0) @ marks:.0%} "
                f"of that comes from memorizing training rows: "
                f"{listing([names[k] for k in np.flatnonzero(marks)])}. "
                "view_importance tells what matters on new rows."
            )
        return table

    def view_importance(
        self,
        X: Any,
        y: Any = None,
        scoring: Any = None,
        method: str = "permute",
        *,
        sample_weight: Any = None,
    ) -> dict[str, importance.Importance]:
        """For each view, the score that is lost without it, as (mean, low, high).

        The views are those of X if it has named ones, or else the kernels' groups of columns, or
        else the columns. The interval is the middle 95% of bootstrap resamples of the rows.

        Parameters
        ----------
        X, y : rows and their labels
            For "permute", rows that training did not see. If X is a file with labels, y may be
            left out.
        scoring : str, callable or None, default=None
            A scikit-learn scorer or its name. None is R², or the accuracy with each class weighted
            by `class_weight`.
        method : {"permute", "drop"}, default="permute"
            "permute" gives each row another row's view, and tells what this model relies on.
            "drop" cross-validates on X and y with and without each view, and tells what no other
            view can make up for. It holds rows out itself, so give it all that you have.
        sample_weight : array of shape (n_samples,) or None, default=None
            Row weights.
        """
        if method not in ("permute", "drop"):
            raise ValueError(f'method must be "permute" or "drop", not {method!r}.')
        check_scoring(scoring, self._regression)
        views, settings = views_of(self._fitted.description), self._refit_settings()
        if method == "drop" and settings.nu is not None:
            raise ValueError('One class is not cross-validated, so use method="permute".')
        if method == "drop" and settings.stacked:  # That stack is square, unlike one to predict on.
            return importance.by_dropping(X, y, sample_weight, views, scoring, settings)
        with self._open(X, labelled=y is None) as rows:
            held = held_out_rows(X, rows.data, y, sample_weight)
            if method == "drop":
                return importance.by_dropping(
                    held.X, held.y, held.weights, views, scoring, settings
                )
            link = link_of(self._extras, self._parameters)
            return importance.by_permuting(rows, held, views, scoring, link, settings)

    def _refit_settings(self) -> Settings:
        """With the choices that training made, for fits that run to their end and keep nothing."""
        made = {name: value for name, value in self._parameters.items() if name in ("C", "epsilon")}
        if not isinstance(self.kernels, str):  # A stack stays one, and each fold resolves "auto".
            made["kernels"] = self.kernels_
        return replace(self._settings(), init="uniform", workdir=None, max_time=None, **made)

    def view_contributions(self, X: Any) -> dict[str, np.ndarray]:
        """For each name among the kernels, its part of each row's decision value.

        With `intercept_` the parts add up to that value. A product's are Shapley values.
        """
        return {name: flat(part) for name, part in self._contributions(X, None).items()}

    def row_contributions(self, X: Any, rows: Sequence[int]) -> dict[str, np.ndarray]:
        """`view_contributions` as arrays (rows, tasks), for some ascending rows of X."""
        return self._contributions(X, np.array(rows))

    def _contributions(self, X: Any, picked: np.ndarray | None) -> dict[str, np.ndarray]:
        stacked = self._fitted.description.stack_width is not None
        with self._open(X) as rows:
            if picked is not None:
                n = rows.data.source.shape[0]
                if not 0 <= picked[0] <= picked[-1] < n:
                    raise ValueError(f"The rows are numbered from 0 to {n - 1:,}.")
                rows = rows.with_rows(PickedRows(rows.data.source, picked))
            return contributions(rows, *_groups(self._model, "kernel" if stacked else "view"))

    def kernel_matrix(self, X: Any, Z: Any = None, *, task: int | None = None) -> np.ndarray:
        """The learned kernel between the rows of X and those of Z, or of X with itself.

        `task` is a row of `kernel_weights_`; None takes the mean of the tasks' weights. For
        kernels="precomputed", X is a stack, and the other side is always the training rows.
        """
        weights, width = self._fitted.weights, self._model.description.stack_width
        n_tasks = len(self._model.intercept)
        if not (task is None or (isinstance(task, Integral) and 0 <= int(task) < n_tasks)):
            raise ValueError(f"task must be None or from 0 to {n_tasks - 1}, not {task!r}.")
        if width is not None and Z is not None:
            raise ValueError("A stack already holds both sides. Leave Z out.")
        d = weights.mean(axis=0) if task is None else weights[min(task, len(weights) - 1)]
        with self._open(X) as rows:
            if width is not None:
                return kernel_matrix(rows, as_source(row_numbers(width)), d)
            if Z is None:
                return symmetrized(kernel_matrix(rows, rows.data.source, d))
            with self._open(Z) as columns:
                return kernel_matrix(rows, columns.data.source, d)

    def _open(self, X: Any, labelled: bool = False) -> AbstractContextManager[Opened]:
        return open_rows(self._fitted, X, self.memory, self.n_jobs, self._name, labelled)
