"""A digest of a user's object: its state, its class, and all of the user's code that these use.

Installed libraries count by name only, so that upgrading one does not orphan a job.
"""

import copyreg
import sys
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash
from scipy import sparse

from oocmkl.training.job import bytecode

_PLAIN = (type(None), bool, int, float, complex, str, bytes)

# Attributes that differ between processes: of abstract classes, and of scikit-learn's vectorizers.
_VOLATILE = {"_abc_impl", "_stop_words_id"}

# What these write is configuration. What other functions write is a cache or a counter.
_CONSTRUCTORS = {"__init__", "__post_init__", "__init_subclass__", "__new__"}

_UNUSED_METHODS = {"__repr__", "__str__", "__annotate__", "__annotate_func__"}


def digest_of(instance: Any) -> str:
    """The same in any process with this version of Python, wherever the code stands in its file."""
    # Which names are working state is known only once all the code has been seen.
    survey = _Walk(type(instance), set())
    result = survey.digest(instance)
    if survey.written:
        result = _Walk(type(instance), survey.written).digest(instance)
    return result.hex()


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _hash(label: str, *parts: Any) -> bytes:
    total = xxhash.xxh3_128(label.encode(errors="backslashreplace") + b"\0")
    for part in parts:
        total.update(part)
    return total.digest()


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):  # It is not assigned yet.
        return cell.cell_contents


