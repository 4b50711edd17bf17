"""Moved to `smooth`."""

from oocmkl.solvers.losses.smooth import Huber

__all__ = ["Huber"]
