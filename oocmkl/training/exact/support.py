"""What a model keeps of the training rows. It goes to disk if `memory` is too small."""

import numpy as np
from scipy.sparse import csr_array

from oocmkl.runtime.spans import spans
from oocmkl.storage.rows.gather import gather_rows
from oocmkl.storage.rows.store import MemoryRows, Rows
from oocmkl.storage.scratch import ScratchFolder
from oocmkl.storage.spill import Spill

# Bytes of support vectors copied at once.
BATCH_BYTES = 2 << 20


def support_vectors(rows: Rows, support: np.ndarray, memory: int, folder: ScratchFolder) -> Rows:
    width, row_bytes = rows.shape[1], max(int(rows.row_bytes), 1)
    if not len(support):
        empty = np.empty((0, width), rows.dtype)
        return MemoryRows(csr_array(empty) if rows.sparse else empty)
    step = min(BATCH_BYTES, memory // 4) // row_bytes + 1
    blocks = (rows.take(support[span]) for span in spans(len(support), step))
    order = np.arange(len(support))
    return gather_rows(
        blocks, order, width, rows.dtype, rows.sparse, row_bytes, memory, folder, lambda: None
    )


def support_coefficients(
    beta: np.ndarray, support: np.ndarray, memory: int, folder: ScratchFolder
) -> np.ndarray:
    coefficients = Spill(memory, folder).zeros((len(beta), len(support)), float)
    for task, own in enumerate(beta):
        coefficients[task] = own[support]
    return coefficients
