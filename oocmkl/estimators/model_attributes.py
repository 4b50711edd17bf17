"""The fitted attributes that only some kinds of model have. `Model.attribute` computes them."""

from typing import Any


class ModelAttribute:
    """An attribute that is read from the fitted model, with its entry in the docstring."""

    def __init__(self, description: str, meaning: str) -> None:
        self.description, self.__doc__ = description, meaning

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type) -> Any:
        return self if estimator is None else estimator.fitted_model.attribute(self._name)

    def __set__(self, estimator: Any, value: Any) -> None:
        raise AttributeError(f"{self._name} is part of the fitted model, and cannot be set.")


class ModelAttributes:
    support_ = ModelAttribute(
        "ndarray of shape (n_support,)", "The support vectors' row numbers in X."
    )
    dual_coef_ = ModelAttribute(
        "ndarray of shape (n_tasks, n_support)",
        "The signed coefficients, in the order of `support_`.",
    )
    centers_ = ModelAttribute(
        "list of ndarray", "With centres: their row numbers in X, for each base kernel."
    )
    center_coef_ = ModelAttribute(
        "list of ndarray of shape (n_tasks, n_centers)",
        "The centres' coefficients, with the kernel's weight folded in. They replace `dual_coef_`.",
    )
    coef_ = ModelAttribute(
        "ndarray of shape (n_tasks, n_encoded_columns)",
        "With linear kernels only: the weight of each encoded column, in X's own units.",
    )
    bin_coef_ = ModelAttribute(
        "list of ndarray of shape (n_tasks, n_places)",
        "With binned kernels: each bin's coefficient, with the weight and the scale folded in.",
    )
