"""Terms made ready to evaluate on two batches of rows, on one thread."""

from typing import Any, Protocol

import numpy as np

from oocmkl.kernels.compute.batch import Batch
from oocmkl.kernels.compute.profiles import LONG_SUM, NO_TOTALS, Sink, emit_finished, one_term
from oocmkl.runtime.lanes import padded


class Part(Protocol):
    """Some terms, and one method of evaluating them."""

    @property
    def cost(self) -> float:
        """Estimated seconds per pair of rows."""

    @property
    def row_bytes(self) -> int:
        """Memory per row of a batch, scratch included."""

    @property
    def most_columns(self) -> int:
        """The largest batch of columns for which `row_bytes` holds."""

    def pack(self, batch: Batch) -> Any:
        """A batch in the form that `add` wants on either side."""

    def add(self, rows: Any, columns: Any, sink: Sink, out: np.ndarray, totals: np.ndarray) -> None:
        """Add the terms to `out` (slots, targets, padded rows), or partly to its `totals`."""

    def add_diagonal(self, rows: Any, sink: Sink, out: np.ndarray) -> None:
        """Add each row's terms with itself to `out`, as if those values were one column."""


class Evaluator:
    """The sum of several parts."""

    def __init__(
        self, parts: list[Part], n_slots: int, copies_rows: bool, n_terms: int = 1
    ) -> None:
        """`copies_rows` says that a batch holds its whole rows, beside the parts' `row_bytes`."""
        self.parts, self.n_slots, self.copies_rows = parts, n_slots, copies_rows
        self.long_sum = n_terms > LONG_SUM * n_slots
        self.cost = sum(part.cost for part in parts) + 1e-10
        self.row_bytes = sum(part.row_bytes for part in parts)
        self.most_columns = min((part.most_columns for part in parts), default=1 << 14)

    def pack(self, batch: Batch) -> Any:
        return [part.pack(batch) for part in self.parts]

    def add(self, rows: Any, columns: Any, sink: Sink, out: np.ndarray, totals: np.ndarray) -> None:
        for part, x, z in zip(self.parts, rows, columns, strict=True):
            part.add(x, z, sink, out, totals)

    def add_diagonal(self, rows: Any, sink: Sink, out: np.ndarray) -> None:
        for part, x in zip(self.parts, rows, strict=True):
            part.add_diagonal(x, sink, out)


class ExponentialPart:
    """exp(-D), where D is the one slot of another evaluator."""

    def __init__(self, exponent: Evaluator, dtype: np.dtype) -> None:
        self.exponent, self.cost = exponent, exponent.cost + 1e-9
        self.most_columns = min(exponent.most_columns, 256)
        self.row_bytes = exponent.row_bytes + self.most_columns * dtype.itemsize
        self.profiles = one_term(False, dtype)

    def pack(self, batch: Batch) -> tuple[int, Any]:
        return len(batch), self.exponent.pack(batch)

    def add(self, rows: Any, columns: Any, sink: Sink, out: np.ndarray, totals: np.ndarray) -> None:
        D = np.zeros((1, columns[0], padded(rows[0])), out.dtype)
        self.exponent.add(rows[1], columns[1], Sink.copying(np.arange(columns[0])), D, NO_TOTALS)
        emit_finished(self.profiles, D[0], 0.0, sink, out, totals)

    def add_diagonal(self, rows: Any, sink: Sink, out: np.ndarray) -> None:
        D = np.zeros((1, 1, padded(rows[0])), out.dtype)
        self.exponent.add_diagonal(rows[1], Sink.copying(np.arange(1)), D)
        emit_finished(self.profiles, D[0], 0.0, sink, out, NO_TOTALS)
