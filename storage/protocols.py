"""What the rest of the library may ask of rows, wherever they are kept."""

from typing import Protocol, TypeAlias

import numpy as np
from scipy.sparse import csr_array

Block: TypeAlias = np.ndarray | csr_array
"""Rows by features."""

Columns: TypeAlias = np.ndarray | slice | None
"""A list of columns, a range of them without a step, or None for all."""


class Source(Protocol):
    """Rows that are read one range at a time."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def sparse(self) -> bool: ...

    @property
    def row_bytes(self) -> int:
        """The mean size of one row as `read` returns it."""

    def read(self, start: int, stop: int) -> Block:
        """Rows `start:stop`, of any numeric type; canonical CSR if `sparse`.

        The result may be a view of the user's data, so it must not be changed.
        """


class Rows(Source, Protocol):
    """Rows with fast random access."""

    @property
    def dtype(self) -> np.dtype: ...

    def take(self, index: np.ndarray) -> Block:
        """A C-contiguous copy of these rows. Thread-safe, and fastest for a sorted index."""

    def take_columns(self, index: np.ndarray, columns: Columns) -> Block:
        """Some columns of these dense rows, without a copy of the other columns."""
