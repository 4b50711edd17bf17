"""From what users bring (arrays, DataFrames, files, named views) to numbers."""

from oocmkl.data.conversion import convert
from oocmkl.data.datafile import DataFile
from oocmkl.data.dataset import Dataset, open_prediction, open_training
from oocmkl.data.schema import Schema
from oocmkl.data.views import Views

__all__ = ["DataFile", "Dataset", "Schema", "Views", "convert", "open_prediction", "open_training"]
