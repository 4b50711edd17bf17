"""From a model file or a workdir to a fitted estimator."""

from pathlib import Path
from typing import Any

from oocmkl.learners.classifier import Classifier
from oocmkl.learners.regressor import Regressor
from oocmkl.model.file import read_model
from oocmkl.training.results import model_from_workdir
from oocmkl.training.settings import parameters_in


def open_model(
    path: Any, kernels: Any, kinds: tuple[type[Classifier], type[Regressor]], **resources: Any
) -> Any:
    """The model in a file or in a job's workdir, as the one of `kinds` that suits it."""
    if Path(path).is_dir():
        model, saved = model_from_workdir(path, kernels, resources.get("memory"))
    else:
        model, saved = read_model(path, kernels)
    description, parameters = model.description, parameters_in(saved)
    specs = "precomputed" if description.stack_width is not None else description.catalogue.specs
    if "calibration" in model.extras:
        parameters["probability"] = True
    if "search" in model.extras:
        parameters |= {"C": "auto", "scoring": model.extras["search"]["scoring"]}
    kind = kinds[model.classes is None]
    return kind(specs, **resources, **parameters)._adopt(model, saved)
