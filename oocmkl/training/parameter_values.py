"""The values that a parameter may take: how they are described, checked and given as a flag.

`oocmkl --help` imports this module, so a check imports NumPy only when it runs.
"""

import math
import os
from collections.abc import Callable
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

# A Hessian has the square of this many entries, and takes the cube to factor.
MOST_CENTERS = 50_000


class Values(NamedTuple):
    description: str  # the type, in a docstring
    check: Callable[[str, Any], None] = lambda name, value: None  # raises ValueError
    flag_type: type | tuple[str | None, ...] = str  # or the choices


def _require(holds: Any, name: str, wanted: str, value: Any) -> None:
    if not holds:
        raise ValueError(f"{name} must be {wanted}, not {value!r:.80}.")


def _is_text(value: Any, *choices: str) -> bool:
    return isinstance(value, str) and value in choices


def one_of(*choices: str | None) -> Values:
    def check(name: str, value: Any) -> None:
        is_choice = isinstance(value, str | None) and value in choices
        _require(is_choice, name, f"one of {', '.join(map(repr, choices))}", value)

    words = [f'"{choice}"' for choice in choices if choice is not None]
    listed = words[0] if len(words) == 1 else f"{{{', '.join(words)}}}"
    return Values(listed + " or None" * (None in choices), check, choices)


def number(
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    optional: bool = False,
    infinite: bool = False,
) -> Values:
    """Real numbers from `least` up, or `above` a bound. `optional` allows None."""
    wanted = f"a number above {above:g}" if above > least else f"a number from {least:g} up"
    or_none = " or None" * optional

    def check(name: str, value: Any) -> None:
        is_real = isinstance(value, Real) and not isinstance(value, bool)
        in_range = is_real and value >= least and value > above and (infinite or value < math.inf)
        _require(in_range or (optional and value is None), name, wanted + or_none, value)

    return Values("float" + or_none, check, float)


def _check_boolean(name: str, value: Any) -> None:
    import numpy as np

    _require(isinstance(value, bool | np.bool_), name, "True or False", value)


def _check_optional_count(name: str, count: Any) -> None:
    is_count = isinstance(count, Integral) and int(count) > 0
    _require(count is None or is_count, name, "None or a count above 0", count)


def _check_center_count(name: str, count: Any) -> None:
    is_whole = isinstance(count, Integral) and not isinstance(count, bool)
    valid = count is None or _is_text(count, "auto") or (is_whole and 0 < count <= MOST_CENTERS)
    _require(valid, name, f'None, "auto" or a count from 1 to {MOST_CENTERS:,}', count)


def _check_share_of_rows(name: str, share: Any) -> None:
    if share is not None:
        number(above=0).check(name, share)
        if share > 1:
            raise ValueError(f"{name} is a share of the rows, so it is at most 1, not {share!r}.")


def _check_folder(name: str, path: Any) -> None:
    _require(isinstance(path, str | os.PathLike | None), name, "None or a folder's path", path)


def _check_size(name: str, size: Any) -> None:
    from oocmkl.runtime.budget import parse_size

    if size is not None:
        parse_size(size)


def _check_seed(name: str, seed: Any) -> None:
    from numpy.random import RandomState

    valid = isinstance(seed, RandomState | None) or (isinstance(seed, Integral) and int(seed) >= 0)
    _require(valid, name, "None, a RandomState or a count from 0 up", seed)


def _check_regularizer(name: str, value: Any) -> None:
    from oocmkl.solvers.regularizers import Regularizer

    _require(isinstance(value, Regularizer | None), name, "None or from oocmkl.regularizers", value)


def _check_initial_weights(name: str, value: Any) -> None:
    import numpy as np

    if isinstance(value, str):
        return one_of("uniform", "random").check(name, value)
    d = np.asarray(value)
    valid = d.ndim == 1 and d.dtype.kind in "biuf" and np.isfinite(d).all() and d.any()
    wanted = '"uniform", "random" or a weight for each base kernel, none negative and not all zero'
    _require(valid and d.min() >= 0, name, wanted, value)


def _check_class_weights(name: str, value: Any) -> None:
    if isinstance(value, dict):
        for label, weight in value.items():
            number(least=0).check(f"{name}[{label!r}]", weight)
    else:
        valid = value is None or _is_text(value, "balanced")
        _require(valid, name, 'None, "balanced" or a dict', value)


BOOLEAN = Values("bool", _check_boolean, bool)
OPTIONAL_COUNT = Values("int or None", _check_optional_count, int)
CENTER_COUNT = Values('int, "auto" or None', _check_center_count)
SHARE_OF_ROWS = Values("float", _check_share_of_rows, float)
FOLDER = Values("path or None", _check_folder, Path)
SIZE = Values("str, int or None", _check_size)
SEED = Values("int, RandomState or None", _check_seed)
REGULARIZER = Values("Regularizer or None", _check_regularizer)
INITIAL_WEIGHTS = Values(
    '{"uniform", "random"} or array of shape (n_kernels,)', _check_initial_weights
)
CLASS_WEIGHTS = Values('dict, "balanced" or None', _check_class_weights)
