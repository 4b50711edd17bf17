"""The parameters of one fit: checked, tested for conflicts, and written as JSON."""

from dataclasses import FrozenInstanceError, dataclass, replace
from typing import Any

import numpy as np

from oocmkl.kernels.catalogue import Form
from oocmkl.kernels.specs import is_binned
from oocmkl.kernels.validation import check_kernels
from oocmkl.regularizers import L1, ElasticNet, LogDet, Regularizer
from oocmkl.solvers.losses.smooth import SMOOTH_LOSSES
from oocmkl.solvers.regularizers import LpNorm
from oocmkl.solvers.spg.loop import Method
from oocmkl.training.parameter_values import number, one_of
from oocmkl.training.parameters import (
    PARAMETERS,
    ClassifierParameters,
    OneClassParameters,
    RegressorParameters,
    RunParameters,
    Saved,
)

# By whether the task is regression: the exact solver's loss, then the smooth ones, default first.
LOSSES = {
    regression: (
        exact,
        *(k for k, loss in SMOOTH_LOSSES.items() if loss.for_regression == regression),
    )
    for regression, exact in [(False, "hinge"), (True, "epsilon_insensitive")]
}

# A search's journal is named by a digest of `to_json`, so the order of its keys is a format.
# Parameters that are not listed here follow in the order of their declaration.
_SAVED_FIRST = (
    *("combine", "p", "lam", "C", "tol", "scale", "normalize", "max_kernels", "class_weight"),
    *("shared_weights", "epsilon", "regularizer", "init", "random_state", "step", "n_centers"),
    *("loss", "multi_class", "nu", "missing_views"),
)
_SAVED = {
    name: PARAMETERS[name]
    for name in (*_SAVED_FIRST, *PARAMETERS)
    if PARAMETERS[name].saved != Saved.NEVER
}

# Files spell "standard" as the releases did in which it was the default.
_SAVED_SCALES: dict[str | None, str] = {"standard": "auto", "auto": "robust"}

_SAVED_REGULARIZERS: dict[type, tuple[str, ...]] = {
    L1: ("lam",),
    ElasticNet: ("lam", "l1_ratio"),
    LogDet: ("lam", "epsilon", "rows"),
}


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@dataclass(kw_only=True)
class Settings(RunParameters, OneClassParameters, RegressorParameters, ClassifierParameters):
    """The checked parameters of one fit. Change them with `dataclasses.replace`."""

    # Model selection has replaced "auto" by a number, or by a list with one for each target.
    C: Any = 1.0
    method: Method
    regression: bool
    open_cost: bool = False  # whether C is a default, which a choice of kernels may replace
    released_job: bool = (
        False  # whether the workdir's job began under an earlier release's defaults
    )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):  # `frozen=True` would freeze the estimators, which share the bases.
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        for name, declaration in PARAMETERS.items():
            declaration.values.check(name, getattr(self, name))
        if self.regression and isinstance(self.C, list) and len(self.C) > 1:
            for cost in self.C:
                number(above=0).check("Each C", cost)
            conflicts = {"centres or binned kernels": self.on_centers or self.on_bins}
            _refuse("C must be one number with", conflicts)
        else:
            number(above=0, optional=self.regression).check("C", self.C)
        one_of(None, *LOSSES[self.regression]).check("loss", self.loss)
        if self.kernels is not None and not (
            self.stacked or self.chooses_kernels or self.searches_bins
        ):
            check_kernels(self.kernels, self.form.product)
        if self.stacked and self.form.cosine:
            raise ValueError(
                'normalize="cosine" needs the kernel of each new row with itself, which a stack '
                "lacks. Normalize the matrices beforehand, or use Precomputed kernels."
            )
        if self.nu is not None:
            _refuse_conflicts_with_one_class(self)
        if self.missing_views == "skip":
            _refuse_conflicts_with_skipped_views(self)
        if self.on_centers:
            _refuse("n_centers cannot be combined with", _conflicts_with_smooth_losses(self))
        if self.on_bins:
            _refuse_conflicts_with_bins(self)

    @property
    def prepares_columns(self) -> bool:
        return self.scale == "auto"

    @property
    def weighs_evidence(self) -> bool:
        """Whether the labels may choose and scale the kernels."""
        return self.normalize == "evidence"

    @property
    def form(self) -> Form:
        product = self.combine == "product"
        return Form(product, cosine=self.normalize == "cosine" and not product)

    @property
    def stacked(self) -> bool:
        """Whether X is a stack of precomputed kernel matrices."""
        return isinstance(self.kernels, str) and self.kernels == "precomputed"

    @property
    def chooses_kernels(self) -> bool:
        """Whether kernels is "auto", which model selection replaces by a list before training."""
        return isinstance(self.kernels, str) and self.kernels == "auto"

    @property
    def searches_bins(self) -> bool:
        return isinstance(self.kernels, str) and self.kernels == "binned"

    @property
    def on_bins(self) -> bool:
        return is_binned(self.kernels)

    @property
    def on_centers(self) -> bool:
        smooth = self.loss in LOSSES[self.regression][1:]
        return not self.on_bins and (self.n_centers is not None or smooth)

    @property
    def loss_name(self) -> str:
        return self.loss or LOSSES[self.regression][self.on_centers or self.on_bins]

    @property
    def penalty(self) -> Regularizer:
        return self.regularizer or LpNorm(float(self.p), self.lam and float(self.lam))

    @property
    def constrained(self) -> bool:
        """Whether this is a sum under |d|_p <= 1, whose best weights lie on that sphere."""
        return self.combine == "sum" and self.regularizer is None and self.lam is None

    @property
    def spg_method(self) -> Method:
        return replace(self.method, accelerated=False) if self.step == "published" else self.method

    def draw_seed(self) -> int:
        """`random_state` if that is a number, and otherwise a new draw at each call."""
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int((self.random_state or np.random).randint(2**31 - 1))

    def to_json(self) -> dict[str, Any]:
        """The parameters that define the model, except the kernels (docs/internals/formats.md)."""
        for_task = Saved.ALWAYS_FOR_REGRESSION if self.regression else Saved.ALWAYS_FOR_CLASSES
        saved = {
            name: _plain(getattr(self, name))
            for name, declared in _SAVED.items()
            if declared.saved in (Saved.ALWAYS, for_task) or getattr(self, name) != declared.default
        }
        if isinstance(self.C, list):
            saved["C"] = [float(cost) for cost in self.C]
        if self.on_centers or self.on_bins:
            saved["loss"] = self.loss_name
        if isinstance(self.class_weight, dict):
            saved["class_weight"] = [list(map(_plain, pair)) for pair in self.class_weight.items()]
        seeded = isinstance(self.random_state, int | np.integer)
        return saved | {
            "scale": _SAVED_SCALES.get(self.scale, self.scale),
            "p": "inf" if self.p == np.inf else saved["p"],
            "regularizer": _regularizer_to_json(self.regularizer),
            "init": _plain(np.asarray(self.init)),
            "random_state": int(self.random_state) if seeded else None,
        }


