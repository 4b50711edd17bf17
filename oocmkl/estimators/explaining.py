"""The methods that say what a fitted model has learned."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from oocmkl.auto.kernels import COMPONENTS
from oocmkl.data.views import aligned
from oocmkl.estimators.base import Estimator, flat
from oocmkl.kernels.specs import label
from oocmkl.model.prediction import OpenRows, open_rows
from oocmkl.model.views import check_part
from oocmkl.model_selection import importance
from oocmkl.model_selection.samples import held_out_rows
from oocmkl.model_selection.scoring import check_scoring
from oocmkl.model_selection.study import open_study
from oocmkl.storage.rows.views import Subset
from oocmkl.training.settings import Settings


def _contributions(rows: OpenRows, by: str) -> dict[str, np.ndarray]:
    check_part(by)
    if by == "kernel" or (by == "view" and rows.stack_width is not None):
        return rows.contributions() | rows.corrections()
    parts = None if rows.stack_width else rows.model.input_parts(rows.data, rows.context, by)
    if parts is None and by == "column":
        raise ValueError('This model\'s kernels have no parts by column. Use by="kernel".')
    return (parts or rows.contributions()) | rows.corrections()


class Explaining(Estimator):
    """Adds the methods that say what the fitted model has learned."""

    def weight_table(self, by: str = "kernel", *, explain: bool = False) -> dict[str, np.ndarray]:
        """The columns name, weight, share and, with several tasks, class or target.

        A weight says how much training leaned on a kernel. For what a view is worth on new
        rows, see `view_importance`.

        Parameters
        ----------
        by : {"kernel", "view"}, default="kernel"
            "view" adds up the kernels that have the same `name`. The library's own kernels on
            several named views are shared out among those, by `feature_importances_`.
        explain : bool, default=False
            Add the column `weight_sum`, of which each share is a part.
        """
        names, group_of = self.fitted_model.kernel_groups(by)
        by_task = np.atleast_2d(self.kernel_weights_)
        weights = np.array([np.bincount(group_of, d) for d in by_task])
        if by == "view":
            names, shared_out = self._model.view_shares()
            weights = weights if shared_out is None else weights @ shared_out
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
        by: str = "view",
        groups: Any = None,
        sample_weight: Any = None,
    ) -> dict[str, importance.Importance]:
        """For each view, the held-out score that is lost without it, as (mean, low, high).

        The interval is the middle 95% of bootstrap resamples of the rows, or of their groups.

        Parameters
        ----------
        X, y : rows and their labels
            If training saw them, the model is fitted again in folds, and measured on the rows
            that each holds out. If X is a file with labels, y may be left out.
        scoring : str, callable or None, default=None
            A scikit-learn scorer or its name. None is R², or the log loss with each class weighted
            by `class_weight`.
        method : {"permute", "drop"}, default="permute"
            "permute" gives each row another row's view, and tells what this model relies on.
            "drop" cross-validates on X and y with and without each view, and tells what no other
            view can make up for. It holds rows out itself, so give it all that you have.
        by : {"view", "kernel", "column"}, default="view"
            "view" takes X's named views, or else the kernels' groups of columns, or else the
            columns. "kernel" takes the kernels of each name, such as gene sets.
        groups : array of shape (n_samples,) or None, default=None
            Rows of one group are held out, and resampled, together.
        sample_weight : array of shape (n_samples,) or None, default=None
            Row weights.
        """
        if method not in ("permute", "drop"):
            raise ValueError(f'method must be "permute" or "drop", not {method!r}.')
        check_part(by)
        check_scoring(scoring, self._regression)
        views = self.fitted_model.parts(by)
        # Kernels can be dropped by name only from a list of them.
        settings = self._refit_settings(keep_kernels=(method, by) == ("drop", "kernel"))
        if method == "drop" and settings.nu is not None:
            raise ValueError('One class is not cross-validated, so use method="permute".')
        if method == "drop" and by == "kernel":
            views = [replace(view, columns=None) for view in views]
        groups = None if groups is None else np.asarray(aligned(X, groups, "groups"))

        def in_folds(X: Any, y: Any, weights: Any) -> dict[str, importance.Importance]:
            with open_study(X, y, weights, settings, groups) as study:
                if method == "drop":
                    return importance.by_dropping(study, views, scoring, groups)
                return importance.by_permuting_in_folds(study, views, by, scoring, groups)

        if method == "drop" and settings.stacked:  # That stack is square, unlike one to predict on.
            return in_folds(X, y, sample_weight)
        with self._open(X, labelled=y is None) as rows:
            held = held_out_rows(X, rows.data, y, sample_weight)
            if groups is not None and groups.shape != (len(held.y),):
                raise ValueError(
                    f"X has {len(held.y):,} rows, but groups has the shape {groups.shape}."
                )
            if self._regression and (width := held.y[0].size) != (count := len(self.intercept_)):
                raise ValueError(
                    f"The model predicts {count} target(s), but y has {width} column(s)."
                )
            # One class learns from no labels, so it cannot have memorized them.
            if method == "drop" or (
                settings.nu is None and importance.are_training_rows(rows, held)
            ):
                return in_folds(X if settings.stacked else held.X, held.y, held.weights)
            return importance.by_permuting(rows, held, views, scoring, self.link, settings, groups)

    def _refit_settings(self, keep_kernels: bool) -> Settings:
        """Settings for more fits like the model's, which run to their end and write nothing."""
        # Kernels that the labels chose are chosen again in each fold. A loaded model lists them.
        kernels: Any = self.kernels
        if self.fitted_model.stack_width is None:
            specs = self.kernels_
            if keep_kernels or not (kernels is None or isinstance(kernels, str)):
                is_chosen = [label(spec) for spec in specs[: len(COMPONENTS)]] == list(COMPONENTS)
                kernels = "auto" if is_chosen and not keep_kernels else specs
        C, epsilon = self._trained_with
        settings = replace(self._settings(), kernels=kernels, C=C, epsilon=epsilon)
        if settings.n_centers is None:  # Training may have chosen centres by itself.
            settings = replace(settings, n_centers=self._parameters.get("n_centers"))
        return replace(settings, init="uniform", workdir=None, max_time=None)

    def view_contributions(self, X: Any, *, by: str = "view") -> dict[str, np.ndarray]:
        """For each view, its part of each row's decision value.

        With `intercept_` the parts add up to that value. Where kernels are multiplied, or read
        several parts, they are Shapley values.

        Parameters
        ----------
        X : rows
        by : {"view", "kernel", "column"}, default="view"
            "view" takes the named views or groups of columns, and the columns if there are none.
            "kernel" takes the names among the kernels. By column there is also "(baseline)", a
            typical row's value, and beyond 50 columns "(other columns)".
        """
        with self._open(X) as rows:
            return {name: flat(part) for name, part in _contributions(rows, by).items()}

    def row_contributions(
        self, X: Any, rows: Sequence[int], by: str = "view"
    ) -> dict[str, np.ndarray]:
        """`view_contributions` as arrays (rows, tasks), for some ascending rows of X."""
        with self._open(X) as all_rows:
            source = all_rows.data.source
            if not 0 <= rows[0] <= rows[-1] < source.shape[0]:
                raise ValueError(f"The rows are numbered from 0 to {source.shape[0] - 1:,}.")
            return _contributions(all_rows.with_rows(lambda each: Subset(each, np.array(rows))), by)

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
