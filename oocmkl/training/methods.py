"""The one place where the training method is chosen."""

from collections.abc import Mapping

import numpy as np

from oocmkl.context import Context
from oocmkl.training.binned.trainer import BinnedTrainer
from oocmkl.training.centers.trainer import CenterTrainer
from oocmkl.training.exact.trainer import ExactTrainer
from oocmkl.training.job.trainer import Trainer
from oocmkl.training.pairs.trainer import PairTrainer
from oocmkl.training.prepare.survey import Survey
from oocmkl.training.settings import Settings

# The first that serves a problem takes it. The exact solver serves any.
METHODS: list[type[Trainer]] = [BinnedTrainer, CenterTrainer, PairTrainer, ExactTrainer]


def method_for(settings: Settings, classes: np.ndarray | None = None) -> type[Trainer]:
    """The method that these settings ask for. Before the data is read, `classes` are not known."""
    return next(method for method in METHODS if method.serves(settings, classes))


def trainer_for(survey: Survey, settings: Settings, context: Context) -> Trainer:
    return method_for(settings, survey.labels.classes)(survey, settings, context)


def method_of_checkpoint(arrays: Mapping[str, np.ndarray]) -> type[Trainer]:
    return next(method for method in METHODS if method.owns(arrays))
