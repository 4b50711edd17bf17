"""The one place where the training method is chosen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.migrations.defaults import began_without
from oocmkl.training.binned.trainer import BinnedTrainer
from oocmkl.training.centers.trainer import CenterTrainer
from oocmkl.training.exact.novelty import NoveltyTrainer
from oocmkl.training.exact.trainer import ExactTrainer
from oocmkl.training.job.trainer import Trainer
from oocmkl.training.pairs.trainer import PairTrainer
from oocmkl.training.prepare.survey import Survey
from oocmkl.training.settings import Settings

# The first that serves a problem takes it. The exact solver serves any.
METHODS: list[type[Trainer]] = [
    BinnedTrainer,
    CenterTrainer,
    PairTrainer,
    NoveltyTrainer,
    ExactTrainer,
]

# The exact solver is the most accurate, and its time grows with the square of the rows.
MOST_EXACT_ROWS = 50_000

# The store of a job that chooses its method. A job without it must keep the one that it has.
CHOICE_FOLDER = "chosen-method"


def method_for(settings: Settings, classes: np.ndarray | None = None) -> type[Trainer]:
    """The method that these settings ask for. Before the data is read, `classes` are not known."""
    return next(method for method in METHODS if method.serves(settings, classes))


def trainer_for(survey: Survey, settings: Settings, context: Context) -> Trainer:
    return method_for(settings, survey.labels.classes)(survey, settings, context)


def method_of_checkpoint(arrays: Mapping[str, np.ndarray]) -> type[Trainer]:
    return next(method for method in METHODS if method.owns(arrays))


def is_large(n_rows: int) -> bool:
    return n_rows > MOST_EXACT_ROWS


def permits(settings: Settings, **changes: Any) -> bool:
    """Whether these changes conflict with none of the other settings."""
    try:
        replace(settings, **changes)
    except ValueError:
        return False
    return True


def learns_kernels(settings: Settings) -> bool:
    """Whether the labels may choose the kernels. The data can still leave None the default bank."""
    return settings.chooses_kernels or (
        settings.kernels is None
        and settings.weighs_evidence
        and isinstance(settings.init, str)
        and permits(settings, kernels="auto")
        and settings.combine == "sum"
    )


def may_choose_method(settings: Settings) -> bool:
    """Whether the settings leave a large input open to both binned kernels and centres."""
    return (
        (settings.kernels is None or settings.chooses_kernels)
        and settings.epsilon is None
        and permits(settings, kernels="binned")
        and permits(settings, kernels="auto", n_centers="auto")
        and not began_without(settings.workdir, CHOICE_FOLDER)
    )
