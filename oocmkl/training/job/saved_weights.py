"""SPG's state as the arrays of a checkpoint, whatever the inner solver."""

from collections.abc import Sequence

import numpy as np

from oocmkl.solvers.spg.state import Stage, WeightState
from oocmkl.training.job.codec import Arrays, Codec

WEIGHTS = Codec(
    {
        "d": "d",
        "allowed": "allowed",
        "previous": "anchor",
        "previous_gradient": "anchor_gradient",
        "direction": "direction",
        "history": "history",
        "spectral_length": "step",
        "step_size": "fraction",
        "descent": "descent",
        "probed": "probed",
        "stage": "stage",
        "solves": "solves",
        "objective": "objective",
        "scale": "scale",
        "inner_gap": "svm_gap",
        "weights_gap": "weights_gap",
        "rounding": "rounding",
        "best_gap": "best_gap",
        "idle": "sweeps_since_best",
    },
    {
        "stage": {
            Stage.SOLVING: 0,
            Stage.SEARCHING: 1,
            Stage.PROBING: 2,
            Stage.CONVERGED: 4,
            Stage.STALLED: 5,
        }
    },
)


CERTIFYING = 3  # the stage of a group that is SOLVING and `certifying`


def of_weights(weights: Sequence[WeightState]) -> dict[str, np.ndarray]:
    each = (WEIGHTS.pack(w, f"weights{g}.") for g, w in enumerate(weights))
    return {name: values for arrays in each for name, values in arrays.items()}


def weights_in(arrays: Arrays, copy: bool = True) -> list[WeightState]:
    weights: list[WeightState] = []
    while (stage := (prefix := f"weights{len(weights)}.") + "stage") in arrays:
        solving = {stage: np.asarray(WEIGHTS.numbers["stage"][Stage.SOLVING])}
        stored = {**arrays, **solving} if arrays[stage] == CERTIFYING else arrays
        # A checkpoint without the rounding proves nothing yet.
        (fields := WEIGHTS.unpack(stored, prefix, copy)).setdefault("rounding", np.nan)
        weights.append(WeightState(**fields))
    return weights
