"""The novelty detector."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from oocmkl.estimators.base import flat, with_parameters
from oocmkl.estimators.explaining import Explaining
from oocmkl.solvers.regularizers import Regularizer
from oocmkl.tasks import coding_for


@with_parameters
class OneClass(Explaining):
    _name = "MKLOneClass"

    nu: float

    def __init__(
        self,
        kernels: Any = None,
        *,
        nu: float = 0.5,
        combine: str = "sum",
        p: float = 2.0,
        lam: float | None = None,
        regularizer: Regularizer | None = None,
        n_centers: None = None,
        missing_views: str = "fill",
        tol: float = 1e-4,
        scale: str | None = "auto",
        normalize: str | None = None,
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

    def _of_settings(self) -> dict[str, Any]:
        if self.nu is None:  # To `Settings` that would mean labelled classes.
            raise ValueError("nu must be a number above 0 and at most 1, not None.")
        return super()._of_settings() | {"C": 1.0}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the kernel weights and the region that holds most rows. y is ignored."""
        return super().fit(X, None, sample_weight)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, and then `predict` on the same rows."""
        return self.fit(X, y, sample_weight).predict(X)

    def decision_function(self, X: Any) -> Any:
        """Positive inside the region, and negative for an outlier."""
        return self._outputs(X, flat)

    def score_samples(self, X: Any) -> Any:
        """`decision_function` plus `offset_`. The lower, the more unusual the row."""
        return self.decision_function(X) + self.offset_[0]

    def predict(self, X: Any) -> Any:
        """1 inside the region, and -1 for an outlier."""
        return self._outputs(X, coding_for(self._fitted.classes).decode)

    @property
    def offset_(self) -> np.ndarray:
        """The score at the region's border."""
        return -self._fitted.intercept
