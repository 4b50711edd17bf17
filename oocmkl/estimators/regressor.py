"""The regressor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oocmkl.estimators.base import flat
from oocmkl.estimators.explaining import Explaining
from oocmkl.training.parameters import RegressorParameters, SearchParameters


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Explaining, SearchParameters, RegressorParameters):
    """`MKLRegressor` without scikit-learn."""

    _name = "MKLRegressor"
    _regression = True

    @property
    def C_(self) -> Any:
        """The C that training used: an array, if each target had its own."""
        cost: Any = super().C_
        return np.array(cost) if isinstance(cost, list) else cost

    def predict(self, X: Any) -> Any:
        """The estimate for each row: with several targets, a column for each."""
        return self._outputs(X, flat)
