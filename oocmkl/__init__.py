"""Out-of-core generalized multiple kernel learning."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# `solvers` and `storage` sit beside this folder in a checkout, and inside it once installed.
__path__ = extend_path(__path__, __name__)

__all__ = [
    "DataFile",
    "MKLClassifier",
    "MKLOneClass",
    "MKLRegressor",
    "Views",
    "convert",
    "fit_path",
    "load",
]

if TYPE_CHECKING:
    from oocmkl.data import DataFile, Views, convert
    from oocmkl.estimators.scikit_learn import (
        MKLClassifier,
        MKLOneClass,
        MKLRegressor,
        fit_path,
        load,
    )


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'oocmkl' has no attribute {name!r}")
    module = "data" if name in ("DataFile", "Views", "convert") else "estimators.scikit_learn"
    return getattr(import_module(f"oocmkl.{module}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
