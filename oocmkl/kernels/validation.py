"""The user's list of kernels, checked before any data is read."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from oocmkl.kernels.binned.keys import MOST_BINS
from oocmkl.kernels.specs import (
    BUILT_IN,
    Binned,
    Exponential,
    Kernel,
    Polynomial,
    Precomputed,
    Scalable,
    label,
    maps_columns,
)

MOST_DEGREE = 100

# Beyond this, the square of a scaled feature could overflow float32.
LARGEST_SCALE = 1e9


def as_list(kernels: Any) -> list[Any]:
    """One kernel or a sequence of them, as a list."""
    known = (*BUILT_IN.values(), Precomputed, Binned, Kernel)
    specs = [kernels] if isinstance(kernels, known) else kernels
    if isinstance(specs, str) or not isinstance(specs, Sequence) or not specs:
        raise ValueError(
            'kernels must be None, "auto", "binned", "precomputed" or a list such as '
            f"[RBF(), Linear()], not {kernels!r:.80}."
        )
    for spec in specs:
        if not isinstance(spec, known):
            raise ValueError(f"kernels holds {spec!r:.80}, which is no kernel. See oocmkl.kernels.")
    return list(specs)


def check_kernels(kernels: Any, product: bool) -> None:
    if len({isinstance(spec, Binned) for spec in as_list(kernels)}) > 1:
        raise ValueError(
            "Binned kernels have a solver of their own, and cannot be mixed with other kernels. "
            "Give only one kind."
        )
    for spec in as_list(kernels):
        if isinstance(spec, Binned):
            _check_binned(spec)
        elif isinstance(spec, Polynomial):
            _check_polynomial(spec)
        elif isinstance(spec, Exponential) and spec.gamma is not None:
            gammas_of(spec)
        elif isinstance(spec, Kernel) and not (_has(spec, "distance") or _has(spec, "__call__")):
            raise ValueError(f"Kernel {label(spec)!r} must define __call__ or distance.")
        if isinstance(spec, Scalable):
            _check_column_map(spec, product)
        if product and not (isinstance(spec, Exponential | Precomputed) or _has(spec, "distance")):
            raise ValueError(
                f"A product takes only kernels of the form exp(-D), which {label(spec)!r} "
                f'({type(spec).__name__}) is not. Remove it, or use combine="sum".'
            )


def gammas_of(spec: Exponential | Polynomial) -> np.ndarray:
    try:
        gammas = np.atleast_1d(np.asarray(spec.gamma, float))
    except (TypeError, ValueError):
        gammas = np.empty(0)
    if gammas.ndim != 1 or not len(gammas) or not 0 < gammas.min() <= gammas.max() < np.inf:
        raise ValueError(
            f"Kernel {label(spec)!r}: gamma must be a positive number or a sequence of them, "
            f"not {spec.gamma!r:.80}."
        )
    return gammas


def _check_column_map(spec: Scalable, product: bool) -> None:
    if not isinstance(spec.ranks, bool | np.bool_):
        raise ValueError(
            f"Kernel {label(spec)!r}: ranks must be True or False, not {spec.ranks!r}."
        )
    scales = np.asarray([1] if spec.scales is None else spec.scales)
    listed = scales.ndim == 1 and len(scales) > 0 and scales.dtype.kind in "iuf"
    if not (listed and 0 < scales.min() <= scales.max() <= LARGEST_SCALE):
        raise ValueError(
            f"Kernel {label(spec)!r}: scales must be a sequence of numbers above 0 and up to "
            f"{LARGEST_SCALE:g}, not {spec.scales!r:.80}. To ignore a column, leave it out of "
            "features."
        )
    if product and maps_columns(spec):
        raise ValueError(
            f"Kernel {label(spec)!r} has scales or ranks, which only a sum takes. A product learns "
            'scales itself, from a kernel for each column. Remove them, or use combine="sum".'
        )


def _has(spec: Any, method: str) -> bool:
    """Whether this is a user's kernel that defines the method itself."""
    return isinstance(spec, Kernel) and getattr(type(spec), method) is not getattr(Kernel, method)


def _check_polynomial(spec: Polynomial) -> None:
    gammas_of(spec)
    if not isinstance(spec.degree, numbers.Real) or spec.degree not in range(1, MOST_DEGREE + 1):
        raise ValueError(
            f"A polynomial's degree must be 1, 2, ... {MOST_DEGREE}, not {spec.degree!r}."
        )
    if not isinstance(spec.coef0, numbers.Real) or not 0 <= float(spec.coef0) < np.inf:
        raise ValueError(
            f"Kernel {label(spec)!r}: coef0 must be 0 or more, or the kernel is not positive "
            f"semi-definite; it is {spec.coef0!r}."
        )


def _check_binned(spec: Binned) -> None:
    def each(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]

    def is_number(value: Any, kind: type, low: float, high: float) -> bool:
        return isinstance(value, kind) and not isinstance(value, bool) and low <= value < high  # type: ignore[operator]

    rules = {
        f"bins must be None or a count from 1 to {MOST_BINS:,}": all(
            count is None or is_number(count, numbers.Integral, 1, MOST_BINS + 1)
            for count in each(spec.bins)
        ),
        "shift must be from 0 to below 1": all(
            is_number(shift, numbers.Real, 0, 1) for shift in each(spec.shift)
        ),
        "scale must be a number above 0": is_number(spec.scale, numbers.Real, 1e-300, np.inf),
    }
    for rule, holds in rules.items():
        if not holds:
            value = getattr(spec, rule.split()[0])
            raise ValueError(f"Kernel {label(spec)!r}: {rule}, not {value!r:.80}.")
