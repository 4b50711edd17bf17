"""The methods that say what a fitted model has learned."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from oocmkl.estimators.base import Estimator, flat
from oocmkl.model.prediction import OpenRows, open_rows
from oocmkl.model_selection import importance
from oocmkl.model_selection.samples import held_out_rows
from oocmkl.model_selection.scoring import check_scoring
from oocmkl.storage.rows.views import Subset
from oocmkl.training.settings import Settings


class Explaining(Estimator):
    """Adds the methods that say what the fitted model has learned."""

    def weight_table(self, by: str = "kernel", *, explain: bool = False) -> dict[str, np.ndarray]:
        """The columns name, weight, share and, with several tasks, class or target.

        A weight says how much training leaned on a kernel. For what a view is worth on new
        rows, see `view_importance`.

        Parameters
        ----------
        by : {"kernel", "view"}, default="kernel"
            "view" adds up the kernels that have the same `name`.
        explain : bool, default=False
            Add the column `weight_sum`, of which each share is a part.
        """
        names, group_of = self.fitted_model.kernel_groups(by)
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
        return table | ({"weight_sum": np.repeat(totals, len(names))} if explain else {})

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
        views, settings = self.fitted_model.views(), self._refit_settings()
        if method == "drop" and settings.nu is not None:
            raise ValueError('One class is not cross-validated, so use method="permute".')
        if method == "drop" and settings.stacked:  # That stack is square, unlike one to predict on.
            return importance.by_dropping(X, y, sample_weight, views, scoring, settings)
        with self._open(X, labelled=y is None) as rows:
            labelled = held_out_rows(X, rows.data, y, sample_weight)
            if method == "drop":
                return importance.by_dropping(
                    labelled.X, labelled.y, labelled.weights, views, scoring, settings
                )
            return importance.by_permuting(rows, labelled, views, scoring, self.link, settings)

    def _refit_settings(self) -> Settings:
        """Settings for more fits like the model's, which run to their end and write nothing."""
        # A stack stays a stack, and each fold chooses its own kernels for "auto".
        kernels = self.kernels if isinstance(self.kernels, str) else self.kernels_
        C, epsilon = self._trained_with
        settings = replace(self._settings(), kernels=kernels, C=C, epsilon=epsilon)
        if settings.n_centers is None:  # Training may have chosen centres by itself.
            settings = replace(settings, n_centers=self._parameters.get("n_centers"))
        return replace(settings, init="uniform", workdir=None, max_time=None)

    def view_contributions(self, X: Any) -> dict[str, np.ndarray]:
        """For each name among the kernels, its part of each row's decision value.

        With `intercept_` the parts add up to that value. A product's are Shapley values.
        """
        with self._open(X) as rows:
            return {name: flat(part) for name, part in rows.contributions().items()}

    def row_contributions(self, X: Any, rows: Sequence[int]) -> dict[str, np.ndarray]:
        """`view_contributions` as arrays (rows, tasks), for some ascending rows of X."""
        with self._open(X) as all_rows:
            source = all_rows.data.source
            if not 0 <= rows[0] <= rows[-1] < source.shape[0]:
                raise ValueError(f"The rows are numbered from 0 to {source.shape[0] - 1:,}.")
            return all_rows.with_rows(lambda each: Subset(each, np.array(rows))).contributions()

    def bin_batches(self, X: Any) -> Iterator[np.ndarray]:
        """`bin_indices`, a batch at a time, for the command line."""
        with self._open(X) as rows:
            yield from rows.model.bin_indices(rows.data, rows.context)

    def kernel_matrix(self, X: Any, Z: Any = None, *, task: int | None = None) -> np.ndarray:
        """The learned kernel between the rows of X and those of Z, or of X with itself.

        `task` is a row of `kernel_weights_`; None takes the mean of the tasks' weights. For
        kernels="precomputed", X is a stack, and the other side is always the training rows.
        """
        weights, width = self.fitted_model.weights, self._model.stack_width
        n_tasks = len(self._model.intercept)
        if not (task is None or (isinstance(task, Integral) and 0 <= int(task) < n_tasks)):
            raise ValueError(f"task must be None or from 0 to {n_tasks - 1}, not {task!r}.")
        if width is not None and Z is not None:
            raise ValueError("A stack already holds both sides. Leave Z out.")
        d = weights.mean(axis=0) if task is None else weights[min(task, len(weights) - 1)]
        with self._open(X) as rows:
            if Z is None:
                return rows.kernel_matrix(d, None)
            with self._open(Z) as columns:
                return rows.kernel_matrix(d, columns)

    def _open(self, X: Any, labelled: bool = False) -> AbstractContextManager[OpenRows]:
        return open_rows(self.fitted_model, X, self.memory, self.n_jobs, self._name, labelled)
