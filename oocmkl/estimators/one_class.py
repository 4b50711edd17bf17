"""The novelty detector."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from oocmkl.estimators.base import flat
from oocmkl.estimators.explaining import Explaining
from oocmkl.storage.checkpoint import load_checkpoint
from oocmkl.tasks import coding_for
from oocmkl.training.parameters import OneClassParameters
from oocmkl.training.settings import Settings

# The default, and that of releases 0.1 and 0.2.
DEFAULT_NU, RELEASED_NU = 0.05, 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class OneClass(Explaining, OneClassParameters):
    """`MKLOneClass` without scikit-learn."""

    _name = "MKLOneClass"

    nu: float = DEFAULT_NU
    tol: float = 1e-4
    normalize: str | None = None

    def _settings(self) -> Settings:
        if self.nu is None:  # To `Settings` that would mean labelled classes.
            raise ValueError("nu must be a number above 0 and at most 1, not None.")
        settings = super()._settings()
        if settings.released_job and self.nu == DEFAULT_NU:
            saved = load_checkpoint(self.workdir)
            if saved is not None and saved.header["parameters"].get("nu") == RELEASED_NU:
                return replace(settings, nu=RELEASED_NU)
        return settings

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the kernel weights and the region that holds most rows. y is ignored.

        With `groups`, such as each row's patient, `nu` holds for the rows of new groups.
        """
        return super().fit(X, None, sample_weight, groups=groups)

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Any:
        """`fit`, and then `predict` on the same rows."""
        return self.fit(X, y, sample_weight, groups).predict(X)

    def decision_function(self, X: Any) -> Any:
        """Positive inside the region, and negative for an outlier."""
        return self._outputs(X, flat)

    def score_samples(self, X: Any) -> Any:
        """`decision_function` plus `offset_`. The lower, the more unusual the row."""
        return self.decision_function(X) + self.offset_[0]

    def predict(self, X: Any) -> Any:
        """1 inside the region, and -1 for an outlier."""
        return self._outputs(X, coding_for(self.fitted_model.classes).decode)

    @property
    def offset_(self) -> np.ndarray:
        """The score at the region's border."""
        return -self.fitted_model.intercept
