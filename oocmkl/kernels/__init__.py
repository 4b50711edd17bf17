"""Base kernels. The names here are public; the modules below them are not."""

from oocmkl.kernels.specs import RBF, ChiSquared, Kernel, Laplacian, Linear, Polynomial, Precomputed

__all__ = ["RBF", "ChiSquared", "Kernel", "Laplacian", "Linear", "Polynomial", "Precomputed"]
