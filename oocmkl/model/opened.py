"""Names that other packages still import from here."""

from oocmkl.model.prediction import OpenRows as Opened
from oocmkl.model.prediction import open_rows

__all__ = ["Opened", "open_rows"]
