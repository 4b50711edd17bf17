"""Moved to `box`."""

from oocmkl.solvers.losses.box import Hinge

__all__ = ["Hinge"]
