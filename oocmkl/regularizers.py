"""Regularizers for the `regularizer` parameter. The lp-norm is set by `p` and `lam` instead."""

from oocmkl.solvers.regularizers import L1, ElasticNet, LogDet, Regularizer

__all__ = ["L1", "ElasticNet", "LogDet", "Regularizer"]


# Pickles then name this module, which is documented, and not the one that defines them.
for _name in __all__:
    globals()[_name].__module__ = __name__