def _refuse(opening: str, conflicts: dict[str, bool]) -> None:
    """Raise for the first conflict that applies. Each key completes the sentence `opening`."""
    for conflict, applies in conflicts.items():
        if applies:
            raise ValueError(f"{opening} {conflict}.")


def _refuse_conflicts_with_one_class(settings: Settings) -> None:
    r = settings.regularizer
    unbounded = isinstance(r, LogDet) or (isinstance(r, ElasticNet) and r.l1_ratio == 1)
    conflicts = {
        'combine="product", which would be best as a constant. Use a sum': settings.form.product,
        'kernels="auto", which learns from labels. Give kernels, or None': settings.chooses_kernels,
        f"{r!r}, under which the weights grow without end or vanish. Use p": unbounded,
    }
    _refuse("One class cannot be learned with", conflicts)


def _refuse_conflicts_with_skipped_views(settings: Settings) -> None:
    conflicts = {
        'combine="product", where one kernel at 0 leaves nothing. Use a sum': settings.form.product,
        'kernels="auto", whose kernels read all views. Give kernels, or None': (
            settings.chooses_kernels
        ),
        'kernels="precomputed". Put 0 in those rows and columns of the stack': settings.stacked,
    }
    _refuse('missing_views="skip" cannot be combined with', conflicts)


def _conflicts_with_smooth_losses(settings: Settings) -> dict[str, bool]:
    """What neither centres nor binned kernels can do."""
    loss, (exact_loss, *smooth_losses) = settings.loss, LOSSES[settings.regression]
    return {
        f"loss={loss!r}, which is not smooth. Choose {' or '.join(map(repr, smooth_losses))}": (
            loss == exact_loss
        ),
        "LogDet, which needs the exact kernel. Choose another regularizer": isinstance(
            settings.regularizer, LogDet
        ),
        'multi_class="ovo", since all classes are trained in one pass. Leave it out': (
            settings.multi_class == "ovo"
        ),
        'store="always", since no kernel block is kept. Leave it out': settings.store == "always",
        'loss="huber" at epsilon=0, its threshold. Raise that': (
            loss == "huber" and settings.epsilon == 0
        ),
    }


def _refuse_conflicts_with_bins(settings: Settings) -> None:
    conflicts = _conflicts_with_smooth_losses(settings) | {
        "one class, since their losses need labels. Use RBF kernels": settings.nu is not None,
        'combine="product". One Binned kernel on several columns is their product': (
            settings.form.product
        ),
        "n_centers, since they have no centres. Leave it out": settings.n_centers is not None,
        'missing_views="skip", since a missing cell is a bin of its own. Leave it out': (
            settings.missing_views == "skip"
        ),
        f"normalize={settings.normalize!r}, since each has its `scale`. Leave it out": (
            settings.normalize in ("cosine", "trace")
        ),
        'init, since kernels="binned" decides the number of weights. Leave it out': (
            settings.searches_bins and not isinstance(settings.init, str)
        ),
    }
    _refuse("Binned kernels cannot be combined with", conflicts)


def _regularizer_to_json(regularizer: Regularizer | None) -> list[Any] | None:
    """A regularizer's class name and keywords. The keywords of a user's class are not saved."""
    if regularizer is None:
        return None
    names = _SAVED_REGULARIZERS.get(type(regularizer))
    keywords = names and {name: _plain(getattr(regularizer, name)) for name in names}
    return [type(regularizer).__name__, keywords]


def parameters_in(saved: dict[str, Any]) -> dict[str, Any]:
    """An estimator's keywords from `Settings.to_json`. A user's own regularizer becomes None."""
    keywords = {name: saved[name] for name in _SAVED if name in saved and name != "regularizer"}
    keywords["scale"] = {v: k for k, v in _SAVED_SCALES.items()}.get(saved["scale"])
    if saved["p"] == "inf":
        keywords["p"] = np.inf
    if isinstance(saved.get("class_weight"), list):
        keywords["class_weight"] = dict(saved["class_weight"])
    name, arguments = saved["regularizer"] or ("", None)
    if arguments is not None:
        kinds = {kind.__name__: kind for kind in _SAVED_REGULARIZERS}
        keywords["regularizer"] = kinds[name](**arguments)
    return keywords
