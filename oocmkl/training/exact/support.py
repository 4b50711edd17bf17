"""What a model keeps of the training rows. It goes to disk if `memory` is too small."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from oocmkl.runtime.spans import spans
from oocmkl.storage.rows.gather import gather_rows
from oocmkl.storage.rows.store import MemoryRows, Rows
from oocmkl.storage.scratch import ScratchFolder
from oocmkl.storage.spill import Spill

# Bytes of support vectors copied at once.
BATCH_BYTES = 2 << 20


def _support_vectors(rows: Rows, support: np.ndarray, memory: int, folder: ScratchFolder) -> Rows:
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


class TrainingRows(NamedTuple):
    rows: Rows
    user_rows: np.ndarray  # their numbers in the user's X
    memory: int  # for a model's support vectors, and again for its coefficients

    def kept_by_model(self, support: np.ndarray, beta: np.ndarray) -> dict[str, Any]:
        """The fields of a model that has the rows at these places as its support vectors."""
        folder = ScratchFolder()
        coefficients = Spill(self.memory, folder).zeros((len(beta), len(support)), float)
        for task, of_task in enumerate(beta):
            coefficients[task] = of_task[support]
        return {
            "vectors": _support_vectors(self.rows, support, self.memory, folder),
            "support": self.user_rows[support],
            "coefficients": coefficients,
            "folder": folder,
        }
