"""Load a fitted estimator, and describe it."""

from typing import Any

import numpy as np

from oocmkl.cli import specs
from oocmkl.cli.inputs import input_of
from oocmkl.cli.options import Options, specified
from oocmkl.data.input import Files
from oocmkl.estimators.classifier import Classifier
from oocmkl.estimators.loading import open_model
from oocmkl.estimators.one_class import OneClass
from oocmkl.estimators.regressor import Regressor
from oocmkl.model.base import KernelsNeededError

# The weights that a text report lists.
TOP_WEIGHTS = 10


def load_model(options: Options, name: str = "model") -> Any:
    """The model in the file or workdir that the option `name` holds."""
    kinds, resources = (Classifier, Regressor, OneClass), specified(options, "memory", "n_jobs")
    kernels = specs.kernels(options)
    try:
        return open_model(
            options[name], None if isinstance(kernels, str) else kernels, kinds, **resources
        )
    except KernelsNeededError as error:
        raise ValueError(f"{error} Here, repeat its --kernel or --kernel-file.") from None


def takes_stack(estimator: Any) -> bool:
    """Whether its X is a stack of kernels."""
    return estimator.kernels == "precomputed"


def files_for(estimator: Any, options: Options) -> Files:
    """The X that the options name, for this fitted estimator."""
    return input_of(options, takes_stack(estimator)).files


def json_labels(labels: np.ndarray | None) -> list[Any] | None:
    """Labels as JSON can hold them. A model from Python may have others, such as dates."""
    if labels is None:
        return None
    return [label if isinstance(label, int | float) else str(label) for label in labels.tolist()]


def summary(estimator: Any, as_json: bool, by: str = "kernel", top: int | None = None) -> dict:
    """A report of the fit's outcome and its largest weights. JSON gets all the weights."""
    classes, table = getattr(estimator, "classes_", None), estimator.weight_table(by, explain=True)
    sums = table.pop("weight_sum")
    is_by_class = classes is not None and "class" in table
    if is_by_class and not as_json and len(table["name"]) > (top or TOP_WEIGHTS):
        n_tasks = len(estimator.intercept_)
        means = {k: table[k].reshape(n_tasks, -1).mean(axis=0) for k in ("weight", "share")}
        names = table["name"][: len(means["share"])]
        table = {"name": names, "mean_weight": means["weight"], "mean_share": means["share"]}
    shares = [*table.values()][-1]
    rows = np.argsort(-shares, kind="stable")[: top or (None if as_json else TOP_WEIGHTS)]
    bins = [coef.shape[1] for coef in getattr(estimator, "bin_coef_", ())]
    if bins:
        table |= _bin_columns(estimator, bins, by, len(shares))
    columns = [column[rows].tolist() for column in table.values()]
    weights = np.atleast_2d(estimator.kernel_weights_)
    task = "regression" if classes is None else "classification"
    return {
        "task": "one-class" if isinstance(estimator, OneClass) else task,
        "classes": json_labels(classes),
        "features": int(estimator.n_features_in_),
        "kernels": weights.shape[1],
        "kernels_in_use": int(weights.any(axis=0).sum()),
        **({"bins": sum(bins)} if bins else {"support_vectors": len(estimator.support_)}),
        **({"C": np.asarray(estimator.C_).tolist()} if hasattr(estimator, "C_") else {}),
        "objective": estimator.objective_,
        "duality_gap": estimator.duality_gap_,
        "stop_reason": estimator.stop_reason_,
        "weight_sum": float(sums.mean()),
        "weights": [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)],
    }


def _bin_columns(estimator: Any, bins: list[int], by: str, length: int) -> dict[str, np.ndarray]:
    """The bins of each kernel or view, and each kernel's scale, repeated for every task."""
    columns = {"bins": np.bincount(estimator.fitted_model.kernel_groups(by)[1], bins).astype(int)}
    if by == "kernel":
        columns["scale"] = np.array([spec.scale for spec in estimator.kernels_])
    return {name: np.resize(column, length) for name, column in columns.items()}
