"""What the estimators do: validate, call and store.

Importing scikit-learn takes longer than a small fit, so the command line uses these classes bare.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from inspect import signature
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from oocmkl.kernels.specs import label
from oocmkl.model.file import read_model, write_model
from oocmkl.model.prediction import decision_batches, decisions
from oocmkl.model.trained import Model
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.solvers.spg.loop import Method
from oocmkl.training.fit import fit
from oocmkl.training.forecast import Plan, forecast
from oocmkl.training.results import model_from_workdir
from oocmkl.training.settings import Settings, parameters_in
from oocmkl.training.supervisor import HISTORY_COLUMNS

_ADVICE = {
    "stalled": 'The gap stopped falling. Scale the features (scale="auto"), lower C or raise tol.',
    "max_time": "With a workdir, the same call goes on from here.",
    "interrupted": "With a workdir, the same call goes on from here.",
}

_NO_WEIGHT = (
    "Every kernel's weight is 0, so the model predicts a constant. Weaken the regularizer (lam) "
    "or raise C."
)


class Learner:
    _method = Method(accelerated=True)
    _name: ClassVar[str]  # for messages

    memory: Any
    n_jobs: int | None
    kernels: Any

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn wants."""
        for name in _parameter_names(isinstance(self, Regressor)):
            setattr(self, name, arguments[name])

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameter_names(isinstance(self, Regressor))}

    def _like(self, **changes: Any) -> Self:
        """An unfitted one with the same parameters, but for `changes`."""
        return type(self)(**self._arguments() | changes)

    def _settings(self) -> Settings:
        regression = isinstance(self, Regressor)
        return Settings(**self._arguments(), method=self._method, regression=regression)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the kernel weights and the SVM. If X is a file with labels, y may be left out."""
        settings = self._settings()
        (model,) = fit(X, y, sample_weight, [settings])
        return self._finish(model, settings)

    def _finish(self, model: Model, settings: Settings) -> Self:
        self._adopt(model, settings.to_json())
        if (reason := self.stop_reason_) != "converged":
            from sklearn.exceptions import ConvergenceWarning

            stopped = f"Training stopped early ({reason}) with a gap of {self.duality_gap_:.3g}."
            warnings.warn(f"{stopped} {_ADVICE[reason]}", ConvergenceWarning, stacklevel=3)
        elif not model.weights.any():
            warnings.warn(_NO_WEIGHT, UserWarning, stacklevel=3)
        return self

    def _adopt(self, model: Model, parameters: dict[str, Any]) -> Self:
        description, outcome = model.description.without_stack(), model.outcome
        self._model, self._parameters = replace(model, description=description), parameters
        self._extras, self._profile = dict(model.extras), outcome.profile
        n_tasks = len(model.intercept)
        weights = np.broadcast_to(model.weights, (n_tasks, model.weights.shape[1]))
        self.kernel_weights_ = np.array(weights[0] if n_tasks == 1 else weights)
        self.support_ = np.sort(model.support)
        self.intercept_ = np.array(model.intercept)
        if model.is_linear:  # Centring moves only the intercept; report it for X as given.
            self.intercept_ -= model.linear_coefficients() @ description.scaler.offset
        self.objective_, self.duality_gap_ = outcome.objective, outcome.gap
        self.n_svm_solves_, self.stop_reason_ = outcome.solves, outcome.reason
        self.history_ = dict(zip(HISTORY_COLUMNS, outcome.history.T, strict=True))
        self.n_features_in_ = description.stack_width or description.schema.n_inputs
        self.__dict__.pop("feature_names_in_", None)
        if (names := description.schema.input_names) is not None:
            self.feature_names_in_ = np.array(names, object)
        if model.classes is not None:
            self.classes_ = model.classes
        return self

    @property
    def _fitted(self) -> Model:
        if not hasattr(self, "_model"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {self._name} is not fitted yet. Call 'fit' first.")
        return self._model

    @property
    def dual_coef_(self) -> np.ndarray:
        """Signed coefficients, in the order of `support_`. The model's own may be on disk."""
        return self._fitted.coefficients[:, np.argsort(self._model.support)]

    @property
    def kernel_names_(self) -> list[str]:
        """A name for each entry of `kernel_weights_`."""
        return self._fitted.description.catalogue.names()

    @property
    def coef_(self) -> np.ndarray:
        """With linear kernels only: a weight for each task and encoded column, in X's own units."""
        if not self._fitted.is_linear:
            raise AttributeError("coef_ exists only when every kernel is linear.")
        return self._model.linear_coefficients()

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, the summed weight of the kernels that read it."""
        if self._fitted.description.stack_width is not None:
            raise AttributeError("A stack of kernels has no features. See kernel_weights_.")
        return self._model.importances()

    def weight_table(self, by: str = "kernel") -> dict[str, np.ndarray]:
        """The columns name, weight, share and, with over two classes, class: ready for a DataFrame.

        `by="view"` adds up the kernels that have the same `name`.
        """
        catalogue, weights = self._fitted.description.catalogue, np.atleast_2d(self.kernel_weights_)
        if by == "view":
            labels = [label(spec) for spec in catalogue.specs]
            names = list(dict.fromkeys(labels))
            place = {name: k for k, name in enumerate(names)}
            view_of = np.repeat([place[name] for name in labels], np.diff(catalogue.start))
            weights = np.array([np.bincount(view_of, row) for row in weights])
        elif by == "kernel":
            names = catalogue.names()
        else:
            raise ValueError(f'by must be "kernel" or "view", not {by!r}.')
        totals = weights.sum(axis=1, keepdims=True)
        table = {"class": np.repeat(self.classes_, len(names))} if len(weights) > 1 else {}
        return table | {
            "name": np.array(names * len(weights), object),
            "weight": weights.ravel(),
            "share": (weights / np.where(totals > 0, totals, 1)).ravel(),
        }

    def plan(self, X: Any, y: Any = None) -> Plan:
        """What `fit` would do and need, worked out from a sample. Print it."""
        return forecast(X, y, self._settings())

    def save(self, path: Any) -> None:
        """Write one self-contained file, which `oocmkl.load` reads."""
        write_model(path, replace(self._fitted, extras=self._extras), self._parameters)

    def _outputs(self, X: Any, finish: Any) -> Any:
        return decisions(self._fitted, X, finish, self.memory, self.n_jobs, self._name)

    def _stream(self, X: Any, labelled: bool = False) -> Iterator[tuple[np.ndarray, Any, Any]]:
        """Batches of decision values (rows, tasks), with the file's labels and weights if asked."""
        return decision_batches(self._fitted, X, labelled, self.memory, self.n_jobs, self._name)


