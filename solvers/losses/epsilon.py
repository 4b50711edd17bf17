"""Moved to `box`."""

from oocmkl.solvers.losses.box import EpsilonInsensitive

__all__ = ["EpsilonInsensitive"]
