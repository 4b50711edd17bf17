"""From a model file or a workdir to a fitted estimator."""

from pathlib import Path
from typing import Any

from oocmkl.estimators.classifier import Classifier
from oocmkl.estimators.one_class import OneClass
from oocmkl.estimators.regressor import Regressor
from oocmkl.model.file import read_model
from oocmkl.model_selection.extras import with_extras_of_job
from oocmkl.training.fit import model_from_workdir
from oocmkl.training.settings import parameters_in


def open_model(
    path: Any,
    kernels: Any,
    kinds: tuple[type[Classifier], type[Regressor], type[OneClass]],
    **resources: Any,
) -> Any:
    """The model in a file or in a job's workdir, as a fitted estimator of one of `kinds`."""
    if Path(path).is_dir():
        model, saved = model_from_workdir(path, kernels, resources.get("memory"))
        model = with_extras_of_job(model, path)
    else:
        model, saved = read_model(path, kernels)
    specs = model.kernel_specs if model.stack_width is None else "precomputed"
    parameters = parameters_in(saved)
    if model.calibration is not None:
        parameters["probability"] = True
    if model.search is not None:
        parameters |= {"C": "auto", "scoring": model.search["scoring"]}
    classifier, regressor, one_class = kinds
    kind: Any = one_class if "nu" in saved else regressor if model.classes is None else classifier
    parameters = {k: value for k, value in parameters.items() if k in kind.parameter_names()}
    return kind(specs, **resources, **parameters)._adopt(model, saved)
