"""Predictions on a Dask array, which are made when it is computed, a chunk at a time."""

import threading
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from oocmkl.runtime.budget import claim, require_memory
from oocmkl.runtime.cluster import task_memory
from oocmkl.storage.arrays.read_only import read_only

# From a block of rows and a number of bytes to those rows' outputs, on one thread.
Predict = Callable[[np.ndarray, int], np.ndarray]

# Chunks run side by side only if each gets this many times the least memory that it needs.
HEADROOM = 2


class ChunkPredictor:
    """Predicts on chunks. Those of one process share one memory budget, under any scheduler."""

    def __init__(self, predict: Predict, least: int, memory: Any, n_jobs: int | None) -> None:
        self._predict, self._least, self._memory, self._n_jobs = predict, least, memory, n_jobs
        with claim(memory, n_jobs or -1) as whole:
            require_memory(whole.memory, least, "this model")
        at_once = max(1, min(whole.threads, whole.memory // (HEADROOM * least)))
        self._share = whole.memory // at_once
        self._slots = threading.Semaphore(at_once)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process works out for itself how many chunks it may run at once."""
        return type(self), (self._predict, self._least, self._memory, self._n_jobs)

    def outputs(self, chunk: np.ndarray) -> np.ndarray:
        with self._slots:
            return self._predict(chunk, task_memory(self._share, 0, self._least))


def _chunk_outputs(chunk: np.ndarray, predictor: ChunkPredictor, empty: np.ndarray) -> np.ndarray:
    return predictor.outputs(chunk) if len(chunk) else empty


def map_chunks(X: Any, predictor: ChunkPredictor, empty: np.ndarray) -> Any:
    """A Dask array of the outputs for X's rows. `empty` is the output for no rows."""
    import dask.array
    from dask.delayed import delayed

    # As a separate task, the predictor and its model are sent to each worker only once.
    predictor_task = delayed(predictor, name=f"oocmkl-model-{uuid.uuid4().hex}", traverse=False)
    return dask.array.blockwise(
        _chunk_outputs,
        "it"[: empty.ndim],
        *(read_only(X).rechunk({1: -1}), "ij"),
        *(predictor_task, None),
        new_axes={"t": empty.shape[1]} if empty.ndim == 2 else None,
        concatenate=True,
        meta=empty,
        empty=empty,
    )
