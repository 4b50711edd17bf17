"""Names that other packages still import from here."""

from oocmkl.model.base import Outcome
from oocmkl.model.description import Description, negative_bin, skipping, stack_spec
from oocmkl.model.kernel_model import MOST_ORDERED_FEATURES
from oocmkl.model.kernel_model import KernelModel as Model

__all__ = [
    "MOST_ORDERED_FEATURES",
    "Description",
    "Model",
    "Outcome",
    "negative_bin",
    "skipping",
    "stack_spec",
]
