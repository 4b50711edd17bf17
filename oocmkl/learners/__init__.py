"""What the estimators do: validate, call and store.

Importing scikit-learn takes longer than a small fit, so the command line uses these classes bare.
"""

from oocmkl.learners.base import Learner
from oocmkl.learners.classifier import Classifier
from oocmkl.learners.loading import open_model
from oocmkl.learners.one_class import OneClass
from oocmkl.learners.operations import fit_path
from oocmkl.learners.regressor import Regressor

__all__ = ["Classifier", "Learner", "OneClass", "Regressor", "fit_path", "open_model"]
