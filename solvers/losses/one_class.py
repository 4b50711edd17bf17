"""Moved to `box`."""

from oocmkl.solvers.losses.box import OneClass

__all__ = ["OneClass"]
