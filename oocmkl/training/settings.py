"""An estimator's parameters, checked."""

import numbers
import os
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from oocmkl.kernels.catalogue import check_list
from oocmkl.solvers.regularizers import L1, ElasticNet, LogDet, LpNorm, Regularizer
from oocmkl.solvers.spg import Method
from oocmkl.storage.budget import parse_size

# These belong to one run on one machine, so no file holds them.
_OF_THE_RUN = {
    "memory",
    "n_jobs",
    "workdir",
    "store_dir",
    "disk",
    "store",
    "max_time",
    "checkpoint_every",
    "verbose",
}

_REGULARIZERS = {kind.__name__: kind for kind in (L1, ElasticNet, LogDet)}


def _number(
    name: str, value: Any, least: float, *, above: bool, none: bool = False, infinite: bool = False
) -> None:
    if value is None and none:
        return
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if (
        not real
        or not (value > least if above else value >= least)
        or not (infinite or value < np.inf)
    ):
        wanted = f"a number above {least:g}" if above else f"a number from {least:g} up"
        raise ValueError(f"{name} must be {wanted}{' or None' * none}, not {value!r}.")


def _one_of(name: str, value: Any, *choices: Any) -> None:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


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

    def __post_init__(self) -> None:
        if self.kernels is not None and not self.stacked:
            check_list(self.kernels)
        _one_of("combine", self.combine, "sum", "product")
        _one_of("scale", self.scale, "auto", None)
        _one_of("normalize", self.normalize, "variance", "cosine", "trace", None)
        _one_of("store", self.store, "auto", "always", "never")
        _one_of("shared_weights", self.shared_weights, False, True)
        _number("p", self.p, 1, above=False, infinite=True)
        _number("lam", self.lam, 0, above=True, none=True)
        _number("C", self.C, 0, above=True, none=self.regression)
        _number("epsilon", self.epsilon, 0, above=False, none=True)
        _number("tol", self.tol, 0, above=True)
        _number("checkpoint_every", self.checkpoint_every, 0, above=False, infinite=True)
        _number("max_time", self.max_time, 0, above=False, none=True, infinite=True)
        if isinstance(self.init, str):
            _one_of("init", self.init, "uniform", "random")
        if not (
            self.max_kernels is None
            or (isinstance(self.max_kernels, numbers.Integral) and self.max_kernels > 0)
        ):
            raise ValueError(
                f"max_kernels must be None or a count above 0, not {self.max_kernels!r}."
            )
        if not isinstance(self.regularizer, Regularizer | None):
            raise ValueError(
                f"regularizer must be None or from oocmkl.regularizers, not {self.regularizer!r}."
            )
        if self.stacked and self.normalize == "cosine":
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

    @property
    def stacked(self) -> bool:
        return isinstance(self.kernels, str) and self.kernels == "precomputed"

    @property
    def penalty(self) -> Regularizer:
        return self.regularizer or LpNorm(float(self.p), self.lam and float(self.lam))

    @property
    def constrained(self) -> bool:
        """A sum under |d|_p <= 1, whose best weights lie on that sphere."""
        return self.combine == "sum" and self.regularizer is None and self.lam is None

    def draw_seed(self) -> int:
        from sklearn.utils import check_random_state

        if isinstance(self.random_state, numbers.Integral) and self.random_state >= 0:
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def to_json(self) -> dict[str, Any]:
        """The parameters that define the model, except the kernels."""
        skipped = _OF_THE_RUN | {"kernels", "method"}
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in skipped}
        if type(self.regularizer) in _REGULARIZERS.values():
            values["regularizer"] = [type(self.regularizer).__name__, asdict(values["regularizer"])]
        elif self.regularizer is not None:
            values["regularizer"] = [type(self.regularizer).__name__, None]
        if isinstance(self.class_weight, dict):
            values["class_weight"] = [
                [np.asarray(v).item() for v in pair] for pair in self.class_weight.items()
            ]
        if not isinstance(self.random_state, numbers.Integral):
            values["random_state"] = None
        values["p"] = "inf" if self.p == np.inf else self.p
        if not isinstance(self.init, str):
            values["init"] = np.asarray(self.init, float)
        return {
            k: v.tolist() if isinstance(v, np.ndarray | np.generic) else v
            for k, v in values.items()
        }


def parameters_in(saved: dict[str, Any]) -> dict[str, Any]:
    """An estimator's keywords from `Settings.to_json`. A user's own regularizer becomes None."""
    values = saved | {"p": np.inf if saved["p"] == "inf" else saved["p"]}
    for name in ("class_weight", "shared_weights") if values.pop("regression") else ("epsilon",):
        del values[name]
    if isinstance(values.get("class_weight"), list):
        values["class_weight"] = dict(values["class_weight"])
    name, keywords = values["regularizer"] or (None, None)
    if keywords is not None and name == "L1":
        keywords = {"lam": keywords["lam"]}
    return values | {"regularizer": None if keywords is None else _REGULARIZERS[name](**keywords)}
