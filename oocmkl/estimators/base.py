"""The base class of the estimators: fitting, fitted attributes and saving."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from oocmkl.auto.method import fit_automatically
from oocmkl.data import Dataset
from oocmkl.data.groups import has_groups
from oocmkl.data.input import Input, open_for_fits
from oocmkl.data.partitions import Partitioned
from oocmkl.estimators.model_attributes import ModelAttributes
from oocmkl.migrations.defaults import changes_for_job
from oocmkl.model.base import Model
from oocmkl.model.calibration import Link
from oocmkl.model.contents import Header
from oocmkl.model.file import write_model
from oocmkl.model.outcome import ENDINGS
from oocmkl.model.prediction import decision_batches, decisions, open_rows
from oocmkl.model_selection import cross_validation
from oocmkl.model_selection.folds import Fold
from oocmkl.model_selection.samples import Labelled
from oocmkl.model_selection.scoring import check_scoring
from oocmkl.model_selection.search import cv_results
from oocmkl.model_selection.study import open_study
from oocmkl.model_selection.tuning import Tuning, for_costs, plan, train
from oocmkl.runtime.cluster import active_client
from oocmkl.solvers.spg.loop import Method
from oocmkl.training.forecast import Plan
from oocmkl.training.job.supervisor import HISTORY_COLUMNS
from oocmkl.training.methods import is_large, may_choose_method, method_for
from oocmkl.training.opening import each_remark_once
from oocmkl.training.parameter_values import BOOLEAN
from oocmkl.training.parameters import (
    PARAMETERS,
    ModelParameters,
    RunParameters,
    declarations,
    parameter,
)
from oocmkl.training.settings import Settings

_ADVICE = {
    "stalled": 'The gap stopped falling. Scale the features (scale="auto"), lower C or the scales '
    "of binned kernels, or raise tol.",
    "max_time": "With a workdir, the same call goes on from here.",
    "interrupted": "With a workdir, the same call goes on from here.",
}


_NO_WEIGHT = (
    "Every kernel's weight is 0, so the model predicts a constant. Weaken the regularizer (lam) "
    "or raise C."
)

_NOT_CALIBRATED = f"The model has no probabilities yet. {_ADVICE['max_time']}"


class TrainedWith(NamedTuple):
    """The values that the fitted model was trained with, where the parameters may since differ."""

    C: float | None
    epsilon: float | None


def flat(values: np.ndarray) -> np.ndarray:
    """Values of shape (rows, tasks), as a vector if there is one task."""
    return values[:, 0] if values.shape[1] == 1 else values


def _is_remote(data: Dataset) -> bool:
    """Whether the workers of a cluster decode the labels, as they do if they read the table."""
    return isinstance(data.labels, Partitioned)


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(ModelAttributes, RunParameters, ModelParameters):
    """The base of the estimators. Its fields are their parameters, which are stored unchecked."""

    _method = Method(accelerated=True)
    _name: ClassVar[str]  # for messages
    _regression: ClassVar[bool] = False

    warm_start: bool = parameter(
        False,
        BOOLEAN,
        "Start the next `fit` from this model, after rows were added at the end or a parameter "
        "changed. It solves the same problem as a new fit. "
        'With kernels=None or "binned" it keeps the model\'s kernels, and spares the search.',
    )

    @classmethod
    def parameter_names(cls) -> list[str]:
        """The names of the constructor's arguments."""
        return list(declarations(cls))

    def check_parameters(self) -> None:
        """Raise the ValueError that `fit` would raise before it reads any data."""
        self._settings()

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.parameter_names()}

    def _with_parameters(self, **changes: Any) -> Self:
        """An unfitted estimator with the same parameters, but for `changes`."""
        return type(self)(**self._arguments() | changes)

    def _settings(self) -> Settings:
        """The settings of one fit. Where C is still to be chosen, they hold its default."""
        arguments = {name: value for name, value in self._arguments().items() if name in PARAMETERS}
        if self._tuning().choose_cost or arguments.get("C") is None:
            arguments |= {"C": None if self._regression else 1.0, "open_cost": True}
        settings = Settings(**arguments, method=self._method, regression=self._regression)
        return replace(settings, **changes_for_job(arguments))

    def _tuning(self, validation: Labelled | None = None) -> Tuning:
        """What is asked for beyond one fit, by the parameters that this estimator has."""
        arguments = self._arguments()
        cost, scoring = arguments.get("C"), arguments.get("scoring")
        if isinstance(cost, str) and cost != "auto":
            raise ValueError(f'C must be a number above 0 or "auto", not {cost!r}.')
        for name, declaration in declarations(type(self)).items():
            if name not in PARAMETERS:  # `Settings` checks the others.
                declaration.values.check(name, arguments[name])
        check_scoring(scoring, self._regression)
        return Tuning(
            isinstance(cost, str), scoring, bool(arguments.get("probability")), validation
        )

    def _is_plain_fit(self) -> bool:
        """Whether `fit` has no C to choose, and no probabilities to calibrate."""
        tuning = self._tuning()
        return not (tuning.choose_cost or tuning.probability)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the kernel weights and the SVM. If X is a file with labels, y may be left out.

        `groups` has a value for each row, such as its patient. Rows with one value stay together
        wherever training holds rows out: to choose the kernels or C, and to calibrate.
        """
        for _ in self._stages(X, y, sample_weight, groups=groups):
            pass
        return self._warned()

    def _stages(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        validation: Labelled | None = None,
        groups: Any = None,
    ) -> Generator[None, None, None]:
        """Fit, with a pause each time that there is a better model to keep."""
        settings, start = self._settings(), None
        if self.warm_start and hasattr(self, "_model"):
            C, epsilon = self._trained_with
            earlier = replace(settings, C=C or settings.C, epsilon=epsilon or settings.epsilon)
            start = self._model, earlier
        if self._is_plain_fit():
            model, settings = fit_automatically(X, y, sample_weight, settings, start, groups)
            self._adopt(model, settings.to_json())
            yield
            return
        tuning = self._tuning(validation)
        with closing(train(X, y, sample_weight, settings, tuning, start, groups)) as stages:
            for model, settings in stages:
                self._adopt(model, settings.to_json())
                yield

    def _warned(self) -> Self:
        """Warn the caller of `fit` if the model is unfinished or constant."""
        message = None
        if (reason := self.stop_reason_) != "converged":
            stopped = f"Training stopped early ({reason}) with a gap of {self.duality_gap_:.3g}."
            message = f"{stopped} {_ADVICE[reason]}"
        elif self._tuning().probability and self._model.calibration is None:
            message = _NOT_CALIBRATED
        elif not self._model.weights.any():
            warnings.warn(_NO_WEIGHT, UserWarning, stacklevel=3)
        if message is not None:
            from sklearn.exceptions import ConvergenceWarning

            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _adopt(self, model: Model, parameters: Header) -> Self:
        """Become fitted, with a model and the `Settings.to_json` that it was trained with.

        A pickle holds the attributes that are set here, so all but the model are plain data.
        """
        self._model, self._parameters = model.without_stack(), parameters
        outcome, n_tasks = model.outcome, len(model.intercept)
        self._profile = outcome.profile
        weights = np.broadcast_to(model.weights, (n_tasks, model.weights.shape[1]))
        self.kernel_weights_ = np.array(weights[0] if n_tasks == 1 else weights)
        self.intercept_ = model.reported_intercept()
        self.objective_, self.duality_gap_ = outcome.objective, outcome.gap
        self.n_svm_solves_, self.stop_reason_ = outcome.solves, outcome.reason
        self.history_ = dict(zip(HISTORY_COLUMNS, outcome.history.T, strict=True))
        self.n_features_in_ = model.n_inputs
        vars(self).pop("feature_names_in_", None)
        if (names := model.schema.input_names) is not None:
            self.feature_names_in_ = np.array(names, object)
        if model.classes is not None:
            self.classes_ = model.classes
        return self

    @property
    def _trained_with(self) -> TrainedWith:
        return TrainedWith(self._parameters["C"], self._parameters.get("epsilon"))

    @property
    def kernel_names_(self) -> list[str]:
        """A name for each entry of `kernel_weights_`."""
        return self.fitted_model.kernel_names()

    @property
    def kernels_(self) -> list[Any]:
        """The kernels that training used."""
        return list(self.fitted_model.kernel_specs)

    @property
    def C_(self) -> float:
        """The C that training used."""
        unstored = np.nan if hasattr(self, "dual_coef_") else 1.0
        return self.fitted_model.default_cost or self._trained_with.C or unstored

    @property
    def cv_results_(self) -> dict[str, Any]:
        """With C="auto": the held-out scores of each C that was tried."""
        if (search := self.fitted_model.search) is None:
            raise AttributeError('cv_results_ exists only after the search of C="auto".')
        return cv_results(search)

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, how much the decision function depends on it."""
        if self.fitted_model.stack_width is not None:
            raise AttributeError("A stack of kernels has no features. See kernel_weights_.")
        return self._model.importances()

    def plan(self, X: Any, y: Any = None) -> Plan:
        """What `fit` would do and need, worked out from a sample. Print it."""
        return plan(X, y, self._settings(), self._tuning())

    def bin_indices(self, X: Any) -> np.ndarray:
        """With binned kernels: each row's place in each kernel's `bin_coef_`, or -1 for none."""
        with open_rows(self.fitted_model, X, self.memory, self.n_jobs, self._name) as rows:
            return np.concatenate(list(rows.model.bin_indices(rows.data, rows.context)))

    def save(self, path: Any) -> None:
        """Write one self-contained file, which `oocmkl.load` reads."""
        write_model(path, self.fitted_model, self._parameters)

    def _outputs(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> Any:
        """X's decision values, with `finish` applied to each batch."""
        return decisions(self.fitted_model, X, finish, self.memory, self.n_jobs, self._name)

    # The command line and the pictures use the members below. They are not part of the public API.

    def fit_in_stages(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        validation: Labelled | None = None,
        groups: Any = None,
    ) -> Iterator[None]:
        """`fit`, with a pause whenever the estimator holds a better model than before.

        The search for C and the calibration score the `validation` rows, if any, in place of folds.
        """
        yield from self._stages(X, y, sample_weight, validation, groups)
        self._warned()

    def start_from(self, earlier: "Estimator") -> None:
        """Have the next fit begin at another estimator's model."""
        self.warm_start = True
        self._adopt(earlier.fitted_model, earlier._parameters)

    @contextmanager
    def opened(self, X: Input, many_fits: bool = False) -> Iterator[Dataset]:
        """X, read once as `fit` would read it. With `many_fits` it also serves folds and paths."""
        settings = self._settings()
        is_one_fit = self._is_plain_fit() and not (many_fits or has_groups(self.kernels, X.files))
        on_workers = is_one_fit and method_for(settings).streams
        resources = self.memory, self.n_jobs, self.workdir
        with ExitStack() as stack:
            if is_one_fit and not on_workers and active_client() and may_choose_method(settings):
                # As in `open_inputs`, a table stays on the workers only if it turns out to be long.
                stack.enter_context(each_remark_once())
                with open_for_fits(X, True, True, *resources) as data:
                    if is_large(data.source.shape[0]) or not _is_remote(data):
                        yield data
                        return
            yield stack.enter_context(open_for_fits(X, settings.nu is None, on_workers, *resources))

    def cross_validate(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        folds: Sequence[Fold],
        costs: Sequence[float] | None,
        norms: Sequence[float] | None,
        groups: Any = None,
    ) -> list[dict[str, Any]]:
        """The held-out scores for each C and p. None stands for the estimator's own value."""
        with open_study(X, y, sample_weight, for_costs(self._settings(), costs), groups) as study:
            return cross_validation.cross_validate(study, folds, self._tuning(), costs, norms)

    def decision_batches(
        self, X: Any, labelled: bool = False
    ) -> Iterator[tuple[np.ndarray, Any, Any]]:
        """Batches of decision values (rows, tasks), with the file's labels and weights if asked."""
        return decision_batches(
            self.fitted_model, X, labelled, self.memory, self.n_jobs, self._name
        )

    @property
    def fitted_model(self) -> Model:
        if not hasattr(self, "_model"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {self._name} is not fitted yet. Call 'fit' first.")
        return self._model

    @property
    def link(self) -> Link | None:
        """From the fitted model's decision values to its probabilities, if it has any."""
        return self.fitted_model.link(self._parameters)

    @property
    def is_finished(self) -> bool:
        """Whether the fit has ended, as have the search for C and the calibration, if asked for."""
        model, arguments = self.fitted_model, self._arguments()  # Unchecked, as `dir` calls this.
        return not (
            model.outcome.reason not in ENDINGS
            or (isinstance(arguments.get("C"), str) and model.search is None)
            or (arguments.get("probability") and self.link is None)
        )
