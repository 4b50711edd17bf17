"""Kernels whose values come from elsewhere: a user's matrix or function, or the store."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np

from oocmkl.kernels.compute.batch import Batch, dense, select
from oocmkl.kernels.compute.profiles import Sink, emit_values
from oocmkl.kernels.specs import Kernel

if TYPE_CHECKING:
    from oocmkl.storage.arrays.matrices import Matrix
    from oocmkl.storage.blocks.store import BlockStore

# Estimated seconds per entry: gathering from a map, and a user's function in Python.
READ_COST, FUNCTION_COST = 1.5e-9, 1e-7

# A diagonal is cut from square blocks of this side: larger wastes entries, smaller adds calls.
DIAGONAL_BLOCK = 32


class External(Protocol):
    """A source of kernel values that this package does not compute."""

    @property
    def cost(self) -> float:
        """Seconds per entry."""

    @property
    def cosine(self) -> bool:
        """Whether values are still to be divided by the roots of their diagonals."""

    def values(self, rows: Batch, columns: Batch, which: np.ndarray) -> np.ndarray:
        """The kernels `which`, in an array of shape (kernels, columns, rows)."""


@dataclass(frozen=True)
class FromMatrix:
    """Kernels that are read from a user's matrix. `column` holds each row's number in it."""

    matrix: "Matrix"
    column: int
    name: str
    cosine: bool
    symmetric: bool  # on the rows in use, so that a column can be read as a contiguous row
    cost: float = READ_COST

    @property
    def count(self) -> int:
        """The number of kernels."""
        return self.matrix.count

    def values(self, rows: Batch, columns: Batch, which: np.ndarray) -> np.ndarray:
        x, z = self._numbers(rows, axis=0), self._numbers(columns, axis=1)
        if self.symmetric:
            values = self.matrix.read(z, x, which, rows.dtype)
        else:
            values = self.matrix.read(x, z, which, rows.dtype).transpose(0, 2, 1)
        return _finite(values, self.name)

    def _numbers(self, batch: Batch, axis: int) -> np.ndarray:
        numbers = dense(select(batch.features, np.array([self.column])))[:, 0]
        wrong = (
            (numbers != np.floor(numbers)) | (numbers < 0) | (numbers >= self.matrix.shape[axis])
        )
        if wrong.any():
            raise ValueError(
                f"Column {self.column} must hold row numbers of the matrix of kernel "
                f"{self.name!r}, whose shape is {self.matrix.shape}, but it holds "
                f"{numbers[wrong][0]:g}."
            )
        return numbers.astype(np.int64)


@dataclass(frozen=True)
class FromFunction:
    """A kernel that a user's `Kernel` computes from these columns."""

    kernel: Kernel
    columns: np.ndarray
    name: str
    cosine: bool
    as_distance: bool
    cost: float = FUNCTION_COST
    count: ClassVar[int] = 1

    def values(self, rows: Batch, columns: Batch, which: np.ndarray) -> np.ndarray:
        A, B = (dense(select(batch.features, self.columns)) for batch in (rows, columns))
        function = self.kernel.distance if self.as_distance else self.kernel
        returned = function(A, B)
        with np.errstate(over="ignore"):
            values = np.asarray(returned, dtype=rows.dtype)
        if values.shape != (len(A), len(B)):
            raise ValueError(
                f"Kernel {self.name!r} returned shape {values.shape} for {len(A)} and {len(B)} "
                f"rows; it must return {(len(A), len(B))}."
            )
        return _finite(values.T[None], self.name)


@dataclass(frozen=True)
class FromStore:
    """Kernels that were computed before, and are read from a block store."""

    store: "BlockStore"
    cosine: bool = False
    cost: float = READ_COST

    def values(self, rows: Batch, columns: Batch, which: np.ndarray) -> np.ndarray:
        values = self.store.read(rows.index, columns.index)
        return values if len(which) == len(values) else values[which]


def _finite(values: np.ndarray, name: str) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        total = values.sum()
    if not np.isfinite(total):
        raise ValueError(
            f"Kernel {name!r} has values that are NaN, infinite or too large for {values.dtype}. "
            "Repair or rescale them."
        )
    return values


@dataclass(frozen=True)
class _Packed:
    batch: Batch
    source: External
    which: np.ndarray

    @cached_property
    def diagonal(self) -> np.ndarray:
        starts = range(0, len(self.batch), DIAGONAL_BLOCK)
        pieces = (self.batch.between(start, start + DIAGONAL_BLOCK) for start in starts)
        return np.hstack(
            [self.source.values(p, p, self.which).diagonal(0, 1, 2).copy() for p in pieces]
        )

    @cached_property
    def inverse_length(self) -> np.ndarray:
        return np.where(self.diagonal > 0, self.diagonal, np.inf) ** -0.5


class ExternalPart:
    """One external family's terms."""

    def __init__(
        self, source: External, which: np.ndarray, slot: np.ndarray, weight: np.ndarray, size: int
    ) -> None:
        """`size` is the number of kernels that one read may bring in."""
        self.source, self.which, self.slot, self.weight = source, which, slot, weight
        self.cost = source.cost * len(which)
        self.most_columns = int(np.clip(1024 // size, 8, 256))
        self.row_bytes = 16 * size * self.most_columns

    def pack(self, batch: Batch) -> _Packed:
        return _Packed(batch, self.source, self.which)

    def add(
        self, rows: _Packed, columns: _Packed, sink: Sink, out: np.ndarray, totals: np.ndarray
    ) -> None:
        values = self.source.values(rows.batch, columns.batch, self.which)
        if self.source.cosine:
            values = values * rows.inverse_length[:, None, :]
            values *= columns.inverse_length[:, :, None]
        self._emit(values, sink, totals if totals.size else out)

    def add_diagonal(self, rows: _Packed, sink: Sink, out: np.ndarray) -> None:
        values = rows.diagonal * rows.inverse_length**2 if self.source.cosine else rows.diagonal
        self._emit(values[:, None, :], sink, out)

    def _emit(self, values: np.ndarray, sink: Sink, out: np.ndarray) -> None:
        emit_values(np.require(values, requirements=("C", "W")), self.slot, self.weight, sink, out)
