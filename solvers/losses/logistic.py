"""Moved to `smooth`."""

from oocmkl.solvers.losses.smooth import Logistic

__all__ = ["Logistic"]
