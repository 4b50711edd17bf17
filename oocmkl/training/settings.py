"""An estimator's parameters, checked."""

import numbers
import os
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from oocmkl.kernels.catalogue import Form
from oocmkl.kernels.validation import check_kernels
from oocmkl.runtime.budget import parse_size
from oocmkl.solvers.regularizers import L1, ElasticNet, LogDet, LpNorm, Regularizer
from oocmkl.solvers.spg.loop import Method


class Kept(Enum):
    """When a parameter goes into a model file, and so into the identity of a job."""

    ALWAYS = auto()
    CLASSIFIER = auto()  # Always for that estimator, and otherwise as CHANGED.
    REGRESSOR = auto()
    CHANGED = auto()  # Unless it has its default, so that older files and jobs still match.
    NEVER = auto()  # It belongs to one run.


# Every parameter that training takes, except the kernels. A saved one's name is a format.
PARAMETERS = {
    **dict.fromkeys(("combine", "p", "lam", "C", "tol", "scale", "normalize"), Kept.ALWAYS),
    "max_kernels": Kept.ALWAYS,
    **dict.fromkeys(("class_weight", "shared_weights"), Kept.CLASSIFIER),
    "epsilon": Kept.REGRESSOR,
    **dict.fromkeys(("regularizer", "init", "random_state"), Kept.ALWAYS),
    **dict.fromkeys(("step", "n_centers", "loss"), Kept.CHANGED),
    **dict.fromkeys(("multi_class", "nu", "missing_views"), Kept.CHANGED),
    **dict.fromkeys(("memory", "n_jobs", "store", "store_dir", "disk", "workdir"), Kept.NEVER),
    **dict.fromkeys(("checkpoint_every", "max_time", "verbose"), Kept.NEVER),
}

# For classes and for regression: the exact solver's loss, then those on centres, the default first.
LOSSES = {
    False: ("hinge", "logistic", "squared_hinge"),
    True: ("epsilon_insensitive", "squared", "huber"),
}

# A Hessian has the square of this many entries, and takes the cube to factor.
MOST_CENTERS = 50_000

_SAVED_REGULARIZERS: dict[type, tuple[str, ...]] = {
    L1: ("lam",),
    ElasticNet: ("lam", "l1_ratio"),
    LogDet: ("lam", "epsilon", "rows"),
}


def _number(
    name: str, value: Any, least: float, *, above: bool, none: bool = False, infinite: bool = False
) -> None:
    if value is None and none:
        return
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    large_enough = real and (value > least if above else value >= least)
    if not (large_enough and (infinite or value < np.inf)):
        wanted = f"a number above {least:g}" if above else f"a number from {least:g} up"
        raise ValueError(f"{name} must be {wanted}{' or None' * none}, not {value!r}.")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _one_of(name: str, value: Any, *choices: Any) -> None:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _refuse(opening: str, conflicts: dict[str, bool]) -> None:
    for conflict, applies in conflicts.items():
        if applies:
            raise ValueError(f"{opening} {conflict}.")


