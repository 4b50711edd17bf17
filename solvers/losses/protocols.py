"""Moved to `box`."""

from oocmkl.solvers.losses.box import BoxLoss

__all__ = ["BoxLoss"]
