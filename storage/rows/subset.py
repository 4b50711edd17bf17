"""Moved to `views`."""

from oocmkl.storage.rows.views import Subset

__all__ = ["Subset"]
