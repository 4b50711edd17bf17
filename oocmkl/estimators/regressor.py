"""The regressor."""

from dataclasses import dataclass
from typing import Any

from oocmkl.estimators.base import flat
from oocmkl.estimators.explaining import Explaining
from oocmkl.training.parameters import RegressorParameters, SearchParameters


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Explaining, SearchParameters, RegressorParameters):
    """`MKLRegressor` without scikit-learn."""

    _name = "MKLRegressor"
    _regression = True

    def predict(self, X: Any) -> Any:
        """The estimate for each row: with several targets, a column for each."""
        return self._outputs(X, flat)
