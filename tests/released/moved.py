"""Unpickling as if no class of the library were still where a release had it."""

import pickle
import sys
from pathlib import Path


class _Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("oocmkl.") and module != "oocmkl.estimators":
            # Python asks a module's `__getattr__` for the names that the module lacks.
            return sys.modules[module].__getattr__(name)
        return super().find_class(module, name)


def load_as_if_moved(path):
    with Path(path).open("rb") as file:
        return _Unpickler(file).load()