def _flat(values: np.ndarray) -> np.ndarray:
    return values[:, 0] if values.shape[1] == 1 else values


class Classifier(Learner):
    _name = "MKLClassifier"

    def __init__(
        self,
        kernels: Any = None,
        *,
        combine: str = "sum",
        p: float = 2.0,
        lam: float | None = None,
        regularizer: Regularizer | None = None,
        C: float = 1.0,
        class_weight: Any = None,
        shared_weights: bool = False,
        tol: float = 1e-3,
        scale: str | None = "auto",
        normalize: str | None = "variance",
        init: Any = "uniform",
        max_kernels: int | None = None,
        step: str = "auto",
        memory: str | int | None = None,
        store: str = "auto",
        store_dir: str | Path | None = None,
        disk: str | int | None = None,
        workdir: str | Path | None = None,
        checkpoint_every: float = 60,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def decision_function(self, X: Any) -> Any:
        """Positive for `classes_[1]`; with more classes, a column for each."""
        return self._outputs(X, _flat)

    def predict(self, X: Any) -> Any:
        return self._outputs(X, _Labeller(self._fitted.classes))


class _Labeller:
    """From decision values to labels. A class, so that it can be sent to a Dask worker."""

    def __init__(self, classes: Any) -> None:
        self.classes = classes

    def __call__(self, values: np.ndarray) -> np.ndarray:
        places = values.argmax(axis=1) if values.shape[1] > 1 else 1 * (values[:, 0] > 0)
        return self.classes[places]


class Regressor(Learner):
    _name = "MKLRegressor"

    def __init__(
        self,
        kernels: Any = None,
        *,
        combine: str = "sum",
        p: float = 2.0,
        lam: float | None = None,
        regularizer: Regularizer | None = None,
        C: float | None = None,
        epsilon: float | None = None,
        tol: float = 1e-3,
        scale: str | None = "auto",
        normalize: str | None = "variance",
        init: Any = "uniform",
        max_kernels: int | None = None,
        step: str = "auto",
        memory: str | int | None = None,
        store: str = "auto",
        store_dir: str | Path | None = None,
        disk: str | int | None = None,
        workdir: str | Path | None = None,
        checkpoint_every: float = 60,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def predict(self, X: Any) -> Any:
        return self._outputs(X, _flat)


@cache
def _parameter_names(regression: bool) -> list[str]:
    return list(signature(Regressor if regression else Classifier).parameters)


def open_model(
    path: Any, kernels: Any, kinds: tuple[type[Classifier], type[Regressor]], **resources: Any
) -> Any:
    """The model in a file or in a job's workdir, as the one of `kinds` that suits it."""
    if Path(path).is_dir():
        model, saved = model_from_workdir(path, kernels, resources.get("memory"))
    else:
        model, saved = read_model(path, kernels)
    description = model.description
    specs = "precomputed" if description.stack_width is not None else description.catalogue.specs
    kind = kinds[model.classes is None]
    return kind(specs, **resources, **parameters_in(saved))._adopt(model, saved)


def fit_path(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    C: Sequence[float] | None = None,
    p: Sequence[float] | None = None,
    sample_weight: Any = None,
) -> list[Any]:
    """A fitted copy of `estimator` for each C and, within it, each p.

    The data is read, scaled and ordered once, stored kernels are shared, and each fit starts from
    the one before.
    """
    if not isinstance(estimator, Learner):
        raise ValueError(f"fit_path takes an MKLClassifier or MKLRegressor, not {estimator!r:.80}.")
    settings = estimator._settings()
    if settings.workdir is not None:
        raise ValueError("A path keeps no checkpoints. Leave workdir out; store_dir keeps kernels.")
    costs = [settings.C] if C is None else np.atleast_1d(C).tolist()
    norms = [settings.p] if p is None else np.atleast_1d(p).tolist()
    points = [replace(settings, C=cost, p=norm) for cost, norm in product(costs, norms)]
    if not points:
        raise ValueError("C and p must each hold at least one value.")
    models = list(fit(X, y, sample_weight, points))
    return [
        estimator._like(C=point.C, p=point.p)._finish(model, point)
        for model, point in zip(models, points, strict=True)
    ]
