"""The regressor."""

from pathlib import Path
from typing import Any

from oocmkl.estimators.base import flat, with_parameters
from oocmkl.estimators.explaining import Explaining
from oocmkl.solvers.regularizers import Regularizer


@with_parameters
class Regressor(Explaining):
    _name = "MKLRegressor"
    _regression = True

    def __init__(
        self,
        kernels: Any = None,
        *,
        combine: str = "sum",
        p: float = 2.0,
        lam: float | None = None,
        regularizer: Regularizer | None = None,
        C: float | str | None = None,
        scoring: Any = None,
        epsilon: float | None = None,
        shared_weights: bool = False,
        n_centers: int | str | None = None,
        loss: str | None = None,
        missing_views: str = "fill",
        tol: float = 1e-3,
        scale: str | None = "auto",
        normalize: str | None = "variance",
        init: Any = "uniform",
        max_kernels: int | None = None,
        step: str = "auto",
        warm_start: bool = False,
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
        """The estimate for each row: with several targets, a column for each."""
        return self._outputs(X, flat)
