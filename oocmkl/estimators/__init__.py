"""The estimators, which validate, call and store.

Importing scikit-learn takes longer than a small fit, so the command line uses the base classes
alone, and only `scikit_learn.py` imports it.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """Pickles of releases 0.1 and 0.2 look for the estimators here.

    That is their first import, so the table in `migrations/pickles.py` is not yet in place.
    """
    if name not in ("MKLClassifier", "MKLOneClass", "MKLRegressor"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("oocmkl.estimators.scikit_learn"), name)
