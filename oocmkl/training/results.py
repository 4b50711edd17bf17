"""From a solver's state, or from a checkpoint, to a model."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oocmkl.context import open_context
from oocmkl.kernels.matrix import spans
from oocmkl.model import Description, Model, Outcome
from oocmkl.model_file import classes_in, description_in
from oocmkl.solvers.state import Stage
from oocmkl.storage.checkpoint import JOB_FOLDER, STORES, load_checkpoint
from oocmkl.storage.gather import gather_rows
from oocmkl.storage.rows import MemoryRows, Rows, RowStore

BATCH_BYTES = 2 << 20


def _support_vectors(rows: Rows, support: np.ndarray, memory: int) -> tuple[Rows, Any]:
    """The rows, and the temporary folder that holds them if they do not fit in memory."""
    width, row_bytes, folders = rows.shape[1], max(int(rows.row_bytes), 1), []
    if not len(support):
        empty = np.empty((0, width), rows.dtype)
        return MemoryRows(csr_array(empty) if rows.sparse else empty), None

    def folder() -> Path:
        folders.append(tempfile.TemporaryDirectory(prefix="oocmkl-", ignore_cleanup_errors=True))
        return Path(folders[-1].name)

    blocks = (
        rows.take(support[span]) for span in spans(len(support), BATCH_BYTES // row_bytes + 1)
    )
    order = np.arange(len(support))
    return gather_rows(
        blocks, order, width, rows.dtype, rows.sparse, row_bytes, memory, folder, lambda: None
    ), folders


def make_model(
    description: Description,
    classes: np.ndarray | None,
    rows: Rows,
    user_rows: np.ndarray,
    state: Mapping[str, np.ndarray],
    history: np.ndarray,
    stopped: str,
    memory: int,
) -> Model:
    """`state` is `State.arrays()`; `stopped` is the reason to give if it is unfinished."""
    n_groups = sum(name.endswith(".stage") for name in state)

    def each(name: str) -> np.ndarray:
        return np.array([state[f"weights{group}.{name}"] for group in range(n_groups)])

    stages, beta = each("stage"), state["svm.beta"]
    reason, objective, gap = stopped, np.nan, np.nan
    if stages.min() >= Stage.CONVERGED:
        reason = "converged" if stages.max() == Stage.CONVERGED else "stalled"
        objective = each("objective").sum()
        gap = ((each("svm_gap") + each("weights_gap")) / each("scale")).max()
    support = np.flatnonzero(beta.any(axis=0))
    vectors, folder = _support_vectors(rows, support, memory)
    outcome = Outcome(float(objective), float(gap), int(each("solves").sum()), reason, history)
    intercept = np.array(state["svm.intercept"])
    return Model(
        description,
        classes,
        each("d"),
        vectors,
        user_rows[support],
        beta[:, support],
        intercept,
        outcome,
        folder,
    )


def model_from_workdir(workdir: Any, kernels: Any) -> tuple[Model, dict[str, Any]]:
    """The model of a job's last checkpoint. The job may be running."""
    if (saved := load_checkpoint(workdir)) is None:
        raise ValueError(f"The job in {workdir} has written no checkpoint yet.")
    header, arrays = saved.header, saved.arrays
    rows = RowStore(Path(workdir, JOB_FOLDER, STORES, f"rows-{header['dtype']}"))
    with open_context(None, 1) as context:
        description, classes = description_in(header, arrays, kernels), classes_in(header, arrays)
        history, memory = np.array(arrays["history"]), context.memory // 4
        model = make_model(
            description, classes, rows, arrays["user_rows"], arrays, history, "checkpoint", memory
        )
    return model, header["parameters"]
