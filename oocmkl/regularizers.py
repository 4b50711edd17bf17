"""Regularizers for the `regularizer` parameter. The lp-norm is set by `p` and `lam` instead."""

from oocmkl.solvers.regularizers import L1, ElasticNet, LogDet, Regularizer

__all__ = ["L1", "ElasticNet", "LogDet", "Regularizer"]