@dataclass(frozen=True)
class Settings:
    kernels: Any
    combine: str
    p: float
    lam: float | None
    regularizer: Regularizer | None
    C: float | None
    tol: float
    scale: str | None
    normalize: str | None
    init: Any
    max_kernels: int | None
    memory: Any
    store: str
    store_dir: Any
    disk: Any
    workdir: Any
    checkpoint_every: float
    max_time: float | None
    n_jobs: int | None
    random_state: Any
    verbose: Any
    method: Method
    regression: bool
    epsilon: float | None = None
    class_weight: Any = None
    shared_weights: bool = False
    multi_class: str = "ovr"
    nu: float | None = None  # of one class
    missing_views: str = "fill"
    step: str = "auto"
    n_centers: Any = None
    loss: str | None = None

    def __post_init__(self) -> None:
        _one_of("combine", self.combine, "sum", "product")
        if self.kernels is not None and not (self.stacked or self.chooses_kernels):
            check_kernels(self.kernels, self.form.product)
        _one_of("scale", self.scale, "auto", None)
        _one_of("normalize", self.normalize, "variance", "cosine", "trace", None)
        _one_of("store", self.store, "auto", "always", "never")
        _one_of("step", self.step, "auto", "published")
        _one_of("multi_class", self.multi_class, "ovr", "ovo")
        _one_of("shared_weights", self.shared_weights, False, True)
        _number("p", self.p, 1, above=False, infinite=True)
        _number("lam", self.lam, 0, above=True, none=True)
        _number("C", self.C, 0, above=True, none=self.regression)
        _number("epsilon", self.epsilon, 0, above=False, none=True)
        _number("tol", self.tol, 0, above=True)
        _number("checkpoint_every", self.checkpoint_every, 0, above=False, infinite=True)
        _number("max_time", self.max_time, 0, above=False, none=True, infinite=True)
        self._check_one_class()
        self._check_missing_views()
        self._check_centers()
        self._check_init()
        self._check_class_weight()
        count = self.max_kernels
        if not (count is None or (isinstance(count, int | np.integer) and count > 0)):
            raise ValueError(f"max_kernels must be None or a count above 0, not {count!r}.")
        seed = self.random_state
        whole = isinstance(seed, int | np.integer) and seed >= 0
        if not (whole or isinstance(seed, np.random.RandomState | None)):
            raise ValueError(
                f"random_state must be None, a RandomState or a count from 0 up, not {seed!r}."
            )
        if not isinstance(self.regularizer, Regularizer | None):
            raise ValueError(
                f"regularizer must be None or from oocmkl.regularizers, not {self.regularizer!r}."
            )
        if self.stacked and self.form.cosine:
            raise ValueError(
                'normalize="cosine" needs the kernel of each new row with itself, which a stack '
                "lacks. Normalize the matrices beforehand, or use Precomputed kernels."
            )
        for name in ("workdir", "store_dir"):
            if not isinstance(getattr(self, name), str | os.PathLike | None):
                raise ValueError(
                    f"{name} must be None or a folder's path, not {getattr(self, name)!r}."
                )
        if self.disk is not None:
            parse_size(self.disk)

    def _check_one_class(self) -> None:
        if self.nu is None:
            return
        _number("nu", self.nu, 0, above=True)
        if self.nu > 1:
            raise ValueError(f"nu is a share of the rows, so it is at most 1, not {self.nu!r}.")
        r = self.regularizer
        unbounded = isinstance(r, LogDet) or (isinstance(r, ElasticNet) and r.l1_ratio == 1)
        conflicts = {
            "n_centers, whose losses need labels. Leave it out, or train on a sample": (
                self.n_centers is not None
            ),
            'combine="product", which would be best as a constant. Use a sum': self.form.product,
            'kernels="auto", which learns from labels. Give kernels, or None': self.chooses_kernels,
            f"{r!r}, under which the weights grow without end or vanish. Use p": unbounded,
        }
        _refuse("One class cannot be learned with", conflicts)

    def _check_missing_views(self) -> None:
        _one_of("missing_views", self.missing_views, "fill", "skip")
        conflicts = {
            'combine="product", where one kernel at 0 leaves nothing. Use a sum': self.form.product,
            'kernels="auto", whose kernels read all views. Give kernels, or None': (
                self.chooses_kernels
            ),
            'kernels="precomputed". Put 0 in those rows and columns of the stack': self.stacked,
        }
        if self.missing_views == "skip":
            _refuse('missing_views="skip" cannot be combined with', conflicts)

    def _check_centers(self) -> None:
        count, losses = self.n_centers, LOSSES[self.regression]
        _one_of("loss", self.loss, None, *losses)
        whole = isinstance(count, int | np.integer) and not isinstance(count, bool)
        auto = isinstance(count, str) and count == "auto"
        if not (count is None or auto or (whole and 0 < count <= MOST_CENTERS)):
            raise ValueError(
                f'n_centers must be None, "auto" or a count from 1 to {MOST_CENTERS:,}, '
                f"not {count!r}."
            )
        if not self.on_centers:
            return
        conflicts = {
            f"loss={self.loss!r}, which is not smooth. Choose {losses[1]!r} or {losses[2]!r}": (
                self.loss == losses[0]
            ),
            "LogDet, which needs the exact kernel. Choose another regularizer": isinstance(
                self.regularizer, LogDet
            ),
            'multi_class="ovo", since all classes share the centres. Leave it out': (
                self.multi_class == "ovo"
            ),
            'store="always", since no kernel block is kept. Leave it out': self.store == "always",
            'loss="huber" at epsilon=0, its threshold. Raise that': (
                self.loss == "huber" and self.epsilon == 0
            ),
        }
        _refuse("n_centers cannot be combined with", conflicts)

    def _check_init(self) -> None:
        if isinstance(self.init, str):
            _one_of("init", self.init, "uniform", "random")
            return
        d = np.asarray(self.init)
        numeric = d.ndim == 1 and d.dtype.kind in "biuf"
        if not (numeric and np.isfinite(d).all() and d.any() and d.min() >= 0):
            raise ValueError(
                'init must be "uniform", "random" or a weight for each base kernel, none negative '
                f"and not all zero, not {self.init!r:.80}."
            )

    def _check_class_weight(self) -> None:
        given = self.class_weight
        if isinstance(given, dict):
            for label, weight in given.items():
                _number(f"class_weight[{label!r}]", weight, 0, above=False)
        elif not (given is None or (isinstance(given, str) and given == "balanced")):
            raise ValueError(f'class_weight must be None, "balanced" or a dict, not {given!r}.')

    @property
    def form(self) -> Form:
        product = self.combine == "product"
        return Form(product, cosine=self.normalize == "cosine" and not product)

    @property
    def stacked(self) -> bool:
        return isinstance(self.kernels, str) and self.kernels == "precomputed"

    @property
    def chooses_kernels(self) -> bool:
        """Model selection then replaces "auto" by a list, before training sees it."""
        return isinstance(self.kernels, str) and self.kernels == "auto"

    @property
    def on_centers(self) -> bool:
        return self.n_centers is not None or self.loss in LOSSES[self.regression][1:]

    @property
    def loss_name(self) -> str:
        return self.loss or LOSSES[self.regression][self.on_centers]

    @property
    def penalty(self) -> Regularizer:
        return self.regularizer or LpNorm(float(self.p), self.lam and float(self.lam))

    @property
    def constrained(self) -> bool:
        """A sum under |d|_p <= 1, whose best weights lie on that sphere."""
        return self.combine == "sum" and self.regularizer is None and self.lam is None

    @property
    def spg_method(self) -> Method:
        return replace(self.method, accelerated=False) if self.step == "published" else self.method

    def draw_seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int((self.random_state or np.random).randint(2**31 - 1))

    def to_json(self) -> dict[str, Any]:
        """The parameters that define the model, except the kernels (docs/formats/model.md)."""
        own = (Kept.ALWAYS, Kept.REGRESSOR if self.regression else Kept.CLASSIFIER)
        saved = {
            name: _plain(getattr(self, name))
            for name, kept in PARAMETERS.items()
            if kept in own
            or (kept != Kept.NEVER and getattr(self, name) != getattr(Settings, name))
        }
        if self.on_centers:
            saved["loss"] = self.loss_name
        if isinstance(self.class_weight, dict):
            saved["class_weight"] = [list(map(_plain, pair)) for pair in self.class_weight.items()]
        seeded = isinstance(self.random_state, int | np.integer)
        return saved | {
            "p": "inf" if self.p == np.inf else saved["p"],
            "regularizer": _regularizer_to_json(self.regularizer),
            "init": _plain(np.asarray(self.init)),
            "random_state": int(self.random_state) if seeded else None,
        }


def _regularizer_to_json(regularizer: Regularizer | None) -> list[Any] | None:
    """Its class's name and keywords. A user's own has no keywords that a file could hold."""
    if regularizer is None:
        return None
    names = _SAVED_REGULARIZERS.get(type(regularizer))
    keywords = names and {name: _plain(getattr(regularizer, name)) for name in names}
    return [type(regularizer).__name__, keywords]


def parameters_in(saved: dict[str, Any]) -> dict[str, Any]:
    """An estimator's keywords from `Settings.to_json`. A user's own regularizer becomes None."""
    names = (name for name, kept in PARAMETERS.items() if kept != Kept.NEVER)
    keywords = {name: saved[name] for name in names if name in saved and name != "regularizer"}
    if saved["p"] == "inf":
        keywords["p"] = np.inf
    if isinstance(saved.get("class_weight"), list):
        keywords["class_weight"] = dict(saved["class_weight"])
    name, own = saved["regularizer"] or ("", None)
    if own is not None:
        kinds = {kind.__name__: kind for kind in _SAVED_REGULARIZERS}
        keywords["regularizer"] = kinds[name](**own)
    return keywords
