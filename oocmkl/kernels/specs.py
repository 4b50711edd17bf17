"""What users write to describe kernels.

Every kernel takes `features` (column positions, names, patterns such as "gene_*" or a view's name;
all columns by default) and a `name` for reports. A sequence of gammas gives one base kernel each.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from typing import Any, ClassVar, TypeVar

import numpy as np

from oocmkl.kernels import metrics
from oocmkl.storage.arrays.read_only import read_only

# Columns that a kernel's default name lists.
SHOWN_FEATURES = 4

Gamma = float | Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Spec:
    """The base of the built-in kernels."""

    _: KW_ONLY
    features: Any = None
    name: str | None = None


SpecType = TypeVar("SpecType", bound=type[Spec])

# The kernels that a model file can hold, by their names there.
BUILT_IN: dict[str, type[Spec]] = {}
# The kernels that the command line offers, by their names there.
COMMAND_NAMES: dict[str, type[Spec]] = {}


def _registered(command_name: str, built_in: bool = True) -> Callable[[SpecType], SpecType]:
    """Make a kind of kernel known to validation, model files and the command line."""

    def register(kind: SpecType) -> SpecType:
        COMMAND_NAMES[command_name] = kind
        if built_in:
            BUILT_IN[kind.__name__] = kind
        return kind

    return register


@dataclass(frozen=True)
class Exponential(Spec):
    """exp(-gamma D), for the distance D whose code is `metric`."""

    metric: ClassVar[int]
    gamma: Gamma | None = None


@dataclass(frozen=True)
class Scalable(Spec):
    """With `ranks`, a column's value is replaced by its rank among the training rows, from 0 to 1.

    `scales` then multiplies the columns: one factor for each entry of `features`, or for each
    encoded column that the kernel reads.
    """

    _: KW_ONLY
    scales: Sequence[float] | np.ndarray | None = None
    ranks: bool = False


@_registered("rbf")
@dataclass(frozen=True)
class RBF(Exponential, Scalable):
    """The Gaussian kernel, exp(-gamma |x - z|^2).

    Parameters
    ----------
    gamma : float, sequence or None, default=None
        A sequence gives a base kernel for each value. None chooses a few widths from the data.
    scales : sequence or None, default=None
        A factor for each column.
    ranks : bool, default=False
        Replace each value by its rank among the training rows, before `scales`.
    """

    metric = metrics.SQUARED


@_registered("laplacian")
@dataclass(frozen=True)
class Laplacian(Exponential, Scalable):
    """The Laplacian kernel, exp(-gamma |x - z|_1).

    Parameters
    ----------
    gamma : float, sequence or None, default=None
        A sequence gives a base kernel for each value. None chooses a few widths from the data.
    scales : sequence or None, default=None
        A factor for each column.
    ranks : bool, default=False
        Replace each value by its rank among the training rows, before `scales`.
    """

    metric = metrics.ABSOLUTE


@_registered("chi-squared")
@dataclass(frozen=True)
class ChiSquared(Exponential):
    """exp(-gamma sum((x - z)^2 / (x + z))) on histograms. Bins empty in both count 0.

    Parameters
    ----------
    gamma : float, sequence or None, default=None
        A sequence gives a base kernel for each value. None chooses a few widths from the data.
    """

    metric = metrics.CHI_SQUARED


@_registered("polynomial")
@dataclass(frozen=True)
class Polynomial(Spec):
    """The polynomial kernel, (gamma x.z + coef0)^degree.

    Parameters
    ----------
    degree : int, default=2
        The power.
    gamma : float or sequence, default=1.0
        The factor on the inner product. A sequence gives a base kernel for each value.
    coef0 : float, default=1.0
        The constant.
    """

    degree: int = 2
    gamma: Gamma = 1.0
    coef0: float = 1.0


@_registered("linear")
@dataclass(frozen=True)
class Linear(Spec):
    """The inner product x.z. A model with only such kernels has `coef_`."""


@_registered("precomputed", built_in=False)
@dataclass(frozen=True, eq=False)
class Precomputed(Spec):
    """source[x[j], z[j]], where `features=j` is a column of row numbers.

    `source` is an array, a memory map, a Zarr array or the path of one, and is read in place. A
    third axis holds several kernels. In a product it holds the distance D of exp(-D).
    """

    source: Any = field(repr=False)

    def __deepcopy__(self, _: object) -> "Precomputed":
        return self  # scikit-learn's `clone` must not copy a matrix larger than memory.

    def __getstate__(self) -> dict[str, Any]:
        source = self.source
        listed = isinstance(source, list | tuple)
        return vars(self) | {"source": [*map(read_only, source)] if listed else read_only(source)}


@dataclass(frozen=True)
class Binned:
    """`scale` if two rows fall into the same bin of each column, and otherwise 0.

    A number is binned by its rank among the training rows, into `bins` of about equal size. With
    `bins=None`, and for text, each distinct value is a bin. So is a missing cell. `shift` moves the
    bins' edges by that share of a bin. Each is one number, or one for each entry of `features`.
    A date column "time" also offers "time:hour", "time:weekday" and "time:day_of_year".
    """

    features: Any = None
    bins: int | Sequence[int | None] | None = 16
    scale: float = 1.0
    name: str | None = None
    _: KW_ONLY
    shift: float | Sequence[float] = 0.0


class Kernel:
    """The base of your own kernel. Define `__call__` or, for exp(-D), `distance`.

    Both take two dense arrays of rows, cut down to `features`, and return one value for each pair
    in an array of shape (len(A), len(B)). They are called from several threads at once. Only a
    kernel with a `distance` can join a product.

    Set `raw = True` if the columns hold codes and not measurements: they are then never scaled,
    and stay out of other kernels' default features.
    """

    raw = False
    features: Any = None
    name: str | None = None

    def __init__(self, *, features: Any = None, name: str | None = None) -> None:
        self.features, self.name = features, name

    def __call__(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        return np.exp(-self.distance(A, B))

    def distance(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} must define __call__ or distance")


def is_external(spec: Any) -> bool:
    """Whether a kernel's values come from the user, so that no model file can hold it."""
    return isinstance(spec, Precomputed | Kernel)


def is_binned(kernels: Any) -> bool:
    """Whether the parameter `kernels` asks for binned kernels."""
    if isinstance(kernels, str):
        return kernels == "binned"
    listed = kernels if isinstance(kernels, list | tuple) else [kernels]
    return any(isinstance(spec, Binned) for spec in listed)


def maps_columns(spec: Any) -> bool:
    return isinstance(spec, Scalable) and (spec.scales is not None or bool(spec.ranks))


def label(spec: Any) -> str:
    """The kernel's name, or one made from its kind and features."""
    if spec.name is not None:
        return str(spec.name)
    kind = type(spec).__name__ + (f"{spec.degree}" if isinstance(spec, Polynomial) else "")
    return kind if spec.features is None else f"{kind}[{_shown(spec.features)}]"


def _shown(features: Any) -> str:
    if isinstance(features, slice):
        parts = [features.start, features.stop, features.step][: 3 if features.step else 2]
        return ":".join("" if part is None else str(part) for part in parts)
    if not isinstance(features, list | tuple) and np.ndim(features) == 0:
        return str(features)
    first, more = map(_shown, islice(features, SHOWN_FEATURES)), len(features) - SHOWN_FEATURES
    return ",".join(first) + (f",+{more}" if more > 0 else "")
