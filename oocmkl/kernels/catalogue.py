"""From the user's list of kernels to a bank, and back to names."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from oocmkl.kernels import metrics
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.external import External, FromFunction, FromMatrix
from oocmkl.kernels.specs import RBF, ChiSquared, Kernel, Laplacian, Linear, Polynomial, Precomputed
from oocmkl.storage.matrices import open_matrix

METRICS = {RBF: metrics.SQUARED, Laplacian: metrics.ABSOLUTE, ChiSquared: metrics.CHI_SQUARED}
BUILT_IN = {kind.__name__: kind for kind in (*METRICS, Polynomial, Linear)}

# The widths of a kernel with no gamma, as multiples of 1 / (mean distance). Steps of four let
# one exp serve several.
DEFAULT_WIDTHS = np.array([0.25, 1.0, 4.0, 16.0])

MOST_KERNELS, MOST_DEGREE = 50_000_000, 100


def needs_giving_again(spec: Any) -> bool:
    """Whether a file cannot hold this kernel."""
    return isinstance(spec, Precomputed | Kernel)


def label(spec: Any) -> str:
    if spec.name is not None:
        return str(spec.name)
    kind = type(spec).__name__ + (f"{spec.degree}" if isinstance(spec, Polynomial) else "")
    if spec.features is None:
        return kind
    features = np.atleast_1d(spec.features)
    shown = ",".join(map(str, features[:4])) + (
        f",+{len(features) - 4}" if len(features) > 4 else ""
    )
    return f"{kind}[{shown}]"


def check_list(kernels: Any) -> list[Any]:
    known = (*BUILT_IN.values(), Precomputed, Kernel)
    specs = [kernels] if isinstance(kernels, known) else kernels
    if isinstance(specs, str) or not isinstance(specs, Sequence) or not specs:
        raise ValueError(
            f'kernels must be None, "precomputed" or a list such as [RBF(), Linear()], not {kernels!r}.'
        )
    for spec in specs:
        if not isinstance(spec, known):
            raise ValueError(f"kernels holds {spec!r}, which is no kernel. See oocmkl.kernels.")
    return list(specs)


def _gammas(spec: Any) -> np.ndarray:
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


def _check_polynomial(spec: Polynomial) -> None:
    if not isinstance(spec.degree, numbers.Real) or spec.degree not in range(1, MOST_DEGREE + 1):
        raise ValueError(
            f"A polynomial's degree must be 1, 2, ... {MOST_DEGREE}, not {spec.degree!r}."
        )
    if not isinstance(spec.coef0, numbers.Real) or not 0 <= spec.coef0 < np.inf:
        raise ValueError(
            f"Kernel {label(spec)!r}: coef0 must be 0 or more, or the kernel is not positive "
            f"semi-definite; it is {spec.coef0!r}."
        )


def _check_factor(spec: Any) -> None:
    own_distance = isinstance(spec, Kernel) and type(spec).distance is not Kernel.distance
    if not (own_distance or isinstance(spec, (*METRICS, Precomputed))):
        raise ValueError(
            f"A product takes only kernels of the form exp(-D), which {label(spec)!r} "
            f'({type(spec).__name__}) is not. Remove it, or use combine="sum".'
        )


def external_of(spec: Any, columns: np.ndarray, product: bool, cosine: bool) -> External:
    if isinstance(spec, Kernel):
        return FromFunction(spec, columns, label(spec), cosine, product)
    if spec.features is None or len(columns) != 1:
        raise ValueError(
            f"Kernel {label(spec)!r} needs features=j, the one column of X that holds row numbers."
        )
    return FromMatrix(
        open_matrix(spec.source), int(columns[0]), label(spec), cosine, symmetric=True
    )


@dataclass(frozen=True)
class Catalogue:
    """A list of kernels laid out as a bank. Spec s has the kernels start[s]:start[s + 1]."""

    specs: list[Any]
    bank: Bank
    start: np.ndarray
    codes: np.ndarray  # mask of the columns that hold row numbers or other codes

    @classmethod
    def of(
        cls,
        specs: list[Any],
        positions: Callable[[Any], np.ndarray],
        width: int,
        product: bool,
        cosine: bool,
    ) -> "Catalogue":
        """`positions` turns a `features` argument into columns. Missing gammas are multiples."""
        codes = np.zeros(width, bool)
        for spec in specs:
            if isinstance(spec, Precomputed) or (isinstance(spec, Kernel) and spec.raw):
                codes[slice(None) if spec.features is None else positions(spec.features)] = True
        pools, used = [np.flatnonzero(~codes)], int((~codes).sum())
        families: list[np.ndarray] = []  # rows of (metric, start, stop, gain, offset, kernels)
        parameters, externals, n_families = [], {}, 0
        for spec in specs:
            if product:
                _check_factor(spec)
            columns, first = pools[0], 0
            if spec.features is not None or getattr(spec, "raw", False):
                columns = np.arange(width) if spec.features is None else positions(spec.features)
                pools.append(columns)
                first, used = used, used + len(columns)
            if needs_giving_again(spec):
                externals[n_families] = source = external_of(spec, columns, product, cosine)
                metric, gains, offset = metrics.EXTERNAL, np.ones(1), 0.0
                values = np.arange(source.matrix.count if isinstance(source, FromMatrix) else 1.0)
            elif isinstance(spec, Polynomial | Linear):
                power = spec if isinstance(spec, Polynomial) else Polynomial(1, 1.0, 0.0)
                _check_polynomial(power)
                metric = metrics.COSINE if cosine else metrics.DOT
                gains, offset = _gammas(power), power.coef0
                values = np.full(len(gains), power.degree)
            else:
                metric = next(m for kind, m in METRICS.items() if isinstance(spec, kind))
                default = np.ones(1) if product else DEFAULT_WIDTHS
                gains, offset, values = (
                    np.ones(1),
                    0.0,
                    default if spec.gamma is None else _gammas(spec),
                )
            if not len(columns):
                raise ValueError(
                    f"Kernel {label(spec)!r} has no column to read: all hold row numbers."
                )
            rows = np.tile(
                [metric, first, first + len(columns), 1.0, offset, len(values) // len(gains)],
                (len(gains), 1),
            )
            rows[:, 3] = gains
            families.append(rows)
            parameters.append(values)
            n_families += len(gains)

        start = np.cumsum([0, *map(len, parameters)])
        if start[-1] > MOST_KERNELS:
            raise ValueError(
                f"{start[-1]:,} base kernels are more than the limit of {MOST_KERNELS:,}."
            )
        table = np.concatenate(families).T
        metric_of, first_of, stop_of, _, _, sizes = table.astype(np.int64, order="C")
        bank = Bank(
            metric_of,
            first_of,
            stop_of,
            table[3].copy(),
            table[4].copy(),
            np.concatenate(pools).astype(np.int64),
            np.append(0, np.cumsum(sizes)),
            np.concatenate(parameters).astype(float),
            externals,
        )
        return cls(specs, bank, start, codes)

    def spec_of(self, kernel: int) -> Any:
        return self.specs[int(np.searchsorted(self.start, kernel, "right")) - 1]

    def lacking_widths(self) -> np.ndarray:
        """The families whose gammas are still multiples of 1 / (mean distance)."""
        lacking = [getattr(s, "gamma", 1) is None and not needs_giving_again(s) for s in self.specs]
        return self.bank.family[self.start[:-1][lacking]]

    def columns_read_by(self, *kinds: int) -> np.ndarray:
        chosen = np.isin(self.bank.metric, kinds).astype(float)
        return self.bank.spread_over_features(chosen, len(self.codes)) > 0

    def names(self) -> list[str]:
        names, bank = [], self.bank
        for spec, start, stop in zip(self.specs, self.start, self.start[1:], strict=False):
            text = label(spec)
            if needs_giving_again(spec):
                names += (
                    [text] if stop - start == 1 else [f"{text} {k}" for k in range(stop - start)]
                )
            elif stop - start == 1 and (
                spec.name is not None or isinstance(spec, Polynomial | Linear)
            ):
                names.append(text)
            else:
                gammas = (
                    bank.gain[bank.family[start:stop]]
                    if isinstance(spec, Polynomial)
                    else bank.parameter[start:stop]
                )
                names += [f"{text} gamma={gamma:.6g}" for gamma in gammas.tolist()]
        return names


def _plain(value: Any) -> Any:
    if isinstance(value, slice):
        return {"slice": [_plain(value.start), _plain(value.stop), _plain(value.step)]}
    if isinstance(value, list | tuple) and not all(type(item) in (int, float) for item in value):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str) else np.asarray(value).tolist()


def _revived(value: Any) -> Any:
    if isinstance(value, dict):
        return slice(*value["slice"])
    return [_revived(item) for item in value] if isinstance(value, list) else value


def to_json(spec: Any) -> dict[str, Any]:
    if needs_giving_again(spec):
        return {"kind": "given", "name": label(spec), "features": _plain(spec.features)}
    kind = next(name for name, kind in BUILT_IN.items() if isinstance(spec, kind))
    return {"kind": kind} | {f.name: _plain(getattr(spec, f.name)) for f in fields(BUILT_IN[kind])}


def from_json(entry: dict[str, Any]) -> Any:
    settings = {name: _revived(value) for name, value in entry.items() if name != "kind"}
    return BUILT_IN[entry["kind"]](**settings)
