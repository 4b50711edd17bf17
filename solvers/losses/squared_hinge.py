"""Moved to `smooth`."""

from oocmkl.solvers.losses.smooth import SquaredHinge

__all__ = ["SquaredHinge"]
