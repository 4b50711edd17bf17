"""Moved to `smooth`."""

from oocmkl.solvers.losses.smooth import Squared

__all__ = ["Squared"]