class _Walk:
    def __init__(self, kind: type, working_state: set[str]) -> None:
        self.written: set[str] = set()
        self._kind, self._working_state, self._within_code = kind, working_state, False
        # The package that defines the class is the user's, even if it is installed.
        self._user_package = _package(kind.__module__)
        self._seen: dict[int, tuple[Any, bytes]] = {}  # The object is kept so that its id is.

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return _hash(repr(value))
        if id(value) not in self._seen:
            self._seen[id(value)] = value, _hash("cycle")
            self._seen[id(value)] = value, self._digest(value)
        return self._seen[id(value)][1]

    def _digest(self, value: Any) -> bytes:
        if type(value) in (list, tuple):
            return _hash(type(value).__name__, *map(self.digest, value))
        if isinstance(value, set | frozenset):
            return _hash("set", *sorted(map(self.digest, value)))
        if type(value) is dict:
            keys = sorted(((self.digest(key), key) for key in value), key=lambda pair: pair[0])
            return _hash("dict", *(name + self.digest(value[key]) for name, key in keys))
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            cells = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return _hash(f"array {value.dtype} {value.shape}", cells.data)
        outer = self._within_code
        self._within_code |= isinstance(value, type | FunctionType)
        result = _hash("object", self.digest(self._parts(value)))
        self._within_code = outer
        return result

    def _parts(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, CodeType):
            return bytecode.behaviour(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget
        if isinstance(value, cached_property):
            return value.func
        if isinstance(value, np.vectorize):
            return value.pyfunc, value.otypes, value.signature
        if sparse.issparse(value):  # Its flags and the order of its indices change with use.
            matrix = sparse.csr_array(value).sorted_indices()
            return matrix.shape, matrix.indptr, matrix.indices, matrix.data
        return self._of_instance(value)

    def _of_instance(self, value: Any) -> Any:
        kind = type(value)
        library = self._is_library_class(kind)
        # Static and class methods, and functions under decorators such as `cache` and `njit`.
        if library and (callable(value) or isinstance(value, classmethod)):
            with suppress(AttributeError):
                return kind, value.__wrapped__
        if not library and _native(kind) == [object]:
            return kind, self._state(kind, object.__getstate__(value))
        reducer = copyreg.dispatch_table.get(kind)  # As `pickle` does, for ufuncs and patterns.
        try:
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception as error:
            if self._within_code:  # A lock or a connection that a module or a class keeps.
                return kind
            raise ValueError(
                f"A workdir or a store must recognize {self._kind.__name__} again, so its "
                f"attributes must be picklable: {error}"
            ) from error
        if isinstance(recipe, str):
            return kind, recipe
        maker, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        return maker, arguments, self._state(kind, state), list(items or ()), list(pairs or ())

    def _state(self, kind: type, state: Any) -> Any:
        if type(state) is not dict:
            return state
        return {
            name: value
            for name, value in (self._fixed(state) if self._within_code else state).items()
            if name not in _VOLATILE
            and not isinstance(getattr(kind, str(name), None), cached_property)
        }

    def _of_class(self, kind: type) -> Any:
        if self._is_library_class(kind):
            return _package(kind.__module__), kind.__qualname__
        members = {
            name: member
            for name, member in vars(kind).items()
            if name not in _VOLATILE | _UNUSED_METHODS
            and (callable(member) or not (name.startswith("__") and name.endswith("__")))
        }
        return kind.__name__, kind.__bases__, self._fixed(members)

    def _of_function(self, function: FunctionType) -> Any:
        code, scope = function.__code__, function.__globals__
        closure = dict(
            zip(code.co_freevars, map(_contents, function.__closure__ or ()), strict=True)
        )
        if self._is_library(scope.get("__name__")):
            name = _package(scope["__name__"]), code.co_qualname
            return name, getattr(function, "__wrapped__", None) or closure
        if code.co_name not in _CONSTRUCTORS and code.co_varnames[:1] != ("cls",):
            self.written.update(bytecode.written_names(code))
        used = {name: scope[name] for name in bytecode.global_names(code) if name in scope}
        used |= closure | self._imports(code, scope.get("__package__"))
        members = self._module_members(list(used.values()), bytecode.names(code))
        defaults = function.__defaults__, function.__kwdefaults__
        return code, defaults, self._fixed(used), members

    def _imports(self, code: CodeType, package: str | None) -> dict[str, ModuleType]:
        """The user's modules that a function imports as it runs."""
        modules = {}
        for name in bytecode.imported_modules(code):
            with suppress(ImportError):  # The function may have a way round it.
                if not self._is_library(absolute := resolve_name(name, package)):
                    modules[f"import {name}"] = import_module(absolute)
        return modules

    def _module_members(self, values: list[Any], names: set[str]) -> dict[str, Any]:
        """What a function with these names can read from the user's modules among `values`."""
        members: dict[str, Any] = {}
        modules = set()
        while values:
            module = values.pop()
            if not isinstance(module, ModuleType) or module in modules:
                continue
            modules.add(module)
            if not self._is_library(module.__name__):
                read = self._fixed({k: v for k, v in vars(module).items() if k in names})
                members |= {f"{module.__name__}.{name}": value for name, value in read.items()}
                values += read.values()
        return members

    def _fixed(self, named: dict[str, Any]) -> dict[str, Any]:
        """Without the caches and counters, which change as the code runs."""
        return {
            name: value
            for name, value in named.items()
            if name not in self._working_state or callable(value) or isinstance(value, ModuleType)
        }

    def _is_library_class(self, kind: type) -> bool:
        if kind.__module__ == "builtins":  # Also said of a class from `exec` outside any module.
            return kind in _native(kind)
        return self._is_library(kind.__module__)

    def _is_library(self, module: str | None) -> bool:
        package = _package(module)
        if package in ("oocmkl", "builtins"):
            return True
        if package in ("", "__main__", self._user_package):
            return False
        if package in sys.stdlib_module_names:
            return True
        spec = sys.modules[package].__spec__ if package in sys.modules else find_spec(package)
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        folders = {folder for place in places if place for folder in Path(place).parts}
        return not folders.isdisjoint({"site-packages", "dist-packages"})


def _native(kind: type) -> list[type]:
    """The class and its bases that no `class` statement made."""
    heap_type = 1 << 9
    return [base for base in kind.__mro__ if not base.__flags__ & heap_type]
