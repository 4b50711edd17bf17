"""Base kernels. The names here are public; the modules below them are not."""

from oocmkl.kernels.specs import (
    RBF,
    Binned,
    ChiSquared,
    Kernel,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
)

__all__ = [
    "RBF",
    "Binned",
    "ChiSquared",
    "Kernel",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Precomputed",
]

# Pickles then name this documented module, and not the one that defines the classes.
for _name in __all__:
    globals()[_name].__module__ = __name__
