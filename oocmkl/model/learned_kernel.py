"""The learned kernel K_d, as a matrix."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from oocmkl.context import Context
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.kernels.metrics import CHI_SQUARED
from oocmkl.model.description import negative_bin
from oocmkl.model.scaling import first_where, refuse_non_finite
from oocmkl.runtime.budget import available_memory, format_size
from oocmkl.runtime.spans import spans
from oocmkl.storage.arrays.sources import Source, batches
from oocmkl.storage.rows.store import MemoryRows

if TYPE_CHECKING:
    from oocmkl.model.kernel_model import KernelModel

# The most rows on each side of a block. More saves calls.
BLOCK_SIDE = 512


def learned_kernel(
    model: "KernelModel", rows: Source, columns: Source, d: np.ndarray, context: Context
) -> np.ndarray:
    """K_d between two sets of encoded rows."""
    K, evaluator, share = (
        empty_matrix(rows, columns),
        model.kernel.evaluator(d),
        context.memory // 16,
    )
    for down, A in _scaled(model, rows, share):
        for across, B in _scaled(model, columns, share):
            space = Workspace(MemoryRows(A), MemoryRows(B), context.workers, 4 * share)
            index = np.arange(A.shape[0]), np.arange(B.shape[0])
            K[down, across] = KernelMatrix(evaluator, space).block(*index)[0].T
            if model.is_linear:
                K[down, across] += _uncentring(model, d, A, B)
    if not np.isfinite(K.sum()):
        raise ValueError("Some rows are so large that the kernel overflows.")
    return K


def empty_matrix(rows: Source, columns: Source) -> np.ndarray:
    """Room for a kernel matrix, if that much memory is free."""
    shape = rows.shape[0], columns.shape[0]
    if (size := 8 * shape[0] * shape[1]) > (free := available_memory()):
        raise ValueError(
            f"A kernel matrix of {shape[0]:,} by {shape[1]:,} takes {format_size(size)}, and "
            f"{format_size(free)} is free. Ask for some of the rows at a time."
        )
    return np.empty(shape)


def symmetrized(K: np.ndarray) -> np.ndarray:
    """Make K symmetric in place. Its triangles differ by rounding, which eigensolvers refuse."""
    for row in range(len(K)):
        K[row, row + 1 :] = K[row + 1 :, row]
    return K


def _scaled(model: "KernelModel", source: Source, memory: int) -> Iterator[tuple[slice, Any]]:
    """Checked and scaled blocks of rows, each with its position in `source`."""
    description = model.description
    bins = np.flatnonzero(description.catalogue.columns_read_by(CHI_SQUARED))
    dense_rows = BLOCK_SIDE if description.scaler.sparse else memory // (8 * source.shape[1])
    for start, batch in batches(source, memory):
        refuse_non_finite(batch, start)
        if entry := first_where(batch[:, bins], lambda values: values < 0):
            raise negative_bin(description.schema, bins[entry[1]], entry[2])
        for span in spans(batch.shape[0], int(np.clip(dense_rows, 1, BLOCK_SIDE))):
            block = description.scaler.transform(batch[span], np.dtype(model.vectors.dtype))
            yield slice(start + span.start, start + span.stop), block


def _uncentring(model: "KernelModel", d: np.ndarray, A: Any, B: Any) -> Any:
    """The term that undoes centring in a linear kernel, whose intercept is for unscaled X."""
    description = model.description
    if model.is_one_class:  # Its coefficients do not sum to 0, so only a constant may be added.
        return -(model.linear_shift() / model.coefficient_sums())[0]
    if sparse.issparse(A):  # Sparse rows are never centred.
        return 0.0
    bank, shift = description.catalogue.bank, description.scaler.offset * description.scaler.factor
    gains = bank.sum_over_kernels(d * description.scales) * bank.gain
    direction = bank.spread_over_features(gains, len(shift)) * shift
    return (A @ direction)[:, None] + B @ direction + shift @ direction
